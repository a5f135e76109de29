"""A hang-up ends a tool's connection to the file tree quietly, and any other error is logged."""

import asyncio
import os
import socket

import pytest

from protocol.bus import handles
from protocol.errors import ActorDied, OllieError
from protocol.messages.toolhost import Caller, OpenTunnel, TunnelRead, TunnelWrite
from protocol.workspace import Workspace
from support.joined import joined
from toolhost.tree_relay import TreeRelay


class MockGateway:
    """Answers every read with `reply`, or raises it."""

    def __init__(self, reply):
        self.reply = reply

    @handles
    async def open(self, request: OpenTunnel) -> None:
        await asyncio.Event().wait()

    @handles
    async def write(self, request: TunnelWrite) -> None:
        pass

    @handles
    async def read(self, request: TunnelRead) -> bytes:
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


async def relay_one_connection(reply, tool_hangs_up=False):
    """Connect as a tool does, and return when the relay of that connection has ended."""
    async with joined(lambda bus: bus.serve(MockGateway(reply))) as bus:
        connected = asyncio.Event()
        relay = TreeRelay(bus, Caller("session", "agent", Workspace.at("/"), {}), "call", connected.set)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, socket.socket(fileno=os.dup(relay.tool_end.fd)) as tool_socket:
                socket.send_fds(tool_socket, [b"9"], [theirs.fileno()])
            if tool_hangs_up:
                ours.close()
            await connected.wait()
            await asyncio.gather(*relay._relay_tasks)
        relay.close()


@pytest.mark.parametrize(
    ("reply", "tool_hangs_up"), [(b"", False), (ActorDied("the gateway died"), False), (b"unread", True)]
)
def test_a_hang_up_is_not_logged(caplog, reply, tool_hangs_up):
    asyncio.run(relay_one_connection(reply, tool_hangs_up))
    assert not caplog.records


def test_an_error_from_the_gateway_is_logged(caplog):
    asyncio.run(relay_one_connection(OllieError("too many connections")))
    assert "connection to the file tree failed" in caplog.text and "too many connections" in caplog.text


def test_a_bug_in_the_relay_is_logged_and_not_raised(caplog, monkeypatch):
    monkeypatch.setattr(TreeRelay, "_send", None)
    asyncio.run(relay_one_connection(b"data"))
    assert "TypeError" in caplog.text
