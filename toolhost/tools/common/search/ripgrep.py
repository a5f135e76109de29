"""Searches by running ripgrep. `fallback` has the same functions, and gives the same results without it."""

import os
import re
from collections.abc import Iterator

from protocol.system import linux
from toolhost.tools.common.call import which
from toolhost.tools.common.search.tree import SearchTree

_COUNT_ROW = re.compile(r"\./(?P<path>[^\0]*)\0(?P<count>\d+)\r?\n")
_MATCH_ROW = re.compile(rb"(?P<path>[^\0]*)\0(?P<number>\d+):(?P<column>\d+):(?P<line>[^\n]*)\n")


class RipgrepError(Exception):
    """ripgrep is missing, is too old, or does not accept the pattern."""


class LineMatch:
    """A matching line. `number` counts from 1, and `column` is the index in `line` at which the match starts."""

    # Not a NamedTuple, because the preloaded tools do not import `typing`.
    __slots__ = ("column", "line", "number", "path")

    def __init__(self, path: str, number: int, line: str, column: int) -> None:
        self.path = path
        self.number = number
        self.line = line
        self.column = column


def list_files(tree: SearchTree) -> list[str]:
    """Return the paths of a tree's regular files, in no order."""
    listing = os.fsdecode(_run("--files", *_walk_arguments(tree)))
    # Each path is printed as "./PATH\0". One replacement strips all the prefixes, with no loop in Python.
    paths = ("\0" + listing).replace("\0./", "\0").split("\0")[1:-1]
    return tree.select(paths)


def count_in_tree(tree: SearchTree, pattern: str) -> dict[str, int]:
    """Return the number of matching lines in each file that has any. Binary and unreadable files are skipped."""
    output = _run("--count", "--crlf", f"--regexp={pattern}", *_walk_arguments(tree))
    counts = dict(_COUNT_ROW.findall(os.fsdecode(output)))
    return {path: int(counts[path]) for path in tree.select(list(counts))}


def count_in_file(path: str, pattern: str) -> int:
    """Return the number of matching lines in one file, even a binary one."""
    output = _run("--count", "--crlf", "--text", f"--regexp={pattern}", "--", _path_argument(path))
    return int(output or 0)


def find_lines(paths: list[str], pattern: str, limit: int) -> Iterator[LineMatch]:
    """Yield the first `limit` matching lines of each file, in the order of `paths`."""
    original_paths = {os.fsencode(_path_argument(path)): path for path in paths}
    options = ["--threads=1", "--text", "--crlf", "--with-filename", "--line-number", "--column"]
    output = _run(*options, f"--max-count={limit}", f"--regexp={pattern}", "--", *map(_path_argument, paths))
    for row in _MATCH_ROW.finditer(output):
        line = row["line"].removesuffix(b"\r")
        before_match = line[: int(row["column"]) - 1]  # ripgrep's column counts bytes.
        yield LineMatch(
            path=original_paths[row["path"]],
            number=int(row["number"]),
            line=line.decode("utf-8", "surrogateescape"),
            column=len(before_match.decode("utf-8", "surrogateescape")),
        )


def _path_argument(path: str) -> str:
    return os.path.join(".", path)  # A bare "-" would mean standard input.


def _walk_arguments(tree: SearchTree) -> list[str]:
    """Return the arguments that make ripgrep walk a tree."""
    options = ["--hidden", "--glob=!.git"]
    if not tree.uses_ignore_rules:
        options.append("--no-ignore")
    if not tree.in_repository:
        options.append("--no-require-git")
    if tree.glob and tree.glob.max_depth:
        options.append(f"--max-depth={tree.glob.max_depth}")
    if tree.glob and tree.glob.name_patterns:
        # As a file type, because --glob would override the ignore rules.
        options += [f"--type-add=wanted:{name}" for name in tree.glob.name_patterns]
        options.append("--type=wanted")
    return [*options, "./"]


def _run(*arguments: str) -> bytes:
    """Run ripgrep and return its output, or raise RipgrepError."""
    program = which("rg")
    if program is None:
        raise RipgrepError

    # Files in memory, unlike pipes, need no reader while ripgrep is using every core.
    with open(linux.memfd_create("out"), "rb") as stdout, open(linux.memfd_create("errors"), "rb") as stderr:
        command = ["rg", "--no-config", "--no-messages", "--no-ignore-messages", "--null", *arguments]
        redirections = [(os.POSIX_SPAWN_DUP2, stdout.fileno(), 1), (os.POSIX_SPAWN_DUP2, stderr.fileno(), 2)]
        try:
            pid = os.posix_spawn(program, command, os.environ, file_actions=redirections)
        except OSError:
            raise RipgrepError from None
        _, status = os.waitpid(pid, 0)
        code = os.waitstatus_to_exitcode(status)

        # It also exits with 2, but prints no error, when some file was unreadable.
        if code not in (0, 1, 2) or (code == 2 and stderr.tell() and not stdout.tell()):
            raise RipgrepError
        stdout.seek(0)
        return stdout.read()
