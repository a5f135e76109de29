"""The journal on disk: an append-only file of JSON lines. Nothing in it is ever rewritten, not even a damaged line."""

import contextlib
import fcntl
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import msgspec

from actors import names
from actors.journal.records import AnyRecord, Idle, JournalHeader, ModelReplied, Record, SettingsChanged
from actors.journal.settings import Settings
from protocol.errors import NotFound, OllieError
from protocol.system import disk, paths

FORMAT = 1
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What decoding damaged JSON can raise."""

_CHUNK_BYTES = 1 << 16
_BATCH_BYTES = 1 << 20
_MAX_BATCH_LINE_BYTES = 128 << 20
"""More than the longest prompt takes, with its images and with every character escaped."""
_CHECKSUM_BYTES = 512
_JOURNAL_SUFFIX = ".jsonl"
_DRAFT_SUFFIX = ".draft"

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_record = msgspec.json.Decoder(AnyRecord).decode
_decode_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_IDLE_ENDING = b"\n" + _encode_lines([Idle()])
_WATCHING_ENDING = b"\n" + _encode_lines([Idle(has_procs=True)])


class JournalLost(disk.DiskError):
    """An open journal is no longer the file at its path, or someone else has written to it."""

    def __init__(self, path: str, was_replaced: bool) -> None:
        if was_replaced:
            text = f"{path} was changed from outside, so nothing was added to it; try again to go on from what it holds"
        else:
            text = f"file not found: the agent has been removed, since {path} was deleted or moved; start a new one"
        OllieError.__init__(self, text)
        self.was_replaced = was_replaced


class JournalFile:
    """An open journal. It holds an exclusive lock on the file, so only one process appends to it."""

    def __init__(self, path: str) -> None:
        self.path = path
        check_file_format(path)
        try:
            self._read_fd = os.open(path, os.O_RDONLY)
            # The agent's previous process has been killed, but may not have exited yet.
            fcntl.flock(self._read_fd, fcntl.LOCK_EX)
            self._identity = os.fstat(self._read_fd)
            self.size = self._identity.st_size
            self._ends_mid_line = self.size > 0 and os.pread(self._read_fd, 1, self.size - 1) != b"\n"
        except FileNotFoundError:
            raise NotFound("file not found: the agent has been removed") from None
        except OSError as error:
            raise OllieError(f"cannot read {path}: {error.strerror}") from None
        self._write_fd: int | None = None

    def append(self, record: Record, sync: bool, urgent: bool = False) -> int:
        """Append a record and return its offset. If this raises DiskError, the file is as it was.

        An `urgent` record may use up the disk's reserve.
        """
        self._check_in_place()
        separator = b"\n" if self._ends_mid_line else b""
        data = separator + _encode_lines([record])
        try:
            if self._write_fd is None:
                self._write_fd = os.open(self.path, os.O_WRONLY)
            disk.write_at(self._write_fd, self.path, data, self.size, urgent)
            if sync:
                os.fdatasync(self._write_fd)
        except OSError as error:
            if self._write_fd is not None:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._write_fd, self.size)
            raise disk.DiskError(self.path, error) from None

        offset = self.size + len(separator)
        self.size += len(data)
        self._ends_mid_line = False
        return offset

    def sync(self) -> None:
        """Flush the file to disk, including what an earlier process wrote."""
        self._check_in_place()
        try:
            os.fdatasync(self._read_fd)
        except OSError as error:
            raise disk.DiskError(self.path, error) from None

    def touch(self) -> None:
        """Set the modification time to now. After a restart, that time tells how long ago the work was cut off."""
        with contextlib.suppress(OSError):
            os.utime(self._read_fd)

    def read_records(self, start: int = 0) -> Iterator[tuple[int, int, Record | None]]:
        """Yield `(offset, end, record)` for each line from the offset `start` on. A damaged line's record is None."""
        line_start = start
        position = start
        pending: list[bytes] = []  # The beginning of a line that spans chunks.
        while position < self.size:
            chunk = os.pread(self._read_fd, min(_CHUNK_BYTES, self.size - position), position)
            if not chunk:
                break
            position += len(chunk)

            *pieces, remainder = chunk.split(b"\n")
            for piece in pieces:
                line = b"".join([*pending, piece]) if pending else piece
                pending.clear()
                line_end = line_start + len(line) + 1
                if line.strip():
                    yield line_start, line_end, parse_record(line)
                line_start = line_end
            pending.append(remainder)

        last_line = b"".join(pending)
        if last_line.strip():
            yield line_start, position, parse_record(last_line)

    def read_record(self, offset: int) -> Record | None:
        """Return the record at an offset, or None if its line is damaged."""
        _, _, record = next(self.read_records(offset))
        return record

    def close(self) -> None:
        """Close the file, which releases its lock."""
        os.close(self._read_fd)
        if self._write_fd is not None:
            os.close(self._write_fd)

    def _check_in_place(self) -> None:
        """Raise JournalLost unless the path leads to what this process has written, in this file or in a copy of it."""
        try:
            found = os.stat(self.path)
            if found.st_size != self.size or not (os.path.samestat(found, self._identity) or self._move_to_copy()):
                raise JournalLost(self.path, was_replaced=True)
        except (FileNotFoundError, NotADirectoryError):
            raise JournalLost(self.path, was_replaced=False) from None
        except OSError as error:
            raise disk.DiskError(self.path, error) from None

    def _move_to_copy(self) -> bool:
        """Go on in the file that is now at the path, and return True, if it has the same contents."""
        with open(self.path, "rb") as copy:
            for offset in range(0, self.size, _CHUNK_BYTES):
                if copy.read(_CHUNK_BYTES) != os.pread(self._read_fd, _CHUNK_BYTES, offset):
                    return False
            fcntl.flock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB)
            read_fd = os.dup(copy.fileno())
        self.close()
        self._read_fd = read_fd
        self._write_fd = None
        self._identity = os.fstat(read_fd)
        return True


class Position(NamedTuple):
    """How far a journal has been read, with a checksum of the last bytes by which to notice that it was replaced."""

    offset: int
    checksum: int


START = Position(0, zlib.crc32(b""))


class Batch(NamedTuple):
    """Some of a journal's records, each with its offset. Damaged lines are left out."""

    records: list[tuple[int, Record]]
    position: Position
    has_more: bool
    has_restarted: bool
    """What had been read is no longer in the file, so these are its first records."""


def read_batch(path: str, position: Position) -> Batch:
    """Read the next records of a journal, without its lock, while its agent may be writing. This may raise OSError."""
    with open(path, "rb") as file:
        has_restarted = _read_position(file, position.offset) != position
        offset = 0 if has_restarted else position.offset
        file.seek(offset)
        limit = offset + _BATCH_BYTES
        found = []
        while offset < limit and (line := _read_bounded_line(file)):
            if record := parse_record(line):
                found.append((offset, record))
            offset += len(line)
        end = _read_position(file, offset)
    return Batch(records=found, position=end, has_more=offset >= limit, has_restarted=has_restarted)


def _read_bounded_line(file: BinaryIO) -> bytes:
    """Return the next line, or its next piece if it is huge and no record, or nothing if it is still being written."""
    limit = _BATCH_BYTES
    line = file.readline(limit)
    if not line.endswith(b"\n") and b'{"type":' in line:
        limit = _MAX_BATCH_LINE_BYTES
        line += file.readline(limit - len(line))
    is_unfinished = not line.endswith(b"\n") and len(line) < limit
    return b"" if is_unfinished and not parse_record(line) else line


def _read_position(file: BinaryIO, offset: int) -> Position:
    length = min(offset, _CHECKSUM_BYTES)
    return Position(offset, zlib.crc32(os.pread(file.fileno(), length, offset - length)))


def read_record_at(path: str, offset: int) -> Record | None:
    """Return the record at an offset of a journal that is not open, or None if its line is damaged."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return parse_record(file.readline())
    except OSError as error:
        raise OllieError(f"cannot read {path}: {error.strerror}") from None


def parse_record(line: bytes) -> Record | None:
    """Decode one line, or return None if it is damaged."""
    line = line.lstrip(b"\0")  # A power cut can leave NULs where a write was lost, ahead of a good record.
    try:
        try:
            record: Record = _decode_record(line)
        except msgspec.DecodeError:
            record = _decode_record(line.decode("utf-8-sig"))  # An editor may have added a byte order mark.
        if isinstance(record, ModelReplied) and not _has_valid_calls(record):
            return None
    except DECODE_ERRORS:
        return None
    return record


def _has_valid_calls(record: ModelReplied) -> bool:
    """Check a reply's tool calls, raising one of DECODE_ERRORS if any arguments are not a JSON object.

    Damage can leave a line readable, and yet make a provider refuse every later request.
    """
    calls = [block for block in record.blocks if block.role == "call"]
    for call in calls:
        _decode_arguments(call.content)
    return len(calls) == len({call.id for call in calls}) == len(record.call_ids)


def path(session: str, agent: str) -> str:
    """Return the path of an agent's journal."""
    return paths.data("sessions", session, agent + _JOURNAL_SUFFIX)


def list_journals(directory: str) -> dict[str, str]:
    """Return the paths of the journals in a session's directory, by agent id, or none if it cannot be read."""
    try:
        return find_journals(directory)
    except OSError:
        return {}


def find_journals(directory: str) -> dict[str, str]:
    """Return the paths of the journals in a session's directory, by agent id. This may raise OSError."""
    entries = sorted(os.listdir(directory))
    agents = [entry.removesuffix(_JOURNAL_SUFFIX) for entry in entries if entry.endswith(_JOURNAL_SUFFIX)]
    return {agent: f"{directory}/{agent}{_JOURNAL_SUFFIX}" for agent in agents if names.ID_PATTERN.fullmatch(agent)}


def encode_start(settings: Settings, *records: Record) -> bytes:
    """Return the first lines of a new journal: its header, its settings, and then these records."""
    return _encode_lines([JournalHeader(FORMAT), SettingsChanged(settings), *records])


def write_draft(session: str, settings: Settings, records: Iterable[Record]) -> str:
    """Write a journal that belongs to no agent yet, and return its path. It is streamed, so it may be of any length."""
    draft_path = paths.data("sessions", session, os.urandom(8).hex() + _DRAFT_SUFFIX)
    lines = (_encode_lines([record]) for record in records)
    disk.write_temp(draft_path, itertools.chain([encode_start(settings)], lines))
    return draft_path


def discard_drafts(directory: str) -> None:
    """Delete the drafts in a session's directory that never became an agent's journal."""
    for entry in os.listdir(directory):
        if entry.endswith(_DRAFT_SUFFIX):
            disk.discard_temp(f"{directory}/{entry}")


def is_idle(path: str) -> bool:
    """Return whether a journal says that its agent has nothing to do. Only its last bytes are read."""
    return _read_ending(path).endswith(_IDLE_ENDING)


def is_finished(path: str) -> bool:
    """Return whether a journal says that its agent has nothing to do, except perhaps to watch background processes."""
    return _read_ending(path).endswith((_IDLE_ENDING, _WATCHING_ENDING))


def _read_ending(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(-len(_WATCHING_ENDING), os.SEEK_END)
            return file.readall()
    except OSError:
        return b""


def read_initial_cwd(path: str) -> str:
    """Return the working directory that a journal's agent was created with, or "" if it cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.readline(_CHUNK_BYTES)  # Skip the header.
        record = parse_record(file.readline(_CHUNK_BYTES))
        if isinstance(record, SettingsChanged):
            return record.settings.cwd
    return ""


class _FormatField(msgspec.Struct):
    """The one field that every version of a stored file has."""

    format: int


def check_format(path: str, head: bytes, supported: int) -> None:
    """Raise OllieError if the JSON object `head` declares a format newer than `supported`. Damage is let through."""
    try:
        found = msgspec.json.decode(head, type=_FormatField).format
    except DECODE_ERRORS:
        return
    if found > supported:
        raise OllieError(f"{path} has format {found}, from a newer Ollie than this one; upgrade Ollie to open it")


def check_file_format(path: str) -> None:
    """Raise OllieError if a journal has a newer format than this version can read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        check_format(path, file.readline(_CHUNK_BYTES), FORMAT)
