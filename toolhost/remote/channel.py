"""Carries envelopes once each and in order, over connections that break. It does no I/O."""

import collections
from collections.abc import Callable

import msgspec

from protocol import wire
from protocol.messages.remote import Hello, Packet
from protocol.wire import Envelope

MAX_BODY_BYTES = 16_000_000
"""Of what the outpost sends. A link hangs up on a frame that is much larger."""

open_frame = msgspec.msgpack.Decoder(Hello | Packet).decode


class Channel:
    """One end of a stream."""

    def __init__(self, stream: str = "") -> None:
        self.stream = stream
        self.unacknowledged: collections.deque[tuple[int, Envelope]] = collections.deque()
        self._sent = self._received = self._told = 0
        self._transmit: Callable[[bytes], None] | None = None

    def greeting(self) -> bytes:
        return wire.encode(Hello(self.stream, self._received))

    def attach(self, transmit: Callable[[bytes], None], received: int) -> None:
        """Go on over a new connection, after the last envelope that the other end has."""
        self._transmit = transmit
        self._forget(received)
        for number, envelope in list(self.unacknowledged):
            self._parcel(number, envelope)

    def detach(self) -> None:
        self._transmit = None

    def send(self, envelope: Envelope) -> None:
        self._sent += 1
        self.unacknowledged.append((self._sent, envelope))
        self._parcel(self._sent, envelope)

    def take(self, parcel: Packet) -> Envelope | None:
        """The parcel's envelope, if it is the next one."""
        self._forget(parcel.received)
        if parcel.number != self._received + 1:
            return None
        self._received += 1
        return parcel.envelope

    @property
    def owes_acknowledgement(self) -> bool:
        return self._told != self._received

    def acknowledge(self) -> None:
        """For when nothing else has been sent that would."""
        self._parcel(0, None)

    def _parcel(self, number: int, envelope: Envelope | None) -> None:
        if self._transmit:
            self._told = self._received
            self._transmit(wire.encode(Packet(self._received, number, envelope)))

    def _forget(self, received: int) -> None:
        while self.unacknowledged and self.unacknowledged[0][0] <= received:
            self.unacknowledged.popleft()
