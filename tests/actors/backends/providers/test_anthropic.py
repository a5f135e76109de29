"""What is particular to Anthropic's Messages API."""

import pytest
from msgspec.structs import replace

from actors.backends.types import Sampling, UserMessage
from support import apis
from support.apis import APIS, SIGNATURE, Answer, parse
from support.conversations import IMAGE, after_rejection, history, query, sent, to_message

THINK = Sampling(reasoning_effort="medium")


@pytest.mark.parametrize("name", ["anthropic", "copilot-messages"])
def test_claude_is_told_to_cache_the_system_prompt_and_the_last_two_requests(server, name):
    body = sent(server, APIS[name], query(history("anthropic"))).json
    marked = [
        (at, block is message["content"][-1])
        for at, message in enumerate(body["messages"])
        for block in message["content"]
        if "cache_control" in block
    ]
    assert marked == [(2, True), (4, True)] and body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("name", ["anthropic", "copilot-messages"])
def test_an_older_claude_gets_a_budget(server, name):
    message = "adaptive thinking is not supported on this model"
    first, second = after_rejection(server, name, message, query([UserMessage("hi")], sampling=THINK))
    assert (first.json["thinking"]["type"], first.json["output_config"]) == ("adaptive", {"effort": "medium"})
    assert second.json["thinking"] == {"type": "enabled", "budget_tokens": 8192}


@pytest.mark.parametrize(("writer", "thinks"), [("anthropic", True), ("openai", False)])
def test_a_budget_cannot_start_amid_another_models_calls(server, writer, thinks):
    card = {"id": "m", "max_tokens": 9000, "capabilities": {"thinking": {"types": {"adaptive": {"supported": False}}}}}
    body = sent(server, APIS["anthropic"]._replace(listing=card), query(history(writer)[:4], sampling=THINK)).json
    assert ("thinking" in body, body["max_tokens"]) == (thinks, 9000)


def test_claude_names_its_output_limit(server):
    message = "max_tokens: 32000 > 8192, which is the maximum allowed"
    asked = after_rejection(server, "anthropic", message, query([UserMessage("hi")]))
    assert [each.json["max_tokens"] for each in asked] == [32000, 8192]


def test_claude_is_allowed_to_drop_reasoning_that_a_compaction_unbound(server):
    message = "This thinking block is bound to a different conversation"
    _, second = after_rejection(server, "anthropic", message, query(history("anthropic")))
    assert second.json["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "thinking-binding" in second.headers["anthropic-beta"]


def test_reasoning_whose_signature_never_came_does_not_go_back(server):
    reply = parse("anthropic", apis.anthropic(Answer("ok", "Hm.")).replace(SIGNATURE.encode(), b""))
    assert (
        b"Hm."
        not in sent(server, APIS["anthropic"], query([UserMessage("a"), to_message(reply), UserMessage("b")])).body
    )


def test_the_image_of_a_failed_call_follows_the_results(server):
    prompt, reply, *results = history("anthropic")[:4]
    messages = [prompt, reply, *(replace(result, images=(IMAGE,)) for result in results)]
    good, failed, caption_image, _ = sent(server, APIS["anthropic"], query(messages)).json["messages"][2]["content"]
    assert [block["type"] for block in good["content"]] == ["image"]
    assert failed["is_error"] and [block["type"] for block in failed["content"]] == ["text"]
    assert caption_image["type"] == "image"


@pytest.mark.parametrize(
    ("effort", "limit", "max_tokens"), [("high", 128000, 32000), ("xhigh", 128000, 64000), ("max", 40000, 40000)]
)
def test_the_highest_efforts_get_more_room(server, effort, limit, max_tokens):
    api = APIS["anthropic"]._replace(listing={"id": "m", "max_tokens": limit})
    request = query([UserMessage("hi")], sampling=Sampling(reasoning_effort=effort))
    assert sent(server, api, request).json["max_tokens"] == max_tokens
