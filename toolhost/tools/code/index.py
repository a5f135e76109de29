"""A cache of the facts of source files, kept between calls. Each source folder has one cache file."""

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
from toolhost.tools.code import languages, workers
from toolhost.tools.code.facts import FileFacts, extract_facts
from toolhost.tools.code.source import CodeFile, UnparsableError, read_source

_SECOND_NS = 10**9
_CLOCK_TICK_NS = 20_000_000  # A file can change twice within one tick and keep the same times.
_CHECKSUM_BYTES = 32


class IndexEntry(msgspec.Struct, array_like=True, gc=False):
    """The cached facts of one file."""

    stamp: str
    """Identifies the version of the file. If it is empty, the entry is not cached."""
    names: bytes
    """The names that the file defines, in lower case, each between newlines. A search need not decode the rest."""
    encoded_facts: bytes

    def decode_facts(self) -> FileFacts:
        """Return the file's facts."""
        return msgspec.msgpack.decode(self.encoded_facts, type=FileFacts)


class FactsIndex:
    """Returns the facts of files, and parses only the files that have changed.

    Use it as a context manager, which saves the new entries. If the cache is not usable, it is only slower.
    """

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, IndexEntry]] = {}  # The entries by folder, and then by file name.
        self._changed_folders: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for folder in self._changed_folders:
            with contextlib.suppress(OSError):
                _save_cache(folder, self._folders[folder])

    def entries(
        self, paths: list[str], should_parse: Callable[[CodeFile], bool] = lambda _: True
    ) -> Generator[tuple[str, IndexEntry | UnparsableError], None, None]:
        """Yield each path with its entry, in order. A file that is not cached is left out unless `should_parse`."""

        def build_entry(path: str) -> IndexEntry | None:
            stamp = _stamp(path)  # Taken first, so that a change during the read makes the entry stale.
            source = read_source(path)
            if not should_parse(source):
                return None
            facts = extract_facts(source)
            names = "\n".join(["", *{symbol.name.lower() for symbol in facts.symbols}, ""])
            return IndexEntry(stamp, names.encode(), msgspec.msgpack.encode(facts))

        cached = {path: self._look_up(path) for path in paths}
        uncached = [path for path, entry in cached.items() if not entry]
        with contextlib.closing(workers.map_files(build_entry, uncached)) as results:
            for path, entry in cached.items():
                if entry:
                    yield path, entry
                    continue
                _, result = next(results)
                if isinstance(result, IndexEntry) and result.stamp:
                    self._add(path, result)
                if result:
                    yield path, result

    def _look_up(self, path: str) -> IndexEntry | None:
        """Return a file's cached entry, unless the file has changed since."""
        folder, name = os.path.split(path)
        if folder not in self._folders:
            self._folders[folder] = _load_cache(folder)
        entry = self._folders[folder].get(name)
        return entry if entry and entry.stamp == _stamp(path) else None

    def _add(self, path: str, entry: IndexEntry) -> None:
        folder, name = os.path.split(path)
        self._folders[folder][name] = entry
        self._changed_folders.add(folder)


def _stamp(path: str) -> str:
    """Return a string that changes when the file does. It is empty if the file is so new that a change may not show."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    tick = _CLOCK_TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS  # Some file systems keep only seconds.
    if abs(time.time_ns() - status.st_ctime_ns) < tick:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _cache_path(folder: str) -> str:
    digest = hashlib.sha256(os.fsencode(os.path.abspath(folder))).hexdigest()
    return paths.cache("code", digest[:24])


def _load_cache(folder: str) -> dict[str, IndexEntry]:
    """Return a folder's entries by file name. There are none if the cache is missing, damaged or of another version."""
    with contextlib.suppress(OSError, msgspec.DecodeError), open(_cache_path(folder), "rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        data = file.read()
        if checksum == _checksum(data):
            entries = msgspec.msgpack.decode(data, type=dict[bytes, IndexEntry])
            return {os.fsdecode(name): entry for name, entry in entries.items()}
    return {}


def _save_cache(folder: str, entries: dict[str, IndexEntry]) -> None:
    """Save the entries of the files that still exist.

    The write is in place and not synced, because the checksum reveals a torn write, or two at once.
    """
    existing = set(os.listdir(folder or "."))
    data = msgspec.msgpack.encode({os.fsencode(name): entry for name, entry in entries.items() if name in existing})
    path = _cache_path(folder)
    paths.make_private_dir(os.path.dirname(path))
    with open(path, "wb") as file:
        file.write(_checksum(data) + data)


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(_extractor_version() + data).digest()


@functools.cache
def _extractor_version() -> bytes:
    """Return a value that changes whenever the code in this folder, the queries or the grammars do."""
    folders = os.path.dirname(__file__), paths.shipped("data", "code")
    files = sorted(entry.path for folder in folders for entry in os.scandir(folder) if entry.is_file())
    for module in languages.GRAMMAR_MODULES:
        spec = importlib.util.find_spec(module)
        if spec and spec.origin:
            files.append(spec.origin)
    return repr([(status.st_size, status.st_ctime_ns) for status in map(os.stat, files)]).encode()
