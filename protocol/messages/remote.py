"""Messages for remote sessions.

The link actor stands in for a remote tool host: it takes every request in `toolhost`, and the first three here. The
others pass between the link and the remote server, which is the process that holds the remote tool host.
"""

import msgspec

from protocol.messages import Request
from protocol.wire import Envelope

SSH_VARIABLES = ("OLLIE_SSH", "SSH_AUTH_SOCK")


class Connect(Request[None]):
    """Connect to the remote machine, unless that is done already. An error says why it failed."""

    environment: dict[str, str] = {}
    """The caller's SSH_VARIABLES, which override the service's."""


class IsConnected(Request[bool]):
    """Return whether the connection is up, without trying to make one."""


class Disconnect(Request[None]):
    """End the remote tool host if it can be reached, and connect no more. The service is stopping."""


class Hello(msgspec.Struct, tag=True, array_like=True):
    """The first frame of a connection, in each direction. If both ends name the same stream, that stream resumes."""

    stream: str
    received: int
    """How many of the stream's packets the sender has."""


class Packet(msgspec.Struct, tag=True, array_like=True, gc=False):
    """Every frame after Hello. One without an envelope only acknowledges."""

    received: int
    number: int = 0
    envelope: Envelope | None = None


class SyncConfig(Request[list[str]]):
    """Make the remote copy of the owner's configuration hold exactly these files, and list those it still lacks."""

    digests: dict[str, str]
    """Every file's digest, by its relative path."""
    contents: dict[str, tuple[bool, bytes]] = {}
    """For some of them, whether the file is executable, and its bytes."""


class StopRemote(Request[None]):
    """End every tool on the remote machine, and exit. The end of the connection is the only answer."""
