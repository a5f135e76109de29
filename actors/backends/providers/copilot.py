"""GitHub Copilot, which has a sign-in of its own, and speaks one of three APIs for each model."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from actors.backends import auth, lenient_json, tokens
from actors.backends.client import HttpClient
from actors.backends.http.endpoint import Endpoint, Headers, Rejected, Stream
from actors.backends.http.session import Web
from actors.backends.providers import anthropic, openai_chat, openai_responses
from actors.backends.providers.anthropic import MessageStream
from actors.backends.providers.openai_chat_stream import ChatStream
from actors.backends.providers.openai_responses import ResponseStream
from actors.backends.request import Json
from actors.backends.tokens import SignIn, Token
from actors.backends.types import (
    AssistantMessage,
    ErrorKind,
    Listener,
    ModelError,
    ModelInfo,
    ModelRequest,
    Reply,
    UserMessage,
)
from protocol import __version__, text
from protocol.bus import Bus
from protocol.config import providers
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.system import disk, paths

# Trades the GitHub token that `ollie login` stored for Copilot's, which lasts under an hour.


IDENTITY = {"Editor-Version": f"ollie/{__version__}", "Copilot-Integration-Id": "vscode-chat"}
"""The integration is that of the application which `ollie login` signs in to. It decides the models."""
_EARLY_SECONDS = 300


class _Grant(msgspec.Struct):
    token: str
    expires_at: float


_grant = lenient_json.Decoder(_Grant)


class GitHubSignIn(SignIn):
    def __init__(self, backend: Backend, env: dict[str, str]) -> None:
        super().__init__(backend, env)
        self.cure = f"check that the account has Copilot, and run `ollie login {backend.name}`"

    async def _next(self, spent: str) -> Token:
        headers = IDENTITY | {"Authorization": f"Bearer {self._stored()}"}
        grant = await self._ask(f"{_api(self._backend)}/copilot_internal/v2/token", _grant, headers)
        host = re.search(r"(?:^|;)proxy-ep=proxy\.([A-Za-z0-9.-]+)(?:;|$)", grant.token)
        if host and self._backend.url == providers.COPILOT.url:  # Each kind of plan has a host of its own.
            self.url = f"https://api.{host[1]}"
        return Token(grant.token, grant.expires_at - _EARLY_SECONDS)

    def _stored(self) -> str:
        name, path = self._backend.name, providers.github_token_file(self._backend.login_url)
        try:
            with open(path, "rb") as file:
                token = file.read(4096).decode(errors="replace").strip()
        except FileNotFoundError:
            raise ConfigError(f"backend {name} is not signed in; run `ollie login {name}`") from None
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; run `ollie login {name}`") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigError(f"{path} holds no token; run `ollie login {name}`")
        self._secrets.add(token)
        return token


def _api(backend: Backend) -> str:
    site = urlsplit(backend.login_url or providers.GITHUB)
    if site.netloc == "github.com" or site.netloc.endswith(".ghe.com"):
        return f"https://api.{site.netloc}"
    return f"{site.geturl()}/api/v3"


# Signs in to GitHub with a code that the user types into a browser (RFC 8628).


CLIENT_ID = "Iv1.b507a08c87ecfe98"
"""The public id of Copilot's editor plug-ins. GitHub trades only their tokens for Copilot's."""
SLOW_DOWN_SECONDS = 5
_ENDINGS = {"expired_token": "the code ran out", "access_denied": "the sign-in was declined"}


class _Code(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float = 900
    interval: float = 5


class _Answer(msgspec.Struct):
    access_token: str = ""
    error: str = ""


_code, _answer = lenient_json.Decoder(_Code), lenient_json.Decoder(_Answer)


async def log_in(backend: Backend, env: dict[str, str], tell: Callable[[str], None]) -> None:
    site = backend.login_url or providers.GITHUB
    secrets: set[str] = set()
    try:
        async with tokens.issuer(backend.name, site, env, secrets) as github:
            wish = lenient_json.encode({"client_id": CLIENT_ID, "scope": "read:user"})
            code = await github.fetch("login/device/code", _code, wish)
            secrets.add(code.device_code)
            tell(
                f"Open {text.truncate_line(code.verification_uri, 200)} "
                f"and enter the code {text.truncate_line(code.user_code)}"
            )
            async with asyncio.timeout(code.expires_in):
                answer = await _wait(github, code)
    except TimeoutError:
        answer = _Answer(error="expired_token")
    except Rejected as error:
        if error.kind is ErrorKind.TRANSIENT or not error.status:
            raise
        cure = "check login_url, and that the site has Copilot" if backend.login_url else "check the proxy"
        raise OllieError(f"{site} refused the sign-in (HTTP {error.status}: {error.words}); {cure}") from None
    if not answer.access_token:
        cause = _ENDINGS.get(answer.error) or f"GitHub gave no token ({text.truncate_line(answer.error)})"
        raise OllieError(f"{cause}; run `ollie login {backend.name}` again")
    path = providers.github_token_file(backend.login_url)
    paths.make_private_dir(os.path.dirname(path))
    disk.write_atomic(path, answer.access_token.encode(errors="replace"))


async def _wait(github: Endpoint, code: _Code) -> _Answer:
    grant = "urn:ietf:params:oauth:grant-type:device_code"
    question = lenient_json.encode({"client_id": CLIENT_ID, "device_code": code.device_code, "grant_type": grant})
    interval = code.interval
    while True:
        await asyncio.sleep(interval)
        try:
            answer = await github.fetch("login/oauth/access_token", _answer, question)
        except ModelError as error:
            if error.kind is not ErrorKind.TRANSIENT:
                raise
            answer = _Answer(error="slow_down")
        if answer.error == "slow_down":
            interval += SLOW_DOWN_SECONDS
        elif answer.error != "authorization_pending":
            return answer


Path = Literal["v1/messages", "responses", "chat/completions"]
_PATHS: tuple[Path, ...] = ("v1/messages", "responses", "chat/completions")
"""The best first: the last keeps no reasoning from step to step."""


class _Capabilities(msgspec.Struct):
    type: str | None = None
    limits: Json | None = None
    supports: Json | None = None


class _Card(msgspec.Struct):
    id: str
    capabilities: _Capabilities | None = None
    supported_endpoints: list[Any] | None = None
    policy: Json | None = None


class _Listing(msgspec.Struct):
    data: list[_Card]


_listing = lenient_json.Decoder(_Listing)


class CopilotClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        key = auth.Key(backend, env) if auth.is_set(backend) else GitHubSignIn(backend, env)
        super().__init__(backend, Endpoint(backend, key, Web(env, silence), IDENTITY))
        self._messages = anthropic.Requests(backend.name)
        self._responses, self._chat = openai_responses.Requests(backend), openai_chat.Requests(backend)
        self._paths: dict[str, Path] = {}

    async def models(self) -> list[ModelInfo]:
        models = []
        for card in (await self._endpoint.fetch("models", _listing)).data:
            able = card.capabilities or _Capabilities()
            if able.type in ("chat", None) and (card.policy or {}).get("state") != "disabled":
                models.append(self._learn(card, able.limits or {}, able.supports or {}))
        return models

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        model, headers = query.model, _headers(query)
        stream: Stream
        match path := await self._path(model):
            case "v1/messages":
                body = self._messages.body(query)
                stream = MessageStream(self._messages.author(model), listener)
                headers |= self._messages.headers(model)
            case "responses":
                body = self._responses.body(query)
                stream = ResponseStream(self._responses.author(model), listener)
            case "chat/completions":
                body, stream = self._chat.body(query), ChatStream(self._backend.name, model, listener)
        return await self._endpoint.stream(path, body, stream, headers)

    async def _path(self, model: str) -> Path:
        if model not in self._paths:
            try:
                await self.models()
            except Rejected as error:
                if error.status != 404:  # A gateway may have no list.
                    raise
        return self._paths.setdefault(model, "chat/completions")

    def _relent(self, words: str, query: ModelRequest) -> bool:
        match self._paths.get(query.model):
            case "v1/messages":
                return self._messages.relent(words, query)
            case "responses":
                return self._responses.relent(words, query)
        return self._chat.relent(words, query)

    def _learn(self, card: _Card, limits: Json, supports: Json) -> ModelInfo:
        name, window = lenient_json.mend(card.id), lenient_json.count(limits.get("max_prompt_tokens"))
        offered = card.supported_endpoints or ()
        self._paths[name] = next((path for path in _PATHS if f"/{path}" in offered), "chat/completions")
        if self._paths[name] == "v1/messages":
            output = lenient_json.count(limits.get("max_output_tokens"))
            adaptive = supports.get("adaptive_thinking") is not False  # A refusal corrects this guess.
            self._messages.traits.setdefault(name, anthropic.traits(output, window, adaptive))
        self._described[name] = ModelInfo(name, window or None, bool(supports.get("vision")) if supports else None)
        return self._described[name]


def _headers(query: ModelRequest) -> Headers:
    """Only a request that the user began counts against the plan's premium requests."""
    prompted = all(isinstance(message, UserMessage) for message in query.history[-1:])
    headers = {"Openai-Intent": "conversation-edits", "X-Initiator": "user" if prompted else "agent"}
    if any(not isinstance(message, AssistantMessage) and message.images for message in query.history):
        headers["Copilot-Vision-Request"] = "true"
    return headers


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> CopilotClient:
    return CopilotClient(backend, env, bus.limits.model_seconds)
