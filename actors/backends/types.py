"""The interface between an agent and its model, in terms that belong to no provider.

An agent sends a `ModelRequest` to a `ModelClient`, and gets a `Reply` or a `ModelError`. Each module of `providers`
translates these to and from one API, so a conversation can move to another backend between any two requests.

Messages, `ProviderState` and `Usage` are stored in journals, so their tags and encoded field names must not change.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

import msgspec

from protocol.errors import OllieError
from protocol.messages.toolhost import Tool


class ToolCall(msgspec.Struct, frozen=True):
    """A model's request to run a tool.

    A call in a `Reply` is as the provider sent it. The agent normalises it before putting it in a history.
    """

    id: str
    """In a reply, the provider's id, which may be empty. In a history, it is unique and valid for every provider."""
    name: str
    arguments: str
    """In a reply, whatever the model wrote, which may not be JSON. In a history, always a JSON object."""


class ProviderState(msgspec.Struct, frozen=True):
    """Opaque data that a model needs back with its own message, such as signed reasoning.

    It is sent only to the backend and model that produced it.
    """

    backend: str
    model: str
    data: str
    """JSON that only the provider's module reads."""


class Image(msgspec.Struct, frozen=True):
    """An image attached to a prompt or to a tool's result."""

    media_type: str
    """A MIME type, such as `image/png`."""
    data: bytes
    """The bytes of the image file, not base64."""


class UserMessage(msgspec.Struct, frozen=True, tag="user"):
    """A prompt, or any other text that the model reads as coming from the user."""

    text: str
    images: tuple[Image, ...] = ()


class AssistantMessage(msgspec.Struct, frozen=True, tag="assistant"):
    """An earlier reply of a model. It is never empty: it has text, tool calls or both."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    provider_state: ProviderState | None = msgspec.field(default=None, name="memo")


class ToolMessage(msgspec.Struct, frozen=True, tag="output"):
    """The result of a tool call. Every call has one, straight after its `AssistantMessage` and in call order."""

    call: ToolCall
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage
"""One entry of a conversation's history."""


class Sampling(msgspec.Struct, frozen=True):
    """Generation settings. One that is left unset is not sent, so the provider's default applies."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    """The limit on the reply's length."""
    reasoning_effort: str = ""
    """A level such as `none`, `low` or `high`, which each provider maps to its own setting."""
    stop: tuple[str, ...] = ()
    """Strings that end the reply."""


class ModelRequest(msgspec.Struct, frozen=True):
    """Everything that a model needs to write one reply."""

    model: str
    system: str
    """The system prompt."""
    history: Sequence[Message]
    """The conversation, oldest first. Clients cache its encoding by the identity of its messages, so successive
    requests are cheapest when they hold the same objects and add only at the end."""
    tools: Sequence[Tool] = ()
    sampling: Sampling = Sampling()
    cache_key: str = ""
    """A name that is constant for one conversation, by which some providers find its prompt cache."""


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """The tokens that a request used, and its cost. A count that the provider did not report is 0."""

    input_tokens: int = 0
    """The whole prompt, cached or not."""
    output_tokens: int = 0
    """The whole reply, with its reasoning."""
    cached_tokens: int = 0
    """The part of the prompt that was read from the cache."""
    cost: float | None = None
    """In dollars, or None if unknown."""
    cache_write_tokens: int = 0
    """The part of the prompt that was written to the cache, which some providers charge more for."""


class Reply(msgspec.Struct, frozen=True):
    """A model's complete reply. It may be empty. Its strings hold no lone surrogates, so it can be stored as UTF-8."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    provider_state: ProviderState | None = None
    """To be copied into the `AssistantMessage` that records this reply."""
    usage: Usage = Usage()
    cut_off: bool = False
    """The model reached its output limit, so the text or the last call may be incomplete."""


class ModelInfo(msgspec.Struct, frozen=True):
    """What a backend reports about one of its models."""

    name: str
    window: int | None = None
    """The context window in tokens, or None if unknown."""
    takes_images: bool | None = None
    """Whether it accepts images, or None if unknown."""
    by_name_only: bool = False
    """It is never the default, since it may not work, or would send a local server's prompts elsewhere."""


class ErrorKind(enum.Enum):
    """What the caller can do about a failed request: retry it, shorten it, or only report it."""

    TRANSIENT = "worth another try"
    OVERFLOW = "the request is too long for the model"
    PERMANENT = "trying again cannot help"


class Outage(enum.Enum):
    """The transient failures that may last for hours, and that no change to the request would fix."""

    BUSY = "the server answers, with a rate limit or an overload"
    UNREACHABLE = "nothing answers at the server's address"


class ModelError(OllieError):
    """A failed request to a model.

    The message is one line for the user: the cause, quoting the provider, and then the remedy. It never holds a key.
    """

    status = 0
    """The HTTP status, if there was one."""
    outage: Outage | None = None
    refused: bool = False
    """The provider refused the request under its content policy, and will refuse any other with the same content."""
    usage: Usage = Usage()
    """What the failed request used, as far as the provider told."""
    reset_after: float | None = None
    """The seconds until a rate limit is reset, if the provider told. Requests may be allowed again before that."""

    def __init__(self, text: str, kind: ErrorKind, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.kind = kind
        self.retry_after = retry_after
        """The seconds that the provider asked us to wait, if it did."""


Listener = Callable[[Literal["assistant", "reasoning", "info", "progress"], str], None]
"""A callback for output while a reply is under way. Its first argument says what the second is:

- `assistant` or `reasoning`: the next piece of the reply's text or reasoning.
- `info`: a whole notice for the user, to be kept.
- `progress`: a status line, which replaces the previous one.
"""


class ModelClient(Protocol):
    """A connection to one backend.

    Methods raise `ModelError`, or `ConfigError` if the backend is set up wrongly. Cancelling a call drops its request
    and leaves the client usable.
    """

    async def reply(self, request: ModelRequest, listener: Listener) -> Reply:
        """Ask the model for a reply, and stream it to `listener` as it arrives.

        This is one attempt. Retrying after a transient error is up to the caller.
        """

    async def models(self) -> list[ModelInfo]:
        """Return the models that the backend offers."""

    async def default_model(self) -> str:
        """Return the configured model, or else the backend's obvious choice. Raise ConfigError if there is none."""

    async def window(self, model: str) -> int | None:
        """Return a model's context window in tokens, or None if unknown. This never fails, and is cached."""

    async def close(self) -> None:
        """Close the client's connections."""
