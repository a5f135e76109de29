"""How file contents and names look to the model: bounded, and free of control characters.

The host drops control characters, and what the model cannot see it cannot name in an edit. So each
one gets a visible stand-in, one character for one, which `file_edit` understands in return.
"""

import os
import re

BUDGET = 30_000  # bytes; with a closing note, an answer stays under the host's 32 KiB

# From 0x80 on. Its five gaps are filled with rare letters, so that no two bytes look alike.
_WINDOWS_1252 = "€Ɓ‚ƒ„…†‡ˆ‰Š‹ŒƍŽƏƐ‘’“”•–—˜™š›œƝžŸ" + "".join(map(chr, range(0xA0, 0x100)))
# A byte that is not UTF-8, as "surrogateescape" decodes it, and what it most likely means.
STRAYS = {0xDC80 + index: char for index, char in enumerate(_WINDOWS_1252)}
_STAND_INS = {code: chr(0x2400 + code) for code in range(0x20)} | {0x7F: "\u2421"} | STRAYS
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The same number of characters, all of them printable."""
    return _UNSEEN.sub(lambda match: _STAND_INS.get(ord(match[0]), "\ufffd"), text)


def excerpt(line: str, width: int, focus: int = 0) -> str:
    """At most `width` characters of a line, among them the one at `focus`."""
    if len(line) <= width:
        return line
    start = 0 if focus < width * 3 // 4 else min(focus - width // 4, len(line) - width)
    rest = len(line) - start - width
    before = f"[{start:,} characters]…" if start else ""
    return before + line[start : start + width] + (f"…[{rest:,} more characters]" if rest else "")


def quoted(path: str) -> str:
    """A path on one line. An odd one is spelled as bash would take it."""
    if "\n" not in path and "\t" not in path and not _UNSEEN.search(path):
        return path
    spelled = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(path)
    )
    return f"$'{''.join(spelled)}'"


def place(path: str, line: int, column: int) -> str:
    """Both count from 1, and the column counts characters."""
    return f"{quoted(path)}:{line}:{column}"


def fitting(lines: list[str], budget: int = BUDGET) -> list[str]:
    """As many of the first lines as the budget holds."""
    for index, line in enumerate(lines):
        budget -= len(line.encode()) + 1
        if budget < 0:
            return lines[:index]
    return lines


def page(rows: list[str], most: int, note: str, budget: int = BUDGET, total: int = 0) -> list[str]:
    """The first rows, and if there are more, the note with its `{shown}` and `{rest}` filled in."""
    shown = fitting(rows[:most], budget)
    rest = max(total, len(rows)) - len(shown)
    return [*shown, note.format(shown=len(shown), rest=rest)] if rest else shown
