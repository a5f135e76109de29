"""`ollie diff`, `ollie merge` and `ollie drop`: review what a job has changed, and take it or discard it."""

import os
import sys
from argparse import ArgumentParser

from gateway9p.client import connect
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef, list_sessions
from protocol.errors import NotFound, OllieError, did_you_mean
from protocol.text import escape_controls, strip_ansi, truncate_line

_LINE_STYLES = (("diff --git ", "1"), ("+++ ", "1"), ("--- ", "1"), ("@@", "36"), ("+", "32"), ("-", "31"))
_MAX_HINT_CHARS = 300


def diff(parser: ArgumentParser, argv: list[str]) -> None:
    """Print a job's changes. Into a file or a pipe they go exactly, with the contents of binary files."""
    parser.epilog = "For a job without a worktree, these are the changes of its turns that have not been undone."
    _add_name(parser)
    name = parser.parse_args(argv).session

    is_terminal = sys.stdout.isatty()
    with connect.ServiceConnection() as connection:
        job = connection.call_retrying(lambda tree: _find_job(tree, name))
        patch = connection.call_retrying(lambda tree: job.control(tree, "diff" if is_terminal else "diff binary"))
    if is_terminal:
        sys.stdout.writelines(map(_format_line, patch.replace("\r\n", "\n").split("\n")[:-1]))
    else:
        sys.stdout.buffer.write(patch.encode())


def merge(parser: ArgumentParser, argv: list[str]) -> None:
    """Merge a job's work into the current branch."""
    parser.epilog = (
        "What the job has left uncommitted is committed first.\n"
        "On a conflict, or if your uncommitted work is in the way, nothing is changed and the exit status is 1."
    )
    _add_name(parser)
    parser.add_argument("--resolve", action="store_true", help="on a conflict, prompt the job to resolve it")
    args = parser.parse_args(argv)

    with connect.ServiceConnection() as connection:
        job = connection.call_retrying(lambda tree: _find_job(tree, args.session))
        report = connection.call_retrying(lambda tree: job.control(tree, "merge resolve" if args.resolve else "merge"))
    print(strip_ansi(report), end="")


def drop(parser: ArgumentParser, argv: list[str]) -> None:
    """Delete a job, its worktree and its branch."""
    _add_name(parser)
    parser.add_argument("--force", action="store_true", help="even if it is at work, or has unmerged work")
    args = parser.parse_args(argv)

    def drop_unless_gone(tree: NinePClient) -> None:
        try:
            job.control(tree, "drop force" if args.force else "drop")
        except NotFound:
            return  # The attempt before a lost connection went through.

    with connect.ServiceConnection() as connection:
        job = connection.call_retrying(lambda tree: _find_job(tree, args.session))
        connection.call_retrying(drop_unless_gone)


def _add_name(parser: ArgumentParser) -> None:
    parser.add_argument("session", metavar="NAME", help="a job's name or id")


def _find_job(tree: NinePClient, name: str) -> AgentRef:
    sessions = list_sessions(tree)
    for session in sessions:
        if name in (session.id, session.name):
            return AgentRef(session.id)
    hint = truncate_line(did_you_mean(name, [session.name for session in sessions]), _MAX_HINT_CHARS)
    raise OllieError(f"there is no job {truncate_line(name, 60)!r}; {hint}")


def _format_line(line: str) -> str:
    """Colour a line of a patch, and spell out any character with which a job could hide part of it."""
    text = "\t".join(map(escape_controls, line.split("\t")))
    style = next((style for start, style in _LINE_STYLES if line.startswith(start)), "")
    return f"\x1b[{style}m{text}\x1b[0m\n" if style and not os.environ.get("NO_COLOR") else f"{text}\n"
