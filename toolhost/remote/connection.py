"""One connection to an outpost: an ssh, the socket that it forwards, and ZeroMQ over that."""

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
from toolhost.remote.channel import MAX_BODY_BYTES, open_frame
from toolhost.remote.install.installer import SILENCE_SECONDS, Card, Installer
from toolhost.remote.transports import ssh
from toolhost.remote.transports.ssh import Cut, LoginRefused, Silence, Ssh, Target

T = TypeVar("T")
_MAX_FRAME_BYTES = MAX_BODY_BYTES + 4096
_LONGEST_TTL_MS = 6_000_000


class Connection:
    def __init__(self, ssh: Ssh, card: Card, path: str, patience: float) -> None:
        """It counts as frozen after `patience` seconds without an answer to a heartbeat."""
        self._ssh, self.card = ssh, card
        loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = loop.create_future()
        self._greeted: asyncio.Future[Hello] = loop.create_future()
        self._receive: Callable[[Packet], None] | None = None
        self._early: list[Packet] = []
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.plain_username, socket.plain_password = b"link", card.secret.encode()
        socket.sndhwm, socket.rcvhwm, socket.maxmsgsize = 0, 64, _MAX_FRAME_BYTES
        socket.reconnect_ivl, socket.linger = -1, 0
        socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, int(patience * 1000)
        socket.heartbeat_ttl = min(int(patience * 3000), _LONGEST_TTL_MS)
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
        monitor = socket.get_monitor_socket(events, f"inproc://{os.urandom(8).hex()}")
        socket.connect(f"ipc://{path}")
        self._socket = socket
        self._ports = wire.AsyncSocket(socket, self._hear), wire.AsyncSocket(monitor, lambda _: self.end())

    async def greet(self, greeting: bytes) -> Hello:
        self.transmit(greeting)
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                return await self.during(self._greeted)
        except TimeoutError:
            raise Silence("its tool host does not answer; end the ollie-outpost process there") from None
        except Cut:
            if await self._ssh.outlasts(0.2):
                raise Cut(ssh.NO_FORWARDING) from None
            raise await self._ssh.last_words() from None

    def listen(self, receive: Callable[[Packet], None]) -> None:
        self._receive = receive
        while self._early:
            receive(self._early.pop(0))

    def transmit(self, frame: bytes) -> None:
        try:
            self._ports[0].send(frame)
        except zmq.ZMQError:
            self.end()

    async def during(self, work: Awaitable[T]) -> T:
        """Raises Cut if the connection ends first."""
        task: asyncio.Future[Any] = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self.ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Cut("the connection keeps breaking; check the network")
            result: T = task.result()
            return result
        finally:
            task.cancel()

    def end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def close(self) -> None:
        self._socket.disable_monitor()
        for port in self._ports:
            port.close()

    def _hear(self, frames: list[bytes]) -> None:
        try:
            frame = open_frame(frames[0])
        except (ValueError, RecursionError):
            return self.end()
        if isinstance(frame, Hello) == self._greeted.done():
            return self.end()  # One greeting comes first, and no other.
        if isinstance(frame, Hello):
            return self._greeted.set_result(frame)
        return self._receive(frame) if self._receive else self._early.append(frame)


@contextlib.asynccontextmanager
async def connect(target: Target, name: str, installer: Installer, patience: float) -> AsyncIterator[Connection]:
    """`name` is for this link's sockets. Raises Refusal or OSError."""
    async with contextlib.AsyncExitStack() as stack:
        _remove_sockets(name)  # A link that was killed has left its own.
        stack.callback(_remove_sockets, name)
        stem = f"{name}-{os.urandom(2).hex()}"
        try:
            # Relative, because ssh lengthens it, and a socket's path must be short.
            stack.callback((ssh := await Ssh.start(target, f"{stem}.ctl", as_master=True)).close)
            card = await installer.attend(ssh, target.environment)
        except LoginRefused:
            # Who needs a password or a second factor can log in by hand, and lend that connection.
            if not (master := await target.open_master()):
                raise
            stack.callback((ssh := await Ssh.start(target, master, as_master=False)).close)
            stack.push_async_callback(ssh.stop_forwarding)
            card = await installer.attend(ssh, target.environment)
        await ssh.forward(paths.socket(stem), card.socket)
        connection = Connection(ssh, card, paths.socket(stem), patience)
        stack.callback(connection.close)
        yield connection


def _remove_sockets(name: str) -> None:
    for path in glob.glob(glob.escape(paths.runtime(name)) + "-*"):
        with contextlib.suppress(OSError):
            os.unlink(path)
