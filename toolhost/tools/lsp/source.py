"""A file as a server is shown it, and the way back from the server's places and edits to its own text."""

import difflib
import functools
import os
import re
import zlib
from codecs import BOM_UTF8
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from protocol.text import pluralize
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quoted
from toolhost.tools.common.encoding import TextFormat
from toolhost.tools.common.files import decoded, open_regular, read_whole
from toolhost.tools.lsp.client import LARGEST
from toolhost.tools.lsp.servers import Encoding

Position = dict[str, int]
_STRAY = re.compile("[\ud800-\udfff]")
_TOKEN = re.compile(r"\r\n|\w+|\W")
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_COMPARED_TOKENS = 4000


class Ruler(NamedTuple):
    """How a server measures a column."""

    encoding: Encoding = "utf-32"
    counts_mark: bool = False
    """Whether a UTF-8 byte-order mark is the first character of the first line."""


def to_uri(path: str) -> str:
    return "file://" + quote(os.fsencode(path))


def to_path(uri: str) -> str:
    parts = urlsplit(uri)
    return os.path.normpath(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else uri


def peek(path: str, size: int = LARGEST) -> bytes:
    """The start of a file, or nothing if it cannot be read."""
    try:
        with open(open_regular(path), "rb") as file:
            return file.read(size)
    except (ToolError, OSError):
        return b""


class Source:
    """`text` has no mark, no CR and no stray byte, yet the same lines and columns as the file."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.checksum = path, zlib.crc32(data)
        self._layout = TextFormat(data)
        if self._layout.binary:
            raise ToolError(f"{quoted(path)} is a binary file; name a source file")
        self._original = decoded(path, self._layout, data)
        self.text = self.as_shown(self._original)
        self.odd = bool(self._layout.mark) or self.text != self._original
        """Whether a server that reads the file for itself might count otherwise."""

    @classmethod
    def read(cls, path: str) -> Self:
        return cls(path, read_whole(path, LARGEST, "that is too much for a language server, so use file_grep"))

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def as_shown(self, text: str) -> str:
        text = self._layout.unix(text).replace("\r", " ")
        return text if text.isascii() else _STRAY.sub("\ufffd", text)

    def position(self, line: int, column: int, ruler: Ruler) -> Position:
        """From a line and a column that count characters from 1."""
        if line > len(self.lines):
            count = len(self.lines) - (not self.lines[-1])
            raise ToolError(f"there is no line {line}; the file has {pluralize(count, 'line')}")
        text = self.lines[line - 1]
        if column > len(text) + 1:
            raise ToolError(f"there is no column {column}; line {line} has {pluralize(len(text), 'character')}")
        codec, size = _UNITS[ruler.encoding]
        left = self._margin(line - 1, ruler) + text[: column - 1]
        return {"line": line - 1, "character": len(left.encode(codec)) // size}

    def locate(self, position: Position, ruler: Ruler) -> tuple[int, int]:
        """The line and the character, from 0. What lies past an end means that end."""
        line = max(position["line"], 0)
        if line >= len(self.lines):
            return len(self.lines) - 1, len(self.lines[-1])
        codec, size = _UNITS[ruler.encoding]
        units = max(position["character"] - len(self._margin(line, ruler).encode(codec)) // size, 0)
        return line, len(self.lines[line][:units].encode(codec)[: units * size].decode(codec, "ignore"))

    def word_at(self, line: int, column: int) -> str:
        words = re.finditer(r"\w+", self.lines[line - 1])
        return next((word[0] for word in words if word.start() < column <= word.end() + 1), "")

    def splices(self, edits: list[dict[str, Any]], ruler: Ruler) -> list[tuple[int, int, str]]:
        """Where the file's own text is to change, in order, and to what."""
        ending = r"\r\n?|\n" if self._layout.cr_ends_lines else r"\n"
        starts = [0, *(match.end() for match in re.finditer(ending, self._original))]

        def offset(position: Position) -> int:
            line, character = self.locate(position, ruler)
            return starts[line] + character

        spans = [(offset(e["range"]["start"]), offset(e["range"]["end"]), e["newText"]) for e in edits]
        found, done = [], 0
        for start, end, new in sorted(dict.fromkeys(spans), key=lambda span: span[:2]):
            if not done <= start <= end:
                raise ToolError(f"nothing was renamed: the server's edits to {quoted(self.path)} overlap")
            done, old = end, self._original[start:end]
            if self._layout.mark and not start:  # The server has read the file for itself.
                new = new.removeprefix("\ufeff")
            if (new := self._respelled(old, new)) != old:
                found.append((start, end, new))
        return found

    def _margin(self, line: int, ruler: Ruler) -> str:
        return "\ufeff" if ruler.counts_mark and not line and self._layout.mark == BOM_UTF8 else ""

    def _respelled(self, old: str, new: str) -> str:
        """Some servers replace whole files. What they leave alike keeps its own endings and stray bytes."""
        own, wanted = _TOKEN.findall(old), _TOKEN.findall(new.replace("\r\n", "\n"))
        shown = list(map(self.as_shown, own)) if self.odd else own
        if len(own) == len(wanted):
            alike = [(at, at, 1) for at in range(len(own)) if shown[at] == wanted[at]]
        elif self.odd and len(own) <= _COMPARED_TOKENS:
            alike = list(difflib.SequenceMatcher(None, shown, wanted).get_matching_blocks())
        else:
            alike = []
        ending = self._ending
        tokens = [ending if token == "\n" else token for token in wanted]
        for origin, target, size in alike:
            tokens[target : target + size] = own[origin : origin + size]
        text = "".join(tokens)
        if text.count("\ufffd") > old.count("\ufffd"):
            raise ToolError(f"nothing was renamed: it would lose bytes of {quoted(self.path)} that are not UTF-8")
        return text

    @functools.cached_property
    def _ending(self) -> str:
        return self._layout.ending(self._original)
