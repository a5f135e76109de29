"""Relays a tool's 9P connections to the gateway, which serves the file tree with the rights of the calling agent.

This is the tool host's side of `protocol.system.tool_socket`. The tool inherits a socket, and for each connection it
sends one end of a new socket pair through it.
"""

import asyncio
import logging
import os
import socket
from collections.abc import Callable

from protocol.bus import Bus
from protocol.errors import ActorDied
from protocol.messages import GATEWAY
from protocol.messages.toolhost import Caller, OpenTunnel, TunnelRead, TunnelWrite
from protocol.wire import EnvelopeKind
from toolhost.launcher.syscalls import OwnedFd

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 128
_READ_BYTES = 1 << 17


class _TunnelClosedError(Exception):
    """The gateway has hung up. Raising this ends the connection's other tasks."""


class TreeRelay:
    """One call's tool socket. The tool inherits `tool_end`, and `on_connect` is called for each connection."""

    def __init__(self, bus: Bus, caller: Caller, call_id: str, on_connect: Callable[[], None]) -> None:
        self._bus = bus
        self._caller = caller
        self._call_id = call_id
        self._on_connect = on_connect
        self._loop = asyncio.get_running_loop()
        self._relay_tasks: set[asyncio.Task[None]] = set()

        self._socket, tool_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_CLOEXEC)
        self._socket.setblocking(False)
        self.tool_end = OwnedFd(tool_end.detach())
        self._loop.add_reader(self._socket.fileno(), self._accept)

    def close(self) -> None:
        """Accept no more connections, and end those that are open."""
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        for task in self._relay_tasks:
            task.cancel()

    def _accept(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, bufsize=1, maxfds=1)
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            log.warning("cannot accept a tool's connection to the file tree: %s", error)
            return
        if not data and not fds:  # The tool has shut its end down, so ours would stay readable for ever.
            self._loop.remove_reader(self._socket.fileno())
        for fd in fds:
            self._start_relay(fd)

    def _start_relay(self, fd: int) -> None:
        """Relay a descriptor that the tool has sent, or close it if it is no Unix stream socket, or one too many."""
        try:
            connection = socket.socket(fileno=fd)
        except OSError:
            os.close(fd)
            return
        is_unix_stream = connection.family == socket.AF_UNIX and connection.type == socket.SOCK_STREAM
        if not is_unix_stream or len(self._relay_tasks) >= _MAX_CONNECTIONS:
            connection.close()
            return
        task = self._bus.spawn(self._relay(connection))
        self._relay_tasks.add(task)
        task.add_done_callback(self._relay_tasks.discard)
        self._on_connect()

    async def _relay(self, connection: socket.socket) -> None:
        """Open a tunnel to the gateway, and copy bytes both ways until one side hangs up."""
        tunnel = os.urandom(16).hex()
        request = OpenTunnel(tunnel=tunnel, session=self._caller.session, agent=self._caller.agent, call=self._call_id)
        connection.setblocking(False)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._bus.ask(GATEWAY, request, EnvelopeKind.ASK_ONCE))
                group.create_task(self._copy_to_gateway(tunnel, connection))
                group.create_task(self._copy_to_tool(tunnel, connection))
        except* (_TunnelClosedError, ConnectionError, ActorDied):
            pass  # One side has hung up, or the gateway has died, which the supervisor logs.
        except* Exception:  # Letting the actor crash would interrupt every other call too.
            log.exception("a tool's connection to the file tree failed")
        finally:
            connection.close()

    async def _copy_to_gateway(self, tunnel: str, connection: socket.socket) -> None:
        while True:
            data = await self._receive(connection)
            await self._bus.ask(GATEWAY, TunnelWrite(tunnel, data), EnvelopeKind.ASK_ONCE)
            if not data:  # That empty write told the gateway that the tool has hung up.
                return

    async def _copy_to_tool(self, tunnel: str, connection: socket.socket) -> None:
        while data := await self._bus.ask(GATEWAY, TunnelRead(tunnel), EnvelopeKind.ASK_ONCE):
            await self._send(connection, data)
        raise _TunnelClosedError

    # The tool can keep a copy of our end of the connection and make it blocking again, which would hang the event
    # loop. So these two pass MSG_DONTWAIT each time, and do not use the loop's own socket methods.

    async def _receive(self, connection: socket.socket) -> bytes:
        while True:
            try:
                return connection.recv(_READ_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                await _wait_until_ready(connection, self._loop.add_reader, self._loop.remove_reader)

    async def _send(self, connection: socket.socket, data: bytes) -> None:
        while data:
            try:
                sent = connection.send(data, socket.MSG_DONTWAIT)
                data = data[sent:]
            except BlockingIOError:
                await _wait_until_ready(connection, self._loop.add_writer, self._loop.remove_writer)


async def _wait_until_ready(
    connection: socket.socket, add_watcher: Callable[..., None], remove_watcher: Callable[[int], object]
) -> None:
    ready = asyncio.Event()
    add_watcher(connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        remove_watcher(connection.fileno())
