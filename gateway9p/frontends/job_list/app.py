"""`ollie jobs --watch`: runs the live list until the user leaves."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import partial

from prompt_toolkit import Application
from prompt_toolkit.filters import Condition, FilterOrBool
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from gateway9p.client import aio
from gateway9p.client.job_follower import JobFollower
from gateway9p.client.jobs import JobRow
from gateway9p.client.ninep import DisconnectedError
from gateway9p.frontends.chat.keyboard import ESCAPE, Keyboard
from gateway9p.frontends.job_list.actions import JobActions
from gateway9p.frontends.job_list.view import JobListView
from protocol.errors import OllieError

Action = Callable[[JobRow], Awaitable[str]]

_KEY_HELP = "Enter chat · a answer · d diff · m merge · x drop · s stop · q quit"
_AGE_REDRAW_SECONDS = 5
"""Only the ages need a clock. Everything else is drawn when the service says that it has changed."""


class JobList:
    """The application. It runs one action at a time."""

    def __init__(self) -> None:
        self._view = JobListView(_KEY_HELP)
        self._actions = JobActions(self._view)
        self._action_task: asyncio.Task[None] | None = None
        self._app = Application[None](
            self._view.build_layout(),
            key_bindings=self._build_key_bindings(),
            full_screen=True,
            color_depth=ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT,
            min_redraw_interval=0.02,
            refresh_interval=_AGE_REDRAW_SECONDS,
            terminal_size_polling_interval=None,
            input=Keyboard(),
            output=Vt100_Output.from_pty(sys.stdout, os.environ.get("TERM")),
        )

    async def run(self) -> None:
        """Show the list until the user leaves, or the terminal hangs up."""
        for number in (signal.SIGHUP, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._quit)
        follower = JobFollower(on_error=aio.bind_to_loop(self._show_connection_error))
        threading.Thread(target=follower.follow_jobs, args=[aio.bind_to_loop(self._show_jobs)], daemon=True).start()
        with contextlib.closing(follower), contextlib.suppress(EOFError, OSError):
            await self._app.run_async(set_exception_handler=False)

    def _build_key_bindings(self) -> KeyBindings:
        view = self._view
        bindings = KeyBindings()
        has_page = Condition(lambda: view.page is not None)
        is_asking = Condition(lambda: view.is_asking)

        def bind(keys: list[str], handler: Callable[[], None], when: FilterOrBool = True) -> None:
            for key in keys:
                bindings.add(key, filter=when)(lambda _: handler())

        bind(["<any>", "<bracketed-paste>"], lambda: None, ~is_asking)
        bind(["up"], partial(view.move, -1))
        bind(["down"], partial(view.move, 1))
        bind(["pageup"], partial(view.move, screens=-1))
        bind(["pagedown"], partial(view.move, screens=1))
        bind(["k"], partial(view.move, -1), ~is_asking)
        bind(["j"], partial(view.move, 1), ~is_asking)
        bind([" "], partial(view.move, screens=1), ~is_asking)
        bind(["home", "g"], partial(view.move, -sys.maxsize), ~is_asking)
        bind(["end", "G"], partial(view.move, sys.maxsize), ~is_asking)

        bind([ESCAPE, "c-c"], view.close_page, has_page)
        bind(["q", "enter"], view.close_page, has_page & ~is_asking)
        bind(["enter"], view.submit_answer, is_asking)

        bind(["q", "c-c", "c-d"], self._quit, ~has_page)
        actions = {
            "enter": self._actions.open_chat,
            "a": self._actions.answer,
            "d": self._actions.show_diff,
            "m": self._actions.merge,
            "x": self._actions.drop,
            "s": self._actions.stop,
        }
        for key, action in actions.items():
            bind([key], partial(self._start, action), ~has_page)
        return bindings

    def _start(self, action: Action) -> None:
        job = self._view.selected
        if job and not self._action_task:
            self._view.notice = "…"
            self._action_task = self._app.create_background_task(self._run_action(action, job))

    async def _run_action(self, action: Action, job: JobRow) -> None:
        try:
            self._view.notice = await action(job)
        except OllieError as error:
            self._view.notice = str(error)
        finally:
            self._action_task = None
            self._app.invalidate()

    def _show_jobs(self, jobs: list[JobRow]) -> None:
        self._view.set_jobs(jobs)
        self._app.invalidate()

    def _show_connection_error(self, error: OllieError) -> None:
        is_down = isinstance(error, DisconnectedError)
        self._view.connection_error = "The service is down; `ollie start` starts it." if is_down else str(error)
        self._app.invalidate()

    def _quit(self) -> None:
        if self._app.future and not self._app.future.done():
            self._app.exit()
