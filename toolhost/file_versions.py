"""Keeps a model from replacing a file that has changed since it last saw it.

For each agent, the tool host records the version of each file that a tool has shown or written. A change that the agent
makes to that very version updates the record. Any other leaves it out of date, until the file is shown again.
"""

import asyncio
import contextlib
import fnmatch
import glob
import hashlib
import logging
import os
import re
import stat
from collections.abc import Iterable
from typing import Any

import msgspec

from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.tool_arguments import NamedPath
from toolhost.locks import LockRequest
from toolhost.paths import resolve, within_any
from toolhost.tools.common import lookalike

log = logging.getLogger(__name__)

_MAX_HASHED_BYTES = 16 << 20
_WORD = re.compile(r"""[^\s/'"`;|&<>()=,:]+""")
_MAX_WILDCARDS = 20

Stamp = tuple[int, int, int]
"""A file's inode, size and change time. While these are the same, so are its contents."""


class FileVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an agent last saw of a file. It is stored as one line of JSON, and the last line for a path counts."""

    path: bytes
    stamp: Stamp | None = None
    """None if the file is gone."""
    digest: str = ""
    """Empty if the contents are not known. It tells a file that was only touched, or put back, from a changed one."""
    unseen_in: str = ""
    """The batch in which a read found the file changed. The rest of that batch was written without the result."""


class SeenFiles:
    """One agent's versions, by real path. They are kept in an append-only file, unless its session is ephemeral."""

    def __init__(self, log_path: str | None) -> None:
        self.log_path = log_path
        self.versions: dict[str, FileVersion] = {}
        if log_path:
            with contextlib.suppress(OSError), open(log_path, "rb") as file:
                for line in file:
                    with contextlib.suppress(msgspec.DecodeError):  # A crash or a full disk can cut a line.
                        self._apply(msgspec.json.decode(line, type=FileVersion))

    def record(self, version: FileVersion) -> None:
        """Note a file's version."""
        if version == self.versions.get(os.fsdecode(version.path)):
            return
        self._apply(version)
        if not self.log_path:
            return
        try:
            paths.make_private_dir(os.path.dirname(self.log_path))
            with open(self.log_path, "ab") as file:
                file.write(b"\n" + msgspec.json.encode(version))
        except OSError as error:
            log.info("cannot record which version of a file an agent has seen: %s", error)

    def _apply(self, version: FileVersion) -> None:
        if version.stamp:
            self.versions[os.fsdecode(version.path)] = version
        else:
            self.versions.pop(os.fsdecode(version.path), None)


class SeenFilesTable:
    """Every agent's `SeenFiles`. Those that are stored are in memory only during a turn."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], SeenFiles] = {}
        """By session and agent."""

    def get(self, caller: Caller) -> SeenFiles:
        """Return what a caller has seen."""
        key = (caller.session, caller.agent)
        if key not in self._loaded:
            self._loaded[key] = SeenFiles(_log_path(*key) if caller.checkpoint else None)
        return self._loaded[key]

    def unload(self, agent: str) -> None:
        """Free the memory of an agent whose turn has ended."""
        self._loaded = {key: seen for key, seen in self._loaded.items() if key[1] != agent or not seen.log_path}

    def delete(self, session: str | None = None, agent: str | None = None) -> None:
        """Delete the records of a session's agents, or of one agent."""
        self._loaded = {key: seen for key, seen in self._loaded.items() if key[0] != session and key[1] != agent}
        pattern = f"{glob.escape(session) if session else '*'}.{glob.escape(agent) if agent else '*'}"
        for name in glob.glob(pattern, root_dir=paths.state("seen")):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(paths.state("seen", name))


class VersionCheck:
    """One call's part in this. `find_outdated` comes just before the tool runs, and `record` just after."""

    def __init__(self, seen: SeenFiles, batch: str, cwd: str, named: list[NamedPath]) -> None:
        self._seen = seen
        self._batch = batch
        self._shown = [resolve(cwd, _find_shown(cwd, each.path)) for each in named if each.use == "show"]
        self._replaced = {resolve(cwd, each.path): each.path for each in named if each.use == "replace"}
        self._stamps: dict[str, Stamp | None] = {}
        """The files to look at afterwards, as they were before the call."""
        self._new: list[str] = []
        """The files that the call says it writes, and that the agent has not seen."""

    async def find_outdated(self, lock: LockRequest, values: dict[str, Any]) -> list[str]:
        """Return the files, as the call names them, that it would replace although they have changed."""
        versions = self._seen.versions
        if lock.is_edit:
            own = [path for path in versions if within_any(path, lock.paths)]
            self._new = [path for path in lock.paths if path not in versions]
        elif lock.scope == "global":
            own = _find_mentioned(versions, values)
        else:
            own = []

        outdated = []
        for path in dict.fromkeys([*own, *self._replaced]):
            stamp = _stamp(path)
            if path not in versions or not stamp or await self._is_current(path, versions[path], stamp):
                self._stamps[path] = stamp
            elif path in self._replaced:
                outdated.append(self._replaced[path])
        self._stamps |= {path: _stamp(path) for path in self._shown}
        return outdated

    async def record(self, succeeded: bool) -> None:
        """Record what the call has shown or written. Only success proves that the sandbox let it see a new file."""
        for path in dict.fromkeys([*self._stamps, *self._new]):
            old = self._seen.versions.get(path)
            stamp = _stamp(path)
            if path in self._shown:
                if succeeded and not (old and old.stamp == stamp):
                    await self._record_shown(path, old)
            elif (old and stamp != self._stamps.get(path)) or (not old and stamp and succeeded):
                self._seen.record(await asyncio.to_thread(_read_version, path))

    async def _is_current(self, path: str, version: FileVersion, stamp: Stamp) -> bool:
        if version.unseen_in == self._batch and path in self._replaced:
            return False
        return stamp == version.stamp or _has_same_contents(version, await asyncio.to_thread(_read_version, path))

    async def _record_shown(self, path: str, old: FileVersion | None) -> None:
        version = await asyncio.to_thread(_read_version, path)
        if version.stamp != self._stamps[path]:  # It changed during the call, so nobody knows what was shown.
            version = FileVersion(version.path, self._stamps[path])
        elif old and not _has_same_contents(old, version):
            version = msgspec.structs.replace(version, unseen_in=self._batch)
        self._seen.record(version)


def _find_shown(cwd: str, path: str) -> str:
    """Return the file that is shown for a path, which may be one whose name only looks the same."""
    path = os.path.join(cwd, os.path.expanduser(path))
    return path if os.path.lexists(path) else lookalike.find(path) or path


def _find_mentioned(known: Iterable[str], values: dict[str, Any]) -> list[str]:
    """Return the files that a command names, in full or as in `*.py`.

    Only a change to one of these is taken for the command's. The user may save any file while a long command runs.
    """
    text = "\n".join(value for value in values.values() if isinstance(value, str))
    words = dict.fromkeys(_WORD.findall(text))
    wildcards = [word for word in words if "*" in word and word.strip("*.")][:_MAX_WILDCARDS]

    def is_mentioned(name: str) -> bool:
        is_named = name in words if _WORD.fullmatch(name) else name in text.replace("\\", "")
        return is_named or any(fnmatch.fnmatchcase(name, wildcard) for wildcard in wildcards)

    return [path for path in known if is_mentioned(os.path.basename(path))]


def _has_same_contents(first: FileVersion, second: FileVersion) -> bool:
    return bool(first.digest) and first.digest == second.digest


def _stamp(path: str) -> Stamp | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return (info.st_ino, info.st_size, info.st_ctime_ns) if stat.S_ISREG(info.st_mode) else None


def _read_version(path: str) -> FileVersion:
    stamp = _stamp(path)
    digest = ""
    if stamp and stamp[1] <= _MAX_HASHED_BYTES:
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
        with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as file:
            digest = hashlib.sha256(file.read(stamp[1]) or b"").hexdigest()
    return FileVersion(os.fsencode(path), stamp, digest)


def _log_path(session: str, agent: str) -> str:
    return paths.state("seen", f"{session}.{agent}")
