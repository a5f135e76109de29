"""One client's fids, and what each 9P request does to them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from gateway9p import codec
from gateway9p.codec import Qid, Stat
from gateway9p.server.handles import Handle
from gateway9p.server.location import Location
from protocol.errors import OllieError

UNCOMMITTED_BYTES = HELD_BYTES = 64 << 20
MOUNT = "fuse"
"""With this aname, an idle read fails every second. A reader on a FUSE mount can be killed only then."""


@dataclass(slots=True)
class Fid:
    spot: Location
    interrupt: bool
    handle: Handle | None = None
    mode: int = 0
    order: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps writes, the reads that commit them and the clunk in the order that they were sent."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Fids:
    def __init__(
        self,
        root: Callable[[], Location],
        most: int,
        writable: Callable[[], Awaitable[object]],
        late_failure: Callable[[str, OllieError], None],
    ) -> None:
        self._root, self._most, self._writable, self._late_failure = root, most, writable, late_failure
        self._fids: dict[int, Fid] = {}
        self._writing: set[Handle] = set()
        self._held: dict[Handle, int] = {}
        self._held_in_all = 0
        self.iounit = 0

    def _get(self, number: int) -> Fid:
        if number not in self._fids:
            raise OllieError("fid unknown or out of range")
        return self._fids[number]

    def _opened(self, number: int, *modes: int) -> tuple[Fid, Handle]:
        fid = self._get(number)
        if not fid.handle or fid.mode not in modes:
            raise OllieError(
                f"invalid use of fid: it is not open for {'writing' if codec.OWRITE in modes else 'reading'}"
            )
        return fid, fid.handle

    def _add(self, number: int, fid: Fid) -> None:
        if number in self._fids or number == codec.NOFID:
            raise OllieError("fid already in use")
        if len(self._fids) >= self._most:
            raise OllieError(
                f"too many fids ({self._most}) on this connection; clunk some, or raise `fids` in ollie.conf"
            )
        self._fids[number] = fid

    async def auth(self, *_: object) -> tuple[Qid]:
        raise OllieError("authentication not required")

    async def attach(self, number: int, afid: int, uname: str, aname: str) -> tuple[Qid]:
        if afid != codec.NOFID:
            raise OllieError("authentication not required")
        root = self._root()
        self._add(number, Fid(root, aname == MOUNT))
        return (root.qid(),)

    async def walk(self, number: int, new: int, names: list[str]) -> tuple[list[Qid]]:
        fid, qids = self._get(number), list[Qid]()
        if fid.handle:
            raise OllieError("invalid use of fid: an open one cannot be walked")
        if len(names) > codec.MAX_WALK:
            raise OllieError(f"invalid walk: at most {codec.MAX_WALK} names go in one message")
        spot = fid.spot
        for name in names:
            try:
                spot = await spot.walk(name)
            except OllieError:
                if not qids:
                    raise
                return (qids,)
            qids.append(spot.qid())
        if new == number:
            fid.spot = spot
        else:
            self._add(new, Fid(spot, fid.interrupt))
        return (qids,)

    async def open(self, number: int, mode: int) -> tuple[Qid, int]:
        fid = self._get(number)
        async with fid.order:
            if fid.handle:
                raise OllieError("file already open for I/O")
            fid.handle, qid = await fid.spot.open(mode)
            fid.mode = mode & 3
        return qid, self.iounit

    async def create(self, number: int, name: str, *_: int) -> tuple[Qid, int]:
        spot = self._get(number).spot
        try:
            await spot.walk(name)
        except OllieError:
            raise OllieError("permission denied") from None
        raise OllieError("file already exists")

    async def read(self, number: int, offset: int, count: int) -> tuple[bytes]:
        fid, handle = self._opened(number, codec.OREAD, codec.ORDWR, codec.OEXEC)
        async with fid.order:
            pass
        try:
            async with fid.reading, asyncio.timeout(1 if fid.interrupt else None):
                await self._writable()
                if handle.closed:  # By a clunk, while this read waited behind another.
                    raise OllieError("Interrupted system call")
                if self._held_in_all > HELD_BYTES and handle not in self._held:
                    raise OllieError(f"open files hold over {HELD_BYTES >> 20} MiB for reading; clunk some")
                return (await handle.read(offset, min(count, self.iounit)),)
        except TimeoutError:
            raise OllieError("Interrupted system call") from None
        finally:
            self._weigh(handle)

    def _weigh(self, handle: Handle) -> None:
        self._held_in_all += handle.held - self._held.pop(handle, 0)
        if handle.held:
            self._held[handle] = handle.held

    async def write(self, number: int, offset: int, data: bytes) -> tuple[int]:
        fid, handle = self._opened(number, codec.OWRITE, codec.ORDWR)
        async with fid.order:
            self._writing = {other for other in self._writing if other.written} | {handle}
            if sum(len(other.written or b"") for other in self._writing) > UNCOMMITTED_BYTES:
                handle.poison()
                raise OllieError(f"over {UNCOMMITTED_BYTES >> 20} MiB is written and not committed; clunk some files")
            await handle.write(offset, data)
        return (len(data),)

    def poison(self, number: int) -> None:
        if (fid := self._fids.get(number)) and fid.handle:
            fid.handle.poison()

    async def clunk(self, number: int) -> tuple[()]:
        fid = self._get(number)
        del self._fids[number]
        async with fid.order:
            try:
                if fid.handle:
                    await fid.handle.clunk()
            except OllieError as error:
                self._late_failure(fid.spot.path, error)  # Shells and mounts never see a clunk's error.
                raise
            finally:
                self._close(fid)
        return ()

    async def remove(self, number: int) -> tuple[()]:
        fid = self._get(number)
        self._close(self._fids.pop(number))
        await fid.spot.remove()
        return ()

    async def stat(self, number: int) -> tuple[Stat]:
        return (await self._get(number).spot.stat(),)

    async def wstat(self, number: int, wanted: Stat) -> tuple[()]:
        await self._get(number).spot.wstat(wanted)
        return ()

    def close(self) -> None:
        while self._fids:
            self._close(self._fids.popitem()[1])

    def _close(self, fid: Fid) -> None:
        if fid.handle:
            fid.handle.close()
            self._weigh(fid.handle)


REQUESTS: dict[int, Callable[..., Awaitable[tuple[object, ...]]]] = {
    codec.AUTH: Fids.auth,
    codec.ATTACH: Fids.attach,
    codec.WALK: Fids.walk,
    codec.OPEN: Fids.open,
    codec.CREATE: Fids.create,
    codec.READ: Fids.read,
    codec.WRITE: Fids.write,
    codec.CLUNK: Fids.clunk,
    codec.REMOVE: Fids.remove,
    codec.STAT: Fids.stat,
    codec.WSTAT: Fids.wstat,
}
