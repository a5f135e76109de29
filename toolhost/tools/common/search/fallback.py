"""Searches without ripgrep, and answers as it would."""

import codecs
import marshal
import os
from collections.abc import Callable, Iterator
from itertools import islice

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search import walk
from toolhost.tools.common.search.pattern import LinePattern, split_lines
from toolhost.tools.common.search.ripgrep import Hit
from toolhost.tools.common.search.tree import Tree

_BLOCK = 1 << 16  # small enough for malloc to reuse, and for the cache to hold between passes
_FILES_PER_WORKER = 200  # fewer would not repay the fork
_WORKERS = 8


class _Binary(Exception):
    pass


def files(tree: Tree) -> list[str]:
    return list(filter(walk.is_file, tree.select(walk.entries(tree))))


def counts(tree: Tree, pattern: str) -> dict[str, int]:
    matcher = LinePattern(pattern)

    def share(paths: list[str]) -> dict[str, int]:
        found = {}
        for path in filter(walk.is_file, paths):
            try:
                if number := sum(matcher.count_lines(block) for block in _blocks(path, text_only=True)):
                    found[path] = number
            except (OSError, _Binary):
                continue
        return found

    return _in_parallel(share, tree.select(walk.entries(tree)))


def count(path: str, pattern: str) -> int:
    matcher = LinePattern(pattern)
    return sum(matcher.count_lines(block) for block in _blocks(path))


def hits(paths: list[str], pattern: str, most: int) -> Iterator[Hit]:
    matcher = LinePattern(pattern)
    for path in paths:
        yield from islice(_hits(path, matcher), most)


def _hits(path: str, matcher: LinePattern) -> Iterator[Hit]:
    above = 0
    for block in _blocks(path):
        if matcher.count_lines(block):
            for number, line in enumerate(split_lines(block), above + 1):
                if match := matcher.regex.search(line):
                    yield path, number, line, match.start()
        above += block.count(b"\n")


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
