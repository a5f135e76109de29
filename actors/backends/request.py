"""Pieces of a request that several APIs spell alike. No I/O."""

import base64
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from actors.backends import lenient_json
from actors.backends.types import AssistantMessage, Image, Message, ToolCall, ToolMessage, UserMessage
from protocol.messages.toolhost import Tool

Json = dict[str, Any]

EPHEMERAL = {"type": "ephemeral"}
"""Anthropic's cache marker."""
NOTHING = "(nothing)"
"""For an API that refuses an empty text."""
UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes for the signature of a call that it did not write."""
_object = lenient_json.Decoder(dict)


def given(**fields: object) -> Json:
    """The fields that are set. Zero and False are settings."""
    return {name: value for name, value in fields.items() if value not in (None, "", (), [], {})}


def schema(tool: Tool) -> Json:
    """Its arguments, less the alternatives at the root that Anthropic and OpenAI refuse."""
    portable = {key: value for key, value in tool.args.items() if key not in ("oneOf", "anyOf", "allOf")}
    return {"type": "object", "properties": {}, **portable}


def function(tool: Tool) -> Json:
    """A tool as Chat Completions declares it, and Ollama too."""
    declared = {"name": tool.name, "description": tool.description, "parameters": schema(tool)}
    return {"type": "function", "function": declared}


def arguments(call: ToolCall) -> Json:
    return _object(call.arguments.encode(errors="replace")) or {}


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


def with_text_results(turn: Sequence[Message]) -> list[Message]:
    """For an API whose results hold only text: their images follow the last of them, as the user's."""
    results = [message for message in turn if isinstance(message, ToolMessage)]
    if not any(result.images for result in results):
        return list(turn)
    return [
        *(replace(result, images=()) for result in results),
        *(
            UserMessage(f"This belongs to the result of {result.call.name} ({result.call.id}):", result.images)
            for result in results
            if result.images
        ),
        *turn[len(results) :],
    ]


# Keeps a conversation in its encoded form, so that a request costs a copy and not an encoding.


Turn = Sequence[Message]
"""All that one side says before the other speaks. Some APIs want it as a single message."""


class EncodedHistory:
    """For one model, since a message's form depends on whether that model wrote it."""

    def __init__(self, translate: Callable[[Turn], list[Json]], field: str = "messages") -> None:
        self._translate = translate
        self._opening = b',"%s":[' % field.encode()
        self._messages: list[Message] = []
        self._encoded = bytearray()
        """Each item, with a comma in front."""
        self._ends = [(0, 0)]
        """The number of messages and of bytes at the end of each turn."""

    def body(self, fields: Json, first: Json | None, history: Sequence[Message], last: Sequence[Json] = ()) -> bytes:
        """A JSON object with the given fields, and then the history, between any first and last."""
        self._follow(history)
        opening = lenient_json.encode(first) if first else b""
        closing = b"," * bool(first or self._encoded) + lenient_json.encode(last)[1:-1] if last else b""
        with memoryview(self._encoded)[0 if first else 1 :] as middle:
            return b"".join((lenient_json.encode(fields)[:-1], self._opening, opening, middle, closing, b"]}"))

    def _follow(self, history: Sequence[Message]) -> None:
        changes = itertools.compress(itertools.count(), map(operator.is_not, self._messages, history))
        same = next(changes, min(len(self._messages), len(history)))
        while self._ends[-1][0] > same or _within_a_turn(history, self._ends[-1][0]):
            self._ends.pop()
        kept, size = self._ends[-1]
        del self._messages[kept:], self._encoded[size:]
        for turn in turns(history[kept:]):
            for item in self._translate(turn):
                self._encoded += b"," + lenient_json.encode(item)
            self._messages += turn
            self._ends.append((len(self._messages), len(self._encoded)))


def turns(history: Sequence[Message]) -> list[Turn]:
    return [list(turn) for _, turn in itertools.groupby(history, _is_the_models)]


def split(history: Sequence[Message], count: int) -> tuple[Sequence[Message], list[Turn]]:
    """The last few turns, and the messages before them."""
    at = len(history)
    while at and count:
        at -= 1
        count -= not _within_a_turn(history, at)
    return history[:at], turns(history[at:])


def _is_the_models(message: Message) -> bool:
    return isinstance(message, AssistantMessage)


def _within_a_turn(history: Sequence[Message], at: int) -> bool:
    return 0 < at < len(history) and _is_the_models(history[at - 1]) == _is_the_models(history[at])
