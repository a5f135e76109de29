"""The files through which the service and the commands that start and stop it find each other.

supervisord and the supervisor actor each hold a POSIX lock in the runtime directory. The kernel names a lock's holder
and drops the lock when that dies, so there is no pid file to go stale. A note is a small file there, which tells the
commands why the service ended.
"""

import fcntl
import os
import struct
import sys

from protocol.errors import ConfigError
from protocol.system import paths

TYPE_CHECKING = False  # The commands import this module at start, and `typing` is slow to import.
if TYPE_CHECKING:
    import subprocess

SUPERVISORD = "supervisord.lock"
SUPERVISOR = "supervisor.lock"
SUPERVISORD_SOCKET = "supervisord.sock"
SUPERVISOR_SOCKET = "supervisor.sock"
"""The two sockets of the `heartbeat` module."""
FAILURE = "failure"
"""The note that says why the last start failed."""
STOPPED = "stopped"
"""The note that exists if the service ended because it was told to."""

SUPERVISORD_COMMAND = [sys.executable, "-I", "-m", "actors.supervisor.supervisord"]
_FLOCK = struct.Struct("hhqqi4x")
"""C's `struct flock`: type, whence, start, length and pid."""


def open_lock(name: str) -> int:
    """Open a lock file without locking it, and first make sure that the runtime directory is the user's alone."""
    directory = paths.runtime()
    try:
        info = os.stat(paths.make_private_dir(directory))
        if info.st_uid != os.getuid():
            raise ConfigError(f"{directory} belongs to another user; set XDG_RUNTIME_DIR to a directory of yours")
        if info.st_mode & 0o077:
            os.chmod(directory, 0o700)
        return os.open(paths.runtime(name), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ConfigError(
            f"cannot use the runtime directory {directory}: {error.strerror}; "
            "set XDG_RUNTIME_DIR to a directory that you can write"
        ) from None


def lock_holder(name: str, runtime_dir: str = "") -> int | None:
    """Return the pid of the process that holds a lock, or None. `runtime_dir` is by default this user's own.

    A process must never ask about a lock of its own, because closing any descriptor of the file drops that lock.
    """
    try:
        fd = os.open(os.path.join(runtime_dir or paths.runtime(), name), os.O_RDONLY)
    except OSError:
        return None
    try:
        answer = fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    finally:
        os.close(fd)
    lock_type, _, _, _, pid = _FLOCK.unpack(answer)
    if lock_type == fcntl.F_UNLCK or pid <= 0:  # The pid is 0 for a holder in another pid namespace.
        return None
    return int(pid)


def launch() -> "subprocess.Popen[bytes]":
    """Start supervisord, detached from the caller's terminal and pipes."""
    import subprocess

    remove_file(FAILURE)
    remove_file(STOPPED)
    null = subprocess.DEVNULL
    with open(_create("start.log"), "wb") as log:
        return subprocess.Popen(SUPERVISORD_COMMAND, stdin=null, stdout=null, stderr=log, start_new_session=True)


def remove_sockets() -> None:
    """Remove the sockets of a service that has ended, and the links to them."""
    for name in ("9p", "bus", "events", SUPERVISOR_SOCKET, SUPERVISORD_SOCKET):
        remove_file(name)
    plan9_link = os.path.join(os.environ.get("NAMESPACE") or paths.runtime(), "ollie")
    for link in (paths.short_link(), plan9_link):
        if os.path.islink(link) and os.path.realpath(link).startswith(os.path.realpath(paths.runtime())):
            os.unlink(link)


def write_note(name: str, text: str = "") -> None:
    """Write a note for the commands. A failure is only printed, since the service is ending anyway."""
    try:
        with open(_create(name), "wb") as file:
            file.write(text.encode("utf-8", "replace"))
    except OSError as error:
        print(f"cannot write {error.filename}: {error.strerror}", file=sys.stderr)


def read_note(name: str) -> str | None:
    """Return the text of a note, or None if there is none."""
    try:
        with open(paths.runtime(name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return None


def remove_file(name: str) -> None:
    """Remove a note or a socket from the runtime directory, if it is there."""
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.unlink(paths.runtime(name))
    except OSError:
        pass


def _create(name: str) -> int:
    return os.open(paths.runtime(name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
