"""The status line under the draft: the profile, background processes, the model, the context in use and the cost."""

from collections.abc import Callable

from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.lines import CYAN, DIM, INDENT, RED, YELLOW, Line, clip
from gateway9p.frontends.chat.outbox import Outbox
from protocol.text import truncate_line


class StatusLine:
    """Renders the status, or a hint in its place while there is one."""

    def __init__(self, current: CurrentAgent, outbox: Outbox, get_hint: Callable[[], str]) -> None:
        self._current = current
        self._outbox = outbox
        self._get_hint = get_hint

    def render(self, width: int) -> Line:
        """Render the line. Fields with nothing to say are left out."""
        if hint := self._get_hint():
            return clip([(YELLOW, f"  {hint}")], width)

        agent = self._current.agent
        image_count = len(self._outbox.images)
        fields = [
            (CYAN, self._describe_profile()),
            (RED, "no sandbox" if self._current.yolo else ""),
            (YELLOW, f"{image_count} attached" if image_count else ""),
            (CYAN, f"{agent.process_count} in the background (/ps)" if agent.process_count else ""),
            (DIM, agent.remote),
            (DIM, agent.cfg.get("model") or agent.cfg.get("backend", "")),
            (DIM, agent.cfg.get("reasoningEffort", "")),
            *((DIM, text) for text in describe_usage(agent.stats)),
        ]

        line: Line = []
        for style, text in fields:
            if not text:
                continue
            if line:
                line.append((DIM, " · "))
            line.append((style, truncate_line(text)))
        return clip(INDENT + line, width)

    def _describe_profile(self) -> str:
        if self._current.planning:
            return "plan (read-only)"
        profile = self._current.agent.cfg.get("agent", "default")
        return "" if profile == "default" else profile


def describe_usage(stats: dict[str, str]) -> list[str]:
    """Describe the context in use and the cost, from an agent's `stats`, as far as they are known."""
    used = int(stats.get("ctxsz", 0))
    known_cost = float(stats.get("known_cost", 0))
    if not used and not known_cost:
        return []

    window = stats.get("window", "")
    if window.isdigit():
        context = f"{used / int(window):.0%} of {_abbreviate(int(window))}"
    else:
        context = f"{_abbreviate(used)} tokens"

    decimals = 2 if known_cost >= 0.1 or not known_cost else 4
    cost = f"${known_cost:.{decimals}f}"
    if stats["cost"] == "unknown":
        cost = f"over {cost}" if known_cost else "cost unknown"
    return [context, cost]


def _abbreviate(count: int) -> str:
    if count >= 999_500:  # From here on, three digits of thousands would round up to 1000k.
        return f"{count / 1e6:.3g}M"
    if count >= 1000:
        return f"{count / 1000:.3g}k"
    return str(count)
