"""Plain-text wording of tool calls, plans, directories and ages, so that all front ends show them alike."""

import json
import re

from protocol.system import paths
from protocol.text import strip_ansi, truncate_line

DIFF_LINES = 60
"""How many lines of a diff a front end shows as part of a turn."""
CHECK_SENDER = "check"
"""The `from` of the commands and the prompts that a job's check sends."""
STOPPED_NOTICE = "stopped"
"""The whole content of the block that ends a stopped turn. A front end may report a stop in its own way."""
SECONDS_PER_UNIT = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
"""The units of an age, largest first."""

_SUMMARY_ARGUMENTS = ("cmd", "op", "pattern", "name", "path", "url", "thought", "text", "prompt", "question", "data")
"""The arguments that say most about a tool call, in the order in which they are shown."""
_SUMMARY_WIDTH = 160
_DIRECTORY_WIDTH = 300
_LIST_ITEM = r"\s*(?:[-*+]|\d+[.)])\s+(?:\[(?P<checkbox>.)\]\s+)?(?P<text>\S.*)"
_CHECKBOX_STATUS = {"x": "completed", "X": "completed", "~": "in_progress", ">": "in_progress", "-": "in_progress"}


def summarize_arguments(arguments: str) -> str:
    """Summarize a tool call's JSON arguments in one line, to follow the tool's name."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        return truncate_line(arguments, _SUMMARY_WIDTH)
    if not parsed:
        return ""
    values = [parsed[key] for key in _SUMMARY_ARGUMENTS if isinstance(parsed.get(key), str)]
    return truncate_line(" ".join(values) or arguments, _SUMMARY_WIDTH)


def parse_plan(plan: str) -> list[tuple[str, str]]:
    """Return a plan's steps as (status, text), where the status is `pending`, `in_progress` or `completed`.

    The steps are the items of its Markdown list. If it has no list, each line is a pending step.
    """
    lines = [line for line in strip_ansi(plan).splitlines() if line.strip()]
    matches = (re.match(_LIST_ITEM, line) for line in lines)
    items = [match for match in matches if match]
    if not items:
        return [("pending", line.strip()) for line in lines]
    return [(_CHECKBOX_STATUS.get(item["checkbox"], "pending"), item["text"].strip()) for item in items]


def format_directory(remote: str, cwd: str) -> str:
    """Return a working directory for display: `host:path` if it is remote, and otherwise with `~` for the home."""
    if remote:
        cwd = f"{remote}:{cwd}"
    elif cwd.startswith(paths.home() + "/"):
        cwd = "~" + cwd.removeprefix(paths.home())
    return truncate_line(cwd, _DIRECTORY_WIDTH)


def format_age(seconds: float) -> str:
    """Return an age in its largest whole unit, such as `3d`, or `now` if it is under a second."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= unit_seconds:
            return f"{int(seconds // unit_seconds)}{unit}"
    return "now"
