// The TypeScript SDKs, each with nothing set but the address and the key, and each keeping a
// conversation the way that its own documentation does.

import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI, type Part } from "@google/genai";
import { type LanguageModel, type ModelMessage, streamText, tool } from "ai";
import OpenAI from "openai";
import { toResponseInputItems } from "openai/lib/responses/ResponseInputItems";
import { z } from "zod";

export const DIALECTS = ["anthropic", "chat", "responses", "gemini"] as const;
export type Dialect = (typeof DIALECTS)[number];

export interface Reply {
  text: string;
  /** The name and the arguments of each tool call. */
  calls: [string, unknown][];
  /** The last model that the client was told of. */
  model: string | undefined;
  /** The input tokens and the output tokens. */
  usage: [number | undefined, number | undefined];
  citations: unknown[];
  /** The reply as the client will send it back. */
  turn: unknown;
}

/** Sends the results of the last reply's calls and then `question`, and streams the next reply. */
export type Conversation = (question: string) => Promise<Reply>;

export interface Client {
  dialect: Dialect;
  start(url: string): Conversation;
}

export const TOOL_RESULT = "High water is at noon.";

const apiKey = "callers-key";
const MODELS = {
  anthropic: "claude-opus-5-6",
  chat: "gpt-5.4",
  responses: "gpt-6.2-sol",
  gemini: "gemini-3.8-flash",
};
const name = "tides";
const inputSchema = z.object({ port: z.string(), days: z.number().int() });
const schema = { ...z.toJSONSchema(inputSchema), type: "object" as const };

function anthropic(baseURL: string): Conversation {
  const client = new Anthropic({ baseURL, apiKey });
  const messages: Anthropic.MessageParam[] = [];
  let results: Anthropic.ToolResultBlockParam[] = [];
  return async (question) => {
    messages.push({ role: "user", content: [...results, { type: "text", text: question }] });
    const tools = [{ name, input_schema: schema }];
    const request = { model: MODELS.anthropic, max_tokens: 1024, messages, tools };
    let lastModel: string | undefined;
    const stream = client.messages.stream(request).on("streamEvent", (event) => {
      if (event.type === "message_delta" && "model" in event.delta) {
        lastModel = String(event.delta.model);
      }
    });
    const { content, model, usage } = await stream.finalMessage();
    messages.push({ role: "assistant", content });
    const calls = content.filter((block) => block.type === "tool_use");
    results = calls.map(({ id }) => ({
      type: "tool_result",
      tool_use_id: id,
      content: TOOL_RESULT,
    }));
    return {
      text: content.map((block) => (block.type === "text" ? block.text : "")).join(""),
      calls: calls.map((call) => [call.name, call.input]),
      model: lastModel ?? model,
      usage: [usage.input_tokens, usage.output_tokens],
      citations: content.flatMap((block) => (block.type === "text" && block.citations) || []),
      turn: content,
    };
  };
}

function chat(url: string): Conversation {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey });
  const messages: OpenAI.ChatCompletionMessageParam[] = [];
  return async (question) => {
    messages.push({ role: "user", content: question });
    const tools = [{ type: "function" as const, function: { name, parameters: schema } }];
    const stream_options = { include_usage: true };
    const request = { model: MODELS.chat, messages, tools, stream_options };
    const completion = await client.chat.completions.stream(request).finalChatCompletion();
    const { message } = completion.choices[0];
    const calls = (message.tool_calls ?? []).filter((call) => call.type === "function");
    messages.push(message);
    for (const { id } of calls) {
      messages.push({ role: "tool", tool_call_id: id, content: TOOL_RESULT });
    }
    return {
      text: message.content ?? "",
      calls: calls.map((call) => [call.function.name, JSON.parse(call.function.arguments)]),
      model: completion.model,
      usage: [completion.usage?.prompt_tokens, completion.usage?.completion_tokens],
      citations: (message.annotations ?? []).map((note) => note.url_citation.url),
      turn: message,
    };
  };
}

function responses(url: string, history: "by id" | "in full"): Conversation {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey });
  let input: OpenAI.Responses.ResponseInput = [];
  let previous_response_id: string | undefined;
  return async (question) => {
    input.push({ role: "user", content: question });
    const tools = [{ type: "function" as const, name, parameters: schema, strict: false }];
    const request = { model: MODELS.responses, input, previous_response_id, tools };
    const response = await client.responses.stream(request).finalResponse();
    if (history === "by id") {
      [previous_response_id, input] = [response.id, []];
    } else {
      input.push(...toResponseInputItems(response.output));
    }
    const calls = response.output.filter((item) => item.type === "function_call");
    for (const { call_id } of calls) {
      input.push({ type: "function_call_output", call_id, output: TOOL_RESULT });
    }
    return {
      text: response.output_text,
      calls: calls.map((call) => [call.name, JSON.parse(call.arguments)]),
      model: response.model,
      usage: [response.usage?.input_tokens, response.usage?.output_tokens],
      citations: response.output
        .flatMap((item) => (item.type === "message" ? item.content : []))
        .flatMap((part) => (part.type === "output_text" ? part.annotations : []))
        .map((note) => note.type === "url_citation" && note.url),
      turn: response.output,
    };
  };
}

function gemini(baseUrl: string): Conversation {
  const client = new GoogleGenAI({ apiKey, httpOptions: { baseUrl } });
  const tools = [{ functionDeclarations: [{ name, parametersJsonSchema: schema }] }];
  const session = client.chats.create({ model: MODELS.gemini, config: { tools } });
  let results: Part[] = [];
  return async (question) => {
    const message = [...results, { text: question }];
    const chunks = [];
    for await (const chunk of await session.sendMessageStream({ message })) {
      chunks.push(chunk);
    }
    const candidates = chunks.flatMap((chunk) => chunk.candidates ?? []);
    const parts = candidates.flatMap((candidate) => candidate.content?.parts ?? []);
    const usage = chunks.at(-1)?.usageMetadata;
    const calls = parts.flatMap((part) => part.functionCall ?? []);
    const response = { output: TOOL_RESULT };
    results = calls.map(({ id, name }) => ({ functionResponse: { id, name, response } }));
    return {
      text: parts.map((part) => (part.thought ? "" : (part.text ?? ""))).join(""),
      calls: calls.map((call) => [call.name ?? "", call.args]),
      model: chunks.at(-1)?.modelVersion,
      usage: [usage?.promptTokenCount, usage?.candidatesTokenCount],
      citations: candidates.flatMap((it) => it.groundingMetadata?.groundingChunks ?? []),
      turn: parts,
    };
  };
}

function vercel(model: LanguageModel): Conversation {
  const messages: ModelMessage[] = [];
  const tools = { [name]: tool({ inputSchema, execute: () => TOOL_RESULT }) };
  return async (question) => {
    messages.push({ role: "user", content: question });
    const result = streamText({ model, messages, tools, onError() {} });
    for await (const part of result.stream) {
      if (part.type === "error") {
        throw part.error;
      }
    }
    const turn = await result.responseMessages;
    messages.push(...turn);
    const usage = await result.usage;
    return {
      text: await result.text,
      calls: (await result.toolCalls).map((call) => [call.toolName, call.input]),
      model: (await result.response).modelId,
      usage: [usage.inputTokens, usage.outputTokens],
      citations: (await result.sources).map((source) => source.sourceType === "url" && source.url),
      turn,
    };
  };
}

const vercelOpenAI = (url: string) => createOpenAI({ baseURL: `${url}/v1`, apiKey });

export const CLIENTS: Record<string, Client> = {
  "@anthropic-ai/sdk": { dialect: "anthropic", start: anthropic },
  "@google/genai": { dialect: "gemini", start: gemini },
  "openai's Chat": { dialect: "chat", start: chat },
  "openai's Responses by id": { dialect: "responses", start: (url) => responses(url, "by id") },
  "openai's Responses in full": { dialect: "responses", start: (url) => responses(url, "in full") },
  "@ai-sdk/openai": {
    dialect: "responses",
    start: (url) => vercel(vercelOpenAI(url)(MODELS.responses)),
  },
  "@ai-sdk/openai's Chat": {
    dialect: "chat",
    start: (url) => vercel(vercelOpenAI(url).chat(MODELS.chat)),
  },
  "@ai-sdk/anthropic": {
    dialect: "anthropic",
    start: (url) => vercel(createAnthropic({ baseURL: `${url}/v1`, apiKey })(MODELS.anthropic)),
  },
  "@ai-sdk/google": {
    dialect: "gemini",
    start: (url) =>
      vercel(createGoogleGenerativeAI({ baseURL: `${url}/v1beta`, apiKey })(MODELS.gemini)),
  },
};
