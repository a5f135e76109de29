"""All that a remote machine may ask of this one: to carry 9P for an agent whose tool is running there."""

import asyncio
import collections
import os
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from protocol import wire
from protocol.bus import Bus
from protocol.errors import Refusal
from protocol.messages import GATEWAY
from protocol.messages.toolhost import Converse, Hear, Say
from protocol.wire import Envelope, Kind

Agent = tuple[str, str]
"""A session's id and an agent's."""

_MAX_LINES = 512
_MAX_REQUESTS = 4 * _MAX_LINES
_MAX_BYTES = 1 << 20
_DECODERS: dict[str, Callable[[msgspec.Raw], Any]] = {
    kind.__name__: msgspec.msgpack.Decoder(kind).decode for kind in (Converse, Say, Hear)
}


class Relay:
    def __init__(self, bus: Bus, send: Callable[[Envelope], None]) -> None:
        self._bus, self._send = bus, send
        self._running: collections.Counter[Agent] = collections.Counter()
        self._lines: dict[str, tuple[Agent, str]] = {}
        """By the remote name. The gateway gets another, so the remote side can name no line but its own."""
        self._serving: dict[int, tuple[Agent, asyncio.Task[None]]] = {}

    def admit(self, agent: Agent) -> None:
        """A call or a background process of this agent's begins."""
        self._running[agent] += 1

    def dismiss(self, agent: Agent) -> None:
        self._running[agent] -= 1
        if not self._running[agent]:
            del self._running[agent]
            self._revoke(agent)

    def receive(self, envelope: Envelope) -> None:
        if envelope.kind is Kind.CANCEL:
            if served := self._serving.pop(envelope.ref, None):
                served[1].cancel()
            return None
        told = envelope.kind is Kind.TELL
        try:
            agent, request, line = self._vet(envelope)
        except Refusal as error:
            return None if told else self._send(wire.refusal(GATEWAY, envelope.ref, error))
        if told and isinstance(request, Say):
            return self._bus.tell(GATEWAY, request)
        task = self._bus.spawn(self._pass_on(envelope.ref, request))
        self._serving[envelope.ref] = agent, task
        if isinstance(request, Converse):
            self._lines[line] = agent, request.line
            task.add_done_callback(lambda _: self._lines.pop(line, None))
        return None

    def hang_up(self) -> None:
        """Nobody is left to hear the answers."""
        while self._serving:
            self._serving.popitem()[1][1].cancel()

    def _vet(self, envelope: Envelope) -> tuple[Agent, Converse | Say | Hear, str]:
        """Whose request it is, its form for the gateway, and the remote name of its line."""
        decode = _DECODERS.get(envelope.name)
        if not decode or envelope.peer != GATEWAY or len(envelope.body) > _MAX_BYTES:
            raise Refusal("a remote tool host may only relay 9P")
        try:
            request: Converse | Say | Hear = decode(envelope.body)
        except (ValueError, RecursionError):
            raise Refusal("the request is malformed") from None
        if envelope.ref in self._serving or len(self._serving) >= _MAX_REQUESTS:
            raise Refusal("too many requests are open; close some connections")
        if not isinstance(request, Converse):
            agent, alias = self._lines.get(request.line, (("", ""), ""))
        elif request.line in self._lines or len(self._lines) >= _MAX_LINES:
            raise Refusal("too many connections are open; close some")
        else:
            agent, alias = (request.session, request.agent), os.urandom(16).hex()
        if agent not in self._running:
            raise Refusal("permission denied: the right to the file tree ends with the tool call")
        return agent, replace(request, line=alias), request.line

    async def _pass_on(self, ref: int, request: Converse | Say | Hear) -> None:
        try:
            body = wire.encode(await self._bus.ask(GATEWAY, request, Kind.ASK_ONCE))
            answer = Envelope(Kind.ANSWER, GATEWAY, ref, body=msgspec.Raw(body))
        except Refusal as error:
            answer = wire.refusal(GATEWAY, ref, error)
        if self._serving.pop(ref, None):
            self._send(answer)

    def _revoke(self, agent: Agent) -> None:
        for ref in [ref for ref, (whose, _) in self._serving.items() if whose == agent]:
            self._serving.pop(ref)[1].cancel()
            self._send(wire.refusal(GATEWAY, ref, Refusal("the tool call has ended")))
