"""The tool `file_edit`: replaces a string in a file, and leaves every other byte as it was."""

import os

from toolhost.tools.common import diff, near_miss, placeholder, save
from toolhost.tools.common.call import Arguments, ToolError, wrap_os_error
from toolhost.tools.common.display import printable, quote_path
from toolhost.tools.common.encoding import TextEncoder, TextFormat
from toolhost.tools.common.files import MAX_FILE_BYTES, decode_file, open_regular, read_all
from toolhost.tools.common.splice import splice
from toolhost.tools.lsp.client import append_new_errors

_MAX_LISTED_MATCHES = 10


def run(arguments: Arguments) -> str:
    """Make the edit. Return its diff, and any errors that a language server now finds in the file."""
    path = arguments.path()
    replace_all = arguments.flag("replace_all")
    old = arguments.text("old_string")
    new = arguments.text("new_string")
    if not old:
        raise ToolError("old_string is empty; give the text to replace, or use file_write for a whole file")
    if old == new:
        raise ToolError("old_string and new_string are the same; put the changed text in new_string")

    try:
        fd = open_regular(path, os.O_RDWR)
        text_format, before = _read_text(path, fd)
        after, count = _replace(path, before, text_format, old=old, new=new, replace_all=replace_all)
        if after == before:
            raise ToolError(f"{quote_path(path)} reads like new_string already; there is nothing to change")
        placeholder.check(path, old, new)
        # Make the diff before saving, so that nothing can fail once the file has changed.
        report = diff.format_unified(path, text_format.to_lf(before), text_format.to_lf(after))
        save.overwrite(path, fd, text_format.encode(after))
    except OSError as error:
        raise wrap_os_error(f"edit {quote_path(path)}", error) from None

    if count > 1:
        report += f"\n[Replaced in {count:,} places.]"
    return append_new_errors(report, path, before)


def _read_text(path: str, fd: int) -> tuple[TextFormat, str]:
    data = read_all(fd)
    if data is None:
        raise ToolError(f"{quote_path(path)} is over {MAX_FILE_BYTES >> 20} MiB; edit it with the shell (sed -i)")
    return decode_for_edit(path, data)


def decode_for_edit(path: str, data: bytes) -> tuple[TextFormat, str]:
    """Return a file's format and text. Raise ToolError if it is binary or damaged."""
    text_format = TextFormat(data)
    if text_format.is_binary:
        raise ToolError(f"{quote_path(path)} is a binary file; change it with a program made for its format")
    return text_format, decode_file(path, text_format, data)


def _replace(path: str, text: str, text_format: TextFormat, old: str, new: str, replace_all: bool) -> tuple[str, int]:
    """Return the edited text and the number of replacements."""
    old_without_bom = text_format.strip_bom(old)
    if old_without_bom and old_without_bom != old:
        old = old_without_bom
        new = text_format.strip_bom(new)

    encoder = TextEncoder(path, text_format, text)
    # A model that writes out a CR means the line endings exactly as it wrote them.
    if "\r" in old and old in text:
        count = _count_matches(path, text, old, replace_all)
        return text.replace(old, encoder.convert(new, old)), count

    # Otherwise, match against the text as `file_read` shows it.
    if "\r\n" in old:
        new = new.replace("\r\n", "\n")
    shown = printable(text_format.to_lf(text))
    old = printable(text_format.to_lf(old))
    if old not in shown:
        raise ToolError(f"old_string is not in {quote_path(path)}. {near_miss.describe(shown, old, new)}")
    count = _count_matches(path, shown, old, replace_all)
    if shown == text:
        return text.replace(old, new), count
    return splice(text, text_format, encoder, shown=shown, old=old, new=new), count


def _count_matches(path: str, text: str, old: str, replace_all: bool) -> int:
    """Return how many places will change. Raise ToolError if the edit is ambiguous, as overlapping matches also are."""
    count = text.count(old)
    position = text.find(old)
    if replace_all:
        return count
    following = text.find(old, position + 1)
    if following < 0:
        return count

    line_numbers = [text.count("\n", 0, position) + 1]
    while following >= 0 and len(line_numbers) < _MAX_LISTED_MATCHES:
        line_numbers.append(line_numbers[-1] + text.count("\n", position, following))
        position = following
        following = text.find(old, position + 1)

    listed = [str(number) for number in dict.fromkeys(line_numbers)]
    if following >= 0:
        listed.append("…")
    noun = "lines" if len(listed) > 1 else "line"
    occurrences = max(count, len(line_numbers))  # `str.count` leaves out the matches that overlap.
    raise ToolError(
        f"old_string occurs {occurrences:,} times in {quote_path(path)} ({noun} {', '.join(listed)}); "
        "add the text around the one you mean, or set replace_all"
    )
