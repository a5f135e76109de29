"""The terminal. Finished lines go to its own scrollback, and only the few rows below them are redrawn."""

import os
import subprocess
import sys
from collections.abc import Sequence

from prompt_toolkit import Application
from prompt_toolkit.application import in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.layout import Layout, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import print_formatted_text

from gateway9p.client import aio
from gateway9p.frontends.chat.keyboard import Keyboard
from gateway9p.frontends.chat.lines import Line
from protocol.errors import OllieError
from protocol.text import replace_surrogates, strip_controls

_DEFAULT_SIZE = Size(rows=24, columns=80)


def to_fragments(lines: Sequence[Line]) -> StyleAndTextTuples:
    """Convert lines for prompt_toolkit. All output passes through here, so this is the last filter for controls."""
    fragments: StyleAndTextTuples = []
    for line in lines:
        fragments += [(style, strip_controls(replace_surrogates(text))) for style, text in line if text]
        fragments.append(("", "\n"))
    return fragments


def _terminal_size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        return _DEFAULT_SIZE
    return Size(rows or _DEFAULT_SIZE.rows, columns or _DEFAULT_SIZE.columns)


class _FrameOutput(Vt100_Output):
    """Output that writes each frame in one piece, so that erasing and redrawing do not flicker."""

    in_frame = False

    def flush(self) -> None:
        """Write what is buffered, unless a frame is still being drawn."""
        if not self.in_frame:
            super().flush()

    def erase_down(self) -> None:
        """Erase from the second column. From the top left corner, tmux would save erased rows to its scrollback."""
        self.write_raw("\x1b[C\x1b[J\r\x1b[2K")


class ChatScreen(Application[None]):
    """The prompt_toolkit application. Set its `layout` and `key_bindings` before running it."""

    def __init__(self) -> None:
        self._keyboard = Keyboard()
        self._frame_output = _FrameOutput(sys.stdout, _terminal_size, os.environ.get("TERM"), enable_cpr=False)
        self._unprinted: list[Line] = []
        self._drawn_size = _terminal_size()
        self._previous_row_ends: list[int] = []
        super().__init__(
            Layout(Window()),
            color_depth=ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT,
            erase_when_done=True,
            min_redraw_interval=0.02,
            terminal_size_polling_interval=None,
            before_render=lambda _: self._begin_frame(),
            after_render=lambda _: self._end_frame(),
            input=self._keyboard,
            output=self._frame_output,
        )

    @property
    def width(self) -> int:
        """The usable columns. prompt_toolkit leaves the last one empty."""
        return _terminal_size().columns - 1

    @property
    def height(self) -> int:
        """The terminal's rows."""
        return _terminal_size().rows

    def feed_typeahead(self, text: str) -> None:
        """Handle input that was typed before the application started, as soon as it runs."""
        store_typeahead(self._keyboard, self._keyboard.parse_burst(text))

    def print_lines(self, lines: list[Line]) -> None:
        """Print lines to the scrollback, with the next frame."""
        self._unprinted += lines
        self.invalidate()

    async def run_program(self, *argv: str) -> int:
        """Give the terminal to a program until it ends, and return its exit status."""
        self._redraw()  # Lines that wait for the next frame belong above the program's output.
        async with in_terminal():
            status = await aio.run_in_thread(lambda: subprocess.call(argv))
            # The next frame erases the cursor's row. A row's worth of spaces wraps only if the program left text there.
            self._frame_output.write_raw(" " * _terminal_size().columns + "\r")
            return status

    def stop(self, error: OllieError | None = None) -> None:
        """Make `run_async` return, or raise `error`. Do nothing if it has been stopped already."""
        if not self.future or self.future.done():
            return
        if error:
            self.exit(exception=error)
        else:
            self.exit()

    def _begin_frame(self) -> None:
        self._frame_output.in_frame = True
        size = _terminal_size()
        if size != self._drawn_size:
            # A terminal that gets narrower rewraps the rows above the cursor, so there are more of them to erase.
            self._frame_output.cursor_up(sum(end // size.columns for end in self._row_ends()))
            self.renderer.erase()
            self._drawn_size = size

        if self._unprinted:
            self.renderer.erase()
            fragments = to_fragments(self._unprinted)
            self._unprinted = []
            print_formatted_text(self._frame_output, fragments, self.renderer.style, color_depth=self.color_depth)
        self._previous_row_ends = self._row_ends()

    def _end_frame(self) -> None:
        # tmux goes on counting the cells of a row that has shrunk, which would spoil the sum in `_begin_frame`.
        if self._may_have_shrunk():
            self.renderer.erase()
            self.renderer.render(self, self.layout)
        self._frame_output.in_frame = False
        self._frame_output.flush()

    def _on_resize(self) -> None:
        """Replace prompt_toolkit's handler, because `_begin_frame` does the erasing."""
        self.invalidate()

    def _may_have_shrunk(self) -> bool:
        """Return whether this frame has moved the cursor to another row, or shortened a row above it."""
        old_ends = self._previous_row_ends
        new_ends = self._row_ends()
        if not old_ends or not new_ends:
            return False
        if len(new_ends) != len(old_ends):
            return True
        return any(new < old for new, old in zip(new_ends[:-1], old_ends[:-1], strict=True))

    def _row_ends(self) -> list[int]:
        """Return the last column in use of each drawn row above the cursor, and then the cursor's own column."""
        drawn = self.renderer.last_rendered_screen
        if not drawn:
            return []
        cursor = drawn.get_cursor_position(self.layout.current_window)
        ends = []
        for y in range(cursor.y):
            used_columns = (x for x, cell in drawn.data_buffer[y].items() if cell.char != " ")
            ends.append(max(used_columns, default=0))
        return [*ends, cursor.x]
