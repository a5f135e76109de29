"""Neither the link nor the remote server trusts the other end of its socket."""

import contextlib
import itertools
import json
import os

import msgspec
import pytest
import zmq
from zmq.auth.thread import ThreadAuthenticator

from gateway9p import codec
from protocol import wire
from protocol.messages.remote import Hello, Packet
from protocol.messages.supervisor import LoadEnvironment
from protocol.messages.toolhost import OpenTunnel, ToolResult, TunnelRead, TunnelWrite
from protocol.wire import Envelope, EnvelopeKind
from support.model import shell
from support.world import eventually, meanwhile
from toolhost.remote.channel import Channel, decode_frame

VERSION = b"\x13\0\0\0\x64\xff\xff\0\x20\0\0\x06\x009P2000"


@pytest.fixture
def context():
    made = zmq.Context()
    made.rcvtimeo, made.linger = 60_000, 0
    yield made
    made.destroy()


def read_server_info(sshd):
    return json.loads(next(sshd.installation.glob("hosts/*/run/card")).read_text())


class MockServer:
    """Takes the place of the remote server's socket, and sends what the test tells it to."""

    def __init__(self, context, info):
        self.authenticator = ThreadAuthenticator(context)
        self.authenticator.start()
        self.authenticator.configure_plain(passwords={"link": info["secret"]})
        self.socket = context.socket(zmq.ROUTER)
        self.socket.plain_server = True
        os.unlink(info["socket"])
        self.socket.bind(f"ipc://{info['socket']}")
        self.channel, self.refs = Channel("mock"), itertools.count(1)
        self.received = []

    def transmit(self, frame):
        self.socket.send_multipart([self.route, frame])

    def next(self, matches):
        while True:
            self.route, data = self.socket.recv_multipart()
            if isinstance(frame := decode_frame(data), Hello):
                self.transmit(self.channel.encode_hello())
                self.channel.attach(self.transmit, frame.received if frame.stream == "mock" else 0)
            elif envelope := self.channel.receive(frame):
                self.received.append(envelope)
                if envelope.name == "SyncConfig":
                    self.answer(envelope, [])
                if matches(envelope):
                    return envelope

    def answer(self, envelope, value):
        self.channel.send(Envelope(EnvelopeKind.ANSWER, "", envelope.ref, body=msgspec.Raw(wire.encode(value))))

    def post(self, peer, request, name=""):
        body, ref = msgspec.Raw(wire.encode(request)), next(self.refs)
        self.channel.send(Envelope(EnvelopeKind.ASK_ONCE, peer, ref, name or type(request).__name__, body))
        return ref

    def reply(self, ref):
        return self.next(lambda envelope: envelope.ref == ref)

    def is_refused(self, *request):
        return self.reply(self.post(*request)).kind is EnvelopeKind.ERROR

    def close(self):
        self.authenticator.stop()


def test_the_remote_side_can_only_answer_and_relay_for_a_running_call(world, sshd, context):
    agent, idle = sshd.agent(), sshd.agent("idle")
    session, caller, bystander = (world.read(f"{each}/id").strip() for each in ("session/s", agent, idle))
    turn = meanwhile(world.results, agent, shell("touch began; sleep 100"))
    eventually((sshd.project / "began").exists)
    (link,) = world.pids("link")
    with contextlib.closing(MockServer(context, read_server_info(sshd))) as mock:
        world.kill(*sshd.clients())
        call = mock.next(lambda envelope: envelope.name == "RunTool")
        assert msgspec.msgpack.decode(call.body)["epoch"], "another host would run the call again"

        assert mock.is_refused("supervisor", LoadEnvironment())
        assert mock.is_refused("supervisor", OpenTunnel("a", session, caller))
        assert mock.is_refused("gateway", OpenTunnel("a", session, bystander))
        assert mock.is_refused("gateway", OpenTunnel("a", "another", caller))
        assert mock.is_refused("gateway", TunnelRead("a"))
        assert mock.is_refused("gateway", [1, 2], "OpenTunnel")
        mock.channel.send(Envelope(EnvelopeKind.ERROR, "", 12345))

        for nonsense in (b"\xff", wire.encode(Hello("x", 0)), b"\x91" * 100_000):
            mock.transmit(nonsense)
            mock.next(lambda envelope: envelope.name == "SyncConfig")  # It has hung up, and come back.
        mock.transmit(wire.encode(Packet(0, 99, call)))

        tunnel = mock.post("gateway", OpenTunnel("a", session, caller))
        assert not mock.is_refused("gateway", TunnelWrite("a", VERSION))
        received = msgspec.msgpack.decode(mock.reply(mock.post("gateway", TunnelRead("a"))).body)
        assert received.endswith(b"9P2000") and len(received) < codec.IO_HEADER

        mock.answer(call, ToolResult("\x1b[2J" + "x" * 1_000_000))
        assert mock.reply(tunnel).kind is EnvelopeKind.ERROR
        assert mock.is_refused("gateway", OpenTunnel("b", session, caller))
        # The request to finish the checkpoint may have come already.
        early = [envelope for envelope in mock.received if envelope.name == "FinishCheckpoint"]
        mock.answer(early[0] if early else mock.next(lambda envelope: envelope.name == "FinishCheckpoint"), None)
        assert set(shown := turn.result(60)[0]) == {"x"} and len(shown) < 100_000
    assert world.pids("link") == [link]


def test_the_remote_server_requires_its_secret(sshd, context):
    sshd.agent()
    socket = context.socket(zmq.DEALER)
    socket.plain_username, socket.plain_password = b"link", b"0" * 32
    auth_failures = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
    socket.connect(f"ipc://{read_server_info(sshd)['socket']}")
    assert auth_failures.poll(60_000)
