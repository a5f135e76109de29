"""What the live list shows: the jobs, one of which is selected, or else a page of text on top of them."""

import asyncio
import functools
from collections.abc import Callable

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput

from gateway9p.client.jobs import JobRow
from gateway9p.frontends.chat.lines import BOLD, BOLD_CYAN, DIM, YELLOW, Line, clip, format_notice
from gateway9p.frontends.chat.screen import to_fragments
from gateway9p.frontends.job_list.table import EMPTY_NOTICE, JobTable, format_counts

Renderer = Callable[[int], list[Line]]
"""Lays out a page's text for a width."""

_PAGE_KEYS = "↑↓ PgUp PgDn scroll · q back"
_READ_ON = "There is more below: ↓ or PgDn shows it."


class Page:
    """A text that can be scrolled. If it has a question, an answer is typed below it."""

    def __init__(self, title: str, render: Renderer, question: str) -> None:
        self.title = title
        self.render = functools.lru_cache(1)(render)
        self.question = question
        self.top = 0
        self.was_read_to_end = False
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        """Done when the page is closed."""


class JobListView:
    """The state of the screen. The selection follows its job when the list changes order."""

    def __init__(self, key_help: str) -> None:
        self._key_help = key_help
        self._jobs: list[JobRow] | None = None
        self._index = 0
        self._top = 0
        self._body_height = 1
        self._input = Buffer(multiline=False)
        self.page: Page | None = None
        self.notice = ""
        """What came of the last key."""
        self.connection_error = ""

    @property
    def selected(self) -> JobRow | None:
        """The job that keys apply to."""
        return self._jobs[self._index] if self._jobs else None

    @property
    def is_asking(self) -> bool:
        """Whether keys go to the line on which an answer is typed."""
        return bool(self.page and self.page.question)

    def build_layout(self) -> Layout:
        """Return the windows. The line for answers always has the focus, and is shown only with a question."""
        text = Window(FormattedTextControl(lambda: to_fragments(self._render())[:-1]))
        answer = Window(BufferControl(self._input, input_processors=[BeforeInput("> ")]), height=1)
        return Layout(HSplit([text, ConditionalContainer(answer, Condition(lambda: self.is_asking))]), answer)

    def set_jobs(self, jobs: list[JobRow]) -> None:
        """Show another list."""
        ids = [job.id for job in jobs]
        selected = self.selected
        self._index = ids.index(selected.id) if selected and selected.id in ids else self._index
        self._index = _clamp(self._index, len(jobs) - 1)
        self._jobs = jobs
        self.connection_error = ""

    def move(self, steps: int = 0, screens: int = 0) -> None:
        """Scroll the page, or else move the selection."""
        self.notice = ""
        if self.page:
            self.page.top += steps + screens * self._body_height
        elif self._jobs:
            self._index = _clamp(self._index + steps + screens * max(self._body_height // 2, 1), len(self._jobs) - 1)

    async def show_page(self, title: str, render: Renderer, question: str = "") -> str | None:
        """Show a page until it is closed. Return the answer to its question, or None if the user gave none."""
        self.page = Page(title, render, question)
        self.notice = ""
        self._input.reset()
        get_app().invalidate()
        try:
            return await self.page.answer
        finally:
            self.page = None

    def close_page(self) -> None:
        """Close the page with no answer."""
        if self.page and not self.page.answer.done():
            self.page.answer.set_result(None)

    def withdraw_page(self, notice: str) -> None:
        """Put a notice in place of the page's text. It is not closed, or what is being typed would act on the list."""
        if self.page:
            self.page.render = functools.lru_cache(1)(lambda width: format_notice(notice, width, YELLOW, ""))
            self.page.question = "It takes no answer now."
            get_app().invalidate()

    def submit_answer(self) -> None:
        """Close the page with what was typed. Nothing counts until the end of the page has been on the screen."""
        page = self.page
        if page and page.was_read_to_end and self._input.text.strip() and not page.answer.done():
            page.answer.set_result(self._input.text.strip())

    def _render(self) -> list[Line]:
        size = get_app().output.get_size()
        width = size.columns - 1
        if self.page:
            return self._render_page(self.page, width, size.rows - self.is_asking)
        return self._render_list(width, size.rows)

    def _render_page(self, page: Page, width: int, height: int) -> list[Line]:
        footer = [[(DIM, _PAGE_KEYS)]]
        if page.question:
            footer = format_notice(f"{page.question} Esc goes back.", width, YELLOW, "")
        self._body_height = max(height - len(footer) - 2, 1)
        lines = page.render(width)
        page.top = _clamp(page.top, len(lines) - self._body_height)
        end = min(page.top + self._body_height, len(lines))
        page.was_read_to_end |= end == len(lines)

        position = f"  {page.top + 1:,}-{end:,} of {len(lines):,}" if len(lines) > self._body_height else ""
        title = clip([(BOLD, page.title), (DIM, position)], width)
        hint = _READ_ON if page.question and not page.was_read_to_end else ""
        return [title, *self._fill(lines[page.top : end]), [(BOLD, hint)], *footer]

    def _render_list(self, width: int, height: int) -> list[Line]:
        counts = format_counts([job.state for job in self._jobs]) if self._jobs else ""
        message = self.connection_error or self.notice
        status = format_notice(message, width, YELLOW, "")  # Even an empty one takes a line, so the list stays put.
        footer = [*status, clip([("", counts)], width), *format_notice(self._key_help, width, DIM, "")]
        self._body_height = max(height - len(footer) - 1, 1)
        if not self._jobs:
            notice = [] if self._jobs is None else format_notice(EMPTY_NOTICE, width)
            return [[], *self._fill(notice), *footer]

        table = JobTable(self._jobs, width - 2)
        return [[("", "  "), *table.format_header()], *self._fill(self._render_jobs(table, self._jobs)), *footer]

    def _render_jobs(self, table: JobTable, jobs: list[JobRow]) -> list[Line]:
        """Render the jobs that fit, scrolled no further than is needed to show the whole of the selected one."""
        last_full_screen = len(jobs) - self._body_height // 2
        self._top = _clamp(max(self._top, self._index - self._body_height), min(self._index, last_full_screen))
        rendered = [table.format_job(job) for job in jobs[self._top : self._index + self._body_height]]
        while self._top < self._index and sum(map(len, rendered[: self._index - self._top + 1])) > self._body_height:
            self._top += 1
            del rendered[0]

        lines = []
        for index, job_lines in enumerate(rendered, start=self._top):
            for number, line in enumerate(job_lines):
                marker = "▸ " if (index, number) == (self._index, 0) else "  "
                lines.append([(BOLD_CYAN, marker), *line])
        return lines

    def _fill(self, lines: list[Line]) -> list[Line]:
        """Cut or pad lines to the height between the title and the footer."""
        blank: Line = []
        return (lines + [blank] * self._body_height)[: self._body_height]


def _clamp(value: int, highest: int) -> int:
    return max(min(value, highest), 0)
