"""Google's Gemini API."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from actors.backends import errors, lenient_json, request, stream
from actors.backends.auth import Key
from actors.backends.client import MOST_PAGES, HttpClient
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.request import EncodedHistory, Json, Turn, given
from actors.backends.stream import Author, OutlinedStream, parsed
from actors.backends.types import (
    AssistantMessage,
    Listener,
    Message,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config.backends import Backend

# Turns a query into the body of a generateContent request. No I/O.


_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_MOST_BUDGET = 24_576
_LEVELS = {"none": "minimal", "max": "high"}


class Requests:
    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._history = functools.lru_cache(2)(self._new_history)
        self._unthinking: set[str] = set()

    def author(self, model: str) -> Author:
        return Author(self._backend, model, "gemini")

    def body(self, query: ModelRequest) -> bytes:
        sampling = query.sampling
        declared = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": request.schema(tool)}
            for tool in query.tools
        ]
        settings = given(
            maxOutputTokens=sampling.max_tokens,
            temperature=sampling.temperature,
            topP=sampling.top_p,
            stopSequences=sampling.stop,
            thinkingConfig=None if query.model in self._unthinking else _thinking(query),
        )
        fields = {"generationConfig": settings} | given(
            tools=declared and [{"functionDeclarations": declared}],
            systemInstruction=query.system and {"parts": [{"text": query.system}]},
        )
        return self._history(query.model).body(fields, None, query.history)

    def relent(self, words: str, query: ModelRequest) -> bool:
        if query.sampling.reasoning_effort or query.model in self._unthinking or "thinking" not in words.lower():
            return False
        self._unthinking.add(query.model)
        return True

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate, self.author(model)), "contents")


def _thinking(query: ModelRequest) -> Json:
    effort = query.sampling.reasoning_effort
    if effort and "gemini-2" in query.model:
        return {"includeThoughts": effort != "none", "thinkingBudget": _BUDGETS.get(effort, _MOST_BUDGET)}
    return given(includeThoughts=True, thinkingLevel=_LEVELS.get(effort, effort).upper())


def _translate(reader: Author, turn: Turn) -> list[Json]:
    """The results of a message's calls must make up one content, with nothing else in it."""
    return [
        {
            "role": "model" if kind is AssistantMessage else "user",
            "parts": [part for message in messages for part in _parts(reader, message)],
        }
        for kind, messages in itertools.groupby(request.with_text_results(turn), type)
    ]


def _parts(reader: Author, message: Message) -> Iterator[Json]:
    match message:
        case UserMessage():
            for image in message.images:
                yield {"inlineData": {"mimeType": image.media_type, "data": request.encoded(image)}}
            yield {"text": message.text or request.NOTHING}
        case ToolMessage(call):
            response = {"error" if message.is_error else "output": message.text}
            yield {"functionResponse": {"id": call.id, "name": call.name, "response": response}}
        case AssistantMessage():
            for part, kept in stream.parts(message, reader):
                if isinstance(part, ToolCall):
                    signature = kept or ({"thoughtSignature": request.UNSIGNED} if part is message.calls[0] else {})
                    yield {
                        "functionCall": {"id": part.id, "name": part.name, "args": request.arguments(part)}
                    } | signature
                elif part or kept:
                    yield kept if part is None else {"text": part} | kept


# Parses a streamed generateContent reply. No I/O.


_CUT_OFF = ("MAX_TOKENS", "CONTINUATION")
_BLOCKED = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")


class _Call(Struct):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(Struct):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None


class _Chunk(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Json | None = None
    usage_metadata: Json | None = None


_chunk = lenient_json.Decoder(_Chunk)


class GeminiStream(OutlinedStream):
    def _take(self, kind: str, data: bytes) -> None:
        chunk = parsed(_chunk, data)
        if reason := (chunk.prompt_feedback or {}).get("blockReason"):
            raise errors.blocked(str(reason))
        if usage := chunk.usage_metadata:
            prompt, cached, answer, thoughts = (
                lenient_json.count(usage.get(f"{name}TokenCount"))
                for name in ("prompt", "cachedContent", "candidates", "thoughts")
            )
            self._usage = Usage(prompt, answer + thoughts, cached)
        for candidate in (chunk.candidates or [])[:1]:
            parts = (candidate.content or _Content()).parts or []
            if any(part.function_call or part.thought_signature for part in parts):
                self._draft.count(len(data))
            for part in parts:
                self._part(part)
            if candidate.finish_reason:
                self._finish(candidate.finish_reason)

    def _part(self, part: _Part) -> None:
        text, signature = part.text or "", given(thoughtSignature=part.thought_signature)
        if call := part.function_call:
            self._add_call(call.id, call.name, lenient_json.encode(call.args or {}).decode())
            self._outline.call(signature)
        elif part.thought:
            self._draft.think(text)
            if signature:
                self._outline.reasoning({"text": text, "thought": True} | signature)
        else:
            self._draft.say(text)
            self._outline.text(len(text), signature)

    def _finish(self, reason: str) -> None:
        if reason.endswith(_BLOCKED):
            raise errors.blocked(reason)
        if reason != "STOP" and reason not in _CUT_OFF:  # Mostly a bad call, and the next may be good.
            raise errors.broken(f"the server gave up on the answer ({reason})")
        self._cut_off, self.whole = reason in _CUT_OFF, True


class _Card(msgspec.Struct, rename="camel"):
    name: str
    input_token_limit: Any = None
    supported_generation_methods: tuple[str, ...] = ("generateContent",)

    def model(self) -> ModelInfo:
        return ModelInfo(
            lenient_json.mend(self.name).removeprefix("models/"), lenient_json.count(self.input_token_limit) or None
        )


class _Page(msgspec.Struct, rename="camel"):
    models: list[_Card] = []
    next_page_token: str | None = None


_card, _page = lenient_json.Decoder(_Card), lenient_json.Decoder(_Page)


class GeminiClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        super().__init__(backend, Endpoint(backend, Key(backend, env, ("x-goog-api-key",)), Web(env, silence)))
        self._requests = Requests(backend.name)

    async def models(self) -> list[ModelInfo]:
        found: dict[str, ModelInfo] = {}
        after = ""
        for _ in range(MOST_PAGES):
            page = await self._endpoint.fetch(f"models?pageSize=1000{after}", _page)
            found |= {c.name: c.model() for c in page.models if "generateContent" in c.supported_generation_methods}
            if not page.next_page_token:
                break
            after = f"&pageToken={quote(lenient_json.mend(page.next_page_token), '')}"
        return list(found.values())

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        path = f"{_path(query.model)}:streamGenerateContent?alt=sse"
        stream = GeminiStream(self._requests.author(query.model), listener)
        return await self._endpoint.stream(path, self._requests.body(query), stream)

    def _relent(self, words: str, query: ModelRequest) -> bool:
        return self._requests.relent(words, query)

    async def _describe(self, name: str) -> ModelInfo:
        return (await self._endpoint.fetch(_path(name), _card)).model()


def _path(model: str) -> str:
    return f"models/{quote(model.removeprefix('models/'), '')}"


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> GeminiClient:
    return GeminiClient(backend, env, bus.limits.model_seconds)
