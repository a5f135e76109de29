"""A conversation with everything in it, and the bodies of the requests that it makes."""

from msgspec.structs import replace

from actors.backends.types import AssistantMessage, Image, ModelRequest, ToolMessage, UserMessage
from protocol.messages.toolhost import Tool
from support import apis
from support.replies import RecordingListener, ask, with_client
from support.scripted_http import whole

CACHE_MARKER = b',"cache_control":{"type":"ephemeral"}'
IMAGE = Image("image/png", b"\x89PNG pixels")
IMAGE_BASE64 = b"iVBORyBwaXhlbHM="
SHELL = Tool("shell", "Runs.", {"properties": {"cmd": {"type": "string"}}, "anyOf": [{"required": ["cmd"]}]})


def to_message(reply):
    """Return a reply as the message that the agent would record."""
    return AssistantMessage(reply.text, reply.calls, reply.reasoning, reply.provider_state)


def history(form, images=()):
    """Return a history as written by model `m` of backend `test`, which speaks this wire format."""
    first = to_message(apis.parse(form, apis.WIRES[form].build(apis.RICH)))
    second = to_message(apis.parse(form, apis.WIRES[form].build(apis.Answer("Done.", "Hm."))))
    one, two = first.calls
    results = ToolMessage(one, "", images=images), ToolMessage(two, "no \udcff such", True)
    return [UserMessage("go", images), first, *results, UserMessage("and hurry"), second, UserMessage("again")]


def query(messages, **changes):
    """Return a request with this history, a system prompt and one tool."""
    return replace(ModelRequest("m", "be brief", messages, [SHELL], cache_key="session"), **changes)


def sent(server, api, request, **settings):
    """Send a request through this API, and return it as the server received it."""
    asked = api.serve(server, apis.Answer("ok"))
    ask(server.url, request, RecordingListener(), **api.settings | settings)
    return asked[-1]


def converse(server, api, *histories, **changes):
    """Ask with each history in turn, on one client. Return the listener."""

    async def work(client):
        for messages in histories:
            await client.reply(query(messages, **changes), listener)

    listener = RecordingListener()
    with_client(work, server.url, **api.settings)
    return listener


def rejection(message, status=400):
    """Return a scripted server's answer with this error."""
    return whole({"error": {"message": message}}, status)


def after_rejection(server, name, message, request):
    """The request that was refused with these message, and the one that followed."""
    asked = apis.APIS[name].serve(server, rejection(message), apis.Answer("ok"))
    assert ask(server.url, request, **apis.APIS[name].settings).text == "ok"
    return asked
