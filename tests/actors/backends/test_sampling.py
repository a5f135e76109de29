"""Efforts that a model lacks, and output caps that an account or a server does not allow."""

import pytest

from actors.backends.types import ErrorKind, ModelError, Sampling, UserMessage
from support.apis import APIS, Answer
from support.conversations import converse, query, rejection, sent
from support.replies import RecordingListener, ask, reply_three_times, with_client

HI = [UserMessage("hi")]
READ_EFFORT = {
    "openai": lambda body: body.get("reasoning_effort"),
    "responses": lambda body: body["reasoning"]["effort"],
    "anthropic": lambda body: body["output_config"]["effort"],
    "gemini": lambda body: body["generationConfig"]["thinkingConfig"]["thinkingLevel"].lower(),
}
CHAT = APIS["openai"]


def no_credit(tokens):
    words = "This request requires more credits, or fewer max_tokens. You requested up to 65536 tokens, but can only"
    return rejection(f"{words} afford {tokens}. To increase, visit the settings", 402)


def over_quota(requested):
    words = "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested"
    return rejection(f"{words} {requested}, please reduce your message size and try again.", 413)


def caps(asked):
    return [each.json.get("max_tokens") or each.json.get("max_completion_tokens") for each in asked]


@pytest.mark.parametrize(
    ("name", "wanted", "message", "nearest"),
    [
        ("gemini", "minimal", "Thinking level MINIMAL is not supported for this model.", "low"),
        (
            "gemini",
            "none",
            "'minimal' is not a supported thinking level. Allowed values are: low, high.",
            "low",
        ),
        ("gemini", "medium", "Thinking level MEDIUM is not supported for this model.", "high"),
        (
            "anthropic",
            "xhigh",
            "It does not support effort level 'xhigh'. Supported levels: high, max.",
            "high",
        ),
        ("responses", "none", "'reasoning.effort' does not support 'none'. Supported values are: 'low'.", "low"),
        ("copilot-responses", "max", "Invalid value: 'max'. Supported values are: 'low', and 'xhigh'.", "xhigh"),
        ("openai", "minimal", "`reasoning_effort` must be one of `none`, `low`, `medium`, or `high`", "low"),
        ("openai", "none", "Unrecognized request argument: reasoning_effort is not supported with this model", None),
    ],
)
def test_an_effort_that_the_model_lacks_becomes_the_nearest(server, name, wanted, message, nearest):
    api = APIS[name]
    asked = api.serve(server, rejection(message), Answer("ok"))
    listener = converse(server, api, HI, HI, sampling=Sampling(reasoning_effort=wanted))
    assert [READ_EFFORT[api.form](each.json) for each in asked[1:]] == [nearest, nearest]
    assert listener.of("info").count(f"m has no reasoning effort `{wanted}`") == 1
    assert api.form != "responses" or asked[-1].json["reasoning"]["summary"] == "auto"


@pytest.mark.parametrize(("wanted", "level"), [("none", "low"), ("minimal", "low"), ("xhigh", "high"), ("max", "high")])
def test_the_default_gemini_is_sent_only_levels_that_it_has(server, wanted, level):
    api = APIS["gemini"]._replace(path="/models/gemini-3.8-flash:streamGenerateContent?alt=sse")
    request = query(HI, model="gemini-3.8-flash", sampling=Sampling(reasoning_effort=wanted))
    assert READ_EFFORT["gemini"](sent(server, api, request).json) == level


@pytest.mark.parametrize(
    ("wanted", "message", "requests"),
    [
        ("high", "Unsupported parameter: 'reasoning_effort' is not supported with this model.", 1),
        ("hgih", "Invalid value: 'hgih'. Supported values are: 'low', 'high'.", 1),
        ("high", "This effort level is not supported.", 8),
    ],
)
def test_an_error_that_no_effort_fixes_is_shown(server, wanted, message, requests):
    asked = CHAT.serve(server, rejection(message))
    with pytest.raises(ModelError, match=message[:20]):
        converse(server, CHAT, HI, sampling=Sampling(reasoning_effort=wanted))
    assert len(asked) == requests


@pytest.mark.parametrize("max_tokens", [None, 65536])
def test_a_cap_that_the_credit_covers_is_sent_and_kept(server, max_tokens):
    asked = CHAT.serve(server, no_credit(30104), Answer("ok"), Answer("ok"), no_credit(20000), Answer("ok"))
    listener = converse(server, CHAT, HI, HI, HI, sampling=Sampling(max_tokens=max_tokens))
    assert caps(asked) == [max_tokens, 27093, 27093, 27093, 18000]
    assert listener.of("info") == "the account's credit or quota limits a reply of m to 27,093 tokens"


@pytest.mark.parametrize(("tokens", "requests"), [(0, 1), (900, 1), (30104, 2)])
def test_too_little_credit_still_fails(server, tokens, requests):
    asked = CHAT.serve(server, no_credit(tokens))
    with pytest.raises(ModelError, match="add credit"):
        ask(server.url)
    assert len(asked) == requests


@pytest.mark.parametrize(
    ("error", "cap"),
    [
        (over_quota(16384 + 3000), 4500),
        (rejection("`max_completion_tokens` must be less than or equal to `8192`"), 8192),
        (rejection("Please reduce the length of the messages or completion."), None),
    ],
)
def test_groq_is_sent_a_cap_that_fits(server, error, cap):
    asked = CHAT.serve(server, error, Answer("ok"))
    with_client(reply_three_times, server.url, provider="groq")
    assert caps(asked) == [16384, cap, cap, cap]


def test_a_prompt_that_is_over_the_quota_by_itself_is_an_overflow(server):
    asked = CHAT.serve(server, over_quota(16384 + 9000))
    with pytest.raises(ModelError) as caught:
        ask(server.url, provider="groq")
    assert (caught.value.kind, len(asked)) == (ErrorKind.OVERFLOW, 1)


@pytest.mark.parametrize(("max_tokens", "later"), [(None, 16384), (20, 20)])
def test_a_server_that_cuts_at_its_own_default_gets_a_cap(server, max_tokens, later):
    asked = CHAT.serve(server, Answer("So", cut_off=True), Answer("ok"))
    converse(server, CHAT, HI, HI, sampling=Sampling(max_tokens=max_tokens))
    assert caps(asked) == [max_tokens, later]


@pytest.mark.parametrize("name", ["anthropic", "copilot-messages"])
@pytest.mark.parametrize(
    ("temperature", "message"),
    [
        (0.2, "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode."),
        (0.2, "temperature is not supported with adaptive thinking at effort level 'high'"),
        (None, "tools.0.name: 'adaptive' is reserved"),
    ],
)
def test_an_error_about_something_else_is_shown_and_changes_no_later_request(server, name, temperature, message):
    async def work(client):
        with pytest.raises(ModelError, match=message[:12]):
            await client.reply(query(HI, sampling=Sampling(temperature, reasoning_effort="high")), RecordingListener())
        failed = len(asked)
        again = APIS[name].serve(server, Answer("ok"))
        await client.reply(query(HI, sampling=Sampling(reasoning_effort="high")), RecordingListener())
        return failed, again[0].json

    asked = APIS[name].serve(server, rejection(message))
    failed, body = with_client(work, server.url, **APIS[name].settings)
    assert failed == (1 if temperature else 2)
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "high"})
