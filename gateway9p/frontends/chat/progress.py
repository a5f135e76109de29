"""The rows above the draft that show work in progress: running calls, the plan, a spinner and the queued prompts."""

import time
from collections.abc import Callable

from gateway9p.client import process_end
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.lines import CYAN, DIM, YELLOW, Line, clip
from gateway9p.frontends.chat.outbox import Outbox
from gateway9p.frontends.chat.plan import render_plan_summary
from gateway9p.frontends.chat.scrollback import Scrollback
from gateway9p.frontends.chat.tasks import ActionQueue
from protocol.text import truncate_line

SPINNER_FRAME_SECONDS = 0.125
_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPINNER_DELAY_SECONDS = 0.5
"""An action that is quicker than this shows no spinner."""
_STATE_LABELS = {"thinking": "Thinking", "calling": "Working", "waiting": "Waiting"}
_MAX_QUEUE_ROWS = 4


class ProgressPanel:
    """Renders what the agent and the chat are busy with, and times it."""

    def __init__(
        self,
        current: CurrentAgent,
        scrollback: Scrollback,
        actions: ActionQueue,
        outbox: Outbox,
        is_service_up: Callable[[], bool],
    ) -> None:
        self._current = current
        self._scrollback = scrollback
        self._actions = actions
        self._outbox = outbox
        self._is_service_up = is_service_up
        self._busy_since: float | None = None

    @property
    def busy(self) -> bool:
        """Whether a turn or one of the user's actions is running, as far as the chat can see."""
        agent = self._current.agent
        return (agent.working or self._actions.busy) and not agent.error

    def start_timer(self) -> None:
        """Start the clock beside the spinner, unless it is running."""
        if self._busy_since is None:
            self._busy_since = time.monotonic()

    def stop_timer(self) -> float:
        """Stop the clock, and return for how many seconds it ran."""
        seconds = 0.0 if self._busy_since is None else time.monotonic() - self._busy_since
        self._busy_since = None
        return seconds

    def render(self, width: int) -> list[Line]:
        """Render the rows. Only a line of code in the streaming reply can be wider than `width`."""
        agent = self._current.agent
        lines: list[Line] = []
        if agent.state != "idle":
            lines += self._scrollback.transcript.render_in_progress(width)
        lines += render_plan_summary(agent.plan, agent.working, width)
        if activity := self._render_activity():
            lines += [[], clip(activity, width)]
        lines += [clip(line, width) for line in self._render_queue()]
        return lines

    def _render_activity(self) -> Line:
        agent = self._current.agent
        detail = self._scrollback.transcript.activity_detail
        suffix = f" · {detail}" if detail else ""
        if agent.error:
            return [(YELLOW, f"! {truncate_line(agent.error, 300)}")]
        if agent.state == "paused":
            return [(YELLOW, f"! Paused{suffix or '. A prompt resumes it.'}")]
        if self._busy_since is None:
            return []

        seconds = time.monotonic() - self._busy_since
        is_slow_action = self._actions.busy and seconds > _SPINNER_DELAY_SECONDS
        if not agent.working and not is_slow_action:
            return []

        spinner = _SPINNER_FRAMES[int(seconds / SPINNER_FRAME_SECONDS) % len(_SPINNER_FRAMES)]
        default_label = "Waiting" if self._is_service_up() else "Starting the service"
        label = _STATE_LABELS.get(agent.state, default_label)
        clock = f"{int(seconds // 60)}m {int(seconds % 60)}s".removeprefix("0m ")
        stop_hint = " · Esc stops" if agent.working else ""
        return [(CYAN, f"{spinner} "), ("", label), (DIM, f" {clock}{stop_hint}{suffix}")]

    def _render_queue(self) -> list[Line]:
        lines = []
        for prompt in self._current.agent.queue:
            if prompt.sender.startswith(process_end.SENDER_PREFIX):
                lines.append([(DIM, "  queued: the end of a background process")])
                continue
            label = "steering" if prompt.steers else prompt.sender or "queued"
            lines.append(_render_waiting_prompt(label, prompt.preview))
        lines += [_render_waiting_prompt("sending", text) for text in self._outbox.unsent]

        if len(lines) > _MAX_QUEUE_ROWS:
            kept = _MAX_QUEUE_ROWS - 1
            lines[kept:] = [[(DIM, f"  and {len(lines) - kept} more")]]
        return lines


def _render_waiting_prompt(label: str, text: str) -> Line:
    return [(DIM, f"  {truncate_line(label)}: "), ("", truncate_line(text, 300))]
