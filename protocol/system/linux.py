"""Linux system calls that Python lacks, or leaves out when it is built against an old C library, as conda's is.

The commands import this module and must start quickly, so each function imports what it needs.
"""

import os
import time
from collections.abc import Callable

# These numbers are the same on every architecture.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_SYS_PIDFD_GETFD = 438
_MFD_CLOEXEC = 1
_CLOCK_REALTIME_COARSE = 5
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_SIZE = 256

_libc_functions: dict[str, Callable[..., int]] = {}


def pidfd_open(pid: int) -> int:
    """Return a descriptor that refers to a process, and stays with it even if its pid is reused."""
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _call_libc("syscall", _SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    """Send a signal to the process that a pidfd refers to."""
    import signal

    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, number)
    else:
        _call_libc("syscall", _SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    """Return a copy of one of another process's descriptors."""
    return _call_libc("syscall", _SYS_PIDFD_GETFD, pidfd, fd, 0)


def memfd_create(name: str) -> int:
    """Return a descriptor of a new anonymous file in memory. It is closed on exec."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _call_libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def coarse_time_ns() -> int:
    """Return the time by the clock that stamps files, which lags the precise one by up to a tick.

    No file that changes from now on gets an earlier timestamp.
    """
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def birth_time_ns(path: str) -> int | None:
    """Return when a file was created, which a rename does not change. None if its file system or libc cannot tell."""
    import ctypes
    import struct

    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    try:
        _call_libc("statx", _AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer)
    except (OSError, AttributeError):
        return None
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", buffer)  # stx_mask and stx_btime
    if not mask & _STATX_BTIME:
        return None
    return int(seconds * 10**9 + nanoseconds)


def directory_id(path: str) -> str:
    """Return `INODE:BIRTH`, which a directory keeps when it is renamed, or "" if that cannot be read.

    An inode's number alone is soon reused, and a device's number may change at a reboot.
    """
    born = birth_time_ns(path)
    try:
        return f"{os.stat(path).st_ino}:{born}" if born else ""
    except OSError:
        return ""


def inotify_init() -> int:
    """Return a descriptor of a new inotify instance. It does not block, and is closed on exec."""
    return _call_libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)


def inotify_add_watch(fd: int, path: str, mask: int) -> int:
    """Watch a path, and return the number that its events will carry."""
    return _call_libc("inotify_add_watch", fd, os.fsencode(path), mask)


def _call_libc(function: str, *arguments: object) -> int:
    import ctypes

    if function not in _libc_functions:  # Finding one takes several times as long as a call.
        _libc_functions[function] = ctypes.CDLL(None, use_errno=True)[function]
    result = _libc_functions[function](*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
