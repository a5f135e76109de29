"""A conversation with everything in it, and the bodies of the requests that it makes."""

from msgspec.structs import replace

from actors.backends.types import AssistantMessage, Image, ModelRequest, ToolMessage, UserMessage
from protocol.messages.toolhost import Tool
from support import apis
from support.replies import Heard, ask

MARKER = b',"cache_control":{"type":"ephemeral"}'
PICTURE = Image("image/png", b"\x89PNG pixels")
PICTURE_SENT = b"iVBORyBwaXhlbHM="
SHELL = Tool("shell", "Runs.", {"properties": {"cmd": {"type": "string"}}, "anyOf": [{"required": ["cmd"]}]})


def said(reply):
    return AssistantMessage(reply.text, reply.calls, reply.reasoning, reply.provider_state)


def history(form, images=()):
    """As written by model `m` of backend `test`, which speaks this form."""
    first = said(apis.parse(form, apis.WIRES[form].build(apis.RICH)))
    second = said(apis.parse(form, apis.WIRES[form].build(apis.Answer("Done.", "Hm."))))
    one, two = first.calls
    results = ToolMessage(one, "", images=images), ToolMessage(two, "no \udcff such", True)
    return [UserMessage("go", images), first, *results, UserMessage("and hurry"), second, UserMessage("again")]


def query(messages, **changes):
    return replace(ModelRequest("m", "be brief", messages, [SHELL], cache_key="session"), **changes)


def sent(server, api, question, **settings):
    asked = api.serve(server, apis.Answer("ok"))
    ask(server.url, question, Heard(), **api.settings | settings)
    return asked[-1]
