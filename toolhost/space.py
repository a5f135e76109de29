"""Makes room on a full disk by deleting scratch directories that no call is using, and keeps the reserve whole."""

import asyncio
import collections
import contextlib
import logging
import os
from collections.abc import Callable

from protocol.bus import Bus
from protocol.messages.toolhost import Caller
from protocol.system import paths, reserve
from toolhost import residents, scratch

log = logging.getLogger(__name__)

_EMPTIED_NOTE = "[The disk was full, so Ollie has deleted everything in $TMPDIR. Keep less there.]"
_EMPTIED_SUFFIX = ".emptied"
"""Marks, beside a TMPDIR, that no model has been told of its deletion yet. The file outlasts a restart."""
_MIN_BYTES = 256 << 10
"""A smaller directory is not worth deleting."""
_RETRY_SECONDS = 2
_RESULT_DELAY_SECONDS = 2
"""The longest that a call's result is held back while room is made for it."""


class SpaceKeeper:
    """Looks at the disk when a turn starts and when a call ends, and polls only for as long as it is short of room."""

    def __init__(self, bus: Bus, keeps_reserve: bool) -> None:
        self._bus = bus
        self._keeps_reserve = keeps_reserve
        self._users = collections.Counter[str]()
        """How many calls and background processes use each scratch directory."""
        self._deleting = ""
        """The directory that is being deleted."""
        self._reclaim_lock = asyncio.Lock()
        self._retry_task: asyncio.Task[None] | None = None
        self._agents_told: dict[str, set[str]] = {
            tmp.removesuffix(_EMPTIED_SUFFIX): set() for tmp in scratch.list_tmp() if tmp.endswith(_EMPTIED_SUFFIX)
        }
        """For each TMPDIR that was deleted, the agents that know of it."""

    async def hold(self, caller: Caller) -> Callable[[], None]:
        """Keep a caller's directories from being deleted, and return the function that lets them go."""
        dirs = scratch.locate(caller.session, caller.workspace.root, caller.read_only)
        held = collections.Counter([dirs.tmp, dirs.cache])
        if self._deleting in held:
            async with self._reclaim_lock:
                pass
        self._users += held

        def release() -> None:
            self._users -= held

        return release

    def check(self) -> None:
        """Start to make room and to refill the reserve, if either is needed."""
        if not self._retry_task and not self._is_in_order():
            self._retry_task = self._bus.spawn(self._retry_until_in_order())

    async def make_room(self) -> None:
        """Do as `check` does, and on a full disk wait briefly for the room."""
        if self._is_full():
            await asyncio.wait([self._bus.spawn(self._reclaim())], timeout=_RESULT_DELAY_SECONDS)
        self.check()

    def take_note(self, caller: Caller) -> str:
        """Return the note that tells a model of the loss of its TMPDIR, or "" if it needs none. Each agent gets one."""
        if not self._agents_told:
            return ""
        tmp = scratch.locate(caller.session, caller.workspace.root, caller.read_only).tmp
        told = self._agents_told.get(tmp)
        if told is None or caller.agent in told:
            return ""
        told.add(caller.agent)
        _remove_marker(tmp)
        return _EMPTIED_NOTE

    def forget_session(self, session: str) -> None:
        """Forget that a session's directories were deleted."""
        for tmp in scratch.session_directories(session):
            if self._agents_told.pop(tmp, None) is not None:
                _remove_marker(tmp)

    def _is_in_order(self) -> bool:
        """Refill the reserve if there is room, and return whether nothing is left to do."""
        is_refilled = not self._keeps_reserve or reserve.refill()
        return is_refilled and not self._is_full()

    def _is_full(self) -> bool:
        """Return whether the disk of the scratch directories is full, or would be with the reserve made whole."""
        try:
            disk = os.statvfs(paths.cache())
            if reserve.has_room(disk, reserve.full_size(disk)):
                return False
            has_reserve = self._keeps_reserve and os.stat(paths.cache()).st_dev == os.stat(paths.data()).st_dev
        except OSError:
            return False
        return not reserve.has_room(disk, reserve.full_size(disk) - reserve.size() if has_reserve else 0)

    async def _retry_until_in_order(self) -> None:
        while True:
            await self._reclaim()
            if self._is_in_order():
                break
            await asyncio.sleep(_RETRY_SECONDS)
        self._retry_task = None

    async def _reclaim(self) -> None:
        """Delete unused scratch directories, the largest first, until the disk has room."""
        async with self._reclaim_lock:
            if not self._is_full():
                return
            tmp_directories = [path for path in scratch.list_tmp() if not residents.owns_tmp(path)]
            unused = [path for path in (*tmp_directories, *scratch.list_caches()) if path not in self._users]
            sizes = {path: await asyncio.to_thread(scratch.measure, path) for path in unused}
            for path in sorted(unused, key=sizes.__getitem__, reverse=True):
                if sizes[path] >= _MIN_BYTES and path not in self._users and self._is_full():
                    log.warning("the disk is full, so %s (%d KiB) is deleted", path, sizes[path] >> 10)
                    await self._delete(path, is_tmp=path in tmp_directories)

    async def _delete(self, directory: str, is_tmp: bool) -> None:
        if is_tmp:
            self._agents_told[directory] = set()
        self._deleting = directory
        await asyncio.to_thread(scratch.delete_tree, directory)
        self._deleting = ""
        if self._agents_told.get(directory) == set():
            with contextlib.suppress(OSError):
                os.close(os.open(directory + _EMPTIED_SUFFIX, os.O_WRONLY | os.O_CREAT, 0o600))


def _remove_marker(tmp: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(tmp + _EMPTIED_SUFFIX)
