"""One connection's fids, and what each 9P request does to them.

A fid is a number that the client chooses, and that stands for a place in the tree or for an open file.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from gateway9p import codec
from gateway9p.codec import Qid, Stat
from gateway9p.server.handles import FileHandle
from gateway9p.server.location import Location
from protocol.errors import OllieError

MAX_UNCOMMITTED_BYTES = 64 << 20
"""The limit on what one connection has written and not yet committed."""
MAX_BUFFERED_BYTES = 64 << 20
"""The limit on what one connection's open files keep in memory for reading."""

INTERRUPTED = "Interrupted system call"
"""The error text that a mount turns into EINTR."""
_MOUNT_ANAME = "fuse"
"""Attaching with this name makes an idle read fail every second. A reader on a FUSE mount can be killed only then."""
_MOUNT_READ_SECONDS = 1


@dataclass(slots=True)
class Fid:
    """What a fid's number stands for."""

    location: Location
    read_timeout: float | None
    handle: FileHandle | None = None
    """Set once the fid is open."""
    access_mode: int = codec.OREAD
    order_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps writes, the reads that commit them and the clunk in the order that they were sent."""
    read_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Runs one read at a time. It is a separate lock so that a blocked read holds up no write or clunk."""


class FidTable:
    """One connection's fids. A request's method takes the request's fields, and returns those of the reply."""

    def __init__(
        self,
        get_root: Callable[[], Location],
        max_fids: int,
        iounit: int,
        wait_writable: Callable[[], Awaitable[object]],
        on_clunk_error: Callable[[str, OllieError], None],
    ) -> None:
        """Make an empty table.

        `get_root` raises if the client may not attach. `wait_writable` returns when the connection can take another
        reply. `on_clunk_error` is given the path of a file whose commit failed at its clunk, and the error.
        """
        self._get_root = get_root
        self._max_fids = max_fids
        self._iounit = iounit
        self._wait_writable = wait_writable
        self._on_clunk_error = on_clunk_error
        self._fids: dict[int, Fid] = {}
        self._written_handles: set[FileHandle] = set()
        """The handles that may hold uncommitted bytes."""
        self._buffered_bytes: dict[FileHandle, int] = {}
        self._total_buffered_bytes = 0

    async def auth(self, *_: object) -> tuple[Qid]:
        """Refuse. A client is identified by how it has connected."""
        raise OllieError("authentication not required")

    async def attach(self, number: int, afid: int, uname: str, aname: str) -> tuple[Qid]:
        """Point a new fid at the root."""
        if afid != codec.NOFID:
            raise OllieError("authentication not required")
        root = self._get_root()
        read_timeout = _MOUNT_READ_SECONDS if aname == _MOUNT_ANAME else None
        self._add(number, Fid(root, read_timeout))
        return (root.qid(),)

    async def walk(self, number: int, new_number: int, names: list[str]) -> tuple[list[Qid]]:
        """Point `new_number` at the end of a path. If a name after the first fails, only return the qids up to it."""
        fid = self._get(number)
        if fid.handle:
            raise OllieError("invalid use of fid: an open one cannot be walked")
        if len(names) > codec.MAX_WALK:
            raise OllieError(f"invalid walk: at most {codec.MAX_WALK} names go in one message")

        location = fid.location
        qids: list[Qid] = []
        for name in names:
            try:
                location = await location.walk(name)
            except OllieError:
                if not qids:
                    raise
                return (qids,)
            qids.append(location.qid())

        if new_number == number:
            fid.location = location
        else:
            self._add(new_number, Fid(location, fid.read_timeout))
        return (qids,)

    async def open(self, number: int, mode: int) -> tuple[Qid, int]:
        """Open the file that a fid points to."""
        fid = self._get(number)
        async with fid.order_lock:
            if fid.handle:
                raise OllieError("file already open for I/O")
            fid.handle, qid = await fid.location.open(mode)
            fid.access_mode = mode & codec.ACCESS_MASK
        return qid, self._iounit

    async def create(self, number: int, name: str, *_: int) -> tuple[Qid, int]:
        """Refuse, with an error that says whether the name exists. Clients cannot add files to the tree."""
        directory = self._get(number).location
        try:
            await directory.walk(name)
        except OllieError:
            raise OllieError("permission denied") from None
        raise OllieError("file already exists")

    async def read(self, number: int, offset: int, count: int) -> tuple[bytes]:
        """Read from an open file, which may block."""
        fid = self._get(number)
        handle = fid.handle
        if not handle or fid.access_mode == codec.OWRITE:
            raise OllieError("invalid use of fid: it is not open for reading")
        async with fid.order_lock:
            pass  # Wait for the writes that were sent before this read.

        try:
            async with fid.read_lock, asyncio.timeout(fid.read_timeout):
                await self._wait_writable()
                if handle.closed:  # It was clunked while this read waited behind another.
                    raise OllieError(INTERRUPTED)
                if self._total_buffered_bytes > MAX_BUFFERED_BYTES and handle not in self._buffered_bytes:
                    raise OllieError(f"open files hold over {MAX_BUFFERED_BYTES >> 20} MiB for reading; clunk some")
                return (await handle.read(offset, min(count, self._iounit)),)
        except TimeoutError:
            raise OllieError(INTERRUPTED) from None
        finally:
            self._update_buffered_bytes(handle)

    async def write(self, number: int, offset: int, data: bytes) -> tuple[int]:
        """Write to an open file."""
        fid = self._get(number)
        handle = fid.handle
        if not handle or fid.access_mode not in (codec.OWRITE, codec.ORDWR):
            raise OllieError("invalid use of fid: it is not open for writing")

        async with fid.order_lock:
            self._written_handles = {other for other in self._written_handles if other.uncommitted}
            self._written_handles.add(handle)
            if sum(len(other.uncommitted or b"") for other in self._written_handles) > MAX_UNCOMMITTED_BYTES:
                handle.poison()
                raise OllieError(
                    f"over {MAX_UNCOMMITTED_BYTES >> 20} MiB is written and not committed; clunk some files"
                )
            await handle.write(offset, data)
        return (len(data),)

    async def clunk(self, number: int) -> tuple[()]:
        """Free a fid, and commit what was written to it."""
        fid = self._get(number)
        del self._fids[number]
        async with fid.order_lock:
            try:
                if fid.handle:
                    await fid.handle.clunk()
            except OllieError as error:
                self._on_clunk_error(fid.location.path, error)  # Shells and mounts never see a clunk's error.
                raise
            finally:
                self._close_handle(fid)
        return ()

    async def remove(self, number: int) -> tuple[()]:
        """Free a fid without committing it, and remove its file."""
        fid = self._get(number)
        del self._fids[number]
        self._close_handle(fid)
        await fid.location.remove()
        return ()

    async def stat(self, number: int) -> tuple[Stat]:
        """Return a file's metadata."""
        return (await self._get(number).location.stat(),)

    async def wstat(self, number: int, changes: Stat) -> tuple[()]:
        """Change a file's metadata."""
        await self._get(number).location.wstat(changes)
        return ()

    def poison(self, number: int) -> None:
        """Record that a write to this fid was lost, if it is open."""
        fid = self._fids.get(number)
        if fid and fid.handle:
            fid.handle.poison()

    def close(self) -> None:
        """Free every fid, and discard what is not committed."""
        while self._fids:
            _, fid = self._fids.popitem()
            self._close_handle(fid)

    def _get(self, number: int) -> Fid:
        if number not in self._fids:
            raise OllieError("fid unknown or out of range")
        return self._fids[number]

    def _add(self, number: int, fid: Fid) -> None:
        if number in self._fids or number == codec.NOFID:
            raise OllieError("fid already in use")
        if len(self._fids) >= self._max_fids:
            raise OllieError(
                f"too many fids ({self._max_fids}) on this connection; clunk some, or raise `fids` in ollie.conf"
            )
        self._fids[number] = fid

    def _close_handle(self, fid: Fid) -> None:
        if fid.handle:
            fid.handle.close()
            self._update_buffered_bytes(fid.handle)

    def _update_buffered_bytes(self, handle: FileHandle) -> None:
        before = self._buffered_bytes.pop(handle, 0)
        now = handle.buffered_bytes
        self._total_buffered_bytes += now - before
        if now:
            self._buffered_bytes[handle] = now


REQUEST_HANDLERS: dict[int, Callable[..., Awaitable[tuple[object, ...]]]] = {
    codec.AUTH: FidTable.auth,
    codec.ATTACH: FidTable.attach,
    codec.WALK: FidTable.walk,
    codec.OPEN: FidTable.open,
    codec.CREATE: FidTable.create,
    codec.READ: FidTable.read,
    codec.WRITE: FidTable.write,
    codec.CLUNK: FidTable.clunk,
    codec.REMOVE: FidTable.remove,
    codec.STAT: FidTable.stat,
    codec.WSTAT: FidTable.wstat,
}
