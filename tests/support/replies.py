"""Builds what model servers send, and drives a backend's client against one."""

import contextlib
import json

import uvloop

from actors import backends
from actors.backends.types import ModelRequest, UserMessage
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from support.scripted_http import chunked

DONE = b"data: [DONE]\n\n"
HELLO = ModelRequest("m", "be brief", (UserMessage("hello"),))


def event(payload):
    """Return a server-sent event with this JSON."""
    return b"data: %s\n\n" % json.dumps(payload).encode()


def delta(finish=None, **fields):
    """Return a Chat Completions chunk with these fields."""
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def saying(*pieces):
    """Return a whole Chat Completions stream whose text comes in these pieces."""
    return b"".join(delta(content=piece) for piece in pieces) + delta("stop") + DONE


OK = chunked(saying("ok"))
"""A scripted server's answer: a Chat Completions reply that says "ok"."""


def line(done=False, **message):
    """Return a line of Ollama's native stream."""
    return json.dumps({"message": message, "done": done}).encode() + b"\n"


class RecordingListener(list):
    """A listener that records each role and text that it is given."""

    def __call__(self, role, text):
        self.append((role, text))

    def of(self, wanted_role):
        """Return all the text of one role."""
        return "".join(text for role, text in self if role == wanted_role)


def with_client(work, url, env=None, limits=None, **settings):
    """Run `work(client)` against a backend with these settings."""

    async def run():
        backend = Backend(**{"name": "test", "api": "openai", "url": url, **settings})
        bus = Bus("test", limits or Limits(), lambda _: None)
        async with contextlib.AsyncExitStack() as stack:
            client = backends.connect(backend, env or {}, bus)
            stack.push_async_callback(client.close)
            return await work(client)

    return uvloop.run(run())


def ask(url, request=HELLO, listener=None, **options):
    """Return one reply from a backend with these settings."""
    return with_client(
        lambda client: client.reply(request, RecordingListener() if listener is None else listener), url, **options
    )


async def reply_three_times(client):
    """Return the texts of three replies from one client."""
    return [(await client.reply(HELLO, RecordingListener())).text for _ in range(3)]
