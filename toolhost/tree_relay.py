"""The tool host's side of a call's door: each connection goes to the gateway, as the calling agent."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import GATEWAY
from protocol.messages.toolhost import Caller, OpenTunnel, TunnelRead, TunnelWrite
from protocol.wire import EnvelopeKind
from toolhost.launcher.syscalls import Handle

MOST_LINES = 128


class Door:
    def __init__(self, bus: Bus, caller: Caller, call: str, used: Callable[[], None]) -> None:
        self._bus, self._caller, self._call, self._used = bus, caller, call, used
        self._loop = asyncio.get_running_loop()
        self._lines: set[asyncio.Task[None]] = set()
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_CLOEXEC)
        self._socket.setblocking(False)
        self.handle = Handle(theirs.detach())
        self._loop.add_reader(self._socket.fileno(), self._answer)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        for line in self._lines:
            line.cancel()

    def _answer(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, 1, 1)
        except OSError:
            return
        if not data and not fds:  # The tool has shut its end down, and it would stay readable for ever.
            self._loop.remove_reader(self._socket.fileno())
        for fd in fds:
            try:
                line = socket.socket(fileno=fd)
            except OSError:
                os.close(fd)
                continue
            if (line.family, line.type) == (socket.AF_UNIX, socket.SOCK_STREAM) and len(self._lines) < MOST_LINES:
                self._lines.add(task := self._bus.spawn(self._relay(line)))
                task.add_done_callback(self._lines.discard)
                self._used()
            else:
                line.close()

    async def _relay(self, line: socket.socket) -> None:
        name = os.urandom(16).hex()
        line.setblocking(False)
        with line, contextlib.suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                converse = OpenTunnel(name, self._caller.session, self._caller.agent, self._call)
                group.create_task(self._bus.ask(GATEWAY, converse, EnvelopeKind.ASK_ONCE))
                group.create_task(self._up(name, line))
                group.create_task(self._down(name, line))

    async def _up(self, name: str, line: socket.socket) -> None:
        data = b"more"
        while data:
            data = await self._receive(line)
            await self._bus.ask(GATEWAY, TunnelWrite(name, data), EnvelopeKind.ASK_ONCE)

    async def _down(self, name: str, line: socket.socket) -> None:
        while data := await self._bus.ask(GATEWAY, TunnelRead(name), EnvelopeKind.ASK_ONCE):
            await self._send(line, data)
        raise OllieError("the gateway has hung up")

    # The tool can keep a copy of this end and make it blocking again, so each call says DONTWAIT for itself.

    async def _receive(self, line: socket.socket) -> bytes:
        while True:
            try:
                return line.recv(1 << 17, socket.MSG_DONTWAIT)
            except BlockingIOError:
                await _until(line, self._loop.add_reader, self._loop.remove_reader)

    async def _send(self, line: socket.socket, data: bytes) -> None:
        while data:
            try:
                data = data[line.send(data, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                await _until(line, self._loop.add_writer, self._loop.remove_writer)


async def _until(line: socket.socket, watch: Callable[..., None], forget: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    watch(line.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        forget(line.fileno())
