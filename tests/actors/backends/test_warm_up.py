"""What the fork server does once for every agent."""

import subprocess
import sys

from support.replies import OK

AFTER_WARM_UP = """
import os, sys, threading, uvloop
from actors import backends
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from actors.backends.types import ModelRequest, UserMessage

async def main():
    bus = Bus("test", Limits(), print)
    client = backends.connect(Backend(api="openai", url=sys.argv[1]), {}, bus)
    before = set(sys.modules)
    await client.reply(ModelRequest("m", "", [UserMessage("hi")]), lambda *_: None)
    assert set(sys.modules) == before, set(sys.modules) - before

files = os.listdir("/proc/self/fd")
started = []
threading.setprofile(lambda *_: started.append(True))
backends.warm_up()
assert not started, "a thread ran"
assert os.listdir("/proc/self/fd") == files and len(os.listdir("/proc/self/task")) == 1
assert not {"rich", "click", "pygments", "numpy", "gguf", "xllamacpp"} & set(sys.modules)
uvloop.run(main())
"""


def test_warming_up_leaves_nothing_behind_and_nothing_to_import(server):
    server.on("", OK)
    done = subprocess.run([sys.executable, "-P", "-c", AFTER_WARM_UP, server.url], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
