"""Base classes and helpers for the providers' reply parsers. This module does no I/O."""

import abc
from typing import Any, TypeVar

import msgspec

from actors.backends import errors, finish_reasons
from actors.backends.http.sse import PLAIN_BODY, SseEvent, SseSplitter
from actors.backends.lenient_json import LenientDecoder, fix_surrogates
from actors.backends.part_order import ModelIdentity, PartOrder
from actors.backends.reply_buffer import ReplyBuffer
from actors.backends.types import Listener, ProviderState, Reply, ToolCall, Usage

T = TypeVar("T")


class _EventEnvelope(msgspec.Struct):
    """The fields that tell what kind of event a JSON object is."""

    type: Any = None
    error: Any = None


_decode_envelope = LenientDecoder(_EventEnvelope)
_decode_envelopes = LenientDecoder(list[_EventEnvelope])


class SseReplyParser(abc.ABC):
    """The base of a `ReplyParser` for a reply that comes as server-sent events."""

    def __init__(self, listener: Listener) -> None:
        self.reply_complete = False
        self.stream_ended = False
        self._splitter = SseSplitter()
        self._buffer = ReplyBuffer(listener)
        self._usage = Usage()
        self._cut_off = False
        self._refusal = ""
        """Why the provider's content filter stopped the reply. It is raised at the end, once the usage has come."""
        self._started = False
        """A real event has come, so the response is known to be from a model server."""

    @property
    def reply_size(self) -> int:
        """How much the model has written so far."""
        return self._buffer.size

    def feed(self, data: bytes) -> None:
        """Parse the next bytes of the response."""
        for event in self._splitter.feed(data):
            self._on_event(event)

    def end(self) -> Reply:
        """Return the reply, or raise ProviderError if the response ended before it was complete."""
        for event in self._splitter.end():
            self._on_event(event, is_last=True)
        if self._refusal:
            raise errors.blocked(self._refusal, self._usage)
        if not self.reply_complete:
            raise errors.incomplete_stream()

        text, reasoning = self._buffer.end()
        return Reply(
            text=text,
            reasoning=reasoning,
            calls=self._build_calls(),
            provider_state=self._build_provider_state(),
            usage=self._usage,
            cut_off=self._cut_off,
        )

    def _apply_finish_reason(self, reason: str) -> None:
        """Note whether the reply was refused or cut off. Raise ProviderError if the server failed."""
        finish_reasons.raise_if_failed(reason)
        if finish_reasons.is_refusal(reason):
            self._refusal = reason
        self._cut_off |= finish_reasons.is_cut_off(reason)

    @abc.abstractmethod
    def _on_event(self, event: SseEvent, is_last: bool = False) -> None:
        """Handle any event. One at the very end of the response (`is_last`) may have been cut short."""

    @abc.abstractmethod
    def _build_calls(self) -> tuple[ToolCall, ...]:
        """Return the tool calls of the complete reply."""

    @abc.abstractmethod
    def _build_provider_state(self) -> ProviderState | None:
        """Return what the model needs back with the complete reply."""


class OrderedReplyParser(SseReplyParser):
    """The base for Anthropic, Responses and Gemini: each event is a JSON object, and the order of parts matters."""

    def __init__(self, author: ModelIdentity, listener: Listener) -> None:
        super().__init__(listener)
        self._order = PartOrder(author)
        self._calls: list[ToolCall] = []

    @abc.abstractmethod
    def _on_json_event(self, event_type: str, data: bytes) -> None:
        """Handle an event that is not an error, given its `type` field. Unknown types must be ignored."""

    def _on_event(self, event: SseEvent, is_last: bool = False) -> None:
        name, data = event
        if self.stream_ended:
            return

        envelope = _decode_envelope(data)
        if envelope is None and (envelopes := _decode_envelopes(data)):  # Google wraps some errors in an array.
            envelope = envelopes[0]
        if envelope and (envelope.error or envelope.type == "error" or name == b"error"):
            raise errors.from_body(data)

        if name == PLAIN_BODY:
            is_cut_field_name = b"data".startswith(data) or b"event".startswith(data)
            if not (self._started or is_cut_field_name):
                raise errors.not_a_reply(data)
        elif envelope:
            self._started = True
            self._on_json_event(str(envelope.type), data)
        elif data.lstrip().startswith(b"{") and not is_last:
            raise errors.malformed(data)

    def _build_calls(self) -> tuple[ToolCall, ...]:
        return tuple(self._calls)

    def _build_provider_state(self) -> ProviderState | None:
        return self._order.to_provider_state()


def decode_or_raise(decode: LenientDecoder[T], data: bytes) -> T:
    """Decode a piece of a reply, or raise ProviderError if it is malformed."""
    value = decode(data)
    if value is None:
        raise errors.malformed(data)
    return value


def make_tool_call(call_id: str | None, name: str | None, arguments: str) -> ToolCall:
    """Return a ToolCall from a provider's values, which may be missing or hold lone surrogates."""
    return ToolCall(fix_surrogates(call_id or ""), fix_surrogates(name or ""), fix_surrogates(arguments))
