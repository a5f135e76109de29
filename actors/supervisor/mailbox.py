"""Holds each request until it is answered, because ZeroMQ loses what was queued for a killed peer."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from protocol import wire
from protocol.errors import ActorDied
from protocol.wire import Envelope, EnvelopeKind

_tickets = itertools.count(1)


class Pending(NamedTuple):
    asker: "Mailbox"
    ref: int
    envelope: Envelope


class Mailbox:
    """The mail of one address, through all its lives."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._send: Callable[[Envelope], None] | None = None
        self._ready = False
        self.sent = 0
        self._pending: dict[int, Pending] = {}
        self._asked: dict[int, tuple[Mailbox, int]] = {}
        self._told: list[Envelope] = []

    @property
    def wanted(self) -> bool:
        """Whether there is mail that should wake the actor, or keep it awake."""
        return bool(self._told) or any(p.envelope.kind is not EnvelopeKind.WATCH for p in self._pending.values())

    @property
    def empty(self) -> bool:
        return not self._pending and not self._told

    def attach(self, send: Callable[[Envelope], None]) -> None:
        """A new life begins. It gets answers at once, and requests when it is ready."""
        self._send, self.sent = send, 0

    def open(self) -> None:
        self._ready = True
        told, self._told = self._told, []
        for envelope in (*told, *(pending.envelope for pending in self._pending.values())):
            self._deliver(envelope)

    def detach(self) -> None:
        """A life has ended: withdraw its questions, and keep those put to it for the next."""
        was_ready, self._send, self._ready = self._ready, None, False
        for ref in list(self._asked):
            self.cancel(ref)
        for ticket, pending in list(self._pending.items()):
            if was_ready and pending.envelope.kind is EnvelopeKind.ASK_ONCE:
                self.answer(wire.error_envelope("", ticket, ActorDied(f"the {self.address} died")))

    def post(self, asker: "Mailbox", envelope: Envelope) -> None:
        ref, envelope.peer = envelope.ref, asker.address
        if envelope.kind is not EnvelopeKind.TELL:
            envelope.ref = ticket = next(_tickets)
            self._pending[ticket] = Pending(asker, ref, envelope)
            asker._asked[ref] = self, ticket
        if self._ready:
            self._deliver(envelope)
        elif envelope.kind is EnvelopeKind.TELL:
            self._told.append(envelope)

    def answer(self, envelope: Envelope) -> None:
        """Pass this actor's answer on to whoever still waits for it."""
        if pending := self._pending.pop(envelope.ref, None):
            del pending.asker._asked[pending.ref]
            envelope.peer, envelope.ref = self.address, pending.ref
            pending.asker._deliver(envelope)

    def cancel(self, ref: int) -> None:
        """Withdraw one of this actor's questions."""
        if ref in self._asked:
            receiver, ticket = self._asked.pop(ref)
            del receiver._pending[ticket]
            if receiver._ready:
                receiver._deliver(Envelope(EnvelopeKind.CANCEL, self.address, ticket))

    def refuse_all(self, error: Exception) -> None:
        self._told.clear()
        for ticket in list(self._pending):
            self.answer(wire.error_envelope("", ticket, error))

    def _deliver(self, envelope: Envelope) -> None:
        if self._send:
            self.sent += 1
            self._send(envelope)
