"""Applies an edit of the text that the model was shown to the text that the file stores.

The shown text has LF endings, and stand-ins for control characters and for bytes that are not UTF-8.
"""

import re

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.diff import find_differences
from toolhost.tools.common.display import printable
from toolhost.tools.common.encoding import TextEncoder, TextFormat

_LF_OR_CRLF = re.compile(r"(\r?\n)")
_ANY_ENDING = re.compile(r"(\r\n?|\n)")


def splice(text: str, text_format: TextFormat, encoder: TextEncoder, *, shown: str, old: str, new: str) -> str:
    """Replace the parts of `text` that read as `old` in `shown`, its shown form. Unchanged lines keep their bytes."""
    ending_pattern = line_ending_pattern(text_format)
    # The offset and the ending of the line in which the latest match ends.
    line_end = -1
    ending = text_format.line_ending(text)

    replacements: dict[tuple[str, str], str] = {}  # A cache, since most matches are stored alike.
    pieces: list[str] = []
    position = 0
    for gap in shown.split(old)[:-1]:
        start = skip_shown(text, position, len(gap))
        end = skip_shown(text, start, len(old))
        if line_end < end:
            if next_ending := ending_pattern.search(text, end):
                line_end = next_ending.start()
                ending = next_ending[0]
            else:
                line_end = len(text)

        match = text[start:end]
        if (match, ending) not in replacements:
            parts = [*ending_pattern.split(match), ending]
            replacements[match, ending] = _edit_lines(parts[0::2], parts[1::2], old, new, encoder)
        pieces += text[position:start], replacements[match, ending]
        position = end
    return "".join([*pieces, text[position:]])


def line_ending_pattern(text_format: TextFormat) -> re.Pattern[str]:
    """Return the pattern that splits a file's stored text into lines and their endings, in turn."""
    return _ANY_ENDING if text_format.cr_ends_lines else _LF_OR_CRLF


def skip_shown(text: str, position: int, count: int) -> int:
    """Return the offset in stored text that is `count` shown characters after `position`. A CRLF was shown as one."""
    while count:
        hidden = text.count("\r\n", position, position + count + 1)
        position += count
        count = hidden
    return position


def _edit_lines(stored_lines: list[str], endings: list[str], old: str, new: str, encoder: TextEncoder) -> str:
    """Return the text to store in place of one match, given the match's lines and the ending of each.

    The last ending lies after the match. It is there for added lines to copy, and is not part of the result.
    """
    stored = "\n".join(stored_lines)
    new_lines = encoder.convert(restore_stand_ins(new, stored), stored).split("\n")
    result: list[tuple[str, str]] = []
    position = 0
    for difference in find_differences(old.split("\n"), new.split("\n")):
        unchanged = slice(position, difference.old_start)
        result += zip(stored_lines[unchanged], endings[unchanged], strict=True)
        for index, line in enumerate(new_lines[difference.new_start : difference.new_end], difference.old_start):
            # A new line ends as the one that it replaces did, or else as the one above it.
            nearest = max(min(index, difference.old_end - 1), 0)
            ending = "\n" if line.endswith("\r") else endings[nearest]
            result.append((line, ending))
        position = difference.old_end
    result += zip(stored_lines[position:], endings[position:], strict=True)

    last_line, _ = result.pop()
    return "".join(line + ending for line, ending in result) + last_line


def restore_stand_ins(new: str, stored: str) -> str:
    """Turn the stand-ins that the model copied into `new` back into the characters of `stored` that they stood for."""
    shown = printable(stored)
    stand_ins = {shown_char for shown_char, char in zip(shown, stored, strict=True) if shown_char != char}
    for stand_in in stand_ins & set(new):
        originals = [char for shown_char, char in zip(shown, stored, strict=True) if shown_char == stand_in]
        first, *rest = new.split(stand_in)
        if len(set(originals)) == 1:
            new = new.replace(stand_in, originals[0])
        elif len(rest) == len(originals):  # It stood for several characters, and all were kept: pair them in order.
            new = first + "".join(char + piece for char, piece in zip(originals, rest, strict=True))
        elif stand_in not in originals:
            raise ToolError(f"{stand_in} stands for several characters here; edit the text around it instead")
    return new
