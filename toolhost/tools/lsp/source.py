"""A source file as a server sees it, and the way from the server's positions and edits back to the file's own text.

A server is sent clean text: LF endings, valid Unicode and no byte-order mark (BOM). Some servers count a UTF-8 BOM as
a column; this is the only module that allows for that.
"""

import difflib
import functools
import os
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from protocol.encoding import BOM, read_bom
from protocol.text import pluralize
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.encoding import TextFormat
from toolhost.tools.common.files import decode_file, open_regular, read_file
from toolhost.tools.lsp.client import MAX_FILE_BYTES
from toolhost.tools.lsp.config import PositionEncoding

Position = dict[str, int]
"""The protocol's position: a `line` and a `character`, both from 0, the latter in the server's own units."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT_CHARACTER = "\ufffd"
_TOKEN = re.compile(r"\r\n|\w+|\W")
_CODE_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
"""For each position encoding, its codec and the bytes in one of its units."""
_MAX_DIFFED_TOKENS = 4000


class ColumnMetric(NamedTuple):
    """How a server measures a column."""

    encoding: PositionEncoding = "utf-32"
    counts_bom: bool = False
    """Whether a UTF-8 BOM is the first character of the first line."""


class TextSplice(NamedTuple):
    """A replacement in a file's own text, between two offsets in characters."""

    start: int
    end: int
    replacement: str


def to_uri(path: str) -> str:
    """Return the `file:` URI of an absolute path."""
    return "file://" + quote(os.fsencode(path))


def to_path(uri: str) -> str:
    """Return the path in a `file:` URI. Any other URI is returned as it is."""
    parts = urlsplit(uri)
    return os.path.normpath(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else uri


def is_below(path: str, root: str) -> bool:
    """Return whether a path lies strictly inside a directory. Both are absolute and normalized."""
    return path != root and path.startswith(root.removesuffix("/") + "/")


def read_head(path: str, size: int = MAX_FILE_BYTES) -> bytes:
    """Return the start of a file, or nothing if it cannot be read."""
    try:
        with open(open_regular(path), "rb") as file:
            return file.read(size)
    except (ToolError, OSError):
        return b""


def has_utf8_bom(path: str) -> bool:
    """Return whether the file on disk starts with a UTF-8 BOM."""
    bom, codec = read_bom(read_head(path, 4))
    return bool(bom) and codec == "utf-8"


def text_for_server(path: str, text: str, metric: ColumnMetric) -> str:
    """Return a file's clean text as it is to be sent: with the file's BOM in front, if the server counts that."""
    return BOM + text if metric.counts_bom and has_utf8_bom(path) else text


class LspSource:
    """A file's contents. `text` is the clean text, which has the same lines and columns as the file."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.checksum = zlib.crc32(data)
        self._format = TextFormat(data)
        if self._format.is_binary:
            raise ToolError(f"{quote_path(path)} is a binary file; name a source file")

        bom, codec = read_bom(data)
        self._has_bom = bool(bom)
        self._has_utf8_bom = self._has_bom and codec == "utf-8"
        self._original = decode_file(path, self._format, data)
        self.text = self.clean(self._original)
        self.differs_from_disk = self._has_bom or self.text != self._original
        """Whether a server that reads the file for itself might count its columns differently."""

    @classmethod
    def read(cls, path: str) -> Self:
        """Read a file, or raise ToolError if it is missing, binary or too large."""
        return cls(path, read_file(path, MAX_FILE_BYTES, "that is too much for a language server, so use file_grep"))

    @functools.cached_property
    def lines(self) -> list[str]:
        """The lines of the clean text, without their endings."""
        return self.text.split("\n")

    def clean(self, text: str) -> str:
        """Return text from this file with LF endings, a space for each lone CR, and U+FFFD for each invalid byte."""
        text = self._format.to_lf(text).replace("\r", " ")
        return text if text.isascii() else _SURROGATE.sub(_REPLACEMENT_CHARACTER, text)

    def to_position(self, line: int, column: int, metric: ColumnMetric) -> Position:
        """Convert a line and a column that count characters from 1. Raise ToolError if the file has no such place."""
        if line > len(self.lines):
            line_count = len(self.lines) if self.lines[-1] else len(self.lines) - 1
            raise ToolError(f"there is no line {line}; the file has {pluralize(line_count, 'line')}")
        text = self.lines[line - 1]
        if column > len(text) + 1:
            raise ToolError(f"there is no column {column}; line {line} has {pluralize(len(text), 'character')}")

        character = self._bom_units(line - 1, metric) + _count_units(text[: column - 1], metric)
        return {"line": line - 1, "character": character}

    def from_position(self, position: Position, metric: ColumnMetric) -> tuple[int, int]:
        """Return a position's line and character, both from 0. One that lies past an end means that end."""
        line = max(position["line"], 0)
        if line >= len(self.lines):
            return len(self.lines) - 1, len(self.lines[-1])

        codec, unit_bytes = _CODE_UNITS[metric.encoding]
        units = max(position["character"] - self._bom_units(line, metric), 0)
        encoded_prefix = self.lines[line][:units].encode(codec)[: units * unit_bytes]
        return line, len(encoded_prefix.decode(codec, "ignore"))

    def word_at(self, line: int, column: int) -> str:
        """Return the word at, or just before, a line and a column that count from 1. It is "" if there is none."""
        words = re.finditer(r"\w+", self.lines[line - 1])
        return next((word[0] for word in words if word.start() < column <= word.end() + 1), "")

    def to_splices(self, edits: list[dict[str, Any]], metric: ColumnMetric) -> list[TextSplice]:
        """Convert a server's edits into splices of the file's own text, in order."""
        line_ending = r"\r\n?|\n" if self._format.cr_ends_lines else r"\n"
        line_starts = [0, *(match.end() for match in re.finditer(line_ending, self._original))]

        def to_offset(position: Position) -> int:
            line, character = self.from_position(position, metric)
            return line_starts[line] + character

        requested = [
            TextSplice(to_offset(edit["range"]["start"]), to_offset(edit["range"]["end"]), edit["newText"])
            for edit in edits
        ]
        unique = dict.fromkeys(requested)

        splices = []
        previous_end = 0
        for start, end, new in sorted(unique, key=lambda splice: (splice.start, splice.end)):
            if not previous_end <= start <= end:
                raise ToolError(f"nothing was renamed: the server's edits to {quote_path(self.path)} overlap")
            previous_end = end

            if self._has_bom and start == 0:  # A server that has read the file for itself may repeat the BOM.
                new = new.removeprefix(BOM)
            old = self._original[start:end]
            new = self._restore_format(old, new)
            if new != old:
                splices.append(TextSplice(start, end, new))
        return splices

    def text_after(self, splices: list[TextSplice]) -> str:
        """Return the file's own text as it would be after these splices."""
        pieces = []
        position = 0
        for start, end, replacement in splices:
            pieces += [self._original[position:start], replacement]
            position = end
        return "".join([*pieces, self._original[position:]])

    @functools.cached_property
    def _line_ending(self) -> str:
        return self._format.line_ending(self._original)

    def _bom_units(self, line_index: int, metric: ColumnMetric) -> int:
        """Return how many units the server counts before the first character of a line."""
        is_counted = metric.counts_bom and self._has_utf8_bom and line_index == 0
        return _count_units(BOM, metric) if is_counted else 0

    def _restore_format(self, old: str, new: str) -> str:
        """Give replacement text the file's line endings, and its invalid bytes wherever the text is unchanged.

        This matters because some servers replace a whole file to change one word.
        """
        old_tokens = _TOKEN.findall(old)
        new_tokens = _TOKEN.findall(new.replace("\r\n", "\n"))
        unchanged = self._match_tokens(old_tokens, new_tokens)

        line_ending = self._line_ending
        tokens = [line_ending if token == "\n" else token for token in new_tokens]
        for old_index, new_index, length in unchanged:
            tokens[new_index : new_index + length] = old_tokens[old_index : old_index + length]

        text = "".join(tokens)
        if text.count(_REPLACEMENT_CHARACTER) > old.count(_REPLACEMENT_CHARACTER):
            raise ToolError(f"nothing was renamed: it would lose bytes of {quote_path(self.path)} that are not UTF-8")
        return text

    def _match_tokens(self, old_tokens: list[str], new_tokens: list[str]) -> Sequence[tuple[int, int, int]]:
        """Return the runs of tokens that the server has left unchanged, as `SequenceMatcher` gives them."""
        sent = list(map(self.clean, old_tokens)) if self.differs_from_disk else old_tokens
        if len(sent) == len(new_tokens):
            return [(index, index, 1) for index, token in enumerate(sent) if token == new_tokens[index]]
        if self.differs_from_disk and len(sent) <= _MAX_DIFFED_TOKENS:
            return difflib.SequenceMatcher(None, sent, new_tokens).get_matching_blocks()
        return []


def _count_units(text: str, metric: ColumnMetric) -> int:
    codec, unit_bytes = _CODE_UNITS[metric.encoding]
    return len(text.encode(codec)) // unit_bytes
