"""Records the order of a reply's parts, with what the provider signed, so that the reply can be sent back as it came.

Anthropic, Responses and Gemini interleave reasoning, text and tool calls, and check them when they come back. An
`AssistantMessage` holds the text and the calls once; its `ProviderState` says only where each of them goes.

This module does no I/O.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec

from actors.backends import lenient_json
from actors.backends.lenient_json import LenientDecoder
from actors.backends.request import Json
from actors.backends.types import AssistantMessage, ProviderState, ToolCall


class ModelIdentity(msgspec.Struct, frozen=True):
    """A model as it was reached. Provider state goes back only to the same identity."""

    backend: str
    model: str
    api: str
    """The same backend may reach the same model through another API later."""


class StoredPart(msgspec.Struct, omit_defaults=True):
    """One part of a reply, as it is stored in journals."""

    kind: Literal["reasoning", "text", "call"]
    fields: Json = msgspec.field(default_factory=dict, name="keep")
    """What the provider needs back: the whole block of reasoning, or the signature or id of a text or a call."""
    length: int = 0
    """The number of characters of the message's text that belong to a text part."""


class StoredPartOrder(msgspec.Struct):
    """The `data` of a ProviderState that `PartOrder` wrote."""

    api: str
    parts: list[StoredPart] = msgspec.field(name="places")


_decode_order = LenientDecoder(StoredPartOrder)


class PartOrder:
    """Records the parts of one reply while it is parsed."""

    def __init__(self, author: ModelIdentity) -> None:
        self._author = author
        self._parts: list[StoredPart] = []

    def add_reasoning(self, block: Json) -> None:
        """Record a block of reasoning, in the form in which it must be sent back."""
        self._parts.append(StoredPart("reasoning", block))

    def add_text(self, length: int, fields: Json | None = None) -> None:
        """Record `length` characters of text. Adjacent texts are merged unless one has provider fields."""
        last = self._parts[-1] if self._parts else None
        if last and last.kind == "text" and not (fields or last.fields):
            last.length += length
        elif length or fields:
            self._parts.append(StoredPart("text", fields or {}, length))

    def add_call(self, fields: Json | None = None) -> None:
        """Record the position of the next tool call."""
        self._parts.append(StoredPart("call", fields or {}))

    def to_provider_state(self) -> ProviderState | None:
        """Return the state to store with the reply, or None if the provider needs nothing back."""
        if not any(part.fields for part in self._parts):
            return None
        # As builtins, since the encoder's slow path for lone surrogates knows no structs.
        order = msgspec.to_builtins(StoredPartOrder(self._author.api, self._parts))
        return ProviderState(self._author.backend, self._author.model, lenient_json.encode(order).decode())


def ordered_parts(message: AssistantMessage, reader: ModelIdentity) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """Yield each part of a message with its provider fields. A part is a text, a call, or None for reasoning.

    A reader that did not write the message gets its text and then its calls, with no reasoning and no fields.
    """
    parts = _load_parts(message, reader)
    if message.text and not any(part.kind == "text" for part in parts):
        first_call = next((index for index, part in enumerate(parts) if part.kind == "call"), len(parts))
        parts.insert(first_call, StoredPart("text"))
    last_text = max((index for index, part in enumerate(parts) if part.kind == "text"), default=None)

    text = message.text
    calls = iter(message.calls)
    for index, part in enumerate(parts):
        if part.kind == "reasoning":
            yield None, part.fields
        elif part.kind == "text":
            # The last text part takes all that is left, whatever length was recorded.
            length = len(text) if index == last_text else part.length
            yield text[:length], part.fields
            text = text[length:]
        elif call := next(calls, None):
            yield call, part.fields
    for call in calls:
        yield call, {}


def _load_parts(message: AssistantMessage, reader: ModelIdentity) -> list[StoredPart]:
    """Return the recorded parts of a message if the reader wrote it, and otherwise none."""
    state = message.provider_state
    if not state or (state.backend, state.model) != (reader.backend, reader.model):
        return []
    order = _decode_order(state.data.encode())
    return order.parts if order and order.api == reader.api else []
