"""Applies a patch's hunks to a file's text. The lines that they keep, context included, keep their bytes. No I/O."""

import bisect
from collections.abc import Callable
from itertools import accumulate

from toolhost.tools.common import lookalike, near_miss
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, printable, quote_path
from toolhost.tools.common.encoding import TextEncoder, TextFormat
from toolhost.tools.common.splice import line_ending_pattern, restore_stand_ins
from toolhost.tools.patch.parser import Hunk

_Normalizer = Callable[[str], str]
_NORMALIZERS: tuple[_Normalizer, ...] = (str, str.rstrip, str.strip, lookalike.plain_spelling)
"""The ways to compare lines, strictest first. Models expect this leniency of the format."""


class _LineFinder:
    """Finds runs of whole lines in a file as `file_read` shows it. Each search takes linear time."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._indexes: dict[_Normalizer, tuple[str, list[int]]] = {}
        """For each way to compare, the joined lines and the offset of the newline before each."""

    def find(self, wanted: list[str], start: int) -> int | None:
        """Return the index of the first match from `start` on, by the strictest comparison that gives one."""
        for normalize in _NORMALIZERS:
            needle = "".join(f"\n{normalize(line)}" for line in wanted) + "\n"
            if (index := self._search(normalize, needle, start)) is not None:
                return index
        return None

    def find_anchor(self, anchor: str, start: int) -> int | None:
        """Return the index of the first line from `start` on that is the anchor, or else that starts with it."""
        index = self._search(str.strip, f"\n{anchor}\n", start)
        return self._search(str.strip, f"\n{anchor}", start) if index is None else index

    def _search(self, normalize: _Normalizer, needle: str, start: int) -> int | None:
        if normalize not in self._indexes:
            lines = list(map(normalize, self.lines))
            offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
            self._indexes[normalize] = ("\n".join(["", *lines, ""]), offsets)
        text, offsets = self._indexes[normalize]
        position = text.find(needle, offsets[start])
        return bisect.bisect_left(offsets, position) if position >= 0 else None


def apply(path: str, text: str, text_format: TextFormat, hunks: list[Hunk]) -> str:
    """Return a file's stored text with the hunks applied. Raise ToolError if one does not fit."""
    usual_ending = text_format.line_ending(text)
    *parts, last_line = line_ending_pattern(text_format).split(text)
    if last_line:
        parts += [last_line, usual_ending]
    lines = parts[0::2]
    endings = parts[1::2]
    finder = _LineFinder(list(map(printable, lines)))
    encoder = TextEncoder(path, text_format, text)

    result: list[str] = []  # Lines and endings in turn, as in `parts`.
    position = 0
    for number, hunk in enumerate(hunks, 1):
        start = _locate(finder, hunk, position, label=f"hunk {number} for {quote_path(path)}")
        result += parts[2 * position : 2 * start]
        position = start
        old_indexes = enumerate((sign for sign, _ in hunk.lines if sign != "+"), start)
        removed = "\n".join(lines[index] for index, sign in old_indexes if sign == "-")
        added = "\n".join(line for sign, line in hunk.lines if sign == "+")
        added_lines = iter(encoder.convert(restore_stand_ins(added, removed), removed).split("\n"))
        for sign, _ in hunk.lines:
            if sign == "+":
                result += [next(added_lines), endings[position - 1] if position else usual_ending]
                continue
            if sign != "-":
                result += [lines[position], endings[position]]
            position += 1

    result += parts[2 * position :]
    return "".join(result[:-1] if last_line else result)


def _locate(finder: _LineFinder, hunk: Hunk, position: int, label: str) -> int:
    """Return the index of the line at which a hunk starts. `position` is where the hunk before it ended."""
    start = position
    for anchor in map(printable, hunk.anchors):
        # Hunks in one function may each name it, and then it lies above `position`.
        index = finder.find_anchor(anchor, start)
        if index is None and finder.find_anchor(anchor, 0) is None:
            raise ToolError(f"{label} does not fit: there is no line `{excerpt(anchor, 80)}`; correct it, or use `@@`")
        start = start if index is None else index

    old = [printable(line) for sign, line in hunk.lines if sign != "+"]
    if not old:
        is_after_anchor = hunk.anchors and not hunk.is_at_end
        if is_after_anchor and index is None:
            raise ToolError(f"{label} lies above the hunk before it; put them in the file's order")
        return start + 1 if is_after_anchor else len(finder.lines)

    found = finder.find(old, max(start, len(finder.lines) - len(old)) if hunk.is_at_end else start)
    if found is not None:
        return found
    if hunk.is_at_end and finder.find(old, start) is not None:
        raise ToolError(f"{label} is not at the end of the file; leave out `*** End of File`")
    if finder.find(old, 0) is not None:
        raise ToolError(f"{label} lies above its `@@` line or the end of the hunk before it; follow the file's order")
    new = [line for sign, line in hunk.lines if sign != "-"]
    advice = near_miss.describe("\n".join(finder.lines), "\n".join(old), "\n".join(new))
    raise ToolError(f"{label} does not fit. {advice}")
