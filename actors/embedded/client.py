"""The embedded model: has the embedded actor download and load it, and then speaks Chat Completions to it.

A model that is too small to follow a real request gets a simplified one, with a few-shot prompt.
"""

import asyncio
import contextlib
import importlib.util
import os
import sys
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from actors.backends.providers.openai_chat import ChatClient
from actors.backends.types import (
    AssistantMessage,
    ErrorKind,
    Listener,
    Message,
    ModelError,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from actors.embedded import catalogue, download
from actors.embedded.catalogue import CatalogueEntry, format_size
from protocol.bus import Bus
from protocol.config import files
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.messages import EMBEDDED
from protocol.messages.models import DownloadModel, HoldModel, LoadModel, ModelEndpoint
from protocol.messages.toolhost import Tool
from protocol.system import paths

_PACKAGES = ("xllamacpp", "gguf", "numpy")


class FewShotExample(msgspec.Struct, frozen=True):
    """A worked example: a prompt, the tool call that it needs, the call's result, and the final answer."""

    prompt: str
    tool: str
    arguments: dict[str, Any]
    result: str
    answer: str

    def to_messages(self, call_id: str) -> list[Message]:
        """Return the example as a piece of conversation."""
        call = ToolCall(call_id, self.tool, msgspec.json.encode(self.arguments).decode())
        return [
            UserMessage(self.prompt),
            AssistantMessage(text="", calls=(call,)),
            ToolMessage(call, self.result),
            AssistantMessage(self.answer),
        ]


class FewShotPrompt(msgspec.Struct, frozen=True):
    """A file in the model catalogue that replaces the system prompt and the tools for a very small model."""

    system: str
    max_tokens: int
    tools: dict[str, str]
    """The tools that the examples teach, each with a description of a few words."""
    examples: list[FewShotExample]


def simplify_request(request: ModelRequest, prompt_file: str) -> ModelRequest:
    """Rewrite a request for a very small model: few tools, few words, and worked examples.

    A request that offers none of the taught tools keeps its own prompt and tools.
    """
    few_shot = files.load(catalogue.resource_path(prompt_file), _parse_few_shot_prompt)
    sampling = replace(request.sampling, max_tokens=request.sampling.max_tokens or few_shot.max_tokens)
    tools = [_simplify_tool(tool, few_shot.tools[tool.name]) for tool in request.tools if tool.name in few_shot.tools]
    if not tools:
        return replace(request, sampling=sampling)

    history: list[Message] = []
    for number, example in enumerate(few_shot.examples):
        if any(tool.name == example.tool for tool in tools):
            history += example.to_messages(call_id=f"example_{number}")
    for message in request.history:
        if stripped := _strip_instructions(message):
            history.append(stripped)
    return replace(request, system=few_shot.system, history=history, tools=tools, sampling=sampling)


def _parse_few_shot_prompt(path: str, text: str) -> FewShotPrompt:
    return files.parse_json(path, text, FewShotPrompt)


def _simplify_tool(tool: Tool, description: str) -> Tool:
    """Return a tool with only its required arguments, and only their types."""
    required = tool.args.get("required", [])
    declared = tool.args.get("properties", {})
    properties = {name: {"type": declared.get(name, {}).get("type", "string")} for name in required}
    return Tool(tool.name, description, {"properties": properties, "required": required})


def _strip_instructions(message: Message) -> Message | None:
    """Remove the rules and skills that lead a prompt, which a small model cannot follow. None if nothing is left."""
    if not isinstance(message, UserMessage) or not message.text.startswith("<context>\n"):
        return message
    text = message.text.partition("\n</context>")[2].lstrip()
    return replace(message, text=text) if text else None


class _EmbeddedConnection(NamedTuple):
    """A client, with the address and the key of the embedded server that it was made for."""

    endpoint: ModelEndpoint
    client: ChatClient


class EmbeddedClient:
    """The `ModelClient` for models that Ollie runs itself."""

    def __init__(self, backend: Backend, env: dict[str, str], bus: Bus) -> None:
        self._backend = backend
        self._bus = bus
        self._download_env = {name: env[name] for name in download.ENV_VARIABLES if name in env}
        self._default_model = backend.model
        self._fallback_notice = ""
        """Why the catalogue's default model is not the one in use."""
        self._used_models: set[str] = set()
        self._connection: _EmbeddedConnection | None = None
        self._loaded_windows: dict[str, int | None] = {}

    async def reply(self, request: ModelRequest, listener: Listener) -> Reply:
        """Ask the model for a reply, first downloading and loading it if need be."""
        entry = catalogue.find(request.model)
        if entry.name not in self._used_models:
            require_packages()
            self._used_models.add(entry.name)
            self._warn_if_demo(entry, listener)

        window = self._backend.context or entry.context
        hold = self._bus.spawn(self._hold_model(HoldModel(entry.name, window)))
        try:
            await asyncio.sleep(0)  # The hold must be sent first.
            endpoint = await self._load_model(entry, window, listener)
            client = await self._get_client(endpoint)
            if not entry.files:  # The user's own file. llama.cpp narrows the window to what it was trained for.
                self._loaded_windows[request.model] = await client.window(request.model)
            return await client.reply(_adapt_request(request, entry), listener)
        finally:
            hold.cancel()

    async def models(self) -> list[ModelInfo]:
        """Return the catalogue's models, after the user's own file if the backend names one."""
        listed = [ModelInfo(entry.name, self._backend.context or entry.context) for entry in catalogue.load().models]
        is_own_file = "/" in self._backend.model
        return [ModelInfo(self._backend.model, self._backend.context), *listed] if is_own_file else listed

    async def default_model(self) -> str:
        """Return the configured model, or else one from the catalogue."""
        if not self._default_model:
            self._default_model = await self._choose_default()
        return self._default_model

    async def window(self, model: str) -> int | None:
        """Return the window that the model has been or will be loaded with."""
        try:
            return self._loaded_windows.get(model) or self._backend.context or catalogue.find(model).context
        except ConfigError:
            return None

    async def close(self) -> None:
        """Close the connections to the embedded server."""
        if self._connection:
            await self._connection.client.close()

    async def _choose_default(self) -> str:
        """Return the catalogue's default model, or its small fallback if only that one can be had."""
        known = catalogue.load()
        preferred = catalogue.find(known.default)
        fallback = catalogue.find(known.fallback)
        if preferred.is_installed:
            return preferred.name

        require_packages()
        async with contextlib.aclosing(download.HubClient(self._download_env)) as hub:
            status = await hub.probe(preferred)
        if status in download.DENIED_STATUSES:
            cause = f"the hub refuses it (HTTP {status})"
        elif not status and fallback.is_installed:
            cause = "the hub cannot be reached"
        else:
            return preferred.name
        self._fallback_notice = f"{preferred.name} is the default, but {cause}. "
        return fallback.name

    def _warn_if_demo(self, entry: CatalogueEntry, listener: Listener) -> None:
        if entry.few_shot_file:
            listener(
                "info",
                f"{self._fallback_notice}{entry.name} is only a demo: it can make one simple tool call, and often "
                "gets more than that wrong. For real work, set up a backend with `ollie init`.",
            )

    async def _hold_model(self, hold: HoldModel) -> None:
        """Keep the model loaded until this task is cancelled."""
        with contextlib.suppress(OllieError):  # The requests that follow it fail too, and say why.
            await self._bus.ask(EMBEDDED, hold)

    async def _load_model(self, entry: CatalogueEntry, window: int, listener: Listener) -> ModelEndpoint:
        """Have the actor download and load the model, and return where it is served."""
        try:
            if not entry.is_installed:
                await self._download_model(entry, listener)
            if not self._connection:
                listener("progress", f"loading {entry.name}")
            return await self._bus.ask(EMBEDDED, LoadModel(entry.name, window))
        except ConfigError:
            raise
        except OllieError as error:
            raise ModelError(str(error), ErrorKind.PERMANENT) from None

    async def _download_model(self, entry: CatalogueEntry, listener: Listener) -> None:
        size = format_size(entry.size)
        if fetched := entry.downloaded_bytes():
            size += f", of which {format_size(entry.size - fetched)} is left"
        directory = os.path.realpath(os.path.dirname(entry.path))
        listener("info", f"Downloading {entry.title}: {size}, from {entry.repository} to {directory}")
        while progress := await self._bus.ask(EMBEDDED, DownloadModel(entry.name, self._download_env)):
            listener("progress", progress)

    async def _get_client(self, endpoint: ModelEndpoint) -> ChatClient:
        """Return a client for the server. If the actor has slept or crashed, the server has a new port and key."""
        if not self._connection or self._connection.endpoint != endpoint:
            await self.close()
            backend = Backend(name=self._backend.name, url=endpoint.url, key=endpoint.key, provider="llama.cpp")
            client = ChatClient(backend, env={}, read_timeout=self._bus.limits.model_seconds)
            self._connection = _EmbeddedConnection(endpoint, client)
        return self._connection.client


def _adapt_request(request: ModelRequest, entry: CatalogueEntry) -> ModelRequest:
    """Add the sampling that the model's makers advise, where the user set none, and any few-shot prompt."""
    sampling = request.sampling
    if sampling.temperature is None:
        sampling = replace(sampling, temperature=entry.temperature)
    if sampling.top_p is None:
        sampling = replace(sampling, top_p=entry.top_p)
    request = replace(request, sampling=sampling)
    return simplify_request(request, entry.few_shot_file) if entry.few_shot_file else request


def require_packages() -> None:
    """Raise ConfigError, with the command that installs them, unless the packages that run a model are present."""
    if all(importlib.util.find_spec(package) for package in _PACKAGES):
        return
    is_checkout = os.path.exists(os.path.join(paths.installation(), "pyproject.toml"))
    # Not `ollie[local]`, which an index may resolve to another project of that name.
    requirements = f"-e '{paths.installation()}[local]'" if is_checkout else " ".join(_PACKAGES)
    raise ConfigError(
        f"the embedded model needs Ollie's `local` extra; run `{sys.executable} -m pip install {requirements}`, "
        "or set up another backend with `ollie init`"
    )


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> EmbeddedClient:
    """Return a client for a backend with `api = embedded`."""
    return EmbeddedClient(backend, env, bus)
