"""The gateway: it listens for 9P, and owns nothing but fids."""

import asyncio
import contextlib
import errno
import logging
import os
import resource
import select
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import Never

from gateway9p.server.connection import Connection
from gateway9p.server.location import Location
from gateway9p.tree.nodes import RequestContext, ToolIdentity
from gateway9p.tree.root import ROOT
from gateway9p.tree.service import record_failure
from protocol.bus import Bus, handles
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import OpenTunnel, TunnelRead, TunnelWrite
from protocol.system import linux, paths, service, tool_marker
from protocol.text import replace_surrogates

# Accepts connections in bursts.
#
# uvloop's own server takes one for each pass of the loop. A busy gateway's passes are long, so the last of a
# crowd of clients would wait for hundreds of them, and give up.


BACKLOG = 1024
Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def accept(bus: Bus, listener: socket.socket, serve: Serve) -> Never:
    loop = asyncio.get_running_loop()

    async def welcome(sock: socket.socket) -> None:
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve)
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(lambda: protocol, sock)

    listener.setblocking(False)
    while True:
        try:
            bus.spawn(welcome((await loop.sock_accept(listener))[0]))
            for _ in range(BACKLOG):
                bus.spawn(welcome(listener.accept()[0]))
        except BlockingIOError:
            continue
        except OSError:  # Out of descriptors. The rest stay in the backlog until some are closed.
            await asyncio.sleep(0.1)


# Who is at the other end of the owner's socket.


SO_PEERPIDFD = 77


def owners_directory(sock: socket.socket) -> str:
    """The working directory of the owner's process. Anyone else is refused, tools too."""
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    cwd = paths.home()
    try:
        with open(_pidfd(sock, pid), "rb", buffering=0) as process:
            is_tool = tool_marker.read(pid) < tool_marker.own_limit()
            with contextlib.suppress(OSError):
                cwd = replace_surrogates(os.readlink(f"/proc/{pid}/cwd"))
            # If it has gone, its pid may have passed to another process before we looked.
            gone = select.poll()
            gone.register(process, select.POLLIN)
            if uid == os.getuid() and not is_tool and not gone.poll(0):
                return cwd
    except OSError:
        pass
    raise OllieError("permission denied")


def _pidfd(sock: socket.socket, pid: int) -> int:
    try:
        return sock.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD)
    except OSError as error:
        if error.errno != errno.ENOPROTOOPT:
            raise
    return linux.pidfd_open(pid)  # Before Linux 6.5.


# Connections that a tool host relays. Each is served like any other, with one agent's rights.


ServeRelayed = Callable[[RequestContext, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Relayed:
    def __init__(self, bus: Bus, serve: ServeRelayed) -> None:
        self._bus, self._serve = bus, serve
        self._lines: dict[str, asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]]] = {}

    @handles
    async def converse(self, request: OpenTunnel) -> None:
        near, far = socket.socketpair()
        # On file before anything is awaited, since the first Say is right behind.
        line = self._lines[request.tunnel] = asyncio.ensure_future(asyncio.open_unix_connection(sock=far))
        at = RequestContext(self._bus, "", caller=ToolIdentity(request.session, request.agent, request.call))
        try:
            await self._serve(at, *await asyncio.open_unix_connection(sock=near))
        finally:
            del self._lines[request.tunnel]
            (await line)[1].close()

    @handles
    async def say(self, request: TunnelWrite) -> None:
        if line := self._lines.get(request.tunnel):
            _, writer = await asyncio.shield(line)
            try:
                if request.data:
                    writer.write(request.data)
                    await writer.drain()
                else:
                    writer.write_eof()
            except (OSError, RuntimeError):
                writer.close()

    @handles
    async def hear(self, request: TunnelRead) -> bytes:
        line = self._lines.get(request.tunnel)
        try:
            return await (await asyncio.shield(line))[0].read(1 << 18) if line else b""
        except OSError:
            return b""


log = logging.getLogger(__name__)
TURNED_AWAY_SECONDS = 2


class Gateway:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._connections = 0

    async def serve_owner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            at = RequestContext(self._bus, owners_directory(writer.get_extra_info("socket")))
        except OllieError as error:
            await self.serve(RequestContext(self._bus, ""), reader, writer, error)
        else:
            await self.serve(at, reader, writer)

    async def serve(
        self,
        at: RequestContext,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        refusal: OllieError | None = None,
    ) -> None:
        """One who is turned away is told why, at Tattach, and then cut off."""
        if self._connections >= self._bus.limits.connections:
            refusal = OllieError(
                f"too many connections ({self._connections}); close some, or raise `connections` in ollie.conf"
            )

        def root() -> Location:
            if refusal:
                raise refusal
            return Location(ROOT, at)

        self._connections += not refusal
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TURNED_AWAY_SECONDS if refusal else None):
                    await Connection(self._bus, reader, writer, root, record_failure).serve()
        finally:
            self._connections -= not refusal


def listen() -> socket.socket:
    """Only one gateway runs at a time, so a socket that is in the way is a dead one's."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        service.remove_file("9p")
        sock.bind(paths.socket("9p"))
        os.chmod(paths.runtime("9p"), 0o600)
        sock.listen(BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {paths.runtime('9p')}: {error.strerror}; remove what is there") from None
    return sock


def post_in_namespace() -> None:
    if namespace := os.environ.get("NAMESPACE"):
        link = os.path.join(namespace, "ollie")
        try:
            if os.path.islink(link):
                os.unlink(link)
            os.symlink(paths.socket("9p"), os.path.join(paths.make_private_dir(namespace), "ollie"))
        except OSError as error:
            log.warning("cannot make the link %s: %s", link, error.strerror)


async def main(bus: Bus) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    post_in_namespace()
    gateway = Gateway(bus)
    bus.spawn(accept(bus, listen(), gateway.serve_owner))
    await bus.serve(Relayed(bus, gateway.serve))
