"""Learns from inotify which paths change in a project's folders, so that no scan is needed for each call.

Events wait in the kernel until they are asked for, so watching wakes nobody.
"""

import contextlib
import errno
import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from protocol.system import linux

_MODIFY = 0x2
_ATTRIB = 0x4
_MOVED_FROM = 0x40
_MOVED_TO = 0x80
_CREATE = 0x100
_DELETE = 0x200
_QUEUE_OVERFLOW = 0x4000
_ONLY_FOLDER = 0x0100_0000
_DONT_FOLLOW = 0x0200_0000
_EXCLUDE_UNLINKED = 0x0400_0000
_IS_FOLDER = 0x4000_0000
_EVENTS = _MODIFY | _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_WATCH_MASK = _EVENTS | _ONLY_FOLDER | _DONT_FOLLOW | _EXCLUDE_UNLINKED
_EVENT_HEADER = struct.Struct("iIII")
"""The watch, the mask, a cookie and the length of the name."""

_MAX_WATCHES = 20_000
"""The user's editors draw on the same quota."""
_MAX_NEW_NAMES = 2000
"""How far one reading looks into new folders. Installing packages makes far more."""
_READ_BYTES = 1 << 16
_MAX_READS = 64
"""A process that never stops writing must not keep a reading from ending."""


class Sightings(NamedTuple):
    """What changed between two readings. The fields are those of a `Period`."""

    touched: dict[str, bool]
    replaced_folders: list[str]
    is_complete: bool


class FolderWatcher:
    """One inotify instance. Paths are relative to the project, whose own folder is the empty string."""

    def __init__(self, root: str, folders: Iterable[str]) -> None:
        """Start to watch. Raise OSError if the user has no inotify instance left."""
        self._root = root
        self._inotify = open(linux.inotify_init(), "rb", buffering=0)  # noqa: SIM115
        self._folders: dict[int, str] = {}
        """By watch. A folder keeps its watch when it is moved."""
        self._watches_all = True
        for folder in folders:
            self._watch(folder)

    def watch_above(self, path: str) -> None:
        """Watch the nearest folder that exists above a path, which may be in an ignored one."""
        folder = os.path.dirname(path)
        while not self._watch(folder) and folder:
            folder = os.path.dirname(folder)

    def read(self) -> Sightings:
        """Return what has changed since the last reading, and start to watch the folders that have appeared."""
        touched = {}
        replaced_folders = set()
        new_folders = []
        is_complete = self._watches_all
        for watch, mask, name in self._read_events():
            if mask & _QUEUE_OVERFLOW:
                is_complete = False
            if not name or watch not in self._folders:
                continue
            path = os.path.join(self._folders[watch], name)
            touched[path] = not mask & (_DELETE | _MOVED_FROM)
            if mask & _IS_FOLDER and mask & (_DELETE | _MOVED_FROM | _MOVED_TO):
                replaced_folders.add(path)
            if mask & _IS_FOLDER and mask & (_CREATE | _MOVED_TO):
                new_folders.append(path)

        for path in self._watch_new(new_folders):
            touched.setdefault(path, True)
        return Sightings(touched, list(replaced_folders), is_complete)

    def close(self) -> None:
        """Stop watching. The kernel takes some milliseconds over this."""
        self._inotify.close()

    def _watch(self, folder: str) -> bool:
        if len(self._folders) >= _MAX_WATCHES:
            self._watches_all = False
            return False
        path = os.path.join(self._root, folder).rstrip("/")  # With a final slash, a link would be followed.
        try:
            watch = linux.inotify_add_watch(self._inotify.fileno(), path, _WATCH_MASK)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self._watches_all = False
            return False
        self._folders[watch] = folder
        return True

    def _watch_new(self, tops: list[str]) -> Iterator[str]:
        """Watch new folders and those in them, breadth first. Yield what is there already, which raised no event."""
        queue = list(tops)
        names_left = _MAX_NEW_NAMES
        for folder in queue:  # The loop extends this queue.
            if not self._watch(folder):
                continue
            with contextlib.suppress(OSError), os.scandir(os.path.join(self._root, folder)) as entries:
                for entry in entries:
                    if not names_left:
                        return
                    names_left -= 1
                    yield f"{folder}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False):
                        queue.append(f"{folder}/{entry.name}")

    def _read_events(self) -> Iterator[tuple[int, int, str]]:
        for _ in range(_MAX_READS):
            data = self._inotify.read(_READ_BYTES)
            if not data:
                return
            offset = 0
            while offset < len(data):
                watch, mask, _, length = _EVENT_HEADER.unpack_from(data, offset)
                offset += _EVENT_HEADER.size + length
                yield watch, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
        yield -1, _QUEUE_OVERFLOW, ""
