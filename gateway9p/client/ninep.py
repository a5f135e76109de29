"""A small blocking 9P client, and the exception types of the service's errors.

Every command loads this module, so it imports little: `_socket`, for one, is much quicker to load than `socket`.
"""

import _socket
import os
import struct

from gateway9p import codec
from gateway9p.codec import ORDWR, OREAD, OWRITE, Stat
from protocol.errors import NotFound, OllieError
from protocol.system import paths, tool_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MSIZE = (128 << 10) + codec.IO_HEADER
"""The largest message that this client sends or accepts."""
_ROOT_FID = 0
_MAX_TAG = codec.NOTAG - 1
_MAX_PATH_LENGTH = 4096
_SUN_PATH_BYTES = 108
"""The size of the path in a Unix socket's address, with its final NUL."""
POLL_SECONDS = 2
"""How often a client that waits for a reply looks at the state of the service."""


class DisconnectedError(OllieError):
    """The service cannot be reached, or the connection to it was lost. `cause` is the message without its remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause


class NotAnsweringError(DisconnectedError):
    """The service took the connection, and did not answer in time."""


class SuspendedError(OllieError):
    """The service is stopped by a signal, with no process left to replace it. Connecting again would not help."""


class NoSuchPathError(NotFound):
    """A path leads nowhere, and the service gave no detail."""


class StorageError(OllieError):
    """The service cannot write to its disk."""


class StepLimitError(OllieError):
    """A turn failed because it used all the tool rounds that its profile allows."""


class OutputLimitError(OllieError):
    """The model's answer did not fit in its output limit."""


_NOT_FOUND = "file not found"
_ERROR_TYPES = {
    _NOT_FOUND: NotFound,
    "cannot write ": StorageError,
    "the turn reached maxSteps": StepLimitError,
    "the answer was cut off": OutputLimitError,
}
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


class NinePClient:
    """One connection to the file tree. It makes one request at a time, so each thread needs its own.

    `address` is the socket's path, by default `default_address()`. `timeout` limits only the handshake, since a read
    of a stream may wait for any length of time; a `StallWatch` sees to it that no wait is for a frozen service. Paths
    are relative to the root of the tree. Every method raises `DisconnectedError` if the connection is lost, and what
    `parse_error` returns if the service refuses the request.
    """

    def __init__(self, address: str = "", timeout: float | None = 10) -> None:
        self._path = (address or default_address()).removeprefix("unix!")
        self._socket = _connect_socket(self._path)
        # Not `settimeout`, which adds a system call to every send and receive.
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVTIMEO, struct.pack("ll", POLL_SECONDS, 0))
        self._splitter = codec.FrameSplitter(MSIZE)
        self._last_fid = _ROOT_FID
        self._last_tag = 0

        self.timeout = timeout
        """How many seconds a reply may take, or None for any number."""
        msize, _ = self.rpc(codec.VERSION, MSIZE, "9P2000")
        self.iounit: int = msize - codec.IO_HEADER
        """The most bytes that one read or write carries."""
        self.rpc(codec.ATTACH, _ROOT_FID, codec.NOFID, os.environ.get("USER", "none"), "")
        self.timeout = None

    def read(self, path: str) -> str:
        """Return the whole text of a file."""
        with self.open(path) as file:
            return file.read_all().decode("utf-8", "replace")

    def write(self, path: str, text: str) -> None:
        """Write text to a file, and return when the service has committed it."""
        with self.open(path, OWRITE) as file:
            file.write(text.encode("utf-8", "replace"))

    def rdwr(self, path: str, text: str) -> str:
        """Write a request to a file, and return the whole answer."""
        with self.open(path, ORDWR) as file:
            file.write(text.encode("utf-8", "replace"))
            return file.read_all().decode("utf-8", "replace")

    def open(self, path: str, mode: int = OREAD) -> "NinePFile":
        """Open a file with one of the codec's modes, for example to follow a stream."""
        file = NinePFile(self, self.walk(path))
        try:
            qid, _ = self.rpc(codec.OPEN, file.fid, mode)
        except OllieError as error:
            if type(error) in _REPLY_ERRORS:  # Otherwise there was no reply, and there would be none to a clunk.
                file.close()
            raise
        file.is_directory = bool(qid.type & codec.QTDIR)
        return file

    def stat(self, path: str) -> Stat:
        """Return the metadata of a file or a directory."""
        with NinePFile(self, self.walk(path)) as file:
            stat: Stat = self.rpc(codec.STAT, file.fid)[0]
            return stat

    def entries(self, path: str) -> list[Stat]:
        """List a directory."""
        with self.open(path) as file:
            return codec.decode_entries(file.read_all())

    def rename(self, path: str, name: str) -> None:
        """Give a session or an agent a new name."""
        with NinePFile(self, self.walk(path)) as file:
            self.rpc(codec.WSTAT, file.fid, codec.UNCHANGED_STAT._replace(name=name))

    def remove(self, path: str) -> None:
        """Delete a session or an agent."""
        self.rpc(codec.REMOVE, self.walk(path))

    def interrupt(self) -> None:
        """Fail the request that another thread is waiting for. Closing the socket would not wake that thread."""
        self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        """Disconnect. The service discards any write that was not committed."""
        self._socket.close()

    def walk(self, path: str) -> int:
        """Return a new fid for a path, without opening it."""
        names = [name for name in path.split("/") if name not in ("", ".")]
        if len(names) > codec.MAX_WALK or len(path) > _MAX_PATH_LENGTH:
            raise NoSuchPathError(_NOT_FOUND)

        self._last_fid += 1
        (qids,) = self.rpc(codec.WALK, _ROOT_FID, self._last_fid, names)
        reached = len(qids)
        if reached < len(names):
            # A walk says why it failed only if that is at its first name, so walk that far and take the next step.
            with NinePFile(self, self.walk("/".join(names[:reached]))) as parent:
                self.rpc(codec.WALK, parent.fid, parent.fid, [names[reached]])
            raise NoSuchPathError(_NOT_FOUND)
        return self._last_fid

    def rpc(self, kind: int, *fields: object) -> "tuple[Any, ...]":
        """Send a 9P request, and return the fields of its reply."""
        return self.receive(self.send(kind, *fields))

    def send(self, kind: int, *fields: object) -> int:
        """Send a 9P request without waiting for its reply, and return its tag."""
        self._last_tag = self._last_tag % _MAX_TAG + 1
        tag = codec.NOTAG if kind == codec.VERSION else self._last_tag
        try:
            self._socket.sendall(codec.encode(kind, tag, *fields))
        except OSError as error:
            raise _connection_lost(error.strerror or "no answer") from None
        return tag

    def receive(self, tag: int) -> "tuple[Any, ...]":
        """Return the fields of the reply with this tag. Replies to abandoned requests are dropped."""
        try:
            frame = self._read_frame()
            while frame.tag != tag:
                frame = self._read_frame()
            fields = codec.decode(frame.kind, frame.body)
        except OSError as error:
            raise _connection_lost(error.strerror or "no answer") from None
        except codec.MalformedMessageError as error:
            raise _connection_lost(f"it does not speak 9P: {error}") from None
        if frame.kind == codec.RERROR:
            raise parse_error(fields[0])
        return fields

    def _read_frame(self) -> codec.Frame:
        while not (frame := self._splitter.next_frame()):
            try:
                data = self._socket.recv(MSIZE)
            except BlockingIOError:
                data = self._receive_late()
            if not data:
                raise _connection_lost("it hung up")
            self._splitter.feed(data)
        return frame

    def _receive_late(self) -> bytes:
        """Go on waiting for data that is slow to come, for as long as the service can be expected to send it."""
        from gateway9p.client.stall import StallWatch

        watch = StallWatch(self._path)
        waited = POLL_SECONDS  # Counted, not measured, so that time in which this process was suspended is left out.
        while self.timeout is None or waited < self.timeout:
            if watch.should_give_up(POLL_SECONDS):
                raise SuspendedError(f"the service does not answer; {watch.advise()}")
            try:
                return self._socket.recv(MSIZE)
            except BlockingIOError:
                waited += POLL_SECONDS
        raise NotAnsweringError(f"the service has not answered for {waited} s", watch.advise())


class NinePFile:
    """A fid on a connection, with its read and write offsets. As a context manager, it closes itself."""

    def __init__(self, client: NinePClient, fid: int) -> None:
        self.fid = fid
        self.is_directory = False
        self._client = client
        self._read_offset = 0
        self._write_offset = 0

    def __enter__(self) -> "NinePFile":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # A clunk commits what was written, so none may follow an interruption. After the service has refused a
        # write, the fid commits nothing, and a clunk only frees it.
        if error_type is None:
            self.close()
        elif error_type in _REPLY_ERRORS:
            self._client.send(codec.CLUNK, self.fid)

    def close(self) -> None:
        """Commit what was written, and free the fid."""
        self._client.rpc(codec.CLUNK, self.fid)

    def write(self, data: bytes) -> None:
        """Write all of `data`. Empty data is sent too, because that is how a file is emptied."""
        size = self._client.iounit
        for start in range(0, len(data) or 1, size):
            (count,) = self._client.rpc(codec.WRITE, self.fid, self._write_offset, data[start : start + size])
            self._write_offset += count

    def read_all(self) -> bytes:
        """Read to the end of the file."""
        return b"".join(self.chunks())

    def chunks(self) -> "Iterator[bytes]":
        """Yield the data of each read as it arrives, until the end of the file."""
        while data := self._client.rpc(codec.READ, self.fid, self._read_offset, self._client.iounit)[0]:
            self._read_offset += len(data)
            yield data

    def lines(self) -> "Iterator[bytes]":
        """Yield each line, without its newline, as soon as it is complete."""
        pending: list[bytes] = []
        for chunk in self.chunks():
            *line_ends, rest = chunk.split(b"\n")
            for line_end in line_ends:
                yield b"".join([*pending, line_end])
                pending.clear()
            pending.append(rest)
        if last_line := b"".join(pending):
            yield last_line


def default_address() -> str:
    """Return $OLLIE_ADDR, or else the socket of this user's own service."""
    return os.environ.get("OLLIE_ADDR") or paths.socket("9p")


def try_connect() -> NinePClient | None:
    """Return a connection to the service, or None if it is down. This never starts it."""
    try:
        return NinePClient()
    except DisconnectedError:
        return None


def expand_path(path: str) -> str:
    """Substitute $OLLIE_SESSION_ID and $OLLIE_UNAME, the variables that tell a tool its session and its agent."""
    for name in ("OLLIE_SESSION_ID", "OLLIE_UNAME"):
        for spelling in (f"${name}", f"${{{name}}}"):
            if spelling in path:
                if not os.environ.get(name):
                    raise OllieError(f"the path uses ${name}, which is not set; set it, or write the name out")
                path = path.replace(spelling, os.environ[name])
    return path


def _connect_socket(path: str) -> _socket.socket:
    if path == tool_socket.ADDRESS:
        return tool_socket.connect()
    sock = _socket.socket(_socket.AF_UNIX)
    try:
        if len(os.fsencode(path)) < _SUN_PATH_BYTES:
            sock.connect(path)
        else:
            # The path does not fit in a socket address, so reach it through a descriptor.
            with open(os.open(path, os.O_PATH), "rb", buffering=0) as file:
                sock.connect(f"/proc/self/fd/{file.fileno()}")
    except OSError as error:
        sock.close()
        raise DisconnectedError(
            f"cannot reach the service at {path}: {error.strerror}", "`ollie start` starts it"
        ) from None
    return sock


def _connection_lost(cause: str) -> DisconnectedError:
    return DisconnectedError(f"lost the connection to the service ({cause})", "`ollie status` says whether it is up")
