"""Has the embedded actor fetch and load a model, then speaks Chat Completions to it."""

import asyncio
import contextlib
import importlib.util
import os
import sys
from typing import Any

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
from actors.embedded.catalogue import Entry, amount
from protocol.bus import Bus
from protocol.config import files
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.messages import EMBEDDED
from protocol.messages.models import DownloadModel, HoldModel, LoadModel, ModelEndpoint
from protocol.messages.toolhost import Tool
from protocol.system import paths

# Rewrites a query for a model too small to follow a real one: few tools, few words, worked examples.


class Example(msgspec.Struct, frozen=True):
    prompt: str
    tool: str
    arguments: dict[str, Any]
    result: str
    answer: str


class Lessons(msgspec.Struct, frozen=True):
    system: str
    max_tokens: int
    tools: dict[str, str]
    """The tools that the examples teach, each with a description of a few words."""
    examples: list[Example]


def simplify(query: ModelRequest, name: str) -> ModelRequest:
    """A query that offers none of the taught tools keeps its own prompt and tools."""
    lessons = files.load(catalogue.resource(name), _parse)
    sampling = replace(query.sampling, max_tokens=query.sampling.max_tokens or lessons.max_tokens)
    tools = [_bare(tool, lessons.tools[tool.name]) for tool in query.tools if tool.name in lessons.tools]
    if not tools:
        return replace(query, sampling=sampling)
    history: list[Message] = []
    for number, example in enumerate(lessons.examples):
        if any(tool.name == example.tool for tool in tools):
            call = ToolCall(f"example_{number}", example.tool, msgspec.json.encode(example.arguments).decode())
            exchange = (
                AssistantMessage("", (call,)),
                ToolMessage(call, example.result),
                AssistantMessage(example.answer),
            )
            history += UserMessage(example.prompt), *exchange
    history += filter(None, map(_unguided, query.history))
    return replace(query, system=lessons.system, history=history, tools=tools, sampling=sampling)


def _unguided(message: Message) -> Message | None:
    """Rules and skills are beyond it, like the system prompt."""
    if not isinstance(message, UserMessage) or not message.text.startswith("<context>\n"):
        return message
    text = message.text.partition("\n</context>")[2].lstrip()
    return replace(message, text=text) if text else None


def _bare(tool: Tool, description: str) -> Tool:
    """With its required arguments alone, and no word about them."""
    required, declared = tool.args.get("required", []), tool.args.get("properties", {})
    properties = {name: {"type": declared.get(name, {}).get("type", "string")} for name in required}
    return Tool(tool.name, description, {"properties": properties, "required": required})


def _parse(path: str, text: str) -> Lessons:
    return files.parse_json(path, text, Lessons)


_PACKAGES = ("xllamacpp", "gguf", "numpy")


class EmbeddedClient:
    def __init__(self, backend: Backend, env: dict[str, str], bus: Bus) -> None:
        self._backend, self._bus = backend, bus
        self._env = {name: env[name] for name in download.VARIABLES if name in env}
        self._default = backend.model
        self._excuse = ""
        """Why the default model is not the one in use."""
        self._introduced: set[str] = set()
        self._chat: tuple[ModelEndpoint, ChatClient] | None = None
        self._windows: dict[str, int | None] = {}

    async def reply(self, query: ModelRequest, listener: Listener) -> Reply:
        entry = catalogue.find(query.model)
        if entry.name not in self._introduced:
            require_packages()
            self._introduce(entry, listener)
        context = self._backend.context or entry.context
        hold = self._bus.spawn(self._hold(HoldModel(entry.name, context)))
        try:
            await asyncio.sleep(0)  # The hold must be sent first.
            chat = await self._connect(await self._prepare(entry, context, listener))
            if not entry.files:  # llama.cpp narrows the window to what the model was trained for.
                self._windows[query.model] = await chat.window(query.model)
            return await chat.reply(_suited(query, entry), listener)
        finally:
            hold.cancel()

    async def models(self) -> list[ModelInfo]:
        listed = [ModelInfo(entry.name, self._backend.context or entry.context) for entry in catalogue.load().models]
        own = self._backend.model
        return [ModelInfo(own, self._backend.context), *listed] if "/" in own else listed

    async def default_model(self) -> str:
        self._default = self._default or await self._best()
        return self._default

    async def window(self, model: str) -> int | None:
        try:
            return self._windows.get(model) or self._backend.context or catalogue.find(model).context
        except ConfigError:
            return None

    async def close(self) -> None:
        if self._chat:
            await self._chat[1].close()

    async def _best(self) -> str:
        """The catalogue's default, unless it cannot be had and the small one can."""
        known = catalogue.load()
        best, small = catalogue.find(known.default), catalogue.find(known.fallback)
        if best.ready:
            return best.name
        require_packages()
        async with contextlib.aclosing(download.Hub(self._env)) as source:
            status = await source.status(best)
        if status not in download.REFUSALS and (status or not small.ready):
            return best.name
        cause = f"the hub refuses it (HTTP {status})" if status else "the hub cannot be reached"
        self._excuse = f"{best.name} is the default, but {cause}. "
        return small.name

    def _introduce(self, entry: Entry, listener: Listener) -> None:
        self._introduced.add(entry.name)
        if entry.lessons:
            listener(
                "info",
                f"{self._excuse}{entry.name} is only a demo: it can make one simple tool call, and often "
                "gets more than that wrong. For real work, set up a backend with `ollie init`.",
            )

    async def _hold(self, hold: HoldModel) -> None:
        with contextlib.suppress(OllieError):  # The requests that follow it are refused too, and say why.
            await self._bus.ask(EMBEDDED, hold)

    async def _prepare(self, entry: Entry, context: int, listener: Listener) -> ModelEndpoint:
        try:
            if not entry.ready:
                left = f", of which {amount(entry.size - had)} is left" if (had := entry.fetched()) else ""
                what = f"{entry.title}: {amount(entry.size)}{left}"
                store = os.path.realpath(os.path.dirname(entry.path))
                listener("info", f"Downloading {what}, from {entry.repository} to {store}")
                while progress := await self._bus.ask(EMBEDDED, DownloadModel(entry.name, self._env)):
                    listener("progress", progress)
            if not self._chat:
                listener("progress", f"loading {entry.name}")
            return await self._bus.ask(EMBEDDED, LoadModel(entry.name, context))
        except ConfigError:
            raise
        except OllieError as error:
            raise ModelError(str(error), ErrorKind.PERMANENT) from None

    async def _connect(self, served: ModelEndpoint) -> ChatClient:
        """The actor may have slept or crashed since the last reply, and then has a new port and key."""
        if not self._chat or self._chat[0] != served:
            await self.close()
            backend = Backend(name=self._backend.name, url=served.url, key=served.key, provider="llama.cpp")
            self._chat = served, ChatClient(backend, {}, self._bus.limits.model_seconds)
        return self._chat[1]


def _suited(query: ModelRequest, entry: Entry) -> ModelRequest:
    """With the sampling that the model's makers advise, where the user set none."""
    asked = query.sampling
    sampling = replace(
        asked,
        temperature=entry.temperature if asked.temperature is None else asked.temperature,
        top_p=entry.top_p if asked.top_p is None else asked.top_p,
    )
    query = replace(query, sampling=sampling)
    return simplify(query, entry.lessons) if entry.lessons else query


def require_packages() -> None:
    if all(map(importlib.util.find_spec, _PACKAGES)):
        return
    checkout = os.path.exists(os.path.join(paths.installation(), "pyproject.toml"))
    # Not `ollie[local]`, which an index may resolve to another project of that name.
    wanted = f"-e '{paths.installation()}[local]'" if checkout else " ".join(_PACKAGES)
    raise ConfigError(
        f"the embedded model needs Ollie's `local` extra; run `{sys.executable} -m pip install {wanted}`, "
        "or set up another backend with `ollie init`"
    )


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> EmbeddedClient:
    return EmbeddedClient(backend, env, bus)
