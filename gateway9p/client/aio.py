"""The blocking 9P client, made awaitable. Each request has its own connection, so none waits for another."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gateway9p.client import connect
from gateway9p.client.ninep import NinePClient

T = TypeVar("T")
AHEAD = 16


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike asyncio's own, this thread does not hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def on_loop(work: Callable[[T], object]) -> Callable[[T], None]:
    """For such a thread to call. It cannot run far ahead of the screen, and keys are taken in between."""
    loop, room = asyncio.get_running_loop(), threading.Semaphore(AHEAD)

    def do(item: T) -> None:
        room.release()
        work(item)

    def call(item: T) -> None:
        room.acquire()
        loop.call_soon_threadsafe(do, item)

    return call


async def ask(step: Callable[[NinePClient], T], dial: Callable[[], NinePClient] = connect.connect) -> T:
    """Once only."""

    def work() -> T:
        with contextlib.closing(dial()) as tree:
            return step(tree)

    return await in_thread(work)


async def persist(step: Callable[[NinePClient], T]) -> T:
    """For a step that can be repeated without harm. What was typed starts a service that was stopped."""

    def work() -> T:
        with connect.ServiceConnection(redial=connect.connect) as own:
            return own.persist(step)

    return await in_thread(work)
