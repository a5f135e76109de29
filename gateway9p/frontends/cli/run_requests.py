"""Puts a job's requests to the user of `ollie run`: its approvals and its questions. Most jobs never import this."""

import os
import select
import sys
import termios
from collections.abc import Callable
from functools import partial

from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.questions import QuestionRow, list_questions
from gateway9p.client.refs import AgentRef, BypassRow, format_bypass_answer
from gateway9p.frontends.cli.run_activity import BOLD, YELLOW, ActivityPrinter
from protocol.errors import OllieError
from protocol.questions import describe_answers
from protocol.text import decode_utf8

_POLL_SECONDS = 0.25


class RequestPrompter:
    """Asks at the keyboard until a request is answered, here or in another client. With none, it says where to."""

    def __init__(self, tree: NinePClient, session: AgentRef, keyboard: int | None, activity: ActivityPrinter) -> None:
        self._tree = tree
        self._session = session
        self._keyboard = keyboard
        self._activity = activity

    def ask_approval(self, request_id: str) -> None:
        """Ask about a request to leave the sandbox, if it still waits."""

        def find() -> BypassRow | None:
            return next((each for each in self._session.list_bypasses(self._tree) if each.id == request_id), None)

        bypass = find()
        if not bypass:
            return
        if self._keyboard is None:
            self._activity.print_line(f"Waiting for `o approve {request_id}` or `o deny {request_id}`.", YELLOW)
            return

        self._activity.print_line(f"Run that outside the sandbox, in {bypass.cwd}?", f"{BOLD};{YELLOW}")
        typed = _read_typed(self._keyboard, "y to approve; n, or a reason for the model, to deny: ", find)
        if typed is not None:
            line = format_bypass_answer(request_id, typed) + "\n"
            self._send(lambda: self._tree.write("bypass/resolve", line))

    def ask_question(self, question_id: str) -> None:
        """Ask for the answer to a model's question, if it still waits. An empty line is none, and Ctrl-D gives up."""

        def find() -> QuestionRow | None:
            return next((each for each in list_questions(self._tree, self._session) if each.id == question_id), None)

        while question := find():
            typed: str | None = ""
            if self._keyboard is not None:
                self._activity.clear_status()
                typed = _read_typed(self._keyboard, f"Type {describe_answers(question.options)}: ", find)
            if typed == "":
                self._activity.print_line(f"Waiting for `o answer {question_id} ANSWER`.", YELLOW)
                return
            if typed and typed.strip():
                self._send(partial(question.answer, self._tree, typed))

    def _send(self, write: Callable[[], object]) -> None:
        try:
            write()
        except DisconnectedError:
            raise
        except OllieError as error:
            self._activity.print_line(str(error), YELLOW)


def _read_typed(keyboard: int, prompt: str, still_waits: Callable[[], object]) -> str | None:
    """Return a typed line, or all the lines of a paste. Return "" for Ctrl-D, and None if the request ends first."""
    termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before the request is no answer to it.
    print(prompt, end="", file=sys.stderr, flush=True)
    typed = b""
    try:
        while not select.select([keyboard], [], [], _POLL_SECONDS)[0]:
            if not still_waits():
                termios.tcflush(keyboard, termios.TCIFLUSH)  # Half an answer would go to the shell.
                return None
        while select.select([keyboard], [], [], 0)[0] and (line := os.read(keyboard, 4096)):
            typed += line
        return decode_utf8(typed)
    finally:
        if not typed.endswith(b"\n"):
            print(file=sys.stderr)
