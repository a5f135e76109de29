"""The supervisor's ROUTER socket, to which every actor connects."""

import contextlib
import logging
from collections.abc import Callable

import msgspec
import zmq

from protocol import wire
from protocol.wire import Envelope

log = logging.getLogger(__name__)


class Router:
    """Sends and receives envelopes, and admits only peers that give the secret of a running process.

    A secret is both the process's password and its routing id. ZeroMQ lets a peer claim any routing id, so the ids
    must be impossible to guess.
    """

    def __init__(self, endpoint: str) -> None:
        self._receivers: dict[bytes, Callable[[Envelope], None]] = {}
        """The callback for each admitted process, by secret."""
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()

        zap_socket = context.socket(zmq.ROUTER)
        zap_socket.bind("inproc://zeromq.zap.01")
        self._zap_socket = wire.AsyncSocket(zap_socket, self._authenticate)

        socket = context.socket(zmq.ROUTER)
        socket.plain_server = True
        socket.router_mandatory = True
        socket.router_handover = True
        socket.zap_domain = b"ollie"
        # With no high-water marks, no send blocks or drops.
        socket.sndhwm = 0
        socket.rcvhwm = 0
        socket.backlog = 1024
        self._socket = wire.AsyncSocket(socket, self._receive)
        self.bind(endpoint)

    def bind(self, endpoint: str) -> None:
        """Listen on an endpoint, and make it the one that new actors are given."""
        self._socket.bind(endpoint)
        self.endpoint = endpoint

    def admit(self, secret: bytes, receive: Callable[[Envelope], None]) -> None:
        """Let the process with this secret connect, and pass its envelopes to `receive`."""
        self._receivers[secret] = receive

    def revoke(self, secret: bytes) -> None:
        """Ignore whatever else comes from the process with this secret."""
        del self._receivers[secret]

    def send(self, secret: bytes, envelope: Envelope) -> None:
        """Send an envelope to the process with this secret."""
        # A process that cannot be reached is dead. Its lifeline is about to say so, and its mailbox has the request.
        with contextlib.suppress(zmq.ZMQError):
            self._socket.send(secret, wire.encode(envelope))

    def _receive(self, frames: list[bytes]) -> None:
        if receive := self._receivers.get(frames[0]):
            try:
                envelope = wire.decode_envelope(frames[1])
            except msgspec.DecodeError as error:
                log.error("dropped an envelope that cannot be decoded: %s", error)
                return
            receive(envelope)

    def _authenticate(self, frames: list[bytes]) -> None:
        """Answer a ZAP request (ZeroMQ RFC 27)."""
        # The reply repeats the route with its empty delimiter, the version and the request's id.
        header = frames[: frames.index(b"") + 3]
        password = frames[-1]
        status = b"200" if password in self._receivers else b"400"
        self._zap_socket.send(*header, status, b"", b"", b"")  # No status text, user id or metadata.
