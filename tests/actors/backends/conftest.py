import socket

import pytest

from actors.backends.http import endpoint
from support.home import own_home  # noqa: F401
from support.scripted_http import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def refusing():
    """The URL of a port that is ours and takes no connection."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


@pytest.fixture(autouse=True)
def long_best_effort_timeout(monkeypatch):
    """A loaded machine can take longer than the timeout for optional information."""
    monkeypatch.setattr(endpoint, "BEST_EFFORT_SECONDS", 30)
