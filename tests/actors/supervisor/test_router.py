"""The supervisor's socket."""

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message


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
