"""Runs the chat's work in the background, so that no key ever waits for the service."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine

from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.errors import OllieError
from protocol.text import truncate_line

Action = Callable[[], Awaitable[object]]


class ChatTasks(asyncio.TaskGroup):
    """The task group that owns all of the chat's tasks, and can cancel them when the user leaves."""

    def __init__(self) -> None:
        super().__init__()
        self._spawned: set[asyncio.Task[None]] = set()

    def spawn(self, coroutine: Coroutine[object, object, None]) -> asyncio.Task[None]:
        """Start a task that `cancel_all` will cancel."""
        task = self.create_task(coroutine)
        self._spawned.add(task)
        task.add_done_callback(self._spawned.discard)
        return task

    def cancel_all(self) -> None:
        """Cancel every spawned task that is still running."""
        for task in self._spawned:
            task.cancel()


class ActionQueue:
    """Runs the user's prompts and commands one at a time, in the order typed, and prints their errors."""

    def __init__(self, tasks: ChatTasks, scrollback: Scrollback, on_change: Callable[[], None]) -> None:
        self._tasks = tasks
        self._scrollback = scrollback
        self._on_change = on_change
        self._actions: asyncio.Queue[Action] = asyncio.Queue()
        self._cancellable: asyncio.Task[None] | None = None
        self.busy = False

    async def run(self) -> None:
        """Run the queued actions, until cancelled."""
        while True:
            action = await self._actions.get()
            self.busy = True
            self._on_change()
            await self.attempt(action)
            self.busy = False
            self._on_change()

    def add(self, action: Action) -> None:
        """Queue an action."""
        self._actions.put_nowait(action)

    def add_cancellable(self, action: Action, name: str) -> None:
        """Queue an action that the user may stop waiting for."""

        async def run_as_task() -> None:
            task = self.start_now(action)
            self._cancellable = task
            await asyncio.wait([task])
            if task.cancelled():
                self._scrollback.print_notice(
                    f"No longer waiting for {truncate_line(name, 40)}. The service may still finish it."
                )

        self.add(run_as_task)

    def cancel_running(self) -> bool:
        """Cancel the running action if it is cancellable, and return whether it was."""
        return self._cancellable is not None and self._cancellable.cancel()

    def start_now(self, action: Action) -> asyncio.Task[None]:
        """Start an action that must not wait for those in the queue."""
        return self._tasks.spawn(self.attempt(action))

    async def attempt(self, action: Action) -> None:
        """Run an action, and print its error if it fails."""
        try:
            await action()
        except (OllieError, OSError) as error:
            self._scrollback.print_error(error)
