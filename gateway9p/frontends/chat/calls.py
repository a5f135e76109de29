"""Renders tool calls and the ends of background processes as lines. There is no I/O here."""

import re
from typing import NamedTuple

from gateway9p.client import process_end
from gateway9p.client.follow import BlockDict
from gateway9p.client.formatting import DIFF_LINES
from gateway9p.client.process_end import ProcessEnd
from gateway9p.frontends.chat.highlight import highlight_diff
from gateway9p.frontends.chat.lines import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    RED,
    Line,
    Span,
    clip,
    hang,
    indent,
    line_width,
    sanitize,
    wrap,
)
from protocol.text import pluralize, truncate_line

_RUNNING = (DIM, "○ ")
_SUCCEEDED = (GREEN, "● ")
_FAILED = (RED, "✗ ")
_GUTTER = (DIM, "  │ ")

_REASON_ROWS = 4
_MAX_LINE_CHARACTERS = 1000
_COMMAND_TOOLS = ("shell", "process")
"""These print a command's output, which ends with the reason for a failure. Other tools start with theirs."""
_NOTE = re.compile(r"\[(?P<gist>[A-Za-z]+ [^.;\]]++).*\]")
"""A line that the tool host adds after a tool's output."""


class CallTitle(NamedTuple):
    """A tool's name, and a summary of the call's arguments."""

    name: str
    summary: str = ""

    def render(self, marker: Span) -> Line:
        """Render the title as one line, which may be too wide."""
        return [marker, (BOLD, truncate_line(self.name, 40)), ("", f" {sanitize(self.summary)}".rstrip())]


def render_running_call(title: CallTitle, width: int) -> Line:
    """Render a call that has no result yet."""
    return clip(title.render(_RUNNING), width)


def render_output_tail(output: str, rows: int, width: int) -> list[Line]:
    """Render the last lines of a command's output, to stand under its title."""
    lines = [line for line in sanitize(output).split("\n") if line.strip()]
    return [clip([_GUTTER, (DIM, line[:_MAX_LINE_CHARACTERS])], width) for line in lines[-rows:]]


def render_finished_call(title: CallTitle, result: BlockDict, width: int) -> list[Line]:
    """Render a call as one line with a summary of its result. An edit has its diff below, and a failure its reason."""
    text = sanitize(result["content"]).strip("\n")
    if result.get("isError"):
        return _render_failure(title, text, width)

    line = title.render(_SUCCEEDED)
    if result.get("format") == "diff" and "\n@@" in text:
        hunks = re.sub(r"\A--- .*\n\+\+\+ .*\n", "", text)
        return [clip(line, width), *indent(_keep_first(highlight_diff(hunks), DIFF_LINES))]
    if text.startswith(f"id={result['call']}\n"):
        return [_join(line, (DIM, "in the background"), width)]
    return [_join(line, (DIM, _summarize_output(text)), width)]


def render_process_end(end: ProcessEnd, width: int) -> list[Line]:
    """Render the end of a background process as one line. A failure has the end of its output below."""
    output, _ = _split_notes(sanitize(end.output).strip("\n"))
    status = process_end.describe_status(end.status, end.exit_code)
    title = CallTitle("background", truncate_line(end.command, 300))
    if end.failed:
        line = _join(title.render(_FAILED), (RED, status), width)
        return [line, *render_output_tail(output, _REASON_ROWS, width)]
    summary = f"{status} · {_summarize_output(output)}" if output else status
    return [_join(title.render(_SUCCEEDED), (DIM, summary), width)]


def render_full_call(call: BlockDict, result: BlockDict, width: int) -> list[Line]:
    """Render a call's arguments and its result, with nothing left out."""
    title = wrap([(BOLD, sanitize(call["name"])), (DIM, " " + sanitize(call["content"]))], width - 2)
    end = process_end.parse(result)
    text = sanitize(end.output if end else result["content"]).rstrip("\n")
    if result.get("format") == "diff":
        output = highlight_diff(text)
    else:
        output = [[("", line)] for line in text.split("\n")]
    return hang((CYAN, "▾ "), title + output)


def _render_failure(title: CallTitle, text: str, width: int) -> list[Line]:
    output, notes = _split_notes(text)
    if title.name in _COMMAND_TOOLS and notes:
        reason = render_output_tail(output, _REASON_ROWS, width)
    else:
        start = output[:_MAX_LINE_CHARACTERS]
        rows = wrap([(RED, start)], width - 4) if start else []
        reason = [[_GUTTER, *row] for row in rows[:_REASON_ROWS]]
        if rows[_REASON_ROWS:]:
            reason.append([_GUTTER, (DIM, "… (Ctrl-O)")])
        if reason:  # Such a tool's exit code adds nothing to its own words.
            notes = [note for note in notes if note != "exit code 1"]
    return [_join(title.render(_FAILED), (RED, " · ".join(notes)), width), *reason]


def _split_notes(text: str) -> tuple[str, list[str]]:
    """Return a tool's own output, and the gist of each note that follows it, such as `exit code 3`."""
    notes: list[str] = []
    while True:
        earlier, _, last = text.rpartition("\n")
        note = _NOTE.fullmatch(last)
        if not note:
            return text, notes
        notes.insert(0, note["gist"])
        text = earlier


def _summarize_output(text: str) -> str:
    """Return an output's only line, or else its length."""
    return pluralize(text.count("\n") + 1, "line") if "\n" in text else truncate_line(text)


def _join(title: Line, summary: Span, width: int) -> Line:
    """Put a summary after a title. If they do not both fit, the summary keeps up to half of the width."""
    style, text = summary
    ending = clip([(style, f" · {text}")], max(width - line_width(title), width // 2)) if text else []
    return clip(title, width - line_width(ending)) + ending


def _keep_first(lines: list[Line], count: int) -> list[Line]:
    if len(lines) <= count + 1:
        return lines
    return [*lines[:count], [(DIM, f"… {len(lines) - count} more lines (Ctrl-O)")]]
