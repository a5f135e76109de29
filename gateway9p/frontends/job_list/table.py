"""Lays out jobs for a terminal: a line of columns for each, and its detail on a second. No I/O.

A line is a list of spans, each a style and its text, as in the chat, whose modules are too slow to import here.
"""

import os
import time
from collections import Counter
from collections.abc import Collection

from gateway9p.client import formatting
from gateway9p.client.jobs import JobRow
from gateway9p.frontends.console import clip_text, pad_text, text_width
from protocol.text import pluralize, truncate_line

Line = list[tuple[str, str]]

STATE_STYLES = {
    "needs-you": "ansiyellow",
    "working": "ansicyan",
    "waiting": "ansicyan",
    "paused": "",
    "done": "ansigreen",
    "failed": "ansired",
    "stopped": "",
}
"""In the order in which states are counted."""
EMPTY_NOTICE = 'there are no jobs yet; start one with `ollie run -d "PROMPT"`'

_COLUMNS = "  {:9}  {:>3}  {:>5}  {:>6}  "
_COLUMNS_HEADER = _COLUMNS.format("STATE", "AGE", "FILES", "COST")
_MIN_PROJECT_WIDTH = 20
_MIN_NAME_WIDTH = 12


class JobTable:
    """The columns that suit some jobs in a terminal of some width."""

    def __init__(self, jobs: list[JobRow], width: int) -> None:
        self._width = width
        self._now = time.time()
        room = max(width - len(_COLUMNS_HEADER) - _MIN_PROJECT_WIDTH, _MIN_NAME_WIDTH)
        name_widths = [text_width(job.name) for job in jobs]
        self._name_width = max([len("NAME"), *(needed for needed in name_widths if needed <= room)])
        self._project_width = width - self._name_width - len(_COLUMNS_HEADER)

    def format_header(self) -> Line:
        """Return the line that names the columns."""
        return self._fit([("dim", "NAME".ljust(self._name_width) + _COLUMNS_HEADER + "PROJECT")])

    def format_job(self, job: JobRow) -> list[Line]:
        """Return a job's lines. A name that is too long for its column gets a line of its own, so it can be copied."""
        name = truncate_line(job.name, 200)
        lines = []
        if text_width(name) > self._name_width:
            lines.append([("bold", name)])
            name = ""

        age = formatting.format_age(self._now - job.updated)
        columns = _COLUMNS.format(job.state, age, _format_changed(job), _format_cost(job.cost))
        before, state, after = columns.partition(job.state)
        name_span = ("bold", pad_text(name, self._name_width))
        state_span = (STATE_STYLES.get(state, ""), before + state)
        lines.append([name_span, state_span, ("", after + self._format_project(job))])
        if detail := format_detail(job):
            lines.append([("" if job.state in ("needs-you", "failed") else "dim", f"  {detail[: self._width]}")])
        return [self._fit(line) for line in lines]

    def _format_project(self, job: JobRow) -> str:
        """Return the project and the branch. If there is no room for the whole path, its last part stands for it."""
        branch = f" {truncate_line(job.branch)}" if job.branch else ""
        directory = formatting.format_directory(job.remote, job.project)
        if text_width(directory + branch) > self._project_width:
            directory = formatting.format_directory(job.remote, os.path.basename(job.project))
        return directory + branch

    def _fit(self, line: Line) -> Line:
        room = self._width
        fitted = []
        for style, text in line:
            if room > 0:
                fitted.append((style, clip_text(text, room)))
            room -= text_width(text)
        return fitted


def format_detail(job: JobRow) -> str:
    """Return a job's detail as one printable line, after the number of processes that it has left running."""
    detail = truncate_line(job.detail, 1000)
    return f"({format_running(job)}) {detail}" if job.has_ended and job.running else detail


def format_running(job: JobRow) -> str:
    """Return how many background processes a job has, in words."""
    processes = "process" if job.running == 1 else "processes"
    return f"{job.running} {processes} still running"


def format_counts(states: Collection[str]) -> str:
    """Return how many jobs are in each state, such as `3 jobs: 1 needs-you, 2 done`."""
    counts = Counter(states)
    listed = ", ".join(f"{counts[state]:,} {state}" for state in STATE_STYLES if counts[state])
    return f"{pluralize(len(states), 'job')}: {listed}" if states else "no jobs"


def _format_changed(job: JobRow) -> str:
    if job.changed_incomplete:
        return f"{job.changed}+" if job.changed else "?"
    return str(job.changed)


def _format_cost(cost: float | None) -> str:
    if cost is None:
        return "?"
    if 0 < cost < 0.005:
        return "<$0.01"
    return f"${cost:.2f}" if cost < 99.995 else f"${cost:.0f}"
