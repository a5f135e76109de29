"""One connection to a remote server: an ssh process, the Unix socket that it forwards, and ZeroMQ over that."""

import asyncio
import contextlib
import glob
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import zmq

from protocol import wire
from protocol.messages.remote import Hello, Packet
from protocol.system import paths
from toolhost.remote.channel import MAX_BODY_BYTES, decode_frame
from toolhost.remote.install.installer import RESPONSE_TIMEOUT_SECONDS, Installer, RemoteServerInfo
from toolhost.remote.transports.ssh import (
    NO_FORWARDING,
    ConnectionLostError,
    LoginRefusedError,
    NoResponseError,
    SshProcess,
    SshTarget,
)

T = TypeVar("T")

_MAX_FRAME_BYTES = MAX_BODY_BYTES + 4096
_MAX_QUEUED_FRAMES = 64
_HEARTBEAT_INTERVAL_MS = 1000
_MAX_HEARTBEAT_TTL_MS = 6_000_000
"""Just under the longest that ZeroMQ allows."""


class RemoteConnection:
    """A ZeroMQ connection to the remote server. It never reconnects: `RemoteClient` makes a new one."""

    def __init__(self, ssh: SshProcess, server_info: RemoteServerInfo, path: str, heartbeat_timeout: float) -> None:
        """Connect to the forwarded socket at `path`. It ends after `heartbeat_timeout` seconds with no heartbeat."""
        self._ssh = ssh
        self.server_info = server_info
        loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = loop.create_future()
        self._server_hello: asyncio.Future[Hello] = loop.create_future()
        self._on_packet: Callable[[Packet], None] | None = None
        self._early_packets: list[Packet] = []
        """Those that arrived before `start_receiving`."""

        self._zmq_socket = _make_socket(server_info.secret, heartbeat_timeout)
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
        monitor = self._zmq_socket.get_monitor_socket(events, f"inproc://{os.urandom(8).hex()}")
        self._zmq_socket.connect(f"ipc://{path}")
        self._socket = wire.AsyncSocket(self._zmq_socket, self._receive)
        self._monitor = wire.AsyncSocket(monitor, lambda _: self.end())

    async def exchange_hello(self, hello_frame: bytes) -> Hello:
        """Send the channel's hello, and return the server's."""
        self.transmit(hello_frame)
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                return await self.run_while_connected(self._server_hello)
        except TimeoutError:
            raise NoResponseError("its tool host does not answer; end the ollie-outpost process there") from None
        except ConnectionLostError:
            if not await self._ssh.wait_for_exit(timeout=0.2):  # The login works, so only the forwarding failed.
                raise ConnectionLostError(NO_FORWARDING) from None
            raise await self._ssh.get_exit_error() from None

    def start_receiving(self, on_packet: Callable[[Packet], None]) -> None:
        """Pass each packet to `on_packet`, beginning with those that have arrived already."""
        self._on_packet = on_packet
        while self._early_packets:
            on_packet(self._early_packets.pop(0))

    def transmit(self, frame: bytes) -> None:
        """Send a frame, or end the connection if that fails."""
        try:
            self._socket.send(frame)
        except zmq.ZMQError:
            self.end()

    async def run_while_connected(self, work: Awaitable[T]) -> T:
        """Return the result of `work`. If the connection ends first, cancel it and raise ConnectionLostError."""
        task: asyncio.Future[Any] = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self.ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise ConnectionLostError("the connection keeps breaking; check the network")
            result: T = task.result()
            return result
        finally:
            task.cancel()

    def end(self) -> None:
        """Mark the connection as ended. Its user then leaves `connect`, which closes it."""
        if not self.ended.done():
            self.ended.set_result(None)

    def close(self) -> None:
        """Close the ZeroMQ sockets."""
        self._zmq_socket.disable_monitor()
        self._socket.close()
        self._monitor.close()

    def _receive(self, frames: list[bytes]) -> None:
        """Handle a frame. One hello comes first, and then only packets; anything else ends the connection."""
        try:
            frame = decode_frame(frames[0])
        except (ValueError, RecursionError):
            self.end()
            return

        if not self._server_hello.done():
            if isinstance(frame, Hello):
                self._server_hello.set_result(frame)
            else:
                self.end()
        elif isinstance(frame, Hello):
            self.end()
        elif self._on_packet:
            self._on_packet(frame)
        else:
            self._early_packets.append(frame)


@contextlib.asynccontextmanager
async def connect(
    target: SshTarget, link_id: str, installer: Installer, heartbeat_timeout: float
) -> AsyncIterator[RemoteConnection]:
    """Log in, start the remote server unless it runs, and connect to it. Raises OllieError or OSError."""
    async with contextlib.AsyncExitStack() as stack:
        _remove_sockets(link_id)  # A link that was killed has left its own.
        stack.callback(_remove_sockets, link_id)
        socket_name = f"{link_id}-{os.urandom(2).hex()}"

        try:
            # The control socket's path is relative, because ssh lengthens it, and a socket's path must be short.
            ssh = await SshProcess.start(target, f"{socket_name}.ctl", as_master=True)
            stack.callback(ssh.close)
            server_info = await installer.ensure_server(ssh, target.environment)
        except LoginRefusedError:
            # A user who needs a password or a second factor can log in by hand, and let Ollie share that connection.
            control_path = await target.find_user_master()
            if not control_path:
                raise
            ssh = await SshProcess.start(target, control_path, as_master=False)
            stack.callback(ssh.close)
            stack.push_async_callback(ssh.stop_forwarding)
            server_info = await installer.ensure_server(ssh, target.environment)

        await ssh.forward(paths.socket(socket_name), server_info.socket)
        connection = RemoteConnection(
            ssh, server_info, path=paths.socket(socket_name), heartbeat_timeout=heartbeat_timeout
        )
        stack.callback(connection.close)
        yield connection


def _make_socket(secret: str, heartbeat_timeout: float) -> "zmq.Socket[bytes]":
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    socket.plain_username = b"link"
    socket.plain_password = secret.encode()
    socket.sndhwm = 0  # No limit.
    # These two limit the memory that the remote machine can take up on this one.
    socket.rcvhwm = _MAX_QUEUED_FRAMES
    socket.maxmsgsize = _MAX_FRAME_BYTES
    socket.reconnect_ivl = -1  # Never.
    socket.linger = 0
    socket.heartbeat_ivl = _HEARTBEAT_INTERVAL_MS
    socket.heartbeat_timeout = int(heartbeat_timeout * 1000)
    # The TTL is the server's timeout for this end's heartbeats, and is three times as long.
    socket.heartbeat_ttl = min(int(heartbeat_timeout * 3000), _MAX_HEARTBEAT_TTL_MS)
    return socket


def _remove_sockets(link_id: str) -> None:
    for path in glob.glob(glob.escape(paths.runtime(link_id)) + "-*"):
        with contextlib.suppress(OSError):
            os.unlink(path)
