"""A real model, with no script, through the whole service."""

import contextlib
import os
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support.small_model import NAME, install, small_model  # noqa: F401

LISTENING = "0A"


def listening_addresses(pid):
    """Return the addresses, in the kernel's hexadecimal, on which a process takes TCP connections."""
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(link))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return [row[1] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets]


@pytest.mark.timeout(1800)  # The first run downloads the model, and llama.cpp crawls on a busy machine.
def test_the_embedded_model_calls_a_tool_and_serves_nobody_else(world, small_model):  # noqa: F811
    install(small_model, world.stored.parent)
    world.put(world.config / "backends.conf", f"[embedded]\nmodel = {NAME}\n")
    # It decodes greedily, so the same prompt gets the same call.
    run = world.spawn("ollie", "run", "Create a file named hello.txt that contains: Hello from Ollie")
    answer, activity = run.communicate()
    assert run.returncode == 0 and answer.strip(), activity
    assert "Hello from Ollie" in (world.project / "hello.txt").read_text()

    (address,) = listening_addresses(*world.pids("embedded"))
    host, port = address.split(":")
    assert host == "0100007F"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = b'{"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}'
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"http://127.0.0.1:{int(port, 16)}/v1/chat/completions", body)
