"""The supervisor's socket."""

import asyncio

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from actors.supervisor.router import Router
from protocol import wire
from protocol.wire import Envelope, EnvelopeKind


@pytest.mark.parametrize("password", [None, b"guess"])
def test_the_bus_refuses_a_peer_without_a_secret(world, password):
    pids = world.pids()
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger = 0
        if password:
            peer.plain_username, peer.plain_password = b"actor", password
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with peer.get_monitor_socket(ends) as monitor:
            peer.connect(f"ipc://{world.runtime}/ollie/bus")
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
            peer.disable_monitor()
    assert world.pids() == pids


def test_an_envelope_that_cannot_be_decoded_is_logged_and_the_next_arrives(monkeypatch, caplog):
    context = zmq.Context()
    monkeypatch.setattr(zmq.Context, "instance", lambda: context)

    async def receive():
        received = asyncio.Queue()
        router = Router("inproc://bus")
        router.admit(b"secret", received.put_nowait)
        with context.socket(zmq.DEALER) as actor:
            actor.routing_id = b"secret"
            actor.connect(router.endpoint)
            actor.send(b"not an envelope")
            actor.send(wire.encode(Envelope(EnvelopeKind.READY, "supervisor")))
            envelope = await asyncio.wait_for(received.get(), 30)
        context.destroy(linger=0)
        return envelope

    assert asyncio.run(receive()).kind is EnvelopeKind.READY
    assert "cannot be decoded" in caplog.text
