"""The tool `file_write`: creates a file, or replaces its text while keeping its BOM, encoding and line endings."""

import os

from protocol.text import pluralize
from toolhost.tools.common import diff, lookalike, placeholder, save
from toolhost.tools.common.call import Arguments, ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.encoding import TextEncoder, TextFormat
from toolhost.tools.common.files import open_regular, read_all
from toolhost.tools.lsp.client import append_new_errors


def run(arguments: Arguments) -> str:
    """Write the file. Return the diff, and any errors that a language server now finds in the file."""
    path = arguments.path()
    text = arguments.text("content")
    if os.path.basename(path) in ("", ".", ".."):
        raise ToolError(f"{quote_path(path)} names a directory; add the file's name")
    try:
        try:
            fd = open_regular(path, os.O_RDWR)
        except FileNotFoundError:
            return _create(path, text)
        return _overwrite(path, fd, text)
    except OSError as error:
        raise wrap_os_error(f"write {quote_path(path)}", error) from None


def _create(path: str, text: str) -> str:
    note = check_new_path(path)
    save.create(path, text.encode())
    report = diff.format_new_file(path, text.replace("\r\n", "\n")) if text else f"Made {quote_path(path)}, empty."
    return append_new_errors(f"{report}\n{note}" if note else report, path, "")


def check_new_path(path: str) -> str:
    """Raise ToolError if a new file or folder would look just like an old one. Return a note if only case differs."""
    if lookalike.respell(path) == path:
        return ""
    twin = lookalike.respell(path, ignore_case=False)
    if twin != path:
        raise ToolError(
            f"cannot create {quote_path(path)}: a name that looks the same is there; use {lookalike.describe(twin)}"
        )
    return f"[A name that differs only in case was there already. Did you mean {quote_path(lookalike.respell(path))}?]"


def _overwrite(path: str, fd: int, text: str) -> str:
    old_data = read_all(fd)
    text_format = TextFormat(old_data or b"")
    try:
        before = None if old_data is None or text_format.is_binary else text_format.decode(old_data)
    except UnicodeDecodeError:
        before = None
    if before is None:
        data = text.encode()
        save.overwrite(path, fd, data)
        return f"Replaced {quote_path(path)}, which was binary or huge, with {pluralize(len(data), 'byte')}."

    after, notes = match_format(path, text, before, text_format)
    data = text_format.encode(after) if text else b""
    if data == old_data:
        return "\n".join([f"{quote_path(path)} holds this text already.", *notes])
    old_text = text_format.to_lf(before)
    new_text = text_format.to_lf(after)
    placeholder.check(path, old_text, new_text)
    report = diff.format_unified(path, old_text, new_text)
    save.overwrite(path, fd, data)
    return append_new_errors("\n".join([report, *notes]), path, before)


def match_format(path: str, text: str, before: str, text_format: TextFormat) -> tuple[str, list[str]]:
    """Convert new text to the file's format, and return it with notes that say what was kept.

    The model cannot see a file's BOM, encoding or line endings, so it does not mean to change them.
    """
    kept = []
    notes = []
    if text_format.bom and text:
        text = text_format.strip_bom(text)
        kept.append(f"{text_format.codec.upper()} byte-order mark")

    encoder = TextEncoder(path, text_format, before)
    if encoder.is_copied_in(text):
        text = encoder.convert(text, before)
        kept.append("encoding")
    elif encoder.is_legacy and not text.isascii():
        notes.append("[The file had another encoding, and is UTF-8 now.]")

    ending = text_format.line_ending(before)
    if ending != "\n" and "\n" in text and "\r" not in text:
        text = text.replace("\n", ending)
        kept.append("CRLF line endings" if ending == "\r\n" else "CR line endings")

    if kept:
        notes.append(f"[Kept the file's {' and '.join(kept)}. To start afresh, delete the file first.]")
    return text, notes
