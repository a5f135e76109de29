"""Matches lines against a ripgrep pattern, using Python's `re`."""

import re
import warnings

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search.literals import required_literals

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_PYTHON_SPELLINGS = {"(?<": "(?P<", r"\z": r"\Z"}
# The syntax that Python spells differently. It matches every other escape too, so that `\\z` is not taken for `\z`.
_RIPGREP_SYNTAX = re.compile(r"\[:(?P<posix>\w+):\]|\\x\{(?P<code>[0-9A-Fa-f]+)\}|\(\?<(?=\w)|\\.", re.DOTALL)
# When it ignores case, `re` takes these for the ASCII letters i, s and k. `bytes.lower` does not.
_FOLDED_TO_ASCII = [letter.encode() for letter in "\u0130\u0131\u017f\u212a"]


class LinePattern:
    """A compiled pattern. It works on blocks: runs of whole lines, in UTF-8."""

    def __init__(self, source: str) -> None:
        self.regex = _compile(source)
        self._ignores_case = bool(self.regex.flags & re.IGNORECASE)
        self._literals = [literal.encode() for literal in required_literals(self.regex)]
        if self._ignores_case:
            self._literals = [literal.lower() for literal in self._literals]

    def count_lines(self, block: bytes) -> int:
        """Return how many lines of a block match."""
        if self._literals:
            block = self._candidate_lines(block)
        if not block:
            return 0
        return len(list(filter(self.regex.search, split_lines(block))))

    def _candidate_lines(self, block: bytes) -> bytes:
        """Drop the lines that cannot match. Most blocks have no others, and so are never decoded or split."""
        haystack = block
        if self._ignores_case:
            if not block.isascii() and any(letter in block for letter in _FOLDED_TO_ASCII):
                return block
            haystack = block.lower()

        ends_by_start = {}
        for literal in self._literals:
            position = haystack.find(literal)
            while position >= 0:
                start = haystack.rfind(b"\n", 0, position) + 1
                end = haystack.find(b"\n", position) + 1 or len(block)
                ends_by_start[start] = end
                if len(ends_by_start) > 32 + end // 256:  # So many that picking lines costs more than it saves.
                    return block
                position = haystack.find(literal, end)
        if not ends_by_start:
            return b""
        return b"".join([block[start : ends_by_start[start]] for start in sorted(ends_by_start)])


def split_lines(block: bytes) -> list[str]:
    """Decode a block into lines, without their LF or CRLF endings."""
    text = block.decode("utf-8", "surrogateescape")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n")


def _compile(source: str) -> re.Pattern[str]:
    translated = _RIPGREP_SYNTAX.sub(_translate, source)
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(translated)
    except (re.error, OverflowError, RecursionError) as error:
        remedy = "put a backslash before each of ()[]{}.*+?|^$\\ that is meant literally"
        if re.search(r"\\[pP]", source):
            remedy = "Unicode classes need the package ripgrep"
        raise ToolError(f"bad regular expression {source!r:.200}: {error}; {remedy}") from None


def _translate(match: re.Match[str]) -> str:
    """Return Python's spelling of one match of `_RIPGREP_SYNTAX`."""
    if match["posix"]:
        return _POSIX_CLASSES.get(match["posix"], match[0])
    if match["code"]:
        return f"\\U{int(match['code'], 16):08x}"
    return _PYTHON_SPELLINGS.get(match[0], match[0])
