"""The memory tools: notes that outlast sessions, and the summaries that keep them short."""

import contextlib
import fcntl
import heapq
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from protocol.system import disk, paths
from protocol.text import pluralize
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import fitting, printable

# Ranges of notes, which form a binary tree, and the choice of a few that cover them all.


class Span(NamedTuple):
    """`size` is a power of two, and `low` a multiple of it."""

    low: int
    size: int

    @property
    def high(self) -> int:
        return self.low + self.size - 1

    def halves(self) -> list["Span"]:
        half = self.size // 2
        return [Span(self.low, half), Span(self.low + half, half)] if half else [self]

    def __str__(self) -> str:
        return f"{self.low}-{self.high}" if self.size > 1 else str(self.low)


def cover(count: int, most: int) -> list[Span]:
    """At most `most` spans over `count` notes, oldest first, none larger than the one before."""

    def coarseness(span: Span) -> tuple[bool, float, Span]:
        return span.size == 1, -span.size / (count - span.low), span

    sizes = [1 << bit for bit in range(count.bit_length()) if count >> bit & 1]
    heap = sorted(coarseness(Span(count - count % (2 * size), size)) for size in sizes)
    # Always split the span that is largest for its age.
    while len(heap) < min(count, most):
        for half in heapq.heappop(heap)[-1].halves():
            heapq.heappush(heap, coarseness(half))
    return sorted(span for *_, span in heap)


# OptMem's files: a log of notes, and a file of summaries for each size of span.
#
# Records have a fixed width and are only ever added, so a reader needs no lock: it passes over a torn last one.


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._log = _Records(f"{folder}/LOG.txt", 320)

    def count(self) -> int:
        return self._log.count()

    def note(self, number: int) -> str:
        """With its id and date."""
        return self._log.read(number) or f"#{number} [blank]"

    def notes(self) -> Iterator[str]:
        return iter(self._log)

    def summary(self, span: Span) -> str:
        return self._level(span.size).read(span.low // span.size)

    def due(self) -> Span | None:
        """The smallest span without a summary, and of those the oldest."""
        count = self.count()
        for size in (1 << bit for bit in range(1, count.bit_length())):
            if (done := self._level(size).count()) < count // size:
                return Span(done * size, size)
        return None

    def append(self, text: str) -> int:
        with self._locked():
            number = self.count()
            self._log.write(number, f"#{number} {time.strftime('%Y-%m-%d')} {text}")
        return number

    def summarise(self, span: Span, text: str) -> bool:
        """Whether it was kept: a summary is never replaced, and comes after its halves' and its elders'."""
        level, index = self._level(span.size), span.low // span.size
        with self._locked():
            has_halves = span.size == 2 or self._level(span.size // 2).count() >= 2 * (index + 1)
            if is_due := has_halves and index <= level.count() and not level.read(index):
                level.write(index, text)
        return is_due

    def _level(self, size: int) -> "_Records":
        return _Records(f"{self._folder}/TREE/{size}", 288)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        paths.make_private_dir(f"{self._folder}/TREE")
        with open(f"{self._folder}/.lock", "ab", opener=_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class _Records:
    def __init__(self, path: str, width: int) -> None:
        self._path, self._width = path, width

    def count(self) -> int:
        try:
            return os.stat(self._path).st_size // self._width
        except FileNotFoundError:
            return 0

    def read(self, index: int) -> str:
        """Nothing, if there is no such record."""
        if index >= self.count():
            return ""
        with open(self._path, "rb", buffering=0) as file:
            return _text(os.pread(file.fileno(), self._width, index * self._width))

    def __iter__(self) -> Iterator[str]:
        if count := self.count():
            with open(self._path, "rb") as file:
                yield from (_text(file.read(self._width)) for _ in range(count))

    def write(self, index: int, text: str) -> None:
        whole = self.count() * self._width
        with open(_private(self._path, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.truncate(whole)
            file.seek(index * self._width)
            file.write(text.encode().ljust(self._width - 1) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if not whole:
            disk.fsync(os.path.dirname(self._path))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _text(record: bytes) -> str:
    return record.rstrip(b" \n\0").decode("utf-8", "replace")


_WAKE_LINES = 96
_RECALL_LINES = 200
_TEXT_BYTES = 280


def wake(_: Arguments) -> str:
    store = _store()
    lines = [_line(store, span) for span in cover(store.count(), _WAKE_LINES)]
    return "\n".join(lines) or "Memory is empty. Keep what is worth knowing next time with memory_remember."


def remember(arguments: Arguments) -> str:
    text, store = _one_line(arguments, "text"), _store()
    return f"Kept as #{store.append(text)}.{_invitation(store)}"


def recall(arguments: Arguments) -> str:
    source = arguments.word("pattern")
    try:
        search = re.compile(source, re.IGNORECASE).search
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(
            f"bad regular expression {source!r:.200}: {error}; put a backslash before what is meant literally"
        ) from None
    newest, total = deque[str](maxlen=_RECALL_LINES), 0
    for note in _store().notes():
        # A pattern may name an id or a date, or be anchored to the text.
        if search(note) or search(note.split(" ", 2)[-1]):
            newest.appendleft(note)
            total += 1
    lines = fitting([printable(note) for note in newest])
    if len(lines) < total:
        lines.append(f"[{total - len(lines):,} older notes match too. Narrow the pattern to see them.]")
    return "\n".join(reversed(lines)) or "No note matches."


def zoom(arguments: Arguments) -> str:
    store = _store()
    return _opened(store, _span(store, arguments.word("range")))


def nap(arguments: Arguments) -> str:
    store, named = _store(), arguments.text("range", "").strip()
    span = _span(store, named) if named else store.due()
    if not span:
        return "No summary is due."
    if span.size == 1:
        raise ToolError(f"#{span} is one note, and needs no summary.{_invitation(store)}")
    if not arguments.text("summary", "").strip():
        return _request(store, span)
    if store.summarise(span, _one_line(arguments, "summary")):
        return f"Kept the summary of {span}.{_invitation(store) or ' No other is due.'}"
    if store.summary(span):
        return f"{span} has a summary already, which stays.{_invitation(store)}"
    raise ToolError(f"{span} is not due yet, since smaller and older ranges come first.{_invitation(store)}")


def _store() -> Store:
    return Store(os.path.join(os.environ.get("OLLIE_DATA") or paths.data(), "optmem"))


def _one_line(arguments: Arguments, name: str) -> str:
    text = printable(" ".join(arguments.text(name).split()))
    if not text:
        raise ToolError(f"the argument `{name}` is empty; say what to keep")
    if (size := len(text.encode())) > _TEXT_BYTES:
        raise ToolError(f"`{name}` has {size:,} bytes, and {_TEXT_BYTES} is the most; nothing was kept, so shorten it")
    return text


def _span(store: Store, text: str) -> Span:
    match = re.fullmatch(r"\s*#?(\d{1,15})(?:\s*[-–]\s*#?(\d{1,15}))?\s*", text)
    if not match:
        raise ToolError(f"{text!r:.60} is not a range; write it as memory_wake shows it, such as 8-15")
    low, high, count = int(match[1]), int(match[2] or match[1]), store.count()
    if max(low, high) >= count:
        raise ToolError(f"memory has only {pluralize(count, 'note')}, from #0; memory_wake shows their ranges")
    size = 1 << max((high - low + 1).bit_length() - 1, 0)
    span = Span(low - low % size, size)
    if (span.low, span.high) != (low, high):
        raise ToolError(f"a range holds 2, 4, 8, ... notes and starts at a multiple of that; try {span}")
    return span


def _line(store: Store, span: Span) -> str:
    if span.size == 1:
        return printable(store.note(span.low))
    if summary := store.summary(span):
        return printable(f"#{span} {summary}")
    return printable(f"#{span} [no summary yet] ends with: {store.note(span.high).split(' ', 2)[-1]}")


def _opened(store: Store, span: Span) -> str:
    return "\n".join(_line(store, half) for half in span.halves())


def _request(store: Store, span: Span) -> str:
    return f'Sum these up in one line, with memory_nap(range="{span}", summary):\n{_opened(store, span)}'


def _invitation(store: Store) -> str:
    due = store.due()
    return f"\n{_request(store, due)}" if due else ""
