"""Open files: when a write takes effect, and what an offset means, for each kind of node.

To commit is to hand the bytes written so far to the node, as one text. The work behind a read runs in a detached
task, so that it goes on when the read is flushed, and the next read gets its result.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from gateway9p.tree.common import start_detached, wait_detached
from gateway9p.tree.nodes import (
    MAX_WRITE_BYTES,
    Chunks,
    CtlFile,
    InputFile,
    PlainFile,
    RdwrFile,
    RequestContext,
    StreamFile,
)
from protocol.errors import OllieError

_REWIND_BYTES = 256 << 10
"""How far a reader may seek back in a stream."""
_MAX_ANSWER_CHARACTERS = 1 << 20
"""How much a ctl file keeps of earlier answers that nobody has read."""
_POISONED = "invalid request: a write failed, so the rest was not taken; open the file again"


def decode_written(data: bytes | bytearray, verbatim: bool = False) -> str:
    """Decode what a client wrote, dropping a leading BOM unless `verbatim`. Invalid bytes become U+FFFD.

    Every text that reaches the tree is decoded here, so no parser behind it has to know about BOMs.
    """
    return data.decode("utf-8" if verbatim else "utf-8-sig", "replace")


class ReadBuffer:
    """Serves a text, or a stream of chunks, by offset.

    It fetches a chunk only when a read needs one, so a reader that stalls costs nothing.
    """

    def __init__(self, source: asyncio.Task[str | Chunks], start: int) -> None:
        """Serve the result of `source`, with its first byte at the offset `start`."""
        self._source = source
        self.start = start
        """The offset of the first byte that is still buffered."""
        self._data = bytearray()
        self._chunks: Chunks | None = None
        self._fetch_task: asyncio.Task[None] | None = None
        self._ended = False

    @property
    def size(self) -> int:
        """The number of bytes that are buffered."""
        return len(self._data)

    async def read(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes, waiting until there is at least one or the source has ended."""
        if offset < self.start:
            raise OllieError("invalid offset: that part has been read and let go; open the file again")
        while True:
            if self._chunks:
                self._discard_before(offset - _REWIND_BYTES)
            index = offset - self.start
            if self._ended or not count or index < len(self._data):
                return bytes(self._data[index : index + count])

            # A fetch that has failed is kept, so that every later read gets its error too.
            if not self._fetch_task or (self._fetch_task.done() and not self._fetch_task.exception()):
                self._fetch_task = start_detached(self._fetch())
            await wait_detached(self._fetch_task)

    def close(self) -> None:
        """Stop waiting for the next chunk. The source's task runs on, because it may be a commit."""
        if self._fetch_task:
            self._fetch_task.cancel()

    async def _fetch(self) -> None:
        """Add the whole text, or the next chunk, to the buffer."""
        if not self._chunks:
            content = await wait_detached(self._source)
            if isinstance(content, str):
                self._data = bytearray(content.encode())
                self._ended = True
                return
            self._chunks = content

        chunk = await anext(self._chunks, None)
        if chunk is None:
            self._ended = True
        else:
            self._data += chunk

    def _discard_before(self, offset: int) -> None:
        count = min(offset - self.start, len(self._data))
        if count > 0:
            del self._data[:count]
            self.start += count


class FileHandle:
    """The base of every open file. Writes are appended in the order that they arrive, whatever their offsets."""

    def __init__(self, context: RequestContext, max_bytes: int = MAX_WRITE_BYTES) -> None:
        self._context = context
        self._max_bytes = max_bytes
        self.uncommitted: bytearray | None = None
        """What was written since the last commit. None is no write at all; an empty write commits an empty text."""
        self.closed = False
        self._poisoned = False
        self._buffer: ReadBuffer | None = None

    @property
    def buffered_bytes(self) -> int:
        """The number of bytes that are kept in memory for the reader."""
        return self._buffer.size if self._buffer else 0

    async def read(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes, or none at the end of the file."""
        raise NotImplementedError

    async def write(self, offset: int, data: bytes) -> None:
        """Add `data` to what the next commit takes."""
        if self._poisoned:
            raise OllieError(_POISONED)
        if self.uncommitted is None:
            self.uncommitted = bytearray()
        if len(self.uncommitted) + len(data) > self._max_bytes:
            self.poison()
            raise OllieError(f"Argument list too long: this file takes at most {self._max_bytes >> 20} MiB; send less")
        self.uncommitted += data

    def poison(self) -> None:
        """Record that a write failed. A text with a piece missing must not be committed, so refuse all later writes."""
        self._poisoned = True
        self.uncommitted = None

    async def clunk(self) -> None:
        """Commit what is left."""

    def close(self) -> None:
        """Discard what is left."""
        self._close_buffer()
        self.closed = True
        self.uncommitted = None

    def _take_text(self, verbatim: bool = False) -> str | None:
        """Remove the uncommitted bytes and return them as text, or return None if nothing was written."""
        data = self.uncommitted
        self.uncommitted = None
        return None if data is None else decode_written(data, verbatim)

    def _close_buffer(self) -> None:
        if self._buffer:
            self._buffer.close()
        self._buffer = None


class PlainHandle(FileHandle):
    """An open `PlainFile`. Reads come from one copy of its text, and writes are committed by a read or the clunk."""

    def __init__(self, node: PlainFile, context: RequestContext) -> None:
        super().__init__(context, node.max_bytes)
        self._node = node
        self._was_read = False
        """Whether a read has returned from the present copy. Until then, a repeated read must get the same copy."""

    async def read(self, offset: int, count: int) -> bytes:
        """Read from the copy. Make a new one after a write, or when the reader starts again from the beginning."""
        text = self._take_text(self._node.verbatim)
        if text is not None or not self._buffer or (self._was_read and offset <= self._buffer.start):
            # A write has moved the client's offset. That is a position in the file only if the file is verbatim.
            start = offset if text is not None and not self._node.verbatim else 0
            self._buffer = ReadBuffer(start_detached(self._commit_and_read(text)), start)
            self._was_read = False

        try:
            data = await self._buffer.read(offset, count)
        except OllieError:
            self._buffer = None
            raise
        self._was_read = True
        return data

    async def write(self, offset: int, data: bytes) -> None:
        """Buffer a write. A first write past the start of a verbatim file, as `>>` makes, keeps the text before it."""
        if self._node.verbatim and offset and self.uncommitted is None:
            existing = await self._node.read(self._context)
            await super().write(0, existing.encode()[:offset])
        await super().write(offset, data)

    async def clunk(self) -> None:
        """Commit the text, if any was written."""
        await self._commit(self._take_text(self._node.verbatim))

    async def _commit_and_read(self, text: str | None) -> str:
        await self._commit(text)
        return await self._node.read(self._context)

    async def _commit(self, text: str | None) -> None:
        if text is not None and self._node.write:
            await self._node.write(self._context, text)


class RdwrHandle(FileHandle):
    """An open `RdwrFile`. It takes any number of requests, each followed by the reads of its answer."""

    def __init__(self, node: RdwrFile, context: RequestContext) -> None:
        super().__init__(context, node.max_bytes)
        self._node = node
        self._commit_task: asyncio.Task[str | Chunks] | None = None

    async def read(self, offset: int, count: int) -> bytes:
        """Read the answer. The first read after a write commits the request, and the answer starts at its offset."""
        if self._poisoned:  # An empty answer would look like success.
            raise OllieError(_POISONED)
        request = self._take_text()
        if request is not None:
            self._commit_task = start_detached(self._commit(request))
            self._buffer = ReadBuffer(self._commit_task, offset)
        return await self._buffer.read(offset, count) if self._buffer else b""

    async def write(self, offset: int, data: bytes) -> None:
        """Add to the request, and drop the answer to the one before."""
        self._close_buffer()
        await super().write(offset, data)

    async def clunk(self) -> None:
        """Commit a request whose answer was never read, or wait for a commit that a flushed read began."""
        request = self._take_text()
        if request is not None:
            await self._commit(request)
        elif self._commit_task and not self._commit_task.done():
            await self._commit_task

    async def _commit(self, request: str) -> str | Chunks:
        return await self._node.commit(self._context, request)


class CtlHandle(FileHandle):
    """An open `CtlFile`. A line runs when its newline arrives, and a last line without one at a read or the clunk."""

    def __init__(self, node: CtlFile, context: RequestContext) -> None:
        self._closed_event = asyncio.Event()
        super().__init__(replace(context, closed=self._closed_event))
        self._node = node
        self._answers = ""

    async def read(self, offset: int, count: int) -> bytes:
        """Read the answers to the lines that were written since the last read."""
        if not self._buffer:
            self._buffer = ReadBuffer(start_detached(self._run_lines(self._take_last_line())), offset)
        return await self._buffer.read(offset, count)

    async def write(self, offset: int, data: bytes) -> None:
        """Run each line that `data` completes."""
        if self._buffer:
            self._buffer = None
            self._answers = ""
        await super().write(offset, data)

        if self.uncommitted and b"\n" in data:
            complete_lines, _, rest = self.uncommitted.rpartition(b"\n")
            self.uncommitted = rest or None
            # Each line is a request of its own, and may start with a BOM.
            await self._run_lines([decode_written(line) for line in complete_lines.split(b"\n")])

    async def clunk(self) -> None:
        """Run a last line that has no newline."""
        await self._run_lines(self._take_last_line())

    def close(self) -> None:
        """Discard what is left, and wake any verb that waits for the file to be closed."""
        super().close()
        self._closed_event.set()

    def _take_last_line(self) -> list[str]:
        """Remove the line that has no newline yet, and return it in a list that is empty if there is none."""
        line = self._take_text()
        return [line] if line else []

    async def _run_lines(self, lines: list[str]) -> str:
        """Run lines up to the first that fails, and return all the answers that have not been read."""
        try:
            for line in lines:
                self._answers = self._answers[-_MAX_ANSWER_CHARACTERS:] + await self._node.run(self._context, line)
        except OllieError:
            if self.uncommitted:  # Half a line is dropped, so its other half must not pass for a command.
                self.poison()
            raise
        return self._answers


class StreamHandle(FileHandle):
    """An open `StreamFile`. What is written before the first read selects what the stream gives."""

    def __init__(self, node: StreamFile, context: RequestContext, position: int) -> None:
        super().__init__(context)
        self._node = node
        self._position = position

    async def read(self, offset: int, count: int) -> bytes:
        """Read the stream. A seekable one is started again if the reader goes back further than the buffer."""
        if not self._buffer or (self._node.seekable and offset < self._buffer.start):
            request = self._take_text() or ""
            self._close_buffer()
            start = 0 if self._node.seekable else offset
            self._buffer = ReadBuffer(start_detached(self._open_stream(request)), start)
        return await self._buffer.read(offset, count)

    async def write(self, offset: int, data: bytes) -> None:
        """Add to the request, unless the stream has started."""
        if self._buffer:
            raise OllieError("invalid write: this stream has been read; open it again, and write first")
        await super().write(offset, data)

    async def _open_stream(self, request: str) -> Chunks:
        return self._node.follow(self._context, request, self._position)


class InputHandle(FileHandle):
    """An open `InputFile`."""

    def __init__(self, node: InputFile, context: RequestContext) -> None:
        super().__init__(context)
        self._node = node

    async def write(self, offset: int, data: bytes) -> None:
        """Pass `data` on. After a failure, refuse the rest, which would arrive with a piece missing."""
        if self._poisoned:
            raise OllieError(_POISONED)
        try:
            await self._node.write(self._context, data)
        except OllieError:
            self.poison()
            raise


class DirectoryHandle(FileHandle):
    """An open `Directory`. A read at offset 0 lists it, and later reads go on through that listing."""

    def __init__(self, context: RequestContext, list_entries: Callable[[], Awaitable[list[bytes]]]) -> None:
        super().__init__(context)
        self._list_entries = list_entries
        self._unread: list[bytes] = []
        """The encoded entries that are left, with the next one last."""
        self._next_offset = 0

    async def read(self, offset: int, count: int) -> bytes:
        """Return as many whole entries as fit in `count` bytes."""
        if offset == 0:
            entries = await self._list_entries()
            self._unread = entries[::-1]
            self._next_offset = 0
        elif offset != self._next_offset:
            raise OllieError("invalid offset: read a directory from 0, or from where the last read ended")

        data = bytearray()
        while self._unread and len(data) + len(self._unread[-1]) <= count:
            data += self._unread.pop()
        if self._unread and not data:
            raise OllieError("invalid count: it is too small for the next directory entry")
        self._next_offset += len(data)
        return bytes(data)
