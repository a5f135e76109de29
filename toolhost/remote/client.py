"""The link's client for the remote server. It connects on demand, and hides broken connections from its callers."""

import asyncio
import contextlib
import functools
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
from protocol.text import strip_ansi, truncate_line
from protocol.wire import Envelope, EnvelopeKind
from toolhost.remote.channel import Channel
from toolhost.remote.config_sync import ConfigUploader
from toolhost.remote.connection import RemoteConnection, connect
from toolhost.remote.install.installer import Installer
from toolhost.remote.relay import TunnelRelay
from toolhost.remote.transports.ssh import ConnectionLostError, SshTarget

R = TypeVar("R")

log = logging.getLogger(__name__)

UNKNOWN_EPOCH = "?"
_MAX_TEXT_CHARACTERS = 64 << 10
"""More than an honest tool host sends in one text."""
_MAX_UNACKNOWLEDGED = 20_000
_GRACE_SECONDS = 20
"""How long a host that was connected may be away before the requests that are not persistent fail."""
_MIN_RETRY_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 15
_ACKNOWLEDGE_SECONDS = 1
_HEARTBEAT_TIMEOUT_SECONDS = 5
_MAX_HEARTBEAT_TIMEOUT_SECONDS = 600
_ERROR_CLASSES = {error_class.__name__: error_class for error_class in (ConfigError, NotFound)}
"""The errors that keep their class when they come from the remote server."""


def sanitize_text(text: str, limit: int = _MAX_TEXT_CHARACTERS) -> str:
    """Return a text from the remote machine, cut to `limit` characters and without terminal sequences."""
    return strip_ansi(text[:limit])


@dataclass(slots=True)
class PendingRequest:
    """A request to the remote server that has not been answered yet."""

    request: Request[Any]
    answer: asyncio.Future[Any]
    persistent: bool
    """It waits out an outage of up to `outage_seconds`. Any other fails soon, because a person is waiting for it."""
    sent: bool = False
    """It has been given to the present channel."""


class PendingRequests:
    """The unanswered requests, by the `ref` of their envelopes. They are kept so that they can be sent again."""

    def __init__(self, host: str, send: Callable[[Envelope], None]) -> None:
        self._host = host
        self._send = send
        # Refs start at random, because the remote tool host may still be serving those of this link's last process.
        self._refs = itertools.count(random.getrandbits(60))
        self._by_ref: dict[int, PendingRequest] = {}

    def __len__(self) -> int:
        return len(self._by_ref)

    def add(self, request: Request[R], *, persistent: bool, send_now: bool) -> asyncio.Future[R]:
        """Add a request, and return the future for its answer. Cancelling that withdraws the request."""
        ref = next(self._refs)
        answer = asyncio.get_running_loop().create_future()
        self._by_ref[ref] = PendingRequest(request, answer, persistent)
        answer.add_done_callback(lambda _: self._withdraw(ref))
        if send_now:
            self._send_request(ref)
        return answer

    def list_unsent(self) -> list[PendingRequest]:
        """Return the requests that are waiting for a connection."""
        return [pending for pending in self._by_ref.values() if _is_unsent(pending)]

    def send_unsent(self) -> None:
        """Send the requests that were waiting for a connection, in the order that they were added."""
        for ref, pending in list(self._by_ref.items()):
            if _is_unsent(pending):
                self._send_request(ref)

    def mark_all_unsent(self, epoch: str) -> None:
        """Have every request sent again, because the channel's stream is lost.

        A call that was sent gets `epoch`, that of the tool host that it went to, so that no other runs it again.
        """
        for pending in self._by_ref.values():
            if pending.sent and isinstance(pending.request, RunTool) and pending.request.epoch is None:
                pending.request = replace(pending.request, epoch=epoch)
            pending.sent = False

    def resolve(self, envelope: Envelope) -> None:
        """Give an ANSWER or an ERROR to the request that it is for, if that is still waiting."""
        pending = self._by_ref.pop(envelope.ref, None)
        if not pending or pending.answer.done():
            return
        try:
            if envelope.kind is EnvelopeKind.ANSWER:
                decode = answer_decoder(type(pending.request))
                pending.answer.set_result(decode(envelope.body))
            else:
                text = truncate_line(msgspec.msgpack.decode(envelope.body, type=str), 1000)
                error_class = _ERROR_CLASSES.get(envelope.name, OllieError)
                pending.answer.set_exception(error_class(f"{text} (on {self._host})"))
        except (ValueError, RecursionError):
            error = OllieError(f"the answer from {self._host} makes no sense; end the ollie-outpost process there")
            pending.answer.set_exception(error)

    def fail(self, error: OllieError, *, include_persistent: bool) -> None:
        """End the waiting requests with an error."""
        for pending in list(self._by_ref.values()):
            if (include_persistent or not pending.persistent) and not pending.answer.done():
                pending.answer.set_exception(error)

    def all_done(self) -> bool:
        """Return whether no request is waiting. One that has just failed stays here until the loop's next pass."""
        return all(pending.answer.done() for pending in self._by_ref.values())

    def _send_request(self, ref: int) -> None:
        pending = self._by_ref[ref]
        pending.sent = True
        name = type(pending.request).__name__
        body = msgspec.Raw(wire.encode(pending.request))
        self._send(Envelope(kind=EnvelopeKind.ASK, peer=TOOLHOST, ref=ref, name=name, body=body))

    def _withdraw(self, ref: int) -> None:
        pending = self._by_ref.pop(ref, None)
        if pending and pending.sent:
            self._send(Envelope(EnvelopeKind.CANCEL, TOOLHOST, ref))


def _is_unsent(pending: PendingRequest) -> bool:
    return not pending.sent and not pending.answer.done()


class RemoteClient:
    """Sends requests to one remote server, and reconnects for as long as any of them can wait."""

    def __init__(self, bus: Bus, target: SshTarget) -> None:
        self._bus = bus
        self._loop = asyncio.get_running_loop()
        self.target = target
        self.link_id = _derive_link_id(target.host)
        self._installer = Installer(self.link_id, bus.limits)
        self.config_uploader = ConfigUploader()
        self._channel = Channel()
        self.pending = PendingRequests(target.host, self._send)
        self.relay = TunnelRelay(bus, self._send)
        self.connection: RemoteConnection | None = None
        """Set only while the connection is ready for requests."""
        self.epoch = UNKNOWN_EPOCH
        """The last epoch that the remote tool host reported."""
        self._connect_task: asyncio.Task[None] | None = None
        self._retry_now = asyncio.Event()
        self._last_connected_at: float | None = None
        self._heartbeat_timeout = _HEARTBEAT_TIMEOUT_SECONDS
        self._shutting_down = False

    def ask(self, request: Request[R], persistent: bool = False) -> asyncio.Future[R]:
        """Send a request, connecting first if need be. Only a persistent one waits out a long outage.

        This is not a coroutine, so requests arrive in the order of the calls to it.
        """
        answer = self.pending.add(request, persistent=persistent, send_now=self.connection is not None)
        is_running = self._connect_task and not self._connect_task.done()
        if not is_running and not self._shutting_down:
            self._connect_task = self._bus.spawn(self._stay_connected())
        if not persistent:
            self._retry_now.set()
        return answer

    async def shut_down(self) -> None:
        """Stop the remote server if it is connected, and make no more connections."""
        self._shutting_down = True
        connection = self.connection
        self.connection = None
        if connection:
            self.pending.add(StopRemote(), persistent=False, send_now=True)
            await asyncio.wait([connection.ended])
        if self._connect_task:
            self._connect_task.cancel()
            await asyncio.wait([self._connect_task])

    async def _stay_connected(self) -> None:
        """Make one connection after another, backing off after failures, until it is no use to try again."""
        failures = 0
        outage_start = self._loop.time()
        while not self._shutting_down:
            self._retry_now.clear()
            target = self.target
            try:
                await self._run_connection()
            except (OllieError, OSError) as error:
                failures += 1
                outage_seconds = self._loop.time() - outage_start
                # If a caller has brought other ssh variables meanwhile, try those before any request fails.
                if target == self.target and self._handle_failure(error, failures, outage_seconds):
                    return
            else:
                log.info("the connection has ended")
                failures = 0
                outage_start = self._loop.time()

            await asyncio.sleep(_MIN_RETRY_SECONDS)
            backoff = min(0.1 * (2 ** min(failures, 10) - 1), _MAX_BACKOFF_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._retry_now.wait(), backoff)

    def _handle_failure(self, cause: Exception, failures: int, outage_seconds: float) -> bool:
        """Fail the requests that have waited long enough for a connection. Return whether to stop trying."""
        log.warning("cannot connect: %s", cause)
        is_permanent = isinstance(cause, ConfigError)
        error_class = ConfigError if is_permanent else OllieError
        error = error_class(f"cannot use the remote host {self.target.host}: {cause}")
        if is_permanent or outage_seconds > self._bus.limits.outage_seconds:
            self.pending.fail(error, include_persistent=True)
            self._reset_channel()  # Otherwise the channel could still deliver a call that has been failed.
            return True

        if self._last_connected_at is not None and self._loop.time() - self._last_connected_at < _GRACE_SECONDS:
            return False
        if isinstance(cause, ConnectionLostError) and failures < cause.max_attempts:
            return False
        self.pending.fail(error, include_persistent=False)
        return self.pending.all_done()

    async def _run_connection(self) -> None:
        """Make a connection, and return when it has ended."""
        async with connect(self.target, self.link_id, self._installer, self._heartbeat_timeout) as connection:
            hello = await connection.exchange_hello(self._channel.encode_hello())
            if hello.stream != self._channel.stream:
                self._reset_channel(hello.stream)

            started_at = self._loop.time()
            try:
                self._channel.attach(connection.transmit, hello.received)
                connection.start_receiving(functools.partial(self._receive, connection))
                await self._upload_config(connection)  # No call may run there before the owner's policy has arrived.
                self.connection = connection
                self.pending.send_unsent()
                await self._acknowledge_until_ended(connection)
                self._last_connected_at = self._loop.time()
            finally:
                self.connection = None
                self._channel.detach()
                self._adapt_heartbeat_timeout(self._loop.time() - started_at)

    async def _upload_config(self, connection: RemoteConnection) -> None:
        """Bring the remote copy of the configuration up to date, ahead of the requests that are waiting."""
        self.config_uploader.invalidate()
        sync = self.config_uploader.sync(lambda request: self.pending.add(request, persistent=True, send_now=True))
        await connection.run_while_connected(sync)

    async def _acknowledge_until_ended(self, connection: RemoteConnection) -> None:
        while True:
            ended, _ = await asyncio.wait([connection.ended], timeout=_ACKNOWLEDGE_SECONDS)
            if ended:
                return
            if self._channel.owes_acknowledgement:
                self._channel.acknowledge()

    def _adapt_heartbeat_timeout(self, connection_seconds: float) -> None:
        """Double the timeout if the connection ended just after it, and otherwise reset it.

        On a slow network one large message can hold up the heartbeats, and would do so on every new connection.
        """
        if self._heartbeat_timeout <= connection_seconds < 2 * self._heartbeat_timeout:
            self._heartbeat_timeout = min(2 * self._heartbeat_timeout, _MAX_HEARTBEAT_TIMEOUT_SECONDS)
        else:
            self._heartbeat_timeout = _HEARTBEAT_TIMEOUT_SECONDS

    def _reset_channel(self, stream: str = "") -> None:
        """Drop the channel's stream and all that depends on it. With no `stream`, the server will start a new one."""
        self._channel = Channel(stream)
        self.pending.mark_all_unsent(self.epoch)
        self.relay.cancel_all()
        self.epoch = UNKNOWN_EPOCH

    def _send(self, envelope: Envelope) -> None:
        """Send on the present channel, which a reset replaces."""
        self._channel.send(envelope)

    def _receive(self, connection: RemoteConnection, packet: Packet) -> None:
        if connection.ended.done():
            return
        envelope = self._channel.receive(packet)
        if not envelope:
            return

        if envelope.kind in (EnvelopeKind.ANSWER, EnvelopeKind.ERROR):
            self.pending.resolve(envelope)
        elif len(self._channel.unacknowledged) < _MAX_UNACKNOWLEDGED:
            self.relay.receive(envelope)
        else:  # The server sends requests and acknowledges no answers, which would fill this machine's memory.
            self._reset_channel()
            connection.end()


def _derive_link_id(host: str) -> str:
    """Return an id that is the same at every start of this service, and differs for any other service or host."""
    identity = f"{os.uname().nodename}\0{os.path.realpath(paths.data())}\0{host}"
    return "link-" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:10]
