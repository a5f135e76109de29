"""httpx transports: our own for direct connections, and httpx's for those through a proxy.

The direct transport is h11 on asyncio's streams. httpx's goes through httpcore and anyio, whose locks and cancel scopes
cost a third of an agent's time in a tool round, and a tenth of its memory.
"""

import asyncio
import contextlib
import select
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import aiohappyeyeballs
import h11
import httpx

CONNECT_SECONDS = 15.0
IDLE_SECONDS = 90
"""How long an idle connection may be reused."""
MAX_IDLE_CONNECTIONS = 4
KEEPALIVE_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4),
]
"""A model may be silent for very long. TCP keep-alive tells that from a peer that is gone, within two minutes."""
_READ_BYTES = 1 << 16
_MAX_HEADER_BYTES = 100 << 10


class DirectTransport(httpx.AsyncBaseTransport):
    """A pool of HTTP/1.1 connections to one server. `tls` is None for plain HTTP."""

    def __init__(self, tls: ssl.SSLContext | None, read_timeout: float) -> None:
        self._tls = tls
        self._read_timeout = read_timeout
        self._idle: list[_HttpConnection] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request on an idle connection or a new one, and return the response once its headers have come."""
        connection = await self._take_idle() or await self._connect(request.url)
        try:
            return await connection.send(request)
        except BaseException:
            connection.abort()
            raise

    async def aclose(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop().abort()

    async def _take_idle(self) -> "_HttpConnection | None":
        """Return the newest idle connection that can be reused, closing any that cannot."""
        while self._idle:
            connection = self._idle.pop()
            is_reusable = False
            try:
                is_reusable = await connection.is_reusable()
            finally:
                if not is_reusable:
                    connection.abort()
            if is_reusable:
                return connection
        return None

    def _release(self, connection: "_HttpConnection") -> None:
        """Put a connection back in the pool, and close the oldest if there are too many."""
        self._idle.append(connection)
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            self._idle.pop(0).abort()

    async def _connect(self, url: httpx.URL) -> "_HttpConnection":
        host = url.raw_host.decode()
        port = url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                addresses = await _resolve_host(host, port)
                sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
                for option in KEEPALIVE_OPTIONS:
                    sock.setsockopt(*option)
                tls_hostname = host if self._tls else None
                reader, writer = await asyncio.open_connection(sock=sock, ssl=self._tls, server_hostname=tls_hostname)
        except TimeoutError as error:
            raise httpx.ConnectTimeout("") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return _HttpConnection(reader, writer, read_timeout=self._read_timeout, release=self._release)


async def _resolve_host(host: str, port: int) -> Sequence[aiohappyeyeballs.AddrInfoType]:
    """Return a host's addresses. A numeric one is parsed here: a lookup starts a thread, and a fork server has none."""
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


class _HttpConnection(httpx.AsyncByteStream):
    """One HTTP/1.1 connection. It is also the body stream of its current response."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        read_timeout: float,
        release: Callable[["_HttpConnection"], None],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._read_timeout = read_timeout
        self._release = release
        self._http = h11.Connection(h11.CLIENT, _MAX_HEADER_BYTES)
        self._idle_since = 0.0
        self._was_rejected = False

    async def is_reusable(self) -> bool:
        """Return whether this idle connection is open, recent, and has received nothing.

        Anything that came while it was idle, such as a parting 408, would pass for the next response.
        """
        if self._writer.is_closing():
            return False

        # Check the socket for bytes that the event loop has not read yet, and then the reader for those that it has.
        poller = select.poll()
        poller.register(self._writer.get_extra_info("socket").fileno(), select.POLLIN)
        if poller.poll(0):
            return False
        with contextlib.suppress(OSError):
            async with asyncio.timeout(0) as timeout:
                await self._reader.read(1)
        return timeout.expired() and time.monotonic() - self._idle_since < IDLE_SECONDS

    async def send(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and return the response once its headers have come.

        The response is read while the request is still being written, since a server may reject it early.
        """
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            events = (head, h11.Data(request.content), h11.EndOfMessage())
            pieces = [piece for event in events for piece in self._http.send_with_data_passthrough(event) or ()]
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from error
        with contextlib.suppress(RuntimeError):  # The connection is closed already, which reading will show.
            self._writer.writelines(pieces)

        response = await self._next_event()
        while not isinstance(response, h11.Response):  # Skip informational (1xx) responses.
            response = await self._next_event()
        self._was_rejected = response.status_code >= 400
        return httpx.Response(
            response.status_code,
            headers=response.headers.raw_items(),
            stream=self,
            extensions={"reason_phrase": response.reason},
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        """Finish with the current response, and release the connection for reuse if that is safe."""
        # A server that has rejected a request may never read the rest of it, nor anything after.
        if self._http.our_state is self._http.their_state is h11.DONE and not self._was_rejected:
            self._http.start_next_cycle()
            self._idle_since = time.monotonic()
            self._release(self)
        else:
            self.abort()

    def abort(self) -> None:
        """Close the socket at once, dropping anything unsent."""
        self._writer.transport.abort()

    async def _next_event(self) -> object:
        """Return h11's next event, reading as much as it needs. Failures are raised as httpx's exceptions."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                async with asyncio.timeout(self._read_timeout) as timeout:
                    data = await self._reader.read(_READ_BYTES)
                if not data and self._http.their_state is h11.SEND_RESPONSE:
                    raise httpx.RemoteProtocolError("the server hung up without an answer")
                self._http.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from error
        except OSError as error:
            error_type = httpx.ReadTimeout if timeout.expired() else httpx.ReadError
            raise error_type(str(error)) from error
        if event is h11.PAUSED:
            raise httpx.RemoteProtocolError("the server switched to another protocol")
        return event


class ProxyTunnelError(httpx.ProxyError):
    """A proxy did not open a tunnel. `status` is its answer to CONNECT, or 0 for a SOCKS proxy."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ProxyTransport(httpx.AsyncHTTPTransport):
    """httpx's own transport, for requests that go through a proxy.

    httpx gives the status of a failed CONNECT only inside its error message, so it is taken from httpcore's trace.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and raise ProxyTunnelError if the proxy turns it down."""
        status = 0

        async def record_status(event: str, info: dict[str, Any]) -> None:
            nonlocal status
            if event == "http11.receive_response_headers.complete":
                _, status, *_ = info["return_value"]

        request.extensions["trace"] = record_status
        try:
            return await super().handle_async_request(request)
        except httpx.ProxyError as error:
            raise ProxyTunnelError(str(error), status) from error
