"""Joins the pieces in which a tool call's arguments stream in. This module does no I/O."""

import io
import json
from typing import Any

from actors.backends.lenient_json import LenientDecoder

_MAX_RESTORED_CHARS = 4096
_decode_object = LenientDecoder(dict[str, Any])
_decode_prefix = json.JSONDecoder(strict=False).raw_decode


class ArgumentBuffer:
    """The arguments of one call.

    Each piece should continue the last. Some servers send all the text so far in every piece, start with `{}` as a
    placeholder, or send the whole again at the end. Only such repeats are dropped, and only if the pieces are not valid
    JSON as they came, so that no repair can change what a call means.
    """

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._repeated_lengths: list[int] = []
        """The length of each earlier text that a piece began with, and replaced."""

    def add(self, piece: str) -> int:
        """Add the next piece, and return by how many characters the arguments have grown."""
        length = self._text.tell()
        if 0 < length <= len(piece) and piece.lstrip().startswith("{") and piece.startswith(self._text.getvalue()):
            self._repeated_lengths.append(length)
            piece = piece[length:]
        elif length == len("{}") and piece.startswith("{") and self._text.getvalue() == "{}":
            self._text = io.StringIO()
        return self._text.write(piece)

    @property
    def is_complete(self) -> bool:
        """Whether the arguments so far are a whole object."""
        return _is_object(self.text())

    def text(self) -> str:
        """Return the arguments. They are not valid JSON if the model wrote them wrongly, or was cut off."""
        text = self._text.getvalue()
        if _is_object(text):
            return text
        if 0 < sum(self._repeated_lengths) <= _MAX_RESTORED_CHARS:
            # What seemed a repeat may have opened an inner object with the same key, as in {"a":{"a":1}}.
            as_sent = "".join(text[:length] for length in self._repeated_lengths) + text
            if _is_object(as_sent):
                return as_sent
        return _drop_repeated_objects(text)


def _is_object(text: str) -> bool:
    return _decode_object(text.encode(errors="replace")) is not None


def _drop_repeated_objects(text: str) -> str:
    """Of several objects in a row, return the one that holds all that the others do. Return any other text as it is."""
    fullest: dict[str, Any] = {}
    fullest_text = text
    position = 0
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        try:
            value, end = _decode_prefix(text, position)
        except (ValueError, RecursionError):
            return text
        if not isinstance(value, dict):
            return text
        if value.items() >= fullest.items():
            fullest = value
            fullest_text = text[position:end]
        elif not value.items() <= fullest.items():
            return text
        position = end
    return fullest_text
