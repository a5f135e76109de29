"""How every front end words a call, a plan, a directory or an age."""

import json
import re

from protocol.system import paths
from protocol.text import strip_ansi, truncate_line

DIFF_LINES = 60
"""A longer diff is cut short where a turn is shown."""
SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TELLING = ("cmd", "op", "pattern", "name", "path", "url", "thought", "text", "prompt")
_MARKS = {"x": "completed", "X": "completed", "~": "in_progress", ">": "in_progress", "-": "in_progress"}


def gist(arguments: str) -> str:
    """What follows a tool's name in a call's one line."""
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return truncate_line(arguments, 160)
    telling = [given[key] for key in _TELLING if isinstance(given.get(key), str)]
    return truncate_line(" ".join(telling) or (arguments if given else ""), 160)


def steps(plan: str) -> list[tuple[str, str]]:
    """The items of a Markdown list, or else each line: pending, in_progress or completed, and the text."""
    lines = [line for line in strip_ansi(plan).splitlines() if line.strip()]
    found = (re.match(r"\s*(?:[-*+]|\d+[.)])\s+(?:\[(.)\]\s+)?(\S.*)", line) for line in lines)
    items = [(match[1], match[2]) for match in found if match] or [(" ", line) for line in lines]
    return [(_MARKS.get(mark, "pending"), text.strip()) for mark, text in items]


def directory(remote: str, cwd: str) -> str:
    if remote:
        return truncate_line(f"{remote}:{cwd}", 300)
    return truncate_line("~" + cwd.removeprefix(paths.home()) if cwd.startswith(paths.home() + "/") else cwd, 300)


def age(seconds: float) -> str:
    return next((f"{int(seconds // size)}{unit}" for unit, size in SECONDS.items() if seconds >= size), "now")
