"""The model's context: the messages that it is sent, and an estimate of their size in tokens. No I/O.

The messages are a history that every provider accepts, whichever records were lost to damage: the user speaks first,
and each tool call is followed by its result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from actors.backends.types import AssistantMessage, Image, Message, ToolCall, ToolMessage, UserMessage
from protocol.images import ImageData
from protocol.messages.toolhost import INTERRUPTED

CHARS_PER_TOKEN = 3.5
LOST_MESSAGE = "[A message is missing here, because its stored form is damaged.]"

_TOKENS_PER_MESSAGE = 8
_TOKENS_PER_IMAGE = 1600
_CUT_NOTE = "\n[... cut to save room ...]\n"
_IMAGE_NOTE = "\n[The picture is left out to save room.]"


class ContextSnapshot(NamedTuple):
    """The context as it was at some point: the first `length` of `messages`.

    The list is shared, not copied. That is safe because `ModelContext` changes a list only at its end, and makes a new
    list for any other change.
    """

    messages: list[Message]
    length: int


class ModelContext:
    """The messages of the next request to the model."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.open_calls: dict[str, ToolCall] = {}
        """The tool calls that have no result yet, in order, by the id of their block."""
        self.call_ids: set[str] = set()
        """The ids, as the model sees them, of all the calls in `messages`."""
        self.message_tokens = 0
        """The estimated size of `messages`."""
        self._overhead = 0
        """The estimated size of the system prompt and the tools, which no compaction shrinks."""
        self._correction = 0
        """The provider's last token count, minus the estimate for the same request."""

    @property
    def request_tokens(self) -> int:
        """The best estimate of the size of the whole next request."""
        if not self.messages:
            return 0
        return max(self.message_tokens + self._overhead + self._correction, 0)

    def set_overhead(self, overhead: int) -> None:
        """Set how many tokens the system prompt and the tools take."""
        if self._correction and not self._overhead:
            self._correction -= overhead  # The provider counted them, so until now they were part of the correction.
        self._overhead = overhead

    def snapshot(self) -> ContextSnapshot:
        """Close any open calls, and return the context as it then is."""
        self.close_calls()
        return ContextSnapshot(self.messages, len(self.messages))

    def inheritable_messages(self) -> list[Message]:
        """Return the messages that another agent can start from. It could not answer a reply whose calls are open."""
        if not self.open_calls:
            return self.messages
        replies = (index for index, message in enumerate(self.messages) if isinstance(message, AssistantMessage))
        return self.messages[: max(replies)]

    def add_user(self, text: str, images: Sequence[ImageData] = ()) -> None:
        """Append a user message."""
        self.close_calls()
        self._append(UserMessage(text, images=_convert_images(images)))

    def prepend_to_prompt(self, text: str) -> None:
        """Put text in front of the user message that was just added, which no model has seen yet."""
        prompt = self.messages[-1] if self.messages else None
        if not isinstance(prompt, UserMessage):
            self.add_user(text)
            return
        self.messages.pop()
        self.message_tokens -= estimate_tokens(prompt)
        self._append(msgspec.structs.replace(prompt, text=f"{text}\n\n{prompt.text}"))

    def add_reply(self, message: AssistantMessage, call_blocks: list[str], input_tokens: int) -> None:
        """Append the model's reply, unless it is empty, and open its calls.

        `call_blocks` has the block id of each call. `input_tokens` is the provider's count for the request, or 0.
        """
        self.close_calls()
        if input_tokens:
            self._correction = input_tokens - self.message_tokens - self._overhead
        if not message.text.strip() and not message.calls:
            return
        if not self.messages:  # Some providers require the user to speak first.
            self._append(UserMessage(LOST_MESSAGE))
        self._append(message)
        self.open_calls = dict(zip(call_blocks, message.calls, strict=True))
        self.call_ids.update(call.id for call in message.calls)

    def add_result(self, call_block: str, text: str, is_error: bool, images: Sequence[ImageData] = ()) -> None:
        """Append an open call's result. Results must be in call order, so earlier open calls count as interrupted."""
        while call_block in self.open_calls:
            first_block = next(iter(self.open_calls))
            call = self.open_calls.pop(first_block)
            if first_block == call_block:
                self._append(ToolMessage(call, text, is_error=is_error, images=_convert_images(images)))
            else:
                self._append(ToolMessage(call, INTERRUPTED, is_error=True))

    def close_calls(self) -> None:
        """Give each open call a result which says that it was interrupted."""
        for call_block in list(self.open_calls):
            self.add_result(call_block, INTERRUPTED, is_error=True)

    def replace_all(self, messages: list[Message]) -> None:
        """Replace every message."""
        self._set_messages(messages)
        replies = (message for message in messages if isinstance(message, AssistantMessage))
        self.call_ids = {call.id for reply in replies for call in reply.calls}

    def replace_head(self, keep: int, summary: str) -> None:
        """Replace all but the last `keep` messages with a summary. A result is dropped if its call is."""
        count = len(self.messages)
        cut = min(max(count - keep, 0), count)
        while cut < count and isinstance(self.messages[cut], ToolMessage):
            cut += 1

        if cut == count:
            self.open_calls = {}
        elif not summary:
            summary = LOST_MESSAGE
        head: list[Message] = [UserMessage(summary)] if summary else []
        self.replace_all(head + self.messages[cut:])

    def replace_tail(self, keep: int, tail: list[Message]) -> None:
        """Replace all but the first `keep` messages. A call is dropped if its result is."""
        while 0 < keep < len(self.messages) and isinstance(self.messages[keep], ToolMessage):
            keep -= 1
        self.replace_all(self.messages[:keep] + tail)

    def shorten_outputs(self, keep: int, max_chars: int) -> None:
        """Shorten the tool results in all but the last `keep` messages."""
        cut = max(len(self.messages) - keep, 0)
        head = [shorten_output(message, max_chars) for message in self.messages[:cut]]
        self._set_messages(head + self.messages[cut:])

    def _append(self, message: Message) -> None:
        self.messages.append(message)
        self.message_tokens += estimate_tokens(message)

    def _set_messages(self, messages: list[Message]) -> None:
        """Switch to a new list. If the context shrinks, the correction shrinks in proportion."""
        old_tokens = self.message_tokens + self._overhead
        self.messages = messages
        self.message_tokens = sum(map(estimate_tokens, messages))
        new_tokens = self.message_tokens + self._overhead
        self._correction = self._correction * new_tokens // max(old_tokens, new_tokens, 1)


def estimate_tokens(message: Message) -> int:
    """Estimate a message's size. This is on the high side for prose; the provider's count corrects it at each reply."""
    if isinstance(message, AssistantMessage):
        texts = [message.text, message.reasoning, *(call.name + call.arguments for call in message.calls)]
        image_count = 0
    else:
        texts = [message.text]
        image_count = len(message.images)
    byte_count = sum(len(text) if text.isascii() else len(text.encode()) for text in texts)
    return _TOKENS_PER_MESSAGE + int(byte_count / CHARS_PER_TOKEN) + image_count * _TOKENS_PER_IMAGE


def shorten_output(message: Message, max_chars: int) -> Message:
    """Return a tool result with its text cut and its images removed. With nothing to cut, return the same object."""
    if not isinstance(message, ToolMessage):
        return message
    text = cut_middle(message.text, max_chars)
    if message.images:
        text += _IMAGE_NOTE
    elif text == message.text:
        return message
    return msgspec.structs.replace(message, text=text, images=())


def cut_middle(text: str, max_chars: int) -> str:
    """Keep `max_chars` characters of a long text, two thirds from its start and the rest from its end, with a note."""
    if len(text) <= max_chars + len(_CUT_NOTE):
        return text
    tail_chars = max_chars // 3
    return text[: max_chars - tail_chars] + _CUT_NOTE + text[len(text) - tail_chars :]


def _convert_images(images: Sequence[ImageData]) -> tuple[Image, ...]:
    return tuple(Image(media_type, data) for media_type, data in images)
