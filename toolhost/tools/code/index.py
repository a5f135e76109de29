"""The facts of many files, kept between calls in the cache directory, in one shelf for each folder."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Callable, Generator
from typing import Self

import msgspec

from protocol.system import paths
from toolhost.tools.code import facts, languages, source, workers
from toolhost.tools.code.facts import Facts
from toolhost.tools.code.source import Source, Unfit

_SECOND = 10**9
_TICK = 20_000_000  # nanoseconds; a file can change twice within one and keep its times


class Entry(msgspec.Struct, array_like=True, gc=False):
    stamp: str
    names: bytes
    """Those that it defines, in lower case, each between newlines: a search need not unpack the rest."""
    packed: bytes

    def facts(self) -> Facts:
        return msgspec.msgpack.decode(self.packed, type=Facts)


class Index:
    """Use it in a `with`, which saves what it has learnt. Without a usable cache it is only slower."""

    def __init__(self) -> None:
        self._shelves: dict[str, dict[str, Entry]] = {}
        self._changed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for folder in self._changed:
            with contextlib.suppress(OSError):
                present = set(map(os.fsencode, os.listdir(folder or ".")))
                shelf = {os.fsencode(name): entry for name, entry in self._shelves[folder].items()}
                _store(_shelf_path(folder), {name: shelf[name] for name in shelf.keys() & present})

    def entries(
        self, paths: list[str], wanted: Callable[[Source], bool] = lambda _: True
    ) -> Generator[tuple[str, Entry | Unfit], None, None]:
        """In order. A file that is not yet known is passed over unless it is `wanted`."""

        def learn(path: str) -> Entry | None:
            stamp, text = _stamp(path), source.read(path)
            if not wanted(text):
                return None
            found = facts.extract(text)
            names = "\n".join(["", *{symbol.name.lower() for symbol in found.symbols}, ""])
            return Entry(stamp, names.encode(), msgspec.msgpack.encode(found))

        known = {path: self._recall(path) for path in paths}
        with contextlib.closing(workers.each(learn, [path for path in known if not known[path]])) as learnt:
            for path, remembered in known.items():
                entry = remembered or next(learnt)[1]
                if not remembered and isinstance(entry, Entry) and entry.stamp:
                    folder, name = os.path.split(path)
                    self._shelves[folder][name] = entry
                    self._changed.add(folder)
                if entry:
                    yield path, entry

    def _recall(self, path: str) -> Entry | None:
        folder, name = os.path.split(path)
        if folder not in self._shelves:
            self._shelves[folder] = _load(_shelf_path(folder))
        entry = self._shelves[folder].get(name)
        return entry if entry and entry.stamp == _stamp(path) else None


def _stamp(path: str) -> str:
    """Empty for a file so fresh that its next change might not show."""
    try:
        found = os.stat(path)
    except OSError:
        return ""
    tick = _TICK if found.st_ctime_ns % _SECOND else 2 * _SECOND  # Some file systems keep whole seconds.
    if abs(time.time_ns() - found.st_ctime_ns) < tick:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _shelf_path(folder: str) -> str:
    return paths.cache("code", hashlib.sha256(os.fsencode(os.path.abspath(folder))).hexdigest()[:24])


def _seal(data: bytes) -> bytes:
    return hashlib.sha256(_makers() + data).digest()


@functools.cache
def _makers() -> bytes:
    """Changes with this code, the queries and the grammars."""
    folders = os.path.dirname(__file__), paths.shipped("data", "code")
    files = sorted(entry.path for folder in folders for entry in os.scandir(folder) if entry.is_file())
    for module in languages.MODULES:
        if (found := importlib.util.find_spec(module)) and found.origin:
            files.append(found.origin)
    return repr([(each.st_size, each.st_ctime_ns) for each in map(os.stat, files)]).encode()


def _load(path: str) -> dict[str, Entry]:
    with contextlib.suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
        seal, data = file.read(32), file.read()
        if seal == _seal(data):
            shelf = msgspec.msgpack.decode(data, type=dict[bytes, Entry])
            return {os.fsdecode(name): entry for name, entry in shelf.items()}
    return {}


def _store(path: str, shelf: dict[bytes, Entry]) -> None:
    """In place and unsynced: the seal shows up a torn write, or two at once."""
    paths.make_private_dir(os.path.dirname(path))
    data = msgspec.msgpack.encode(shelf)
    with open(path, "wb") as file:
        file.write(_seal(data) + data)
