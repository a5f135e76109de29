"""Hides the images and signed reasoning that a model rejects, so that one message cannot block a conversation.

This module does no I/O.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from actors.backends.errors import ErrorCode
from actors.backends.http.endpoint import EndpointError
from actors.backends.types import AssistantMessage, ErrorKind, Message, ToolMessage, UserMessage

IMAGE_PLACEHOLDER = "[An image was here, but you cannot be shown it. Say so if it matters.]"

_REJECTION_STATUSES = (400, 404, 415, 422, 500)
"""The HTTP statuses with which servers reject a message's content."""
_IMAGE_ERROR = re.compile(r"image|\bvision\b|multi-?modal|content must be a string", re.IGNORECASE)
_SIGNATURE_ERROR = re.compile(
    r"invalid .signature. in .thinking|encrypted content.{0,200}could not be|bound to a different conversation"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid",
    re.IGNORECASE,
)


class ContentFilter:
    """The substitutes that one model is sent in place of messages that it cannot accept.

    Each substitute is made once and reused, so that later requests still share their prefix with earlier ones.
    """

    def __init__(self) -> None:
        self._substitutes: dict[int, tuple[Message, Message]] = {}
        """Pairs of original and substitute, by `id(original)`. Holding the original keeps its id unique."""
        self._accepted: list[UserMessage | ToolMessage] = []
        """The messages whose images were in the last successful request."""

    def apply(self, history: Sequence[Message]) -> Sequence[Message]:
        """Return the history with substitutes in place, and forget those whose originals have left it."""
        if not self._substitutes:
            return history
        pairs = [self._substitutes.get(id(message)) or (message, message) for message in history]
        self._substitutes = {id(original): (original, sent) for original, sent in pairs if original is not sent}
        return [sent for _, sent in pairs]

    def messages_with_images(self, history: Sequence[Message]) -> list[UserMessage | ToolMessage]:
        """Return the messages whose images would be sent."""
        return [
            message
            for message in history
            if not isinstance(message, AssistantMessage) and message.images and id(message) not in self._substitutes
        ]

    def mark_accepted(self, messages: list[UserMessage | ToolMessage]) -> None:
        """Record that the model accepted these messages' images, so that a later rejection is blamed on newer ones."""
        self._accepted = messages

    def hide_images(self, messages: list[UserMessage | ToolMessage]) -> None:
        """Replace each image of these messages with a placeholder, from now on."""
        for message in messages:
            lines = [message.text] if message.text else []
            lines += [IMAGE_PLACEHOLDER] * len(message.images)
            self._substitutes[id(message)] = message, replace(message, text="\n".join(lines), images=())

    def hide_rejected(self, error: EndpointError, history: Sequence[Message]) -> str:
        """Hide the content that an error is about, and name it for the user. Return "" if there is none to hide."""
        if error.status not in _REJECTION_STATUSES or error.kind is ErrorKind.OVERFLOW:
            return ""
        # An error about an unknown model quotes its name, which may contain "vision".
        is_about_image = _IMAGE_ERROR.search(error.detail) and error.code is not ErrorCode.UNKNOWN_MODEL
        if is_about_image and self._hide_suspect_images(history):
            return "an image"
        if _SIGNATURE_ERROR.search(error.detail) and self._hide_provider_state(history):
            return "its earlier reasoning"
        return ""

    def _hide_suspect_images(self, history: Sequence[Message]) -> bool:
        """Hide the images not yet accepted, or all images if none is new. Return whether there were any."""
        with_images = self.messages_with_images(history)
        accepted_ids = {id(message) for message in self._accepted}
        new = [message for message in with_images if id(message) not in accepted_ids]
        self.hide_images(new or with_images)
        return bool(with_images)

    def _hide_provider_state(self, history: Sequence[Message]) -> bool:
        """Hide the signed reasoning of every message. Return whether there was any."""
        signed = [
            message
            for message in history
            if isinstance(message, AssistantMessage) and message.provider_state and id(message) not in self._substitutes
        ]
        for message in signed:
            self._substitutes[id(message)] = message, replace(message, provider_state=None)
        return bool(signed)
