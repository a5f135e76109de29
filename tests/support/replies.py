"""Builds what model servers send, and drives a backend's client against one."""

import contextlib
import json

import uvloop

from actors import backends
from actors.backends.types import ModelRequest, UserMessage
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.config.limits import Limits

DONE = b"data: [DONE]\n\n"
HELLO = ModelRequest("m", "be brief", (UserMessage("hello"),))


def event(payload):
    return b"data: %s\n\n" % json.dumps(payload).encode()


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def saying(*pieces):
    return b"".join(delta(content=piece) for piece in pieces) + delta("stop") + DONE


def line(done=False, **message):
    """Of Ollama's own stream."""
    return json.dumps({"message": message, "done": done}).encode() + b"\n"


class Heard(list):
    """A listener."""

    def __call__(self, role, text):
        self.append((role, text))

    def of(self, wanted):
        return "".join(text for role, text in self if role == wanted)


def drive(work, url, env=None, limits=None, **settings):
    """Run `work(client)` against a backend with these settings."""

    async def run():
        backend = Backend(**{"name": "test", "api": "openai", "url": url, **settings})
        bus = Bus("test", limits or Limits(), lambda _: None)
        async with contextlib.AsyncExitStack() as stack:
            client = backends.connect(backend, env or {}, bus)
            stack.push_async_callback(client.close)
            return await work(client)

    return uvloop.run(run())


def ask(url, query=HELLO, heard=None, **options):
    return drive(lambda client: client.reply(query, Heard() if heard is None else heard), url, **options)
