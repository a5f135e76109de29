"""Writes that a crash cannot leave half done."""

import contextlib
import os
from collections.abc import Iterable

from protocol.errors import OllieError


class DiskError(OllieError):
    def __init__(self, path: str, error: OSError) -> None:
        super().__init__(
            f"cannot write {path}: {error.strerror}; make room on that disk or make it writable, then try again"
        )


def write_atomic(path: str, data: bytes, mode: int = 0o600) -> None:
    """Give a file new contents, wholly or not at all, and return when they are on disk."""
    draft = f"{path}.{os.getpid()}.new"
    write_temp(draft, [data], mode, path)
    commit_temp(draft, path)


def write_temp(draft: str, pieces: Iterable[bytes], mode: int = 0o600, meant_for: str = "") -> None:
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fdatasync(file.fileno())
    except OSError as error:
        discard_temp(draft)
        raise DiskError(meant_for or draft, error) from None


def commit_temp(draft: str, path: str) -> None:
    try:
        os.replace(draft, path)
        fsync(os.path.dirname(path))
    except OSError as error:
        discard_temp(draft)
        raise DiskError(path, error) from None


def discard_temp(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)


def fsync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
