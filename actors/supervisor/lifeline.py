"""A socket between the supervisor and each actor, on which only the actor ever writes.

The supervisor sees it close when the actor dies, whoever its parent is by then. The kernel kills the
actor when the supervisor's end closes, so no actor outlives the supervisor, even a hung one.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket

import msgspec

from protocol.config.limits import Limits


class Order(msgspec.Struct):
    """What the fork server needs to make an actor."""

    address: str
    limits: Limits
    endpoint: str
    secret: bytes


class Born(msgspec.Struct, tag=True):
    pid: int


class Refused(msgspec.Struct, tag=True):
    """The actor cannot run, and starting it again would not help."""

    kind: str
    text: str


class Crashed(msgspec.Struct, tag=True):
    text: str


Word = Born | Refused | Crashed
hear = msgspec.msgpack.Decoder(Word).decode


def say(tether: socket.socket, word: Word) -> None:
    with contextlib.suppress(OSError):
        tether.send(msgspec.msgpack.encode(word))


def tie(tether: socket.socket) -> None:
    fcntl.fcntl(tether, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(tether, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(tether, select.POLLIN)
    if already_closed.poll(0):
        os._exit(0)
    say(tether, Born(os.getpid()))
