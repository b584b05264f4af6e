"""Each official SDK's streaming helper, used as its documentation shows, behind one interface."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import anthropic
import openai
from google import genai
from google.genai import errors as genai_errors
from google.genai import types as genai_types

KEY = "test-key"
PROMPT = "Tell me about the tide."
FOLLOW_UP = "Thank you. And then?"
TOOL_RESULT = "High water is at noon."


@dataclass
class Reply:
    """What an SDK made of one stream. Equality leaves out ids and signatures."""

    role: str = "assistant"
    text: str = ""
    streamed_text: str = ""
    reasoning: str = ""
    tool_calls: list[tuple[str, object]] = field(default_factory=list)
    provider_tools: list[str] = field(default_factory=list)
    citations: list[str] = field(default_factory=list)
    finish: str = ""
    model: str = field(default="", compare=False)
    """The last model that the stream named."""
    usage: tuple[int, int] | None = field(default=None, compare=False)
    """The input tokens and the output tokens."""
    next_turns: list[Any] = field(default_factory=list, compare=False, repr=False)
    """The reply as history, followed by its tools' results or else by a user's turn."""


class Sdk(ABC):
    """A client with its default settings, retries included."""

    error: ClassVar[type[Exception]]
    """What it raises for an error that the server reports."""

    @abstractmethod
    def __init__(self, url: str) -> None: ...

    @abstractmethod
    def stream(self, *turns: Any) -> Reply:
        """Send the prompt and then `turns`, and read the streamed reply."""


def _user(content: object) -> Any:
    return {"role": "user", "content": content}


class Anthropic(Sdk):
    error = anthropic.APIStatusError

    def __init__(self, url: str) -> None:
        self._client = anthropic.Anthropic(base_url=url, api_key=KEY)

    def stream(self, *turns: Any) -> Reply:
        with self._client.messages.stream(
            model="primary", max_tokens=4096, messages=[_user(PROMPT), *turns]
        ) as stream:
            events = list(stream)
            message = stream.get_final_message()
        reply = Reply(streamed_text="".join(it.text for it in events if it.type == "text"))
        closing = [it.delta for it in events if it.type == "message_delta"]
        reply.model = getattr(closing[-1], "model", message.model)
        reply.usage = (message.usage.input_tokens, message.usage.output_tokens)
        reply.finish = str(message.stop_reason)
        results = []
        for block in message.content:
            if block.type == "text":
                reply.text += block.text
                reply.citations += [cited.cited_text for cited in block.citations or []]
            elif block.type == "thinking":
                reply.reasoning += block.thinking
            elif block.type == "tool_use":
                reply.tool_calls.append((block.name, block.input))
                results.append(
                    {"type": "tool_result", "tool_use_id": block.id, "content": TOOL_RESULT}
                )
            else:
                reply.provider_tools.append(block.type)
        turn = {"role": "assistant", "content": message.content}
        reply.next_turns = [turn, _user(results or FOLLOW_UP)]
        return reply


class Chat(Sdk):
    error = openai.APIError
    options: ClassVar[dict[str, Any]] = {}

    def __init__(self, url: str) -> None:
        self._client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)

    def stream(self, *turns: Any) -> Reply:
        with self._client.chat.completions.stream(
            model="primary", messages=[_user(PROMPT), *turns], **self.options
        ) as stream:
            events = list(stream)
            completion = stream.get_final_completion()
        deltas = [event.delta for event in events if event.type == "content.delta"]
        choice, usage = completion.choices[0], completion.usage
        message = choice.message
        calls = message.tool_calls or []
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": TOOL_RESULT} for call in calls
        ]
        return Reply(
            role=message.role,
            text=message.content or "",
            streamed_text="".join(deltas),
            reasoning=getattr(message, "reasoning", None) or "",
            tool_calls=[
                (call.function.name, json.loads(call.function.arguments or "{}")) for call in calls
            ],
            citations=[note.url_citation.url for note in message.annotations or []],
            finish=choice.finish_reason,
            model=[event.chunk.model for event in events if event.type == "chunk"][-1],
            usage=(usage.prompt_tokens, usage.completion_tokens) if usage else None,
            next_turns=[message, *(results or [_user(FOLLOW_UP)])],
        )


class ChatWithUsage(Chat):
    options: ClassVar[dict[str, Any]] = {"stream_options": {"include_usage": True}}


class Responses(Sdk):
    error = openai.APIError

    def __init__(self, url: str) -> None:
        self._client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)

    def stream(self, *turns: Any, **fields: Any) -> Reply:
        with self._client.responses.stream(
            model="primary", input=[_user(PROMPT), *turns], **fields
        ) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            response = stream.get_final_response()
        self.last_id = response.id
        reply = Reply(
            text=response.output_text, streamed_text="".join(deltas), finish=str(response.status)
        )
        reply.model = response.model
        if response.usage:
            reply.usage = (response.usage.input_tokens, response.usage.output_tokens)
        results = []
        for item in response.output:
            if item.type == "message":
                texts = [part for part in item.content if part.type == "output_text"]
                reply.citations += [note.type for part in texts for note in part.annotations]
            elif item.type == "reasoning":
                reply.reasoning += "".join(part.text for part in item.summary)
            elif item.type == "function_call":
                reply.tool_calls.append((item.name, json.loads(item.arguments)))
                results.append(
                    {"type": "function_call_output", "call_id": item.call_id, "output": TOOL_RESULT}
                )
            else:
                reply.provider_tools.append(item.type)
        reply.next_turns = [*response.output, *(results or [_user(FOLLOW_UP)])]
        return reply


class Gemini(Sdk):
    error = genai_errors.APIError
    model = "gemini-3-primary"
    """Models of this name refuse a function call that has lost its signature."""

    def __init__(self, url: str) -> None:
        self._client = genai.Client(api_key=KEY, http_options={"base_url": url})

    def stream(self, *turns: Any) -> Reply:
        history: list[Any] = [genai_types.UserContent(PROMPT), *turns]
        message = history.pop()
        chat = self._client.chats.create(model=self.model, history=history)
        reply = Reply()
        for chunk in chat.send_message_stream(message.parts):
            reply.model = chunk.model_version or reply.model
            if usage := chunk.usage_metadata:
                reply.usage = (usage.prompt_token_count or 0, usage.candidates_token_count or 0)
            for candidate in chunk.candidates or []:
                self._add(candidate, reply)
        # The curated history leaves out a turn that the SDK finds invalid.
        said = chat.get_history(curated=True)[len(history) + 1 :]
        parts = [part for content in said for part in content.parts or []]
        reply.text = "".join(part.text or "" for part in parts if not part.thought)
        results = [
            genai_types.Part.from_function_response(name=name, response={"result": TOOL_RESULT})
            for name, _ in reply.tool_calls
        ]
        reply.next_turns = [*said, genai_types.UserContent(results or FOLLOW_UP)]
        return reply

    @staticmethod
    def _add(candidate: genai_types.Candidate, reply: Reply) -> None:
        for part in (candidate.content and candidate.content.parts) or []:
            if part.thought:
                reply.reasoning += part.text or ""
            elif part.function_call and part.function_call.name:
                reply.tool_calls.append((part.function_call.name, part.function_call.args))
            elif part.executable_code or part.code_execution_result:
                reply.provider_tools.append("code" if part.executable_code else "result")
            else:
                reply.streamed_text += part.text or ""
        if grounding := candidate.grounding_metadata:
            sources = grounding.grounding_chunks or []
            reply.citations += [str(source.web.uri) for source in sources if source.web]
        if candidate.finish_reason:
            reply.finish = candidate.finish_reason.name


BY_DIALECT: dict[str, type[Sdk]] = {
    "anthropic": Anthropic,
    "openai-chat": Chat,
    "openai-responses": Responses,
    "gemini": Gemini,
}
