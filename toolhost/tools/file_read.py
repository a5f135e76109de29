"""file_read: a page of numbered lines, in flat memory however large the file or its lines."""

import codecs
import json
import os
from collections.abc import Iterator

from protocol import images
from protocol.text import pluralize
from toolhost.tools.common.call import Arguments, Envelope, ToolError, explain
from toolhost.tools.common.display import BUDGET, fitting, printable, quoted
from toolhost.tools.common.encoding import HEAD, TextFormat, has_strays
from toolhost.tools.common.files import open_regular

_LINES = 2000
_WIDTH = 4000  # characters; at four bytes each, a line still fits in the budget


def run(arguments: Arguments) -> str:
    path = arguments.path()
    offset, limit = arguments.number("offset", 1), arguments.number("limit", 0)
    if offset < 0 or limit < 0:
        raise ToolError("offset and limit cannot be negative; offset counts lines from 1")
    try:
        if os.path.isdir(path):
            return _directory(path)
        return _page(path, offset or 1, limit or _LINES)
    except OSError as error:
        raise explain(f"read {quoted(path)}", error) from None


def _picture(path: str, kind: str, data: bytes) -> Envelope:
    import binascii

    if fault := images.rejection_reason(data):
        raise ToolError(f"cannot show {quoted(path)}: {fault}")
    caption = {"type": "text", "text": f"{quoted(path)} is a picture ({kind}, {pluralize(len(data), 'byte')})."}
    picture = {"type": "image", "mimeType": kind, "data": binascii.b2a_base64(data, newline=False).decode()}
    return Envelope(json.dumps({"content": [caption, picture]}))


def _page(path: str, offset: int, limit: int) -> str:
    fd = open_regular(path)
    head, size = os.read(fd, HEAD), os.fstat(fd).st_size
    if kind := images.media_type(head):
        return _picture(path, kind, head + os.read(fd, images.MAX_BYTES))
    layout = TextFormat(head)
    if layout.binary:
        raise ToolError(
            f"{quoted(path)} is a binary file of {pluralize(size, 'byte')}; "
            "look at it with the shell (file, xxd, strings)"
        )
    reader = _Reader(_pieces(fd, head, layout))
    skipped = reader.skip(offset - 1)

    rows: list[str] = []
    notes = []
    room, clipped = BUDGET, 0
    for number, (line, length) in enumerate(reader.lines(), offset):
        row = f"{number}\t{line}"
        if length > _WIDTH:
            row += f"…[{length - _WIDTH:,} more characters]"
        room -= len(printable(row).encode()) + 1
        if room < 0 or len(rows) == limit:
            notes.append(f"[Lines {offset}-{number - 1} of a {size:,}-byte file. Go on with offset={number}.]")
            break
        rows.append(row)
        if length > _WIDTH:
            clipped = clipped or number

    if not rows and skipped:
        raise ToolError(f"{quoted(path)} has only {pluralize(skipped, 'line')}; use a smaller offset")
    if not rows:
        return "[The file is empty.]"
    text = "\n".join(rows)
    if clipped:
        command = f"sed -n {clipped}p FILE | cut -c {_WIDTH + 1}-{_WIDTH * 5}"
        notes.insert(0, f"[Long lines are cut. For more of one, use file_grep or the shell: {command}]")
    if has_strays(text):
        notes.insert(0, "[Bytes that are not UTF-8 are shown as Windows-1252.]")
    return "\n".join([printable(text), *notes])


def _pieces(fd: int, head: bytes, layout: TextFormat) -> Iterator[str]:
    """The file's text with LF endings, a bounded piece at a time."""
    errors = layout.errors if layout.codec == "utf-8" else "replace"
    decoder = codecs.getincrementaldecoder(layout.codec)(errors)
    data, held = head[len(layout.mark) :], ""
    while data:
        text = held + decoder.decode(data)
        held = "\r" if text.endswith("\r") else ""  # its LF may open the next piece
        yield layout.unix(text.removesuffix(held))
        data = os.read(fd, HEAD)
    yield layout.unix(held + decoder.decode(b"", final=True))


class _Reader:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._rest = ""

    def skip(self, count: int) -> int:
        """Pass over lines without splitting them, and say how many there were."""
        passed, unfinished = 0, False
        if not count:
            return 0
        for piece in self._pieces:
            endings = piece.count("\n")
            if passed + endings >= count:
                self._rest = piece.split("\n", count - passed)[-1]
                return count
            passed += endings
            unfinished = not piece.endswith("\n") if piece else unfinished
        return passed + unfinished

    def lines(self) -> Iterator[tuple[str, int]]:
        """The start of each line, with its whole length."""
        start, length = "", 0
        piece: str | None = self._rest
        while piece is not None:
            *finished, tail = piece.split("\n")
            for part in finished:
                yield (start + part)[:_WIDTH], length + len(part)
                start, length = "", 0
            start, length = start + tail[: _WIDTH - len(start)], length + len(tail)
            piece = next(self._pieces, None)
        if length:
            yield start, length


def _directory(path: str) -> str:
    with os.scandir(path) as entries:
        names = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
    rows = fitting([quoted(name) for name in names[:500]])
    if len(rows) < len(names):
        rows.append(f"[{len(names) - len(rows):,} more are not shown. Narrow them down with file_glob.]")
    return "\n".join([f"[{quoted(path)} is a directory{'' if names else ', and empty'}.]", *rows])
