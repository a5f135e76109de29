"""Keeps a remote copy of the owner's `tools/` and `sandbox.yaml`, and of nothing else in the configuration."""

import contextlib
import hashlib
import logging
import os
import stat
import time
from collections.abc import Awaitable, Callable, Iterator

from protocol.config import files, tools
from protocol.errors import ConfigError
from protocol.messages.remote import SyncConfig
from protocol.system import disk, paths
from protocol.text import replace_surrogates
from toolhost.paths import within, within_any

log = logging.getLogger(__name__)
MAX_BYTES = 64 << 20
_SETTLED_SECONDS = 2
"""Timestamps are coarse: a file that is younger could change again and keep them."""

_digests: dict[str, tuple[tuple[int, ...], str]] = {}


class Original:
    """The owner's side."""

    def __init__(self) -> None:
        self._copied: dict[str, str] | None = None

    def doubt(self) -> None:
        """The remote copy may have changed unseen."""
        self._copied = None

    async def copy(self, ask: Callable[[SyncConfig], Awaitable[list[str]]]) -> None:
        """Raises BadConfig if the policy cannot be read: a remote tool must not run under a laxer one."""
        digests = dict(_shareable())
        if digests == self._copied:
            return
        if lacking := digests.keys() & await ask(SyncConfig(digests)):
            try:
                contents = {name: _read(paths.config(name)) for name in lacking}
            except OSError as error:
                raise ConfigError(f"cannot read {error.filename}: {error.strerror}; try again") from None
            digests |= {name: _digest(*content) for name, content in contents.items()}
            await ask(SyncConfig(digests, contents))
        self._copied = digests


def apply(request: SyncConfig) -> list[str]:
    """The remote side."""
    top = paths.make_private_dir(paths.config())
    for folder, _, names in os.walk(top, topdown=False):
        for path in (os.path.join(folder, name) for name in names):
            if os.path.relpath(path, top) not in request.digests:
                os.unlink(path)
        if folder != top and not os.listdir(folder):
            os.rmdir(folder)
    for name, (executable, data) in request.contents.items():
        paths.make_private_dir(os.path.dirname(paths.config(name)))
        disk.write_atomic(paths.config(name), data, 0o700 if executable else 0o600)
    return [name for name, digest in request.digests.items() if _digest_of(paths.config(name)) != digest]


def _shareable() -> Iterator[tuple[str, str]]:
    if os.path.lexists(policy := paths.config("sandbox.yaml")):
        yield "sandbox.yaml", _digest(os.access(policy, os.X_OK), files.read_bytes(policy))
    room = MAX_BYTES
    for path, size in _tool_files():
        if size > room:
            log.warning("%s is not sent to remote hosts: tools/ is over %d MiB", path, MAX_BYTES >> 20)
        elif digest := _digest_of(path):
            room -= size
            yield os.path.relpath(path, paths.config()), digest


def _tool_files() -> Iterator[tuple[str, int]]:
    """Links are followed, as dotfile managers make them, but never to what Ollie keeps private."""
    top = paths.config("tools")
    real_top, seen = os.path.realpath(top), set()
    private = [*map(os.path.realpath, (*paths.own_directories(), paths.config("backends.conf")))]
    staying = {path for meta in _local_metas(top) for path in (meta, meta.removesuffix(".meta"))}
    for folder, folders, names in os.walk(top, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in seen:
            folders.clear()
            continue
        seen.add(real_folder)
        folders[:] = sorted(filter(_is_shown, folders))
        for path in sorted({os.path.join(folder, name) for name in filter(_is_shown, names)} - staying):
            real = os.path.realpath(path)
            secret = real == private[-1] or (within_any(real, private) and not within(real, real_top))
            with contextlib.suppress(OSError):
                if not secret and stat.S_ISREG((info := os.stat(real)).st_mode):
                    yield path, info.st_size


def _is_shown(name: str) -> bool:
    return (
        not name.startswith(".") and name not in ("__pycache__", "backends.conf") and name == replace_surrogates(name)
    )


def _local_metas(top: str) -> Iterator[str]:
    """Tools that only ever run here may hold what should stay here."""
    for name in os.listdir(top) if os.access(f"{top}/.", os.R_OK) else ():
        with contextlib.suppress(ConfigError):
            if name.endswith(".meta") and all(form.local for form in tools.load(f"{top}/{name}")):
                yield f"{top}/{name}"


def _digest_of(path: str) -> str:
    """Empty if the file cannot be read."""
    try:
        info = os.stat(path)
        stamp = (info.st_ino, info.st_size, info.st_ctime_ns)
        if (known := _digests.get(path)) and known[0] == stamp:
            return known[1]
        digest = _digest(*_read(path))
    except OSError:
        return ""
    if time.time() - info.st_ctime > _SETTLED_SECONDS:
        _digests[path] = stamp, digest
    return digest


def _read(path: str) -> tuple[bool, bytes]:
    with open(path, "rb") as file:
        return os.access(path, os.X_OK), file.read()


def _digest(executable: bool, data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32] + "x" * executable
