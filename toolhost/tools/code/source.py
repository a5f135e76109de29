"""A file as the parser and the model see it: valid UTF-8 with LF endings, whatever it is saved as."""

import functools
import importlib
from typing import NamedTuple

from protocol.system import paths
from toolhost.tools.code import languages
from toolhost.tools.code.languages import Language
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import STRAYS, printable, quoted
from toolhost.tools.common.encoding import TextFormat, has_strays
from toolhost.tools.common.files import decoded, read_whole

# Loads a language's grammar, and its query for definitions and imports, when they are first needed.


def _lacking(package: str) -> ToolError:
    return ToolError(
        f"the library {package} is not installed on this host; use file_grep and file_edit instead. "
        "(Reinstall Ollie. For a remote host, see wheels/*.failed in Ollie's local cache, and delete it.)"
    )


try:
    import tree_sitter as tree_sitter
except ImportError:
    raise _lacking("tree-sitter") from None


@functools.cache
def grammar(language: Language) -> tree_sitter.Language:
    module, function = language.module, language.grammar.partition(".")[2] or "language"
    try:
        return tree_sitter.Language(getattr(importlib.import_module(module), function)())
    except ImportError:
        raise _lacking(module.replace("_", "-")) from None


def parse(language: Language, data: bytes) -> tree_sitter.Node:
    # Some grammars take an unfinished last line for an error.
    return tree_sitter.Parser(grammar(language)).parse(data if data.endswith(b"\n") else data + b"\n").root_node


@functools.cache
def survey(language: Language) -> tree_sitter.Query:
    parts = []
    for name in language.queries.split():
        with open(paths.shipped("data", "code", f"{name}.scm"), encoding="utf-8") as file:
            parts.append(file.read())
    return tree_sitter.Query(grammar(language), "".join(parts))


LARGEST = 16 << 20  # a tree takes up to a hundred times the memory of its text


class Unfit(ToolError):
    """A file that cannot be parsed. A search goes on without it."""


class Source:
    def __init__(self, path: str, saved: bytes) -> None:
        self.path, self.saved, self.layout = path, saved, TextFormat(saved)
        if self.layout.binary:
            raise Unfit(f"{quoted(path)} is a binary file; look into it with the shell")
        if saved.isascii() and b"\r" not in saved:
            self.data = saved
        else:
            seen = self.layout.unix(self.text)
            # One character for one, so that an offset can be traced back to the saved text.
            self.data = (seen.translate(STRAYS) if has_strays(seen) else seen).encode(errors="replace")
        self._ascii = self.data.isascii()
        self._last = (0, 0, 0)

    @functools.cached_property
    def text(self) -> str:
        """Exactly what is saved."""
        try:
            return decoded(self.path, self.layout, self.saved)
        except ToolError as failure:
            raise Unfit(str(failure)) from None

    def language(self) -> languages.Language:
        if language := languages.by_content(self.path, self.data):
            return language
        raise Unfit(f"{quoted(self.path)} is in none of {languages.KNOWN}; use file_read or file_grep")

    def place(self, node: tree_sitter.Node) -> tuple[int, int]:
        """The line and the column in characters, both from 1."""
        row, offset = node.start_point
        if self._ascii:
            return row + 1, offset + 1
        # Counting from the last place keeps a long line with many places from taking quadratic time.
        end = node.start_byte
        last_row, start, column = self._last
        if last_row != row:
            start, column = end - offset, 0
        between = len(self.data[min(start, end) : max(start, end)].decode(errors="replace"))
        column += between if end >= start else -between
        self._last = row, end, column
        return row + 1, column + 1

    def snippet(self, start: int, end: int, width: int) -> str:
        """A stretch of the text on one line."""
        limit = min(end, start + 8 * width)
        return shortened(self.data[start:limit], width, limit < end)


def shortened(data: bytes, width: int, more: bool = False) -> str:
    text = " ".join(data.decode(errors="ignore").split())
    return printable(text[:width]) + "…" * (more or len(text) > width)


def read(path: str) -> Source:
    try:
        saved = read_whole(path, LARGEST, "use file_grep or the shell")
    except ToolError as failure:
        raise Unfit(str(failure)) from None
    return Source(path, saved)


# Finds where a file fails to parse.


class Fault(NamedTuple):
    start: int
    end: int
    line: int
    column: int


def faults(source: Source, root: tree_sitter.Node) -> list[Fault]:
    """What the parser had to skip or make up, in order."""
    found, waiting = [], [root] * root.has_error
    while waiting:
        node = waiting.pop()
        inner = [child for child in node.children if child.has_error]
        # A token that was made up can be a hidden one, and then only its parent shows it.
        if node.is_error or not inner:
            found.append(Fault(node.start_byte, node.end_byte, *source.place(node)))
        waiting += reversed(inner)
    return found
