"""The addresses at which a server has ever answered, by which an outage is told from a mistake in a URL.

Each is an empty file, so that agents need no lock to share the list.
"""

import contextlib
import hashlib
import os

from protocol.system import paths

_remembered: set[str] = set()
"""The URLs that this process has stored, so that a reply costs no system call."""


def remember(url: str) -> None:
    """Note that a server has answered at a URL. If the disk refuses, only this process knows."""
    if url in _remembered:
        return
    _remembered.add(url)
    with contextlib.suppress(OSError):
        paths.make_private_dir(paths.state("servers"))
        os.close(os.open(_path(url), os.O_WRONLY | os.O_CREAT, 0o600))


def has_answered(url: str) -> bool:
    """Return whether a server has ever answered at a URL."""
    return url in _remembered or os.path.exists(_path(url))


def _path(url: str) -> str:
    return paths.state("servers", hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32])
