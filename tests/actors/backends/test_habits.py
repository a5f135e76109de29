"""What one API asks for and the others do not."""

import itertools
import json

import pytest

from actors.backends.errors import Complaint
from actors.backends.types import ErrorKind, ModelError, ModelRequest, Sampling, UserMessage
from support import apis
from support.apis import APIS, RICH, SIGNATURE, WIRES, Answer, parse
from support.conversations import MARKER, PICTURE, PICTURE_SENT, history, query, said, sent
from support.replies import Heard, ask
from support.scripted_http import chunked, whole

THINK = Sampling(reasoning_effort="medium")


def after_refusal(server, name, words, question):
    """The request that was refused with these words, and the one that followed."""
    asked = APIS[name].serve(server, whole({"error": {"message": words}}, 400), Answer("ok"))
    assert ask(server.url, question, **APIS[name].settings).text == "ok"
    return asked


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


def test_through_openrouter_only_the_marker_moves(server):
    questions = (query(history("openai")[:length], model="anthropic/claude") for length in (1, 4, 7))
    bodies = [sent(server, APIS["openai"], question, provider="openrouter").body for question in questions]
    assert [body.count(MARKER) for body in bodies] == [2, 2, 2]
    for earlier, later in itertools.pairwise(body.replace(MARKER, b"") for body in bodies):
        assert later.startswith(earlier.rstrip(b"]}"))


def test_responses_are_not_stored_and_have_a_cache_key(server):
    body = sent(server, APIS["responses"], query(history("responses")), provider="openai").json
    assert (body["store"], body["prompt_cache_key"]) == (False, "session")
    assert body["include"] == ["reasoning.encrypted_content"] and body["input"][0]["role"] == "developer"
    assert [item["phase"] for item in body["input"] if "phase" in item] == ["commentary", "final_answer"]


@pytest.mark.parametrize("name", ["anthropic", "copilot-messages"])
def test_an_older_claude_gets_a_budget(server, name):
    words = "adaptive thinking is not supported on this model"
    first, second = after_refusal(server, name, words, query([UserMessage("hi")], sampling=THINK))
    assert (first.json["thinking"]["type"], first.json["output_config"]) == ("adaptive", {"effort": "medium"})
    assert second.json["thinking"] == {"type": "enabled", "budget_tokens": 8192}


@pytest.mark.parametrize(("writer", "thinks"), [("anthropic", True), ("openai", False)])
def test_a_budget_cannot_start_amid_another_models_calls(server, writer, thinks):
    card = {"id": "m", "max_tokens": 9000, "capabilities": {"thinking": {"types": {"adaptive": {"supported": False}}}}}
    body = sent(server, APIS["anthropic"]._replace(listing=card), query(history(writer)[:4], sampling=THINK)).json
    assert ("thinking" in body, body["max_tokens"]) == (thinks, 9000)


def test_claude_names_its_output_limit(server):
    words = "max_tokens: 32000 > 8192, which is the maximum allowed"
    asked = after_refusal(server, "anthropic", words, query([UserMessage("hi")]))
    assert [each.json["max_tokens"] for each in asked] == [32000, 8192]


def test_claude_is_allowed_to_drop_reasoning_that_a_compaction_unbound(server):
    words = "This thinking block is bound to a different conversation"
    _, second = after_refusal(server, "anthropic", words, query(history("anthropic")))
    assert second.json["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "thinking-binding" in second.headers["anthropic-beta"]


def test_reasoning_whose_signature_never_came_does_not_go_back(server):
    reply = parse("anthropic", apis.anthropic(Answer("ok", "Hm.")).replace(SIGNATURE.encode(), b""))
    assert b"Hm." not in sent(server, APIS["anthropic"], query([UserMessage("a"), said(reply), UserMessage("b")])).body


@pytest.mark.parametrize(
    ("name", "words", "extra"),
    [
        ("responses", "Encrypted content is not supported with this model.", b'"include"'),
        ("copilot-responses", "You must be verified to generate reasoning summaries.", b'"summary"'),
        ("gemini", "Thinking is not supported by this model.", b'"thinkingConfig"'),
    ],
)
def test_what_the_user_did_not_ask_for_is_given_up_once(server, name, words, extra):
    assert [extra in each.body for each in after_refusal(server, name, words, query([UserMessage("hi")]))] == [
        True,
        False,
    ]
    asked = APIS[name].serve(server, whole({"error": {"message": words}}, 400))
    with pytest.raises(ModelError, match=words[:20]):
        ask(server.url, **APIS[name].settings)
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("form", "event", "trouble"),
    [
        ("anthropic", {"type": "message_delta", "delta": {"stop_reason": "refusal"}}, ErrorKind.PERMANENT),
        (
            "anthropic",
            {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}},
            ErrorKind.OVERFLOW,
        ),
        ("responses", {"type": "error", "code": "context_length_exceeded", "message": "x"}, ErrorKind.OVERFLOW),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "bio_policy"}}}, ErrorKind.PERMANENT),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, ErrorKind.PERMANENT),
        ("gemini", {"candidates": [{"finishReason": "RECITATION"}]}, ErrorKind.PERMANENT),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, ErrorKind.TRANSIENT),
    ],
)
def test_an_answer_that_the_provider_stopped(form, event, trouble):
    with pytest.raises(Complaint) as caught:
        WIRES[form].parser(Heard()).feed(apis.sse(event))
    assert caught.value.kind is trouble


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic"])
def test_what_ollama_drops_in_silence_is_reported_under_each_of_its_other_apis(server, name):
    api = APIS[name]._replace(listing={"capabilities": ["completion"]})
    asked, question = api.serve(server, Answer("ok")), ModelRequest("m", "", [UserMessage("word " * 1000, (PICTURE,))])
    ask(server.url, question, heard := Heard(), **api.settings | {"provider": "ollama"})
    assert "read only 100 tokens" in heard.of("info") and "cannot see images" in heard.of("info")
    assert PICTURE_SENT not in asked[0].body


def test_mistral_gets_short_ids_and_no_prompt_straight_after_a_result(server):
    messages = sent(server, APIS["openai"], query(history("anthropic")), provider="mistral").json["messages"]
    ids = [call["id"] for call in messages[2]["tool_calls"]]
    assert [message["role"] for message in messages[3:7]] == ["tool", "tool", "assistant", "user"]
    assert ids == [message["tool_call_id"] for message in messages[3:5]]
    assert all(len(id) == 9 and id.isalnum() for id in ids)


def test_gemini_by_chat_gets_a_stand_in_for_a_missing_signature(server):
    messages = sent(server, APIS["openai"], query(history("anthropic")), provider="gemini").json["messages"]
    signed = messages[2]["tool_calls"][0]["extra_content"]
    assert signed == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize(("length", "initiator"), [(1, "user"), (4, "agent")])
def test_copilot_is_told_who_began_a_request_and_of_images(server, length, initiator):
    headers = sent(server, APIS["copilot-chat"], query(history("openai", (PICTURE,))[:length])).headers
    assert (headers["X-Initiator"], headers["Copilot-Vision-Request"]) == (initiator, "true")


def test_copilot_with_no_list_speaks_chat(server):
    server.on("/chat/completions", whole(apis.chat(Answer("ok"))))
    assert ask(server.url, **APIS["copilot-chat"].settings).text == "ok"


@pytest.mark.parametrize("form", WIRES)
def test_kiro_gets_alternating_sides_from_any_history(server, form):
    state = sent(server, APIS["kiro"], query(history(form)[:5])).json["conversationState"]
    messages = [*state["history"], state["currentMessage"]]
    user, model = "userInputMessage", "assistantResponseMessage"
    assert [next(iter(each)) for each in messages] == [user, model, user, model, user]
    context, uses = messages[-1][user]["userInputMessageContext"], messages[-2][model]["toolUses"]
    assert [each["toolUseId"] for each in context["toolResults"]] == [each["toolUseId"] for each in uses]
    assert json.dumps(state).count("toolSpecification") == len(context["tools"]) == 1


def test_kiro_is_told_of_a_tool_that_was_called_and_is_gone(server):
    current = sent(server, APIS["kiro"], query(history("kiro"), tools=())).json["conversationState"]["currentMessage"]
    (tool,) = current["userInputMessage"]["userInputMessageContext"]["tools"]
    assert tool["toolSpecification"]["name"] == "shell" and "Not available" in str(tool)


def test_kiro_dropped_between_two_frames_is_worth_another_try(server):
    APIS["kiro"].serve(server, chunked(apis.kiro(RICH), then="drop"))
    with pytest.raises(ModelError) as caught:
        ask(server.url, **APIS["kiro"].settings)
    assert caught.value.kind is ErrorKind.TRANSIENT
