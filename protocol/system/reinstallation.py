"""Notices that Ollie's own files are missing, as they are while an installer replaces them, and waits for them."""

import asyncio
import glob
import importlib
import os
import sys
import time

from protocol.errors import OllieError
from protocol.system import paths

_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.2
_SETTLE_SECONDS = 1
"""How long the files must have been back. An installer may still be writing the last of them."""


def _find_record() -> str:
    """Return the path of the installed wheel's RECORD, which installers write last, or "" if there is none."""
    return next(glob.iglob(glob.escape(paths.installation()) + "/ollie-*.dist-info/RECORD"), "")


_landmarks = [path for path in (sys.executable, paths.shipped("data", "tools")) if os.path.exists(path)]
_record = _find_record()


class InstallationMissing(OllieError):
    """Ollie's own files are not where they were when the service started."""

    def __init__(self) -> None:
        super().__init__(
            f"Ollie's own files are missing from {paths.installation()}, or its Python is; "
            "finish installing Ollie, and run `ollie restart` if it is now somewhere else"
        )


def is_under_way() -> bool:
    """Return whether files that were there when the service started are missing now."""
    global _record
    if _record and not os.access(_record, os.F_OK):
        new_record = _find_record()  # Its directory is named after the version.
        if not new_record:
            return True
        _record = new_record
    return not all(os.access(path, os.F_OK) for path in _landmarks)


async def wait() -> bool:
    """Wait until the files are back, and return False if they stay away."""
    last_missing = time.monotonic()
    deadline = last_missing + _TIMEOUT_SECONDS
    while time.monotonic() - last_missing < _SETTLE_SECONDS:
        await asyncio.sleep(_POLL_SECONDS)
        if is_under_way():
            last_missing = time.monotonic()
            if last_missing > deadline:
                return False
    importlib.invalidate_caches()  # Python remembers the directories that it did not find.
    return True
