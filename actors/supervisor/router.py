"""The ROUTER socket. It admits only actors that show the secret of their present life."""

import contextlib
from collections.abc import Callable

import msgspec
import zmq

from protocol import wire
from protocol.wire import Envelope


class Router:
    """A secret is also its actor's routing id. ZeroMQ lets a peer claim any id, so ids must be unguessable."""

    def __init__(self, endpoint: str) -> None:
        self.admitted: dict[bytes, Callable[[Envelope], None]] = {}
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        doorman = context.socket(zmq.ROUTER)
        doorman.bind("inproc://zeromq.zap.01")
        self._doorman = wire.AsyncSocket(doorman, self._authenticate)
        socket = context.socket(zmq.ROUTER)
        socket.plain_server = socket.router_mandatory = socket.router_handover = True
        socket.zap_domain = b"ollie"
        socket.sndhwm = socket.rcvhwm = 0
        socket.backlog = 1024
        self._port = wire.AsyncSocket(socket, self._receive)
        self.bind(endpoint)

    def bind(self, endpoint: str) -> None:
        """Where actors connect from now on."""
        self._port.bind(endpoint)
        self.endpoint = endpoint

    def send(self, secret: bytes, envelope: Envelope) -> None:
        # Unreachable means dead. Its tether is about to say so, and its mailbox has kept the request.
        with contextlib.suppress(zmq.ZMQError):
            self._port.send(secret, wire.encode(envelope))

    def _receive(self, frames: list[bytes]) -> None:
        if receive := self.admitted.get(frames[0]):
            try:
                envelope = wire.decode_envelope(frames[1])
            except msgspec.DecodeError:
                return
            receive(envelope)

    def _authenticate(self, frames: list[bytes]) -> None:
        """Answer a ZAP request (ZeroMQ RFC 27). PLAIN's password comes last."""
        *route, version, request = frames[: frames.index(b"") + 3]
        status = b"200" if frames[-1] in self.admitted else b"400"
        self._doorman.send(*route, version, request, status, b"", b"", b"")
