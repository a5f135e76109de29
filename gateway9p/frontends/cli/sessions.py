"""`ollie sessions`: lists the stored sessions, deletes old ones, or brings those of a moved project."""

import os
import time
from argparse import ArgumentParser

from gateway9p.client import connect, formatting, moves
from gateway9p.client.jobs import list_job_states
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import WORKING_STATES, AgentRef, SessionRow, list_awake_sessions, list_sessions
from gateway9p.frontends import console
from gateway9p.frontends.cli.options import parse_duration
from protocol.errors import NotFound, OllieError
from protocol.text import pluralize, strip_ansi, truncate_line

_HEADER = ["NAME", "AGE", "PLACE", "FIRST PROMPT", "STATE"]
_TITLE_WIDTH = 60


def sessions(parser: ArgumentParser, argv: list[str]) -> int:
    """Print a table of the sessions, or do what an option says."""
    parser.epilog = "Continue one with `ollie run --session NAME PROMPT`, from its directory."
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--move-from", metavar="DIR", help="bring here those of a project that used to be in DIR")
    actions.add_argument("--prune", metavar="AGE", type=parse_duration, help="delete those unused for AGE, such as 30d")
    args = parser.parse_args(argv)
    max_age = args.prune

    tree = connect.connect()
    all_sessions = list_sessions(tree)
    now = time.time()
    if args.move_from is not None:
        return _move_here(tree, all_sessions, args.move_from)
    if max_age is not None:
        return _prune(tree, [session for session in all_sessions if now - session.last_used >= max_age])
    if all_sessions:
        states = list_job_states(tree)
        rows = [[*_format_row(session, now), states.get(session.id, "")] for session in all_sessions]
        print(console.format_table([_HEADER, *rows]))
        print_waits(all_sessions)
    else:
        console.warn("there are no stored conversations")
    return 0


def print_waits(all_sessions: list[SessionRow]) -> None:
    """Print a line for each session that waits, with what it waits for."""
    lines = [f"{session.name} is {session.wait_detail}" for session in all_sessions if session.wait_reason]
    if lines:
        print("\n" + strip_ansi("\n".join(lines)))


def _format_row(session: SessionRow, now: float) -> list[str]:
    mark = " (paused)" if session.paused else " (waiting)" if session.wait_reason else ""
    return [
        session.name + mark,
        formatting.format_age(now - session.last_used),
        formatting.format_directory(session.remote, session.cwd),
        truncate_line(session.title, _TITLE_WIDTH),
    ]


def _move_here(tree: NinePClient, all_sessions: list[SessionRow], old_path: str) -> int:
    """Have the sessions of a project that was at another path work in this directory, and return the exit code."""
    # A link may have been left at the old path, or lead to it.
    old_root = os.path.abspath(old_path)
    planned = moves.plan_move(all_sessions, old_root, os.getcwd()) or moves.plan_move(
        all_sessions, os.path.realpath(old_root), os.getcwd()
    )
    if not planned:
        raise OllieError(f"no session is to be brought here from {old_root}; `ollie sessions` shows where each is")

    moved = 0
    for session, cwd in planned:
        try:
            moves.move(tree, session, cwd)
            moved += 1
        except OllieError as error:
            console.warn(f"{session.name}: {error}")
    print(f"moved {pluralize(moved, 'session')}")
    return 0 if moved == len(planned) else console.EXIT_FAILED


def _prune(tree: NinePClient, old_sessions: list[SessionRow]) -> int:
    """Delete the sessions that are not running a turn, and return the exit code."""
    deleted = 0
    exit_code = 0
    for session in old_sessions:
        ref = AgentRef(session.id)
        try:
            if _is_working(tree, ref):
                console.warn(f"{session.name} is at work, and is kept")
            elif ref.remove(tree):
                deleted += 1
        except NotFound:
            continue  # Another client has just deleted it.
        except OllieError as error:
            console.warn(f"{session.name}: {error}")
            exit_code = console.EXIT_FAILED
    print(f"deleted {pluralize(deleted, 'session')}")
    return exit_code


def _is_working(tree: NinePClient, ref: AgentRef) -> bool:
    return ref.session in list_awake_sessions(tree) and any(
        agent.state in WORKING_STATES or agent.wait_detail for agent in ref.list_all_agents(tree)
    )
