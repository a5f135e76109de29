"""The terminal. Finished lines go to its own scrollback, and only the few rows below them are redrawn."""

import codecs
import operator
import os
import re
import select
import subprocess
import sys
from collections.abc import Sequence

from prompt_toolkit import Application
from prompt_toolkit.application import in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindingsBase, KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import Layout
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import print_formatted_text

from gateway9p.client import aio
from gateway9p.frontends.chat.lines import Line
from protocol.text import replace_surrogates, strip_controls

# Reads the terminal a burst at a time, which tells Esc from Alt, and a paste from typing.


ESCAPE = Keys.F24
"""Stands for Esc alone. Under its own name it would wait, as the start of every Alt key."""
PAUSE = 0.015
"""No one types this quickly, and no terminal pauses for so long inside a key's sequence."""
_SHIFT_ENTER = re.compile(r"\x1b\[(?:27;2;13~|13;2u)")
_PASTE = "\x1b[200~", "\x1b[201~"


class Keyboard(Vt100Input):
    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")
        self._pasting = self._ended = False

    @property
    def closed(self) -> bool:
        return self._ended

    def read_keys(self) -> list[KeyPress]:
        burst, patience = bytearray(), 0.0
        while not self._ended and select.select([self.fileno()], [], [], patience)[0]:
            try:
                data = os.read(self.fileno(), 1 << 16)
            except OSError:
                data = b""
            burst += data
            self._ended = not data
            patience = PAUSE * (4 if len(burst) > 256 else data.endswith((b"\x1b", b"\r")))
        return self.keys_in(self._decoder.decode(burst))

    def keys_in(self, burst: str) -> list[KeyPress]:
        marked = self._pasting or _PASTE[0] in burst
        if marked:
            begins, ends = map(burst.rfind, _PASTE)
            self._pasting = begins >= ends
        elif looks_pasted(burst):
            text = burst.removesuffix("\r") if burst.count("\r") == 1 else burst
            burst = text.join(_PASTE) + burst[len(text) :]
        keys = _SHIFT_ENTER.sub("\n", burst if marked else burst.rstrip("\x1b"))
        self.vt100_parser.feed(keys)
        self._pasting &= self.vt100_parser._in_bracketed_paste
        found, self._buffer = self._buffer, []
        return found + [KeyPress(ESCAPE, "")] * (not marked and burst.endswith("\x1b"))


def looks_pasted(burst: str) -> bool:
    """For a terminal that does not mark pastes: text that is too much to have been typed at once."""
    several_lines = "\r" in burst.rstrip("\r") and not re.match(r"/\w+\s", burst)
    return (several_lines or len(burst) > 1024) and not re.search(r"[\x00-\x08\x1b\x7f]", burst)


def fragments(lines: Sequence[Line]) -> StyleAndTextTuples:
    """All text passes through here on its way out, whatever was done to it before."""
    out: StyleAndTextTuples = []
    for line in lines:
        out += [(style, strip_controls(replace_surrogates(text))) for style, text in line if text]
        out.append(("", "\n"))
    return out


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        columns = rows = 0
    return Size(rows or 24, columns or 80)


class _Output(Vt100_Output):
    holding = False
    """A frame is written in one piece, so that erasing and redrawing do not flicker."""

    def flush(self) -> None:
        if not self.holding:
            super().flush()

    def erase_down(self) -> None:
        # Not from the first column: in the top corner, tmux would save what is erased to its scrollback.
        self.write_raw("\x1b[C\x1b[J\r\x1b[2K")


class Screen(Application[None]):
    def __init__(self, layout: Layout, keys: KeyBindingsBase) -> None:
        self.keyboard = Keyboard()
        self._out = _Output(sys.stdout, _size, os.environ.get("TERM"), enable_cpr=False)
        self._unprinted: list[Line] = []
        self._drawn_at = _size()
        self._ends_before: list[int] = []
        super().__init__(
            layout,
            key_bindings=keys,
            color_depth=ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT,
            erase_when_done=True,
            min_redraw_interval=0.02,
            terminal_size_polling_interval=None,
            before_render=lambda _: self._begin_frame(),
            after_render=lambda _: self._end_frame(),
            input=self.keyboard,
            output=self._out,
        )

    @property
    def width(self) -> int:
        return _size().columns - 1  # prompt_toolkit leaves the last column alone.

    @property
    def height(self) -> int:
        return _size().rows

    def say(self, lines: list[Line]) -> None:
        self._unprinted += lines
        self.invalidate()

    async def lend(self, *argv: str, cwd: str | None = None) -> int:
        """Give the terminal to a program until it ends."""
        self._redraw()  # What was said before it must be above it.
        async with in_terminal():
            return await aio.in_thread(lambda: subprocess.call(argv, cwd=cwd))

    def _begin_frame(self) -> None:
        self._out.holding = True
        if (size := _size()) != self._drawn_at:
            # A terminal that gets narrower breaks the rows above the cursor, so there are more to erase.
            self._out.cursor_up(sum(end // size.columns for end in self._row_ends()))
            self.renderer.erase()
            self._drawn_at = size
        if self._unprinted:
            self.renderer.erase()
            text, self._unprinted = fragments(self._unprinted), []
            print_formatted_text(self._out, text, self.renderer.style, color_depth=self.color_depth)
        self._ends_before = self._row_ends()

    def _end_frame(self) -> None:
        # tmux goes on counting the cells of a row that has shrunk, which would spoil the sum above.
        before, now = self._ends_before, self._row_ends()
        if before and now and (len(now) != len(before) or any(map(operator.lt, now[:-1], before))):
            self.renderer.erase()
            self.renderer.render(self, self.layout)
        self._out.holding = False
        self._out.flush()

    def _on_resize(self) -> None:
        self.invalidate()

    def _row_ends(self) -> list[int]:
        """The last column in use of each row down to the cursor's, and then the cursor's own."""
        if not (drawn := self.renderer.last_rendered_screen):
            return []
        cursor = drawn.get_cursor_position(self.layout.current_window)
        rows = (drawn.data_buffer[y].items() for y in range(cursor.y))
        return [*(max((x for x, cell in row if cell.char != " "), default=0) for row in rows), cursor.x]
