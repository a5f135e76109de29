"""Pieces of a request body that several APIs have in common. This module does no I/O."""

import base64
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from actors.backends.lenient_json import LenientDecoder
from actors.backends.types import Image, Message, ToolCall, ToolMessage, UserMessage
from protocol.messages.toolhost import Tool

Json = dict[str, Any]
"""A JSON object."""

CACHE_MARKER = {"type": "ephemeral"}
"""The `cache_control` with which Anthropic's models are told to cache the prompt up to a block."""
MAX_CACHE_KEY_LENGTH = 64
"""The longest `prompt_cache_key` that OpenAI takes."""
EMPTY_TEXT = "(nothing)"
"""What is sent for an empty text to an API that rejects one."""
SKIP_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini accepts as the signature of a call that it did not write."""

_decode_object = LenientDecoder(dict)


def omit_unset(**fields: object) -> Json:
    """Return the fields that are neither None nor empty. Zero and False count as set."""
    return {name: value for name, value in fields.items() if value not in (None, "", (), [], {})}


def tool_schema(tool: Tool) -> Json:
    """Return the JSON Schema of a tool's arguments, less the root alternatives that Anthropic and OpenAI reject."""
    portable = {key: value for key, value in tool.args.items() if key not in ("oneOf", "anyOf", "allOf")}
    return {"type": "object", "properties": {}, **portable}


def function_tool(tool: Tool) -> Json:
    """Return a tool's declaration in the form of Chat Completions, which Ollama shares."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool)}
    return {"type": "function", "function": function}


def parse_arguments(call: ToolCall) -> Json:
    """Return a call's arguments as an object, for an API that does not take them as a string."""
    return _decode_object(call.arguments.encode(errors="replace")) or {}


def to_base64(image: Image) -> str:
    """Return an image's bytes in base64."""
    return base64.b64encode(image.data).decode()


def to_data_url(image: Image) -> str:
    """Return an image as a `data:` URL."""
    return f"data:{image.media_type};base64,{to_base64(image)}"


def detach_result_images(messages: Sequence[Message], only_errors: bool = False) -> list[Message]:
    """Move the images of tool results into user messages, for an API whose results can hold only text.

    `messages` is one group, in which any results come first. The new messages follow the last result. With
    `only_errors`, the results of calls that succeeded keep their images.
    """
    results = [message for message in messages if isinstance(message, ToolMessage)]
    image_messages = []
    for index, result in enumerate(results):
        if result.images and (result.is_error or not only_errors):
            caption = f"This belongs to the result of {result.call.name} ({result.call.id}):"
            image_messages.append(UserMessage(caption, result.images))
            results[index] = replace(result, images=())
    return [*results, *image_messages, *messages[len(results) :]]
