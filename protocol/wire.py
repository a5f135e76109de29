"""What travels on the bus, and how a ZeroMQ socket is driven from an event loop."""

import asyncio
import enum
from collections.abc import Callable

import msgspec
import zmq

_POLLIN, _NOBLOCK, _MORE = int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _RCVMORE = int(zmq.EVENTS), int(zmq.RCVMORE)
_BURST = 256


class EnvelopeKind(enum.IntEnum):
    TELL = 0
    """No answer, and lost if the receiver dies."""
    ASK = 1
    """Wakes the receiver, and is sent again to each new life of it until answered."""
    ASK_ONCE = 2
    """Fails with Lost if the receiver dies."""
    WATCH = 3
    """Like ASK, but the receiver may fall asleep on it. It is then put to the next life."""
    CANCEL = 4
    ANSWER = 5
    ERROR = 6
    READY = 7
    """The sender takes requests now."""
    IDLE = 8
    """The sender may be ended, unless more than `ref` envelopes were sent to it."""


class Envelope(msgspec.Struct, array_like=True, gc=False):
    kind: EnvelopeKind
    peer: str
    """The receiver on the way to the supervisor, and the sender on the way from it."""
    ref: int = 0
    name: str = ""
    """The class of the message, or of the Refusal."""
    body: msgspec.Raw = msgspec.Raw(b"\xc0")


encode = msgspec.msgpack.Encoder().encode
decode_envelope = msgspec.msgpack.Decoder(Envelope).decode


def error_envelope(peer: str, ref: int, error: Exception) -> Envelope:
    text = str(error).encode("utf-8", "replace").decode()
    return Envelope(EnvelopeKind.ERROR, peer, ref, type(error).__name__, msgspec.Raw(encode(text)))


class AsyncSocket:
    """A plain socket on `add_reader`, which is five times as quick as zmq.asyncio."""

    def __init__(self, socket: "zmq.Socket[bytes]", receive: Callable[[list[bytes]], None]) -> None:
        self._socket, self._receive = socket, receive
        self._loop = asyncio.get_running_loop()
        self._due = False
        self._loop.add_reader(socket.fileno(), self._drain)
        self._look_soon()

    def send(self, *frames: bytes) -> None:
        self._look_soon()
        for frame in frames[:-1]:
            self._socket.send(frame, _NOBLOCK | _MORE)
        self._socket.send(frames[-1], _NOBLOCK)

    def bind(self, endpoint: str) -> None:
        self._look_soon()
        self._socket.bind(endpoint)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close(linger=0)

    def _look_soon(self) -> None:
        # The descriptor is edge-triggered, and a send or a bind can swallow the edge of an arrival.
        if not self._due:
            self._due = True
            self._loop.call_soon(self._drain)

    def _drain(self) -> None:
        socket, self._due = self._socket, True
        try:
            for _ in range(_BURST):
                if socket.closed or not socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                    return
                frames = [socket.recv(_NOBLOCK)]
                while socket.get(_RCVMORE):
                    frames.append(socket.recv(_NOBLOCK))
                self._receive(frames)
        finally:
            self._due = False
        self._look_soon()
