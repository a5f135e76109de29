"""HTTP for one caller, on httpx's transports.

httpx's client is left out: it reads this process's environment, and its cookies, authentication
and redirects add half again to the cost of a request.
"""

import asyncio
import contextlib
import importlib
import os
import ssl
from collections.abc import AsyncIterator

import httpx
import socksio

from actors.backends.errors import CHECK_URL, TRY_LATER, Complaint, ErrorCode
from actors.backends.http import transport
from actors.backends.types import ErrorKind
from protocol import __version__
from protocol.system import proxy as routes

_HEADERS = {"User-Agent": f"ollie/{__version__}", "Accept-Encoding": "identity"}
_POOL = httpx.Limits(
    max_connections=None, max_keepalive_connections=transport.MOST_IDLE, keepalive_expiry=transport.IDLE_SECONDS
)
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Saves loading certificates for plain HTTP."""
# httpcore and anyio let the last three through as they are.
_FAILURES = (httpx.HTTPError, OSError, UnicodeError, socksio.ProtocolError)


class Interrupted(Complaint):
    """The network failed, as against the server saying no."""


class Web:
    def __init__(self, env: dict[str, str], silence: float) -> None:
        self._env, self._silence = env, silence
        self._timeouts = {"connect": transport.CONNECT_SECONDS, "read": silence, "write": silence}
        self._transports: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}
        self._kept_alive = False

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx.Response]:
        """A response whose body is yet to be read. A failure of the network, then too, is Interrupted."""
        extensions = {"timeout": self._timeouts}
        request = httpx.Request(method, url, headers=_HEADERS | headers, content=body, extensions=extensions)
        try:
            response = await self._send(request)
            try:
                yield response
            finally:
                await response.aclose()
        except _FAILURES as error:
            raise self._explain(error, url) from None

    async def close(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        transport = self._transport(request.url)
        kept_alive, self._kept_alive = self._kept_alive, False
        try:
            response = await transport.handle_async_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            if not kept_alive:
                raise
            # The server closed an idle connection just as we took it up. llama.cpp does, after a stream.
            response = await transport.handle_async_request(request)
        self._kept_alive = True
        return response

    def _transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if (origin := (url.scheme, url.netloc)) not in self._transports:
            self._transports[origin] = self._route(url)
        return self._transports[origin]

    def _route(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("the address is not http or https")
        trust = routes.ssl_context(self._env) if url.scheme == "https" else None
        if not (via := routes.proxy_for(url, self._env)):
            return transport.Direct(trust, self._silence)
        proxy = httpx.Proxy(via, ssl_context=routes.ssl_context(self._env) if via.scheme == "https" else None)
        return transport.ProxyTransport(
            trust or _NO_TLS, trust_env=False, limits=_POOL, proxy=proxy, socket_options=transport.PROBES
        )

    def _explain(self, error: Exception, url: httpx.URL) -> Interrupted:
        cause: BaseException = error
        while not isinstance(cause, ssl.SSLError) and (deeper := _beneath(cause)):
            cause = deeper
        proxy = routes.proxy_for(url, self._env)
        place = url.netloc.decode() + (f" through the proxy {proxy.netloc.decode()}" if proxy else "")
        detail = str(error) or str(cause) or "closed by the other end"
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.errno:
            detail = os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
        trouble, words, cure = ErrorKind.TRANSIENT, f"the connection to {place} broke: {detail}", TRY_LATER
        code = ErrorCode.OTHER
        if isinstance(cause, ssl.SSLCertVerificationError):
            trouble, words = ErrorKind.PERMANENT, f"cannot trust {place}: {cause.verify_message}"
            cure = "set SSL_CERT_FILE to the certificate of the authority that signed it"
        elif isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            trouble, words, cure = ErrorKind.PERMANENT, f"{place} does not speak TLS", "try http:// in its URL"
        elif isinstance(error, httpx.ProxyError | socksio.ProtocolError):
            is_server_error = isinstance(error, transport.TunnelError) and 500 <= error.status < 600
            trouble = ErrorKind.TRANSIENT if is_server_error else ErrorKind.PERMANENT
            words, cure = f"cannot reach {place}: {detail}", "check the proxy variables, and NO_PROXY"
        elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | UnicodeError):
            timed_out = isinstance(error, httpx.ConnectTimeout)
            words = f"cannot connect to {place}: {'timed out' if timed_out else detail}"
            cure = "start the server" if routes.is_loopback(url.host) else "check the network"
            cure = "check the proxy variables" if proxy else f"{cure}, or {CHECK_URL}"
            code = ErrorCode.OTHER if proxy else ErrorCode.BAD_URL
        elif isinstance(error, httpx.TimeoutException):
            words = f"{place} was silent for {self._silence:g} s"
            cure = "if the model is that slow, raise model_seconds in ollie.conf"
        else:
            code = ErrorCode.UNAVAILABLE
        return Interrupted(words, trouble=trouble, cure=cure, code=code)


def _beneath(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    return error.__cause__ or error.__context__


async def read(response: httpx.Response, limit: int) -> bytes:
    """The body, or its start if it is longer than the limit."""
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > limit:
            break
    return bytes(body)


def warm_up() -> None:
    """Make a request of ourselves, so that no actor pays for the imports and caches of a first one."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    async def rehearse() -> None:
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = httpx.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            web = Web({}, 1)
            async with web.request("GET", url, {}) as response:
                await read(response, 2)
            await web.close()

    routes.ssl_context({})
    importlib.import_module("encodings.idna")
    with contextlib.suppress(OSError, Complaint):  # Without a loopback interface, actors only start slower.
        asyncio.run(rehearse())
