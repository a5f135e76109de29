"""The real embedding model, for tests and the benchmark. 24 MB are downloaded once, under a lock."""

import asyncio
import os
from pathlib import Path

import pytest

from actors.embedded.download import Download
from actors.skills import model
from support.small_model import CACHE

_REAL_ENVIRONMENT = dict(os.environ)
"""With this machine's proxy and certificate variables, from before any test changes them."""


def fetch() -> Path:
    """Return the model's folder, after downloading it if need be."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(CACHE))
        entry = model.catalogue_entry()
        asyncio.run(Download(entry, _REAL_ENVIRONMENT).run())
        return Path(entry.path)
