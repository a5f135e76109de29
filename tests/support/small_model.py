"""The small embedded model, for tests that need a real one. Import the fixture into the test module."""

import asyncio
import os
from pathlib import Path

import pytest

from actors.embedded import catalogue
from actors.embedded.download import Download
from protocol.system import paths

NAME = "smollm2-360m"
CACHE = Path(paths.installation(), ".models_cache")
_REAL_ENVIRONMENT = dict(os.environ)
"""With this machine's proxy and certificate variables, from before any test changes them."""
_SKIP_REASON = "needs the package libgomp1, and the `local` extra: pip install -e '.[local]'"
_DEMO_COPY = Path(paths.data("models", f"{NAME}.gguf"))


@pytest.fixture(scope="session")
def small_model() -> Path:
    """The converted GGUF. Unless `make demo` has it, 726 MB are downloaded once, under a lock."""
    for package in ("xllamacpp", "gguf"):
        pytest.importorskip(package, reason=_SKIP_REASON, exc_type=ImportError)
    if _DEMO_COPY.is_file():
        return _DEMO_COPY
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(CACHE))
        entry = catalogue.find(NAME)
        asyncio.run(Download(entry, _REAL_ENVIRONMENT).run())
        return Path(entry.path)


def install(model: Path, data_home: Path) -> None:
    """Make `model = smollm2-360m` work with no download where XDG_DATA_HOME is `data_home`."""
    Path(paths.make_private_dir(str(data_home / "ollie" / "models")), model.name).symlink_to(model)
