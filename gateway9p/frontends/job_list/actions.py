"""What the keys of the live list do to a job. Each returns a notice for the status line, or raises OllieError."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from prompt_toolkit.application import in_terminal

from gateway9p.client import aio
from gateway9p.client.jobs import JobRow
from gateway9p.client.ninep import NinePClient
from gateway9p.client.questions import QuestionRow, list_questions
from gateway9p.client.refs import YES_ANSWERS, BypassRow, format_bypass_answer
from gateway9p.frontends.chat.approval import render_command
from gateway9p.frontends.chat.highlight import highlight_diff
from gateway9p.frontends.chat.lines import Line, fold, format_notice, line_width
from gateway9p.frontends.job_list.table import format_detail
from gateway9p.frontends.job_list.view import JobListView
from protocol.errors import OllieError
from protocol.questions import describe_answers, format_options
from protocol.text import escape_controls, replace_surrogates, truncate_line

_MAX_DIFF_CHARS = 2 << 20

_POLL_SECONDS = 0.5


class JobActions:
    """The actions, which ask their questions on the list's screen."""

    def __init__(self, view: JobListView) -> None:
        self._view = view
        self._program = os.path.abspath(sys.argv[0])

    async def open_chat(self, job: JobRow) -> str:
        """Give the terminal to the job's chat, until the user leaves that."""
        cwd = job.project if not job.remote and os.path.isdir(job.project) else None

        def run() -> None:
            if subprocess.call([self._program, "chat", "--session", job.id], cwd=cwd):
                print("Press Enter to go back to the list.", flush=True)  # The list would cover the error.
                sys.stdin.readline()

        async with in_terminal():
            await aio.run_in_thread(run)
        return ""

    async def answer(self, job: JobRow) -> str:
        """Put the job's oldest request to the user. If it has none, show the whole of what it said last."""
        if requests := await aio.call_retrying(job.ref.list_bypasses):
            return await self._answer_bypass(job, requests[0])
        if questions := await aio.call_retrying(lambda tree: list_questions(tree, job.ref)):
            return await self._answer_question(job, questions[0])

        text = format_detail(job)
        if job.state == "done":
            text = await aio.call_retrying(lambda tree: job.ref.read_value(tree, "answer"))
        await self._view.show_page(f"{job.name}: {job.state}", partial(_render_text, text))
        return ""

    async def show_diff(self, job: JobRow) -> str:
        """Show all that the job has changed."""
        patch = await aio.call_retrying(lambda tree: job.ref.control(tree, "diff"))
        if not patch.strip():
            return f"{job.name} has changed nothing"
        is_cut = len(patch) > _MAX_DIFF_CHARS
        ending = f"This is only the start; `ollie diff {job.name}` prints all of it." if is_cut else ""

        def render(width: int) -> list[Line]:
            return [*_render_patch(patch[:_MAX_DIFF_CHARS], width), *_render_text(ending, width)]

        await self._view.show_page(f"What {job.name} has changed", render)
        return ""

    async def merge(self, job: JobRow) -> str:
        """Merge the job's work, once the user has confirmed that."""
        choices = "y and Enter merges it into your current branch. `resolve` also hands a conflict back to the job."
        answer = await self._confirm(f"Merge {job.name}?", job, choices)
        if answer in YES_ANSWERS:
            return await self._control(job, "merge")
        return await self._control(job, "merge resolve") if answer == "resolve" else ""

    async def drop(self, job: JobRow) -> str:
        """Delete the job, once the user has confirmed that."""
        choices = "y and Enter deletes it, unless it has unmerged work. `force` deletes that too."
        answer = await self._confirm(f"Drop {job.name}, with its conversation?", job, choices)
        if answer in YES_ANSWERS:
            return await self._control(job, "drop")
        return await self._control(job, "drop force") if answer == "force" else ""

    async def stop(self, job: JobRow) -> str:
        """Stop the job's work, once the user has confirmed that."""
        if job.has_ended:
            return f"{job.name} is not at work"
        answer = await self._confirm(f"Stop {job.name}?", job, "y and Enter stops it.")
        return await self._control(job, "stop") if answer in YES_ANSWERS else ""

    async def _answer_bypass(self, job: JobRow, request: BypassRow) -> str:
        def render(width: int) -> list[Line]:
            return [*_render_text(f"In {request.cwd}:", width), *render_command(request.command, width)]

        choices = "y and Enter approves. n, or a reason for the model, denies."
        answer = await self._view.show_page(f"{job.name} asks to run this outside the sandbox", render, choices)
        if not answer:
            return ""
        line = format_bypass_answer(request.id, replace_surrogates(answer))
        await aio.call_once(lambda tree: tree.write("bypass/resolve", line + "\n"))
        return f"{job.name}: {'approved' if answer.lower() in YES_ANSWERS else 'denied'}"

    async def _answer_question(self, job: JobRow, question: QuestionRow) -> str:
        text = "\n".join([question.text, "", *format_options(question.options)])
        choices = f"Type {describe_answers(question.options)}."
        with self._watch(question):
            answer = await self._view.show_page(f"{job.name} asks", partial(_render_text, text), choices)
        if not answer:
            return ""
        given = await aio.call_once(lambda tree: question.answer(tree, answer))
        return f"{job.name}: answered {truncate_line(given)}"

    @contextlib.contextmanager
    def _watch(self, question: QuestionRow) -> Iterator[None]:
        """Withdraw the page that the block shows if its question stops waiting."""

        async def watch() -> None:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                with contextlib.suppress(OllieError):
                    pending = await aio.call_once(lambda tree: list_questions(tree, question.asker), NinePClient)
                    if all(each.id != question.id for each in pending):
                        self._view.withdraw_page("This has been answered elsewhere, or its turn has ended.")
                        return

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()

    async def _confirm(self, title: str, job: JobRow, choices: str) -> str:
        summary = partial(_render_text, f"{job.state}: {format_detail(job)}")
        answer = await self._view.show_page(title, summary, choices)
        return (answer or "").lower()

    async def _control(self, job: JobRow, line: str) -> str:
        """Run a ctl verb of the job. An error, or an answer of several lines, is shown as a page."""
        self._view.notice = f"{job.name}: {line}…"
        try:
            report = (await aio.call_once(lambda tree: job.ref.control(tree, line))).strip()
        except OllieError as error:
            await self._view.show_page(f"{job.name}: {line} failed", partial(_render_text, str(error)))
            return ""
        if "\n" not in report:
            return report
        await self._view.show_page(f"{job.name}: {line}", partial(_render_text, report))
        return ""


def _render_text(text: str, width: int) -> list[Line]:
    return format_notice(text, width, style="", marker="") if text else []


def _render_patch(patch: str, width: int) -> list[Line]:
    """Render every character of a patch, since a reviewer must see the invisible ones too."""
    rows: list[Line] = []
    for line in highlight_diff(escape_controls(patch.replace("\r\n", "\n").expandtabs(4))):
        rows += fold(line, width) if line_width(line) > width else [line]
    return rows
