"""Small functions that the handlers of several files use."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from protocol.errors import OllieError
from protocol.text import MAX_PROMPT_BYTES

T = TypeVar("T")


def ensure_newline(text: str) -> str:
    """Return `text` with a newline at its end, unless it has one."""
    return text if text.endswith("\n") else text + "\n"


def new_request_id() -> str:
    """Return a random id, by which an actor tells a request that is sent again from a new one."""
    return os.urandom(8).hex()


def validate_prompt(text: str) -> str:
    """Return `text`, or raise if it is blank or too long for a prompt."""
    if not text or text.isspace():
        raise OllieError("invalid prompt: it is empty")
    if len(text) > MAX_PROMPT_BYTES:
        raise OllieError(f"Argument list too long: a prompt holds at most {MAX_PROMPT_BYTES >> 20} MiB; send less")
    return text


def start_detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that runs on when the read that needs it is flushed. Its result or error waits for the next read."""
    task = asyncio.create_task(work)
    task.add_done_callback(_mark_error_retrieved)
    return task


async def wait_detached(task: asyncio.Task[T]) -> T:
    """Return a task's result, without cancelling the task if the caller is cancelled.

    `asyncio.shield` does the same, but logs an error that nobody waited for.
    """
    if not task.done():
        await asyncio.wait([task])
    return task.result()


def _mark_error_retrieved(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the task's error, which no read may ever ask for."""
    if not task.cancelled():
        task.exception()
