"""The conversation in no provider's terms. Each backend translates it at the edge."""

import enum
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

import msgspec

from protocol.errors import OllieError
from protocol.messages.toolhost import Tool


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    """In a Reply, the provider's and perhaps empty. In a history, portable and unique."""
    name: str
    arguments: str
    """In a Reply, whatever the model wrote. In a history, always a JSON object."""


class ProviderState(msgspec.Struct, frozen=True):
    """What a model needs back with its own message, such as signed reasoning. No other model sees it."""

    backend: str
    model: str
    data: str
    """JSON that only the backend reads."""


class Image(msgspec.Struct, frozen=True):
    media_type: str
    data: bytes


class UserMessage(msgspec.Struct, frozen=True, tag="user"):
    text: str
    images: tuple[Image, ...] = ()


class AssistantMessage(msgspec.Struct, frozen=True, tag="assistant"):
    """Never empty: it has text or calls."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    provider_state: ProviderState | None = msgspec.field(default=None, name="memo")


class ToolMessage(msgspec.Struct, frozen=True, tag="output"):
    """A call's result. Every call has one, straight after its message and in call order."""

    call: ToolCall
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


class Sampling(msgspec.Struct, frozen=True):
    """Only what the user set is sent."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str = ""
    stop: tuple[str, ...] = ()


class ModelRequest(msgspec.Struct, frozen=True):
    model: str
    system: str
    history: Sequence[Message]
    """From one query to the next it mostly grows at the end, and holds the same objects."""
    tools: Sequence[Tool] = ()
    sampling: Sampling = Sampling()
    cache_key: str = ""


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    input_tokens: int = 0
    """The whole prompt, cached or not."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    """In dollars. None is unknown."""
    cache_write_tokens: int = 0
    """The part of the prompt that was written to the cache, which some providers charge more for."""


class Reply(msgspec.Struct, frozen=True):
    """A whole answer. Its strings hold no lone surrogates."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    provider_state: ProviderState | None = None
    usage: Usage = Usage()
    cut_off: bool = False
    """The model ran into its output limit."""


class ModelInfo(msgspec.Struct, frozen=True):
    name: str
    window: int | None = None
    takes_images: bool | None = None
    """Whether it takes images. None is unknown."""


class ErrorKind(enum.Enum):
    TRANSIENT = "worth another try"
    OVERFLOW = "the request is too long for the model"
    PERMANENT = "trying again cannot help"


class ModelError(OllieError):
    """One line with the cause, in the provider's own words too, and the cure. It never holds a key."""

    def __init__(self, text: str, trouble: ErrorKind, wait: float | None = None) -> None:
        super().__init__(text)
        self.kind = trouble
        self.wait = wait
        """Seconds that the provider asked for."""


Listener = Callable[[Literal["assistant", "reasoning", "info", "progress"], str], None]
"""Hears pieces of text and reasoning as they come; also whole notices to keep (`info`), and a
passing status that replaces the last one (`progress`)."""


class ModelClient(Protocol):
    """A connection to one backend. Failures are ModelError, or BadConfig. Cancelling drops the request."""

    async def reply(self, query: ModelRequest, listener: Listener) -> Reply:
        """Make one attempt. The caller retries."""

    async def models(self) -> list[ModelInfo]: ...

    async def default_model(self) -> str:
        """The configured model, or else the obvious one."""

    async def window(self, model: str) -> int | None:
        """The context size in tokens, if it can be known. Quick after the first call, and never fails."""

    async def close(self) -> None: ...
