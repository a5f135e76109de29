"""Shows a tool call's request to leave the sandbox, and decides whether the draft answers it.

The answer is typed where prompts are typed, so a `y` that was meant for something else must never approve. A draft
counts only if its first key was typed after the request had been on the screen long enough to be read.
"""

import time
from collections.abc import Callable

from gateway9p.client.refs import NO_ANSWERS, YES_ANSWERS, BypassRow, format_bypass_answer
from gateway9p.frontends.chat.lines import BOLD, DIM, YELLOW, Line, fold, format_notice
from protocol.text import escape_controls, pluralize

READING_SECONDS = 0.5
"""A key that comes sooner than this after the request appeared was already on its way."""


class ApprovalPrompt:
    """The bypass request on the screen, and what is known about how the present draft began."""

    def __init__(self, print_lines: Callable[[list[Line]], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._print_lines = print_lines
        self._clock = clock
        self._shown_id = ""
        self._shown_at = 0.0
        self._printed_id = ""
        """The request whose command has been printed to the scrollback, because it is too tall for the screen."""
        self._first_key = ""
        self._draft_request_id = ""
        """The request that was on the screen when the draft's first key was typed."""
        self._draft_too_soon = False

    @property
    def ready(self) -> bool:
        """Whether a request has been on the screen long enough to be answered."""
        return bool(self._shown_id) and self._clock() - self._shown_at >= READING_SECONDS

    def render(self, requests: list[BypassRow], width: int, height: int) -> list[Line]:
        """Render the first of the waiting requests. Call this only to draw it, because it starts the reading time."""
        request_id = requests[0].id if requests else ""
        if request_id != self._shown_id:
            self._shown_id = request_id
            self._shown_at = self._clock()
        if not requests:
            return []

        request = requests[0]
        position = f" (1 of {len(requests)})" if len(requests) > 1 else ""
        question = f"Run this outside the sandbox, in {escape_controls(request.cwd)}?{position}"
        title = format_notice(question, width, f"{BOLD} {YELLOW}", "! ")
        command = render_command(request.command, width)
        keys = format_notice("y and Enter approves. n, or a reason for the model, denies.", width, YELLOW)

        if len(title + command + keys) >= height:
            if self._printed_id != request_id:
                self._printed_id = request_id
                self._print_lines(title + command)
            command = [[(DIM, f"  The command is printed above, in {pluralize(len(command), 'line')}. Read it all.")]]
        return [[], *title, *command, *keys]

    def begin_draft(self, first_key: str) -> None:
        """Record the key that began the draft.

        A draft that was pasted, recalled or restored has no first key, because it was written for something else.
        """
        self._first_key = first_key
        self._draft_request_id = self._shown_id if first_key else ""
        self._draft_too_soon = not self.ready

    def parse_answer(self, draft: str) -> str | None:
        """Return the line for `bypass/resolve`, or "" for a yes or no that must not count, or None for a prompt."""
        if self._is_answer(draft):
            return format_bypass_answer(self._draft_request_id, draft)
        request_was_shown = bool(self._draft_request_id or self._shown_id)
        if request_was_shown and draft.strip().lower() in YES_ANSWERS + NO_ANSWERS:
            return ""
        return None

    def _is_answer(self, draft: str) -> bool:
        return (
            bool(self._draft_request_id)
            and self._draft_request_id == self._shown_id
            and not self._draft_too_soon
            and draft.startswith(self._first_key)
        )


def render_command(command: str, width: int) -> list[Line]:
    """Render every character of a command. A dotted margin marks a row that continues the one above."""
    lines: list[Line] = []
    for line in escape_controls(command).split("\n"):
        for index, row in enumerate(fold([("", line)], width - 4)):
            lines.append([(YELLOW, "  ┆ " if index else "  │ "), *row])
    return lines
