"""Searches without ripgrep, and answers as it would."""

import codecs
import marshal
import os
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search import walk
from toolhost.tools.common.search.ripgrep import Hit
from toolhost.tools.common.search.tree import Tree

# Reads a ripgrep pattern with Python's `re`, and works out which plain text a match must hold.


_CLASSES = {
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
_DIALECT = re.compile(r"\[:(?P<set>\w+):\]|\\x\{(?P<code>[0-9A-Fa-f]+)\}|\(\?<(?=\w)|\\.", re.DOTALL)


class Pattern:
    """Every match holds one of the `needles`: in any letter case, if `folded`. There may be none."""

    def __init__(self, source: str) -> None:
        python = _DIALECT.sub(_respell, source)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.regex = re.compile(python)
                parsed = _parser.parse(python)
        except (re.error, OverflowError, RecursionError) as error:
            cure = "put a backslash before each of ()[]{}.*+?|^$\\ that is meant literally"
            if re.search(r"\\[pP]", source):
                cure = "Unicode classes need the package ripgrep"
            raise ToolError(f"bad regular expression {source!r:.200}: {error}; {cure}") from None
        self.folded = bool(self.regex.flags & re.IGNORECASE)
        needles = _needles(parsed, self.folded)
        self.needles = [each.encode().lower() if self.folded else each.encode() for each in needles]


def _respell(match: re.Match[str]) -> str:
    if match["set"]:
        return _CLASSES.get(match["set"], match[0])
    if match["code"]:
        return f"\\U{int(match['code'], 16):08x}"
    return {"(?<": "(?P<", r"\z": r"\Z"}.get(match[0], match[0])


def _needles(sequence: Any, folded: bool) -> list[str]:
    """Of the sets of strings that a sequence cannot match without, the one that is likely rarest."""
    options: list[list[str]] = []
    run = ""
    for op, value in sequence:
        if op is _parser.LITERAL and (value < 0x80 or not (folded or 0xD800 <= value <= 0xDFFF)):
            run += chr(value)
            continue
        if op is _parser.BRANCH:
            # The parser has moved what the branches start with out in front of them.
            lead = [(_parser.LITERAL, ord(char)) for char in run]
            branches = [_needles([*lead, *branch], folded) for branch in value[1]]
            if all(branches):
                options.append([needle for branch in branches for needle in branch])
        elif op is _parser.SUBPATTERN and not value[1] & re.IGNORECASE:
            options.append(_needles(value[3], folded))
        elif op in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and value[0]:
            options.append(_needles(value[2], folded))
        options.append([run] if run else [])
        run = ""
    options.append([run] if run else [])
    return max(options, key=lambda needles: (min(map(len, needles), default=0), -len(needles)))


_BLOCK = 1 << 16  # small enough for malloc to reuse, and for the cache to hold between passes
_FILES_PER_WORKER = 200  # fewer would not repay the fork
_WORKERS = 8


class _Binary(Exception):
    pass


def files(tree: Tree) -> list[str]:
    return list(filter(walk.is_file, tree.select(walk.entries(tree))))


def counts(tree: Tree, pattern: str) -> dict[str, int]:
    matcher = Pattern(pattern)

    def share(paths: list[str]) -> dict[str, int]:
        found = {}
        for path in filter(walk.is_file, paths):
            try:
                if number := sum(_count(block, matcher) for block in _blocks(path, text_only=True)):
                    found[path] = number
            except (OSError, _Binary):
                continue
        return found

    return _in_parallel(share, tree.select(walk.entries(tree)))


def count(path: str, pattern: str) -> int:
    matcher = Pattern(pattern)
    return sum(_count(block, matcher) for block in _blocks(path))


def hits(paths: list[str], pattern: str, most: int) -> Iterator[Hit]:
    matcher = Pattern(pattern)
    for path in paths:
        yield from islice(_hits(path, matcher), most)


def _hits(path: str, matcher: Pattern) -> Iterator[Hit]:
    above = 0
    for block in _blocks(path):
        if _count(block, matcher):
            for number, line in enumerate(_lines(block), above + 1):
                if match := matcher.regex.search(line):
                    yield path, number, line, match.start()
        above += block.count(b"\n")


def _count(block: bytes, matcher: Pattern) -> int:
    if matcher.needles:
        block = _candidates(block, matcher)
    return len(list(filter(matcher.regex.search, _lines(block)))) if block else 0


def _candidates(block: bytes, matcher: Pattern) -> bytes:
    """The lines that hold a needle. Most blocks have none, and are never decoded or split."""
    haystack = block.lower() if matcher.folded else block
    spans = {}
    for needle in matcher.needles:
        at = haystack.find(needle)
        while at >= 0:
            end = haystack.find(b"\n", at) + 1 or len(block)
            spans[haystack.rfind(b"\n", 0, at) + 1] = end
            if len(spans) > 32 + end // 256:  # so common that picking lines costs more than it saves
                return block
            at = haystack.find(needle, end)
    return b"".join([block[start : spans[start]] for start in sorted(spans)]) if spans else b""


def _lines(block: bytes) -> list[str]:
    text = block.decode("utf-8", "surrogateescape")
    return (text.replace("\r\n", "\n") if "\r" in text else text).removesuffix("\n").split("\n")


def _blocks(path: str, text_only: bool = False) -> Iterator[bytes]:
    """A file as UTF-8, in runs of whole lines."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        unfinished: list[bytes] = []
        for piece in _pieces(fd):
            if text_only and b"\0" in piece:
                raise _Binary
            end = piece.rfind(b"\n") + 1
            if end:
                yield b"".join([*unfinished, piece[:end]])
                unfinished.clear()
            unfinished.append(piece[end:])
        if last := b"".join(unfinished):
            yield last
    finally:
        os.close(fd)


def _pieces(fd: int) -> Iterator[bytes]:
    piece = os.read(fd, _BLOCK)
    wide = piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16")("replace") if wide else None
    piece = piece.removeprefix(codecs.BOM_UTF8)
    while piece:
        yield decoder.decode(piece).encode() if decoder else piece
        piece = os.read(fd, _BLOCK)


def _in_parallel(share: Callable[[list[str]], dict[str, int]], paths: list[str]) -> dict[str, int]:
    workers = min(len(os.sched_getaffinity(0)), _WORKERS, len(paths) // _FILES_PER_WORKER + 1)
    children = [_fork(share, paths[index::workers]) for index in range(1, workers)]
    found = share(paths[::workers])
    for pid, pipe in children:
        with open(pipe, "rb") as answer:
            data = answer.read()
        if os.waitpid(pid, 0)[1]:
            raise ToolError("part of the search died, perhaps for lack of memory; narrow the path or glob")
        found |= marshal.loads(data)
    return found


def _fork(share: Callable[[list[str]], dict[str, int]], paths: list[str]) -> tuple[int, int]:
    ours, theirs = os.pipe()
    if pid := os.fork():
        os.close(theirs)
        return pid, ours
    try:
        os.close(ours)
        with open(theirs, "wb") as answer:
            answer.write(marshal.dumps(share(paths)))
        os._exit(0)
    finally:
        os._exit(1)
