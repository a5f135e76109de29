"""A backend's server: sends it requests with the key, and turns its failures into errors to show."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeVar

import httpx

from actors.backends import errors, lenient_json
from actors.backends.auth import Credentials
from actors.backends.errors import Complaint, ErrorCode
from actors.backends.http import session, sse
from actors.backends.types import ModelError, Reply
from protocol import text
from protocol.config import backends
from protocol.errors import ConfigError, OllieError

T = TypeVar("T")
Headers = dict[str, str]

GLANCE_SECONDS = 2.0
"""For what is good to know and not needed."""
LISTING_SECONDS = 30.0
TRAILER_SECONDS = 5.0
"""For the usage, once the answer is whole."""
_LINGER_SECONDS = 0.1
_ERROR_BYTES = 1 << 16


class Stream(Protocol):
    """Parses one reply, with no I/O. Failures are Complaint."""

    whole: bool
    """The model has finished, though usage may follow."""
    over: bool
    """The last marker has come."""

    def feed(self, data: bytes) -> None: ...

    def end(self) -> Reply: ...


class Rejected(ModelError):
    """A ModelError that remembers what kind of complaint it was."""

    def __init__(self, text: str, words: str, complaint: Complaint) -> None:
        super().__init__(text, complaint.trouble, complaint.wait)
        self.words = words
        """The server's own, fit to show."""
        self.status = complaint.status
        self.unknown_model = complaint.code is ErrorCode.UNKNOWN_MODEL


class Endpoint:
    def __init__(
        self, backend: backends.Backend, key: Credentials, net: session.Web, headers: Headers | None = None
    ) -> None:
        self._backend, self._key, self._web = backend, key, net
        self._headers = headers or {}
        self._urls: dict[tuple[str, str], httpx.URL] = {}
        self._linger = _LINGER_SECONDS

    async def stream(self, path: str, body: bytes, stream: Stream, headers: Headers | None = None) -> Reply:
        try:
            try:
                async with self._request(path, body, headers) as response:
                    await self._pump(response.aiter_bytes(), stream)
            except session.Interrupted:
                if not stream.whole:
                    raise
            return stream.end()
        except Complaint as complaint:
            raise self._error(complaint) from None

    async def fetch(
        self, path: str, decode: lenient_json.Decoder[T], body: bytes | None = None, headers: Headers | None = None
    ) -> T:
        """Ask for something that needs no model, so is never slow."""
        await self._key.headers()  # A key_cmd has a time limit of its own.
        try:
            async with asyncio.timeout(LISTING_SECONDS), self._request(path, body, headers) as response:
                data = await session.read(response, sse.MAX_BYTES)
            if (answer := decode(data)) is None:
                raise errors.foreign(data)
            return answer
        except TimeoutError:
            raise self._error(errors.broken(f"{path} took over {LISTING_SECONDS:g} s")) from None
        except Complaint as complaint:
            raise self._error(complaint) from None

    async def glance(self, ask: Callable[[], Awaitable[T]]) -> T | None:
        """None if the requests that `ask` makes fail, or are not answered soon."""
        with contextlib.suppress(OllieError, TimeoutError):
            # Not against the clock: a key_cmd may wait for a passphrase, and half a renewal could lose a sign-in.
            await self._key.headers()
            async with asyncio.timeout(GLANCE_SECONDS):
                return await ask()
        return None

    async def close(self) -> None:
        await self._web.close()

    @contextlib.asynccontextmanager
    async def _request(self, path: str, body: bytes | None, extra: Headers | None) -> AsyncIterator[httpx.Response]:
        method, kind = ("GET", {}) if body is None else ("POST", {"Content-Type": "application/json"})
        for may_renew in (True, False):
            headers = kind | self._headers | (extra or {}) | await self._key.headers()
            async with self._web.request(method, self._url(path), headers, body) as response:
                if response.is_success:
                    yield response
                    return
                said = b""
                with contextlib.suppress(httpx.HTTPError, TimeoutError):  # The status says enough.
                    async with asyncio.timeout(TRAILER_SECONDS):
                        said = await session.read(response, _ERROR_BYTES)
            if response.has_redirect_location:
                said = f"moved to {response.headers['location']}".encode()
            if not (may_renew and self._key.renew(response.status_code)):
                raise errors.read(said, response.status_code, response.headers)

    async def _pump(self, body: AsyncIterator[bytes], stream: Stream) -> None:
        async for data in body:
            stream.feed(data)
            if stream.whole:
                break
        else:
            return
        # A connection is used again only if its body was read to the end, which some servers never send.
        # Those are waited for once.
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._linger if stream.over else TRAILER_SECONDS) as limit:
                async for data in body:
                    if not stream.over:
                        stream.feed(data)
                        limit.reschedule(loop.time() + (self._linger if stream.over else TRAILER_SECONDS))
            self._linger = _LINGER_SECONDS
        except TimeoutError:
            self._linger = _LINGER_SECONDS / 50

    def _url(self, path: str) -> httpx.URL:
        """A path is under the backend's url, unless it starts with `../` and so replaces a final `/v1`."""
        if (place := (self._key.url, path)) not in self._urls:
            base, _, query = self._key.url.partition("?")
            base = base.removesuffix("/v1") if path.startswith("../") else base
            query = query and ("&" if "?" in path else "?") + query
            try:
                self._urls[place] = httpx.URL(f"{base}/{path.removeprefix('../')}{query}")
            except (httpx.InvalidURL, UnicodeError) as error:
                name = self._backend.name
                raise ConfigError(f"backend {name}: {error}; correct its url in {backends.path()}") from None
        return self._urls[place]

    def _error(self, complaint: Complaint) -> Rejected:
        backend, cure = self._backend, complaint.cure
        if complaint.code is ErrorCode.BAD_KEY:
            cure = self._key.cure
        elif complaint.code is ErrorCode.BAD_URL:
            usual = ", which for most servers ends in /v1" if backend.api == "openai" else ""
            answered = not isinstance(complaint, session.Interrupted)
            cure += f" ({backend.url.partition('?')[0]}){usual if answered and '/v1' not in backend.url else ''}"
        elif complaint.code is ErrorCode.UNAVAILABLE and complaint.wait:
            cure = f"try again in {round(complaint.wait, 1):g} s"
        words = text.truncate_line(self._key.redact(lenient_json.mend(complaint.words)), 400).rstrip(".")
        said = ": ".join(filter(None, (f"HTTP {complaint.status}" if complaint.status else "", words)))
        return Rejected(f"backend {backend.name}: {said or 'an error with no words'}; {cure}", words, complaint)
