"""`ollie sessions`."""

import re
import time
from argparse import ArgumentParser, ArgumentTypeError

from gateway9p.client import connect
from gateway9p.client.formatting import SECONDS, age, directory
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import WORKING, AgentRef, SessionRow, awake, stored
from gateway9p.frontends import console
from protocol.errors import NotFound, OllieError
from protocol.text import pluralize, truncate_line


def seconds_in(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([wdhms])", text.strip().lower())):
        raise ArgumentTypeError(f"{text!r} is not an age; write one such as 30d, 12h or 2w")
    return float(match[1]) * SECONDS[match[2]]


def sessions(parser: ArgumentParser, words: list[str]) -> int:
    parser.epilog = "Continue one with `ollie run --session NAME PROMPT`, from its directory."
    parser.add_argument("--prune", metavar="AGE", type=seconds_in, help="delete those unused for AGE, such as 30d")
    older_than = parser.parse_args(words).prune
    tree = connect.connect()
    found, now = stored(tree), time.time()
    if older_than is not None:
        return _prune(tree, [each for each in found if now - each.used >= older_than])
    lines = [
        [
            each.name + " (paused)" * each.paused,
            age(now - each.used),
            directory(each.remote, each.cwd),
            truncate_line(each.title, 60),
        ]
        for each in found
    ]
    if lines:
        print(console.table([["NAME", "AGE", "PLACE", "FIRST PROMPT"], *lines]))
    else:
        console.warn("there are no stored conversations")
    return 0


def _prune(tree: NinePClient, old: list[SessionRow]) -> int:
    deleted = failures = 0
    for session in old:
        at = AgentRef(session.id)
        try:
            if session.id in awake(tree) and any(member.state in WORKING for member in at.members(tree)):
                console.warn(f"{session.name} is at work, and is kept")
            else:
                deleted += at.remove(tree)
        except NotFound:
            continue  # Someone else was quicker.
        except OllieError as error:
            console.warn(f"{session.name}: {error}")
            failures += 1
    print(f"deleted {pluralize(deleted, 'session')}")
    return console.FAILED if failures else 0
