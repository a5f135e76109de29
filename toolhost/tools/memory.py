"""The memory tools: notes that outlast sessions, and summaries that keep them short.

Notes are numbered from 0, and ranges of them form a binary tree: pairs, then fours, and so on. The model writes one
summary for each range. `memory_wake` shows old notes through the summaries of large ranges, and recent ones in full.

The files are in OptMem's format: `LOG.txt` has the notes, and `TREE/SIZE` has the summaries of the ranges of that size.
"""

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
from toolhost.tools.common.display import fit_rows, printable

# The widths of the records on disk.
_NOTE_RECORD_BYTES = 320
_SUMMARY_RECORD_BYTES = 288

_MAX_TEXT_BYTES = 280
_MAX_WAKE_LINES = 96
_MAX_RECALL_LINES = 200
_RANGE = re.compile(r"\s*#?(\d{1,15})(?:\s*[-–]\s*#?(\d{1,15}))?\s*")


class NoteRange(NamedTuple):
    """A node in the tree of notes. `size` is a power of two, and `first` is a multiple of it."""

    first: int
    size: int

    @property
    def last(self) -> int:
        """The number of the last note in the range."""
        return self.first + self.size - 1

    def halves(self) -> list["NoteRange"]:
        """Return the two halves of the range, or the range itself if it is a single note."""
        if self.size == 1:
            return [self]
        half = self.size // 2
        return [NoteRange(self.first, half), NoteRange(self.first + half, half)]

    def __str__(self) -> str:
        return f"{self.first}-{self.last}" if self.size > 1 else str(self.first)


def covering_ranges(count: int, limit: int) -> list[NoteRange]:
    """Return at most `limit` ranges that cover `count` notes, oldest first, each no larger than the one before."""

    def heap_entry(notes: NoteRange) -> tuple[bool, float, NoteRange]:
        """Put first the range that is largest for its age. Single notes come last, because they cannot be split."""
        age = count - notes.first
        return notes.size == 1, -notes.size / age, notes

    # Start from the fewest ranges, one for each bit that is set in the count.
    sizes = [1 << bit for bit in range(count.bit_length()) if count >> bit & 1]
    heap = sorted(heap_entry(NoteRange(count - count % (2 * size), size)) for size in sizes)
    while len(heap) < min(count, limit):
        *_, coarsest = heapq.heappop(heap)
        for half in coarsest.halves():
            heapq.heappush(heap, heap_entry(half))
    return sorted(notes for *_, notes in heap)


class _RecordFile:
    """A file of fixed-width lines of text.

    Records are only ever added, so a reader needs no lock. It ignores a last record that is incomplete.
    """

    def __init__(self, path: str, width: int) -> None:
        self._path = path
        self._width = width

    def __iter__(self) -> Iterator[str]:
        if count := self.count():
            with open(self._path, "rb") as file:
                for _ in range(count):
                    yield _decode_record(file.read(self._width))

    def count(self) -> int:
        """Return the number of complete records."""
        try:
            return os.stat(self._path).st_size // self._width
        except FileNotFoundError:
            return 0

    def read(self, index: int) -> str:
        """Return a record's text, which is empty if there is no such record."""
        if index >= self.count():
            return ""
        with open(self._path, "rb", buffering=0) as file:
            return _decode_record(os.pread(file.fileno(), self._width, index * self._width))

    def write(self, index: int, text: str) -> None:
        """Write a record durably, after cutting off an incomplete last one. The caller holds the store's lock."""
        complete_bytes = self.count() * self._width
        with open(_open_private(self._path, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.truncate(complete_bytes)
            file.seek(index * self._width)
            file.write(text.encode().ljust(self._width - 1) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if not complete_bytes:  # The file may be new.
            disk.fsync(os.path.dirname(self._path))


class MemoryStore:
    """The notes and summaries in one folder. A note is stored and returned as `#NUMBER DATE TEXT`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._log = _RecordFile(f"{folder}/LOG.txt", _NOTE_RECORD_BYTES)

    def count(self) -> int:
        """Return the number of notes."""
        return self._log.count()

    def read_note(self, number: int) -> str:
        """Return one note, or a placeholder if its record is blank."""
        return self._log.read(number) or f"#{number} [blank]"

    def read_notes(self) -> Iterator[str]:
        """Yield every note, oldest first."""
        return iter(self._log)

    def read_summary(self, notes: NoteRange) -> str:
        """Return the summary of a range, which is empty if none has been written."""
        return self._summaries(notes.size).read(notes.first // notes.size)

    def next_to_summarise(self) -> NoteRange | None:
        """Return the range whose summary is due: the oldest of the smallest ranges that have none."""
        count = self.count()
        for bit in range(1, count.bit_length()):
            size = 1 << bit
            summarised = self._summaries(size).count()
            if summarised < count // size:
                return NoteRange(summarised * size, size)
        return None

    def add_note(self, text: str) -> int:
        """Append a note with today's date, and return its number."""
        with self._locked():
            number = self.count()
            self._log.write(number, f"#{number} {time.strftime('%Y-%m-%d')} {text}")
        return number

    def add_summary(self, notes: NoteRange, text: str) -> bool:
        """Store a summary if it is due, and return whether it was.

        A summary is never replaced. It must come after those of its halves, and of the older ranges of its size.
        """
        summaries = self._summaries(notes.size)
        index = notes.first // notes.size
        with self._locked():
            has_halves = notes.size == 2 or self._summaries(notes.size // 2).count() >= 2 * (index + 1)
            is_due = has_halves and index <= summaries.count() and not summaries.read(index)
            if is_due:
                summaries.write(index, text)
        return is_due

    def _summaries(self, size: int) -> _RecordFile:
        return _RecordFile(f"{self._folder}/TREE/{size}", _SUMMARY_RECORD_BYTES)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        paths.make_private_dir(f"{self._folder}/TREE")
        with open(f"{self._folder}/.lock", "ab", opener=_open_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def wake(_: Arguments) -> str:
    """Run `memory_wake`: show all of memory in a fixed number of lines."""
    store = _open_store()
    lines = [_format_range(store, notes) for notes in covering_ranges(store.count(), _MAX_WAKE_LINES)]
    return "\n".join(lines) or "Memory is empty. Keep what is worth knowing next time with memory_remember."


def remember(arguments: Arguments) -> str:
    """Run `memory_remember`: add a note, and ask for a summary if one is due."""
    text = _one_line_argument(arguments, "text")
    store = _open_store()
    number = store.add_note(text)
    return f"Kept as #{number}.{_next_summary_request(store)}"


def recall(arguments: Arguments) -> str:
    """Run `memory_recall`: show the newest notes that match a regular expression."""
    pattern = arguments.nonempty_text("pattern")
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(
            f"bad regular expression {pattern!r:.200}: {error}; put a backslash before what is meant literally"
        ) from None

    newest_first = deque[str](maxlen=_MAX_RECALL_LINES)
    total = 0
    for note in _open_store().read_notes():
        # A pattern may name a number or a date, or be anchored to the start of the text.
        if search(note) or search(_note_text(note)):
            newest_first.appendleft(note)
            total += 1

    lines = fit_rows([printable(note) for note in newest_first])
    if len(lines) < total:
        lines.append(f"[{total - len(lines):,} older notes match too. Narrow the pattern to see them.]")
    return "\n".join(reversed(lines)) or "No note matches."


def zoom(arguments: Arguments) -> str:
    """Run `memory_zoom`: show the two halves of a range."""
    store = _open_store()
    return _format_halves(store, _parse_range(store, arguments.nonempty_text("range")))


def nap(arguments: Arguments) -> str:
    """Run `memory_nap`: store the summary of a range or, if none is given, show what there is to summarise."""
    store = _open_store()
    range_text = arguments.text("range", "").strip()
    notes = _parse_range(store, range_text) if range_text else store.next_to_summarise()
    if not notes:
        return "No summary is due."
    if notes.size == 1:
        raise ToolError(f"#{notes} is one note, and needs no summary.{_next_summary_request(store)}")
    if not arguments.text("summary", "").strip():
        return _summary_request(store, notes)

    if store.add_summary(notes, _one_line_argument(arguments, "summary")):
        return f"Kept the summary of {notes}.{_next_summary_request(store) or ' No other is due.'}"
    if store.read_summary(notes):
        return f"{notes} has a summary already, which stays.{_next_summary_request(store)}"
    raise ToolError(f"{notes} is not due yet, since smaller and older ranges come first.{_next_summary_request(store)}")


def _open_store() -> MemoryStore:
    data_folder = os.environ.get("OLLIE_DATA") or paths.data()
    return MemoryStore(os.path.join(data_folder, "optmem"))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _decode_record(record: bytes) -> str:
    return record.rstrip(b" \n\0").decode("utf-8", "replace")


def _note_text(note: str) -> str:
    """Return a note without its number and date."""
    return note.split(" ", 2)[-1]


def _one_line_argument(arguments: Arguments, name: str) -> str:
    """Return an argument as one printable line that fits in a record."""
    text = printable(" ".join(arguments.text(name).split()))
    if not text:
        raise ToolError(f"the argument `{name}` is empty; say what to keep")
    size = len(text.encode())
    if size > _MAX_TEXT_BYTES:
        raise ToolError(
            f"`{name}` has {size:,} bytes, and {_MAX_TEXT_BYTES} is the most; nothing was kept, so shorten it"
        )
    return text


def _parse_range(store: MemoryStore, text: str) -> NoteRange:
    """Parse a range such as `8-15` or `#3`. Raise ToolError unless it is a node of the store's tree."""
    match = _RANGE.fullmatch(text)
    if not match:
        raise ToolError(f"{text!r:.60} is not a range; write it as memory_wake shows it, such as 8-15")
    first = int(match[1])
    last = int(match[2] or match[1])
    count = store.count()
    if max(first, last) >= count:
        raise ToolError(f"memory has only {pluralize(count, 'note')}, from #0; memory_wake shows their ranges")

    size = 1 << max((last - first + 1).bit_length() - 1, 0)  # Rounded down to a power of two.
    nearest = NoteRange(first - first % size, size)
    if (nearest.first, nearest.last) != (first, last):
        raise ToolError(f"a range holds 2, 4, 8, ... notes and starts at a multiple of that; try {nearest}")
    return nearest


def _format_range(store: MemoryStore, notes: NoteRange) -> str:
    """Return the line that stands for a range: its only note, its summary, or else its last note."""
    if notes.size == 1:
        return printable(store.read_note(notes.first))
    if summary := store.read_summary(notes):
        return printable(f"#{notes} {summary}")
    return printable(f"#{notes} [no summary yet] ends with: {_note_text(store.read_note(notes.last))}")


def _format_halves(store: MemoryStore, notes: NoteRange) -> str:
    return "\n".join(_format_range(store, half) for half in notes.halves())


def _summary_request(store: MemoryStore, notes: NoteRange) -> str:
    return f'Sum these up in one line, with memory_nap(range="{notes}", summary):\n{_format_halves(store, notes)}'


def _next_summary_request(store: MemoryStore) -> str:
    """Return the lines to add to a result to ask for the summary that is due, or nothing if none is."""
    notes = store.next_to_summarise()
    return f"\n{_summary_request(store, notes)}" if notes else ""
