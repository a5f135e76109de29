"""Anthropic's Messages API."""

import functools
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from actors.backends import errors, lenient_json, request, stream
from actors.backends.auth import BEARER, Key
from actors.backends.client import MOST_PAGES, HttpClient
from actors.backends.errors import Complaint
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.request import EncodedHistory, Json, Turn, given, split
from actors.backends.stream import Author, OutlinedStream, parsed
from actors.backends.types import (
    AssistantMessage,
    Image,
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
from protocol.config import providers
from protocol.config.backends import Backend

# Turns a query into the body of a Messages request. No I/O.


VERSION = {"anthropic-version": "2023-06-01"}
"""Not the newest, which refuses every sampling setting, and which the API's copies need not know."""
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_MAX_TOKENS = 32_000
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_MOST_BUDGET, _LEAST_BUDGET = 16_000, 1024


class Traits(NamedTuple):
    max_tokens: int = _MAX_TOKENS
    """The API has no default."""
    adaptive: bool = True
    """It takes an effort. Older models take a budget of tokens."""
    bound: bool = False
    """It has refused reasoning because something before it had changed."""


def traits(output: int, window: int, adaptive: bool) -> Traits:
    """From what a listing says, with 0 for unknown. Some servers count the cap against the window."""
    return Traits(min(filter(None, (_MAX_TOKENS, output, window // 4))), adaptive)


class Requests:
    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._history = functools.lru_cache(2)(self._new_history)
        self.traits: dict[str, Traits] = {}

    def author(self, model: str) -> Author:
        return Author(self._backend, model, "anthropic")

    def headers(self, model: str) -> dict[str, str]:
        return VERSION | _BINDING_BETA if self.traits.get(model, Traits()).bound else VERSION

    def body(self, query: ModelRequest) -> bytes:
        known, sampling = self.traits.get(query.model, Traits()), query.sampling
        max_tokens = sampling.max_tokens or known.max_tokens
        fields = given(
            model=query.model,
            stream=True,
            max_tokens=max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop_sequences=sampling.stop,
            **self._thinking(query, known, max_tokens),
            tools=[
                {"name": tool.name, "description": tool.description, "input_schema": request.schema(tool)}
                for tool in query.tools
            ],
            system=_marked(_text(query.system)),
        )
        # A marker looks back only some twenty blocks, so the previous request's end gets one too.
        settled, recent = split(query.history, 3)
        last = [message for turn in recent for message in _translate(self.author(query.model), turn)]
        for message in last:
            if message["role"] == "user":
                _marked(message["content"])
        return self._history(query.model).body(fields, None, settled, last)

    def relent(self, words: str, query: ModelRequest) -> bool:
        before = after = self.traits.get(query.model, Traits())
        if "bound to a different conversation" in words and before.adaptive:
            after = before._replace(bound=True)
        elif re.search(r"adaptive|support the effort", words):
            after = before._replace(adaptive=False, bound=False)
        elif limit := re.search(r"max_tokens: \d+ > (\d{1,9})", words):
            after = before._replace(max_tokens=int(limit[1]))
        self.traits[query.model] = after
        return after != before

    def _thinking(self, query: ModelRequest, known: Traits, max_tokens: int) -> Json:
        effort = query.sampling.reasoning_effort.replace("none", "")  # Some models refuse `disabled`.
        if known.adaptive and (effort or known.bound):
            binding = {"prefix_mismatch_behavior": "drop_block"} if known.bound else None
            return {
                "thinking": given(type="adaptive", display="summarized", block_binding=binding),
                "output_config": given(effort=effort.replace("minimal", "low")),
            }
        if not effort or max_tokens <= _LEAST_BUDGET or self._began_unthinking(query.model, query.history):
            return {}
        budget = max(min(_BUDGETS.get(effort, _MOST_BUDGET), max_tokens // 2), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _began_unthinking(self, model: str, history: Sequence[Message]) -> bool:
        """With a budget, thinking cannot start amid the calls of an answer, as after a change of model."""
        first = None
        for message in reversed(history):
            if isinstance(message, UserMessage):
                break
            first = message if isinstance(message, AssistantMessage) else first
        return first is not None and all(part for part, _ in stream.parts(first, self.author(model)))

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate, self.author(model)))


def _translate(reader: Author, turn: Turn) -> list[Json]:
    role = "assistant" if isinstance(turn[0], AssistantMessage) else "user"
    blocks = [block for message in turn for block in _blocks(reader, message)]
    return [{"role": role, "content": blocks or _text(request.NOTHING)}]


def _blocks(reader: Author, message: Message) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield from map(_image, message.images)
            yield from _text(message.text)
        case ToolMessage():
            content = [*_text(message.text), *map(_image, message.images)] or _text(request.NOTHING)
            failed = given(is_error=message.is_error or None)
            yield {"type": "tool_result", "tool_use_id": message.call.id, "content": content, **failed}
        case AssistantMessage():
            for part, kept in stream.parts(message, reader):
                if isinstance(part, ToolCall):
                    yield {"type": "tool_use", "id": part.id, "name": part.name, "input": request.arguments(part)}
                else:
                    yield from [kept] if part is None else _text(part)


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": request.encoded(image)}
    return {"type": "image", "source": source}


def _marked(blocks: list[Json]) -> list[Json]:
    for block in blocks[-1:]:
        block["cache_control"] = request.EPHEMERAL
    return blocks


# Parses a streamed Messages reply. No I/O.


class _Piece(Struct):
    """The start of a block, a delta of one, or the end of the message."""

    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    stop_reason: str | None = None


class _Message(Struct):
    usage: Json | None = None


class _Event(Struct):
    index: int = 0
    content_block: _Piece | None = None
    delta: _Piece | None = None
    message: _Message | None = None
    usage: Json | None = None


_event = lenient_json.Decoder(_Event)


class _Block:
    def __init__(self, start: _Piece) -> None:
        self.start = start
        self.content, self.signature = io.StringIO(), io.StringIO()


class MessageStream(OutlinedStream):
    def __init__(self, author: Author, listener: Listener) -> None:
        super().__init__(author, listener)
        self._blocks: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}

    def _take(self, kind: str, data: bytes) -> None:
        match kind:
            case "content_block_delta":
                event = parsed(_event, data)
                if event.delta and (block := self._blocks.get(event.index)):
                    self._extend(block, event.delta)
            case "content_block_start":
                event = parsed(_event, data)
                self._draft.count(len(data))
                self._blocks[event.index] = block = _Block(event.content_block or _Piece())
                self._extend(block, block.start)
            case "message_start" | "message_delta":
                event = parsed(_event, data)
                self._count((event.message or event).usage or {})
                if event.delta and event.delta.stop_reason:
                    self._stop(event.delta.stop_reason)
            case "message_stop":
                for block in self._blocks.values():
                    self._keep(block)
                self.whole = self.over = True

    def _extend(self, block: _Block, piece: _Piece) -> None:
        if piece.text:
            self._draft.say(piece.text)
        if piece.thinking:
            self._draft.think(piece.thinking)
        block.content.write(piece.text or piece.thinking or piece.partial_json or "")
        block.signature.write(piece.signature or "")
        self._draft.count(len(piece.partial_json or "") + len(piece.signature or ""))

    def _keep(self, block: _Block) -> None:
        start, content, signature = block.start, block.content.getvalue(), block.signature.getvalue()
        match start.type:
            case "text":
                self._outline.text(len(lenient_json.mend(content)))
            case "thinking" if signature:
                thinking = lenient_json.mend(content)
                self._outline.reasoning({"type": "thinking", "thinking": thinking, "signature": signature})
            case "redacted_thinking" if start.data:
                self._outline.reasoning({"type": "redacted_thinking", "data": start.data})
            case "tool_use":
                at_once = lenient_json.encode(start.input).decode() if start.input else ""
                self._add_call(start.id, start.name, content or at_once)
                self._outline.call()

    def _count(self, usage: Json) -> None:
        """The counts are running totals, and `input_tokens` leaves out what the cache had or took."""
        self._counts |= {name: lenient_json.count(value) for name, value in usage.items() if value is not None}
        fresh, read, written, output = (
            self._counts.get(f"{name}_tokens", 0)
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        self._usage = Usage(fresh + read + written, output, read, cache_write_tokens=written)

    def _stop(self, reason: str) -> None:
        self._cut_off = reason == "max_tokens"
        if reason == "refusal":
            raise errors.blocked(reason)
        if reason in ("model_context_window_exceeded", "schema_enforcement_failed"):
            raise Complaint(f"the answer was stopped ({reason})")


class _Card(msgspec.Struct):
    id: str
    max_input_tokens: Any = None
    max_tokens: Any = None
    capabilities: Any = None

    def supports(self, *path: str) -> bool | None:
        found = self.capabilities
        for name in (*path, "supported"):
            found = found.get(name) if isinstance(found, dict) else None
        return found if isinstance(found, bool) else None

    def model(self) -> ModelInfo:
        window = lenient_json.count(self.max_input_tokens) or None
        return ModelInfo(lenient_json.mend(self.id), window, self.supports("image_input"))


class _Page(msgspec.Struct):
    data: list[_Card] | None = None
    has_more: bool | None = None


_card, _page = lenient_json.Decoder(_Card), lenient_json.Decoder(_Page)


class AnthropicClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        # The API's copies differ on where they want the key.
        own = providers.find_by_url(backend.url) is providers.PROVIDERS["anthropic"]
        key = Key(backend, env, ("x-api-key",) if own else ("x-api-key", BEARER))
        super().__init__(backend, Endpoint(backend, key, Web(env, silence), VERSION))
        self._requests = Requests(backend.name)

    async def models(self) -> list[ModelInfo]:
        found: dict[str, ModelInfo] = {}
        after = ""
        for _ in range(MOST_PAGES):
            page = await self._endpoint.fetch(f"models?limit=1000{after}", _page)
            found |= {card.id: card.model() for card in page.data or ()}
            if not (page.has_more and page.data):
                break
            after = f"&after_id={quote(page.data[-1].model().name, '')}"
        return list(found.values())

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        await self._known(query.model)
        requests = self._requests
        stream = MessageStream(requests.author(query.model), listener)
        return await self._endpoint.stream("messages", requests.body(query), stream, requests.headers(query.model))

    def _relent(self, words: str, query: ModelRequest) -> bool:
        return self._requests.relent(words, query)

    async def _describe(self, name: str) -> ModelInfo:
        """Asked for by name, since the list lacks the aliases."""
        context = self._backend.context or 0
        self._requests.traits[name] = traits(0, context, adaptive=True)
        card = await self._endpoint.fetch(f"models/{quote(name, '')}", _card)
        model, adaptive = card.model(), card.supports("thinking", "types", "adaptive") is not False
        self._requests.traits[name] = traits(lenient_json.count(card.max_tokens), model.window or context, adaptive)
        return model


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> AnthropicClient:
    return AnthropicClient(backend, env, bus.limits.model_seconds)
