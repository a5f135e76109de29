"""Collects any amount of a tool's output in constant memory, and limits how much of it the model sees."""

import asyncio
import contextlib
import fcntl
import os
import re
from collections.abc import Callable

from protocol.messages.toolhost import OutputTail
from protocol.text import decode_utf8, strip_ansi
from toolhost import screen
from toolhost.launcher.syscalls import OwnedFd

MAX_RESULT_BYTES = 32 << 10
MAX_SPILL_BYTES = 16 << 20
MAX_SPILL_FILES = 32
_KEPT_BYTES = 128 << 10
"""How much of each end is kept in memory. It is more than a result shows, because terminal sequences are dropped."""
_MAX_NOTES_BYTES = MAX_RESULT_BYTES // 4
_SPILL_PREFIX = "ollie-output-"
MAX_TAIL_BYTES = 4 << 10
_TAIL_LINES = 20

_DEFAULT_PIPE_BYTES = 64 << 10
_ENLARGED_PIPE_BYTES = 256 << 10
_MAX_PIPE_BYTES = 1 << 20
"""The most that an unprivileged tool can make a pipe hold."""

_CARRIAGE_RETURNS_IN_LINE = r"(?<=[^\r\n])\r++(?=[^\n])"


class OutputPipe:
    """A pipe whose data goes to a callback as it arrives. The process gets `write_end`."""

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._on_output = on_output
        self._read_size = _DEFAULT_PIPE_BYTES
        self._loop = asyncio.get_running_loop()
        self._read_end, self.write_end = map(OwnedFd, os.pipe())
        os.set_blocking(self._read_end.fd, False)
        self._loop.add_reader(self._read_end.fd, self._read)

    def close(self) -> None:
        """Read what the pipe holds now, and stop. Waiting for EOF could hang on a writer that escaped the execution."""
        self._loop.remove_reader(self._read_end.fd)
        self._read_size = _MAX_PIPE_BYTES
        self._read()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._read_end.fd, self._read_size)
            self._on_output(data)
            if len(data) == _DEFAULT_PIPE_BYTES == self._read_size:  # The pipe was full, so enlarge it, once.
                self._read_size = _ENLARGED_PIPE_BYTES
                with contextlib.suppress(OSError):
                    fcntl.fcntl(self._read_end.fd, fcntl.F_SETPIPE_SZ, self._read_size)


class OutputBuffer:
    """Keeps the head and the tail of some output in memory, and copies long output to a spill file in `tmp`."""

    def __init__(self, tmp: str, from_terminal: bool = False) -> None:
        self._tmp = tmp
        self._clean = _render_screen if from_terminal else _sanitize
        self._head = b""
        self._tail = b""
        self._size = 0
        self._spill_file: OwnedFd | None = None
        self._spill_path = ""
        self._spilled_size = 0

    def append(self, data: bytes) -> None:
        """Add the next piece of output."""
        previous_size = self._size
        self._size += len(data)
        if previous_size <= _KEPT_BYTES < self._size:
            self._start_spilling()
        if self._spilled_size == previous_size:  # After one short write, any more would leave a gap in the file.
            self._spill(data)

        head_room = _KEPT_BYTES - len(self._head)
        self._head += data[:head_room]
        overflow_size = len(data) - head_room
        if overflow_size >= _KEPT_BYTES:
            self._tail = data[-_KEPT_BYTES:]
        elif overflow_size > 0:
            self._tail = (self._tail + data[head_room:])[-_KEPT_BYTES:]

    @property
    def size(self) -> int:
        """How many bytes have been added."""
        return self._size

    def starts_with(self, prefix: bytes) -> bool:
        """Return whether the output starts with `prefix`, after any white space."""
        return self._head.lstrip().startswith(prefix)

    def tail(self) -> OutputTail:
        """Return the last lines so far."""
        return render_tail(self._head[-MAX_TAIL_BYTES:] + self._tail[-MAX_TAIL_BYTES:], self._size)

    def read_all(self) -> bytes | None:
        """Return the whole output, or None if some of it was not kept."""
        if self._is_all_in_memory():
            return self._head + self._tail
        if self._spill_file and self._spilled_size == self._size:
            return os.pread(self._spill_file.fd, self._size, 0)
        return None

    def render(self, notes: str = "") -> str:
        """Return the output and then the notes, in at most MAX_RESULT_BYTES of UTF-8. Long output loses its middle."""
        if b"\0" in self._head:
            notes = f"[binary output of {self._size:,} bytes, shown without its control bytes]\n{notes}".strip()
        footer = _sanitize(notes.encode("utf-8", "replace"))[:_MAX_NOTES_BYTES]
        room = MAX_RESULT_BYTES
        if footer:
            room -= len(footer) + len(b"\n")

        if self._is_all_in_memory():
            body = self._clean(self._head + self._tail)
            if len(body) > room:
                body = self._join_ends(body, body, room)
        else:
            body = self._join_ends(self._clean(self._head), self._clean(self._tail), room)

        if footer and body and not body.endswith(b"\n"):
            body += b"\n"
        return (body + footer).decode("utf-8", "ignore")  # The only invalid bytes are of a character cut in two.

    def _is_all_in_memory(self) -> bool:
        return self._size == len(self._head) + len(self._tail)

    def _join_ends(self, head: bytes, tail: bytes, room: int) -> bytes:
        """Return the start of `head` and the end of `tail` in `room` bytes, with a note about the cut between them."""
        if self._size <= _KEPT_BYTES and not self._spill_file:  # It fitted in memory, but does not fit in a result.
            self._start_spilling()
        note = _sanitize(f"\n[... {self._describe_cut()} ...]\n".encode("utf-8", "replace"))
        half = (room - len(note)) // 2
        return _keep_start(head, half) + note + _keep_end(tail, half)

    def _describe_cut(self) -> str:
        summary = f"output cut: it has {self._size:,} bytes, and only its start and end are shown"
        if not self._spilled_size:
            return f"{summary}. Run it again with less output, or send it to a file"
        kept = "All of it is" if self._spilled_size == self._size else f"The first {self._spilled_size:,} bytes are"
        return f"{summary}. {kept} in {self._spill_path}; search that, or read it in parts"

    def _start_spilling(self) -> None:
        """Create the spill file with the output so far, and delete the session's oldest ones."""
        # Tools write this directory too. O_EXCL follows no link, and the name cannot be guessed.
        self._spill_path = f"{self._tmp}/{_SPILL_PREFIX}{os.urandom(4).hex()}.txt"
        with contextlib.suppress(OSError):  # Without the file, the result suggests another way to get the rest.
            self._spill_file = OwnedFd(os.open(self._spill_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            self._spill(self._head)
            spill_files = [entry for entry in os.scandir(self._tmp) if entry.name.startswith(_SPILL_PREFIX)]
            spill_files.sort(key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
            for entry in spill_files[:-MAX_SPILL_FILES]:
                os.unlink(entry.path)

    def _spill(self, data: bytes) -> None:
        room = MAX_SPILL_BYTES - self._spilled_size
        if self._spill_file and room > 0:
            with contextlib.suppress(OSError):  # A full disk costs the rest of the copy, and nothing more.
                self._spilled_size += os.write(self._spill_file.fd, data[:room])


def render_tail(end: bytes | bytearray, size: int) -> OutputTail:
    """Return the last lines of an output of `size` bytes that ends with `end`. A progress bar shows its last state."""
    data, _ = screen.split_unfinished(bytes(end[-MAX_TAIL_BYTES:]))
    if size > MAX_TAIL_BYTES:  # The cut may have fallen inside a sequence or a character.
        line_break = re.search(rb"[\r\n](?=[^\r\n])", data)
        data = data[line_break.end() :] if line_break else data
    lines = screen.render(decode_utf8(data)).rstrip().split("\n")
    return OutputTail("\n".join(lines[-_TAIL_LINES:])[-MAX_TAIL_BYTES:], size)


def _sanitize(data: bytes) -> bytes:
    """Return valid UTF-8 without terminal sequences or control characters."""
    text = decode_utf8(data)
    if "\r" in text:
        # A progress line is rewritten after a lone CR. Just dropping the CR would run its numbers together.
        text = re.sub(_CARRIAGE_RETURNS_IN_LINE, "\n", text)
    return strip_ansi(text).encode()


def _render_screen(data: bytes) -> bytes:
    return screen.render(decode_utf8(data)).encode()


def _keep_start(text: bytes, size: int) -> bytes:
    """Return at most the first `size` bytes, ending at a line break if there is one in the last quarter."""
    line_end = text.rfind(b"\n", size * 3 // 4, size)
    return text[:line_end] if line_end > 0 else text[:size]


def _keep_end(text: bytes, size: int) -> bytes:
    """Return at most the last `size` bytes, starting after a line break if there is one in the first quarter."""
    if len(text) <= size:
        return text
    end = text[-size:]
    line_start = end.find(b"\n", 0, size // 4) + 1
    return end[line_start:]
