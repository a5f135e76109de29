"""A throw-away home, for tests that run Ollie's code in their own process."""

import pytest

from protocol.system.paths import XDG_DEFAULTS


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Keep configuration and sign-ins in a throw-away home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in XDG_DEFAULTS:
        monkeypatch.delenv(variable, raising=False)
