"""An HTTP session for one caller, built directly on httpx's transports.

httpx's own client is not used: it reads this process's environment, and its cookies, authentication and redirects add
half again to the cost of a request.
"""

import asyncio
import contextlib
import importlib
import os
import ssl
from collections.abc import AsyncIterator

import httpx
import socksio

from actors.backends import errors
from actors.backends.errors import Diagnosis, ErrorCode, ProviderError
from actors.backends.http.transport import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    KEEPALIVE_OPTIONS,
    MAX_IDLE_CONNECTIONS,
    DirectTransport,
    ProxyTransport,
    ProxyTunnelError,
)
from actors.backends.types import ErrorKind, Outage
from protocol import __version__
from protocol.system.proxy import is_loopback, proxy_for, ssl_context

_DEFAULT_HEADERS = {"User-Agent": f"ollie/{__version__}", "Accept-Encoding": "identity"}
_PROXY_POOL_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=MAX_IDLE_CONNECTIONS, keepalive_expiry=IDLE_SECONDS
)
_UNUSED_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Given to httpx for plain HTTP, so that it does not load certificates."""
_NETWORK_EXCEPTIONS = (httpx.HTTPError, OSError, UnicodeError, socksio.ProtocolError)
"""httpcore and anyio let the last three through without wrapping them."""
_NOT_TLS_REASONS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
"""OpenSSL's reason codes for a server that answers a handshake in plain text."""


class NetworkError(ProviderError):
    """A failure of the network, as against an error that the server sent."""


class HttpSession:
    """A pool of connections, with the proxies and certificates that the environment `env` names.

    `read_timeout` is how many seconds a server may stay silent.
    """

    def __init__(self, env: dict[str, str], read_timeout: float) -> None:
        self._env = env
        self.read_timeout = read_timeout
        self._timeouts = {"connect": CONNECT_SECONDS, "read": read_timeout, "write": read_timeout}
        self._transports: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}
        """By scheme and host."""
        self._may_have_idle_connection = False

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Yield a response whose body is yet to be read. A network failure, even while reading, is a NetworkError."""
        extensions = {"timeout": self._timeouts}
        request = httpx.Request(method, url, headers=_DEFAULT_HEADERS | headers, content=body, extensions=extensions)
        response = None
        try:
            response = await self._send(request)
            try:
                yield response
            finally:
                await response.aclose()
        except _NETWORK_EXCEPTIONS as error:
            message, diagnosis = self._diagnose(error, url)
            failure = NetworkError.diagnosed(message, diagnosis)
            if response is None and failure.kind is ErrorKind.TRANSIENT:
                failure.outage = Outage.UNREACHABLE
            raise failure from None

    async def close(self) -> None:
        """Close every connection."""
        while self._transports:
            _, transport = self._transports.popitem()
            await transport.aclose()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        transport = self._get_transport(request.url)
        may_reuse_connection = self._may_have_idle_connection
        self._may_have_idle_connection = False
        try:
            response = await transport.handle_async_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            if not may_reuse_connection:
                raise
            # The server closed an idle connection just as we reused it. llama.cpp does so after a stream.
            response = await transport.handle_async_request(request)
        self._may_have_idle_connection = True
        return response

    def _get_transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        origin = (url.scheme, url.netloc)
        if origin not in self._transports:
            self._transports[origin] = self._create_transport(url)
        return self._transports[origin]

    def _create_transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("the address is not http or https")
        tls = ssl_context(self._env) if url.scheme == "https" else None
        proxy_url = proxy_for(url, self._env)
        if not proxy_url:
            return DirectTransport(tls, self.read_timeout)

        proxy_tls = ssl_context(self._env) if proxy_url.scheme == "https" else None
        return ProxyTransport(
            verify=tls or _UNUSED_TLS_CONTEXT,
            trust_env=False,
            limits=_PROXY_POOL_LIMITS,
            proxy=httpx.Proxy(proxy_url, ssl_context=proxy_tls),
            socket_options=KEEPALIVE_OPTIONS,
        )

    def _diagnose(self, error: Exception, url: httpx.URL) -> tuple[str, Diagnosis]:
        """Return a message and a diagnosis for a network failure."""
        cause = _root_cause(error)
        detail = _describe_failure(error, cause)
        proxy_url = proxy_for(url, self._env)
        target = url.netloc.decode()
        if proxy_url:
            target += f" through the proxy {proxy_url.netloc.decode()}"

        if isinstance(cause, ssl.SSLCertVerificationError):
            remedy = "set SSL_CERT_FILE to the certificate of the authority that signed it"
            return f"cannot trust {target}: {cause.verify_message}", Diagnosis(ErrorKind.PERMANENT, remedy)

        if isinstance(cause, ssl.SSLError) and cause.reason in _NOT_TLS_REASONS:
            return f"{target} does not speak TLS", Diagnosis(ErrorKind.PERMANENT, "try http:// in its URL")

        if isinstance(error, httpx.ProxyError | socksio.ProtocolError):
            is_server_error = isinstance(error, ProxyTunnelError) and 500 <= error.status < 600
            kind = ErrorKind.TRANSIENT if is_server_error else ErrorKind.PERMANENT
            return f"cannot reach {target}: {detail}", Diagnosis(kind, "check the proxy variables, and NO_PROXY")

        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | UnicodeError):
            if isinstance(error, httpx.ConnectTimeout):
                detail = "timed out"
            message = f"cannot connect to {target}: {detail}"
            if proxy_url:
                return message, Diagnosis(ErrorKind.TRANSIENT, "check the proxy variables")
            remedy = "start the server" if is_loopback(url.host) else "check the network"
            return message, Diagnosis(ErrorKind.TRANSIENT, f"{remedy}, or {errors.BAD_URL.remedy}", ErrorCode.BAD_URL)

        if isinstance(error, httpx.TimeoutException):
            return f"{target} was silent for {self.read_timeout:g} s", errors.SILENT

        return f"the connection to {target} broke: {detail}", errors.UNAVAILABLE


def _root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception behind an error, or the first TLS error on the way to it."""
    while not isinstance(error, ssl.SSLError):
        if isinstance(error, BaseExceptionGroup):
            inner: BaseException | None = error.exceptions[0]
        else:
            inner = error.__cause__ or error.__context__
        if not inner:
            break
        error = inner
    return error


def _describe_failure(error: Exception, cause: BaseException) -> str:
    """Return a few words for a network failure, preferring the operating system's."""
    if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.errno:
        # A negative number comes from getaddrinfo, and strerror does not know it.
        return os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
    return str(error) or str(cause) or "closed by the other end"


async def read_body(response: httpx.Response, limit: int) -> bytes:
    """Return a response's body, or only its start if it is longer than `limit` bytes."""
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > limit:
            break
    return bytes(body)


def warm_up() -> None:
    """Make one request to a throwaway local server, so that no actor pays for the imports and caches of a first one."""

    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    async def make_request() -> None:
        async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            session = HttpSession({}, read_timeout=1)
            async with session.request("GET", httpx.URL(f"http://127.0.0.1:{port}"), {}) as response:
                await read_body(response, limit=2)
            await session.close()

    ssl_context({})
    importlib.import_module("encodings.idna")
    with contextlib.suppress(OSError, ProviderError):  # Without a loopback interface, actors only start slower.
        asyncio.run(make_request())
