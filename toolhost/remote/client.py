"""Keeps a connection to the outpost while one is wanted, and hides its breaks from those who ask."""

import asyncio
import contextlib
import hashlib
import itertools
import logging
import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from protocol import wire
from protocol.bus import Bus, answer_decoder
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import TOOLHOST, Request
from protocol.messages.remote import Packet, StopRemote
from protocol.messages.toolhost import RunTool
from protocol.system import paths
from protocol.text import truncate_line
from protocol.wire import Envelope, EnvelopeKind
from toolhost.remote.channel import Channel
from toolhost.remote.config_sync import Original
from toolhost.remote.connection import Connection, connect
from toolhost.remote.install.installer import Installer
from toolhost.remote.relay import Relay
from toolhost.remote.transports.ssh import Cut, Target

# The link's requests to the remote side, each held until it is answered.


R = TypeVar("R")
_REFUSALS = {kind.__name__: kind for kind in (ConfigError, NotFound)}


@dataclass(slots=True)
class Errand:
    request: Request[Any]
    answer: asyncio.Future[Any]
    patient: bool
    """It sits out a long outage."""
    sent: bool = False


class Errands:
    def __init__(self, host: str, send: Callable[[Envelope], None]) -> None:
        self._host, self._send = host, send
        # Not from 1: the tool host may still be busy with those of this link's last life.
        self._refs = itertools.count(random.getrandbits(60))
        self.open: dict[int, Errand] = {}

    def add(self, request: Request[R], patient: bool, at_once: bool) -> asyncio.Future[R]:
        """Cancelling the answer withdraws the request."""
        ref, answer = next(self._refs), asyncio.get_running_loop().create_future()
        self.open[ref] = Errand(request, answer, patient)
        answer.add_done_callback(lambda _: self._withdraw(ref))
        if at_once:
            self._dispatch(ref)
        return answer

    def dispatch_waiting(self) -> None:
        for ref, errand in list(self.open.items()):
            if not errand.sent and not errand.answer.done():
                self._dispatch(ref)

    def start_over(self, epoch: str) -> None:
        """The stream is lost, so what was sent must be sent again. `epoch` is that of the host it went to."""
        for errand in self.open.values():
            if errand.sent and isinstance(errand.request, RunTool) and errand.request.epoch is None:
                errand.request = replace(errand.request, epoch=epoch)
            errand.sent = False

    def settle(self, envelope: Envelope) -> None:
        errand = self.open.pop(envelope.ref, None)
        if not errand or errand.answer.done():
            return
        try:
            if envelope.kind is EnvelopeKind.ANSWER:
                errand.answer.set_result(answer_decoder(type(errand.request))(envelope.body))
            else:
                text = truncate_line(msgspec.msgpack.decode(envelope.body, type=str), 1000)
                errand.answer.set_exception(_REFUSALS.get(envelope.name, OllieError)(f"{text} (on {self._host})"))
        except (ValueError, RecursionError):
            fault = f"the answer from {self._host} makes no sense; end the ollie-outpost process there"
            errand.answer.set_exception(OllieError(fault))

    def refuse(self, error: OllieError, chosen: Callable[[Errand], bool]) -> None:
        for errand in list(self.open.values()):
            if chosen(errand) and not errand.answer.done():
                errand.answer.set_exception(error)

    def _dispatch(self, ref: int) -> None:
        errand = self.open[ref]
        errand.sent, body = True, msgspec.Raw(wire.encode(errand.request))
        self._send(Envelope(EnvelopeKind.ASK, TOOLHOST, ref, type(errand.request).__name__, body))

    def _withdraw(self, ref: int) -> None:
        if (errand := self.open.pop(ref, None)) and errand.sent:
            self._send(Envelope(EnvelopeKind.CANCEL, TOOLHOST, ref))


log = logging.getLogger(__name__)

UNKNOWN_EPOCH = "?"
MAX_CHARACTERS = 64 << 10
"""More than an honest tool host sends in one text."""
_BLIP_SECONDS = 20
"""How long a host that was there may be away before a person who waits for it is told."""
_LONGEST_PAUSE_SECONDS = 15
_HEARTBEAT_SECONDS = 5
_MAX_UNACKNOWLEDGED = 20_000


def name_of(host: str) -> str:
    """The same at every start of this service, and another for any other service or host."""
    service = f"{os.uname().nodename}\0{os.path.realpath(paths.data())}\0{host}"
    return "link-" + hashlib.sha256(os.fsencode(service)).hexdigest()[:10]


class Uplink:
    def __init__(self, bus: Bus, target: Target) -> None:
        self._bus, self.target, self._name = bus, target, name_of(target.host)
        self._loop = asyncio.get_running_loop()
        self._installer, self.configuration = Installer(self._name, bus.limits), Original()
        self._channel = Channel()
        self.errands, self.relay = Errands(target.host, self._send), Relay(bus, self._send)
        self.connection: Connection | None = None
        """Set while requests go out at once."""
        self.epoch = UNKNOWN_EPOCH
        """The remote tool host's, as last heard."""
        self._keeper: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()
        self._last_connected: float | None = None
        self._patience = _HEARTBEAT_SECONDS
        self._leaving = False

    def ask(self, request: Request[R], patient: bool = False) -> asyncio.Future[R]:
        """Requests arrive in the order of asking. Only a patient one waits out a long outage."""
        answer = self.errands.add(request, patient, at_once=bool(self.connection))
        if not self._leaving and (not self._keeper or self._keeper.done()):
            self._keeper = self._bus.spawn(self._keep())
        if not patient:
            self._hurry.set()
        return answer

    async def leave(self) -> None:
        self._leaving = True
        connection, self.connection = self.connection, None
        if connection:
            self.errands.add(StopRemote(), patient=False, at_once=True)
            await asyncio.wait([connection.ended])
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    async def _keep(self) -> None:
        failures, since = 0, self._loop.time()
        while not self._leaving:
            self._hurry.clear()
            tried = self.target
            try:
                await self._hold()
            except (OllieError, OSError) as error:
                failures += 1
                if tried == self.target and self._give_up(error, failures, self._loop.time() - since):
                    return
            else:
                log.info("the connection has ended")
                failures, since = 0, self._loop.time()
            await asyncio.sleep(0.05)
            with contextlib.suppress(TimeoutError):
                pause = min(0.1 * (2 ** min(failures, 10) - 1), _LONGEST_PAUSE_SECONDS)
                await asyncio.wait_for(self._hurry.wait(), pause)

    def _give_up(self, cause: Exception, failures: int, outage: float) -> bool:
        """Refuse the requests that have waited long enough. Returns whether to stop trying."""
        log.warning("cannot connect: %s", cause)
        kind = ConfigError if isinstance(cause, ConfigError) else OllieError
        error = kind(f"cannot use the remote host {self.target.host}: {cause}")
        if kind is ConfigError or outage > self._bus.limits.outage_seconds:
            self.errands.refuse(error, lambda errand: True)
            self._start_over("")  # Or a call that has been refused could still be delivered.
            return True
        if self._last_connected is not None and self._loop.time() - self._last_connected < _BLIP_SECONDS:
            return False
        if isinstance(cause, Cut) and failures < cause.attempts:
            return False
        self.errands.refuse(error, lambda errand: not errand.patient)
        return all(errand.answer.done() for errand in self.errands.open.values())

    async def _hold(self) -> None:
        """Make a connection, and return when it has ended."""
        async with connect(self.target, self._name, self._installer, self._patience) as connection:
            greeting = await connection.greet(self._channel.greeting())
            if greeting.stream != self._channel.stream:
                self._start_over(greeting.stream)
            began = self._loop.time()
            try:
                self._channel.attach(connection.transmit, greeting.received)
                connection.listen(lambda parcel: self._receive(connection, parcel))
                # No call may run there before the owner's policy has arrived.
                self.configuration.doubt()
                await connection.during(
                    self.configuration.copy(lambda request: self.errands.add(request, True, at_once=True))
                )
                self.connection = connection
                self.errands.dispatch_waiting()
                while not (await asyncio.wait([connection.ended], timeout=1))[0]:
                    if self._channel.owes_acknowledgement:
                        self._channel.acknowledge()
                self._last_connected = self._loop.time()
            finally:
                self.connection = None
                self._channel.detach()
                self._adapt_patience(self._loop.time() - began)

    def _adapt_patience(self, lasted: float) -> None:
        """On a slow network one large message can hold the heartbeats up, and would on every connection."""
        starved = self._patience <= lasted < 2 * self._patience
        self._patience = min(self._patience * 2, 600) if starved else _HEARTBEAT_SECONDS

    def _start_over(self, stream: str) -> None:
        self._channel = Channel(stream)
        self.errands.start_over(self.epoch)
        self.relay.hang_up()
        self.epoch = UNKNOWN_EPOCH

    def _send(self, envelope: Envelope) -> None:
        self._channel.send(envelope)

    def _receive(self, connection: Connection, parcel: Packet) -> None:
        if connection.ended.done() or not (envelope := self._channel.take(parcel)):
            return
        if envelope.kind in (EnvelopeKind.ANSWER, EnvelopeKind.ERROR):
            self.errands.settle(envelope)
        elif len(self._channel.unacknowledged) < _MAX_UNACKNOWLEDGED:
            self.relay.receive(envelope)
        else:  # It asks and never listens.
            self._start_over("")
            connection.end()
