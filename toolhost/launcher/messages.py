"""The protocol between the tool host and the launcher.

A message is a marshalled `(kind, marker, value)` with some file descriptors. The marker identifies the execution. Its
description travels in a memfd that only its own process reads, so no tool inherits another's environment.
"""

import marshal
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolhost.launcher.syscalls import OwnedFd, create_memfd

# Requests from the tool host.
ENTER = "enter"
"""Fork a child that confines itself and waits for RUN. Carries a Confinement, a socket and a sandbox's descriptors.

The value is the directory in which to make the execution's cgroup, or "" if there is none.
"""
RUN = "run"
"""Sent to the child on that socket. Carries a Program, its input, its output, and any descriptors to inherit."""
BUILD = "build"
"""Build a sandbox's namespaces. Carries a MountLayout and a Landlock ruleset, and is answered by BUILT or FAILED."""
SIGNAL = "signal"
"""Signal an execution's process group. The value is the signal's number."""
WATCH = "watch"
"""Hold a running execution to its limits. The value is a WatchRequest, which replaces any earlier one."""
PING = "ping"
"""Show that the launcher is not frozen. It is answered by READY."""
STOP = "stop"
"""End an execution: SIGTERM now, and SIGKILL after a grace period."""

# Reports to the tool host.
READY = "ready"
"""The launcher has started, or answers a PING."""
BUILT = "built"
"""Carries the descriptors of the new /dev/pts, and then of the new namespaces."""
FAILED = "failed"
"""The execution's process could not set itself up, and nothing ran. The value is the error."""
FORK_FAILED = "fork failed"
"""The launcher could not fork. The value is the error."""
LIMIT_MET = "limit met"
"""The execution is being killed for a limit, or has failed after meeting one. The value is the limit's name."""
LEFTOVERS = "leftovers"
"""The execution's first process has exited by itself, and others that were still running are being killed."""
ENDED = "ended"
"""The execution's processes are all gone. The value is the exit code, or minus the signal."""

# From a child to the launcher.
LISTENER = "listener"
"""Carries the seccomp listener on which the execution's signals are to be checked."""

# The kinds of mount in a MountLayout.
WRITABLE = "writable"
READ_ONLY = "read-only"
HIDDEN = "hidden"

_MAX_MESSAGE_BYTES = 1 << 14
_MAX_FDS = 16
_FD_BYTES = 4


class LauncherMessage(NamedTuple):
    """A message as it is received."""

    kind: str
    marker: int
    value: Any
    fds: list[OwnedFd]


class Confinement(NamedTuple):
    """The part of an execution's set-up that a process can apply before it knows which program it will run."""

    environment: dict[str, str]
    max_memory: int
    max_processes: int
    filters: tuple[bytes, ...] = ()
    """Seccomp programs. An unconfined execution has none, and there is a second if the launcher must check signals."""
    namespace_count: int = 0
    """How many of the sandbox's descriptors are namespaces. The Landlock ruleset follows them."""


class Program(NamedTuple):
    """What a confined process is to run."""

    argv: list[str]
    shipped_tool: str
    """The name of a shipped tool to call in the fork itself, in place of executing `argv`. It may be empty."""
    cwd: str
    has_terminal: bool = False
    """Its output is a terminal, which is to be its controlling one."""


class MountLayout(NamedTuple):
    """The mounts of a sandbox's mount namespace."""

    mounts: tuple[tuple[str, str], ...]
    """Paths, outermost first, each with WRITABLE, READ_ONLY or HIDDEN. Everything else is read-only."""
    pins: tuple[str, ...]
    """Paths that cannot be renamed or removed."""
    private_rights: int
    """The Landlock rights on the namespace's own /dev/shm and /dev/pts."""
    shm_bytes: int
    """The size of that /dev/shm. With 0, it has no limit."""


def pack(description: Confinement | Program | MountLayout) -> OwnedFd:
    """Return a memfd that holds an execution's description."""
    return create_memfd(marshal.dumps(tuple(description)))


def unpack(memfd: OwnedFd) -> Any:
    """Return the fields of the description that `pack` wrote, as a plain tuple."""
    size = os.fstat(memfd.fd).st_size
    return marshal.loads(os.pread(memfd.fd, size, 0))


def send(connection: socket.socket, kind: str, marker: int, value: Any = None, fds: Sequence[OwnedFd] = ()) -> None:
    """Send one message. The receiver gets copies of `fds`."""
    data = marshal.dumps((kind, marker, value))
    if fds:
        socket.send_fds(connection, [data], [owned.fd for owned in fds])
    else:
        connection.send(data)


def receive(connection: socket.socket) -> LauncherMessage:
    """Receive one message. Raise EOFError if the other end is gone."""
    ancillary_size = socket.CMSG_LEN(_FD_BYTES * _MAX_FDS)
    try:
        data, ancillary, _, _ = connection.recvmsg(_MAX_MESSAGE_BYTES, ancillary_size, socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        raise EOFError from None
    kind, marker, value = marshal.loads(data)  # This raises EOFError for the empty read of a closed socket.
    fds = [OwnedFd(fd) for _, _, packed in ancillary for fd in memoryview(packed).cast("i")]
    return LauncherMessage(kind=kind, marker=marker, value=value, fds=fds)
