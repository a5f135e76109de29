"""Sign-ins: credentials that are a short-lived access token, obtained with a longer-lived secret."""

import abc
import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, TypeVar

from actors.backends import headers
from actors.backends.auth import AUTHORIZATION, ApiKey, Rejection, redact_secrets
from actors.backends.http.endpoint import Endpoint, EndpointError, Headers
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder
from actors.backends.types import ErrorKind, ModelError
from protocol.config.backends import Backend

T = TypeVar("T")

_READ_TIMEOUT_SECONDS = 30.0


class AccessToken(NamedTuple):
    """A bearer token. The default is no token, and is due for renewal."""

    value: str = ""
    renew_at: float = 0
    """The Unix time at which to get the next token, a little before this one expires."""


class RenewalError(ModelError):
    """A sign-in gave no usable token, and will not until the user acts."""

    def __init__(self, text: str, token_server_status: int) -> None:
        super().__init__(text, ErrorKind.PERMANENT)
        self.token_server_status = token_server_status


class SignIn(abc.ABC):
    """The base of `Credentials` that renew their access token when it nears expiry or is rejected."""

    remedy = ""
    """What the user should do when the sign-in no longer works."""
    REJECTION_STATUSES: tuple[int, ...] = (401,)
    """The HTTP statuses with which the server rejects a token."""

    def __init__(self, backend: Backend, env: dict[str, str]) -> None:
        self.url = backend.url
        self._backend = backend
        self._env = env
        self._token = AccessToken()
        self._secrets = set(headers.secrets(backend, env))
        """Every secret seen so far, for redaction."""
        self._renewal_lock = asyncio.Lock()

    async def headers(self) -> Headers:
        """Return the configured headers and Authorization, first renewing the token if it is due."""
        configured = headers.load(self._backend, self._env)
        async with self._renewal_lock:
            if time.time() >= self._token.renew_at:
                token = await self._renew(self._token.value)
                if not (token.value.isascii() and token.value.isprintable()):
                    raise self._renewal_error("the token is not plain text")
                self._token = token
                self._secrets.add(token.value)
        return headers.merge({AUTHORIZATION: f"Bearer {self._token.value}"}, configured)

    def recover(self, rejections: Sequence[Rejection]) -> bool:
        """Mark the token for renewal if it was rejected, once for each request."""
        if len(rejections) > 1 or rejections[0].status not in self.REJECTION_STATUSES:
            return False
        self._token = self._token._replace(renew_at=0)
        return True

    def redact(self, message: str) -> str:
        """Return the message without any token or secret of this sign-in."""
        return redact_secrets(message, self._secrets)

    @abc.abstractmethod
    async def _renew(self, old_token: str) -> AccessToken:
        """Return a token to replace one that is about to expire or was rejected. `old_token` is empty at first."""

    async def _request_token(
        self, url: str, decode: LenientDecoder[T], headers: Headers, body: bytes | None = None
    ) -> T:
        """Send one request to the token server. A permanent HTTP error means that the user must sign in again."""
        base, _, path = url.rpartition("/")
        try:
            async with open_token_server(self._backend.name, base, self._env, self._secrets) as server:
                return await server.fetch(path, decode, body, headers)
        except EndpointError as error:
            if error.kind is ErrorKind.TRANSIENT or not error.status:
                raise
            raise self._renewal_error(f"HTTP {error.status}: {error.detail}", error.status) from None

    def _renewal_error(self, cause: str, status: int = 0) -> RenewalError:
        text = f"backend {self._backend.name}: the sign-in cannot be renewed ({cause}); {self.remedy}"
        return RenewalError(text, status)


class _RedactOnlyKey(ApiKey):
    """Credentials that add no header, and only redact the secrets that requests carry in other ways."""

    def __init__(self, backend: Backend, secrets: set[str]) -> None:
        super().__init__(backend, {})
        self._secrets = secrets


@contextlib.asynccontextmanager
async def open_token_server(name: str, url: str, env: dict[str, str], secrets: set[str]) -> AsyncIterator[Endpoint]:
    """Yield an endpoint for a server that issues tokens. Its errors omit `secrets`, to which the caller may add."""
    backend = Backend(name=name, url=url)
    session = HttpSession(env, _READ_TIMEOUT_SECONDS)
    try:
        yield Endpoint(backend, _RedactOnlyKey(backend, secrets), session, headers={"Accept": "application/json"})
    finally:
        await session.close()
