"""Collects a reply's text and reasoning as they stream in, and passes them on to a listener.

This module does no I/O.
"""

import io
from typing import Literal

from actors.backends.http import sse
from actors.backends.lenient_json import fix_surrogates
from actors.backends.types import Listener

_THINK_OPEN = "<think>"
_THINK_CLOSE = "</think>"
_MAX_HELD_CHARACTERS = 100
"""How much leading whitespace is held back in case a <think> tag follows."""


class ReplyBuffer:
    """The text and reasoning of one reply, with a limit on the reply's size.

    Some servers leave reasoning at the start of the text, in <think> tags. It is moved to the reasoning here.
    """

    def __init__(self, listener: Listener) -> None:
        self._text = _TextChannel("assistant", listener)
        self._reasoning = _TextChannel("reasoning", listener)
        self._state: Literal["start", "in_think", "after_think", "text"] = "start"
        self._held = ""
        """Text that may be the start of a tag, held back until the next piece."""
        self.size = 0

    def add_text(self, piece: str) -> None:
        """Append a piece of the reply's text."""
        self.add_size(len(piece))
        if self._state != "text":
            piece = self._extract_thinking(piece)
        self._text.add(piece)

    def add_reasoning(self, piece: str) -> None:
        """Append a piece of the reply's reasoning."""
        self.add_size(len(piece))
        self._reasoning.add(piece)

    def add_size(self, size: int) -> None:
        """Count towards the size limit. A parser calls this for whatever else it keeps, such as tool calls."""
        self.size += size
        if self.size > sse.MAX_BYTES:
            raise sse.oversized()

    def end(self) -> tuple[str, str]:
        """Flush what was held back, and return the whole text and the whole reasoning."""
        channel = self._reasoning if self._state == "in_think" else self._text
        channel.add(self._held)
        return self._text.end(), self._reasoning.end()

    def _extract_thinking(self, piece: str) -> str:
        """Move what is inside a leading <think> tag to the reasoning, and return what is left as text."""
        piece = self._held + piece
        self._held = ""

        if self._state == "start":
            stripped = piece.lstrip()
            if stripped.startswith(_THINK_OPEN):
                self._state = "in_think"
                piece = stripped.removeprefix(_THINK_OPEN)
            elif _THINK_OPEN.startswith(stripped) and len(piece) < _MAX_HELD_CHARACTERS:
                self._held = piece
                return ""

        if self._state == "in_think":
            thinking, closing_tag, piece = piece.partition(_THINK_CLOSE)
            if not closing_tag:
                self._reasoning.add(self._hold_partial_closing_tag(thinking))
                return ""
            self._reasoning.add(thinking)
            self._state = "after_think"

        if self._state == "after_think":
            piece = piece.lstrip()
            if not piece:
                return ""

        self._state = "text"
        return piece

    def _hold_partial_closing_tag(self, thinking: str) -> str:
        """Hold back an ending that may be the start of </think>, and return the rest."""
        before, bracket, after = thinking.rpartition("<")
        if bracket and _THINK_CLOSE.startswith(bracket + after):
            self._held = bracket + after
            return before
        return thinking


class _TextChannel:
    """Streamed text that reaches the listener in whole characters, even if a surrogate pair is split between pieces."""

    def __init__(self, role: Literal["assistant", "reasoning"], listener: Listener) -> None:
        self._role = role
        self._listener = listener
        self._text = io.StringIO()
        self._high_surrogate = ""

    def add(self, piece: str) -> None:
        """Append a piece, and pass it to the listener."""
        if self._high_surrogate or not piece.isascii():
            piece = self._high_surrogate + piece
            self._high_surrogate = ""
            if "\ud800" <= piece[-1] <= "\udbff":
                self._high_surrogate = piece[-1]
                piece = piece[:-1]
            piece = fix_surrogates(piece)
        if piece:
            self._text.write(piece)
            self._listener(self._role, piece)

    def end(self) -> str:
        """Return the whole text. A surrogate that is still waiting for its other half becomes U+FFFD."""
        if self._high_surrogate:
            self._high_surrogate = ""
            self.add("\ufffd")
        return self._text.getvalue()
