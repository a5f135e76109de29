"""The remote server: a detached process on the remote machine, which `ps` shows as `ollie-outpost`.

It runs the ordinary tool host, on a bus whose other end is the link instead of a supervisor. It outlives the ssh
login, so calls go on through an outage, and it exits when no link has been connected for too long.
"""

import asyncio
import contextlib
import fcntl
import hmac
import os
import signal
import subprocess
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
from protocol.messages.instructions import ReadSkill, SurveyWorkspace
from protocol.messages.remote import Hello, StopRemote, SyncConfig
from protocol.messages.toolhost import ListTools, ReleaseCalls, RunTool
from protocol.system import disk, freeze, logs, paths, tool_marker
from protocol.wire import Envelope, EnvelopeKind
from toolhost import actor, installation
from toolhost.remote import config_sync
from toolhost.remote.channel import MAX_BODY_BYTES, Channel, decode_frame

_POLL_SECONDS = 0.5
_FIRST_CONNECTION_SECONDS = 60
"""The extra time that a new server allows for its link to connect."""


class RemoteListener:
    """The server's ZeroMQ socket. It admits any peer that has the secret, and talks to the last that sent a hello."""

    def __init__(
        self, path: str, choose_channel: Callable[[Hello], Channel], on_envelope: Callable[[Envelope], None]
    ) -> None:
        """Listen at `path`. `choose_channel` returns the channel for a new connection: the present or a new one."""
        self._choose_channel = choose_channel
        self._on_envelope = on_envelope
        self.secret = os.urandom(16).hex().encode()
        self.channel = Channel()
        self._peer: bytes | None = None
        """The routing id of the present connection."""

        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        auth_socket = context.socket(zmq.ROUTER)
        auth_socket.bind("inproc://zeromq.zap.01")
        self._auth_socket = wire.AsyncSocket(auth_socket, self._authenticate)

        socket = context.socket(zmq.ROUTER)
        socket.plain_server = True
        socket.router_mandatory = True  # Sending to a peer that has gone raises an error.
        socket.zap_domain = b"ollie"
        socket.sndhwm = 0  # No limit.
        socket.bind(f"ipc://{path}")
        self._socket = wire.AsyncSocket(socket, self._receive)

    def probe_link(self) -> bool:
        """Return whether a link is connected, by sending to it. ZeroMQ drops a peer whose heartbeats have stopped."""
        self.channel.acknowledge()
        return self._peer is not None

    def _transmit(self, frame: bytes) -> None:
        if self._peer:
            try:
                self._socket.send(self._peer, frame)
            except zmq.ZMQError:
                self._peer = None

    def _receive(self, frames: list[bytes]) -> None:
        peer = frames[0]
        frame = decode_frame(frames[1])
        if isinstance(frame, Hello):
            self._accept(peer, frame)
        elif peer != self._peer:
            # A hello that was held up in a frozen connection has displaced this peer. Another hello makes it reconnect.
            with contextlib.suppress(zmq.ZMQError):
                self._socket.send(peer, Channel().encode_hello())
        elif envelope := self.channel.receive(frame):
            self._on_envelope(envelope)

    def _accept(self, peer: bytes, hello: Hello) -> None:
        """Make `peer` the present connection, and answer its hello."""
        self._peer = peer
        channel = self._choose_channel(hello)
        peer_received = hello.received if channel is self.channel else 0
        self.channel = channel
        self._transmit(channel.encode_hello())
        channel.attach(self._transmit, peer_received)

    def _authenticate(self, frames: list[bytes]) -> None:
        """Answer a ZAP request (ZeroMQ RFC 27). With the PLAIN mechanism, its last frame is the password."""
        body_start = frames.index(b"") + 1
        route = frames[:body_start]
        version, request_id = frames[body_start : body_start + 2]
        status = b"200" if hmac.compare_digest(frames[-1], self.secret) else b"400"
        empty_fields = [b"", b"", b""]  # The status text, the user id and the metadata.
        self._auth_socket.send(*route, version, request_id, status, *empty_fields)


class RemoteServer:
    """Connects the tool host's bus to the link, and decides when to exit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._login_environment = dict(os.environ)
        self.bus = Bus(TOOLHOST, limits, self._send_to_link)
        self.listener = RemoteListener(paths.socket("bus"), self._choose_channel, self._receive_from_link)
        self.ready = asyncio.Event()
        self.stopping = asyncio.Event()
        self._link_seen_at = self._loop.time() + _FIRST_CONNECTION_SECONDS
        self._incoming_refs: set[int] = set()
        """The link's unanswered requests. It has one open for each call and each background process."""
        self._outgoing_refs: set[int] = set()
        """The tool host's requests that the link has not answered."""
        self._agents_in_turn: set[str] = set()
        """The agents that have not released their calls, and so may still ask for a result."""

    @handles
    async def sync_config(self, request: SyncConfig) -> list[str]:
        """Update the copy of the owner's configuration, and return the files that it still lacks."""
        return config_sync.update_copy(request)

    @handles
    async def stop(self, request: StopRemote) -> None:
        """End every tool, and exit."""
        self.stopping.set()

    async def stop_when_abandoned(self, lock_fd: int) -> None:
        """Stop when no link has been connected for too long, or when the installation has been deleted."""
        while not self.stopping.is_set():
            await asyncio.sleep(_POLL_SECONDS)
            if self.listener.probe_link():
                self._link_seen_at = self._loop.time()
            has_work = self._incoming_refs or self._agents_in_turn
            timeout = self._limits.outage_seconds if has_work else self._limits.idle_seconds
            if self._loop.time() - self._link_seen_at > timeout or _is_uninstalled(lock_fd):
                self.stopping.set()

    async def send_heartbeats(self) -> None:
        """Keep a watchdog running, and show it that this process is not frozen."""
        command = installation.python_command("toolhost.remote.watchdog")
        command += [str(os.getpid()), str(self._limits.freeze_seconds)]
        while True:
            # An error means that the watchdog has died, or that there is no room for one yet.
            with (
                contextlib.suppress(OSError),
                subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=2) as watchdog,
            ):
                assert watchdog.stdin
                os.set_blocking(watchdog.stdin.fileno(), False)
                while True:
                    watchdog.stdin.write(b".")
                    await asyncio.sleep(self._limits.freeze_seconds / freeze.TICKS / 2)
            await asyncio.sleep(_POLL_SECONDS)

    def _choose_channel(self, hello: Hello) -> Channel:
        """Return the present channel if the link continues its stream, and otherwise start a new one."""
        self._link_seen_at = self._loop.time()
        if hello.stream and hello.stream == self.listener.channel.stream:
            return self.listener.channel

        # The link has restarted. Its requests are cancelled, but their calls go on, as they do when an agent dies,
        # and it will ask for them again.
        while self._incoming_refs:
            self.bus.receive(Envelope(EnvelopeKind.CANCEL, "link", self._incoming_refs.pop()))
        while self._outgoing_refs:
            self.bus.receive(wire.error_envelope("link", self._outgoing_refs.pop(), ActorDied("the link died")))
        return Channel(os.urandom(8).hex())

    def _receive_from_link(self, envelope: Envelope) -> None:
        if envelope.kind is EnvelopeKind.ASK:
            self._incoming_refs.add(envelope.ref)
            envelope.body = self._prepare_request(envelope.name, envelope.body)
        elif envelope.kind is EnvelopeKind.CANCEL:
            self._incoming_refs.discard(envelope.ref)
        else:
            self._outgoing_refs.discard(envelope.ref)
        self.bus.receive(envelope)

    def _send_to_link(self, envelope: Envelope) -> None:
        if envelope.kind is EnvelopeKind.READY:
            self.ready.set()
            return

        if envelope.kind in (EnvelopeKind.ANSWER, EnvelopeKind.ERROR):
            self._incoming_refs.discard(envelope.ref)
            if len(envelope.body) > MAX_BODY_BYTES:  # It would be sent again over each new connection, and end it.
                error = OllieError("the answer is too large; ask for less")
                envelope = wire.error_envelope(envelope.peer, envelope.ref, error)
        elif envelope.kind is EnvelopeKind.CANCEL:
            self._outgoing_refs.discard(envelope.ref)
        elif envelope.kind is not EnvelopeKind.TELL:
            self._outgoing_refs.add(envelope.ref)

        if not self.stopping.is_set():
            self.listener.channel.send(envelope)

    def _prepare_request(self, name: str, body: msgspec.Raw) -> msgspec.Raw:
        """Return a request's body with a complete environment, and note when an agent's turn begins or ends.

        The link sends only the owner's changes to the environment. The rest is this machine's.
        """
        if name == RunTool.__name__:
            call = msgspec.msgpack.decode(body, type=RunTool)
            self._agents_in_turn.add(call.caller.agent)
            environment = self._build_environment(call.caller.environment, call.caller.workspace.cwd)
            call.caller = replace(call.caller, environment=environment)
            return msgspec.Raw(wire.encode(call))
        if name in (ListTools.__name__, ReadSkill.__name__, SurveyWorkspace.__name__):
            fields = msgspec.msgpack.decode(body)
            fields["environment"] = self._build_environment(fields["environment"])
            return msgspec.Raw(wire.encode(fields))
        if name == ReleaseCalls.__name__:
            release = msgspec.msgpack.decode(body, type=ReleaseCalls)
            self._agents_in_turn.discard(release.agent)
        return body

    def _build_environment(self, changes: dict[str, str], cwd: str | None = None) -> dict[str, str]:
        """Return what tools may see of the login's environment, with the owner's changes. An empty value removes."""
        try:
            allowed = sandbox.tool_environment(self._login_environment, cwd)
        except (ConfigError, ValueError):  # The call itself will report that, unless it runs without the sandbox.
            allowed = {"PATH": self._login_environment.get("PATH", os.defpath)}
        return {name: value for name, value in (allowed | changes).items() if value and _is_utf8(name + value)}


def relocate_paths(root: str, name: str) -> None:
    """Keep this process's files under `root`, apart from those of any Ollie that the remote user runs.

    Each link has a directory of its own. Only the data directory is common to them all, because it records the
    projects that the user has trusted.
    """
    directory = f"{root}/hosts/{name}"
    paths.relocate(
        {
            "XDG_CONFIG_HOME": f"{directory}/config",
            "XDG_STATE_HOME": f"{directory}/state",
            "XDG_CACHE_HOME": f"{directory}/cache",
            "XDG_RUNTIME_DIR": f"{directory}/run",
            "XDG_DATA_HOME": f"{root}/hosts/shared",
        },
        also_hidden=f"{root}/hosts",
    )


async def serve(limits: Limits, lock_fd: int) -> None:
    """Run the tool host until the server stops, and then exit the process."""
    server = RemoteServer(limits)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, server.stopping.set)

    tool_host = asyncio.create_task(actor.main(server.bus, keeps_reserve=False))
    # If the tool host fails, neither of the waits below may block.
    tool_host.add_done_callback(lambda _: server.ready.set())
    tool_host.add_done_callback(lambda _: server.stopping.set())
    await server.ready.wait()
    server.bus.spawn(server.bus.serve(server))
    server.bus.spawn(server.stop_when_abandoned(lock_fd))
    server.bus.spawn(server.send_heartbeats())

    _write_server_info(server.listener.secret)
    if not tool_host.done():
        # `bootstrap` waits for this line. Its pipe does not outlast the login, so later output goes to stderr.
        os.write(1, b"ready\n")
        os.dup2(2, 1)

    await server.stopping.wait()
    tool_host.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await tool_host
    if not _is_uninstalled(lock_fd):  # Otherwise these paths may be the next server's by now.
        for path in (paths.runtime("card"), paths.runtime("bus"), paths.short_link()):
            with contextlib.suppress(OSError):
                os.unlink(path)
    os._exit(0)  # Like every actor it needs no orderly shutdown, and its tasks would only log errors during one.


def main() -> None:
    """Run the server, with the arguments that `bootstrap` gives. The lock tells `bootstrap` that one is running."""
    root, name, limits_json = sys.argv[1:]
    relocate_paths(root, name)
    lock_fd = os.open(paths.runtime("lock"), os.O_WRONLY)
    fcntl.lockf(lock_fd, fcntl.LOCK_EX)

    with open("/proc/self/comm", "w") as file:
        file.write("ollie-outpost")
    paths.make_private_dir(os.path.dirname(logs.path()))
    logs.setup("outpost")
    tool_marker.kill_marked()
    asyncio.run(serve(msgspec.json.decode(limits_json, type=Limits), lock_fd))


def _write_server_info(secret: bytes) -> None:
    """Write the file `card`, from which `bootstrap` tells each new connection how to reach this server."""
    info = {
        "bundle": paths.installation(),
        "socket": paths.socket("bus"),
        "secret": secret.decode(),
        "config": paths.config(),
    }
    disk.write_atomic(paths.runtime("card"), msgspec.json.encode(info))


def _is_uninstalled(lock_fd: int) -> bool:
    """Return whether the user has deleted this installation. A link that still needs one installs it again."""
    try:
        return not os.path.samestat(os.fstat(lock_fd), os.stat(paths.runtime("lock")))
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _is_utf8(text: str) -> bool:
    """Return whether a string from the environment can be encoded, as it must be to go in a message."""
    return text == text.encode("utf-8", "replace").decode()
