"""Carries an edit from the text that the model saw over to the text that the file holds.

The model saw LF endings, and stand-ins for control characters and for bytes that are not UTF-8.
"""

import re

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.diff import changes
from toolhost.tools.common.display import printable
from toolhost.tools.common.encoding import TextFormat, as_legacy

_ENDING = re.compile(r"(\r?\n)")
_ANY_ENDING = re.compile(r"(\r\n?|\n)")


def splice(text: str, layout: TextFormat, seen: str, old: str, new: str) -> str:
    """Replace each `old` in `seen`, which is `text` as it was shown. Lines that stay keep their bytes."""
    legacy, ending = layout.is_legacy(text), layout.ending(text)
    rewritten: dict[tuple[str, str], str] = {}
    pieces: list[str] = []
    at, line_end = 0, -1
    for gap in seen.split(old)[:-1]:
        start = advance(text, at, len(gap))
        end = advance(text, start, len(old))
        if line_end < end:
            following = _endings(layout).search(text, end)
            line_end, ending = (following.start(), following[0]) if following else (len(text), ending)
        match = text[start:end]
        if (match, ending) not in rewritten:
            rewritten[match, ending] = _rewrite(match, ending, old, new, layout, legacy)
        pieces += text[at:start], rewritten[match, ending]
        at = end
    return "".join([*pieces, text[at:]])


def spelled(new: str, legacy: bool) -> str:
    """New text in the file's encoding."""
    text = as_legacy(new) if legacy else new
    if text is None:
        raise ToolError(
            "the file is not UTF-8, and new_string has characters that Windows-1252 lacks; "
            "write them as escapes, or convert the file with iconv first"
        )
    return text


def advance(text: str, at: int, count: int) -> int:
    """The offset that lies `count` shown characters on; the CR of a CRLF was not shown."""
    while count:
        at, count = at + count, text.count("\r\n", at, at + count + 1)
    return at


def _endings(layout: TextFormat) -> re.Pattern[str]:
    return _ANY_ENDING if layout.cr_ends_lines else _ENDING


def _rewrite(match: str, last_ending: str, old: str, new: str, layout: TextFormat, legacy: bool) -> str:
    parts = _endings(layout).split(match)
    held, endings = parts[::2], [*parts[1::2], last_ending]
    wanted = _restore(new, "".join(held)).split("\n")
    lines: list[tuple[str, str]] = []
    kept = 0
    for a, b, c, d in changes(old.split("\n"), new.split("\n")):
        lines += zip(held[kept:a], endings[kept:a], strict=True)
        for index, line in enumerate(wanted[c:d], a):
            # A new line ends as the one that it replaces did, or else as the one above it.
            ending = "\n" if line.endswith("\r") else endings[max(min(index, b - 1), 0)]
            lines.append((spelled(line, legacy), ending))
        kept = b
    lines += zip(held[kept:], endings[kept:], strict=True)
    return "".join(line + ending for line, ending in lines[:-1]) + lines[-1][0]


def _restore(new: str, held: str) -> str:
    """Turn the stand-ins that were copied into the new text back into what they stood for."""
    seen = printable(held)
    for stand_in in {shown for shown, char in zip(seen, held, strict=True) if shown != char} & set(new):
        originals = [char for shown, char in zip(seen, held, strict=True) if shown == stand_in]
        first, *rest = new.split(stand_in)
        if len(set(originals)) == 1:
            new = new.replace(stand_in, originals[0])
        elif len(rest) == len(originals):
            new = first + "".join(char + piece for char, piece in zip(originals, rest, strict=True))
        elif stand_in not in originals:
            raise ToolError(f"{stand_in} stands for several characters here; edit the text around it instead")
    return new
