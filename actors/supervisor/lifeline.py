"""The lifeline: a socket pair between the supervisor and one process of an actor. The supervisor only reads it.

EOF tells the supervisor that the actor has died, whichever process is its parent by then. An actor that raises sends
its error first. In the other direction, the kernel kills the actor when the supervisor's end closes, so that not even
a hung actor outlives the supervisor.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket

import msgspec

from protocol.config.limits import Limits

MAX_PACKET_BYTES = 1 << 16


class ForkRequest(msgspec.Struct):
    """What the fork server needs to start an actor. The actor's end of the lifeline is sent with it."""

    address: str
    limits: Limits
    endpoint: str
    """Where the bus listens."""
    secret: bytes
    """This process's password and routing id on the bus."""


class ActorStarted(msgspec.Struct, tag=True):
    """The first report of every process. Both it and the fork server send one, since either may freeze first."""

    pid: int


class ActorFailed(msgspec.Struct, tag=True):
    """The actor raised an OllieError. It cannot run, and a restart would not help."""

    error_class: str
    text: str


class ActorCrashed(msgspec.Struct, tag=True):
    """The actor raised any other exception."""

    text: str


class ForkFailed(msgspec.Struct, tag=True):
    """From the fork server: there is no process, because the machine lacks the means for one."""

    text: str


ExitReport = ActorFailed | ActorCrashed | ForkFailed
Report = ActorStarted | ExitReport
decode_report = msgspec.msgpack.Decoder(Report).decode


def send_report(lifeline: socket.socket, report: Report) -> None:
    """Send a report to the supervisor, if it is still there."""
    with contextlib.suppress(OSError):
        lifeline.send(msgspec.msgpack.encode(report))


def attach(lifeline: socket.socket) -> None:
    """Have the kernel kill this process when the supervisor's end closes, and report this process's pid."""
    # The supervisor never writes, so the only event that can raise this signal is EOF.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    # No signal comes if the other end was closed already.
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    if poller.poll(0):
        os._exit(0)
    send_report(lifeline, ActorStarted(os.getpid()))
