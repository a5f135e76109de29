"""A source file as the parser and the model see it: valid UTF-8 with LF endings, however it is stored."""

import functools
from typing import NamedTuple

from toolhost.tools.code import languages
from toolhost.tools.code.grammars import tree_sitter
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import INVALID_BYTE_STAND_INS, printable, quote_path
from toolhost.tools.common.encoding import TextFormat, has_invalid_bytes
from toolhost.tools.common.files import decode_file, read_file

_MAX_SOURCE_BYTES = 16 << 20  # A syntax tree takes up to a hundred times the memory of its text.

BYTES_PER_COLUMN = 8
"""How much source to read for each column of a one-line excerpt, allowing for white space and wide characters."""


class UnparsableError(ToolError):
    """A file cannot be parsed. A call that covers a folder goes on without it.

    The message ends with a semicolon and a remedy.
    """


class SyntaxErrorSpan(NamedTuple):
    """Something that the parser had to skip or invent. `start` and `end` are offsets in `CodeFile.data`."""

    start: int
    end: int
    line: int
    column: int


class CodeFile:
    """One source file, in three forms: the `stored` bytes, their exact `text`, and the normalised `data` to parse."""

    def __init__(self, path: str, stored: bytes) -> None:
        self.path = path
        self.stored = stored
        self.format = TextFormat(stored)
        if self.format.is_binary:
            raise UnparsableError(f"{quote_path(path)} is a binary file; look into it with the shell")

        if stored.isascii() and b"\r" not in stored:
            self.data = stored
        else:
            shown = self.format.to_lf(self.text)
            if has_invalid_bytes(shown):
                # One character for one, so that an offset can be traced back to the stored text.
                shown = shown.translate(INVALID_BYTE_STAND_INS)
            self.data = shown.encode(errors="replace")
        self._is_ascii = self.data.isascii()
        self._last_position = (0, 0, 0)  # The row, byte offset and column of the node that was located last.

    @functools.cached_property
    def text(self) -> str:
        """The stored text, with its own line endings."""
        try:
            return decode_file(self.path, self.format, self.stored)
        except ToolError as error:
            raise UnparsableError(str(error)) from None

    def detect_language(self) -> languages.Language:
        """Return the file's language, or raise UnparsableError."""
        if language := languages.by_content(self.path, self.data):
            return language
        raise UnparsableError(
            f"{quote_path(self.path)} is in none of {languages.NAME_LIST}; use file_read or file_grep"
        )

    def locate(self, node: tree_sitter.Node) -> tuple[int, int]:
        """Return the line and the column at which a node starts. Both count from 1, and the column in characters."""
        row, byte_column = node.start_point
        if self._is_ascii:
            return row + 1, byte_column + 1

        # Count from the last position, or a long line with many nodes would take quadratic time.
        offset = node.start_byte
        known_row, known_offset, column = self._last_position
        if known_row != row:
            known_offset = offset - byte_column
            column = 0
        if offset >= known_offset:
            column += len(self.data[known_offset:offset].decode(errors="replace"))
        else:
            column -= len(self.data[offset:known_offset].decode(errors="replace"))
        self._last_position = row, offset, column
        return row + 1, column + 1

    def snippet(self, node: tree_sitter.Node, width: int) -> str:
        """Return a node's text on one line, cut to `width` characters."""
        start, end = node.byte_range
        limit = min(end, start + BYTES_PER_COLUMN * width)
        return to_one_line(self.data[start:limit], width, is_truncated=limit < end)

    def find_syntax_errors(self, root: tree_sitter.Node) -> list[SyntaxErrorSpan]:
        """Return the syntax errors in this file's tree, in order."""
        errors = []
        pending = [root] if root.has_error else []
        while pending:
            node = pending.pop()
            broken_children = [child for child in node.children if child.has_error]
            # A token that the parser invented can be a hidden one, and then only its parent shows the error.
            if node.is_error or not broken_children:
                line, column = self.locate(node)
                errors.append(SyntaxErrorSpan(start=node.start_byte, end=node.end_byte, line=line, column=column))
            pending += reversed(broken_children)
        return errors


def read_source(path: str) -> CodeFile:
    """Read a source file, or raise UnparsableError."""
    try:
        stored = read_file(path, _MAX_SOURCE_BYTES, "use file_grep or the shell")
    except ToolError as error:
        raise UnparsableError(str(error)) from None
    return CodeFile(path, stored)


def to_one_line(data: bytes, width: int, is_truncated: bool = False) -> str:
    """Collapse white space, and cut to `width` characters. An ellipsis marks a cut, or `data` that was cut already."""
    text = " ".join(data.decode(errors="ignore").split())
    ellipsis = "…" if is_truncated or len(text) > width else ""
    return printable(text[:width]) + ellipsis
