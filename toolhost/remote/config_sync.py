"""Keeps a remote copy of the owner's `tools/` and `sandbox.yaml`, and of nothing else in the configuration.

The link sends a digest of each file, the remote server answers with the files that it lacks, and the link sends those.
"""

import contextlib
import hashlib
import logging
import os
import stat
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from protocol.config import files, tools
from protocol.errors import ConfigError
from protocol.messages.remote import SyncConfig
from protocol.system import disk, paths
from protocol.text import replace_surrogates
from toolhost.paths import within, within_any

log = logging.getLogger(__name__)

_MAX_TOOLS_BYTES = 64 << 20
_MIN_CACHED_AGE_SECONDS = 2
"""A younger file's digest is not cached. Timestamps are coarse, so it could change again and keep the same ones."""


class _FileStamp(NamedTuple):
    """The metadata that changes when a file does."""

    inode: int
    size: int
    ctime_ns: int


_digest_cache: dict[str, tuple[_FileStamp, str]] = {}


class ConfigUploader:
    """The link's side of the sync. It remembers what it has sent, so that no change costs no round trip."""

    def __init__(self) -> None:
        self._synced_digests: dict[str, str] | None = None

    def invalidate(self) -> None:
        """Forget what was sent, because the remote copy may have changed."""
        self._synced_digests = None

    async def sync(self, ask: Callable[[SyncConfig], Awaitable[list[str]]]) -> None:
        """Bring the remote copy up to date.

        Raises ConfigError if the sandbox policy cannot be read: a remote tool must not run under a laxer one.
        """
        digests = _collect_digests()
        if digests == self._synced_digests:
            return

        requested = await ask(SyncConfig(digests))
        missing = digests.keys() & requested  # The remote machine gets no file that was not offered.
        if missing:
            try:
                contents = {name: _read_file(paths.config(name)) for name in missing}
            except OSError as error:
                raise ConfigError(f"cannot read {error.filename}: {error.strerror}; try again") from None
            # A file may have changed since its digest was made.
            digests |= {name: _digest(executable, data) for name, (executable, data) in contents.items()}
            await ask(SyncConfig(digests, contents))
        self._synced_digests = digests


def update_copy(request: SyncConfig) -> list[str]:
    """On the remote machine: delete the files that are not listed, write those sent, and return those still lacking."""
    top = paths.make_private_dir(paths.config())
    for folder, _, names in os.walk(top, topdown=False):
        for name in names:
            path = os.path.join(folder, name)
            if os.path.relpath(path, top) not in request.digests:
                os.unlink(path)
        if folder != top and not os.listdir(folder):
            os.rmdir(folder)

    for name, (executable, data) in request.contents.items():
        paths.make_private_dir(os.path.dirname(paths.config(name)))
        disk.write_atomic(paths.config(name), data, 0o700 if executable else 0o600)
    return [name for name, digest in request.digests.items() if _digest_file(paths.config(name)) != digest]


def _collect_digests() -> dict[str, str]:
    """Return the digest of each file to be copied, by its path relative to the configuration directory."""
    digests = {}
    policy = paths.config("sandbox.yaml")
    if os.path.lexists(policy):
        digests["sandbox.yaml"] = _digest(os.access(policy, os.X_OK), files.read_bytes(policy))

    bytes_left = _MAX_TOOLS_BYTES
    for path, size in _walk_tool_files():
        if size > bytes_left:
            log.warning("%s is not sent to remote hosts: tools/ is over %d MiB", path, _MAX_TOOLS_BYTES >> 20)
        elif digest := _digest_file(path):
            bytes_left -= size
            digests[os.path.relpath(path, paths.config())] = digest
    return digests


def _walk_tool_files() -> Iterator[tuple[str, int]]:
    """Yield the path and size of each file in `tools/` that may be copied.

    Symbolic links are followed, since dotfile managers make them, but never to a file that Ollie keeps private.
    """
    top = paths.config("tools")
    real_top = os.path.realpath(top)
    real_backends_file = os.path.realpath(paths.config("backends.conf"))
    private_paths = [os.path.realpath(directory) for directory in paths.own_directories()] + [real_backends_file]
    local_tool_files = _list_local_tool_files(top)

    def is_private(real_path: str) -> bool:
        if real_path == real_backends_file:
            return True
        return within_any(real_path, private_paths) and not within(real_path, real_top)

    visited = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in visited:  # Links can form a cycle.
            subfolders.clear()
            continue
        visited.add(real_folder)
        subfolders[:] = sorted(filter(_is_copied_name, subfolders))

        for name in sorted(filter(_is_copied_name, names)):
            path = os.path.join(folder, name)
            if path in local_tool_files:
                continue
            real_path = os.path.realpath(path)
            if is_private(real_path):
                continue
            with contextlib.suppress(OSError):
                info = os.stat(real_path)
                if stat.S_ISREG(info.st_mode):
                    yield path, info.st_size


def _is_copied_name(name: str) -> bool:
    """Return False for a hidden name, for bytecode, for a file of API keys, and for a name that is not UTF-8."""
    if name.startswith(".") or name in ("__pycache__", "backends.conf"):
        return False
    return name == replace_surrogates(name)


def _list_local_tool_files(top: str) -> set[str]:
    """Return the `.meta` file and the program of each tool that runs only on this machine. They may hold secrets."""
    found: set[str] = set()
    if not os.access(f"{top}/.", os.R_OK):
        return found
    for name in os.listdir(top):
        path = f"{top}/{name}"
        with contextlib.suppress(ConfigError):
            if name.endswith(".meta") and all(variant.local for variant in tools.load(path)):
                found |= {path, path.removesuffix(".meta")}
    return found


def _digest_file(path: str) -> str:
    """Return a file's digest, from the cache if the file has not changed, or an empty one if it cannot be read."""
    try:
        info = os.stat(path)
        stamp = _FileStamp(info.st_ino, info.st_size, info.st_ctime_ns)
        cached_stamp, cached_digest = _digest_cache.get(path, (None, ""))
        if cached_stamp == stamp:
            return cached_digest
        digest = _digest(*_read_file(path))
    except OSError:
        return ""
    if time.time() - info.st_ctime > _MIN_CACHED_AGE_SECONDS:
        _digest_cache[path] = (stamp, digest)
    return digest


def _read_file(path: str) -> tuple[bool, bytes]:
    """Return whether a file is executable, and its content."""
    with open(path, "rb") as file:
        return os.access(path, os.X_OK), file.read()


def _digest(executable: bool, data: bytes) -> str:
    suffix = "x" if executable else ""
    return hashlib.sha256(data).hexdigest()[:32] + suffix
