"""The envelopes that travel on the bus, and a ZeroMQ socket that an event loop drives."""

import asyncio
import enum
from collections.abc import Callable

import msgspec
import zmq

# Plain ints, because arithmetic on pyzmq's enum flags is slow.
_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)
_SNDMORE = int(zmq.SNDMORE)
_EVENTS = int(zmq.EVENTS)
_RCVMORE = int(zmq.RCVMORE)

_MAX_BURST = 256
"""The most messages to receive before other tasks get a turn."""
_MSGPACK_NIL = msgspec.Raw(b"\xc0")


class EnvelopeKind(enum.IntEnum):
    """What an envelope is. The first four are requests, which differ in what happens if the receiver dies."""

    TELL = 0
    """A message with no answer. It is lost if the receiver dies."""
    ASK = 1
    """A request that wakes the receiver, and is sent again to each new process of it until it is answered."""
    ASK_ONCE = 2
    """A request that is never sent twice. It fails with ActorDied if the receiver dies."""
    WATCH = 3
    """Like ASK, but it does not keep the receiver awake. After an idle exit, the next process gets it."""
    CANCEL = 4
    ANSWER = 5
    ERROR = 6
    READY = 7
    """To the supervisor: the sender takes requests now."""
    IDLE = 8
    """To the supervisor: the sender may be ended, unless more than `ref` envelopes were sent to it."""
    PING = 9
    """From the supervisor: show that your event loop runs. It does not keep the receiver awake."""
    PONG = 10
    """The answer to PING. `ref` is 1 if the sender has work of its own, and should be probed again."""


class Envelope(msgspec.Struct, array_like=True, gc=False):
    """One message on the bus. The supervisor routes it without decoding its body."""

    kind: EnvelopeKind
    peer: str
    """An address: the receiver's on the way to the supervisor, and the sender's on the way from it."""
    ref: int = 0
    """The number that pairs a request with its answer or its cancellation."""
    name: str = ""
    """The class name of the request, or of the error."""
    body: msgspec.Raw = _MSGPACK_NIL


encode = msgspec.msgpack.Encoder().encode
decode_envelope = msgspec.msgpack.Decoder(Envelope).decode


def error_envelope(peer: str, ref: int, error: Exception) -> Envelope:
    """Return the envelope that answers a request with an error."""
    text = str(error).encode("utf-8", "replace").decode()  # A path in it may hold surrogates.
    body = msgspec.Raw(encode(text))
    return Envelope(kind=EnvelopeKind.ERROR, peer=peer, ref=ref, name=type(error).__name__, body=body)


class AsyncSocket:
    """A ZeroMQ socket that passes each incoming message to a callback.

    It is a plain socket on the loop's `add_reader`, which is five times as quick as `zmq.asyncio`.
    """

    def __init__(self, socket: "zmq.Socket[bytes]", on_message: Callable[[list[bytes]], None]) -> None:
        self._socket = socket
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._drain_scheduled = False
        self._loop.add_reader(socket.fileno(), self._drain)
        self._schedule_drain()

    def send(self, *frames: bytes) -> None:
        """Send one multipart message, without blocking."""
        self._schedule_drain()
        for frame in frames[:-1]:
            self._socket.send(frame, _NOBLOCK | _SNDMORE)
        self._socket.send(frames[-1], _NOBLOCK)

    def bind(self, endpoint: str) -> None:
        """Start to accept connections at an endpoint."""
        self._schedule_drain()
        self._socket.bind(endpoint)

    def close(self) -> None:
        """Close the socket, and drop what it has not sent."""
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close(linger=0)

    def _schedule_drain(self) -> None:
        """Check for messages soon. ZeroMQ's descriptor is edge-triggered, and a send or a bind can swallow an edge."""
        if not self._drain_scheduled:
            self._drain_scheduled = True
            self._loop.call_soon(self._drain)

    def _drain(self) -> None:
        socket = self._socket
        self._drain_scheduled = True  # This loop checks again after any send that the callback makes.
        try:
            for _ in range(_MAX_BURST):
                if socket.closed or not socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                    return
                frames = [socket.recv(_NOBLOCK)]
                while socket.get(_RCVMORE):
                    frames.append(socket.recv(_NOBLOCK))
                self._on_message(frames)
        finally:
            self._drain_scheduled = False
        self._schedule_drain()
