"""The routing of requests, with no processes: the test plays the router and the fork server."""

import asyncio
import socket
from unittest.mock import Mock

import pytest

from actors.supervisor import lifeline
from actors.supervisor.children import Child, Children
from protocol.bus import Bus
from protocol.config.limits import Limits
from protocol.errors import OllieError
from protocol.messages.agent import SessionChanged
from protocol.wire import EnvelopeKind


def connect(fork_server):
    """Return the supervisor's table of actors, and the bus of the one actor in it."""
    loop = asyncio.get_running_loop()
    children = Children(Mock(endpoint=""), fork_server, Limits(), on_restart=Mock(), on_start_failure=Mock())
    sender = Child("gateway")
    children.by_address[sender.address] = sender
    bus = Bus(sender.address, Limits(), lambda envelope: children.dispatch(sender, envelope))
    sender.mailbox.attach(lambda envelope: loop.call_soon(bus.receive, envelope))
    return children, bus


@pytest.mark.parametrize("kind", [EnvelopeKind.ASK, EnvelopeKind.ASK_ONCE, EnvelopeKind.WATCH])
def test_a_request_to_an_unknown_role_gets_an_error(kind):
    async def ask():
        children, bus = connect(Mock())
        with pytest.raises(OllieError, match="no actor has the address 'agnet/s/a'"):
            await asyncio.wait_for(bus.ask("agnet/s/a", SessionChanged(), kind), 5)
        assert list(children.by_address) == ["gateway"]

    asyncio.run(ask())


def test_a_tell_to_an_unknown_role_is_logged_and_not_kept(caplog):
    async def tell():
        children, bus = connect(Mock())
        bus.tell("agnet/s/a", SessionChanged())
        assert list(children.by_address) == ["gateway"]

    asyncio.run(tell())
    assert caplog.messages == ["gateway sent SessionChanged to 'agnet/s/a', which is of no known role"]


def test_an_actor_that_cannot_run_is_logged_although_nobody_waits_for_it(caplog):
    async def tell():
        supervisor_end, actor_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        children, bus = connect(Mock(fork=lambda request: supervisor_end))
        bus.tell("agent/s/a", SessionChanged())
        with actor_end:
            lifeline.send_report(actor_end, lifeline.ActorFailed("OllieError", "its journal is too new"))
        while "agent/s/a" in children.by_address:
            await asyncio.sleep(0.01)

    asyncio.run(tell())
    assert caplog.messages == ["agent/s/a cannot run: its journal is too new"]
