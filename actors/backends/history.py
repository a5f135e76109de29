"""A cache of a conversation in its encoded form, so that a request costs a copy and not a whole encoding.

This module does no I/O.
"""

import itertools
import operator
from collections.abc import Callable, Sequence

from actors.backends import lenient_json
from actors.backends.request import Json
from actors.backends.types import AssistantMessage, Message

MessageGroup = Sequence[Message]
"""Consecutive messages from one side: the model, or the user and the tools. Some APIs want them as one message."""

CACHED_MODELS = 2
"""How many models a client keeps a conversation's state for: an agent's own, and the one that compacts for it."""


class EncodedHistory:
    """The JSON of a conversation for one model, since a message's form depends on whether that model wrote it.

    `translate` turns a group of messages into the API's items, and `field` names their array in the request.
    """

    def __init__(self, translate: Callable[[MessageGroup], list[Json]], field: str = "messages") -> None:
        self._translate = translate
        self._array_start = b',"%s":[' % field.encode()
        self._messages: list[Message] = []
        self._encoded = bytearray()
        """The items that `_messages` translate to, each with a comma in front."""
        self._group_ends = [(0, 0)]
        """The lengths of `_messages` and of `_encoded` at the end of each group."""

    def build_body(
        self, fields: Json, history: Sequence[Message], *, first: Json | None = None, last: Sequence[Json] = ()
    ) -> bytes:
        """Return a JSON object with the given fields, and then the array of the history.

        `first` and `last` are items to put before and after the history. They are not cached.
        """
        self._update(history)

        head = lenient_json.encode(fields)[:-1]  # Without its closing brace.
        first_item = lenient_json.encode(first) if first else b""
        last_items = lenient_json.encode(last)[1:-1] if last else b""  # Without their brackets.
        comma = b"," if last and (first or self._encoded) else b""
        start = 0 if first else 1  # An array cannot start with a comma.
        with memoryview(self._encoded)[start:] as cached_items:
            return b"".join((head, self._array_start, first_item, cached_items, comma, last_items, b"]}"))

    def _update(self, history: Sequence[Message]) -> None:
        """Keep the whole groups that the cache shares with the start of `history`, and encode the rest."""
        shared = _common_prefix_length(self._messages, history)
        while self._group_ends[-1][0] > shared or _is_inside_group(history, self._group_ends[-1][0]):
            self._group_ends.pop()
        message_count, byte_count = self._group_ends[-1]
        del self._messages[message_count:]
        del self._encoded[byte_count:]

        for group in group_by_side(history[message_count:]):
            for item in self._translate(group):
                self._encoded += b"," + lenient_json.encode(item)
            self._messages += group
            self._group_ends.append((len(self._messages), len(self._encoded)))


def group_by_side(history: Sequence[Message]) -> list[MessageGroup]:
    """Split a history wherever the side that speaks changes."""
    return [list(group) for _, group in itertools.groupby(history, _is_from_model)]


def split_last_groups(history: Sequence[Message], count: int) -> tuple[Sequence[Message], list[MessageGroup]]:
    """Return the messages before the last `count` groups, and those groups."""
    index = len(history)
    while index and count:
        index -= 1
        if not _is_inside_group(history, index):
            count -= 1
    return history[:index], group_by_side(history[index:])


def _common_prefix_length(old: Sequence[Message], new: Sequence[Message]) -> int:
    """Count the leading messages that are the same objects. It runs for every request, so the loop is left to C."""
    differs = map(operator.is_not, old, new)
    differing_indexes = itertools.compress(itertools.count(), differs)
    return next(differing_indexes, min(len(old), len(new)))


def _is_from_model(message: Message) -> bool:
    return isinstance(message, AssistantMessage)


def _is_inside_group(history: Sequence[Message], index: int) -> bool:
    """Return whether a cut before `index` would split a group."""
    return 0 < index < len(history) and _is_from_model(history[index - 1]) == _is_from_model(history[index])
