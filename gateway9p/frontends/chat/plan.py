"""Renders the agent's plan as a checklist."""

from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, GREEN, Line, clip
from protocol.text import truncate_line

PlanStep = tuple[str, str]
"""A step's state and its text."""

_SUMMARY_STEPS = 5
_MAX_STEP_CHARACTERS = 300
_MARKERS = {"completed": (GREEN, "  ✓ "), "in_progress": (CYAN, "  ▸ "), "pending": (DIM, "  □ ")}
_TEXT_STYLES = {"completed": DIM, "in_progress": BOLD, "pending": ""}


def render_plan(steps: list[PlanStep]) -> list[Line]:
    """Render every step."""
    return [_render_heading(steps), *map(_render_step, steps)]


def render_plan_summary(steps: list[PlanStep], working: bool, width: int) -> list[Line]:
    """Render the steps around the current one while the agent works, or else one line. A finished plan has none."""
    current = _find_current_step(steps)
    if current is None:
        return []

    heading = _render_heading(steps)
    if not working:
        _, text = steps[current]
        return [[], clip([*heading, (DIM, f" · next: {truncate_line(text, _MAX_STEP_CHARACTERS)}")], width)]

    first = max(min(current - 1, len(steps) - _SUMMARY_STEPS), 0)
    lines = [heading, *map(_render_step, steps[first : first + _SUMMARY_STEPS])]
    return [[], *(clip(line, width) for line in lines)]


def _find_current_step(steps: list[PlanStep]) -> int | None:
    states = [state for state, _ in steps]
    for state in ("in_progress", "pending"):
        if state in states:
            return states.index(state)
    return None


def _render_heading(steps: list[PlanStep]) -> Line:
    completed = sum(state == "completed" for state, _ in steps)
    return [(BOLD, "  Plan"), (DIM, f" {completed} of {len(steps)}")]


def _render_step(step: PlanStep) -> Line:
    state, text = step
    return [_MARKERS[state], (_TEXT_STYLES[state], truncate_line(text, _MAX_STEP_CHARACTERS))]
