"""A request to leave the sandbox, answered in the draft. Only a draft begun in sight of it is an answer."""

import time
from collections.abc import Callable

from gateway9p.client.rows import NO, YES, BypassRow, verdict
from gateway9p.frontends.chat.lines import BOLD, DIM, YELLOW, Line, fold, note
from protocol.text import escape_controls, pluralize

READING_SECONDS = 0.5
"""A key that comes sooner was already on its way."""


class Approval:
    def __init__(self, say: Callable[[list[Line]], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._say, self._clock = say, clock
        self._shown = self._printed = self._begun_for = self._key = ""
        self._since, self._hasty = 0.0, False

    def lines(self, waiting: list[BypassRow], width: int, room: int) -> list[Line]:
        """The first of the waiting requests. Call this only to draw them."""
        if (id := waiting[0].id if waiting else "") != self._shown:
            self._shown, self._since = id, self._clock()
        if not waiting:
            return []
        cwd, text = waiting[0].cwd, waiting[0].command
        more = f" (1 of {len(waiting)})" if waiting[1:] else ""
        title = note(f"Run this outside the sandbox, in {escape_controls(cwd)}?{more}", width, f"{BOLD} {YELLOW}", "! ")
        command = [
            [(YELLOW, "  ┆ " if number else "  │ "), *row]
            for line in escape_controls(text).split("\n")
            for number, row in enumerate(fold([("", line)], width - 4))
        ]
        keys = note("y and Enter approves. n, or a reason for the model, denies.", width, YELLOW)
        if len(title + command + keys) >= room:
            if self._printed != id:
                self._printed = id
                self._say(title + command)
            command = [[(DIM, f"  The command is printed above, in {pluralize(len(command), 'line')}. Read it all.")]]
        return [[], *title, *command, *keys]

    @property
    def ready(self) -> bool:
        return bool(self._shown) and self._clock() - self._since >= READING_SECONDS

    def first_key(self, key: str) -> None:
        """Of the draft. One that was pasted, recalled or handed back has none: it was written for something else."""
        self._key, self._begun_for = key, self._shown if key else ""
        self._hasty = not self.ready

    def answer(self, draft: str) -> str | None:
        """The line for `bypass/resolve`. It is empty for a yes or no that must not count, and None for a prompt."""
        begun_for = self._begun_for
        if not begun_for or begun_for != self._shown or self._hasty or not draft.startswith(self._key):
            return "" if (begun_for or self._shown) and draft.strip().lower() in YES + NO else None
        return verdict(begun_for, draft)
