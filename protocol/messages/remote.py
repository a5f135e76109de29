"""A link stands in for a remote tool host. It takes all of that host's messages, and these."""

import msgspec

from protocol.messages import Request
from protocol.wire import Envelope

SSH_VARIABLES = ("OLLIE_SSH", "SSH_AUTH_SOCK")


class Connect(Request[None]):
    """Connect, unless connected. A refusal says why that failed."""

    environment: dict[str, str] = {}
    """The caller's SSH_VARIABLES, laid over the service's."""


class IsConnected(Request[bool]):
    pass


class Disconnect(Request[None]):
    """The service is stopping: end the remote tool host if it can be told, and connect no more."""


# What passes between a link and its outpost, the process that holds a remote tool host.


class Hello(msgspec.Struct, tag=True, array_like=True):
    """The first frame of a connection, in each direction. If both name one stream, it goes on where it broke."""

    stream: str
    received: int


class Packet(msgspec.Struct, tag=True, array_like=True, gc=False):
    """Every later frame. Without an envelope it only acknowledges."""

    received: int
    number: int = 0
    envelope: Envelope | None = None


class SyncConfig(Request[list[str]]):
    """Make the copy of the owner's configuration hold just these files. Answers with those still lacking."""

    digests: dict[str, str]
    contents: dict[str, tuple[bool, bytes]] = {}
    """Each with whether it is executable."""


class StopRemote(Request[None]):
    """End every tool, and exit. The connection's end is the only answer."""
