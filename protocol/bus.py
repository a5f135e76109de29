"""An actor's end of the message bus.

Each role is a module with `async def main(bus)`, which ends in `await bus.serve(...)`. The objects that it serves mark
their request handlers:

    class Counter:
        @handles
        async def add(self, message: Add) -> int: ...
"""

import asyncio
import functools
import itertools
import logging
import typing
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Never, TypeVar

import msgspec
import zmq

from protocol import errors, wire
from protocol.config.limits import Limits
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR, Request
from protocol.messages.supervisor import ListActors, Publish
from protocol.wire import Envelope, EnvelopeKind

R = TypeVar("R")
Handler = Callable[..., Coroutine[Any, Any, Any]]
H = TypeVar("H", bound=Handler)
Predicate = Callable[[], bool]

log = logging.getLogger(__name__)

_DRAIN_STEPS = 32
"""Iterations of the event loop to run before an idle exit: far more than a woken handler needs to send its answer."""
_CROWDED_ACTORS = 8
"""With more than this many actors of one role awake, the short-lived ones exit early."""
_CROWDED_IDLE_SECONDS = 3
_ERROR_TYPES = {
    kind.__name__: kind
    for kind in (errors.ConfigError, errors.MissingKeyError, errors.NotFound, errors.ActorDied, errors.StopNotStored)
}
"""The errors that keep their type across the bus. Any other arrives as a plain OllieError."""


class _BoundHandler(NamedTuple):
    """The method that handles one type of request, and the decoder of that type."""

    handler: Handler
    decode: Callable[[msgspec.Raw], Any]


def handles(method: H) -> H:
    """Mark a method as the handler of the request type that its parameter is annotated with."""
    request_type = next(iter(typing.get_type_hints(method).values()))
    vars(method)["handles"] = request_type.__name__, msgspec.msgpack.Decoder(request_type).decode
    return method


@functools.cache
def answer_decoder(request_type: Any) -> Callable[[msgspec.Raw], Any]:
    """Return the decoder for the answer of a `Request[R]` subclass, that is, for R."""
    (answer_type,) = typing.get_args(request_type.__orig_bases__[0])
    return msgspec.msgpack.Decoder(answer_type).decode


class Bus:
    """Sends requests to other actors, runs a task for each request from them, and owns every task of this actor."""

    def __init__(self, address: str, limits: Limits, send: Callable[[Envelope], None]) -> None:
        self.address = address
        self.limits = limits
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._refs = itertools.count(1)
        self._handlers: dict[str, _BoundHandler] = {}
        self._outgoing: dict[int, asyncio.Future[msgspec.Raw]] = {}
        """Our requests that have no answer yet, by ref."""
        self._incoming: dict[int, asyncio.Task[None]] = {}
        """The handlers of others' requests that we have not answered yet, by ref."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._crash: asyncio.Future[Never] = self._loop.create_future()
        self._received_count = 0
        self._busy: Predicate | None = None
        self._last_active = self._loop.time()

    @classmethod
    def connect(cls, address: str, limits: Limits, endpoint: str, secret: bytes) -> "Bus":
        """Connect to the supervisor's socket. `secret` is both this process's password and its routing id."""
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        # Use set(), not attributes: pyzmq's lookup of each name writes to many pages shared with the fork server.
        socket.set(zmq.ROUTING_ID, secret)
        socket.set(zmq.PLAIN_USERNAME, b"actor")
        socket.set(zmq.PLAIN_PASSWORD, secret)
        socket.set(zmq.SNDHWM, 0)
        socket.set(zmq.RCVHWM, 0)
        socket.connect(endpoint)
        bus = cls(address, limits, lambda envelope: async_socket.send(wire.encode(envelope)))
        async_socket = wire.AsyncSocket(socket, lambda frames: bus.receive(wire.decode_envelope(frames[0])))
        return bus

    def tell(self, address: str, message: Request[None]) -> None:
        """Send a message that gets no answer. It is lost if the receiver dies."""
        self._post(EnvelopeKind.TELL, address, 0, message)

    def publish(self, topic: str, *fields: str) -> None:
        """Publish an event to the readers of `event` and to observers."""
        self.tell(SUPERVISOR, Publish(topic, list(fields)))

    async def ask(self, address: str, request: Request[R], kind: EnvelopeKind = EnvelopeKind.ASK) -> R:
        """Send a request and return its answer. Cancelling this cancels the handler at the other end."""
        ref = next(self._refs)
        self._post(kind, address, ref, request)
        future = self._loop.create_future()
        self._outgoing[ref] = future
        try:
            answer: R = answer_decoder(type(request))(await future)
            return answer
        finally:
            if self._outgoing.pop(ref, None):
                self._send(Envelope(EnvelopeKind.CANCEL, address, ref))

    async def was_restarted(self) -> bool:
        """Return whether this actor's last process died. An idle exit or a stop of the whole service does not count."""
        running = await self.ask(SUPERVISOR, ListActors(self.address))
        return any(actor.restarts for actor in running if actor.address == self.address)

    def spawn(self, work: Coroutine[Any, Any, R]) -> "asyncio.Task[R]":
        """Start a task that outlives the request that began it. If it raises, the actor crashes."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def shielded(self, work: Coroutine[Any, Any, R]) -> R:
        """Await work that must not be left half done. It goes on even if the caller is cancelled."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    async def serve(
        self, *actors: object, busy: Predicate | None = None, short_lived: Predicate | None = None
    ) -> Never:
        """Dispatch requests to the `@handles` methods of `actors` until the process ends.

        With `busy`, the actor offers to exit once it has been idle for `idle_seconds` and `busy()` is false.
        If `short_lived()` is true and many actors of its role are awake, it offers after a few seconds instead.
        """
        for actor in actors:
            for name, member in vars(type(actor)).items():
                if registration := getattr(member, "handles", None):
                    request_name, decode = registration
                    self._handlers[request_name] = _BoundHandler(getattr(actor, name), decode)
        self._send(Envelope(EnvelopeKind.READY, SUPERVISOR))
        if busy:
            self._busy = busy
            self.spawn(self._offer_to_exit_when_idle(busy, short_lived))
        await self._crash

    def receive(self, envelope: Envelope) -> None:
        """Take one envelope from the supervisor: a ping, an answer, a cancellation or a request."""
        kind = envelope.kind
        if kind is EnvelopeKind.PING:
            is_busy = self._busy is not None and self._busy()
            self._send(Envelope(EnvelopeKind.PONG, SUPERVISOR, ref=int(bool(is_busy))))
            return

        self._received_count += 1
        self._last_active = self._loop.time()
        if kind is EnvelopeKind.ANSWER or kind is EnvelopeKind.ERROR:
            self._deliver_answer(envelope)
        elif kind is EnvelopeKind.CANCEL:
            if task := self._incoming.pop(envelope.ref, None):
                # Cancel on the next iteration: a task that is cancelled before its first step never runs at all.
                self._loop.call_soon(task.cancel)
        elif kind is EnvelopeKind.TELL:
            self.spawn(self._handle(envelope))
        else:
            self._incoming[envelope.ref] = self.spawn(self._handle(envelope))

    def _deliver_answer(self, envelope: Envelope) -> None:
        future = self._outgoing.pop(envelope.ref, None)
        if not future or future.done():
            return
        if envelope.kind is EnvelopeKind.ANSWER:
            future.set_result(envelope.body)
        else:
            error_type = _ERROR_TYPES.get(envelope.name, OllieError)
            future.set_exception(error_type(msgspec.msgpack.decode(envelope.body)))

    async def _handle(self, envelope: Envelope) -> None:
        """Run a request's handler, and send its result or its error back unless the request was cancelled."""
        try:
            handler, decode = self._handlers[envelope.name]
            result = await handler(decode(envelope.body))
            body = msgspec.Raw(wire.encode(result))
            answer = Envelope(EnvelopeKind.ANSWER, envelope.peer, envelope.ref, body=body)
        except OllieError as error:
            if envelope.kind is EnvelopeKind.TELL:  # Nobody waits for an answer, so only the log can report it.
                log.warning("%s from %s failed: %s", envelope.name, envelope.peer, error)
            answer = wire.error_envelope(envelope.peer, envelope.ref, error)
        except Exception as error:
            log.exception("%s failed", envelope.name)
            bug = OllieError(f"a fault in Ollie ({type(error).__name__}: {error}); `ollie logs` has the details")
            answer = wire.error_envelope(envelope.peer, envelope.ref, bug)
        if self._incoming.pop(envelope.ref, None):
            self._last_active = self._loop.time()
            self._send(answer)

    def _post(self, kind: EnvelopeKind, address: str, ref: int, message: Request[Any]) -> None:
        body = msgspec.Raw(wire.encode(message))
        self._send(Envelope(kind=kind, peer=address, ref=ref, name=type(message).__name__, body=body))

    def _on_task_done(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not self._crash.done():
            self._crash.set_exception(error)

    async def _idle_timeout(self, short_lived: Predicate | None) -> float:
        """Return how long this actor may be idle before it offers to exit.

        The short timeout is for scripts that run many jobs in a loop, which would leave two idle processes for each.
        """
        if short_lived and self.limits.idle_seconds > 2 * _CROWDED_IDLE_SECONDS:
            await asyncio.sleep(_CROWDED_IDLE_SECONDS)
            if short_lived():
                role = self.address.partition("/")[0]
                awake = await self.ask(SUPERVISOR, ListActors(f"{role}/"))
                if len(awake) > _CROWDED_ACTORS:
                    return _CROWDED_IDLE_SECONDS
        return self.limits.idle_seconds

    async def _offer_to_exit_when_idle(self, busy: Predicate, short_lived: Predicate | None) -> None:
        timeout = await self._idle_timeout(short_lived)
        while True:
            await asyncio.sleep(self._last_active + timeout - self._loop.time())
            if self._loop.time() - self._last_active < timeout:
                continue
            self._last_active = self._loop.time()
            received_count = self._received_count
            was_busy = busy()
            # Let WATCH handlers that are ready send their answers: a pending WATCH does not wake the actor again.
            for _ in range(_DRAIN_STEPS):
                await asyncio.sleep(0)
            if not was_busy and not busy():
                self._send(Envelope(EnvelopeKind.IDLE, SUPERVISOR, ref=received_count))
