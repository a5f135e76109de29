"""Copilot's sign-in, which has two steps.

`log_in` gets a GitHub token by the device flow (RFC 8628), in which the user types a code into a browser, and stores
it. `CopilotSignIn` exchanges that token for Copilot's own, which lasts under an hour.
"""

import asyncio
import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec import Struct

from actors.backends import lenient_json
from actors.backends.http.endpoint import Endpoint, EndpointError
from actors.backends.lenient_json import LenientDecoder
from actors.backends.sign_in import AccessToken, SignIn, open_token_server
from actors.backends.types import ErrorKind, ModelError
from protocol import __version__, text
from protocol.config import providers
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.system import disk, paths

CLIENT_ID = "Iv1.b507a08c87ecfe98"
"""The public id of Copilot's editor plug-ins. GitHub exchanges only their tokens for Copilot's."""
IDENTITY_HEADERS = {"Editor-Version": f"ollie/{__version__}", "Copilot-Integration-Id": "vscode-chat"}
"""The integration is that of the application which CLIENT_ID names. It decides which models are offered."""
SLOW_DOWN_SECONDS = 5
"""What each `slow_down` adds to the polling interval."""
_RENEW_EARLY_SECONDS = 300
_MAX_TOKEN_BYTES = 4096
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
    """Credentials that exchange the stored GitHub token for Copilot's."""

    def __init__(self, backend: Backend, env: dict[str, str]) -> None:
        super().__init__(backend, env)
        self.remedy = f"check that the account has Copilot, and run `ollie login {backend.name}`"

    async def _renew(self, old_token: str) -> AccessToken:
        headers = IDENTITY_HEADERS | {"Authorization": f"Bearer {self._read_github_token()}"}
        url = f"{_github_api_url(self._backend)}/copilot_internal/v2/token"
        issued = await self._request_token(url, _decode_token, headers)

        # Each kind of plan has a host of its own, which the token names. A url that the user set is kept.
        host = re.search(r"(?:^|;)proxy-ep=proxy\.([A-Za-z0-9.-]+)(?:;|$)", issued.token)
        if host and self._backend.url == providers.COPILOT.url:
            self.url = f"https://api.{host[1]}"
        return AccessToken(issued.token, renew_at=issued.expires_at - _RENEW_EARLY_SECONDS)

    def _read_github_token(self) -> str:
        name = self._backend.name
        path = providers.github_token_file(self._backend.login_url)
        try:
            with open(path, "rb") as file:
                token = file.read(_MAX_TOKEN_BYTES).decode(errors="replace").strip()
        except FileNotFoundError:
            raise ConfigError(f"backend {name} is not signed in; run `ollie login {name}`") from None
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; run `ollie login {name}`") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigError(f"{path} holds no token; run `ollie login {name}`")
        self._secrets.add(token)
        return token


def _github_api_url(backend: Backend) -> str:
    """Return the REST API of the site that the backend signs in to. A self-hosted site has it under /api/v3."""
    site = urlsplit(backend.login_url or providers.GITHUB)
    if site.netloc == "github.com" or site.netloc.endswith(".ghe.com"):
        return f"https://api.{site.netloc}"
    return f"{site.geturl()}/api/v3"


async def log_in(backend: Backend, env: dict[str, str], show: Callable[[str], None]) -> None:
    """Sign in to GitHub, and store the token. `show` is called with the instructions for the user."""
    site = backend.login_url or providers.GITHUB
    try:
        result = await _run_device_flow(backend.name, site, env, show)
    except TimeoutError:
        result = _GitHubPollResult(error="expired_token")
    except EndpointError as error:
        if error.kind is ErrorKind.TRANSIENT or not error.status:
            raise
        remedy = "check login_url, and that the site has Copilot" if backend.login_url else "check the proxy"
        raise OllieError(f"{site} refused the sign-in (HTTP {error.status}: {error.detail}); {remedy}") from None

    if not result.access_token:
        cause = _DEVICE_FLOW_ERRORS.get(result.error) or f"GitHub gave no token ({text.truncate_line(result.error)})"
        raise OllieError(f"{cause}; run `ollie login {backend.name}` again")
    path = providers.github_token_file(backend.login_url)
    paths.make_private_dir(os.path.dirname(path))
    disk.write_atomic(path, result.access_token.encode(errors="replace"))


async def _run_device_flow(
    backend_name: str, site: str, env: dict[str, str], show: Callable[[str], None]
) -> _GitHubPollResult:
    """Get a code, show it, and wait for the user to enter it. Raise TimeoutError when the code expires."""
    secrets: set[str] = set()
    async with open_token_server(backend_name, site, env, secrets) as github:
        body = lenient_json.encode({"client_id": CLIENT_ID, "scope": "read:user"})
        code = await github.fetch("login/device/code", _decode_device_code, body)
        secrets.add(code.device_code)

        page = text.truncate_line(code.verification_uri, 200)
        show(f"Open {page} and enter the code {text.truncate_line(code.user_code)}")
        async with asyncio.timeout(code.expires_in):
            return await _poll_for_token(github, code)


async def _poll_for_token(github: Endpoint, code: _GitHubDeviceCode) -> _GitHubPollResult:
    """Poll until GitHub gives a token or a final error. A transient failure only slows the polling."""
    grant_type = "urn:ietf:params:oauth:grant-type:device_code"
    body = lenient_json.encode({"client_id": CLIENT_ID, "device_code": code.device_code, "grant_type": grant_type})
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
