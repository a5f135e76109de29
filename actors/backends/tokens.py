"""Credentials that are a short-lived token, got with a longer-lived one."""

import abc
import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

from actors.backends import auth, lenient_json
from actors.backends.http.endpoint import Endpoint, Headers, Rejected
from actors.backends.http.session import Web
from actors.backends.types import ErrorKind, ModelError
from protocol.config.backends import Backend

T = TypeVar("T")
_SILENCE_SECONDS = 30.0


class Token(NamedTuple):
    value: str = ""
    stale_at: float = 0
    """When to get the next, which is a little before this one runs out."""


class SignIn(abc.ABC):
    cure = ""
    REFUSALS: tuple[int, ...] = (401,)

    def __init__(self, backend: Backend, env: dict[str, str]) -> None:
        self._backend, self._env = backend, env
        self.url = backend.url
        self._token = Token()
        self._secrets: set[str] = set()
        self._renewing = asyncio.Lock()

    async def headers(self) -> Headers:
        async with self._renewing:
            if time.time() >= self._token.stale_at:
                token = await self._next(self._token.value)
                if not (token.value.isascii() and token.value.isprintable()):
                    raise self._failure("the token is not plain text")
                self._token = token
                self._secrets.add(token.value)
        return {"Authorization": f"Bearer {self._token.value}"}

    def renew(self, status: int) -> bool:
        if refused := status in self.REFUSALS:
            self._token = self._token._replace(stale_at=0)
        return refused

    def redact(self, words: str) -> str:
        return auth.strike(words, self._secrets)

    @abc.abstractmethod
    async def _next(self, spent: str) -> Token:
        """A token to replace one that is stale or was refused. At first there is none."""

    async def _ask(self, url: str, decode: lenient_json.Decoder[T], headers: Headers, body: bytes | None = None) -> T:
        base, _, path = url.rpartition("/")
        try:
            async with issuer(self._backend.name, base, self._env, self._secrets) as server:
                return await server.fetch(path, decode, body, headers)
        except Rejected as error:
            if error.kind is ErrorKind.TRANSIENT or not error.status:
                raise
            raise self._failure(f"HTTP {error.status}: {error.words}") from None

    def _failure(self, cause: str) -> ModelError:
        text = f"backend {self._backend.name}: the sign-in cannot be renewed ({cause}); {self.cure}"
        return ModelError(text, ErrorKind.PERMANENT)


class _Discreet(auth.Key):
    """Sends nothing itself, and hides the secrets that requests carry in other ways."""

    def __init__(self, backend: Backend, secrets: set[str]) -> None:
        super().__init__(backend, {})
        self._secrets = secrets

    def redact(self, words: str) -> str:
        return auth.strike(words, self._secrets)


@contextlib.asynccontextmanager
async def issuer(name: str, url: str, env: dict[str, str], secrets: set[str]) -> AsyncIterator[Endpoint]:
    """A server that gives out tokens."""
    backend = Backend(name=name, url=url)
    web = Web(env, _SILENCE_SECONDS)
    try:
        yield Endpoint(backend, _Discreet(backend, secrets), web, {"Accept": "application/json"})
    finally:
        await web.close()
