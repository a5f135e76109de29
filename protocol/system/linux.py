"""System calls that Python leaves out when it is built against an old C library, as conda's is."""

import os
import time

# These numbers are the same on every architecture.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC = 1
_CLOCK_REALTIME_COARSE = 5
_AT_FDCWD, _STATX_BTIME = -100, 0x800


def pidfd_open(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _libc("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    import signal

    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, number)
    else:
        _libc("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def coarse_time_ns() -> int:
    """No file that changes from now on gets an earlier time. The kernel stamps by a clock that lags a tick."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def birth_time_ns(path: str) -> int | None:
    """When the file was made, if its file system and the C library can tell. A rename does not move that."""
    import ctypes
    import struct

    found = ctypes.create_string_buffer(256)
    try:
        _libc("statx", _AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found)
    except (OSError, AttributeError):
        return None
    given, seconds, nanoseconds = struct.unpack_from("=I76xqI", found)
    return seconds * 10**9 + nanoseconds if given & _STATX_BTIME else None


def _libc(function: str, *arguments: object) -> int:
    import ctypes  # Not at the top: the commands import this module, and must start quickly.

    result: int = ctypes.CDLL(None, use_errno=True)[function](*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
