"""What the tool host and the launcher say to each other.

A message is a marshalled `(word, mark, value)` with some descriptors. The mark names the job. A job's
description travels in a memfd that only its child reads, so no tool inherits another's environment.
"""

import marshal
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolhost.launcher.syscalls import Handle, in_memory

ENTER = "enter"
"""With a Post, a socket, and a cell's descriptors. The child confines itself and waits at the socket."""
RUN = "run"
"""Said on that socket: with a Program, its input, its output, and any descriptors that it is to inherit."""
BUILD = "build"
"""With a Layout and a Landlock ruleset. Answered by BUILT with the namespaces, or by FAILED."""
SIGNAL = "signal"
STOP = "stop"

READY = "ready"
BUILT = "built"
FAILED = "failed"
"""The job could not be set up, and nothing ran."""
UNBORN = "unborn"
"""There was no room for another process."""
ENDED = "ended"
"""The job's processes are all gone. The value is the exit code, or minus the signal."""

_MAX_BYTES, _MAX_FDS = 1 << 14, 16


class Post(NamedTuple):
    """What a process can take on before it knows what it is to run."""

    environment: dict[str, str]
    filters: tuple[bytes, ...] = ()
    """Seccomp programs: none if unconfined, and a second where the launcher must vet signals."""
    namespaces: int = 0


class Program(NamedTuple):
    argv: list[str]
    warm: str
    """The shipped tool to run in the fork itself, if the launcher has it loaded."""
    cwd: str


class Layout(NamedTuple):
    mounts: tuple[tuple[str, str], ...]
    """Paths, outermost first, each WRITABLE, READ_ONLY or HIDDEN. All else is read-only."""
    pins: tuple[str, ...]
    """Paths that cannot be renamed or removed."""
    private_rights: int
    """Landlock's rights on the namespace's own /dev/shm and /dev/pts."""


WRITABLE, READ_ONLY, HIDDEN = "writable", "read-only", "hidden"


def pack(order: Post | Program | Layout) -> Handle:
    return in_memory(marshal.dumps(tuple(order)))


def unpack(file: Handle) -> Any:
    return marshal.loads(os.pread(file.fd, os.fstat(file.fd).st_size, 0))


def send(link: socket.socket, word: str, mark: int, value: Any = None, files: Sequence[Handle] = ()) -> None:
    message = marshal.dumps((word, mark, value))
    if files:
        socket.send_fds(link, [message], [file.fd for file in files])
    else:
        link.send(message)


def receive(link: socket.socket) -> tuple[str, int, Any, list[Handle]]:
    """Raises EOFError when the other end is gone."""
    try:
        message, rights, _, _ = link.recvmsg(_MAX_BYTES, socket.CMSG_LEN(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        raise EOFError from None
    word, mark, value = marshal.loads(message)
    return word, mark, value, [Handle(fd) for _, _, fds in rights for fd in memoryview(fds).cast("i")]
