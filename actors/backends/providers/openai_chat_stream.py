"""Parses a Chat Completions reply, streamed or not. No I/O."""

import io
from typing import Any

from msgspec import Struct

from actors.backends import errors, lenient_json
from actors.backends.http.sse import Event
from actors.backends.request import Json, given
from actors.backends.stream import EventStream
from actors.backends.types import Listener, ProviderState, ToolCall, Usage

# What Chat Completions servers send. Any field may be missing or null, and some come in several types.


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None


class Part(Struct):
    text: str | None = None
    thinking: "str | list[Part] | None" = None


class Delta(Struct):
    content: str | list[Part] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None


class Choice(Struct):
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class PromptDetails(Struct):
    cached_tokens: Any = None
    cache_write_tokens: Any = None


class UsageChunks(Struct):
    prompt_tokens: Any = None
    completion_tokens: Any = None
    total_tokens: Any = None
    prompt_tokens_details: PromptDetails | None = None
    prompt_cache_hit_tokens: Any = None
    cost: Any = None


class Groq(Struct):
    usage: UsageChunks | None = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: UsageChunks | None = None
    x_groq: Groq | None = None
    error: Any = None
    object: str | None = None


_decode = lenient_json.Decoder(Chunk)
_object = lenient_json.Decoder(dict)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_FAILED = ("error", "insufficient_system_resource", "aborted", "abort")
_CUT_OFF = ("length", "model_length")
_CALL_BYTES = 1024
"""What a call counts for in the reply's size, so that their number is bounded too."""


class _Call:
    def __init__(self) -> None:
        self.id = self.name = ""
        self.arguments = io.StringIO()
        self.extra: Any = None


class ChatStream(EventStream):
    def __init__(self, backend: str, model: str, listener: Listener) -> None:
        super().__init__(listener)
        self._backend, self._model = backend, model
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._details: list[list[Json]] = []
        self._field = ""

    def _sort(self, event: Event, last: bool = False) -> None:
        name, data = event
        if self.over:
            return
        if name == b"error":
            raise errors.read(data)
        if chunk := _decode(data):
            self._chunk(chunk, event)
        elif data.strip() == b"[DONE]":
            self.whole = self.over = True
        elif data.lstrip().startswith(b"{"):
            self._unreadable(data, last)
        elif name == b"body" and not self._started and not b"data".startswith(data):
            raise errors.foreign(data)

    def _unreadable(self, data: bytes, last: bool) -> None:
        if b"\n" in data:  # Events with no blank line between them.
            for line in data.split(b"\n"):
                self._sort(Event(b"", line), last)
        elif not last:
            raise errors.malformed(data)

    def _chunk(self, chunk: Chunk, event: Event) -> None:
        if chunk.error or chunk.object == "error":
            raise errors.read(event.data)
        if event.name == b"body" and not chunk.choices and not self._started:
            raise errors.foreign(event.data)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            self._usage = _neutral(usage)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.error:
            raise errors.read(lenient_json.encode(choice.error))
        if choice.delta:
            self._delta(choice.delta)
        elif choice.message and not self._started:
            self._delta(choice.message, complete=True)
            self.whole = True
        if choice.finish_reason:
            self._finish(choice.finish_reason)

    def _finish(self, reason: str) -> None:
        if reason in _FAILED:
            raise errors.broken(f"the server gave up on the answer ({reason})")
        if reason == "content_filter":
            raise errors.blocked(reason)
        if reason == "model_context_window_exceeded":
            raise errors.Complaint(f"the answer was stopped ({reason})")
        self._cut_off, self.whole = reason in _CUT_OFF, True

    def _delta(self, delta: Delta, complete: bool = False) -> None:
        self._started = True
        for field in _REASONING_FIELDS:
            if (thought := getattr(delta, field)) and isinstance(thought, str):
                self._field = field
                self._draft.think(thought)
                break
        if content := delta.content or delta.refusal:
            self._content(content)
        for detail in delta.reasoning_details or ():
            self._detail(detail)
        for fragment in delta.tool_calls or ():
            self._fragment(self._new_call() if complete else self._call_of(fragment), fragment)
        if delta.function_call:
            fragment = Fragment(function=delta.function_call)
            self._fragment(self._call_of(fragment), fragment)

    def _content(self, content: str | list[Part]) -> None:
        if isinstance(content, str):
            self._draft.say(content)
            return
        for part in content:
            thoughts = part.thinking or ""
            self._draft.think(thoughts if isinstance(thoughts, str) else "".join(each.text or "" for each in thoughts))
            self._draft.say(part.text or "")

    def _call_of(self, fragment: Fragment) -> _Call:
        """Servers reuse indexes, repeat ids, or send neither."""
        if fragment.index is not None:
            call = self._by_index.get(fragment.index)
        else:
            call = self._by_id.get(str(fragment.id)) or (self._calls[-1] if self._calls else None)
        if call and fragment.id and call.id and str(fragment.id) != call.id:
            call = self._by_id.get(str(fragment.id))
        elif call and not fragment.id and _starts_another(call, fragment.function):
            call = None
        call = call or self._new_call()
        if fragment.index is not None:
            self._by_index[fragment.index] = call
        return call

    def _new_call(self) -> _Call:
        self._draft.count(_CALL_BYTES)
        self._calls.append(call := _Call())
        return call

    def _fragment(self, call: _Call, fragment: Fragment) -> None:
        if fragment.id and not call.id:
            call.id = str(fragment.id)
            self._by_id[call.id] = call
            self._draft.count(len(call.id))
        if fragment.extra_content:
            call.extra = fragment.extra_content
            self._draft.count(len(lenient_json.encode(call.extra)))
        if function := fragment.function:
            call.name = call.name or function.name or ""
            piece = "" if function.arguments is None else function.arguments
            piece = piece if isinstance(piece, str) else lenient_json.encode(piece).decode()
            self._draft.count(len(piece) + len(function.name or ""))
            call.arguments.write(piece)

    def _detail(self, detail: Json) -> None:
        """A block of reasoning comes in pieces, with its signature in the last."""
        self._draft.count(len(lenient_json.encode(detail)))
        before = self._details[-1][-1] if self._details else {}
        same = all(before.get(key) == detail.get(key) for key in ("type", "index"))
        readable = detail.get("type") in ("reasoning.text", "reasoning.summary")
        if same and readable and not before.get("signature"):
            self._details[-1].append(detail)
        else:
            self._details.append([detail])

    def _calls_and_memo(self) -> tuple[tuple[ToolCall, ...], ProviderState | None]:
        calls = tuple(
            ToolCall(*map(lenient_json.mend, (call.id, call.name, call.arguments.getvalue()))) for call in self._calls
        )
        extras = [call.extra for call in self._calls]
        details = [_joined(pieces) for pieces in self._details]
        kept = given(field=self._field, details=details, extras=extras if any(extras) else None)
        return calls, ProviderState(self._backend, self._model, lenient_json.encode(kept).decode()) if kept else None


def _starts_another(call: _Call, function: Function | None) -> bool:
    """With no id to go by: a name after arguments that are complete. Some servers repeat the name."""
    if not (function and function.name and call.name):
        return False
    if function.name != call.name:
        return True
    opens = not isinstance(function.arguments, str) or function.arguments.startswith("{")
    if not (function.arguments and opens):
        return False
    return _object(call.arguments.getvalue().encode(errors="replace")) is not None


def _joined(pieces: list[Json]) -> Json:
    block = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
    for key in block.keys() & {"text", "summary"}:
        if isinstance(block[key], str):
            block[key] = lenient_json.mend("".join(str(piece.get(key) or "") for piece in pieces))
    return block


def _neutral(usage: UsageChunks) -> Usage:
    prompt, details = lenient_json.count(usage.prompt_tokens), usage.prompt_tokens_details
    # Gemini counts thinking in the total alone.
    unlisted = lenient_json.count(usage.total_tokens) - prompt if prompt else 0
    cached = (details and details.cached_tokens) or usage.prompt_cache_hit_tokens
    cost = float(usage.cost) if isinstance(usage.cost, int | float) and 0 <= usage.cost < 1e9 else None
    output = max(lenient_json.count(usage.completion_tokens), unlisted)
    written = lenient_json.count(details and details.cache_write_tokens)
    return Usage(prompt, output, lenient_json.count(cached), cost, written)
