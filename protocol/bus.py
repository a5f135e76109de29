"""An actor's end of the bus.

Each role is a module with `async def main(bus)`, which ends in `await bus.serve(...)`:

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
from typing import Any, Never, TypeVar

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

log = logging.getLogger(__name__)
_SETTLING_STEPS = 32
"""Turns of the event loop: far more than a handler needs to get from its news to its answer."""
_CROWD, _CROWDED_SECONDS = 8, 3
_REFUSALS = {
    kind.__name__: kind for kind in (errors.ConfigError, errors.MissingKeyError, errors.NotFound, errors.ActorDied)
}


def handles(method: H) -> H:
    """Mark a method as the handler of the message type that its parameter names."""
    message = next(iter(typing.get_type_hints(method).values()))
    vars(method)["handles"] = message.__name__, msgspec.msgpack.Decoder(message).decode
    return method


@functools.cache
def answer_decoder(request: Any) -> Callable[[msgspec.Raw], Any]:
    (answer,) = typing.get_args(request.__orig_bases__[0])
    return msgspec.msgpack.Decoder(answer).decode


class Bus:
    """Asks other actors, runs a task for each request from them, and owns every task of this actor."""

    def __init__(self, address: str, limits: Limits, send: Callable[[Envelope], None]) -> None:
        self.address, self.limits, self._send = address, limits, send
        self._loop = asyncio.get_running_loop()
        self._refs = itertools.count(1)
        self._asked: dict[int, asyncio.Future[msgspec.Raw]] = {}
        self._handlers: dict[str, tuple[Handler, Callable[[msgspec.Raw], Any]]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._crash: asyncio.Future[Never] = self._loop.create_future()
        self._received = 0
        self._active = self._loop.time()

    @classmethod
    def connect(cls, address: str, limits: Limits, endpoint: str, secret: bytes) -> "Bus":
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        # Not as attributes: pyzmq's search for each name writes to, and so copies, many shared pages.
        socket.set(zmq.ROUTING_ID, secret)
        socket.set(zmq.PLAIN_USERNAME, b"actor")
        socket.set(zmq.PLAIN_PASSWORD, secret)
        socket.set(zmq.SNDHWM, 0)
        socket.set(zmq.RCVHWM, 0)
        socket.connect(endpoint)
        bus = cls(address, limits, lambda envelope: port.send(wire.encode(envelope)))
        port = wire.AsyncSocket(socket, lambda frames: bus.receive(wire.decode_envelope(frames[0])))
        return bus

    def tell(self, address: str, message: Request[None]) -> None:
        self._post(EnvelopeKind.TELL, address, 0, message)

    def publish(self, topic: str, *fields: str) -> None:
        self.tell(SUPERVISOR, Publish(topic, list(fields)))

    async def ask(self, address: str, request: Request[R], kind: EnvelopeKind = EnvelopeKind.ASK) -> R:
        """Cancelling this cancels the handler at the other end."""
        ref = next(self._refs)
        self._post(kind, address, ref, request)
        self._asked[ref] = future = self._loop.create_future()
        try:
            answer: R = answer_decoder(type(request))(await future)
            return answer
        finally:
            if self._asked.pop(ref, None):
                self._send(Envelope(EnvelopeKind.CANCEL, address, ref))

    async def was_restarted(self) -> bool:
        """Whether an earlier life died by itself, as against falling asleep or ending with the whole service."""
        running = await self.ask(SUPERVISOR, ListActors(self.address))
        return any(actor.restarts for actor in running if actor.address == self.address)

    def spawn(self, work: Coroutine[Any, Any, R]) -> "asyncio.Task[R]":
        """Run work that outlives the request that began it. If it raises, the actor crashes."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def shielded(self, work: Coroutine[Any, Any, R]) -> R:
        """Await work that must not be left half done: if the asker goes, it goes on."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    async def serve(
        self, *actors: object, busy: Callable[[], bool] | None = None, short_lived: Callable[[], bool] | None = None
    ) -> Never:
        """Take requests for ever. Given `busy`, the process ends after a spell with nothing to do.

        The spell is short for one that is `fleeting`, if many of its role are awake.
        """
        for actor in actors:
            for name, member in vars(type(actor)).items():
                if mark := getattr(member, "handles", None):
                    self._handlers[mark[0]] = getattr(actor, name), mark[1]
        self._send(Envelope(EnvelopeKind.READY, SUPERVISOR))
        if busy:
            self.spawn(self._offer_to_sleep(busy, short_lived))
        await self._crash

    def receive(self, envelope: Envelope) -> None:
        self._received += 1
        self._active = self._loop.time()
        kind, ref = envelope.kind, envelope.ref
        if kind is EnvelopeKind.ANSWER or kind is EnvelopeKind.ERROR:
            future = self._asked.pop(ref, None)
            if not future or future.done():
                return
            if kind is EnvelopeKind.ANSWER:
                future.set_result(envelope.body)
            else:
                future.set_exception(_REFUSALS.get(envelope.name, OllieError)(msgspec.msgpack.decode(envelope.body)))
        elif kind is EnvelopeKind.CANCEL:
            if task := self._serving.pop(ref, None):
                # A turn later: a task that is cancelled before its first step never runs at all.
                self._loop.call_soon(task.cancel)
        elif kind is EnvelopeKind.TELL:
            self.spawn(self._handle(envelope))
        else:
            self._serving[ref] = self.spawn(self._handle(envelope))

    async def _handle(self, envelope: Envelope) -> None:
        try:
            handler, decode = self._handlers[envelope.name]
            body = msgspec.Raw(wire.encode(await handler(decode(envelope.body))))
            answer = Envelope(EnvelopeKind.ANSWER, envelope.peer, envelope.ref, body=body)
        except OllieError as error:
            answer = wire.error_envelope(envelope.peer, envelope.ref, error)
        except Exception as error:
            log.exception("%s failed", envelope.name)
            fault = OllieError(f"a fault in Ollie ({type(error).__name__}: {error}); `ollie logs` has the details")
            answer = wire.error_envelope(envelope.peer, envelope.ref, fault)
        if self._serving.pop(envelope.ref, None):
            self._active = self._loop.time()
            self._send(answer)

    def _post(self, kind: EnvelopeKind, address: str, ref: int, message: Request[Any]) -> None:
        self._send(Envelope(kind, address, ref, type(message).__name__, msgspec.Raw(wire.encode(message))))

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    async def _spell(self, short_lived: Callable[[], bool] | None) -> float:
        """A script's loop of runs would otherwise pile up two idle processes for each."""
        if short_lived and self.limits.idle_seconds > 2 * _CROWDED_SECONDS:
            await asyncio.sleep(_CROWDED_SECONDS)
            role = self.address.partition("/")[0]
            if short_lived() and len(await self.ask(SUPERVISOR, ListActors(f"{role}/"))) > _CROWD:
                return _CROWDED_SECONDS
        return self.limits.idle_seconds

    async def _offer_to_sleep(self, busy: Callable[[], bool], short_lived: Callable[[], bool] | None) -> None:
        spell = await self._spell(short_lived)
        while True:
            await asyncio.sleep(self._active + spell - self._loop.time())
            if self._loop.time() - self._active >= spell:
                self._active = self._loop.time()
                received, was_busy = self._received, busy()
                # Watches that are due must be answered first: they would not wake this actor again.
                for _ in range(_SETTLING_STEPS):
                    await asyncio.sleep(0)
                if not was_busy and not busy():
                    self._send(Envelope(EnvelopeKind.IDLE, SUPERVISOR, received))
