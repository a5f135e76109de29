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
from protocol.errors import OllieError
from protocol.messages import GATEWAY
from protocol.messages.toolhost import OpenTunnel, TunnelRead, TunnelWrite
from protocol.wire import Envelope, EnvelopeKind

Agent = tuple[str, str]
"""A session's id and an agent's."""

_MAX_LINES = 512
_MAX_REQUESTS = 4 * _MAX_LINES
_MAX_BYTES = 1 << 20
_DECODERS: dict[str, Callable[[msgspec.Raw], Any]] = {
    kind.__name__: msgspec.msgpack.Decoder(kind).decode for kind in (OpenTunnel, TunnelWrite, TunnelRead)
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
        if envelope.kind is EnvelopeKind.CANCEL:
            if served := self._serving.pop(envelope.ref, None):
                served[1].cancel()
            return None
        told = envelope.kind is EnvelopeKind.TELL
        try:
            agent, request, line = self._vet(envelope)
        except OllieError as error:
            return None if told else self._send(wire.error_envelope(GATEWAY, envelope.ref, error))
        if told and isinstance(request, TunnelWrite):
            return self._bus.tell(GATEWAY, request)
        task = self._bus.spawn(self._pass_on(envelope.ref, request))
        self._serving[envelope.ref] = agent, task
        if isinstance(request, OpenTunnel):
            self._lines[line] = agent, request.tunnel
            task.add_done_callback(lambda _: self._lines.pop(line, None))
        return None

    def hang_up(self) -> None:
        """Nobody is left to hear the answers."""
        while self._serving:
            self._serving.popitem()[1][1].cancel()

    def _vet(self, envelope: Envelope) -> tuple[Agent, OpenTunnel | TunnelWrite | TunnelRead, str]:
        """Whose request it is, its form for the gateway, and the remote name of its line."""
        decode = _DECODERS.get(envelope.name)
        if not decode or envelope.peer != GATEWAY or len(envelope.body) > _MAX_BYTES:
            raise OllieError("a remote tool host may only relay 9P")
        try:
            request: OpenTunnel | TunnelWrite | TunnelRead = decode(envelope.body)
        except (ValueError, RecursionError):
            raise OllieError("the request is malformed") from None
        if envelope.ref in self._serving or len(self._serving) >= _MAX_REQUESTS:
            raise OllieError("too many requests are open; close some connections")
        if not isinstance(request, OpenTunnel):
            agent, alias = self._lines.get(request.tunnel, (("", ""), ""))
        elif request.tunnel in self._lines or len(self._lines) >= _MAX_LINES:
            raise OllieError("too many connections are open; close some")
        else:
            agent, alias = (request.session, request.agent), os.urandom(16).hex()
        if agent not in self._running:
            raise OllieError("permission denied: the right to the file tree ends with the tool call")
        return agent, replace(request, tunnel=alias), request.tunnel

    async def _pass_on(self, ref: int, request: OpenTunnel | TunnelWrite | TunnelRead) -> None:
        try:
            body = wire.encode(await self._bus.ask(GATEWAY, request, EnvelopeKind.ASK_ONCE))
            answer = Envelope(EnvelopeKind.ANSWER, GATEWAY, ref, body=msgspec.Raw(body))
        except OllieError as error:
            answer = wire.error_envelope(GATEWAY, ref, error)
        if self._serving.pop(ref, None):
            self._send(answer)

    def _revoke(self, agent: Agent) -> None:
        for ref in [ref for ref, (whose, _) in self._serving.items() if whose == agent]:
            self._serving.pop(ref)[1].cancel()
            self._send(wire.error_envelope(GATEWAY, ref, OllieError("the tool call has ended")))
