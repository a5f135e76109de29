"""Kiro's sign-in: uses the token in the Kiro CLI's SQLite database, and renews it for both programs."""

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
from actors.backends.lenient_json import LenientDecoder
from actors.backends.sign_in import AccessToken, SignIn
from protocol.config import providers
from protocol.errors import ConfigError
from protocol.system import paths

if TYPE_CHECKING:
    import sqlite3

_REMEDY = "run `kiro-cli login`"
_PERSONAL_PREFIX = "kirocli:social"
_KEY_PREFIXES = ("kirocli:odic", _PERSONAL_PREFIX, "codewhisperer:odic")
"""The keys of an organisation's sign-in (the misspelling is Kiro's), a personal one, and one from the Amazon Q CLI."""
_PERSONAL_AUTH_URL = "https://prod.us-east-1.auth.desktop.kiro.dev"
_DEFAULT_REGION = "us-east-1"
_RENEW_EARLY_SECONDS = 120


class _KiroRow(msgspec.Struct):
    """The JSON value of any row of the database. Each kind of row has a few of these fields."""

    access_token: str | None = None
    refresh_token: str | None = None
    expires_at: str | None = None
    region: str | None = None
    profile_arn: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    arn: str | None = None


class _KiroRefreshResult(msgspec.Struct, rename="camel"):
    """The response to a renewal."""

    access_token: str
    refresh_token: str | None = None
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 3600


_decode_row = LenientDecoder(_KiroRow)
_decode_refresh_result = LenientDecoder(_KiroRefreshResult)


class _KiroAccount(NamedTuple):
    """The sign-in that the database holds."""

    token_key: str
    """The key of the token's row."""
    token: _KiroRow
    registration: _KiroRow | None
    """The OAuth client of an organisation's account. A personal account has none."""
    profile_arn: str

    @property
    def expires_at(self) -> float:
        """The Unix time at which the access token expires, or 0 if that is unknown."""
        try:
            return datetime.datetime.fromisoformat(self.token.expires_at or "").timestamp()
        except (ValueError, OverflowError):
            return 0


class KiroSignIn(SignIn):
    """Credentials that share the Kiro CLI's token."""

    remedy = _REMEDY
    REJECTION_STATUSES = (401, 403)
    profile_arn = ""
    """The account's profile, which every request names. It is known once there is a token."""

    async def _renew(self, old_token: str) -> AccessToken:
        if token := _usable_token(await self._load_account(), old_token):
            return token
        # Agents' tokens expire together, and a refresh token may be good only once.
        async with locks.file_lock(os.path.join(paths.make_private_dir(paths.state()), "kiro.lock")):
            account = await self._load_account()  # Another agent may have renewed it meanwhile.
            return _usable_token(account, old_token) or await self._refresh(account)

    async def _load_account(self) -> _KiroAccount:
        """Read the account, and take its secrets, its profile and its region."""
        account = await asyncio.to_thread(_read_account)
        registration = account.registration or _KiroRow()
        secrets = (account.token.access_token, account.token.refresh_token, registration.client_secret)
        self._secrets |= {secret for secret in secrets if secret}
        self.profile_arn = account.profile_arn

        if self._backend.url == providers.KIRO.url:  # A url that the user set is kept.
            arn_fields = account.profile_arn.split(":")  # arn:partition:service:region:account:resource
            arn_region = arn_fields[3] if len(arn_fields) > 3 else None
            self.url = f"https://runtime.{_choose_region(arn_region)}.kiro.dev"
        return account

    async def _refresh(self, account: _KiroAccount) -> AccessToken:
        """Exchange the refresh token for a new access token, and save both for the Kiro CLI."""
        refresh_token = account.token.refresh_token or ""
        fields = {"refreshToken": refresh_token}
        if registration := account.registration:
            region = _choose_region(account.token.region, registration.region)
            base_url = self._backend.login_url or f"https://oidc.{region}.amazonaws.com"
            url = f"{base_url}/token"
            fields["clientId"] = registration.client_id or ""
            fields["clientSecret"] = registration.client_secret or ""
            fields["grantType"] = "refresh_token"
        else:
            url = f"{self._backend.login_url or _PERSONAL_AUTH_URL}/refreshToken"

        result = await self._request_token(url, _decode_refresh_result, headers={}, body=lenient_json.encode(fields))
        expires_at = time.time() + result.expires_in
        await asyncio.to_thread(
            _save_tokens,
            account,
            access_token=result.access_token,
            refresh_token=result.refresh_token or refresh_token,
            expires_at=expires_at,
        )
        return AccessToken(result.access_token, renew_at=expires_at - _RENEW_EARLY_SECONDS)


def _usable_token(account: _KiroAccount, old_token: str) -> AccessToken | None:
    """Return the stored token, unless it is the one being replaced or is itself due for renewal."""
    token = AccessToken(account.token.access_token or "", renew_at=account.expires_at - _RENEW_EARLY_SECONDS)
    return token if token.value != old_token and time.time() < token.renew_at else None


def _choose_region(*candidates: str | None) -> str:
    """Return the first candidate that is safe to put in a host name, or else the default region."""
    for region in candidates:
        if region and re.fullmatch(r"[a-z0-9-]+", region):
            return region
    return _DEFAULT_REGION


def database_path() -> str:
    """Return the path of the Kiro CLI's database."""
    return os.path.join(paths.xdg("XDG_DATA_HOME"), "kiro-cli", "data.sqlite3")


def _read_account() -> _KiroAccount:
    """Return the first sign-in that the database has, or raise ConfigError."""
    with _open_database("ro") as database:
        for prefix in _KEY_PREFIXES:
            token_key = f"{prefix}:token"
            token = _read_row(database, "auth_kv", token_key)
            if not token.access_token:
                continue
            profile_arn = token.profile_arn or _read_row(database, "state", "api.codewhisperer.profile").arn
            registration = None
            if prefix != _PERSONAL_PREFIX:
                registration = _read_row(database, "auth_kv", f"{prefix}:device-registration")
            return _KiroAccount(
                token_key=token_key, token=token, registration=registration, profile_arn=profile_arn or ""
            )
    raise ConfigError(f"the Kiro CLI is not signed in; {_REMEDY}")


def _read_row(database: "sqlite3.Connection", table: str, key: str) -> _KiroRow:
    """Return a row's value, which is empty if the row is missing or is not valid."""
    row = database.execute(f"SELECT CAST(value AS BLOB) FROM {table} WHERE key = ?", (key,)).fetchone()
    if not row:
        return _KiroRow()
    return _decode_row(row[0] or b"") or _KiroRow()


def _save_tokens(account: _KiroAccount, *, access_token: str, refresh_token: str, expires_at: float) -> None:
    """Update the tokens in the database, and keep the row's other fields.

    Renewal may use up the old refresh token, so the Kiro CLI must get the new one.
    """
    expiry = datetime.datetime.fromtimestamp(expires_at, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    patch = lenient_json.encode({"access_token": access_token, "refresh_token": refresh_token, "expires_at": expiry})
    statement = "UPDATE auth_kv SET value = json_patch(CAST(value AS TEXT), ?) WHERE key = ?"
    with _open_database("rw") as database, database:  # The second context commits.
        database.execute(statement, (patch.decode(), account.token_key))


@contextlib.contextmanager
def _open_database(mode: str) -> Iterator["sqlite3.Connection"]:
    """Open the database, in mode `ro` or `rw`. Any error of SQLite's becomes a ConfigError."""
    import sqlite3  # Imported here, since it would cost every agent a megabyte.

    path = database_path()
    if not os.path.exists(path):
        raise ConfigError(f"there is no {path}; install the Kiro CLI and {_REMEDY}")
    uri = f"file:{quote(os.fsencode(path))}?mode={mode}"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise ConfigError(f"cannot use {path}: {error}; {_REMEDY}") from None
