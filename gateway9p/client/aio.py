"""Awaitable wrappers around the blocking 9P client.

Each request runs in a thread and on a connection of its own, so that none waits for another.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gateway9p.client import connect
from gateway9p.client.ninep import NinePClient

T = TypeVar("T")

MAX_PENDING_CALLS = 16
"""How many calls a thread may have waiting on the event loop before it blocks."""


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run a blocking function in a daemon thread, which unlike `asyncio.to_thread` never delays the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def bind_to_loop(callback: Callable[[T], object]) -> Callable[[T], None]:
    """Return a function that another thread can call to run `callback` on the current event loop.

    The thread blocks while too many calls are pending. So it cannot run far ahead of the screen, and the loop gets to
    handle keys in between.
    """
    loop = asyncio.get_running_loop()
    free_slots = threading.Semaphore(MAX_PENDING_CALLS)

    def run_callback(item: T) -> None:
        free_slots.release()
        callback(item)

    def schedule(item: T) -> None:
        free_slots.acquire()
        loop.call_soon_threadsafe(run_callback, item)

    return schedule


async def call_once(operation: Callable[[NinePClient], T], dial: Callable[[], NinePClient] = connect.connect) -> T:
    """Run an operation on a new connection, and do not retry it."""

    def run() -> T:
        with contextlib.closing(dial()) as tree:
            return operation(tree)

    return await run_in_thread(run)


async def call_retrying(operation: Callable[[NinePClient], T]) -> T:
    """Run an idempotent operation, and repeat it if the connection is lost.

    This is for what the user has asked for, so it starts the service even if that was stopped on purpose.
    """

    def run() -> T:
        with connect.ServiceConnection(redial=connect.connect) as connection:
            return connection.call_retrying(operation)

    return await run_in_thread(run)
