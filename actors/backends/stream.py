"""What the parsers of server-sent events share. No I/O."""

import abc
import io
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

import msgspec

from actors.backends import errors, lenient_json
from actors.backends.http import sse
from actors.backends.http.sse import Event, Events
from actors.backends.request import Json
from actors.backends.types import AssistantMessage, Listener, ProviderState, Reply, ToolCall, Usage

# A reply's text and reasoning while they arrive. No I/O.


_OPEN, _CLOSE = "<think>", "</think>"


class _Strand:
    """Text that the listener hears in whole characters."""

    def __init__(self, role: Literal["assistant", "reasoning"], listener: Listener) -> None:
        self._role, self._listener = role, listener
        self._text = io.StringIO()
        self._half = ""

    def add(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = lenient_json.mend(piece)
        if piece:
            self._text.write(piece)
            self._listener(self._role, piece)

    def end(self) -> str:
        if self._half:
            self._half = ""
            self.add("\ufffd")
        return self._text.getvalue()


class Draft:
    """Some servers leave reasoning at the start of the text, in <think> tags. It is taken out here."""

    def __init__(self, listener: Listener) -> None:
        self._text, self._reasoning = _Strand("assistant", listener), _Strand("reasoning", listener)
        self._place: Literal["start", "inside", "after", "text"] = "start"
        self._held = ""
        self._size = 0

    def count(self, size: int) -> None:
        """Account for anything else that is kept of the reply."""
        self._size += size
        if self._size > sse.MAX_BYTES:
            raise sse.oversized()

    def think(self, piece: str) -> None:
        self.count(len(piece))
        self._reasoning.add(piece)

    def say(self, piece: str) -> None:
        self.count(len(piece))
        if self._place != "text":
            piece = self._sift(piece)
        self._text.add(piece)

    def end(self) -> tuple[str, str]:
        """The text and the reasoning."""
        (self._reasoning if self._place == "inside" else self._text).add(self._held)
        return self._text.end(), self._reasoning.end()

    def _sift(self, piece: str) -> str:
        """What of a piece is text. Whatever may yet become a tag is held back."""
        piece, self._held = self._held + piece, ""
        if self._place == "start":
            opening = piece.lstrip()
            if opening.startswith(_OPEN):
                self._place, piece = "inside", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening) and len(piece) < 100:
                self._held = piece
                return ""
        if self._place == "inside":
            thought, closed, piece = piece.partition(_CLOSE)
            if not closed:
                head, bracket, tail = thought.rpartition("<")
                if bracket and _CLOSE.startswith(bracket + tail):
                    thought, self._held = head, bracket + tail
            self._reasoning.add(thought)
            if not closed:
                return ""
            self._place = "after"
        if self._place == "after" and not (piece := piece.lstrip()):
            return ""
        self._place = "text"
        return piece


# The order of a reply's parts, with what the provider signed, so that it can go back as it came. No I/O.
#
# Text and arguments are stored once, in the message. An outline only says where they go.


class _Place(msgspec.Struct, omit_defaults=True):
    kind: Literal["reasoning", "text", "call"]
    keep: Json = {}
    length: int = 0


class _Stored(msgspec.Struct):
    api: str
    places: list[_Place]


_stored = lenient_json.Decoder(_Stored)


class Author(msgspec.Struct, frozen=True):
    backend: str
    model: str
    api: str
    """One backend may reach one model by another API tomorrow."""


class Outline:
    def __init__(self, author: Author) -> None:
        self._author = author
        self._places: list[_Place] = []

    def reasoning(self, whole: Json) -> None:
        self._places.append(_Place("reasoning", whole))

    def text(self, length: int, keep: Json | None = None) -> None:
        last = self._places[-1] if self._places else None
        if last and last.kind == "text" and not (keep or last.keep):
            last.length += length
        elif length or keep:
            self._places.append(_Place("text", keep or {}, length))

    def call(self, keep: Json | None = None) -> None:
        self._places.append(_Place("call", keep or {}))

    def memo(self) -> ProviderState | None:
        if not any(place.keep for place in self._places):
            return None
        places = [msgspec.to_builtins(place) for place in self._places]
        data = lenient_json.encode({"api": self._author.api, "places": places}).decode()
        return ProviderState(self._author.backend, self._author.model, data)


def parts(message: AssistantMessage, reader: Author) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """Each text, call or (as None) block of reasoning, with what was kept of it if the reader wrote it."""
    places = _places(message, reader)
    if not any(place.kind == "text" for place in places) and message.text:
        first_call = next((at for at, place in enumerate(places) if place.kind == "call"), len(places))
        places.insert(first_call, _Place("text"))
    last_text = max((at for at, place in enumerate(places) if place.kind == "text"), default=None)
    text, calls = message.text, iter(message.calls)
    for at, place in enumerate(places):
        if place.kind == "reasoning":
            yield None, place.keep
        elif place.kind == "text":
            length = len(text) if at == last_text else place.length
            yield text[:length], place.keep
            text = text[length:]
        elif call := next(calls, None):
            yield call, place.keep
    for call in calls:
        yield call, {}


def _places(message: AssistantMessage, reader: Author) -> list[_Place]:
    memo = message.provider_state
    if not memo or (memo.backend, memo.model) != (reader.backend, reader.model):
        return []
    stored = _stored(memo.data.encode())
    return stored.places if stored and stored.api == reader.api else []


T = TypeVar("T")


class _Head(msgspec.Struct):
    type: Any = None
    error: Any = None


_head = lenient_json.Decoder(_Head)
_heads = lenient_json.Decoder(list[_Head])


class EventStream(abc.ABC):
    def __init__(self, listener: Listener) -> None:
        self._events = Events()
        self._draft = Draft(listener)
        self._usage = Usage()
        self._cut_off = self._started = self.whole = self.over = False

    def feed(self, data: bytes) -> None:
        for event in self._events.feed(data):
            self._sort(event)

    def end(self) -> Reply:
        for event in self._events.end():
            self._sort(event, last=True)
        if not self.whole:
            raise errors.broken("the stream ended before the answer did")
        text, reasoning = self._draft.end()
        return Reply(text, reasoning, *self._calls_and_memo(), self._usage, self._cut_off)

    @abc.abstractmethod
    def _sort(self, event: Event, last: bool = False) -> None:
        """Take any event. The last may have been cut short."""

    @abc.abstractmethod
    def _calls_and_memo(self) -> tuple[tuple[ToolCall, ...], ProviderState | None]: ...


class OutlinedStream(EventStream):
    """Messages, Responses and Gemini: each event is a JSON object, and the order of a reply's parts matters."""

    def __init__(self, author: Author, listener: Listener) -> None:
        super().__init__(listener)
        self._outline = Outline(author)
        self._calls: list[ToolCall] = []

    def _calls_and_memo(self) -> tuple[tuple[ToolCall, ...], ProviderState | None]:
        return tuple(self._calls), self._outline.memo()

    @abc.abstractmethod
    def _take(self, kind: str, data: bytes) -> None:
        """One event that is no error, and its `type`. Unknown kinds are to be ignored."""

    def _add_call(self, id: str | None, name: str | None, arguments: str) -> None:
        self._calls.append(ToolCall(*map(lenient_json.mend, (id or "", name or "", arguments))))

    def _sort(self, event: Event, last: bool = False) -> None:
        name, data = event
        if self.over:
            return
        head = _head(data) or next(iter(_heads(data) or ()), None)
        if head and (head.error or head.type == "error" or name == b"error"):
            raise errors.read(data)
        if name == b"body":
            if not (self._started or b"data".startswith(data) or b"event".startswith(data)):
                raise errors.foreign(data)
        elif head:
            self._started = True
            self._take(str(head.type), data)
        elif data.lstrip().startswith(b"{") and not last:
            raise errors.malformed(data)


def parsed(decode: lenient_json.Decoder[T], data: bytes) -> T:
    if (value := decode(data)) is None:
        raise errors.malformed(data)
    return value
