"""The real embedding model, for tests and the benchmark. 24 MB are downloaded once, under a lock."""

import asyncio
import os
from pathlib import Path

import pytest

from actors.embedded.download import Download
from actors.skills import model
from support.small_model import CACHE

_MACHINE = dict(os.environ)


def fetch() -> Path:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(CACHE))
        entry = model.entry()
        asyncio.run(Download(entry, _MACHINE).run())
        return Path(entry.path)
