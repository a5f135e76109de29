"""The detached process on the remote machine: the ordinary tool host, with a link in place of a supervisor."""

import asyncio
import contextlib
import fcntl
import hmac
import os
import signal
import sys
from collections.abc import Callable

import msgspec
import zmq
from msgspec.structs import replace

from protocol import wire
from protocol.bus import Bus, handles
from protocol.config import sandbox
from protocol.config.limits import Limits
from protocol.errors import ActorDied, ConfigError, OllieError
from protocol.messages import TOOLHOST
from protocol.messages.instructions import ReadSkill
from protocol.messages.remote import Hello, StopRemote, SyncConfig
from protocol.messages.toolhost import ListTools, ReleaseCalls, RunTool
from protocol.system import disk, logs, paths, tool_marker
from protocol.wire import Envelope, EnvelopeKind
from toolhost import actor
from toolhost.remote import config_sync
from toolhost.remote.channel import MAX_BODY_BYTES, Channel, open_frame

# The outpost's socket. It admits whoever shows the secret, and talks to the last who greeted it.


class Gate:
    def __init__(self, path: str, greet: Callable[[Hello], Channel], receive: Callable[[Envelope], None]) -> None:
        """`greet` chooses the channel for a new connection."""
        self._greet, self._deliver = greet, receive
        self.secret = os.urandom(16).hex().encode()
        self.channel = Channel()
        self._route: bytes | None = None
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        doorman = context.socket(zmq.ROUTER)
        doorman.bind("inproc://zeromq.zap.01")
        self._doorman = wire.AsyncSocket(doorman, self._authenticate)
        socket = context.socket(zmq.ROUTER)
        socket.plain_server = socket.router_mandatory = True
        socket.zap_domain = b"ollie"
        socket.sndhwm = 0
        socket.bind(f"ipc://{path}")
        self._port = wire.AsyncSocket(socket, self._receive)

    def knock(self) -> bool:
        """Whether a link is there. ZeroMQ drops one whose heartbeats have stopped."""
        self.channel.acknowledge()
        return self._route is not None

    def _transmit(self, frame: bytes) -> None:
        if self._route:
            try:
                self._port.send(self._route, frame)
            except zmq.ZMQError:
                self._route = None

    def _receive(self, frames: list[bytes]) -> None:
        route, frame = frames[0], open_frame(frames[1])
        if isinstance(frame, Hello):
            self._route, known = route, self.channel
            self.channel = self._greet(frame)
            self._transmit(self.channel.greeting())
            self.channel.attach(self._transmit, frame.received if self.channel is known else 0)
        elif route != self._route:
            # A greeting that was held up in a frozen connection has displaced this one. Have it start over.
            with contextlib.suppress(zmq.ZMQError):
                self._port.send(route, Channel().greeting())
        elif envelope := self.channel.take(frame):
            self._deliver(envelope)

    def _authenticate(self, frames: list[bytes]) -> None:
        """Answer a ZAP request (ZeroMQ RFC 27). PLAIN's password comes last."""
        *route, version, request = frames[: frames.index(b"") + 3]
        status = b"200" if hmac.compare_digest(frames[-1], self.secret) else b"400"
        self._doorman.send(*route, version, request, status, b"", b"", b"")


# Where an outpost keeps its files, apart from those of any Ollie that the remote user runs.


def move_in(root: str, name: str) -> None:
    """Each link has a directory of its own. What the user has trusted holds for them all."""
    own = f"{root}/hosts/{name}"
    paths.relocate(
        {
            "XDG_CONFIG_HOME": f"{own}/config",
            "XDG_STATE_HOME": f"{own}/state",
            "XDG_CACHE_HOME": f"{own}/cache",
            "XDG_RUNTIME_DIR": f"{own}/run",
            "XDG_DATA_HOME": f"{root}/hosts/shared",
        },
        also_closed=f"{root}/hosts",
    )


_TICK_SECONDS = 0.5
_FIRST_VISIT_SECONDS = 60


class Outpost:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._login = limits, dict(os.environ)
        self.bus = Bus(TOOLHOST, limits, self._send)
        self.gate = Gate(paths.socket("bus"), self._greet, self._receive)
        self.ready, self.leaving = asyncio.Event(), asyncio.Event()
        self._seen = asyncio.get_running_loop().time() + _FIRST_VISIT_SECONDS
        self._owed: set[int] = set()
        """The link's unanswered requests. It has one open for each call and each background process."""
        self._asked: set[int] = set()
        self._in_turn: set[str] = set()
        """The agents that may yet come for a result."""

    @handles
    async def mirror(self, request: SyncConfig) -> list[str]:
        return config_sync.apply(request)

    @handles
    async def leave(self, request: StopRemote) -> None:
        self.leaving.set()

    async def leave_when_abandoned(self, lock: int) -> None:
        loop, limits = asyncio.get_running_loop(), self._limits
        while not self.leaving.is_set():
            await asyncio.sleep(_TICK_SECONDS)
            if self.gate.knock():
                self._seen = loop.time()
            at_work = self._owed or self._in_turn
            patience = limits.outage_seconds if at_work else limits.idle_seconds
            if loop.time() - self._seen > patience or _is_removed(lock):
                self.leaving.set()

    def _greet(self, greeting: Hello) -> Channel:
        self._seen = asyncio.get_running_loop().time()
        if greeting.stream and greeting.stream == self.gate.channel.stream:
            return self.gate.channel
        # Another life of the link. Calls go on, as they do when an agent dies, and it will ask for them.
        while self._owed:
            self.bus.receive(Envelope(EnvelopeKind.CANCEL, "link", self._owed.pop()))
        while self._asked:
            self.bus.receive(wire.error_envelope("link", self._asked.pop(), ActorDied("the link died")))
        return Channel(os.urandom(8).hex())

    def _receive(self, envelope: Envelope) -> None:
        if envelope.kind is EnvelopeKind.ASK:
            self._owed.add(envelope.ref)
            envelope.body = self._settle(envelope.name, envelope.body)
        else:
            (self._owed if envelope.kind is EnvelopeKind.CANCEL else self._asked).discard(envelope.ref)
        self.bus.receive(envelope)

    def _send(self, envelope: Envelope) -> None:
        if envelope.kind is EnvelopeKind.READY:
            return self.ready.set()
        if envelope.kind in (EnvelopeKind.ANSWER, EnvelopeKind.ERROR):
            self._owed.discard(envelope.ref)
            if len(envelope.body) > MAX_BODY_BYTES:  # It would be sent again over each new connection, and end it.
                envelope = wire.error_envelope(
                    envelope.peer, envelope.ref, OllieError("the answer is too large; ask for less")
                )
        elif envelope.kind is EnvelopeKind.CANCEL:
            self._asked.discard(envelope.ref)
        elif envelope.kind is not EnvelopeKind.TELL:
            self._asked.add(envelope.ref)
        return None if self.leaving.is_set() else self.gate.channel.send(envelope)

    def _settle(self, name: str, body: msgspec.Raw) -> msgspec.Raw:
        """Requests bring only the owner's changes to the environment. The rest is this machine's."""
        if name == RunTool.__name__:
            call = msgspec.msgpack.decode(body, type=RunTool)
            self._in_turn.add(call.caller.agent)
            environment = self._environment(call.caller.environment, call.caller.workspace.cwd)
            call.caller = replace(call.caller, environment=environment)
            return msgspec.Raw(wire.encode(call))
        if name in (ListTools.__name__, ReadSkill.__name__):
            request = msgspec.msgpack.decode(body)
            return msgspec.Raw(wire.encode(request | {"environment": self._environment(request["environment"])}))
        if name == ReleaseCalls.__name__:
            self._in_turn.discard(msgspec.msgpack.decode(body, type=ReleaseCalls).agent)
        return body

    def _environment(self, changes: dict[str, str], cwd: str | None = None) -> dict[str, str]:
        try:
            passed = sandbox.tool_environment(self._login, cwd)
        except (ConfigError, ValueError):  # The call will say so, unless it does without the sandbox.
            passed = {"PATH": self._login.get("PATH", os.defpath)}
        return {name: value for name, value in (passed | changes).items() if value and _is_text(name + value)}


def _is_removed(lock: int) -> bool:
    """Whether the user has deleted this installation. A link that still wants one installs it anew."""
    try:
        return not os.path.samestat(os.fstat(lock), os.stat(paths.runtime("lock")))
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _is_text(text: str) -> bool:
    return text == text.encode("utf-8", "replace").decode()


async def serve(limits: Limits, lock: int) -> None:
    outpost = Outpost(limits)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, outpost.leaving.set)
    host = asyncio.create_task(actor.main(outpost.bus))
    host.add_done_callback(lambda _: outpost.ready.set())
    host.add_done_callback(lambda _: outpost.leaving.set())
    await outpost.ready.wait()
    outpost.bus.spawn(outpost.bus.serve(outpost))
    outpost.bus.spawn(outpost.leave_when_abandoned(lock))
    card = {
        "bundle": paths.installation(),
        "socket": paths.socket("bus"),
        "secret": outpost.gate.secret.decode(),
        "config": paths.config(),
    }
    disk.write_atomic(paths.runtime("card"), msgspec.json.encode(card))
    if not host.done():
        os.write(1, b"ready\n")
        os.dup2(2, 1)
    await outpost.leaving.wait()
    host.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await host
    if not _is_removed(lock):  # Or these may be its successor's.
        for path in (paths.runtime("card"), paths.runtime("bus"), paths.short_link()):
            with contextlib.suppress(OSError):
                os.unlink(path)
    os._exit(0)  # Like every actor it needs no goodbye, and its tasks would only complain of one.


def main() -> None:
    root, name, limits = sys.argv[1:]
    move_in(root, name)
    fcntl.lockf(lock := os.open(paths.runtime("lock"), os.O_WRONLY), fcntl.LOCK_EX)
    with open("/proc/self/comm", "w") as file:
        file.write("ollie-outpost")
    paths.make_private_dir(os.path.dirname(logs.path()))
    logs.setup("outpost")
    tool_marker.kill_marked()
    asyncio.run(serve(msgspec.json.decode(limits, type=Limits), lock))
