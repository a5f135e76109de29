"""A file lock between processes, which can be waited for without blocking the event loop."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator

_POLL_SECONDS = 0.05


@contextlib.asynccontextmanager
async def file_lock(path: str) -> AsyncIterator[None]:
    """Hold an exclusive lock on a directory, or on a file that is created if need be.

    The kernel releases the lock if the process dies.
    """
    flags = os.O_RDONLY if os.path.isdir(path) else os.O_CREAT | os.O_RDWR
    fd = os.open(path, flags, 0o600)
    try:
        while not _try_lock(fd):
            await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(fd)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
