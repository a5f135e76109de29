"""A backend's server: sends it authenticated requests, and turns its failures into errors that can be shown."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeVar

import httpx

from actors.backends import errors
from actors.backends.auth import REJECTED_KEY_STATUSES, Credentials, Rejection
from actors.backends.errors import ErrorCode, ProviderError
from actors.backends.headers import find_missing, merge
from actors.backends.http import sse
from actors.backends.http.session import HttpSession, NetworkError, read_body
from actors.backends.lenient_json import LenientDecoder, fix_surrogates
from actors.backends.types import ModelError, Reply
from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError

T = TypeVar("T")
Headers = dict[str, str]

BEST_EFFORT_SECONDS = 2.0
"""The timeout for information that is useful but not needed."""
FETCH_SECONDS = 30.0
"""The timeout for a request that runs no model."""
TRAILER_SECONDS = 5.0
"""How long to wait for the usage that follows a complete reply, or for the body of an error."""
_DRAIN_SECONDS = 0.1
"""How long to wait for the end of the body after a stream's last event."""
_SHORT_DRAIN_SECONDS = _DRAIN_SECONDS / 50
_MAX_REDIRECTS = 5
_MAX_ERROR_BYTES = 1 << 16
_MAX_DETAIL_CHARACTERS = 400


class ReplyParser(Protocol):
    """An incremental parser of one reply. It does no I/O, and raises ProviderError."""

    reply_complete: bool
    """The model has finished, though the usage may follow."""
    stream_ended: bool
    """The stream's last event has come."""

    @property
    def reply_size(self) -> int:
        """How much the model has written so far. Keep-alive pings and empty chunks add nothing."""

    def feed(self, data: bytes) -> None:
        """Parse the next bytes of the response body."""

    def end(self) -> Reply:
        """Return the reply, once the body has ended."""


class EndpointError(ModelError):
    """A ModelError that keeps the details of the ProviderError behind it, for a client to act on."""

    def __init__(self, text: str, detail: str, cause: ProviderError) -> None:
        super().__init__(text, cause.kind, cause.retry_after)
        self.detail = detail
        """The server's own message, redacted and shortened."""
        self.status = cause.status
        self.code = cause.code
        self.outage = cause.outage
        self.reset_after = cause.reset_after
        self.refused = cause.code is ErrorCode.REFUSED
        self.usage = cause.usage


class Endpoint:
    """The base URL of a backend, with its credentials and the headers that every request carries.

    Failed requests raise EndpointError. `url_hint` is added to the remedy if the server answers as though the URL
    were wrong.
    """

    def __init__(
        self,
        backend: Backend,
        credentials: Credentials,
        session: HttpSession,
        headers: Headers | None = None,
        *,
        url_hint: str = "",
    ) -> None:
        self._backend = backend
        self._credentials = credentials
        self._session = session
        self._headers = headers or {}
        self._url_hint = url_hint
        self._url_cache: dict[tuple[str, str], httpx.URL] = {}
        self._drain_seconds = _DRAIN_SECONDS

    async def stream(self, path: str, body: bytes, parser: ReplyParser, headers: Headers | None = None) -> Reply:
        """POST a request for a reply, and parse the response as it arrives."""
        try:
            try:
                async with self._request(path, body, headers) as response:
                    await self._feed_parser(response.aiter_bytes(), parser)
            except NetworkError:
                if not parser.reply_complete:
                    raise
            return parser.end()
        except ProviderError as error:
            raise self._explain(error) from None

    async def fetch(
        self, path: str, decode: LenientDecoder[T], body: bytes | None = None, headers: Headers | None = None
    ) -> T:
        """GET a JSON document, or POST for one if there is a body. It must need no model, so that it is never slow."""
        await self._credentials.headers()  # Outside the timeout, since a key_cmd has its own.
        try:
            async with asyncio.timeout(FETCH_SECONDS), self._request(path, body, headers) as response:
                data = await read_body(response, sse.MAX_BYTES)
            document = decode(data)
            if document is None:
                raise errors.not_a_reply(data)
            return document
        except TimeoutError:
            raise self._explain(errors.transient(f"{path} took over {FETCH_SECONDS:g} s")) from None
        except ProviderError as error:
            raise self._explain(error) from None

    async def best_effort(self, fetch: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of `fetch()`, or None if its requests fail or are not answered soon."""
        with contextlib.suppress(OllieError, TimeoutError):
            # Outside the timeout: a key_cmd may wait for a passphrase, and half a renewal could lose a sign-in.
            await self._credentials.headers()
            async with asyncio.timeout(BEST_EFFORT_SECONDS):
                return await fetch()
        return None

    async def close(self) -> None:
        """Close the connections to the server."""
        await self._session.close()

    @contextlib.asynccontextmanager
    async def _request(
        self, path: str, body: bytes | None, extra_headers: Headers | None
    ) -> AsyncIterator[httpx.Response]:
        """Yield a successful response. If the credentials are rejected, try again while there are others."""
        method = "GET" if body is None else "POST"
        content_type = {} if body is None else {"Content-Type": "application/json"}
        rejections: list[Rejection] = []
        failures: list[ProviderError] = []
        while True:
            credentials = await self._credentials.headers()
            headers = merge(content_type | self._headers | (extra_headers or {}), credentials)
            async with self._follow_redirects(method, self._resolve_url(path), headers, body) as response:
                if response.is_success:
                    yield response
                    return
                error_body = await _read_error_body(response)

            if response.has_redirect_location:
                error_body = f"moved to {response.headers['location']}".encode()
            rejections.append(Rejection(response.status_code, credentials))
            failures.append(errors.from_body(error_body, response.status_code, response.headers))
            if not self._credentials.recover(rejections):
                raise _most_telling(failures)

    @contextlib.asynccontextmanager
    async def _follow_redirects(
        self, method: str, url: httpx.URL, headers: Headers, body: bytes | None
    ) -> AsyncIterator[httpx.Response]:
        """Yield the response to a request, after any redirects within the server."""
        for redirects_left in reversed(range(_MAX_REDIRECTS + 1)):
            async with self._session.request(method, url, headers, body) as response:
                target = _redirect_target(url, response) if redirects_left else None
                if target is None:
                    yield response
                    return
            url = target

    async def _feed_parser(self, body: AsyncIterator[bytes], parser: ReplyParser) -> None:
        """Parse a response until the reply is complete, or the model has written nothing for too long.

        The connection times out by itself when no bytes come, so a timer is needed only after bytes that add nothing.
        """
        max_silence = self._session.read_timeout
        last_output_time = time.monotonic()
        try:
            async with asyncio.timeout(None) as timeout:
                async for data in body:
                    size_before = parser.reply_size
                    parser.feed(data)
                    if parser.reply_complete:
                        break
                    if parser.reply_size > size_before:
                        last_output_time = time.monotonic()
                        timeout.reschedule(None)
                    elif timeout.when() is None:
                        seconds_left = max_silence - (time.monotonic() - last_output_time)
                        timeout.reschedule(asyncio.get_running_loop().time() + seconds_left)
        except TimeoutError:
            message = f"the model was silent for {max_silence:g} s, though its server kept the connection alive"
            raise ProviderError.diagnosed(message, errors.SILENT) from None
        if parser.reply_complete:
            await self._drain(body, parser)

    async def _drain(self, body: AsyncIterator[bytes], parser: ReplyParser) -> None:
        """Read what follows a complete reply: its usage, and the end of the body.

        A connection can be reused only if its body was read to the end, which some servers never send. Once that wait
        has timed out, later ones are much shorter, until a body does end.
        """

        def seconds_to_wait() -> float:
            return self._drain_seconds if parser.stream_ended else TRAILER_SECONDS

        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(seconds_to_wait()) as timeout:
                async for data in body:
                    if not parser.stream_ended:
                        size_before = parser.reply_size
                        parser.feed(data)
                        if parser.stream_ended or parser.reply_size > size_before:
                            timeout.reschedule(loop.time() + seconds_to_wait())
            self._drain_seconds = _DRAIN_SECONDS
        except TimeoutError:
            self._drain_seconds = _SHORT_DRAIN_SECONDS

    def _resolve_url(self, path: str) -> httpx.URL:
        cache_key = (self._credentials.url, path)
        if cache_key not in self._url_cache:
            try:
                self._url_cache[cache_key] = httpx.URL(_join_url(self._credentials.url, path))
            except (httpx.InvalidURL, UnicodeError) as error:
                name = self._backend.name
                raise ConfigError(f"backend {name}: {error}; correct its url in {backends.path()}") from None
        return self._url_cache[cache_key]

    def _explain(self, error: ProviderError) -> EndpointError:
        """Return the error to show: one line with the backend, the cause and the remedy, and without any secret."""
        remedy = self._choose_remedy(error)
        redacted = self._credentials.redact(fix_surrogates(error.message))
        may_lack_header = error.code in (ErrorCode.UNEXPLAINED, ErrorCode.BAD_KEY)
        if may_lack_header and (name := find_missing(self._backend, redacted)):
            remedy = f"set `header.{name} = VALUE`, or `header_env.{name} = VARIABLE`, in {backends.path()}"
        detail = text.truncate_line(redacted, _MAX_DETAIL_CHARACTERS).rstrip(".")
        status = f"HTTP {error.status}" if error.status else ""
        cause = ": ".join(part for part in (status, detail) if part) or "an error with no words"
        return EndpointError(f"backend {self._backend.name}: {cause}; {remedy}", detail, error)

    def _choose_remedy(self, error: ProviderError) -> str:
        """Return the error's remedy, made specific with what is known of this backend."""
        if error.code is ErrorCode.BAD_KEY:
            return self._credentials.remedy
        if error.code is ErrorCode.BAD_URL:
            url_without_query = self._backend.url.partition("?")[0]
            hint = "" if isinstance(error, NetworkError) else self._url_hint
            return f"{error.remedy} ({url_without_query}){hint}"
        if error.code is ErrorCode.UNAVAILABLE and error.retry_after:
            return f"try again in {round(error.retry_after, 1):g} s"
        return error.remedy


def _most_telling(failures: list[ProviderError]) -> ProviderError:
    """Return the failure to report of a request that was tried with several credentials.

    That is the last, unless all were rejections. Then a 403 says more than a 401, and the first more than a later one,
    which may only say that the key was in the wrong header.
    """
    if failures[-1].status not in REJECTED_KEY_STATUSES:
        return failures[-1]
    return max(failures, key=lambda failure: failure.status)


def _join_url(base_url: str, path: str) -> str:
    """Put a path under a base URL, keeping the base's query. A path that starts with `../` replaces a final `/v1`."""
    base, _, query = base_url.partition("?")
    if path.startswith("../"):
        base = base.removesuffix("/v1")
        path = path.removeprefix("../")
    if not query:
        return f"{base}/{path}"
    separator = "&" if "?" in path else "?"
    return f"{base}/{path}{separator}{query}"


def _redirect_target(url: httpx.URL, response: httpx.Response) -> httpx.URL | None:
    """Return where a response redirects the same request to, unless that would give the key to another server.

    Of the redirects, only 307 and 308 keep the method and the body.
    """
    if response.status_code not in (307, 308) or not response.has_redirect_location:
        return None
    try:
        target = url.join(response.headers["location"])
    except (httpx.InvalidURL, ValueError):
        return None
    # The port is None if it is the scheme's usual one, so this allows a move from port 80 to 443.
    is_same_address = (target.raw_host, target.port) == (url.raw_host, url.port)
    return target if is_same_address and target.scheme in (url.scheme, "https") else None


async def _read_error_body(response: httpx.Response) -> bytes:
    """Return the start of a failed response's body, or nothing if it does not come. The status then says enough."""
    with contextlib.suppress(httpx.HTTPError, TimeoutError):
        async with asyncio.timeout(TRAILER_SECONDS):
            return await read_body(response, _MAX_ERROR_BYTES)
    return b""
