"""Turns what a program wrote to a terminal into the text that a person would have seen. No I/O.

Line editors, menus and progress bars move the cursor and write over earlier text, so dropping their sequences would
leave every draft behind. Unlike an emulator's, this screen keeps what scrolls off, and joins the rows that it wrapped.
"""

import re

from protocol.text import strip_ansi

COLUMNS = 200
ROWS = 50

_MOTION = re.compile(r"([\r\n\b])|\x1b\[(\d{0,4})(?:;(\d{0,4}))?([A-HJKPXf@])")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[()])?"
    rb"|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)
_MAX_UNFINISHED_BYTES = 256
_MODE_SWITCH = re.compile(r"\x1b[78=>c]")
"""Two-character sequences, which `strip_ansi` would leave half of."""


def render(output: str) -> str:
    """Return the text that `output` leaves on a terminal, without control characters."""
    output = _MODE_SWITCH.sub("", output).replace("\r\n", "\n")
    screen = _Screen()
    position = 0
    for motion in _MOTION.finditer(output):
        screen.write(strip_ansi(output[position : motion.start()]))
        position = motion.end()
        character, first, second, command = motion.groups()
        screen.apply(character or command, int(first or 0), int(second or 0))
    screen.write(strip_ansi(output[position:]))
    return screen.text()


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Split off the start of a sequence or of a UTF-8 character at the end of `data`, whose rest is still to come."""
    match = _UNFINISHED.search(data, max(len(data) - _MAX_UNFINISHED_BYTES, 0))
    return (data[: match.start()], match[0]) if match else (data, b"")


class _Screen:
    """Rows of text, and a cursor."""

    def __init__(self) -> None:
        self._rows = [""]
        self._wrapped: set[int] = set()
        """The rows whose text goes on in the next."""
        self._top = 0
        """The first row that the cursor can still reach."""
        self._row = 0
        self._column = 0

    def text(self) -> str:
        """Return all the rows, up to the cursor or the last with text."""
        last_row = len(self._rows) - 1
        while last_row > self._row and not self._rows[last_row].strip():
            last_row -= 1
        lines = [row if index in self._wrapped else row + "\n" for index, row in enumerate(self._rows[:last_row])]
        return "".join(lines) + self._rows[last_row]

    def write(self, text: str) -> None:
        """Write over what is at the cursor."""
        position = 0
        while position < len(text):
            if self._column == COLUMNS:
                self._wrapped.add(self._row)
                self._move(self._row + 1, 0)
            piece = text[position : position + COLUMNS - self._column]
            self._splice(len(piece), piece)
            self._column += len(piece)
            position += len(piece)

    def apply(self, command: str, first: int, second: int) -> None:
        """Carry out a control character, or the sequence that ends in `command`. See console_codes(4)."""
        count = min(max(first, 1), COLUMNS)
        match command:
            case "\n":
                self._move(self._row + 1, 0)
            case "\r":
                self._column = 0
            case "\b" | "D":
                self._move(self._row, self._column - count)
            case "C":
                self._move(self._row, self._column + count)
            case "G":
                self._move(self._row, count - 1)
            case "A" | "F":
                self._move(self._row - count, self._column if command == "A" else 0)
            case "B" | "E":
                self._move(min(self._row + count, self._top + ROWS - 1), self._column if command == "B" else 0)
            case "H" | "f":
                self._move(self._top + min(count, ROWS) - 1, second - 1)
            case "P":
                self._splice(count, "")
            case "X":
                self._splice(count, " " * count)
            case "@":
                self._splice(0, " " * count)
            case "K":
                self._erase_in_row(first)
            case "J":
                self._erase_in_screen(first)

    def _move(self, row: int, column: int) -> None:
        self._row = max(row, self._top)
        self._column = min(max(column, 0), COLUMNS - 1)
        self._rows += [""] * (self._row + 1 - len(self._rows))
        self._top = max(self._top, self._row + 1 - ROWS)

    def _splice(self, count: int, text: str) -> None:
        """Replace `count` characters at the cursor."""
        row = self._rows[self._row]
        before = row[: self._column].ljust(self._column)
        self._rows[self._row] = (before + text + row[self._column + count :])[:COLUMNS]

    def _erase_in_row(self, mode: int) -> None:
        """Erase from the cursor on (mode 0), up to it (1), or the whole row (2)."""
        row = self._rows[self._row]
        if mode == 1:
            self._rows[self._row] = row[self._column + 1 :].rjust(len(row))
        else:
            self._rows[self._row] = "" if mode else row[: self._column]
            self._wrapped.discard(self._row)

    def _erase_in_screen(self, mode: int) -> None:
        """Erase from the cursor on (mode 0). Clearing the whole screen (2) starts a new one, so no output is lost."""
        if mode == 0:
            self._erase_in_row(0)
            self._wrapped.difference_update(range(self._row, len(self._rows)))
            del self._rows[self._row + 1 :]
        elif mode == 2:
            while len(self._rows) > self._top and not self._rows[-1].strip():
                self._rows.pop()
            self._top = len(self._rows)
            self._move(self._top, 0)
