"""Formats file contents and names for the model: bounded in size, and free of control characters.

The tool host drops control characters from output, and the model cannot quote in an edit what it cannot see. So each
one is shown as a visible stand-in, one character for one, which `file_edit` maps back.
"""

import os
import re

OUTPUT_BUDGET = 30_000
"""Bytes of rows in a result. With a closing note, the result stays under the tool host's limit of 32 KiB."""

# The characters from 0x80 on. The five undefined bytes get rare letters, so that no two bytes look alike.
_WINDOWS_1252 = "€Ɓ‚ƒ„…†‡ˆ‰Š‹ŒƍŽƏƐ‘’“”•–—˜™š›œƝžŸ" + "".join(map(chr, range(0xA0, 0x100)))

INVALID_BYTE_STAND_INS = {0xDC80 + index: char for index, char in enumerate(_WINDOWS_1252)}
"""Maps a byte that is not UTF-8, as "surrogateescape" decodes it, to the character that it most likely means."""

_CONTROL_STAND_INS = {code: chr(0x2400 + code) for code in range(0x20)} | {0x7F: "\u2421"}  # ␀ to ␟, and ␡.
_STAND_INS = _CONTROL_STAND_INS | INVALID_BYTE_STAND_INS
# Control characters other than tab and LF, bidirectional overrides, and surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace each unprintable character with its stand-in. The length does not change."""
    return _UNPRINTABLE.sub(lambda match: _STAND_INS.get(ord(match[0]), "\ufffd"), text)


def excerpt(line: str, width: int, focus: int = 0) -> str:
    """Cut a line to `width` characters that include the one at `focus`, and say how many are cut at each end."""
    if len(line) <= width:
        return line
    start = 0 if focus < width * 3 // 4 else min(focus - width // 4, len(line) - width)
    remaining = len(line) - start - width
    before = f"[{start:,} characters]…" if start else ""
    after = f"…[{remaining:,} more characters]" if remaining else ""
    return before + line[start : start + width] + after


def quote_path(path: str) -> str:
    """Return a path that is safe to show on one line. One with unprintable characters is quoted as bash's `$'...'`."""
    if "\n" not in path and "\t" not in path and not _UNPRINTABLE.search(path):
        return path
    escaped = "".join(
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(path)
    )
    return f"$'{escaped}'"


def format_location(path: str, line: int, column: int) -> str:
    """Return `PATH:LINE:COLUMN`. Both numbers count from 1, and the column counts characters."""
    return f"{quote_path(path)}:{line}:{column}"


def fit_rows(rows: list[str], budget: int = OUTPUT_BUDGET) -> list[str]:
    """Return as many of the first rows as fit in `budget` bytes, counting a newline for each."""
    for index, row in enumerate(rows):
        budget -= len(row.encode()) + 1
        if budget < 0:
            return rows[:index]
    return rows


def paginate(rows: list[str], limit: int, note: str, budget: int = OUTPUT_BUDGET, total: int = 0) -> list[str]:
    """Return the first rows, up to `limit` of them and `budget` bytes, followed by `note` if any are left out.

    The note's `{shown}` and `{rest}` are filled in. `total` is the full count, for a caller that has cut `rows` itself.
    """
    shown = fit_rows(rows[:limit], budget)
    rest = max(total, len(rows)) - len(shown)
    return [*shown, note.format(shown=len(shown), rest=rest)] if rest else shown
