"""The `<environment>` element, which tells a model where it is. No I/O.

Its first lines are what the agent knows by itself. The element is given again when one of those changes, or when it
has left the context. The rest is a survey of that moment, which the model's own work soon outdates.
"""

import json
import re
import time
from collections.abc import Sequence
from typing import Literal

from actors.backends.types import Message, UserMessage
from protocol.messages.instructions import Listing, Survey
from protocol.text import escape_xml, truncate_line

BypassChance = Literal["yolo", "read-only", "owner", "policy", "nobody"]
"""Who can let a call out of the sandbox, or why that does not arise."""

_START = "<environment>\n"
_END = "</environment>"
_SANDBOX_LINES: dict[BypassChance, str] = {
    "yolo": "off, so `bypass` is not needed",
    "read-only": "read-only; `bypass` is always denied",
    "owner": "on; the user can grant a `bypass`",
    "policy": "on; nobody is there, so `bypass` is denied unless the user's policy allows the command",
    "nobody": "on; nobody is there, so `bypass` is denied",
}
_PLAIN_NAME = re.compile(r"[\w./@+=~#\[\]()-]+")
_MAX_NAME_CHARS = 120
# The room for each list of names, which grows with the window.
_LIST_BYTES_PER_TOKEN = 0.005
_MIN_LIST_BYTES = 120
_MAX_LIST_BYTES = 300


def format_directory(cwd: str) -> str:
    """Return the element's first line."""
    return f"Working directory: {_quote(cwd)}\n"


def format_heading(cwd: str, bypass: BypassChance) -> str:
    """Return the lines whose change is worth a new element."""
    return f"{format_directory(cwd)}Date: {time.strftime('%Y-%m-%d')}\nSandbox: {_SANDBOX_LINES[bypass]}\n"


def find_last(messages: Sequence[Message]) -> str:
    """Return the last element in the `<context>` that leads one of these messages, or ""."""
    for message in reversed(messages):
        if isinstance(message, UserMessage) and message.text.startswith("<context>\n"):
            context = message.text[: message.text.find("\n</context>")]
            _, found, rest = context.partition(_START)
            if found:
                return _START + rest.partition(_END)[0] + _END
    return ""


def is_given(first_lines: str, messages: Sequence[Message]) -> bool:
    """Return whether the last element in the messages starts with these lines."""
    return find_last(messages).startswith(_START + first_lines)


def format_element(heading: str, survey: Survey, window: int) -> str:
    """Return the element. Its lists are cut to suit a window of that many tokens."""
    room = min(max(int(window * _LIST_BYTES_PER_TOKEN), _MIN_LIST_BYTES), _MAX_LIST_BYTES)
    lines = []
    if survey.system:
        lines.append(f"System: {escape_xml(truncate_line(survey.system, 60))}")
    if survey.branch:
        branch = "none (detached HEAD)" if survey.branch == "HEAD" else _quote(_shorten(survey.branch))
        lines.append(f"Git branch: {branch}")
    if survey.changes:
        changes = [_format_change(change) for change in survey.changes.first]
        lines.append(f"Uncommitted: {_format_list(changes, survey.changes, room)}")
    elif survey.branch:
        lines.append("Uncommitted: not known; run `git status`")
    if survey.entries:
        names = [_quote(_shorten(name)) for name in survey.entries.first]
        lines.append(f"Files: {_format_list(names, survey.entries, room)}")
    body = "".join(f"{line}\n" for line in lines)
    return f"{_START}{heading}{body}{_END}"


def _format_change(change: str) -> str:
    status, _, path = change.partition(" ")
    return f"{escape_xml(truncate_line(status, 2))} {_quote(_shorten(path))}"


def _format_list(items: list[str], listing: Listing, room: int) -> str:
    """Join as many items as fit in `room` bytes, and say how many are left out."""
    shown = []
    for item in items:
        size = len(item.encode()) + len(", ")
        if size <= room:
            shown.append(item)
            room -= size
    if rest := listing.total - len(shown):
        shown.append(f"and {rest:,}{'' if listing.is_total_exact else '+'} more")
    return ", ".join(shown) or "none"


def _shorten(name: str) -> str:
    return name if len(name) <= _MAX_NAME_CHARS else name[: _MAX_NAME_CHARS - 1] + "…"


def _quote(name: str) -> str:
    """Return a name as it is if it is plain, or else as a JSON string, which can neither end a line nor close a tag."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable()).replace("<", "\\u003c")
