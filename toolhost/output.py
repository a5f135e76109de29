"""Takes any amount of a tool's output in constant memory, and bounds what the model sees of it."""

import asyncio
import base64
import contextlib
import fcntl
import os
import re
import signal
from collections.abc import Callable
from typing import Any

import msgspec

from protocol import images
from protocol.images import ImageData
from protocol.text import decode_utf8, strip_ansi
from toolhost.launcher.syscalls import Handle

SHOWN_BYTES = 32 << 10
SPILL_BYTES = 16 << 20
SPILL_FILES = 32
_HELD_BYTES = 128 << 10
"""Of each end. More than is shown, because terminal sequences are still to be dropped."""
_READ_BYTES = 1 << 16
_FLOOD_PIPE_BYTES = 1 << 20
_SPILL_PREFIX = "ollie-output-"


class Pipe:
    """A pipe whose data goes to a callback as it arrives. Hand `inlet` to the process."""

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take, self._size = take, _READ_BYTES
        self._loop = asyncio.get_running_loop()
        self._outlet, self.inlet = map(Handle, os.pipe())
        os.set_blocking(self._outlet.fd, False)
        self._loop.add_reader(self._outlet.fd, self._read)

    def close(self) -> None:
        """Take what the pipe holds now, without waiting for a writer that may have got away."""
        self._loop.remove_reader(self._outlet.fd)
        self._size = _FLOOD_PIPE_BYTES
        self._read()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._outlet.fd, self._size)
            self._take(data)
            if len(data) == _READ_BYTES == self._size:
                self._size *= 4
                with contextlib.suppress(OSError):
                    fcntl.fcntl(self._outlet.fd, fcntl.F_SETPIPE_SZ, self._size)


class Output:
    def __init__(self, tmp: str) -> None:
        self._tmp = tmp
        self._head = self._tail = b""
        self._size = self._spilled = 0
        self._spill: Handle | None = None
        self._spill_path = ""

    def take(self, data: bytes) -> None:
        before, room = self._size, _HELD_BYTES - len(self._head)
        self._size += len(data)
        if before <= _HELD_BYTES < self._size:
            self._begin_spill()
        if self._spilled == before:
            self._write(data)
        self._head += data[:room]
        if len(data) > room:
            self._tail = (self._tail + data[room:] if len(data) - room < _HELD_BYTES else data)[-_HELD_BYTES:]

    def whole(self, opening: bytes) -> bytes | None:
        """All of the output, if it starts so and none of it is lost."""
        if not self._head.lstrip().startswith(opening):
            return None
        if self._size == len(self._head) + len(self._tail):
            return self._head + self._tail
        return os.pread(self._spill.fd, self._size, 0) if self._spill and self._spilled == self._size else None

    def text(self, notes: str = "") -> str:
        """The output and then the notes, in at most SHOWN_BYTES of UTF-8."""
        if b"\0" in self._head:
            notes = f"[binary output of {self._size:,} bytes, shown without its control bytes]\n{notes}".strip()
        complete = self._size == len(self._head) + len(self._tail)
        head = _clean(self._head + self._tail if complete else self._head)
        ending = _clean(notes.encode("utf-8", "replace"))[: SHOWN_BYTES // 4]
        room = SHOWN_BYTES - len(ending) - bool(ending)
        if not complete or len(head) > room:
            gap = _clean(f"\n[... {self._cut()} ...]\n".encode("utf-8", "replace"))
            half = (room - len(gap)) // 2
            head = _front(head, half) + gap + _back(head if complete else _clean(self._tail), half)
        if ending and head and not head.endswith(b"\n"):
            head += b"\n"
        return (head + ending).decode("utf-8", "ignore")  # Only a character that was cut in two is ignored.

    def _cut(self) -> str:
        if self._size <= _HELD_BYTES and not self._spill:
            self._begin_spill()
        said = f"output cut: it has {self._size:,} bytes, and only its start and end are shown"
        if not self._spilled:
            return f"{said}. Run it again with less output, or send it to a file"
        kept = "All of it is" if self._spilled == self._size else f"The first {self._spilled:,} bytes are"
        return f"{said}. {kept} in {self._spill_path}; search that, or read it in parts"

    def _begin_spill(self) -> None:
        # Tools write this directory too. O_EXCL follows no link, and the name cannot be guessed.
        self._spill_path = f"{self._tmp}/{_SPILL_PREFIX}{os.urandom(4).hex()}.txt"
        with contextlib.suppress(OSError):
            self._spill = Handle(os.open(self._spill_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            self._write(self._head)
            spills = [entry for entry in os.scandir(self._tmp) if entry.name.startswith(_SPILL_PREFIX)]
            spills.sort(key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
            for entry in spills[:-SPILL_FILES]:
                os.unlink(entry.path)

    def _write(self, data: bytes) -> None:
        if self._spill and self._spilled < SPILL_BYTES:
            with contextlib.suppress(OSError):  # A full disk costs the rest of the copy, and nothing more.
                self._spilled += os.write(self._spill.fd, data[: SPILL_BYTES - self._spilled])


def _clean(data: bytes) -> bytes:
    # A progress line is rewritten after a lone CR. Just dropping that would run its numbers together.
    text = decode_utf8(data)
    return strip_ansi(re.sub(r"(?<=[^\r\n])\r++(?=[^\n])", "\n", text) if "\r" in text else text).encode()


def _front(text: bytes, size: int) -> bytes:
    """Up to a line's end, if one is near."""
    end = text.rfind(b"\n", size * 3 // 4, size)
    return text[: end if end > 0 else size]


def _back(text: bytes, size: int) -> bytes:
    part = text[-size:]
    return part[part.find(b"\n", 0, size // 4) + 1 :] if len(text) > size else part


# Turns what a tool printed, and how it ended, into a result for the model.


_DENIED = r"Permission denied|Read-only file system|Operation not permitted|Device or resource busy"
_DENIAL = re.compile(rf"{_DENIED}|\bE(?:ACCES|ROFS|PERM)\b|out of pty devices", re.IGNORECASE)
# Output that merely mentions the words, as source code does, is no denial.
_DENIAL_IN_PASSING = re.compile(rf": (?:{_DENIED})$", re.MULTILINE)
# The file tree gives a tool its agent's rights, and leaving the sandbox would not change them.
_BY_THE_TREE = re.compile(r"^ollie-9p: .*", re.MULTILINE)
_OFFLINE = re.compile(r"resolve host|name resolution|Couldn't connect|EAI_AGAIN|ENOTFOUND|dns error", re.IGNORECASE)


class _Envelope(msgspec.Struct, rename="camel"):
    content: list[dict[str, Any]]
    is_error: bool = False


def unwrap(output: Output, tmp: str) -> tuple[Output, bool, list[ImageData]]:
    """The text of `{"content": [blocks], "isError": ...}`, that flag, and its pictures. Other output stays."""
    whole = output.whole(b"{")
    try:
        fields = msgspec.json.decode(decode_utf8(whole)) if whole else {}
        # Many a document or API reply has `content` among other keys, and must be shown as it is.
        envelope = msgspec.convert(fields, _Envelope) if "isError" in fields or len(fields) == 1 else None
    except (msgspec.DecodeError, RecursionError):
        envelope = None
    if not envelope or not all(isinstance(block.get("type"), str) for block in envelope.content):
        return output, False, []
    texts, found = [], list[ImageData]()
    for block in envelope.content:
        if isinstance(block.get("text"), str):
            texts.append(block["text"])
        elif block["type"] == "image" and len(found) < images.MAX_IMAGES:
            data = _decoded(block.get("data"))
            if fault := images.rejection_reason(data):
                texts.append(f"[a picture is not shown: {fault}]")
            else:
                found.append((images.media_type(data) or "", data))
        else:
            texts.append(f"[{block['type']} content is not shown]")
    inner = Output(tmp)
    inner.take(("\n".join(texts) or "[a picture]" * bool(found)).encode())
    return inner, envelope.is_error, found


def _decoded(data: object) -> bytes:
    try:
        return base64.b64decode(data) if isinstance(data, str) else b""
    except ValueError:
        return b""


def ending(status: int) -> str:
    if status >= 0:
        return f"[exit code {status}]" if status else ""
    return f"[killed by signal {-status}: {signal.strsignal(-status)}]"


def denial(text: str, failed: bool, read_only: bool, online: bool) -> str:
    """A note for output that looks as if the sandbox stood in the way."""
    text = _BY_THE_TREE.sub("", text)
    if not (_DENIAL if failed else _DENIAL_IN_PASSING).search(text) and (online or not _OFFLINE.search(text)):
        return ""
    writes = "only $TMPDIR, as this agent is read-only" if read_only else "the working directory and $TMPDIR"
    way_out = "" if read_only else ", or repeat the call with `bypass` set, which asks the user"
    return (
        f"[That was probably the sandbox. Tools can write {writes}. /tmp, the rest of the home directory and "
        f"other programs' sockets {'' if online else 'and most or all of the network '}are closed, and git's "
        f"hooks and config are read-only. Work within that{way_out}; do not try to get around it. "
        "The user can allow more in sandbox.yaml.]"
    )


def evicted(paths: list[str]) -> str:
    if not paths:
        return ""
    return f"[The sandbox renamed {', '.join(paths)}: tools may not add what makes git run code.]"
