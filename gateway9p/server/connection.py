"""One 9P connection: version negotiation, tags, flushes and errors.

Each request runs in a task of its own, so a blocked read holds up no other request.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from gateway9p import codec
from gateway9p.codec import Frame, MalformedMessageError
from gateway9p.server.fids import INTERRUPTED, REQUEST_HANDLERS, FidTable
from gateway9p.server.location import Location
from protocol.bus import Bus
from protocol.errors import OllieError

log = logging.getLogger(__name__)

MIN_MSIZE = 256
MAX_MSIZE = (128 << 10) + codec.IO_HEADER
_RECEIVE_BYTES = 64 << 10
_MAX_ERROR_BYTES = 4000
_ERROR_HEADER_BYTES = 9
"""The bytes of an Rerror that come before its text."""
_FREES_FID = (codec.CLUNK, codec.REMOVE)
"""These requests are accepted however many others wait, because the client forgets the fid whatever the reply."""


class _RunningRequest(NamedTuple):
    """A request that has not been answered yet."""

    kind: int
    task: asyncio.Task[None]


class NinePConnection:
    """The server's end of a connection. `get_root` and `on_clunk_error` are for its `FidTable`."""

    def __init__(
        self,
        bus: Bus,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        get_root: Callable[[], Location],
        on_clunk_error: Callable[[str, OllieError], None],
    ) -> None:
        self._bus = bus
        self._reader = reader
        self._writer = writer
        self._get_root = get_root
        self._on_clunk_error = on_clunk_error
        self._splitter = codec.FrameSplitter(MAX_MSIZE)
        """Its limit is the negotiated msize, which holds in both directions."""
        self._fids: FidTable | None = None
        """None until a version has been agreed."""
        self._running: dict[int, _RunningRequest] = {}
        """By tag."""

    async def serve(self) -> None:
        """Answer requests until the client disconnects, or sends something that is not 9P."""
        try:
            while data := await self._reader.read(_RECEIVE_BYTES):
                self._splitter.feed(data)
                while frame := self._splitter.next_frame():
                    await self._receive(frame)
                    await self._writer.drain()  # Take no more requests from a client that does not read its replies.
        except MalformedMessageError as error:
            self._send_error(codec.NOTAG, f"invalid 9P message: {error}")
        except (OSError, RuntimeError):
            pass  # The client has disconnected.
        finally:
            await self._reset()
            self._writer.close()

    async def _receive(self, frame: Frame) -> None:
        try:
            await self._dispatch(frame)
        except MalformedMessageError as error:
            self._reject(frame, f"invalid 9P message: {error}")
        except OllieError as error:
            self._reject(frame, str(error))

    async def _dispatch(self, frame: Frame) -> None:
        """Handle a version or a flush here, and start a task for any other request."""
        kind, tag, body, complete = frame
        if not complete:
            raise OllieError(f"invalid 9P message: it is longer than msize ({self._splitter.limit}); split it")
        fields = codec.decode(kind, body)

        if kind == codec.VERSION:
            await self._negotiate_version(tag, *fields)
        elif not self._fids:
            raise OllieError("invalid 9P message: send Tversion first")
        elif kind == codec.FLUSH:
            self._flush(tag, *fields)
        elif kind not in REQUEST_HANDLERS:
            raise OllieError(f"invalid 9P message: type {kind} is not a request")
        elif tag in self._running:
            raise OllieError("invalid 9P message: its tag is in use")
        elif kind not in _FREES_FID and await self._has_too_many_requests():
            raise OllieError(f"too many requests ({len(self._running)}) are waiting on this connection")
        else:
            task = self._bus.spawn(self._run_request(self._fids, kind, tag, fields))
            self._running[tag] = _RunningRequest(kind, task)

    def _reject(self, frame: Frame, reason: str) -> None:
        """Answer a request that was never run. If it was a write, its file has lost data and must not be committed."""
        if self._fids and frame.kind == codec.WRITE and len(frame.body) >= codec.FID_BYTES:
            self._fids.poison(int.from_bytes(frame.body[: codec.FID_BYTES], "little"))
        self._send_error(frame.tag, reason)

    async def _has_too_many_requests(self) -> bool:
        """Return whether the limit is reached. Only blocked requests count, so a burst gets a chance to run first."""
        if len(self._running) >= self._bus.limits.fids:
            await asyncio.sleep(0)
        return len(self._running) >= self._bus.limits.fids

    async def _run_request(self, fids: FidTable, kind: int, tag: int, fields: tuple[object, ...]) -> None:
        try:
            reply_fields = await REQUEST_HANDLERS[kind](fids, *fields)
            self._send(tag, codec.encode(kind + 1, tag, *reply_fields))
        except OllieError as error:
            self._send_error(tag, str(error))
        except asyncio.CancelledError:
            if self._current_task_holds(tag):
                self._send_error(tag, INTERRUPTED)
        except Exception as error:
            log.exception("a request of type %d failed", kind)
            self._send_error(tag, f"a fault in Ollie ({type(error).__name__}); `ollie logs` has the details")
        finally:
            if self._current_task_holds(tag):
                del self._running[tag]

    def _current_task_holds(self, tag: int) -> bool:
        """Return whether this task still owes the reply to `tag`. After a flush it does not, and the tag is free."""
        return tag in self._running and self._running[tag].task is asyncio.current_task()

    async def _negotiate_version(self, tag: int, msize: int, version: str) -> None:
        await self._reset()
        if msize < MIN_MSIZE:
            raise OllieError(f"invalid msize {msize}: it must be at least {MIN_MSIZE}")
        msize = min(msize, MAX_MSIZE)
        self._splitter.limit = msize

        agreed_version = "unknown"
        if version.partition(".")[0] == "9P2000":
            agreed_version = "9P2000"
            self._fids = FidTable(
                get_root=self._get_root,
                max_fids=self._bus.limits.fids,
                iounit=msize - codec.IO_HEADER,
                wait_writable=self._wait_writable,
                on_clunk_error=self._on_clunk_error,
            )
        self._send(tag, codec.encode(codec.VERSION + 1, tag, msize, agreed_version))

    def _flush(self, tag: int, old_tag: int) -> None:
        """Cancel the request `old_tag` if it is a read. Any other has effects, so it finishes and is answered first."""
        reply = codec.encode(codec.FLUSH + 1, tag)
        request = self._running.get(old_tag)
        if request and request.kind != codec.READ:
            request.task.add_done_callback(lambda _: self._send(tag, reply))
            return
        if request:
            self._cancel(old_tag)
        self._send(tag, reply)

    async def _reset(self) -> None:
        """Cancel the reads, wait for the other requests, and drop every fid without committing it."""
        for tag, request in list(self._running.items()):
            if request.kind == codec.READ:
                self._cancel(tag)
        if self._running:
            await asyncio.wait([request.task for request in self._running.values()])
        if self._fids:
            self._fids.close()
        self._fids = None

    def _cancel(self, tag: int) -> None:
        """End a request without a reply."""
        self._running.pop(tag).task.cancel()

    async def _wait_writable(self) -> None:
        try:
            await self._writer.drain()
        except (OSError, RuntimeError):
            raise OllieError("the client has gone") from None

    def _send(self, tag: int, message: bytes) -> None:
        if len(message) > self._splitter.limit:
            self._send_error(tag, "the reply does not fit in msize; connect with a larger one")
        elif not self._writer.is_closing():
            self._writer.write(message)

    def _send_error(self, tag: int, text: str) -> None:
        """Send an Rerror, with its text cut between two characters to fit in msize."""
        limit = min(self._splitter.limit - _ERROR_HEADER_BYTES, _MAX_ERROR_BYTES)
        text = text.encode("utf-8", "replace")[:limit].decode("utf-8", "ignore")
        self._send(tag, codec.encode(codec.RERROR, tag, text))
