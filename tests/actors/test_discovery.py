import asyncio
import socket
import threading

import pytest

from actors import discovery


@pytest.fixture
def slow_lookup(tmp_path, monkeypatch):
    """No backends.conf, and a name lookup that hangs until the test sets the event that this returns."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    released = threading.Event()

    def getaddrinfo(*_):
        assert released.wait(20), "the lookup blocked the event loop"
        raise socket.gaierror("no such host")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return released


def test_the_loop_runs_on_while_ollama_is_looked_for(slow_lookup):
    async def run():
        env = {"OLLAMA_HOST": "slow.test"}
        asyncio.get_running_loop().call_later(0.05, slow_lookup.set)
        return await asyncio.gather(discovery.detect_default(env), discovery.list_backends(env))

    default, listed = asyncio.run(run())
    assert default == "embedded"
    assert [backend.name for backend in listed] == ["embedded"]


def test_a_key_decides_without_a_look_for_ollama(slow_lookup):
    env = {"OLLAMA_HOST": "slow.test", "GROQ_API_KEY": "k"}
    assert asyncio.run(discovery.detect_default(env)) == "groq"
