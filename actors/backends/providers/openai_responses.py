"""OpenAI's Responses API, used without state: the server stores nothing."""

import functools
import re
from typing import Any

from msgspec import Struct

from actors.backends import errors, lenient_json, request, stream
from actors.backends.auth import Key
from actors.backends.client import HttpClient
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.providers import openai_chat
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

# Turns a query into the body of a Responses request. No I/O.


_EXTRAS = {"include": r"(?i)encrypted content is not supported|\binclude\b", "summary": r"(?i)summar|'reasoning"}
"""What is asked for unbidden, and how a model that does not reason, or an unverified account, refuses it."""
_LONGEST_ID = 64


class Requests:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend.name
        self._genuine = backend.provider in ("openai", "copilot")
        """The API's copies know less of it."""
        self._history = functools.lru_cache(2)(self._new_history)
        self._refused: set[tuple[str, str]] = set()

    def author(self, model: str) -> Author:
        return Author(self._backend, model, "responses")

    def body(self, query: ModelRequest) -> bytes:
        model, sampling, effort = query.model, query.sampling, query.sampling.reasoning_effort
        summary = (self._genuine or effort) and effort != "none" and (model, "summary") not in self._refused
        fields = given(
            model=model,
            stream=True,
            store=False,
            include=None if (model, "include") in self._refused else ["reasoning.encrypted_content"],
            reasoning=given(effort=effort, summary="auto" if summary else None),
            max_output_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            prompt_cache_key=query.cache_key[:64],
            tools=[{"type": "function", **request.function(tool)["function"], "strict": False} for tool in query.tools],
        )
        # Not `instructions`, which some models leave out of the cached prefix.
        system = _message("developer" if self._genuine else "system", query.system) if query.system else None
        return self._history(model).body(fields, system, query.history)

    def relent(self, words: str, query: ModelRequest) -> bool:
        refused = {(query.model, extra) for extra, signs in _EXTRAS.items() if re.search(signs, words)}
        news = refused - self._refused
        self._refused |= news
        return bool(news)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(self._turn, self.author(model)), "input")

    def _turn(self, reader: Author, turn: Turn) -> list[Json]:
        messages = turn if self._genuine else request.with_text_results(turn)
        return [item for message in messages for item in _items(reader, message)]


def _items(reader: Author, message: Message) -> list[Json]:
    match message:
        case UserMessage():
            return [_message("user", _content(message))]
        case ToolMessage():
            return [{"type": "function_call_output", "call_id": message.call.id, "output": _content(message)}]
        case AssistantMessage():
            return _answer(reader, message)


def _answer(reader: Author, message: AssistantMessage) -> list[Json]:
    """Reasoning is refused without the item that followed it, and that item's id without the reasoning."""
    items: list[Json] = []
    reasoned = False
    for part, kept in stream.parts(message, reader):
        if part is None:
            items.append(kept)
            reasoned = True
            continue
        name = kept.get("id") if reasoned and len(kept.get("id", "")) <= _LONGEST_ID else None
        if isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            items.append({"type": "function_call", **given(id=name), **call})
        elif name:
            content = [{"type": "output_text", "text": part, "annotations": []}]
            items.append(_message("assistant", content) | kept | {"status": "completed"})
        elif part:
            items.append(_message("assistant", part) | given(phase=kept.get("phase")))
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _content(message: UserMessage | ToolMessage) -> str | list[Json]:
    if not message.images:
        return message.text
    images = [
        {"type": "input_image", "image_url": request.data_url(image), "detail": "auto"} for image in message.images
    ]
    return [{"type": "input_text", "text": message.text or request.NOTHING}, *images]


# Parses a streamed Responses reply. No I/O.
#
# Deltas are only shown. What is kept comes from each finished item, so no index is needed, which llama.cpp lacks.


class _Item(Struct):
    type: str = ""
    id: str | None = None
    phase: str | None = None
    content: list[Json] | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Usage(Struct):
    input_tokens: Any = None
    output_tokens: Any = None
    input_tokens_details: Json | None = None


class _Response(Struct):
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct):
    delta: str = ""
    item: _Item | None = None
    response: _Response | None = None


_event = lenient_json.Decoder(_Event)


class ResponseStream(OutlinedStream):
    def __init__(self, author: Author, listener: Listener, cap: int | None = None) -> None:
        super().__init__(author, listener)
        self._cap = cap
        self._items = 0
        self._said = self._thought = self._paragraph = False
        self._unpaired = False
        """Some reasoning cannot go back, so neither can the ids of the items after it."""

    def _take(self, kind: str, data: bytes) -> None:
        match kind.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._said = True
                self._draft.say(parsed(_event, data).delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._draft.think("\n\n" * self._paragraph + parsed(_event, data).delta)
                self._thought, self._paragraph = True, False
            case "reasoning_summary_part.added":
                self._paragraph = self._thought
            case "output_item.done":
                self._draft.count(len(data))
                self._keep(parsed(_event, data).item or _Item())
            case "completed" | "incomplete":
                self._finish(parsed(_event, data).response or _Response())
            case "failed":
                error = (parsed(_event, data).response or _Response()).error
                raise errors.read(lenient_json.encode(error or "the server gave up on the answer"))

    def _keep(self, item: _Item) -> None:
        self._items += 1
        name = None if self._unpaired else item.id
        match item.type:
            case "message":
                text = "".join(str(part.get("text") or part.get("refusal") or "") for part in item.content or ())
                if not self._said:
                    self._draft.say(text)
                self._said = False
                self._outline.text(len(lenient_json.mend(text)), given(id=name, phase=item.phase))
            case "function_call":
                written = item.arguments or ""
                written = written if isinstance(written, str) else lenient_json.encode(written).decode()
                self._add_call(item.call_id, item.name, written)
                self._outline.call(given(id=name))
            case "reasoning" if item.encrypted_content or item.content:
                whole = given(id=item.id, content=item.content, encrypted_content=item.encrypted_content)
                self._outline.reasoning({"type": "reasoning", "summary": item.summary or [], **whole})
            case "reasoning":
                self._unpaired = True

    def _finish(self, response: _Response) -> None:
        reason = (response.incomplete_details or {}).get("reason")
        if reason == "content_filter":
            raise errors.blocked(reason)
        for item in (response.output or [])[self._items :]:
            self._keep(item)
        usage = response.usage or _Usage()
        details = usage.input_tokens_details or {}
        counts = (usage.input_tokens, usage.output_tokens, *map(details.get, ("cached_tokens", "cache_write_tokens")))
        prompt, output, cached, written = map(lenient_json.count, counts)
        self._usage = Usage(prompt, output, cached, cache_write_tokens=written)
        # Ollama and llama.cpp call an answer complete that they cut off.
        self._cut_off = bool(reason or (self._cap and output >= self._cap))
        self.whole = self.over = True


class ResponsesClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        super().__init__(backend, Endpoint(backend, Key(backend, env), Web(env, silence)))
        self._requests = Requests(backend)

    async def models(self) -> list[ModelInfo]:
        return await openai_chat.models(self._endpoint)

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        stream = ResponseStream(self._requests.author(query.model), listener, query.sampling.max_tokens)
        return await self._endpoint.stream("responses", self._requests.body(query), stream)

    def _relent(self, words: str, query: ModelRequest) -> bool:
        return self._requests.relent(words, query)

    async def _describe(self, name: str) -> ModelInfo:
        return await openai_chat.describe(self._endpoint, self._backend.provider, name)


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ResponsesClient:
    return ResponsesClient(backend, env, bus.limits.model_seconds)
