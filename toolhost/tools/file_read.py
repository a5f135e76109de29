"""The tool `file_read`: shows a page of a text file with line numbers, an image, or a directory's entries.

It uses constant memory, however large the file or its lines.
"""

import codecs
import json
import os
from collections.abc import Iterator

from protocol import images
from protocol.text import pluralize
from toolhost.tools.common import lookalike
from toolhost.tools.common.call import Arguments, ContentEnvelope, ToolError, wrap_os_error
from toolhost.tools.common.display import OUTPUT_BUDGET, fit_rows, printable, quote_path
from toolhost.tools.common.encoding import HEAD_SIZE, TextFormat, has_invalid_bytes
from toolhost.tools.common.files import open_regular

_DEFAULT_LIMIT = 2000
_MAX_LINE_WIDTH = 4000  # Characters. Even at four bytes each, one line fits in the output budget.
_MAX_DIRECTORY_ENTRIES = 500


class _LineReader:
    """Splits chunks of text into lines, and holds no more than the start of a long line."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._remainder = ""  # What `skip` left of the last chunk that it read.

    def skip(self, count: int) -> int:
        """Skip `count` lines without splitting them. Return how many were skipped, which is fewer in a short file."""
        if not count:
            return 0
        skipped = 0
        is_mid_line = False
        for chunk in self._chunks:
            newlines = chunk.count("\n")
            if skipped + newlines >= count:
                self._remainder = chunk.split("\n", count - skipped)[-1]
                return count
            skipped += newlines
            if chunk:
                is_mid_line = not chunk.endswith("\n")
        return skipped + 1 if is_mid_line else skipped

    def read_lines(self) -> Iterator[tuple[str, int]]:
        """Yield each remaining line, cut to the maximum width, with its full length."""
        start = ""
        length = 0
        chunk: str | None = self._remainder
        while chunk is not None:
            *line_ends, tail = chunk.split("\n")
            for line_end in line_ends:
                yield (start + line_end)[:_MAX_LINE_WIDTH], length + len(line_end)
                start = ""
                length = 0
            start += tail[: _MAX_LINE_WIDTH - len(start)]
            length += len(tail)
            chunk = next(self._chunks, None)
        if length:
            yield start, length


def run(arguments: Arguments) -> str:
    """Return up to `limit` lines from line `offset` on, with notes on anything that is left out."""
    path = arguments.path()
    offset = arguments.integer("offset", 1)
    limit = arguments.integer("limit", 0)
    if offset < 0 or limit < 0:
        raise ToolError("offset and limit cannot be negative; offset counts lines from 1")

    note = ""
    if not os.path.lexists(path) and (similar := lookalike.find(path)):
        path = similar
        note = f"\n[The name only looks like the one you gave. It is {lookalike.describe(path)}.]"
    try:
        if os.path.isdir(path):
            return _list_directory(path) + note
        return _read_file(path, offset or 1, limit or _DEFAULT_LIMIT, note)
    except OSError as error:
        raise wrap_os_error(f"read {quote_path(path)}", error) from None


def _read_file(path: str, offset: int, limit: int, note: str) -> str:
    fd = open_regular(path)
    head = os.read(fd, HEAD_SIZE)
    size = os.fstat(fd).st_size
    if media_type := images.media_type(head):
        return _format_image(path, media_type, head + os.read(fd, images.MAX_BYTES), note)
    text_format = TextFormat(head)
    if text_format.is_binary:
        raise ToolError(
            f"{quote_path(path)} is a binary file of {pluralize(size, 'byte')}; "
            "look at it with the shell (file, xxd, strings)"
        )

    reader = _LineReader(_decode_chunks(fd, head, text_format))
    skipped = reader.skip(offset - 1)
    if page := _format_page(reader, offset, limit, size):
        return page + note
    if skipped:
        raise ToolError(f"{quote_path(path)} has only {pluralize(skipped, 'line')}; use a smaller offset")
    return "[The file is empty.]" + note


def _decode_chunks(fd: int, head: bytes, text_format: TextFormat) -> Iterator[str]:
    """Yield the file's text with LF endings, a bounded chunk at a time. `head` is what has been read already."""
    errors = text_format.errors if text_format.codec == "utf-8" else "replace"
    decoder = codecs.getincrementaldecoder(text_format.codec)(errors)
    data = head[len(text_format.bom) :]
    pending_cr = ""
    while data:
        text = pending_cr + decoder.decode(data)
        pending_cr = "\r" if text.endswith("\r") else ""  # Its LF may start the next chunk.
        yield text_format.to_lf(text.removesuffix(pending_cr))
        data = os.read(fd, HEAD_SIZE)
    yield text_format.to_lf(pending_cr + decoder.decode(b"", final=True))


def _format_page(reader: _LineReader, offset: int, limit: int, file_size: int) -> str:
    """Return the reader's next lines, numbered from `offset`, and then the notes. With no lines, the page is empty."""
    rows: list[str] = []
    budget = OUTPUT_BUDGET
    first_cut_line = None
    next_offset = None
    for number, (line, length) in enumerate(reader.read_lines(), offset):
        row = f"{number}\t{line}"
        if length > _MAX_LINE_WIDTH:
            row += f"…[{length - _MAX_LINE_WIDTH:,} more characters]"
        budget -= len(printable(row).encode()) + 1
        if budget < 0 or len(rows) == limit:
            next_offset = number
            break
        rows.append(row)
        if length > _MAX_LINE_WIDTH and not first_cut_line:
            first_cut_line = number

    text = "\n".join(rows)
    notes = []
    if has_invalid_bytes(text):
        notes.append("[Bytes that are not UTF-8 are shown as Windows-1252.]")
    if first_cut_line:
        command = f"sed -n {first_cut_line}p FILE | cut -c {_MAX_LINE_WIDTH + 1}-{_MAX_LINE_WIDTH * 5}"
        notes.append(f"[Long lines are cut. For more of one, use file_grep or the shell: {command}]")
    if next_offset:
        last_line = next_offset - 1
        notes.append(f"[Lines {offset}-{last_line} of a {file_size:,}-byte file. Go on with offset={next_offset}.]")
    return "\n".join([printable(text), *notes])


def _format_image(path: str, media_type: str, data: bytes, note: str) -> ContentEnvelope:
    import binascii  # Imported here to keep it out of the launcher.

    if reason := images.rejection_reason(data):
        raise ToolError(f"cannot show {quote_path(path)}: {reason}")
    caption = f"{quote_path(path)} is a picture ({media_type}, {pluralize(len(data), 'byte')}).{note}"
    encoded = binascii.b2a_base64(data, newline=False).decode()
    blocks = [{"type": "text", "text": caption}, {"type": "image", "mimeType": media_type, "data": encoded}]
    return ContentEnvelope(json.dumps({"content": blocks}))


def _list_directory(path: str) -> str:
    with os.scandir(path) as entries:
        names = sorted(f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name for entry in entries)
    if not names:
        return f"[{quote_path(path)} is a directory, and empty.]"
    rows = fit_rows([quote_path(name) for name in names[:_MAX_DIRECTORY_ENTRIES]])
    if len(rows) < len(names):
        rows.append(f"[{len(names) - len(rows):,} more are not shown. Narrow them down with file_glob.]")
    return "\n".join([f"[{quote_path(path)} is a directory.]", *rows])
