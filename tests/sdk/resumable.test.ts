// The official SDKs call a gateway with `--resumable`, over a network that keeps breaking.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { type TestContext, test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";
import { resumableFetch } from "../../examples/resumable-fetch.ts";
import { gateway, provider, type Script } from "./rig.ts";

const TEXT = Array.from({ length: 40 }, (_, number) => `wave ${number} 🌊\nid: ${number}\n\n`).join(
  "",
);
const [model, apiKey] = ["primary", "test"];
const messages = [{ role: "user" as const, content: "Hi" }];

type Options = { fetch?: typeof fetch; headers?: Record<string, string>; timeout?: number };
const settings = (baseURL: string, { headers, ...options }: Options) => ({
  ...options,
  baseURL,
  apiKey,
  defaultHeaders: headers,
});

/** Each SDK's way to stream an answer and give its text. */
const streams: Record<string, (url: string, options: Options) => Promise<string | null>> = {
  anthropic: (url, options) =>
    new Anthropic(settings(url, options)).messages
      .stream({ model, messages, max_tokens: 4096 })
      .finalText(),
  chat: (url, options) =>
    new OpenAI(settings(`${url}/v1`, options)).chat.completions
      .stream({ model, messages })
      .finalContent(),
  async responses(url, options) {
    const stream = new OpenAI(settings(`${url}/v1`, options)).responses.stream({
      model,
      input: "Hi",
    });
    return (await stream.finalResponse()).output_text;
  },
  async gemini(baseUrl, options) {
    const { models } = new GoogleGenAI({ apiKey, httpOptions: { baseUrl, ...options } });
    let text = "";
    for await (const chunk of await models.generateContentStream({ model, contents: "Hi" })) {
      text += chunk.text ?? "";
    }
    return text;
  },
};

async function start(context: TestContext, troubles: Script[]) {
  const scripted = await provider(context, { serve: [{ text: TEXT }] });
  await scripted.ask({ queue: troubles });
  const url = await gateway(
    context,
    scripted.url,
    "--resumable",
    "--quiet",
    "--keep-alive",
    "20ms",
  );
  return { url, requests: async () => (await scripted.ask<string[]>("received")).length };
}

/** A way to `url` that breaks its first connections, each after so many bytes of response. */
async function breaking(context: TestContext, url: string, cuts: number[]) {
  const server = createServer((near) => {
    const far = connect(Number(new URL(url).port), "127.0.0.1");
    let room = cuts.shift() ?? Number.POSITIVE_INFINITY;
    near.pipe(far);
    far.on("data", (bytes: Buffer) => {
      if (room > bytes.length) near.write(bytes);
      else if (room > 0) near.end(bytes.subarray(0, room));
      room -= bytes.length;
    });
    for (const socket of [near, far]) socket.unref().on("error", () => {});
    near.on("close", () => far.destroy());
  });
  context.after(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

for (const [name, stream] of Object.entries(streams)) {
  test(`${name}: the wrapper joins an answer over five connections`, async (context) => {
    const { url, requests } = await start(context, [{ pause: [40, 100] }]);
    const cuts = [20, 1500, 1777, 2011];
    assert.equal(await stream(await breaking(context, url, cuts), { fetch: resumableFetch }), TEXT);
    assert.deepEqual([cuts, await requests()], [[], 1]);
  });

  test(`${name}: the wrapper ends a failed answer with its error`, async (context) => {
    const { url, requests } = await start(context, [{ reset_after_text: 60 }, { status: 401 }]);
    await assert.rejects(stream(url, { fetch: resumableFetch }), /Scripted trouble/);
    assert.equal(await requests(), 2);
  });

  test(`${name}: without the wrapper, a named call is read and replayed`, async (context) => {
    const { url, requests } = await start(context, [{ pause: [40, 100] }]);
    const options = { headers: { "Idempotency-Key": "one" } };
    assert.deepEqual([await stream(url, options), await stream(url, options)], [TEXT, TEXT]);
    assert.equal(await requests(), 1);
  });
}

test("the wrapper gets an unstreamed answer whose body is cut", async (context) => {
  const { url, requests } = await start(context, []);
  const options = settings(await breaking(context, url, [600]), { fetch: resumableFetch });
  const client = new Anthropic({ ...options, maxRetries: 0 });
  const { content } = await client.messages.create({ model, messages, max_tokens: 4096 });
  assert.deepEqual([content[0]?.type === "text" && content[0].text, await requests()], [TEXT, 1]);
});

test("an SDK that times out and retries pays once", async (context) => {
  const { url, requests } = await start(context, [{ pause: [40, 1500] }]);
  let sent = 0;
  const counting: typeof fetch = (input, init) => {
    sent++;
    return fetch(input, init);
  };
  const options = { headers: { "Idempotency-Key": "one" }, timeout: 500, fetch: counting };
  const client = new OpenAI({ ...settings(`${url}/v1`, options), maxRetries: 8 });
  const { choices } = await client.chat.completions.create({ model, messages });
  assert.deepEqual([choices[0]?.message.content, await requests()], [TEXT, 1]);
  assert(sent > 1);
});

test("the manual shows the wrapper that is tested here", () => {
  const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
  assert(read("docs/resumable.md").includes(read("examples/resumable-fetch.ts")));
});
