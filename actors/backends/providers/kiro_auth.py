"""Uses the Kiro CLI's token, and renews it for both programs."""

import asyncio
import contextlib
import datetime
import os
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import quote

import msgspec

from actors import locks
from actors.backends import lenient_json
from actors.backends.tokens import SignIn, Token
from protocol.config import providers
from protocol.errors import ConfigError
from protocol.system import paths

# The sign-in that the Kiro CLI keeps in its SQLite database.


if TYPE_CHECKING:
    import sqlite3

CURE = "run `kiro-cli login`"
_WAYS = ("kirocli:odic", "kirocli:social", "codewhisperer:odic")
"""An organisation's sign-in (the misspelling is Kiro's), a personal one, and one from the Amazon Q CLI."""


class Row(msgspec.Struct):
    """Any of the rows: each has a few of these."""

    access_token: str | None = None
    refresh_token: str | None = None
    expires_at: str | None = None
    region: str | None = None
    profile_arn: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    arn: str | None = None


_row = lenient_json.Decoder(Row)


class Account(NamedTuple):
    key: str
    token: Row
    registration: Row | None
    """An organisation's. A personal account has none."""
    profile: str

    @property
    def expires(self) -> float:
        try:
            return datetime.datetime.fromisoformat(self.token.expires_at or "").timestamp()
        except (ValueError, OverflowError):
            return 0


def path() -> str:
    return os.path.join(paths.xdg("XDG_DATA_HOME"), "kiro-cli", "data.sqlite3")


def read() -> Account:
    with _opened("ro") as database:

        def row(table: str, key: str) -> Row:
            found = database.execute(f"SELECT CAST(value AS BLOB) FROM {table} WHERE key = ?", (key,)).fetchone()
            return (found and _row(found[0] or b"")) or Row()

        for way in _WAYS:
            if not (token := row("auth_kv", key := f"{way}:token")).access_token:
                continue
            if way.endswith("social"):
                return Account(key, token, None, token.profile_arn or "")
            profile = row("state", "api.codewhisperer.profile").arn
            return Account(key, token, row("auth_kv", f"{way}:device-registration"), profile or "")
    raise ConfigError(f"the Kiro CLI is not signed in; {CURE}")


def write(account: Account, access: str, refresh: str, expires: float) -> None:
    """Renewal may use up the refresh token, so the Kiro CLI must get the new one. All else is kept."""
    until = datetime.datetime.fromtimestamp(expires, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    change = lenient_json.encode({"access_token": access, "refresh_token": refresh, "expires_at": until}).decode()
    with _opened("rw") as database, database:
        database.execute(
            "UPDATE auth_kv SET value = json_patch(CAST(value AS TEXT), ?) WHERE key = ?", (change, account.key)
        )


@contextlib.contextmanager
def _opened(mode: str) -> Iterator["sqlite3.Connection"]:
    import sqlite3  # Here, since it would cost every agent a megabyte.

    if not os.path.exists(path()):
        raise ConfigError(f"there is no {path()}; install the Kiro CLI and {CURE}")
    try:
        with contextlib.closing(
            sqlite3.connect(f"file:{quote(os.fsencode(path()))}?mode={mode}", uri=True)
        ) as database:
            yield database
    except sqlite3.Error as error:
        raise ConfigError(f"cannot use {path()}: {error}; {CURE}") from None


_EARLY_SECONDS = 120
_PERSONAL = "https://prod.us-east-1.auth.desktop.kiro.dev"


class _Grant(msgspec.Struct, rename="camel"):
    access_token: str
    refresh_token: str | None = None
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 3600


_grant = lenient_json.Decoder(_Grant)


class KiroSignIn(SignIn):
    cure = CURE
    REFUSALS = (401, 403)
    profile = ""
    """An organisation's, once there is a token. A personal account sends none."""

    async def _next(self, spent: str) -> Token:
        if token := self._usable(await self._read(), spent):
            return token
        # Agents' tokens go stale together, and a refresh token may be good only once.
        async with locks.held(os.path.join(paths.make_private_dir(paths.state()), "kiro.lock")):
            account = await self._read()  # Another agent may have been first.
            return self._usable(account, spent) or await self._refresh(account)

    async def _read(self) -> Account:
        account = await asyncio.to_thread(read)
        token, registration = account.token, account.registration or Row()
        self._secrets |= set(filter(None, (token.access_token, token.refresh_token, registration.client_secret)))
        self.profile = account.profile if account.registration else ""
        if self._backend.url == providers.KIRO.url:
            self.url = f"https://q.{_region(*account.profile.split(':')[3:4])}.amazonaws.com"
        return account

    def _usable(self, account: Account, spent: str) -> Token | None:
        token = Token(account.token.access_token or "", account.expires - _EARLY_SECONDS)
        return token if token.value != spent and time.time() < token.stale_at else None

    async def _refresh(self, account: Account) -> Token:
        refresh, chosen = account.token.refresh_token or "", self._backend.login_url
        url, wish = f"{chosen or _PERSONAL}/refreshToken", {"refreshToken": refresh}
        if client := account.registration:
            usual = f"https://oidc.{_region(account.token.region, client.region)}.amazonaws.com"
            url = f"{chosen or usual}/token"
            wish |= {"clientId": client.client_id or "", "clientSecret": client.client_secret or ""}
            wish["grantType"] = "refresh_token"
        grant = await self._ask(url, _grant, {}, lenient_json.encode(wish))
        expires = time.time() + grant.expires_in
        await asyncio.to_thread(write, account, grant.access_token, grant.refresh_token or refresh, expires)
        return Token(grant.access_token, expires - _EARLY_SECONDS)


def _region(*candidates: str | None) -> str:
    return next((each for each in candidates if each and re.fullmatch(r"[a-z0-9-]+", each)), "us-east-1")
