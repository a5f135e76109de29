"""What the model is shown. It is a valid history whatever records went missing."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from actors.backends.types import AssistantMessage, Image, Message, ToolCall, ToolMessage, UserMessage
from protocol.images import ImageData
from protocol.messages.toolhost import INTERRUPTED

CHARS_PER_TOKEN = 3.5
PICTURE_TOKENS = 1600
LOST = "[A message is missing here, because its stored form is damaged.]"


def tokens(message: Message) -> int:
    """An estimate, on the high side for prose. The provider's count corrects it at each reply."""
    texts = [message.text]
    if isinstance(message, AssistantMessage):
        texts += [message.reasoning, *(call.name + call.arguments for call in message.calls)]
    size = sum(len(text) if text.isascii() else len(text.encode()) for text in texts)
    return (
        8
        + int(size / CHARS_PER_TOKEN)
        + (0 if isinstance(message, AssistantMessage) else len(message.images)) * PICTURE_TOKENS
    )


def shortened(message: Message, chars: int) -> Message:
    """A tool's result with less text and no pictures. Any other message, or a short one, is returned itself."""
    if not isinstance(message, ToolMessage) or not (message.images or shorten(message.text, chars) != message.text):
        return message
    note = "\n[The picture is left out to save room.]" * bool(message.images)
    return msgspec.structs.replace(message, text=shorten(message.text, chars) + note, images=())


def _images(pictures: Sequence[ImageData]) -> tuple[Image, ...]:
    return tuple(Image(*picture) for picture in pictures)


def shorten(text: str, chars: int) -> str:
    note = "\n[... cut to save room ...]\n"
    if len(text) <= chars + len(note):
        return text
    return text[: chars - chars // 3] + note + text[len(text) - chars // 3 :]


class Moment(NamedTuple):
    """The context as it once was. This takes no copy, since a list of messages changes only at its end."""

    messages: list[Message]
    length: int


class Context:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.open_calls: dict[str, ToolCall] = {}
        """Calls that await a result, in order, by the id of their block."""
        self.call_ids: set[str] = set()
        self.estimate = 0
        """Of the messages alone."""
        self._overhead = 0
        """What every request holds besides, and no compaction shrinks."""
        self._correction = 0

    @property
    def size(self) -> int:
        """The next request in tokens, as near as can be told."""
        return max(self.estimate + self._overhead + self._correction, 0) if self.messages else 0

    def set_overhead(self, overhead: int) -> None:
        if self._correction and not self._overhead:  # The provider's last count had it.
            self._correction -= overhead
        self._overhead = overhead

    def moment(self) -> Moment:
        self.close_calls()
        return Moment(self.messages, len(self.messages))

    def adopt(self, messages: list[Message]) -> None:
        self._become(messages)
        self.call_ids = {call.id for m in messages if isinstance(m, AssistantMessage) for call in m.calls}

    def add_user(self, text: str, pictures: Sequence[ImageData] = ()) -> None:
        self.close_calls()
        self._add(UserMessage(text, images=_images(pictures)))

    def put_in_front(self, text: str) -> None:
        """Of the prompt that was just added, and that no model has seen yet."""
        if not self.messages or not isinstance(prompt := self.messages[-1], UserMessage):
            return self.add_user(text)
        self.estimate -= tokens(self.messages.pop())
        return self._add(msgspec.structs.replace(prompt, text=f"{text}\n\n{prompt.text}"))

    def add_reply(self, message: AssistantMessage, call_blocks: list[str], counted: int) -> None:
        self.close_calls()
        if counted:
            self._correction = counted - self.estimate - self._overhead
        if message.text.strip() or message.calls:
            if not self.messages:  # Some providers want the user to speak first.
                self._add(UserMessage(LOST))
            self._add(message)
            self.open_calls = dict(zip(call_blocks, message.calls, strict=True))
            self.call_ids.update(call.id for call in message.calls)

    def add_result(self, call_block: str, text: str, is_error: bool, pictures: Sequence[ImageData] = ()) -> None:
        while call_block in self.open_calls:
            first = next(iter(self.open_calls))
            call = self.open_calls.pop(first)
            if first == call_block:
                self._add(ToolMessage(call, text, is_error, images=_images(pictures)))
            else:
                self._add(ToolMessage(call, INTERRUPTED, True))

    def close_calls(self) -> None:
        for call_block in list(self.open_calls):
            self.add_result(call_block, INTERRUPTED, True)

    def shorten_outputs(self, keep: int, chars: int) -> None:
        old = max(len(self.messages) - keep, 0)
        self._become([shortened(message, chars) for message in self.messages[:old]] + self.messages[old:])

    def replace_head(self, keep: int, text: str) -> None:
        cut = min(max(len(self.messages) - keep, 0), len(self.messages))
        while cut < len(self.messages) and isinstance(self.messages[cut], ToolMessage):
            cut += 1
        if cut == len(self.messages):
            self.open_calls = {}
        elif not text:
            text = LOST
        self.adopt([*([UserMessage(text)] if text else []), *self.messages[cut:]])

    def rewind(self, keep: int, then: list[Message]) -> None:
        while 0 < keep < len(self.messages) and isinstance(self.messages[keep], ToolMessage):
            keep -= 1
        self.adopt(self.messages[:keep] + then)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.estimate += tokens(message)

    def _become(self, messages: list[Message]) -> None:
        before, self.messages, self.estimate = self.estimate, messages, sum(map(tokens, messages))
        whole = self.estimate + self._overhead
        self._correction = self._correction * whole // max(before + self._overhead, whole, 1)
