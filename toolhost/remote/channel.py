"""Delivers envelopes exactly once and in order, over connections that may break. It does no I/O.

Each end numbers the envelopes that it sends, and keeps them until they are acknowledged. A new connection starts with
a `Hello` in each direction, which says how many have arrived, and the rest are sent again.
"""

import collections
from collections.abc import Callable

import msgspec

from protocol import wire
from protocol.messages.remote import Hello, Packet
from protocol.wire import Envelope

MAX_BODY_BYTES = 16_000_000
"""The limit on an answer from the remote server. A link disconnects if it gets a frame that is much larger."""

decode_frame = msgspec.msgpack.Decoder(Hello | Packet).decode


class Channel:
    """One end of a stream of envelopes. Both ends know the stream by the same random id."""

    def __init__(self, stream: str = "") -> None:
        self.stream = stream
        self.unacknowledged: collections.deque[tuple[int, Envelope]] = collections.deque()
        """The sent envelopes that the other end may not have, with their numbers."""
        self._last_sent = 0
        self._last_received = 0
        self._last_acknowledged = 0
        """The value of `_last_received` that the other end was last sent."""
        self._transmit: Callable[[bytes], None] | None = None

    @property
    def owes_acknowledgement(self) -> bool:
        """Whether envelopes have arrived since the last packet was sent."""
        return self._last_acknowledged != self._last_received

    def encode_hello(self) -> bytes:
        """Return the first frame for a new connection."""
        return wire.encode(Hello(self.stream, self._last_received))

    def attach(self, transmit: Callable[[bytes], None], peer_received: int) -> None:
        """Continue over a new connection, and send again every envelope after the number `peer_received`."""
        self._transmit = transmit
        self._drop_acknowledged(peer_received)
        for number, envelope in list(self.unacknowledged):
            self._send_packet(number, envelope)

    def detach(self) -> None:
        """Stop using the connection. Envelopes are kept until the next `attach`."""
        self._transmit = None

    def send(self, envelope: Envelope) -> None:
        """Queue an envelope, and transmit it if there is a connection."""
        self._last_sent += 1
        self.unacknowledged.append((self._last_sent, envelope))
        self._send_packet(self._last_sent, envelope)

    def receive(self, packet: Packet) -> Envelope | None:
        """Apply a packet's acknowledgement, and return its envelope if that is the next one in order."""
        self._drop_acknowledged(packet.received)
        if packet.number != self._last_received + 1:
            return None
        self._last_received += 1
        return packet.envelope

    def acknowledge(self) -> None:
        """Send a packet with no envelope. Every packet acknowledges, so this is for when there is nothing to send."""
        self._send_packet(number=0, envelope=None)

    def _send_packet(self, number: int, envelope: Envelope | None) -> None:
        if self._transmit:
            self._last_acknowledged = self._last_received
            self._transmit(wire.encode(Packet(self._last_received, number, envelope)))

    def _drop_acknowledged(self, peer_received: int) -> None:
        while self.unacknowledged and self.unacknowledged[0][0] <= peer_received:
            self.unacknowledged.popleft()
