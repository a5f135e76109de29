"""Searches in Python, for when ripgrep cannot. It has the same functions as `ripgrep`, and gives the same results."""

import codecs
import marshal
import os
from collections.abc import Callable, Iterator
from itertools import islice

from protocol.encoding import read_bom
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search import walk
from toolhost.tools.common.search.pattern import LinePattern, split_lines
from toolhost.tools.common.search.ripgrep import LineMatch
from toolhost.tools.common.search.tree import SearchTree

_CHUNK_SIZE = 1 << 16  # Small enough for malloc to reuse, and for the processor's cache to hold between passes.
_MIN_FILES_PER_WORKER = 200  # Fewer would not repay the fork.
_MAX_WORKERS = 8

_CountFiles = Callable[[list[str]], dict[str, int]]


class _BinaryFileError(Exception):
    """The file has a NUL byte, which makes it binary to ripgrep."""


def list_files(tree: SearchTree) -> list[str]:
    """Return the paths of a tree's regular files, in no order."""
    return [path for path in tree.select(walk.list_entries(tree)) if walk.is_regular_file(path)]


def count_in_tree(tree: SearchTree, pattern: str) -> dict[str, int]:
    """Return the number of matching lines in each file that has any. Binary and unreadable files are skipped."""
    compiled = LinePattern(pattern)

    def count_files(paths: list[str]) -> dict[str, int]:
        counts = {}
        for path in filter(walk.is_regular_file, paths):
            try:
                count = sum(compiled.count_lines(block) for block in _read_blocks(path, text_only=True))
            except (OSError, _BinaryFileError):
                continue
            if count:
                counts[path] = count
        return counts

    return _count_in_parallel(count_files, tree.select(walk.list_entries(tree)))


def count_in_file(path: str, pattern: str) -> int:
    """Return the number of matching lines in one file, even a binary one."""
    compiled = LinePattern(pattern)
    return sum(compiled.count_lines(block) for block in _read_blocks(path))


def find_lines(paths: list[str], pattern: str, limit: int) -> Iterator[LineMatch]:
    """Yield the first `limit` matching lines of each file, in the order of `paths`."""
    compiled = LinePattern(pattern)
    for path in paths:
        yield from islice(_find_lines_in_file(path, compiled), limit)


def read_lines(path: str, numbers: set[int]) -> dict[int, str]:
    """Return those of the numbered lines that a file has. The search with ripgrep uses this too."""
    lines: dict[int, str] = {}
    last = max(numbers)
    first = 1
    for block in _read_blocks(path):
        following = first + block.count(b"\n")
        if not numbers.isdisjoint(range(first, following + 1)):
            lines |= {number: line for number, line in enumerate(split_lines(block), first) if number in numbers}
        if following > last:
            break
        first = following
    return lines


def _find_lines_in_file(path: str, pattern: LinePattern) -> Iterator[LineMatch]:
    lines_above = 0
    for block in _read_blocks(path):
        if pattern.count_lines(block):
            for number, line in enumerate(split_lines(block), lines_above + 1):
                if match := pattern.regex.search(line):
                    yield LineMatch(path=path, number=number, line=line, column=match.start())
        lines_above += block.count(b"\n")


def _read_blocks(path: str, text_only: bool = False) -> Iterator[bytes]:
    """Yield a file as UTF-8, in runs of whole lines. With `text_only`, raise _BinaryFileError at a NUL."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        partial_line: list[bytes] = []
        for chunk in _read_chunks(fd):
            if text_only and b"\0" in chunk:
                raise _BinaryFileError
            end = chunk.rfind(b"\n") + 1
            if end:
                yield b"".join([*partial_line, chunk[:end]])
                partial_line.clear()
            partial_line.append(chunk[end:])
        if last_line := b"".join(partial_line):
            yield last_line
    finally:
        os.close(fd)


def _read_chunks(fd: int) -> Iterator[bytes]:
    """Yield a file's bytes without its BOM, converted to UTF-8 if the BOM says UTF-16."""
    chunk = os.read(fd, _CHUNK_SIZE)
    bom, codec = read_bom(chunk[:3])  # Like ripgrep, look at three bytes, and so never recognise UTF-32.
    decoder = None if codec == "utf-8" else codecs.getincrementaldecoder(codec)("replace")
    chunk = chunk[len(bom) :]
    while chunk:
        yield decoder.decode(chunk).encode() if decoder else chunk
        chunk = os.read(fd, _CHUNK_SIZE)


def _count_in_parallel(count_files: _CountFiles, paths: list[str]) -> dict[str, int]:
    """Divide the paths between this process and some forked ones, and merge their counts."""
    workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS, len(paths) // _MIN_FILES_PER_WORKER + 1)
    children = [_fork_worker(count_files, paths[index::workers]) for index in range(1, workers)]
    counts = count_files(paths[::workers])
    for pid, read_fd in children:
        with open(read_fd, "rb") as pipe:
            data = pipe.read()
        _, status = os.waitpid(pid, 0)
        if status:
            raise ToolError("part of the search died, perhaps for lack of memory; narrow the path or glob")
        counts |= marshal.loads(data)
    return counts


def _fork_worker(count_files: _CountFiles, paths: list[str]) -> tuple[int, int]:
    """Count in a child process. Return its pid, and the pipe on which it sends the result."""
    read_fd, write_fd = os.pipe()
    if pid := os.fork():
        os.close(write_fd)
        return pid, read_fd
    try:
        os.close(read_fd)
        with open(write_fd, "wb") as pipe:
            pipe.write(marshal.dumps(count_files(paths)))
        os._exit(0)
    finally:
        os._exit(1)
