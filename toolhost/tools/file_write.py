"""file_write: makes a file, or gives one new text in the spelling that it had."""

import os

from protocol.text import pluralize
from toolhost.tools.common import diff, save
from toolhost.tools.common.call import Arguments, ToolError, explain
from toolhost.tools.common.display import quoted
from toolhost.tools.common.encoding import TextFormat, as_legacy
from toolhost.tools.common.files import contents, open_regular
from toolhost.tools.lsp.client import with_new_errors


def run(arguments: Arguments) -> str:
    path, text = arguments.path(), arguments.text("content")
    if os.path.basename(path) in ("", ".", ".."):
        raise ToolError(f"{quoted(path)} names a directory; add the file's name")
    try:
        try:
            fd = open_regular(path, os.O_RDWR)
        except FileNotFoundError:
            return with_new_errors(_create(path, text), path, "")
        return _replace(path, fd, text)
    except OSError as error:
        raise explain(f"write {quoted(path)}", error) from None


def _create(path: str, text: str) -> str:
    save.create(path, text.encode())
    return diff.created(path, text.replace("\r\n", "\n")) if text else f"Made {quoted(path)}, empty."


def _replace(path: str, fd: int, text: str) -> str:
    held = contents(fd)
    layout = TextFormat(held or b"")
    try:
        before = None if held is None or layout.binary else layout.decode(held)
    except UnicodeDecodeError:
        before = None
    if before is None:
        data = text.encode()
        save.overwrite(path, fd, data)
        return f"Replaced {quoted(path)}, which was binary or huge, with {pluralize(len(data), 'byte')}."

    after, notes = _conform(text, before, layout)
    data = layout.encode(after) if text else b""
    if data == held:
        return "\n".join([f"{quoted(path)} holds this text already.", *notes])
    report = diff.unified(path, layout.unix(before), layout.unix(after))
    save.overwrite(path, fd, data)
    return with_new_errors("\n".join([report, *notes]), path, before)


def _conform(text: str, before: str, layout: TextFormat) -> tuple[str, list[str]]:
    """The model cannot see a file's mark, encoding or endings, so a rewrite is not meant to change them."""
    kept, notes = [], []
    if layout.mark and text:
        text = text.removeprefix("\ufeff")
        kept.append(f"{layout.codec.upper()} byte-order mark")
    if layout.is_legacy(before) and not text.isascii():
        if (legacy := as_legacy(text)) is None:
            notes.append("[The file is UTF-8 now: Windows-1252 lacks some of these characters.]")
        else:
            text = legacy
            kept.append("Windows-1252 encoding")
    ending = layout.ending(before)
    if ending != "\n" and "\n" in text and "\r" not in text:
        text = text.replace("\n", ending)
        kept.append("CRLF line endings" if ending == "\r\n" else "CR line endings")
    if kept:
        notes.append(f"[Kept the file's {' and '.join(kept)}. To start afresh, delete the file first.]")
    return text, notes
