"""An httpx transport to one server, with no proxy between: h11 on asyncio's streams.

httpx's own goes through httpcore and anyio, whose locks and cancel scopes cost a third of an agent's time in a
tool round, and a tenth of its memory.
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
MOST_IDLE = 4
# A model may be silent for very long. These tell that from a peer that is gone, in two minutes.
PROBES = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4),
]
_READ_BYTES = 1 << 16
_HEAD_BYTES = 100 << 10


class Direct(httpx.AsyncBaseTransport):
    def __init__(self, trust: ssl.SSLContext | None, silence: float) -> None:
        self._trust, self._silence = trust, silence
        self._idle: list[_Connection] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = await self._reuse() or await self._dial(request.url)
        try:
            return await connection.exchange(request)
        except BaseException:
            connection.close()
            raise

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _reuse(self) -> "_Connection | None":
        while self._idle:
            connection, fresh = self._idle.pop(), False
            try:
                if fresh := await connection.is_fresh():
                    return connection
            finally:
                if not fresh:
                    connection.close()
        return None

    def _keep(self, connection: "_Connection") -> None:
        self._idle.append(connection)
        if len(self._idle) > MOST_IDLE:
            self._idle.pop(0).close()

    async def _dial(self, url: httpx.URL) -> "_Connection":
        host, port = url.raw_host.decode(), url.port or (443 if self._trust else 80)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                addresses = await _addresses(host, port)
                line = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
                for option in PROBES:
                    line.setsockopt(*option)
                name = host if self._trust else None
                reader, writer = await asyncio.open_connection(sock=line, ssl=self._trust, server_hostname=name)
        except TimeoutError as error:
            raise httpx.ConnectTimeout("") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return _Connection(reader, writer, self._silence, self._keep)


async def _addresses(host: str, port: int) -> Sequence[aiohappyeyeballs.AddrInfoType]:
    """A lookup takes a thread, which an address does not need and the fork server must not have."""
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


class _Connection(httpx.AsyncByteStream):
    """It is also the body of its present response."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        silence: float,
        keep: Callable[["_Connection"], None],
    ) -> None:
        self._reader, self._writer, self._silence, self._keep = reader, writer, silence, keep
        self._http = h11.Connection(h11.CLIENT, _HEAD_BYTES)
        self._used, self._refused = 0.0, False

    async def is_fresh(self) -> bool:
        """Anything that came while it was idle, such as a parting 408, would pass for the next answer."""
        if self._writer.is_closing():
            return False
        unread = select.poll()  # By the event loop, which may not have looked since.
        unread.register(self._writer.get_extra_info("socket").fileno(), select.POLLIN)
        if unread.poll(0):
            return False
        with contextlib.suppress(OSError):
            async with asyncio.timeout(0) as limit:
                await self._reader.read(1)
        return limit.expired() and time.monotonic() - self._used < IDLE_SECONDS

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """The answer is read while the request is still being sent, since a server may refuse it early."""
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            events = head, h11.Data(request.content), h11.EndOfMessage()
            pieces = [piece for event in events for piece in self._http.send_with_data_passthrough(event) or ()]
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from error
        with contextlib.suppress(RuntimeError):  # It is closed already, which reading will show.
            self._writer.writelines(pieces)
        while not isinstance(answer := await self._next(), h11.Response):
            pass
        self._refused = answer.status_code >= 400
        reason = {"reason_phrase": answer.reason}
        return httpx.Response(answer.status_code, headers=answer.headers.raw_items(), stream=self, extensions=reason)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        # A server that has refused a request may never read the rest of it, nor anything after.
        if self._http.our_state is self._http.their_state is h11.DONE and not self._refused:
            self._http.start_next_cycle()
            self._used = time.monotonic()
            self._keep(self)
        else:
            self.close()

    def close(self) -> None:
        self._writer.transport.abort()

    async def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                async with asyncio.timeout(self._silence) as limit:
                    data = await self._reader.read(_READ_BYTES)
                if not data and self._http.their_state is h11.SEND_RESPONSE:
                    raise httpx.RemoteProtocolError("the server hung up without an answer")
                self._http.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from error
        except OSError as error:
            raise (httpx.ReadTimeout if limit.expired() else httpx.ReadError)(str(error)) from error
        if event is h11.PAUSED:
            raise httpx.RemoteProtocolError("the server switched to another protocol")
        return event


class TunnelError(httpx.ProxyError):
    """A proxy did not open a tunnel. `status` is its answer to CONNECT, or 0 for a SOCKS proxy."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ProxyTransport(httpx.AsyncHTTPTransport):
    """httpx's own transport, for requests that go through a proxy.

    httpx gives the status of a failed CONNECT only inside its error message, so it is taken from httpcore's trace.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and raise TunnelError if the proxy turns it down."""
        status = 0

        async def record_status(event: str, info: dict[str, Any]) -> None:
            nonlocal status
            if event == "http11.receive_response_headers.complete":
                status = info["return_value"][1]

        request.extensions["trace"] = record_status
        try:
            return await super().handle_async_request(request)
        except httpx.ProxyError as error:
            raise TunnelError(str(error), status) from error
