"""Parses a Chat Completions reply, streamed or not. This module does no I/O.

It is apart from `openai_chat` because so many servers copy this API, each with its own deviations. Any field may be
missing or null, and some come in several types.
"""

from typing import Any

from msgspec import Struct

from actors.backends import errors, lenient_json
from actors.backends.argument_buffer import ArgumentBuffer
from actors.backends.http.sse import PLAIN_BODY, SseEvent
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.reply_parser import SseReplyParser, make_tool_call
from actors.backends.request import Json, omit_unset, parse_arguments
from actors.backends.types import Listener, ProviderState, ToolCall, Usage

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_BYTES_PER_CALL = 1024
"""What each call adds to the reply's size, so that the number of calls is bounded too."""
_MAX_COST = 1e9


class _ChatFunction(Struct):
    """The name and the arguments of a tool call, or pieces of them."""

    name: str | None = None
    arguments: Any = None


class _ChatCallFragment(Struct):
    """A piece of a tool call."""

    index: int | None = None
    id: str | int | None = None
    function: _ChatFunction | None = None
    extra_content: Any = None


class _ChatContentPart(Struct):
    """An item of content that comes as a list."""

    text: str | None = None
    thinking: "str | list[_ChatContentPart] | None" = None


class _ChatDelta(Struct):
    """A piece of a streamed message, or the whole of one that is not streamed."""

    content: str | list[_ChatContentPart] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_ChatCallFragment] | None = None
    function_call: _ChatFunction | None = None


class _ChatChoice(Struct):
    """One of a response's alternative replies. Ollie asks for only one."""

    delta: _ChatDelta | None = None
    message: _ChatDelta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None
    """OpenRouter's copy of the provider's own word, which may name a failure that `finish_reason` hides."""
    error: Any = None


class _ChatPromptDetails(Struct):
    """How much of the prompt the cache read and wrote."""

    cached_tokens: Any = None
    cache_write_tokens: Any = None


class _ChatUsage(Struct):
    """The token counts of a request."""

    prompt_tokens: Any = None
    completion_tokens: Any = None
    total_tokens: Any = None
    prompt_tokens_details: _ChatPromptDetails | None = None
    prompt_cache_hit_tokens: Any = None
    cost: Any = None


class _GroqExtension(Struct):
    """The object in which Groq reports usage."""

    usage: _ChatUsage | None = None


class _ChatChunk(Struct):
    """One event of a stream, or a whole response."""

    choices: list[_ChatChoice] | None = None
    usage: _ChatUsage | None = None
    x_groq: _GroqExtension | None = None
    error: Any = None
    object: str | None = None


_decode_chunk = LenientDecoder(_ChatChunk)


class _ChatPendingCall:
    """A tool call whose fragments are still arriving."""

    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.arguments = ArgumentBuffer()
        self.extra_content: Any = None
        self.previous: _ChatPendingCall | None = None
        """The call that this one followed with no index or id of its own."""

    def build(self) -> ToolCall:
        """Return the call as it stands."""
        return make_tool_call(self.id, self.name, self.arguments.text())


class ChatParser(SseReplyParser):
    """Parses one Chat Completions reply."""

    def __init__(self, backend_name: str, model: str, listener: Listener) -> None:
        super().__init__(listener)
        self._backend_name = backend_name
        self._model = model
        self._calls: list[_ChatPendingCall] = []
        self._calls_by_index: dict[int, _ChatPendingCall] = {}
        self._calls_by_id: dict[str, _ChatPendingCall] = {}
        self._reasoning_blocks: list[list[Json]] = []
        """The pieces of each block of OpenRouter's `reasoning_details`."""
        self._reasoning_field = ""

    def _on_event(self, event: SseEvent, is_last: bool = False) -> None:
        name, data = event
        if self.stream_ended:
            return
        if name == b"error":
            raise errors.from_body(data)

        if chunk := _decode_chunk(data):
            self._on_chunk(chunk, event)
        elif data.strip() == b"[DONE]":
            self.reply_complete = True
            self.stream_ended = True
        elif data.lstrip().startswith(b"{"):
            self._on_invalid_json(data, is_last)
        elif name == PLAIN_BODY and not self._started:
            is_cut_field_name = b"data".startswith(data)
            if not is_cut_field_name:
                raise errors.not_a_reply(data)

    def _on_invalid_json(self, data: bytes, is_last: bool) -> None:
        if b"\n" in data:  # Several events with no blank line between them.
            for line in data.split(b"\n"):
                self._on_event(SseEvent(b"", line), is_last)
        elif not is_last:
            raise errors.malformed(data)

    def _on_chunk(self, chunk: _ChatChunk, event: SseEvent) -> None:
        if chunk.error or chunk.object == "error":
            raise errors.from_body(event.data)
        if event.name == PLAIN_BODY and not chunk.choices and not self._started:
            raise errors.not_a_reply(event.data)

        if chunk.usage:
            self._usage = _convert_usage(chunk.usage)
        elif chunk.x_groq and chunk.x_groq.usage:
            self._usage = _convert_usage(chunk.x_groq.usage)
        if not chunk.choices:
            return

        choice = chunk.choices[0]
        if choice.error:
            raise errors.from_body(lenient_json.encode(choice.error))
        if choice.delta:
            self._on_delta(choice.delta)
        elif choice.message and not self._started:
            self._on_delta(choice.message, is_whole_message=True)
            self.reply_complete = True
        for reason in (choice.finish_reason, choice.native_finish_reason):
            if reason and isinstance(reason, str):
                self._apply_finish_reason(reason)
                self.reply_complete = True

    def _on_delta(self, delta: _ChatDelta, is_whole_message: bool = False) -> None:
        self._started = True
        for field in _REASONING_FIELDS:
            reasoning = getattr(delta, field)
            if reasoning and isinstance(reasoning, str):
                self._reasoning_field = field
                self._buffer.add_reasoning(reasoning)
                break  # Some servers repeat it in a second field.

        if content := delta.content or delta.refusal:
            self._add_content(content)
        for piece in delta.reasoning_details or ():
            self._add_reasoning_detail(piece)

        for fragment in delta.tool_calls or ():
            call = self._new_call() if is_whole_message else self._find_call(fragment)
            self._extend_call(call, fragment)
        if delta.function_call:  # The form that the API had before `tool_calls`.
            fragment = _ChatCallFragment(function=delta.function_call)
            self._extend_call(self._find_call(fragment), fragment)

    def _add_content(self, content: str | list[_ChatContentPart]) -> None:
        if isinstance(content, str):
            self._buffer.add_text(content)
            return
        for part in content:
            thinking = part.thinking or ""
            if not isinstance(thinking, str):
                thinking = "".join(piece.text or "" for piece in thinking)
            self._buffer.add_reasoning(thinking)
            self._buffer.add_text(part.text or "")

    def _add_reasoning_detail(self, piece: Json) -> None:
        """Add a piece to the last block of reasoning, or start a block. A block's signature is in its last piece."""
        self._buffer.add_size(len(lenient_json.encode(piece)))
        previous = self._reasoning_blocks[-1][-1] if self._reasoning_blocks else {}
        is_same_block = all(previous.get(key) == piece.get(key) for key in ("type", "index"))
        is_readable = piece.get("type") in ("reasoning.text", "reasoning.summary")
        if is_same_block and is_readable and not previous.get("signature"):
            self._reasoning_blocks[-1].append(piece)
        else:
            self._reasoning_blocks.append([piece])

    def _find_call(self, fragment: _ChatCallFragment) -> _ChatPendingCall:
        """Return the call that a fragment continues, or a new one. Servers reuse indexes, repeat ids, or omit both."""
        if fragment.index is not None:
            call = self._calls_by_index.get(fragment.index)
        else:
            last_call = self._calls[-1] if self._calls else None
            call = self._calls_by_id.get(str(fragment.id), last_call)

        if call and fragment.id and call.id and str(fragment.id) != call.id:
            call = self._calls_by_id.get(str(fragment.id))
        elif call and not fragment.id and _starts_another_call(call, fragment.function):
            previous = call
            call = self._new_call()
            call.previous = previous

        if call is None:
            call = self._new_call()
        if fragment.index is not None:
            self._calls_by_index[fragment.index] = call
        return call

    def _new_call(self) -> _ChatPendingCall:
        self._buffer.add_size(_BYTES_PER_CALL)
        call = _ChatPendingCall()
        self._calls.append(call)
        return call

    def _extend_call(self, call: _ChatPendingCall, fragment: _ChatCallFragment) -> None:
        if fragment.id and not call.id:
            call.id = str(fragment.id)
            self._calls_by_id[call.id] = call
            self._buffer.add_size(len(call.id))
        if fragment.extra_content:
            call.extra_content = fragment.extra_content
            self._buffer.add_size(len(lenient_json.encode(call.extra_content)))
        if function := fragment.function:
            call.name = call.name or function.name or ""
            arguments = "" if function.arguments is None else lenient_json.as_text(function.arguments)
            self._buffer.add_size(call.arguments.add(arguments) + len(function.name or ""))

    def _build_calls(self) -> tuple[ToolCall, ...]:
        return tuple(call.build() for call in self._distinct_calls())

    def _distinct_calls(self) -> list[_ChatPendingCall]:
        """Return the calls, less any that the server sent a second time, under the same id or under none."""
        calls = []
        first_by_id: dict[str, _ChatPendingCall] = {}
        for call in self._calls:
            original = first_by_id.setdefault(call.id, call) if call.id else call.previous
            if original is None or original is call or not _is_same_call(original.build(), call.build()):
                calls.append(call)
        return calls

    def _build_provider_state(self) -> ProviderState | None:
        """Return the state in the stored form of `openai_chat.ChatProviderState`, or None if it would be empty."""
        extras = [call.extra_content for call in self._distinct_calls()]
        stored = omit_unset(
            field=self._reasoning_field,
            details=[_join_reasoning_block(pieces) for pieces in self._reasoning_blocks],
            extras=extras if any(extras) else None,
        )
        if not stored:
            return None
        return ProviderState(self._backend_name, self._model, lenient_json.encode(stored).decode())


def _starts_another_call(call: _ChatPendingCall, function: _ChatFunction | None) -> bool:
    """Return whether a fragment with no id begins a call after `call`.

    It does if it has another name. Some servers repeat the name in every fragment, so the same name begins a call only
    if new arguments open and the previous ones are complete.
    """
    if not (function and function.name and call.name):
        return False
    if function.name != call.name:
        return True
    opens_arguments = not isinstance(function.arguments, str) or function.arguments.startswith("{")
    if not (function.arguments and opens_arguments):
        return False
    has_placeholder = call.id and "{}" in (call.arguments.text(), function.arguments)
    return call.arguments.is_complete and not has_placeholder


def _is_same_call(first: ToolCall, second: ToolCall) -> bool:
    return first.name == second.name and parse_arguments(first) == parse_arguments(second)


def _join_reasoning_block(pieces: list[Json]) -> Json:
    """Merge the pieces of a block. Texts are concatenated, and any other field takes its last non-empty value."""
    block = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
    for key in ("text", "summary"):
        if isinstance(block.get(key), str):
            block[key] = fix_surrogates("".join(str(piece.get(key) or "") for piece in pieces))
    return block


def _convert_usage(usage: _ChatUsage) -> Usage:
    input_tokens = token_count(usage.prompt_tokens)
    output_tokens = token_count(usage.completion_tokens)
    if input_tokens:  # Gemini counts thinking only in the total.
        output_tokens = max(output_tokens, token_count(usage.total_tokens) - input_tokens)

    details = usage.prompt_tokens_details or _ChatPromptDetails()
    has_cost = isinstance(usage.cost, int | float) and 0 <= usage.cost < _MAX_COST
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=token_count(details.cached_tokens or usage.prompt_cache_hit_tokens),
        cost=float(usage.cost) if has_cost else None,
        cache_write_tokens=token_count(details.cache_write_tokens),
    )
