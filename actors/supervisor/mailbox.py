"""The mailbox, which holds each request to an actor until it is answered.

ZeroMQ loses what was queued for a killed peer, so the mailbox sends the requests again to the actor's next process.

An asker numbers its requests with refs, which are unique only within its own process. The receiver sees a ticket in
place of the ref. Tickets are unique in the whole service, and the answer is given its ref back.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from protocol import wire
from protocol.errors import ActorDied
from protocol.wire import Envelope, EnvelopeKind

_tickets = itertools.count(1)


class UnansweredRequest(NamedTuple):
    """A request in its receiver's mailbox."""

    asker: "Mailbox"
    asker_ref: int
    envelope: Envelope


class Mailbox:
    """The messages to and from one address, across all the processes of its actor."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.delivered = 0
        """The number of envelopes sent to the current process."""
        self._send: Callable[[Envelope], None] | None = None
        self._ready = False
        self._incoming: dict[int, UnansweredRequest] = {}
        """Requests to this actor, by ticket."""
        self._outgoing: dict[int, tuple[Mailbox, int]] = {}
        """The receiver and the ticket of each request from this actor, by ref."""
        self._queued_tells: list[Envelope] = []
        """TELLs that wait for the actor to be ready."""
        self._held_at_last_hang: set[int] = set()
        """The tickets of the requests that were unanswered when the actor last hung."""

    @property
    def needs_actor(self) -> bool:
        """Whether any message should keep the actor awake. A WATCH does not."""
        if self._queued_tells:
            return True
        return any(request.envelope.kind is not EnvelopeKind.WATCH for request in self._incoming.values())

    @property
    def is_empty(self) -> bool:
        """Whether no message at all waits for the actor."""
        return not self._incoming and not self._queued_tells

    def attach(self, send: Callable[[Envelope], None]) -> None:
        """Connect a new process. It gets answers from now on, and requests after `open`."""
        self._send = send
        self.delivered = 0

    def open(self) -> None:
        """Deliver all waiting messages to the process, which has said that it is ready."""
        self._ready = True
        waiting = self._queued_tells + [request.envelope for request in self._incoming.values()]
        self._queued_tells = []
        for envelope in waiting:
            self._deliver(envelope)

    def detach(self) -> None:
        """Disconnect a process that has ended, and cancel its own requests.

        Requests to it stay for the next process, except each ASK_ONCE that it may have received, which fails.
        """
        was_ready = self._ready
        self._send = None
        self._ready = False
        for ref in list(self._outgoing):
            self.cancel(ref)
        for ticket, request in list(self._incoming.items()):
            if was_ready and request.envelope.kind is EnvelopeKind.ASK_ONCE:
                self._fail(ticket, ActorDied(f"the {self.address} died"))

    def post(self, asker: "Mailbox", envelope: Envelope) -> None:
        """Accept a request to this actor, and deliver it if the actor is ready."""
        envelope.peer = asker.address
        if envelope.kind is not EnvelopeKind.TELL:
            ticket = next(_tickets)
            self._incoming[ticket] = UnansweredRequest(asker, envelope.ref, envelope)
            asker._outgoing[envelope.ref] = (self, ticket)
            envelope.ref = ticket

        if self._ready:
            self._deliver(envelope)
        elif envelope.kind is EnvelopeKind.TELL:
            self._queued_tells.append(envelope)

    def forward_answer(self, envelope: Envelope) -> None:
        """Pass this actor's answer on to the asker, if that still waits for it."""
        if request := self._incoming.pop(envelope.ref, None):
            del request.asker._outgoing[request.asker_ref]
            envelope.peer = self.address
            envelope.ref = request.asker_ref
            request.asker._deliver(envelope)

    def cancel(self, ref: int) -> None:
        """Withdraw a request that this actor has made."""
        if ref in self._outgoing:
            receiver, ticket = self._outgoing.pop(ref)
            del receiver._incoming[ticket]
            if receiver._ready:
                receiver._deliver(Envelope(EnvelopeKind.CANCEL, self.address, ticket))

    def reject(self, request: Envelope, error: Exception) -> None:
        """Answer a request that this actor has made, and that no mailbox can take, with an error."""
        self._deliver(wire.error_envelope(request.peer, request.ref, error))

    def fail_all(self, error: Exception) -> None:
        """Answer every request to this actor with an error, and drop the waiting TELLs."""
        self._queued_tells.clear()
        for ticket in list(self._incoming):
            self._fail(ticket, error)

    def fail_from(self, is_affected: Callable[[str], bool], error: Exception) -> None:
        """Answer with an error the requests of each asker whose address `is_affected` accepts."""
        for ticket, request in list(self._incoming.items()):
            if is_affected(request.asker.address):
                self._fail(ticket, error)

    def record_hang(self, error: Exception) -> None:
        """Fail each request that the actor has now hung on twice. It may be the cause, and would hang every process."""
        held = {ticket for ticket, request in self._incoming.items() if request.envelope.kind is not EnvelopeKind.WATCH}
        for ticket in held & self._held_at_last_hang:
            self._fail(ticket, error)
        self._held_at_last_hang = held

    def ping(self) -> None:
        """Send the process a PING, which does not count as delivered."""
        if self._send:
            self._send(Envelope(EnvelopeKind.PING, self.address))

    def _fail(self, ticket: int, error: Exception) -> None:
        self.forward_answer(wire.error_envelope(self.address, ticket, error))

    def _deliver(self, envelope: Envelope) -> None:
        if self._send:
            self.delivered += 1
            self._send(envelope)
