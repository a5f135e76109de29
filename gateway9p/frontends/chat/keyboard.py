"""Reads keys from the terminal a burst at a time, which tells Esc from Alt, and a paste from typing."""

import codecs
import os
import re
import select
import sys

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

ESCAPE = Keys.F24
"""The key that stands for Esc alone. Under its own name prompt_toolkit would delay it, as the start of an Alt key."""

_BURST_GAP_SECONDS = 0.015
"""Nobody types this fast, and no terminal pauses this long inside the sequence of one key."""
_LONG_BURST_BYTES = 256
_MAX_TYPED_CHARACTERS = 1024
_SHIFT_ENTER = re.compile(r"\x1b\[(?:27;2;13~|13;2u)")
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"


class Keyboard(Vt100Input):
    """prompt_toolkit's input, with Esc reported at once and pastes detected on terminals that do not mark them."""

    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")
        self._in_paste = False
        self._at_eof = False

    @property
    def closed(self) -> bool:
        """Whether the terminal has hung up."""
        return self._at_eof

    def read_keys(self) -> list[KeyPress]:
        """Read one burst of input, and return its keys."""
        burst = bytearray()
        timeout = 0.0
        while not self._at_eof and select.select([self.fileno()], [], [], timeout)[0]:
            try:
                data = os.read(self.fileno(), 1 << 16)
            except OSError:
                data = b""
            burst += data
            self._at_eof = not data

            if len(burst) > _LONG_BURST_BYTES:  # A paste, which may arrive in pieces.
                timeout = 4 * _BURST_GAP_SECONDS
            elif data.endswith((b"\x1b", b"\r")):  # Perhaps the start of a sequence, or a line of a paste.
                timeout = _BURST_GAP_SECONDS
            else:
                timeout = 0.0
        return self.parse_burst(self._decoder.decode(burst))

    def parse_burst(self, burst: str) -> list[KeyPress]:
        """Return the keys in input that arrived all at once."""
        is_marked_paste = self._in_paste or _PASTE_START in burst
        if is_marked_paste:
            self._in_paste = burst.rfind(_PASTE_START) >= burst.rfind(_PASTE_END)
        elif looks_pasted(burst):
            burst = _mark_as_paste(burst)

        ends_with_escape = not is_marked_paste and burst.endswith("\x1b")
        if ends_with_escape:
            burst = burst.rstrip("\x1b")
        self.vt100_parser.feed(_SHIFT_ENTER.sub("\n", burst))
        self._in_paste &= self.vt100_parser._in_bracketed_paste

        keys = self._buffer
        self._buffer = []
        if ends_with_escape:
            keys.append(KeyPress(ESCAPE, ""))
        return keys


def looks_pasted(burst: str) -> bool:
    """Return whether a burst is too much to have been typed at once, and has no editing keys in it."""
    has_several_lines = "\r" in burst.rstrip("\r") and not re.match(r"/\w+\s", burst)
    is_large = has_several_lines or len(burst) > _MAX_TYPED_CHARACTERS
    return is_large and not re.search(r"[\x00-\x08\x1b\x7f]", burst)


def _mark_as_paste(burst: str) -> str:
    """Add bracketed-paste marks. The Enter that ends a single line stays outside them, as a key."""
    text = burst.removesuffix("\r") if burst.count("\r") == 1 else burst
    return _PASTE_START + text + _PASTE_END + burst[len(text) :]
