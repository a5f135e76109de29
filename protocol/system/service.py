"""How the service and the commands that start and stop it find each other.

supervisord and the supervisor actor each hold a POSIX lock in the runtime directory. The kernel names a
lock's holder and drops it at any death, so there is no pid file to go stale.
"""

import fcntl
import os
import struct
import sys

from protocol.errors import ConfigError
from protocol.system import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess

SUPERVISORD = "supervisord.lock"
SUPERVISOR = "supervisor.lock"
FAILURE = "failure"
"""Why the last start failed."""
STOPPED = "stopped"
"""There if the service ended because it was told to."""

SUPERVISORD_COMMAND = [sys.executable, "-I", "-m", "actors.supervisor.supervisord"]
_FLOCK = struct.Struct("hhqqi4x")


def open_lock(name: str) -> int:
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


def lock_holder(name: str) -> int | None:
    """Who holds a lock. Never ask about your own: closing any descriptor of the file would drop it."""
    try:
        fd = os.open(paths.runtime(name), os.O_RDONLY)
    except OSError:
        return None
    try:
        kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
    finally:
        os.close(fd)
    # The pid is 0 for a holder in another pid namespace.
    return int(pid) if kind != fcntl.F_UNLCK and pid > 0 else None


def launch() -> "subprocess.Popen[bytes]":
    """Start supervisord apart from the caller's terminal and pipes."""
    import subprocess

    for note in (FAILURE, STOPPED):
        remove_file(note)
    null = subprocess.DEVNULL
    with open(os.open(paths.runtime("start.log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as log:
        return subprocess.Popen(SUPERVISORD_COMMAND, stdin=null, stdout=null, stderr=log, start_new_session=True)


def remove_sockets() -> None:
    """Remove the sockets of a service that has ended, and the links to them."""
    for name in ("9p", "bus", "events"):
        remove_file(name)
    for link in (paths.short_link(), os.path.join(os.environ.get("NAMESPACE") or paths.runtime(), "ollie")):
        if os.path.islink(link) and os.path.realpath(link).startswith(os.path.realpath(paths.runtime())):
            os.unlink(link)


def write_note(note: str, text: str = "") -> None:
    try:
        with open(os.open(paths.runtime(note), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(text.encode("utf-8", "replace"))
    except OSError as error:
        print(f"cannot write {error.filename}: {error.strerror}", file=sys.stderr)


def read_note(note: str) -> str | None:
    try:
        with open(paths.runtime(note), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return None


def remove_file(note: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.unlink(paths.runtime(note))
    except OSError:
        pass
