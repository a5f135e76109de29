"""What every client of a server does alike, whatever its API."""

import abc
import difflib
import fnmatch
import functools
import re
from collections.abc import Sequence

from msgspec.structs import replace

from actors.backends.http.endpoint import Endpoint, Rejected
from actors.backends.providers import ollama_show
from actors.backends.types import (
    AssistantMessage,
    ErrorKind,
    Listener,
    Message,
    ModelError,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolMessage,
    UserMessage,
)
from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.config.providers import PROVIDERS
from protocol.errors import ConfigError

# What a model will not take is kept from it, so that one message cannot spoil a conversation. No I/O.


PLACEHOLDER = "[An image was here, but you cannot be shown it. Say so if it matters.]"
_OF_IMAGES = re.compile(r"image|\bvision\b|multi-?modal|content must be a string", re.IGNORECASE)
_OF_SIGNATURES = re.compile(
    r"invalid .signature. in .thinking|encrypted content.{0,200}could not be|bound to a different conversation"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid",
    re.IGNORECASE,
)


class Withheld:
    """For one model. A stand-in is made once, so that later requests still only grow."""

    def __init__(self) -> None:
        self._stand_ins: dict[int, tuple[Message, Message]] = {}
        """By the original's id, which holding the original keeps unique."""
        self._accepted: list[UserMessage | ToolMessage] = []

    def apply(self, history: Sequence[Message]) -> Sequence[Message]:
        if not self._stand_ins:
            return history
        pairs = [self._stand_ins.get(id(message)) or (message, message) for message in history]
        self._stand_ins = {id(pair[0]): pair for pair in pairs if pair[0] is not pair[1]}
        return [shown for _, shown in pairs]

    def pictured(self, history: Sequence[Message]) -> list[UserMessage | ToolMessage]:
        """The messages whose images would be sent."""
        return [m for m in history if not isinstance(m, AssistantMessage) and m.images and id(m) not in self._stand_ins]

    def accept(self, pictured: list[UserMessage | ToolMessage]) -> None:
        self._accepted = pictured

    def hide(self, pictured: list[UserMessage | ToolMessage]) -> None:
        for message in pictured:
            text = "\n".join(filter(None, (message.text, *[PLACEHOLDER] * len(message.images))))
            self._stand_ins[id(message)] = message, replace(message, text=text, images=())

    def learn(self, error: Rejected, history: Sequence[Message]) -> str:
        """Withhold what the error is about, and say what that is. Empty if it is about something else."""
        if error.status not in (400, 404, 415, 422, 500) or error.kind is ErrorKind.OVERFLOW:
            return ""
        if _OF_IMAGES.search(error.words) and not error.unknown_model and (sent := self.pictured(history)):
            accepted = set(map(id, self._accepted))
            self.hide([message for message in sent if id(message) not in accepted] or sent)
            return "an image"
        signed = [
            m for m in history if isinstance(m, AssistantMessage) and m.provider_state and id(m) not in self._stand_ins
        ]
        if signed and _OF_SIGNATURES.search(error.words):
            self._stand_ins |= {id(message): (message, replace(message, provider_state=None)) for message in signed}
            return "its earlier reasoning"
        return ""


# Which model to use when none is named, and what to suggest when the named one does not exist.


_NOT_FOR_CHAT = re.compile(r"embed|rerank|minilm|whisper|\bbge-", re.IGNORECASE)
_SHOWN = 8


def obvious(backend: backends.Backend, models: list[ModelInfo]) -> str:
    """A provider's usual model, or else the first: a server of one's own lists few, the latest first."""
    provider = PROVIDERS.get(backend.provider)
    names = [model.name for model in models if not _NOT_FOR_CHAT.search(model.name)]
    for pattern in provider.models if provider else ():
        if matches := fnmatch.filter(names, pattern):
            return matches[0]
    if len(names) == 1 or (names and provider and not provider.key_env):
        return names[0]
    if not names and backend.provider == "ollama":
        raise ConfigError(
            f"backend {backend.name} has no model to chat with; get one that calls tools, "
            "as with `ollama pull qwen3`, or pass --backend embedded"
        )
    raise ConfigError(
        f"backend {backend.name} names no model; pass --model, or set model in {backends.path()}. "
        f"It offers: {_some(names)}"
    )


def with_offers(error: ModelError, backend: backends.Backend, wanted: str, models: list[ModelInfo]) -> ModelError:
    """An error about an unknown model, with the names that would do, the nearest first."""
    names = [model.name for model in models]
    near = difflib.get_close_matches(wanted[:200], names, _SHOWN, 0.5)
    pull = f", or run `ollama pull {text.truncate_line(wanted)}`" if backend.provider == "ollama" else ""
    offers = f". It offers: {_some(list(dict.fromkeys(near + names)))}" if names else ""
    return ModelError(f"{error}{pull}{offers}", error.kind)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (", ".join(map(text.truncate_line, names[:_SHOWN])) or "none") + more


MOST_PAGES = 50
"""Of a list of models, in case a server always says that there is another."""
_CHARACTERS_A_TOKEN = 12
"""Three times what is usual, so a prompt with fewer tokens than this implies was not read whole."""


class HttpClient(abc.ABC):
    def __init__(self, backend: Backend, endpoint: Endpoint) -> None:
        self._backend, self._endpoint = backend, endpoint
        self._default = backend.model
        self._described: dict[str, ModelInfo] = {}
        self._withheld = functools.lru_cache(2)(lambda model: Withheld())
        self._silent = backend.provider == "ollama" and backend.api != "ollama"
        """Under /v1, Ollama drops the start of a long prompt, and a blind model's images, without a word."""
        self._warned = False
        self._sight: dict[str, bool | None] = {}

    async def reply(self, query: ModelRequest, listener: Listener) -> Reply:
        model, withheld = query.model, self._withheld(query.model)
        if (pictured := withheld.pictured(query.history)) and await self._sees(model) is False:
            withheld.hide(pictured)
            listener("info", f"{model} cannot see images, so it goes on without; use a model that can see")
        while True:
            try:
                reply = await self._ask(replace(query, history=withheld.apply(query.history)), listener)
            except Rejected as error:
                if error.status in (400, 422) and self._relent(error.words, query):
                    continue
                if what := withheld.learn(error, query.history):
                    listener("info", f"{model} cannot take {what} ({error.words}), so it goes on without")
                    continue
                if error.unknown_model:
                    self._described.pop(model, None)  # It may be there next time.
                    offers = await self._endpoint.glance(self.models) or []
                    raise with_offers(error, self._backend, model, offers) from None
                raise
            withheld.accept(pictured and withheld.pictured(query.history))
            if self._silent and not self._warned and 0 < (read := reply.usage.input_tokens) < _fewest_tokens(query):
                self._warned = True
                cure = "set `api = ollama`, with which Ollie chooses the window"
                listener("info", f"Ollama read only {read} tokens, so it has probably cut the prompt; {cure}")
            return _without_a_bare_call(reply)

    @abc.abstractmethod
    async def models(self) -> list[ModelInfo]: ...

    async def default_model(self) -> str:
        self._default = self._default or obvious(self._backend, await self.models())
        return self._default

    async def window(self, model: str) -> int | None:
        return self._backend.context or (await self._known(model)).window

    async def close(self) -> None:
        await self._endpoint.close()

    @abc.abstractmethod
    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        """Send one request."""

    def _relent(self, words: str, query: ModelRequest) -> bool:
        """Stop sending what these words refuse, if the user did not ask for it. True at most once for each."""
        return False

    async def _describe(self, name: str) -> ModelInfo:
        return next((model for model in await self.models() if model.name == name), ModelInfo(name))

    async def _known(self, name: str) -> ModelInfo:
        """The server is asked once, and briefly."""
        if name not in self._described:
            self._described[name] = await self._endpoint.glance(lambda: self._describe(name)) or ModelInfo(name)
        return self._described[name]

    async def _sees(self, model: str) -> bool | None:
        if not self._silent:
            return (await self._known(model)).takes_images
        if model not in self._sight:
            shown = await self._endpoint.glance(lambda: ollama_show.show(self._endpoint, model))
            self._sight[model] = shown.sees if shown else None
        return self._sight[model]


def _fewest_tokens(query: ModelRequest) -> float:
    return (len(query.system) + sum(len(message.text) for message in query.history)) / _CHARACTERS_A_TOKEN


def _without_a_bare_call(reply: Reply) -> Reply:
    """A call that was cut off before its arguments began would pass for one that has none."""
    if reply.cut_off and reply.calls and not reply.calls[-1].arguments.strip():
        return replace(reply, calls=reply.calls[:-1])
    return reply
