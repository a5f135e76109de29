"""Collects a reply's text and reasoning as they stream in, and passes them on to a listener.

This module does no I/O.
"""

import io
from typing import Literal

from actors.backends.http import sse
from actors.backends.lenient_json import fix_surrogates
from actors.backends.reasoning_tags import ReasoningSplitter, split_at_closing_tag
from actors.backends.types import Listener


class ReplyBuffer:
    """The text and reasoning of one reply, with a limit on the reply's size.

    Some servers leave reasoning at the start of the text, in tags such as <think>. It is moved to the reasoning here.
    """

    def __init__(self, listener: Listener) -> None:
        self._text = _TextChannel("assistant", listener)
        self._reasoning = _TextChannel("reasoning", listener)
        self._splitter = ReasoningSplitter()
        self.size = 0

    def add_text(self, piece: str) -> None:
        """Append a piece of the reply's text."""
        self.add_size(len(piece))
        reasoning, text = self._splitter.feed(piece)
        if reasoning:
            self._reasoning.add(reasoning)
        self._text.add(text)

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
        """Flush what was held back, and return the whole text and the whole reasoning.

        Reasoning that lacks its opening tag cannot be told from text as it arrives, so the listener has had it as text.
        """
        held_reasoning, held_text = self._splitter.end()
        self._reasoning.add(held_reasoning)
        self._text.add(held_text)
        text = self._text.end()
        reasoning = self._reasoning.end()

        unopened, rest = split_at_closing_tag(text)
        if reasoning.strip() and unopened.strip():  # The reasoning has ended already, so this tag is in the answer.
            return text, reasoning
        return rest, reasoning + unopened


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
