"""Copilot's sign-in, which `ollie login` stores. Ollie has no GitHub application, and borrows no other program's.

The stored sign-in is one of two things. It is a GitHub token, from the device flow (RFC 8628) of the user's own
application or from an earlier release. Or it is the command with which the GitHub CLI prints its token.
"""

import asyncio
import math
import os
import re
import shlex
import shutil
from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec import Struct

from actors.backends import lenient_json
from actors.backends.auth import run_key_command
from actors.backends.http.endpoint import Endpoint, EndpointError
from actors.backends.lenient_json import LenientDecoder
from actors.backends.sign_in import AccessToken, RenewalError, SignIn, open_token_server
from actors.backends.types import ErrorKind, ModelError
from protocol import __version__, text
from protocol.config import providers
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.system import disk, paths

IDENTITY_HEADERS = {"Editor-Version": f"ollie/{__version__}"}
"""Copilot refuses some tokens unless the client names itself in this header."""
SLOW_DOWN_SECONDS = 5
"""What each `slow_down` adds to the polling interval."""
_RENEW_EARLY_SECONDS = 300
_MAX_SIGN_IN_BYTES = 4096
_COMMAND_PREFIX = "run "
"""Starts a stored sign-in that is a command. A token has no space."""
_NO_EXCHANGE_STATUSES = (403, 404)
"""How GitHub declines to exchange a valid token, as it does for those of most applications."""
_DEVICE_FLOW_ERRORS = {"expired_token": "the code ran out", "access_denied": "the sign-in was declined"}


class _CopilotToken(Struct):
    """Copilot's token, with the Unix time at which it expires."""

    token: str
    expires_at: float


class _GitHubDeviceCode(Struct):
    """The response that starts the device flow."""

    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float = 900
    interval: float = 5


class _GitHubPollResult(Struct):
    """The response to one poll of the device flow: a token, or the code of an error."""

    access_token: str = ""
    error: str = ""


_decode_token = LenientDecoder(_CopilotToken)
_decode_device_code = LenientDecoder(_GitHubDeviceCode)
_decode_poll_result = LenientDecoder(_GitHubPollResult)


class CopilotSignIn(SignIn):
    """Credentials from the stored sign-in. A stored token is exchanged for Copilot's own, where GitHub allows that."""

    def __init__(self, backend: Backend, env: dict[str, str]) -> None:
        super().__init__(backend, env)
        self.remedy = f"check that the account has Copilot, and run `ollie login {backend.name}`"

    async def _renew(self, old_token: str) -> AccessToken:
        stored = self._read_sign_in()
        if stored.startswith(_COMMAND_PREFIX):
            command = stored.removeprefix(_COMMAND_PREFIX)
            token = await run_key_command(self._backend, command, self._env, label=f"`{command}`")
            return AccessToken(token, renew_at=math.inf)

        self._secrets.add(stored)
        try:
            return await self._exchange(stored)
        except RenewalError as error:
            if error.token_server_status not in _NO_EXCHANGE_STATUSES:
                raise
            return AccessToken(stored, renew_at=math.inf)

    async def _exchange(self, github_token: str) -> AccessToken:
        headers = IDENTITY_HEADERS | {"Authorization": f"Bearer {github_token}"}
        url = f"{_github_api_url(self._backend)}/copilot_internal/v2/token"
        issued = await self._request_token(url, _decode_token, headers)

        # Each kind of plan has a host of its own, which the token names. A url that the user set is kept.
        host = re.search(r"(?:^|;)proxy-ep=proxy\.([A-Za-z0-9.-]+)(?:;|$)", issued.token)
        if host and self._backend.url == providers.copilot_url(self._backend.login_url):
            self.url = f"https://api.{host[1]}"
        return AccessToken(issued.token, renew_at=issued.expires_at - _RENEW_EARLY_SECONDS)

    def _read_sign_in(self) -> str:
        name = self._backend.name
        path = providers.github_token_file(self._backend.login_url)
        try:
            with open(path, "rb") as file:
                stored = os.fsdecode(file.read(_MAX_SIGN_IN_BYTES)).strip()
        except FileNotFoundError:
            remedy = f"run `ollie login {name}`"
            if self._backend.unset_key_envs:
                remedy += f", or export {self._backend.unset_key_envs[0]}"
            raise ConfigError(f"backend {name} is not signed in; {remedy}") from None
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; run `ollie login {name}`") from None
        if not (stored.startswith(_COMMAND_PREFIX) or re.fullmatch(r"[!-~]+", stored)):
            raise ConfigError(f"{path} holds no token; run `ollie login {name}`")
        return stored


def _github_api_url(backend: Backend) -> str:
    """Return the REST API of the site that the backend signs in to. A self-hosted site has it under /api/v3."""
    site = urlsplit(backend.login_url or providers.GITHUB)
    if site.netloc == "github.com" or site.netloc.endswith(".ghe.com"):
        return f"https://api.{site.netloc}"
    return f"{site.geturl()}/api/v3"


def find_gh_command(backend: Backend, env: dict[str, str]) -> str:
    """Return the command that prints the GitHub CLI's token for the backend's site, or "" if that is not installed.

    It has the program's whole path. The service runs it outside the sandbox, where a job's PATH must not decide, since
    that may lead into the project.
    """
    program = shutil.which("gh", path=env.get("PATH"))
    host = urlsplit(backend.login_url or providers.GITHUB).netloc
    return shlex.join([os.path.abspath(program), "auth", "token", "--hostname", host]) if program else ""


def store_command(backend: Backend, command: str) -> None:
    """Store a command that prints a token as the sign-in. No copy of the token is kept."""
    _store(backend, os.fsencode(_COMMAND_PREFIX + command))


def _store(backend: Backend, sign_in: bytes) -> None:
    path = providers.github_token_file(backend.login_url)
    paths.make_private_dir(os.path.dirname(path))
    disk.write_atomic(path, sign_in)


async def log_in(backend: Backend, env: dict[str, str], show: Callable[[str], None]) -> None:
    """Sign in through the backend's `client_id`, and store the token. `show` gets the instructions for the user."""
    site = backend.login_url or providers.GITHUB
    try:
        result = await _run_device_flow(backend, site, env, show)
    except TimeoutError:
        result = _GitHubPollResult(error="expired_token")
    except EndpointError as error:
        if error.kind is ErrorKind.TRANSIENT or not error.status:
            raise
        settings = "login_url and client_id" if backend.login_url else "client_id"
        remedy = f"check {settings}, and enable the application's device flow"
        raise OllieError(f"{site} refused the sign-in (HTTP {error.status}: {error.detail}); {remedy}") from None

    if not result.access_token:
        cause = _DEVICE_FLOW_ERRORS.get(result.error) or f"GitHub gave no token ({text.truncate_line(result.error)})"
        raise OllieError(f"{cause}; run `ollie login {backend.name}` again")
    if not re.fullmatch(r"[!-~]+", result.access_token):  # Above all, it must not pass for a command.
        raise OllieError(f"what {site} gave is not a token; check login_url and the proxy")
    _store(backend, result.access_token.encode())


async def _run_device_flow(
    backend: Backend, site: str, env: dict[str, str], show: Callable[[str], None]
) -> _GitHubPollResult:
    """Get a code, show it, and wait for the user to enter it. Raise TimeoutError when the code expires."""
    secrets: set[str] = set()
    async with open_token_server(backend.name, site, env, secrets) as github:
        body = lenient_json.encode({"client_id": backend.client_id, "scope": "read:user"})
        code = await github.fetch("login/device/code", _decode_device_code, body)
        secrets.add(code.device_code)

        page = text.truncate_line(code.verification_uri, 200)
        show(f"Open {page} and enter the code {text.truncate_line(code.user_code)}")
        async with asyncio.timeout(code.expires_in):
            return await _poll_for_token(github, backend.client_id, code)


async def _poll_for_token(github: Endpoint, client_id: str, code: _GitHubDeviceCode) -> _GitHubPollResult:
    """Poll until GitHub gives a token or a final error. A transient failure only slows the polling."""
    grant_type = "urn:ietf:params:oauth:grant-type:device_code"
    body = lenient_json.encode({"client_id": client_id, "device_code": code.device_code, "grant_type": grant_type})
    interval = code.interval
    while True:
        await asyncio.sleep(interval)
        try:
            result = await github.fetch("login/oauth/access_token", _decode_poll_result, body)
        except ModelError as error:
            if error.kind is not ErrorKind.TRANSIENT:
                raise
            result = _GitHubPollResult(error="slow_down")
        if result.error == "slow_down":
            interval += SLOW_DOWN_SECONDS
        elif result.error != "authorization_pending":
            return result
