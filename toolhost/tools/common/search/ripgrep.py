"""Searches with ripgrep. `scan` gives the same answers without it."""

import os
import re
from collections.abc import Iterator

from protocol.system import linux
from toolhost.tools.common.call import which
from toolhost.tools.common.search.tree import Tree

Hit = tuple[str, int, str, int]  # path, line number, line, and the column where the match starts

_COUNT = re.compile(r"\./([^\0]*)\0(\d+)\r?\n")
_HIT = re.compile(rb"([^\0]*)\0(\d+):(\d+):([^\n]*)\n")


class Unable(Exception):
    """ripgrep is missing, too old, or does not take the pattern."""


def files(tree: Tree) -> list[str]:
    listing = os.fsdecode(_run("--files", *_walk(tree)))
    return tree.select(("\0" + listing).replace("\0./", "\0").split("\0")[1:-1])


def counts(tree: Tree, pattern: str) -> dict[str, int]:
    found = dict(_COUNT.findall(os.fsdecode(_run("--count", "--crlf", f"--regexp={pattern}", *_walk(tree)))))
    return {path: int(found[path]) for path in tree.select(list(found))}


def count(path: str, pattern: str) -> int:
    return int(_run("--count", "--crlf", "--text", f"--regexp={pattern}", "--", _file(path)) or 0)


def hits(paths: list[str], pattern: str, most: int) -> Iterator[Hit]:
    """The first matches of each file, in the order of `paths`."""
    names = {os.fsencode(_file(path)): path for path in paths}
    options = ["--threads=1", "--text", "--crlf", "--with-filename", "--line-number", "--column"]
    output = _run(*options, f"--max-count={most}", f"--regexp={pattern}", "--", *map(_file, paths))
    for match in _HIT.finditer(output):
        line = match[4].removesuffix(b"\r")
        column = len(line[: int(match[3]) - 1].decode("utf-8", "surrogateescape"))
        yield names[match[1]], int(match[2]), line.decode("utf-8", "surrogateescape"), column


def _file(path: str) -> str:
    return os.path.join(".", path)  # a bare "-" would be standard input


def _walk(tree: Tree) -> list[str]:
    options = ["--hidden", "--glob=!.git"]
    if not tree.ignoring:
        options.append("--no-ignore")
    if not tree.in_repository:
        options.append("--no-require-git")
    if tree.glob and tree.glob.depth:
        options.append(f"--max-depth={tree.glob.depth}")
    if tree.glob and tree.glob.names:
        # As a file type, because --glob would override the ignore rules.
        options += [*(f"--type-add=wanted:{name}" for name in tree.glob.names), "--type=wanted"]
    return [*options, "./"]


def _run(*words: str) -> bytes:
    program = which("rg")
    if program is None:
        raise Unable
    # Files in memory, unlike pipes, need no reader while ripgrep has use for every core.
    with open(linux.memfd_create("out"), "rb") as out, open(linux.memfd_create("errors"), "rb") as errors:
        command = ["rg", "--no-config", "--no-messages", "--no-ignore-messages", "--null", *words]
        streams = [(os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_DUP2, errors.fileno(), 2)]
        try:
            pid = os.posix_spawn(program, command, os.environ, file_actions=streams)
        except OSError:
            raise Unable from None
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # It also exits with 2, but says nothing, when some file was unreadable.
        if code not in (0, 1, 2) or (code == 2 and errors.tell() and not out.tell()):
            raise Unable
        out.seek(0)
        return out.read()
