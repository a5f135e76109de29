"""One 9P connection: versions, tags and flushes. Each request is a task, so a blocked read holds up nothing."""

import asyncio
import functools
import logging
from collections.abc import Callable

from gateway9p import codec
from gateway9p.codec import Frame, Malformed
from gateway9p.server.fids import REQUESTS, Fids
from gateway9p.server.location import Location
from protocol.bus import Bus
from protocol.errors import OllieError

log = logging.getLogger(__name__)
MSIZES = range(256, (128 << 10) + codec.IO_HEADER + 1)
FREEING = (codec.CLUNK, codec.REMOVE)
"""Never turned away: the client forgets the fid whatever the answer."""


class Connection:
    def __init__(
        self,
        bus: Bus,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        root: Callable[[], Location],
        late_failure: Callable[[str, OllieError], None],
    ) -> None:
        self._bus, self._reader, self._writer = bus, reader, writer
        self._new_fids = functools.partial(Fids, root, bus.limits.fids, self._writable, late_failure)
        self._fids: Fids | None = None
        self._splitter = codec.Splitter(MSIZES[-1])
        self._running: dict[int, tuple[int, asyncio.Task[None]]] = {}

    async def serve(self) -> None:
        try:
            while data := await self._reader.read(1 << 16):
                self._splitter.feed(data)
                while frame := self._splitter.next():
                    await self._receive(frame)
                    await self._writer.drain()  # A client that does not read is not listened to.
        except Malformed as error:
            self._fail(codec.NOTAG, f"invalid 9P message: {error}")
        except (OSError, RuntimeError):
            pass  # The client has gone.
        finally:
            await self._reset()
            self._writer.close()

    async def _receive(self, frame: Frame) -> None:
        kind, tag = frame.kind, frame.tag
        try:
            if not frame.whole:
                raise OllieError(f"invalid 9P message: it is longer than msize ({self._splitter.limit}); split it")
            fields = codec.decode(kind, frame.body)
            if kind == codec.VERSION:
                await self._version(tag, *fields)
            elif not self._fids:
                raise OllieError("invalid 9P message: send Tversion first")
            elif kind == codec.FLUSH:
                await self._flush(tag, *fields)
            elif kind not in REQUESTS:
                raise OllieError(f"invalid 9P message: type {kind} is not a request")
            elif tag in self._running:
                raise OllieError("invalid 9P message: its tag is in use")
            elif kind not in FREEING and await self._crowded():
                raise OllieError(f"too many requests ({len(self._running)}) are waiting on this connection")
            else:
                self._running[tag] = kind, self._bus.spawn(self._answer(self._fids, kind, tag, fields))
        except (Malformed, OllieError) as error:
            if self._fids and kind == codec.WRITE and len(frame.body) >= 4:
                self._fids.poison(int.from_bytes(frame.body[:4], "little"))
            self._fail(tag, f"invalid 9P message: {error}" if isinstance(error, Malformed) else str(error))

    async def _crowded(self) -> bool:
        """Only requests that really wait count, not a burst that has had no chance to run."""
        if len(self._running) >= self._bus.limits.fids:
            await asyncio.sleep(0)
        return len(self._running) >= self._bus.limits.fids

    async def _answer(self, fids: Fids, kind: int, tag: int, fields: tuple[object, ...]) -> None:
        try:
            self._send(codec.encode(kind + 1, tag, *await REQUESTS[kind](fids, *fields)), tag)
        except OllieError as error:
            self._fail(tag, str(error))
        except asyncio.CancelledError:
            if tag in self._running and self._running[tag][1] is asyncio.current_task():  # Not flushed.
                self._fail(tag, "Interrupted system call")
        except Exception as error:
            log.exception("a request of type %d failed", kind)
            self._fail(tag, f"a fault in Ollie ({type(error).__name__}); `ollie logs` has the details")
        finally:
            if tag in self._running and self._running[tag][1] is asyncio.current_task():
                del self._running[tag]

    async def _version(self, tag: int, msize: int, version: str) -> None:
        await self._reset()
        if msize < MSIZES[0]:
            raise OllieError(f"invalid msize {msize}: it must be at least {MSIZES[0]}")
        self._splitter.limit = msize = min(msize, MSIZES[-1])
        if version.partition(".")[0] == "9P2000":
            self._fids = self._new_fids()
            self._fids.iounit = msize - codec.IO_HEADER
        self._send(codec.encode(codec.VERSION + 1, tag, msize, "9P2000" if self._fids else "unknown"), tag)

    async def _flush(self, tag: int, old: int) -> None:
        """A read is abandoned. Anything else has effects, so it is finished and answered first."""
        flushed = codec.encode(codec.FLUSH + 1, tag)
        kind, task = self._running.get(old, (None, None))
        if task and kind != codec.READ:
            task.add_done_callback(lambda _: self._send(flushed, tag))
            return
        if task:
            del self._running[old]
            task.cancel()
        self._send(flushed, tag)

    async def _reset(self) -> None:
        for tag, (kind, task) in list(self._running.items()):
            if kind == codec.READ:
                del self._running[tag]
                task.cancel()
        if self._running:
            await asyncio.wait([task for _, task in self._running.values()])
        if self._fids:
            self._fids.close()
        self._fids = None

    async def _writable(self) -> None:
        try:
            await self._writer.drain()
        except (OSError, RuntimeError):
            raise OllieError("the client has gone") from None

    def _send(self, message: bytes, tag: int) -> None:
        if len(message) > self._splitter.limit:
            self._fail(tag, "the reply does not fit in msize; connect with a larger one")
        elif not self._writer.is_closing():
            self._writer.write(message)

    def _fail(self, tag: int, text: str) -> None:
        text = text.encode("utf-8", "replace")[: min(self._splitter.limit - 9, 4000)].decode("utf-8", "ignore")
        self._send(codec.encode(codec.RERROR, tag, text), tag)
