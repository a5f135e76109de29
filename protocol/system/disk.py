"""Durable writes: a crash leaves a file with its old contents or its new ones, never a mixture.

On a full disk they take their space from the reserve.
"""

import contextlib
import functools
import os
from collections.abc import Iterable

from protocol.errors import OllieError
from protocol.system import reserve


class DiskError(OllieError):
    """A file could not be written, usually because its disk is full or read-only."""

    def __init__(self, path: str, error: OSError) -> None:
        remedy = "make room on that disk or make it writable, then try again"
        if isinstance(error, FileNotFoundError):
            remedy = "its directory has been deleted or moved"
        super().__init__(f"cannot write {path}: {error.strerror}; {remedy}")


def write_atomic(path: str, data: bytes, mode: int = 0o600) -> None:
    """Replace a file's contents, wholly or not at all, and return when they are on disk."""
    temp_path = f"{path}.{os.getpid()}.new"
    write_temp(temp_path, [data], mode, final_path=path)
    commit_temp(temp_path, path)


def write_temp(temp_path: str, chunks: Iterable[bytes], mode: int = 0o600, final_path: str = "") -> None:
    """Write and sync a temporary file, or remove it on failure. An error names `final_path`, if that is given."""
    try:
        create = functools.partial(os.open, temp_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        with open(reserve.retry_when_full(create, temp_path), "wb", buffering=0) as file:
            offset = 0
            for chunk in chunks:
                write_at(file.fileno(), temp_path, chunk, offset)
                offset += len(chunk)
            os.fdatasync(file.fileno())
    except OSError as error:
        discard_temp(temp_path)
        raise DiskError(final_path or temp_path, error) from None


def write_at(fd: int, path: str, data: bytes, offset: int, urgent: bool = False) -> None:
    """Write all of `data` to the open file `path`, or raise OSError. An `urgent` write may use up the reserve."""

    def write() -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(fd, memoryview(data)[written:], offset + written)

    reserve.retry_when_full(write, path, needed=len(data), urgent=urgent)


def commit_temp(temp_path: str, path: str) -> None:
    """Rename a temporary file into place and sync its directory, or remove it on failure."""
    try:
        reserve.retry_when_full(lambda: os.replace(temp_path, path), path)
        fsync(os.path.dirname(path))
    except OSError as error:
        discard_temp(temp_path)
        raise DiskError(path, error) from None


def discard_temp(temp_path: str) -> None:
    """Remove a temporary file, if it is there."""
    with contextlib.suppress(OSError):
        os.unlink(temp_path)


def fsync(path: str) -> None:
    """Sync a file or a directory by its path."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
