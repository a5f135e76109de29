"""file_edit: replaces the text that it is told to, and no other byte."""

import os

from toolhost.tools.common import diff, nearest, save
from toolhost.tools.common.call import Arguments, ToolError, explain
from toolhost.tools.common.display import printable, quoted
from toolhost.tools.common.encoding import TextFormat
from toolhost.tools.common.files import LARGEST, contents, decoded, open_regular
from toolhost.tools.common.splice import spelled, splice
from toolhost.tools.lsp.client import with_new_errors

_PLACES = 10


def run(arguments: Arguments) -> str:
    path, everywhere = arguments.path(), arguments.flag("replace_all")
    old, new = arguments.text("old_string"), arguments.text("new_string")
    if not old:
        raise ToolError("old_string is empty; give the text to replace, or use file_write for a whole file")
    if old == new:
        raise ToolError("old_string and new_string are the same; put the changed text in new_string")
    try:
        fd = open_regular(path, os.O_RDWR)
        layout, before = _load(path, fd)
        after, count = _edit(path, before, layout, old, new, everywhere)
        if after == before:
            raise ToolError(f"{quoted(path)} reads like new_string already; there is nothing to change")
        # Before saving, so that nothing can fail once the file has changed.
        report = diff.unified(path, layout.unix(before), layout.unix(after))
        save.overwrite(path, fd, layout.encode(after))
    except OSError as error:
        raise explain(f"edit {quoted(path)}", error) from None
    if count > 1:
        report += f"\n[Replaced in {count:,} places.]"
    return with_new_errors(report, path, before)


def _load(path: str, fd: int) -> tuple[TextFormat, str]:
    data = contents(fd)
    if data is None:
        raise ToolError(f"{quoted(path)} is over {LARGEST >> 20} MiB; edit it with the shell (sed -i)")
    layout = TextFormat(data)
    if layout.binary:
        raise ToolError(f"{quoted(path)} is a binary file; change it with a program made for its format")
    return layout, decoded(path, layout, data)


def _edit(path: str, text: str, layout: TextFormat, old: str, new: str, everywhere: bool) -> tuple[str, int]:
    if layout.mark and old.startswith("\ufeff") and len(old) > 1:  # copied from the output of cat
        old, new = old[1:], new.removeprefix("\ufeff")
    if "\r" in old and old in text:  # whoever spells out a CR means the line endings as written
        count = _count(path, text, old, everywhere)
        return text.replace(old, spelled(new, layout.is_legacy(text))), count
    if "\r\n" in old:
        new = new.replace("\r\n", "\n")
    seen, old = printable(layout.unix(text)), printable(layout.unix(old))
    if old not in seen:
        raise ToolError(f"old_string is not in {quoted(path)}. {nearest.advice(seen, old, new)}")
    count = _count(path, seen, old, everywhere)
    return text.replace(old, new) if seen == text else splice(text, layout, seen, old, new), count


def _count(path: str, text: str, old: str, everywhere: bool) -> int:
    """How many places will change. Matches that overlap are as ambiguous as any others."""
    count, at = text.count(old), text.find(old)
    if everywhere or text.find(old, at + 1) < 0:
        return count
    lines = [text.count("\n", 0, at) + 1]
    while (following := text.find(old, at + 1)) >= 0 and len(lines) < _PLACES:
        lines.append(lines[-1] + text.count("\n", at, following))
        at = following
    listed = ", ".join(map(str, dict.fromkeys(lines))) + (", …" if following >= 0 else "")
    raise ToolError(
        f"old_string occurs {max(count, len(lines)):,} times in {quoted(path)} "
        f"({'lines' if ',' in listed else 'line'} {listed}); "
        "add the text around the one you mean, or set replace_all"
    )
