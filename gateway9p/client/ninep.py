"""A small blocking 9P client for Ollie's own commands. It starts quickly because it imports little."""

import _socket
import os

from gateway9p import codec
from gateway9p.codec import ORDWR, OREAD, OWRITE, Stat
from protocol.errors import NotFound, OllieError
from protocol.system import paths, tool_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MSIZE = (128 << 10) + codec.IO_HEADER


class Disconnected(OllieError):
    """The service cannot be reached, or the connection to it was lost. `cause` is the message without its remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause


class NoSuchPathError(NotFound):
    """A path leads nowhere, and the service gave no detail."""


class StorageError(OllieError):
    """The service cannot write to its disk."""


class StepLimitError(OllieError):
    """A turn failed because it used all the tool rounds that its profile allows."""


_NOT_FOUND = "file not found"
_ERROR_TYPES = {_NOT_FOUND: NotFound, "cannot write ": StorageError, "the turn reached maxSteps": StepLimitError}
"""The exception type for each leading phrase that docs/tree.md fixes."""
_REPLY_ERRORS = (OllieError, NoSuchPathError, *_ERROR_TYPES.values())
"""Every type that `parse_error` returns."""


def parse_error(text: str) -> OllieError:
    """Return the exception for an error text of the service, from a 9P reply or from a turn's outcome.

    9P2000 carries no error code, so the leading phrase serves as one. Only this function reads it; all other client
    code branches on the type.
    """
    if text == _NOT_FOUND:
        return NoSuchPathError(text)
    for phrase, error_type in _ERROR_TYPES.items():
        if text.startswith(phrase):
            return error_type(text)
    return OllieError(text)


def address() -> str:
    return os.environ.get("OLLIE_ADDR") or paths.socket("9p")


def expand(path: str) -> str:
    """Fill in the two variables that say who a tool is."""
    for name in ("OLLIE_SESSION_ID", "OLLIE_UNAME"):
        for spelling in (f"${name}", f"${{{name}}}"):
            if spelling in path:
                if not os.environ.get(name):
                    raise OllieError(f"the path uses ${name}, which is not set; set it, or write the name out")
                path = path.replace(spelling, os.environ[name])
    return path


def dial(path: str) -> _socket.socket:
    if path == tool_socket.ADDRESS:
        return tool_socket.connect()
    sock = _socket.socket(_socket.AF_UNIX)
    try:
        if len(os.fsencode(path)) < 108:
            sock.connect(path)
        else:
            with open(os.open(path, os.O_PATH), "rb", buffering=0) as file:
                sock.connect(f"/proc/self/fd/{file.fileno()}")
    except OSError as error:
        sock.close()
        raise Disconnected(f"cannot reach the service at {path}: {error.strerror}", "`ollie start` starts it") from None
    return sock


class NinePClient:
    def __init__(self, path: str = "", patience: float | None = 10) -> None:
        self._socket = dial((path or address()).removeprefix("unix!"))
        self._splitter = codec.Splitter(MSIZE)
        self._fids = self._tag = 0
        self._socket.settimeout(patience)
        self.iounit: int = self.rpc(codec.VERSION, MSIZE, "9P2000")[0] - codec.IO_HEADER
        self.rpc(codec.ATTACH, 0, codec.NOFID, os.environ.get("USER", "none"), "")
        self._socket.settimeout(None)

    def send(self, kind: int, *fields: object) -> int:
        self._tag = self._tag % 0xFFFE + 1
        tag = codec.NOTAG if kind == codec.VERSION else self._tag
        try:
            self._socket.sendall(codec.encode(kind, tag, *fields))
        except OSError as error:
            raise self._lost(error.strerror or "no answer") from None
        return tag

    def receive(self, tag: int) -> "tuple[Any, ...]":
        """The reply to one request. Replies to any that were abandoned are dropped."""
        try:
            while not (frame := self._splitter.next()) or frame.tag != tag:
                if not frame:
                    if not (data := self._socket.recv(MSIZE)):
                        raise self._lost("it hung up")
                    self._splitter.feed(data)
            fields = codec.decode(frame.kind, frame.body)
        except OSError as error:
            raise self._lost(error.strerror or "no answer") from None
        except codec.Malformed as error:
            raise self._lost(f"it does not speak 9P: {error}") from None
        if frame.kind == codec.RERROR:
            raise parse_error(fields[0])
        return fields

    def rpc(self, kind: int, *fields: object) -> "tuple[Any, ...]":
        return self.receive(self.send(kind, *fields))

    def _lost(self, cause: str) -> Disconnected:
        return Disconnected(f"lost the connection to the service ({cause})", "`ollie status` says whether it is up")

    def walk(self, path: str) -> int:
        names = [name for name in path.split("/") if name not in ("", ".")]
        if len(names) > codec.MAX_WALK or len(path) > 4096:
            raise NoSuchPathError(_NOT_FOUND)
        self._fids += 1
        reached = len(self.rpc(codec.WALK, 0, self._fids, names)[0])
        if reached < len(names):
            # A walk says why it failed only at its first name, so go that far and try again.
            with File(self, self.walk("/".join(names[:reached]))) as parent:
                self.rpc(codec.WALK, parent.fid, parent.fid, [names[reached]])
            raise NoSuchPathError(_NOT_FOUND)
        return self._fids

    def open(self, path: str, mode: int = OREAD) -> "File":
        file = File(self, self.walk(path))
        try:
            file.is_directory = bool(self.rpc(codec.OPEN, file.fid, mode)[0].type & codec.QTDIR)
        except OllieError:
            file.close()
            raise
        return file

    def read(self, path: str) -> str:
        with self.open(path) as file:
            return b"".join(file.chunks()).decode("utf-8", "replace")

    def write(self, path: str, text: str) -> None:
        with self.open(path, OWRITE) as file:
            file.write(text.encode("utf-8", "replace"))

    def rdwr(self, path: str, text: str) -> str:
        with self.open(path, ORDWR) as file:
            file.write(text.encode("utf-8", "replace"))
            return b"".join(file.chunks()).decode("utf-8", "replace")

    def stat(self, path: str) -> Stat:
        with File(self, self.walk(path)) as file:
            stat: Stat = self.rpc(codec.STAT, file.fid)[0]
            return stat

    def entries(self, path: str) -> list[Stat]:
        with self.open(path) as file:
            return codec.decode_entries(b"".join(file.chunks()))

    def rename(self, path: str, name: str) -> None:
        with File(self, self.walk(path)) as file:
            self.rpc(codec.WSTAT, file.fid, codec.KEEP._replace(name=name))

    def remove(self, path: str) -> None:
        self.rpc(codec.REMOVE, self.walk(path))

    def interrupt(self) -> None:
        """Makes a request fail that another thread is waiting for, as closing would not."""
        self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class File:
    def __init__(self, client: NinePClient, fid: int) -> None:
        self._client, self.fid = client, fid
        self._read_at = self._write_at = 0
        self.is_directory = False

    def __enter__(self) -> "File":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # A clunk commits what was written, so none follows an interruption. A refused write commits nothing.
        if failure is None:
            self.close()
        elif failure in _REPLY_ERRORS:
            self._client.send(codec.CLUNK, self.fid)

    def close(self) -> None:
        self._client.rpc(codec.CLUNK, self.fid)

    def write(self, data: bytes) -> None:
        size = self._client.iounit
        for start in range(0, len(data) or 1, size):
            self._write_at += self._client.rpc(codec.WRITE, self.fid, self._write_at, data[start : start + size])[0]

    def chunks(self) -> "Iterator[bytes]":
        while data := self._client.rpc(codec.READ, self.fid, self._read_at, self._client.iounit)[0]:
            self._read_at += len(data)
            yield data

    def lines(self) -> "Iterator[bytes]":
        parts: list[bytes] = []
        for chunk in self.chunks():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join([*parts, end])
                parts.clear()
            parts.append(rest)
        if last := b"".join(parts):
            yield last


def answering() -> NinePClient | None:
    try:
        return NinePClient()
    except Disconnected:
        return None
