"""Puts a request to leave the sandbox to the person at the terminal."""

import os
import select
import sys
import termios

from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.client.rows import AgentRef, BypassRow, verdict
from gateway9p.frontends.cli.activity import BOLD, YELLOW, Activity
from protocol.errors import OllieError


def ask(tree: NinePClient, at: AgentRef, id: str, keyboard: int | None, activity: Activity) -> None:
    """Return once it is answered, here or anywhere else."""

    def request() -> BypassRow | None:
        return next((each for each in at.bypasses(tree) if each.id == id), None)

    if not (found := request()):
        return
    if keyboard is None:
        activity.line(f"Waiting for `o approve {id}` or `o deny {id}`.", YELLOW)
        return
    termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    activity.line(f"Run that outside the sandbox, in {found.cwd}?", f"{BOLD};{YELLOW}")
    print("y to approve; n, or a reason for the model, to deny: ", end="", file=sys.stderr, flush=True)
    while not select.select([keyboard], [], [], 0.25)[0]:
        if not request():
            print(file=sys.stderr)
            return
    typed = os.read(keyboard, 4096).decode("utf-8", "replace")
    try:
        tree.write("bypass/resolve", verdict(id, typed) + "\n")
    except Disconnected:
        raise
    except OllieError as error:
        activity.line(str(error), YELLOW)
