"""Passes remote tools' 9P tunnels on to the gateway. This is all that a remote machine may ask of the owner's.

It may open a tunnel only for an agent that has a call or a background process running there.
"""

import asyncio
import collections
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from protocol import wire
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import GATEWAY, Request
from protocol.messages.toolhost import OpenTunnel, TunnelRead, TunnelWrite
from protocol.wire import Envelope, EnvelopeKind

TunnelRequest = OpenTunnel | TunnelWrite | TunnelRead

_MAX_TUNNELS = 512
_MAX_REQUESTS = 4 * _MAX_TUNNELS
_MAX_REQUEST_BYTES = 1 << 20
_DECODERS: dict[str, Callable[[msgspec.Raw], Any]] = {
    message.__name__: msgspec.msgpack.Decoder(message).decode for message in (OpenTunnel, TunnelWrite, TunnelRead)
}


class AgentKey(NamedTuple):
    """The ids of an agent and its session."""

    session: str
    agent: str


class _RelayedTunnel(NamedTuple):
    """A tunnel that the remote machine has opened."""

    agent: AgentKey
    gateway_name: str
    """A random name that replaces the remote machine's, so that the machine can reach no tunnel but its own."""


class _RelayedRequest(NamedTuple):
    """A request that the gateway has not answered yet."""

    agent: AgentKey
    task: asyncio.Task[None]


class TunnelRelay:
    """Checks each request from the remote machine, passes it to the gateway, and sends the answer back."""

    def __init__(self, bus: Bus, send: Callable[[Envelope], None]) -> None:
        self._bus = bus
        self._send = send
        self._grants: collections.Counter[AgentKey] = collections.Counter()
        """How many calls and background processes each agent has on the remote machine."""
        self._tunnels: dict[str, _RelayedTunnel] = {}
        """By the remote machine's name for them."""
        self._requests: dict[int, _RelayedRequest] = {}
        """By the `ref` of their envelopes."""

    def grant(self, agent: AgentKey) -> None:
        """Allow tunnels for an agent, because a call or a background process of that agent begins."""
        self._grants[agent] += 1

    def release(self, agent: AgentKey) -> None:
        """Take back one `grant`. When an agent's last is gone, its tunnels are closed."""
        self._grants[agent] -= 1
        if not self._grants[agent]:
            del self._grants[agent]
            self._fail_requests_of(agent)

    def receive(self, envelope: Envelope) -> None:
        """Handle a request from the remote machine, or its cancellation."""
        if envelope.kind is EnvelopeKind.CANCEL:
            if cancelled := self._requests.pop(envelope.ref, None):
                cancelled.task.cancel()
            return

        is_tell = envelope.kind is EnvelopeKind.TELL
        try:
            request = _decode_request(envelope)
            tunnel = self._authorize(envelope.ref, request)
        except OllieError as error:
            if not is_tell:
                self._send(wire.error_envelope(GATEWAY, envelope.ref, error))
            return

        remote_name = request.tunnel
        request = replace(request, tunnel=tunnel.gateway_name)
        if is_tell and isinstance(request, TunnelWrite):
            self._bus.tell(GATEWAY, request)
            return

        task = self._bus.spawn(self._forward(envelope.ref, request))
        self._requests[envelope.ref] = _RelayedRequest(tunnel.agent, task)
        if isinstance(request, OpenTunnel):  # The gateway answers this when the tunnel ends.
            self._tunnels[remote_name] = tunnel
            task.add_done_callback(lambda _: self._tunnels.pop(remote_name, None))

    def cancel_all(self) -> None:
        """Cancel every request without an answer, because the stream that they came on is lost."""
        while self._requests:
            _, request = self._requests.popitem()
            request.task.cancel()

    def _authorize(self, ref: int, request: TunnelRequest) -> _RelayedTunnel:
        """Return the tunnel that a request uses or opens. Raise if that is over a limit, or its agent has no grant."""
        if ref in self._requests or len(self._requests) >= _MAX_REQUESTS:
            raise OllieError("too many requests are open; close some connections")

        tunnel = self._tunnels.get(request.tunnel)
        if isinstance(request, OpenTunnel):
            if tunnel or len(self._tunnels) >= _MAX_TUNNELS:
                raise OllieError("too many connections are open; close some")
            tunnel = _RelayedTunnel(AgentKey(request.session, request.agent), gateway_name=os.urandom(16).hex())

        if not tunnel or tunnel.agent not in self._grants:
            raise OllieError("permission denied: the right to the file tree ends with the tool call")
        return tunnel

    async def _forward(self, ref: int, request: Request[Any]) -> None:
        try:
            result = await self._bus.ask(GATEWAY, request, EnvelopeKind.ASK_ONCE)
            answer = Envelope(EnvelopeKind.ANSWER, GATEWAY, ref, body=msgspec.Raw(wire.encode(result)))
        except OllieError as error:
            answer = wire.error_envelope(GATEWAY, ref, error)
        if self._requests.pop(ref, None):
            self._send(answer)

    def _fail_requests_of(self, agent: AgentKey) -> None:
        refs = [ref for ref, request in self._requests.items() if request.agent == agent]
        for ref in refs:
            self._requests.pop(ref).task.cancel()
            self._send(wire.error_envelope(GATEWAY, ref, OllieError("the tool call has ended")))


def _decode_request(envelope: Envelope) -> TunnelRequest:
    """Return the tunnel request in an envelope, or raise if it holds anything else."""
    decode = _DECODERS.get(envelope.name)
    if not decode or envelope.peer != GATEWAY or len(envelope.body) > _MAX_REQUEST_BYTES:
        raise OllieError("a remote tool host may only relay 9P")
    try:
        request: TunnelRequest = decode(envelope.body)
    except (ValueError, RecursionError):
        raise OllieError("the request is malformed") from None
    return request
