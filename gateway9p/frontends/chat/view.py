"""The rows that are redrawn: what is under way, the draft, and the status line."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, PasswordProcessor
from prompt_toolkit.widgets import SearchToolbar

from gateway9p.frontends.chat import transcript
from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, RED, YELLOW, Line, fit, fold, note
from gateway9p.frontends.chat.screen import fragments
from protocol.text import truncate_line

# The line under the draft.


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat


def tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1000:.3g}k" if count >= 1000 else str(count)


def usage(stats: dict[str, str]) -> list[str]:
    """The context used and the cost, as far as they are known."""
    used, window, cost = int(stats.get("ctxsz", 0)), stats.get("window", ""), float(stats.get("known_cost", 0))
    if not used and not cost:
        return []
    context = f"{used / int(window):.0%} of {tokens(int(window))}" if window.isdigit() else f"{tokens(used)} tokens"
    money = f"${cost:.{2 if cost >= 0.1 or not cost else 4}f}"
    return [context, money if stats["cost"] != "unknown" else f"over {money}" if cost else "cost unknown"]


def line(chat: "Chat", width: int) -> Line:
    if chat.hint:
        return fit([(YELLOW, f"  {chat.hint}")], width)
    cfg = chat.agent.cfg
    profile = cfg.get("agent", "default")
    parts = [
        (CYAN, "plan (read-only)" if chat.planning else "" if profile == "default" else profile),
        (RED, "no sandbox" * (chat.yolo and not chat.planning)),
        (YELLOW, f"{len(chat.outbox.images)} attached" * bool(chat.outbox.images)),
        (DIM, chat.agent.remote),
        (DIM, cfg.get("model") or cfg.get("backend", "")),
        (DIM, cfg.get("reasoningEffort", "")),
        *((DIM, part) for part in usage(chat.agent.stats)),
    ]
    status = [span for style, text in parts if text for span in ((DIM, " · "), (style, truncate_line(text)))]
    return fit([("", "  "), *status[1:]], width)


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
TICK, LONG_TURN_SECONDS = 0.125, 20
QUEUE_ROWS = 4


class View:
    def __init__(self, chat: "Chat") -> None:
        self._chat, editor = chat, chat.editor
        self._busy_since = 0.0
        search = SearchToolbar(backward_search_prompt="  history: ", ignore_case=True)
        hidden = Condition(lambda: bool(editor.question and editor.question.secret))
        empty = Condition(lambda: not editor.buffer.text) & ~is_searching
        draft = Window(
            BufferControl(
                editor.buffer,
                [
                    ConditionalProcessor(PasswordProcessor(), hidden),
                    ConditionalProcessor(
                        AfterInput(lambda: truncate_line(self._placeholder(), max(chat.screen.width - 3, 2)), DIM),
                        empty,
                    ),
                ],
                search_buffer_control=search.control,
                preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=self._draft_rows),
            get_line_prefix=lambda line, wrapped: [(f"{BOLD} {CYAN}", "  " if line or wrapped else "› ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        below = ConditionalContainer(self._window(self._below), ~is_searching)
        self.layout = Layout(HSplit([self._window(self._above), draft, search, below, Window()]), draft)

    async def keep_time(self) -> None:
        """Redraws after each change, and for the spinner. An idle chat has no timer."""
        chat, asked = self._chat, ""
        while True:
            now, agent = time.monotonic(), chat.agent
            busy = (agent.working or chat.outbox.busy) and not (chat.editor.question or agent.trouble)
            request = agent.bypasses[0].id if agent.bypasses else ""
            ticking = not (chat.approval.ready and request == asked) if request else busy
            if request not in ("", asked) or (not busy and 0 < self._busy_since < now - LONG_TURN_SECONDS):
                chat.screen.output.bell()
            asked, self._busy_since = request, (self._busy_since or now) if busy else 0
            chat.screen.invalidate()
            chat.changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK if ticking and not chat.editor.question else None):
                    await chat.changed.wait()

    def _window(self, lines: Callable[[], list[Line]]) -> Window:
        return Window(FormattedTextControl(lambda: fragments(lines())[:-1]), dont_extend_height=True)

    @property
    def _draft_rows(self) -> int:
        return max(self._chat.screen.height // (6 if self._chat.agent.bypasses else 3), 1)

    def _placeholder(self) -> str:
        chat = self._chat
        if question := chat.editor.question:
            return "Type to narrow, Enter to choose, Esc to go back" if question.choices else "Esc to go back"
        if chat.agent.bypasses:
            return "y or n" * chat.approval.ready
        if chat.agent.working:
            back = ", Up takes one back" * bool(chat.agent.queue)
            return f"Enter queues a prompt, Ctrl-S steers this turn{back}"
        return "Ask for a plan; /go carries it out" if chat.planning else "Ask for anything, or /help"

    def _above(self) -> list[Line]:
        chat, agent, width = self._chat, self._chat.agent, self._chat.screen.width
        question = chat.editor.question
        waiting = [] if question or agent.trouble else agent.bypasses
        room = chat.screen.height - len(self._below()) - 2
        if asking := chat.approval.lines(waiting, width, room - self._draft_rows):
            return [*asking, []]
        if question:
            return [[], *note(question.title, width, BOLD)]
        lines = chat.transcript.under_way(width) if agent.state != "idle" else []
        lines += transcript.at_a_glance(agent.plan, agent.working, width)
        if activity := self._activity():
            lines += [[], fit(activity, width)]
        lines += [fit(line, width) for line in self._queue()]
        room = max(room - min(chat.editor.buffer.document.line_count + 1, self._draft_rows), 1)
        return [*[row for line in lines[-room:] for row in fold(line, width)][-room:], []]

    def _activity(self) -> Line:
        chat, agent = self._chat, self._chat.agent
        aside = chat.transcript.aside and f" · {chat.transcript.aside}"
        if agent.trouble:
            return [(YELLOW, f"! {truncate_line(agent.trouble, 300)}")]
        if agent.state == "paused":
            return [(YELLOW, f"! Paused{aside or '. A prompt resumes it.'}")]
        seconds = time.monotonic() - self._busy_since
        if not self._busy_since or not (agent.working or (chat.outbox.busy and seconds > 0.5)):
            return []
        clock = f"{int(seconds // 60)}m {int(seconds % 60)}s".removeprefix("0m ")
        waiting = "Waiting" if chat.commands.learnt else "Starting the service"
        doing = {"thinking": "Thinking", "calling": "Working"}.get(agent.state, waiting)
        spinner = SPINNER[int(seconds / TICK) % len(SPINNER)]
        return [(CYAN, f"{spinner} "), ("", doing), (DIM, f" {clock}{' · Esc stops' * agent.working}{aside}")]

    def _queue(self) -> list[Line]:
        chat = self._chat
        waiting = [("steering" if each.steers else each.sender or "queued", each.start) for each in chat.agent.queue]
        waiting += [("sending", text) for text in chat.outbox.unsent]
        lines: list[Line] = [
            [(DIM, f"  {truncate_line(kind)}: "), ("", truncate_line(text, 300))] for kind, text in waiting
        ]
        if len(lines) > QUEUE_ROWS:
            lines[QUEUE_ROWS - 1 :] = [[(DIM, f"  and {len(lines) - QUEUE_ROWS + 1} more")]]
        return lines

    def _below(self) -> list[Line]:
        chat, width = self._chat, self._chat.screen.width
        if chat.editor.menu or chat.editor.question:
            return chat.editor.menu_lines(width, chat.screen.height) or [[]]
        return [[], line(chat, width)]
