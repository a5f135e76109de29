"""What an open file does with reads and writes: when a write takes effect, and what an offset means."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from gateway9p.tree.nodes import SMALL, Chunks, Ctl, Plain, Rdwr, RequestContext, Stream
from protocol.errors import OllieError
from protocol.text import decode_utf8

# An answer or a stream, served by offset. The work behind it outlasts a read that is flushed.


T = TypeVar("T")
REWIND = 256 << 10


def detached(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Work that a flushed read leaves running. Its result, or its error, waits for the next read."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def outcome(task: "asyncio.Task[T]") -> T:
    """Like `asyncio.shield`, which logs the errors that nobody waited for."""
    if not task.done():
        await asyncio.wait([task])
    return task.result()


class Feed:
    """Serves chunks by offset. It pulls one only when asked, so a reader that stalls costs nothing."""

    def __init__(self, source: "asyncio.Task[str | Chunks]", start: int) -> None:
        self._source, self.start = source, start
        self._chunks: Chunks | None = None
        self._data = bytearray()
        self._pull: asyncio.Task[None] | None = None
        self.ended = False

    @property
    def held(self) -> int:
        return len(self._data)

    async def read(self, offset: int, count: int) -> bytes:
        if offset < self.start:
            raise OllieError("invalid offset: that part has been read and let go; open the file again")
        while True:
            if self._chunks and (spent := min(offset - REWIND - self.start, len(self._data))) > 0:
                del self._data[:spent]
                self.start += spent
            if self.ended or not count or offset < self.start + len(self._data):
                return bytes(self._data[offset - self.start : offset - self.start + count])
            if not self._pull or (self._pull.done() and not self._pull.exception()):
                self._pull = detached(self._more())
            await outcome(self._pull)

    async def _more(self) -> None:
        if not self._chunks:
            answer = await outcome(self._source)
            if isinstance(answer, str):
                self._data, self.ended = bytearray(answer.encode()), True
                return
            self._chunks = answer
        chunk = await anext(self._chunks, None)
        self._data += chunk or b""
        self.ended = chunk is None

    def close(self) -> None:
        if self._pull:
            self._pull.cancel()


POISONED = "invalid request: a write failed, so the rest was not taken; open the file again"


class Handle:
    """Writes append in the order that they arrive. After one fails, nothing of them is committed."""

    def __init__(self, at: RequestContext, limit: int = SMALL) -> None:
        self.at, self._limit = at, limit
        self.written: bytearray | None = None
        self.poisoned = self.closed = False
        self._feed: Feed | None = None

    @property
    def held(self) -> int:
        """The bytes that are kept for its reader."""
        return self._feed.held if self._feed else 0

    async def write(self, offset: int, data: bytes) -> None:
        if self.poisoned:
            raise OllieError(POISONED)
        if self.written is None:
            self.written = bytearray()
        if len(self.written) + len(data) > self._limit:
            self.poison()
            raise OllieError(f"Argument list too long: this file takes at most {self._limit >> 20} MiB; send less")
        self.written += data

    def poison(self) -> None:
        self.poisoned, self.written = True, None

    def _take(self, verbatim: bool = False) -> str | None:
        written, self.written = self.written, None
        return None if written is None else decode_utf8(written).removeprefix("" if verbatim else "\ufeff")

    async def read(self, offset: int, count: int) -> bytes:
        raise NotImplementedError

    async def clunk(self) -> None:
        """Commit what is left."""

    def close(self) -> None:
        """Discard what is left."""
        self._drop_feed()
        self.closed, self.written = True, None

    def _drop_feed(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed = None


class PlainHandle(Handle):
    def __init__(self, node: Plain, at: RequestContext) -> None:
        super().__init__(at, node.limit)
        self._node = node
        self._delivered = False

    async def write(self, offset: int, data: bytes) -> None:
        if self._node.stored and offset and self.written is None:  # `>>` starts at the length.
            await super().write(0, (await self._node.read(self.at)).encode()[:offset])
        await super().write(offset, data)

    async def read(self, offset: int, count: int) -> bytes:
        text = self._take(self._node.stored)
        if text is not None or not self._feed or (offset <= self._feed.start and self._delivered):
            start = offset if text is not None and not self._node.stored else 0
            self._feed, self._delivered = Feed(detached(self._snapshot(text)), start), False
        try:
            data = await self._feed.read(offset, count)
        except OllieError:
            self._feed = None
            raise
        self._delivered = True
        return data

    async def _snapshot(self, text: str | None) -> str:
        await self._commit(text)
        return await self._node.read(self.at)

    async def clunk(self) -> None:
        await self._commit(self._take(self._node.stored))

    async def _commit(self, text: str | None) -> None:
        if text is not None and self._node.write:
            await self._node.write(self.at, text)


class RdwrHandle(Handle):
    def __init__(self, node: Rdwr, at: RequestContext) -> None:
        super().__init__(at, node.limit)
        self._node = node
        self._commit: asyncio.Task[str | Chunks] | None = None

    async def write(self, offset: int, data: bytes) -> None:
        self._drop_feed()
        await super().write(offset, data)

    async def _committed(self, text: str) -> str | Chunks:
        return await self._node.commit(self.at, text)

    async def read(self, offset: int, count: int) -> bytes:
        if self.poisoned:  # An empty answer would look like success.
            raise OllieError(POISONED)
        if (text := self._take()) is not None:
            self._commit = detached(self._committed(text))
            self._feed = Feed(self._commit, offset)
        return await self._feed.read(offset, count) if self._feed else b""

    async def clunk(self) -> None:
        if (text := self._take()) is not None:
            await self._committed(text)
        elif self._commit and not self._commit.done():
            await self._commit


class CtlHandle(Handle):
    def __init__(self, node: Ctl, at: RequestContext) -> None:
        self._closed = asyncio.Event()
        super().__init__(replace(at, closed=self._closed))
        self._node = node
        self._answers = ""

    async def write(self, offset: int, data: bytes) -> None:
        if self._feed:
            self._feed, self._answers = None, ""
        await super().write(offset, data)
        if self.written and b"\n" in data:
            lines, _, rest = self.written.rpartition(b"\n")
            self.written = rest or None
            await self._run(decode_utf8(lines))

    async def _run(self, lines: str | None) -> str:
        try:
            for line in lines.split("\n") if lines else ():
                self._answers = self._answers[-SMALL:] + await self._node.run(self.at, line)
        except OllieError:
            if self.written:  # Half a line is dropped, so its other half must not pass for a command.
                self.poison()
            raise
        return self._answers

    async def read(self, offset: int, count: int) -> bytes:
        if not self._feed:
            self._feed = Feed(detached(self._run(self._take())), offset)
        return await self._feed.read(offset, count)

    async def clunk(self) -> None:
        await self._run(self._take())

    def close(self) -> None:
        super().close()
        self._closed.set()


class StreamHandle(Handle):
    def __init__(self, node: Stream, at: RequestContext, position: int) -> None:
        super().__init__(at, SMALL)
        self._node, self._position = node, position

    async def write(self, offset: int, data: bytes) -> None:
        if self._feed:
            raise OllieError("invalid write: this stream has been read; open it again, and write first")
        await super().write(offset, data)

    async def _follow(self, text: str) -> Chunks:
        return self._node.follow(self.at, text, self._position)

    async def read(self, offset: int, count: int) -> bytes:
        if not self._feed or (self._node.seekable and offset < self._feed.start):
            text = self._take() or ""
            self._drop_feed()
            self._feed = Feed(detached(self._follow(text)), 0 if self._node.seekable else offset)
        return await self._feed.read(offset, count)


class DirectoryHandle(Handle):
    def __init__(self, at: RequestContext, entries: Callable[[], Awaitable[list[bytes]]]) -> None:
        super().__init__(at)
        self._entries = entries
        self._left: list[bytes] = []
        self._offset = 0

    async def read(self, offset: int, count: int) -> bytes:
        if offset == 0:
            self._left, self._offset = (await self._entries())[::-1], 0
        elif offset != self._offset:
            raise OllieError("invalid offset: read a directory from 0, or from where the last read ended")
        data = bytearray()
        while self._left and len(data) + len(self._left[-1]) <= count:
            data += self._left.pop()
        if self._left and not data:
            raise OllieError("invalid count: it is too small for the next directory entry")
        self._offset += len(data)
        return bytes(data)
