"""An append-only file of JSON lines. Nothing in it is ever rewritten, damage included."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator

import msgspec

from actors import names
from actors.journal.records import AnyRecord, Configured, Journal, Record, Replied, Rest
from actors.journal.settings import Settings
from protocol.errors import NotFound, OllieError
from protocol.system import disk, paths

FORMAT = 1
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_CHUNK = 1 << 16
_DRAFT = ".draft"

_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(AnyRecord).decode
_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_REST = _encode([Rest()])


class _Versioned(msgspec.Struct):
    format: int


def path(session: str, agent: str) -> str:
    return paths.data("sessions", session, f"{agent}.jsonl")


def listing(directory: str) -> dict[str, str]:
    """Agent ids, and the paths of their journals."""
    try:
        agents = [entry[:-6] for entry in sorted(os.listdir(directory)) if entry.endswith(".jsonl")]
    except OSError:
        return {}
    return {agent: f"{directory}/{agent}.jsonl" for agent in agents if names.ID.fullmatch(agent)}


def opening(settings: Settings, *records: Record) -> bytes:
    return _encode([Journal(FORMAT), Configured(settings), *records])


def draft(session: str, settings: Settings, records: Iterable[Record]) -> str:
    """Write a journal of any length that belongs to no agent yet, and return its path."""
    path = paths.data("sessions", session, os.urandom(8).hex() + _DRAFT)
    disk.write_temp(path, itertools.chain([opening(settings)], (_encode([record]) for record in records)))
    return path


def discard_drafts(directory: str) -> None:
    for entry in os.listdir(directory):
        if entry.endswith(_DRAFT):
            disk.discard_temp(f"{directory}/{entry}")


def at_rest(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(-len(_REST) - 1, os.SEEK_END)
            return file.readall() == b"\n" + _REST
    except OSError:
        return False


def first_cwd(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.readline(_CHUNK)
        if isinstance(record := parse(file.readline(_CHUNK)), Configured):
            return record.settings.cwd
    return ""


def check_format(path: str, head: bytes, known: int) -> None:
    with contextlib.suppress(*UNREADABLE):
        if (found := msgspec.json.decode(head, type=_Versioned).format) > known:
            raise OllieError(f"{path} has format {found}, from a newer Ollie than this one; upgrade Ollie to open it")


def check_file_format(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        check_format(path, file.readline(_CHUNK), FORMAT)


def parse(line: bytes) -> Record | None:
    """None for a damaged line. A power cut can leave NULs where a write was lost, ahead of a good record."""
    try:
        record: Record = _decode(line.lstrip(b"\0").removeprefix(b"\xef\xbb\xbf"))
        return record if not isinstance(record, Replied) or _calls_are_sound(record) else None
    except UNREADABLE:
        return None


def _calls_are_sound(record: Replied) -> bool:
    """Damage can leave a line readable, and yet make a provider refuse every later request."""
    calls = [block for block in record.blocks if block.role == "call"]
    for call in calls:
        _arguments(call.content)
    return len(calls) == len({call.id for call in calls}) == len(record.ids)


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        check_file_format(path)
        try:
            self._reader = os.open(path, os.O_RDONLY)
            # An earlier life of this agent has been killed, but may not be quite gone.
            fcntl.flock(self._reader, fcntl.LOCK_EX)
            self.size = os.fstat(self._reader).st_size
            self._torn = self.size > 0 and os.pread(self._reader, 1, self.size - 1) != b"\n"
        except FileNotFoundError:
            raise NotFound("file not found: the agent has been removed") from None
        except OSError as error:
            raise OllieError(f"cannot read {path}: {error.strerror}") from None
        self._writer: int | None = None

    def append(self, record: Record, sync: bool) -> int:
        """Return the record's offset. After DiskTrouble, the file is as it was."""
        data = b"\n" * self._torn + _encode([record])
        try:
            if self._writer is None:
                self._writer = os.open(self.path, os.O_WRONLY)
            written = 0
            while written < len(data):
                written += os.pwrite(self._writer, memoryview(data)[written:], self.size + written)
            if sync:
                os.fdatasync(self._writer)
        except OSError as error:
            if self._writer is not None:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._writer, self.size)
            raise disk.DiskError(self.path, error) from None
        offset = self.size + self._torn
        self.size, self._torn = self.size + len(data), False
        return offset

    def sync(self) -> None:
        try:
            os.fdatasync(self._reader)
        except OSError as error:
            raise disk.DiskError(self.path, error) from None

    def touch(self) -> None:
        """The file's age says when its work was cut off, so a long wait must not let it grow old."""
        with contextlib.suppress(OSError):
            os.utime(self._reader)

    def records(self, start: int = 0) -> Iterator[tuple[int, int, Record | None]]:
        """Each record from `start` on, with where it begins and ends. None stands for a damaged line."""
        parts: list[bytes] = []
        at = start
        while at < self.size and (chunk := os.pread(self._reader, min(_CHUNK, self.size - at), at)):
            at += len(chunk)
            *lines, rest = chunk.split(b"\n")
            for line in lines:
                whole = b"".join([*parts, line]) if parts else line
                parts.clear()
                if whole.strip():
                    yield start, start + len(whole) + 1, parse(whole)
                start += len(whole) + 1
            parts.append(rest)
        if (whole := b"".join(parts)).strip():
            yield start, at, parse(whole)

    def record(self, offset: int) -> Record | None:
        return next(self.records(offset))[2]

    def close(self) -> None:
        for fd in (self._reader, self._writer):
            if fd is not None:
                os.close(fd)
