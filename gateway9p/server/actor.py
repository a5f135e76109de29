"""The gateway actor, which serves the file tree over 9P. Its only state is its clients' fids.

The owner connects to a Unix socket. A tool's connection is tunnelled over the bus by its tool host, and is served
in the same way, but with the rights of the tool's agent.
"""

import asyncio
import contextlib
import resource
import socket

from gateway9p.server import listener
from gateway9p.server.connection import NinePConnection
from gateway9p.server.location import Location
from gateway9p.tree.nodes import RequestContext, ToolIdentity
from gateway9p.tree.root import ROOT
from gateway9p.tree.service import record_failed_write
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.toolhost import OpenTunnel, TunnelRead, TunnelWrite

_REJECTED_CLIENT_SECONDS = 2
"""How long a rejected client stays connected, so that it can attach and be told the reason."""
_TUNNEL_READ_BYTES = 256 << 10
_RESERVED_DESCRIPTORS = 100
"""For the gateway's own use, and for telling the clients that do not fit so."""

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Gateway:
    """Serves the owner's and the tools' connections, up to the limit on their number."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._connection_count = 0
        self._max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._tunnels: dict[str, asyncio.Future[_Streams]] = {}
        """The tool's end of each tunnel's socket pair, by the tunnel's name."""

    async def serve_owner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a connection to the owner's socket, or reject it if it is not the owner's."""
        try:
            cwd = listener.authenticate_owner(writer.get_extra_info("socket"))
        except OllieError as error:
            await self._serve(RequestContext(self._bus, cwd=""), reader, writer, rejection=error)
        else:
            await self._serve(RequestContext(self._bus, cwd=cwd), reader, writer)

    @handles
    async def open_tunnel(self, request: OpenTunnel) -> None:
        """Serve a tool's connection until it ends. A socket pair makes the tunnel look like any other client."""
        server_end, tool_end = socket.socketpair()
        # Registered before anything is awaited, because the first TunnelWrite follows at once.
        tunnel = asyncio.ensure_future(asyncio.open_unix_connection(sock=tool_end))
        self._tunnels[request.tunnel] = tunnel

        caller = ToolIdentity(session=request.session, agent=request.agent, call=request.call)
        try:
            reader, writer = await asyncio.open_unix_connection(sock=server_end)
            await self._serve(RequestContext(self._bus, cwd="", caller=caller), reader, writer)
        finally:
            del self._tunnels[request.tunnel]
            _, tool_writer = await tunnel
            tool_writer.close()

    @handles
    async def write_tunnel(self, request: TunnelWrite) -> None:
        """Pass a tool's bytes to its connection. No bytes mean that the tool has hung up."""
        tunnel = self._tunnels.get(request.tunnel)
        if not tunnel:
            return
        _, writer = await asyncio.shield(tunnel)
        try:
            if request.data:
                writer.write(request.data)
                await writer.drain()
            else:
                writer.write_eof()
        except (OSError, RuntimeError):
            writer.close()

    @handles
    async def read_tunnel(self, request: TunnelRead) -> bytes:
        """Wait for bytes for a tool. Return none if its connection has ended."""
        tunnel = self._tunnels.get(request.tunnel)
        if not tunnel:
            return b""
        try:
            reader, _ = await asyncio.shield(tunnel)
            return await reader.read(_TUNNEL_READ_BYTES)
        except OSError:
            return b""

    async def _serve(
        self,
        context: RequestContext,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        rejection: OllieError | None = None,
    ) -> None:
        """Serve one connection. A rejected client gets `rejection` when it attaches, and is then disconnected."""
        if self._connection_count >= self._bus.limits.connections:
            rejection = OllieError(
                f"too many connections ({self._connection_count}); close some, or raise `connections` in ollie.conf"
            )
        elif self._connection_count + len(self._tunnels) + _RESERVED_DESCRIPTORS >= self._max_descriptors:
            rejection = OllieError(
                f"too many connections ({self._connection_count}) for {self._max_descriptors} open files; "
                "close some, or raise `ulimit -Hn` and `ollie restart`"
            )

        def get_root() -> Location:
            if rejection:
                raise rejection
            return Location(ROOT, context)

        connection = NinePConnection(self._bus, reader, writer, get_root=get_root, on_clunk_error=record_failed_write)
        if rejection:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REJECTED_CLIENT_SECONDS):
                    await connection.serve()
            return

        self._connection_count += 1
        try:
            await connection.serve()
        finally:
            self._connection_count -= 1


async def main(bus: Bus) -> None:
    """Run the gateway. Each connection takes a descriptor, so first raise that limit as far as it goes."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    listener.link_into_namespace()
    gateway = Gateway(bus)
    bus.spawn(listener.accept_connections(bus, listener.listen(), gateway.serve_owner))
    await bus.serve(gateway)
