"""Hides the images and signed reasoning that a model rejects, so that one message cannot block a conversation.

This module does no I/O.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from actors.backends.errors import ErrorCode
from actors.backends.http.endpoint import EndpointError
from actors.backends.image_size import longest_side
from actors.backends.types import AssistantMessage, ErrorKind, Message, ToolMessage, UserMessage

IMAGE_PLACEHOLDER = "[An image was here, but you cannot be shown it. Say so if it matters.]"

_REJECTION_STATUSES = (400, 404, 413, 415, 422, 500)
"""The HTTP statuses with which servers reject a message's content."""
_IMAGE_ERROR = re.compile(r"image|\bvision\b|multi-?modal|content must be a string", re.IGNORECASE)
_TOO_MANY_BYTES = re.compile(r"\b(request|payload|body)( \w+){0,2} (too large|size|exceeds .{0,30}size)", re.IGNORECASE)
_TOO_MANY_IMAGES = re.compile(
    r"too (many images|much media)|number of images|(at most|up to|than|maximum of) \d+ image", re.IGNORECASE
)
_TOO_MANY_PIXELS = re.compile(r"(?:exceed|larger than).{0,80}?\b(\d{3,5}) ?(?:pixels|px)", re.IGNORECASE)
_SIGNATURE_ERROR = re.compile(
    r"invalid .signature. in .thinking|encrypted content.{0,200}could not be|bound to a different conversation"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid",
    re.IGNORECASE,
)


class ImageRef(NamedTuple):
    """One image of a history."""

    message: UserMessage | ToolMessage
    position: int
    is_new: bool
    """The model has not replied since it was added."""

    @property
    def data(self) -> bytes:
        """The bytes of the image's file."""
        return self.message.images[self.position].data


class _Substitute(NamedTuple):
    """What is sent in place of a message."""

    original: Message
    """Holding it keeps its id unique."""
    sent: Message
    hidden_images: frozenset[int] = frozenset()


class ContentFilter:
    """The substitutes that one model is sent in place of messages that it cannot accept.

    Each substitute is made once and reused, so that later requests still share their prefix with earlier ones.
    """

    def __init__(self) -> None:
        self._substitutes: dict[int, _Substitute] = {}
        """By `id(original)`."""
        self._at_request_start: dict[int, _Substitute] = {}
        self._suspects: list[ImageRef] | None = None
        """The new images that are hidden on suspicion, or None if this request has not tried that yet."""

    def apply(self, history: Sequence[Message]) -> Sequence[Message]:
        """Return the history with substitutes in place, and forget those whose originals have left it."""
        if not self._substitutes:
            return history
        known = self._substitutes
        self._substitutes = {id(message): known[id(message)] for message in history if id(message) in known}
        return [known[id(message)].sent if id(message) in known else message for message in history]

    def start_request(self) -> None:
        """Mark the point that `roll_back` returns to."""
        self._at_request_start = self._substitutes.copy()
        self._suspects = None

    def roll_back(self) -> None:
        """Show again what was hidden since the request started."""
        self._substitutes = self._at_request_start

    def shown_images(self, history: Sequence[Message]) -> list[ImageRef]:
        """Return the images that would be sent, oldest first."""
        images = []
        is_new = True
        for message in reversed(history):
            if isinstance(message, AssistantMessage):
                is_new = False
            elif message.images:
                shown = set(range(len(message.images))) - self._hidden_positions(message)
                images += [ImageRef(message, position, is_new) for position in sorted(shown, reverse=True)]
        return images[::-1]

    def hide_images(self, images: Iterable[ImageRef]) -> None:
        """Replace these images with placeholders, from now on."""
        for message, position, _ in images:
            self._set_hidden_positions(message, self._hidden_positions(message) | {position})

    def hide_rejected(self, error: EndpointError, history: Sequence[Message]) -> str:
        """Hide the content that an error is about, and name it for the user. Return "" if there is none to hide."""
        if error.status not in _REJECTION_STATUSES:
            return ""
        images = self.shown_images(history)
        if excess := _images_over_limit(error, images):
            self.hide_images(excess)
            return _describe(excess)
        if error.kind is ErrorKind.OVERFLOW:
            return ""

        # An error about an unknown model quotes its name, which may contain "vision".
        if images and _IMAGE_ERROR.search(error.detail) and error.code is not ErrorCode.UNKNOWN_MODEL:
            return _describe(self._hide_suspects(images))
        if _SIGNATURE_ERROR.search(error.detail) and self._hide_provider_state(history):
            return "its earlier reasoning"
        return ""

    def _hidden_positions(self, message: Message) -> frozenset[int]:
        substitute = self._substitutes.get(id(message))
        return substitute.hidden_images if substitute else frozenset()

    def _set_hidden_positions(self, message: UserMessage | ToolMessage, hidden: frozenset[int]) -> None:
        lines = [message.text] if message.text else []
        lines += [IMAGE_PLACEHOLDER] * len(hidden)
        kept = tuple(image for position, image in enumerate(message.images) if position not in hidden)
        sent = replace(message, text="\n".join(lines), images=kept)
        self._substitutes[id(message)] = _Substitute(message, sent, hidden)

    def _hide_suspects(self, images: list[ImageRef]) -> list[ImageRef]:
        """Hide images for an error that names none: the new ones, then the old ones in their place, and then both."""
        new = [image for image in images if image.is_new]
        if new and self._suspects is None:
            self._suspects = new
            self.hide_images(new)
            return new

        for message, position, _ in self._suspects or ():
            self._set_hidden_positions(message, self._hidden_positions(message) - {position})
        self._suspects = []
        self.hide_images(images)
        return images

    def _hide_provider_state(self, history: Sequence[Message]) -> bool:
        """Hide the signed reasoning of every message. Return whether there was any."""
        signed = [
            message
            for message in history
            if isinstance(message, AssistantMessage) and message.provider_state and id(message) not in self._substitutes
        ]
        for message in signed:
            self._substitutes[id(message)] = _Substitute(message, replace(message, provider_state=None))
        return bool(signed)


def _images_over_limit(error: EndpointError, images: list[ImageRef]) -> list[ImageRef]:
    """Return the images to leave out if an error is about a limit on their pixels, their number or their bytes."""
    detail = error.detail
    if limit := _TOO_MANY_PIXELS.search(detail):
        too_large = [image for image in images if longest_side(image.data) > int(limit[1])]
        # Anthropic's limit is lower in a request with many images, so a new one fits once old ones have gone.
        if "many-image" in detail and (not too_large or too_large[-1].is_new):
            return _older_half(images, lambda image: 1)
        return too_large
    if _TOO_MANY_IMAGES.search(detail):
        return _older_half(images, lambda image: 1)
    if (error.status == 413 or _TOO_MANY_BYTES.search(detail)) and "token" not in detail.lower():
        return _older_half(images, lambda image: len(image.data))
    return []


def _older_half(images: list[ImageRef], weigh: Callable[[ImageRef], int]) -> list[ImageRef]:
    """Return the oldest images that make up half of the total weight. No new one is taken while there are old ones.

    Half leaves room for many more, so the provider's cache is seldom spoiled.
    """
    candidates = [image for image in images if not image.is_new] or images[:-1] or images
    remaining = sum(map(weigh, images)) / 2
    for count, image in enumerate(candidates, 1):
        remaining -= weigh(image)
        if remaining <= 0:
            return candidates[:count]
    return candidates


def _describe(images: list[ImageRef]) -> str:
    if any(image.is_new for image in images):
        return "an image" if len(images) == 1 else f"{len(images)} images"
    return "an earlier image" if len(images) == 1 else f"{len(images)} earlier images"
