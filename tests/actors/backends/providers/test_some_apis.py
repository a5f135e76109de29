"""What several APIs do, each in its own terms: rejecting an option, and stopping a reply."""

import pytest

from actors.backends.errors import ProviderError
from actors.backends.types import ErrorKind, ModelError, UserMessage
from support import apis
from support.apis import APIS, WIRES, Answer
from support.conversations import after_rejection, query, rejection
from support.replies import OK, RecordingListener, ask, reply_three_times, with_client
from support.scripted_http import whole


@pytest.mark.parametrize(
    ("name", "message", "extra"),
    [
        ("responses", "Encrypted content is not supported with this model.", b'"include"'),
        ("copilot-responses", "You must be verified to generate reasoning summaries.", b'"summary"'),
        ("gemini", "Thinking is not supported by this model.", b'"thinkingConfig"'),
    ],
)
def test_what_the_user_did_not_ask_for_is_given_up_once(server, name, message, extra):
    assert [extra in each.body for each in after_rejection(server, name, message, query([UserMessage("hi")]))] == [
        True,
        False,
    ]
    asked = APIS[name].serve(server, whole({"error": {"message": message}}, 400))
    with pytest.raises(ModelError, match=message[:20]):
        ask(server.url, **APIS[name].settings)
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("form", "event", "kind"),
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
def test_an_answer_that_the_provider_stopped(form, event, kind):
    with pytest.raises(ProviderError) as caught:
        WIRES[form].parser(RecordingListener()).feed(apis.sse(event))
    assert caught.value.kind is kind


_RATINGS = [{"category": "HARM_CATEGORY_HARASSMENT"}, {"category": "HARM_CATEGORY_DANGEROUS_CONTENT", "blocked": True}]
_KIRO_STOP = {"stopReason": "CONTENT_FILTERED", "stopDetails": {"refusal": {"category": "CYBER"}}}
_GEMINI_USAGE = {"usageMetadata": {"promptTokenCount": 100}}


@pytest.mark.parametrize(
    ("name", "stream", "reason"),
    [
        (
            "anthropic",
            apis.anthropic(Answer("So")).replace(
                b'"end_turn"', b'"refusal", "stop_details": {"category": "cyber", "explanation": "It may do harm"}'
            ),
            "cyber: It may do harm",
        ),
        ("openai", apis.chat(Answer("So")).replace(b'"stop"', b'"content_filter"'), "content_filter"),
        (
            "responses",
            apis.responses(Answer("So", cut_off=True)).replace(b"max_output_tokens", b"content_filter"),
            "content_filter",
        ),
        (
            "gemini",
            apis.sse({"promptFeedback": {"blockReason": "SAFETY", "safetyRatings": _RATINGS}} | _GEMINI_USAGE),
            "SAFETY: HARM_CATEGORY_DANGEROUS_CONTENT",
        ),
        ("gemini", apis.sse({"candidates": [{"finishReason": "SPII"}]} | _GEMINI_USAGE), "SPII"),
        (
            "kiro",
            apis.kiro(Answer("So")) + apis.frame(_KIRO_STOP, message_type="event", event_type="metadataEvent"),
            "CYBER",
        ),
    ],
)
def test_a_refusal_has_its_category_and_its_usage(server, name, stream, reason):
    APIS[name].serve(server, whole(stream))
    with pytest.raises(ModelError, match=rf"\({reason}\)") as caught:
        ask(server.url, **APIS[name].settings)
    assert (caught.value.refused, caught.value.usage.input_tokens) == (True, 100)


@pytest.mark.parametrize(
    ("error", "is_refusal"),
    [
        ({"code": "content_filter", "message": "The response was filtered"}, True),
        ({"code": "cyber_policy", "message": "This was flagged"}, True),
        ({"message": "Output blocked by content filtering policy"}, True),
        ({"message": "messages.0.content: Field required"}, False),
    ],
)
def test_a_refusal_may_be_an_http_error(server, error, is_refusal):
    server.on("", whole({"error": error}, 400))
    with pytest.raises(ModelError) as caught:
        ask(server.url)
    assert caught.value.refused is is_refusal


NEEDS_RESPONSES = "Function tools with reasoning_effort are not supported for m. To use them, use /v1/responses."


@pytest.mark.parametrize(
    "error", [rejection(NEEDS_RESPONSES), rejection("This model is only supported in v1/responses.", 404)]
)
def test_a_model_that_asks_for_responses_is_sent_that_from_then_on(server, error):
    server.on("/chat/completions", error)
    server.on("/responses", rejection("Encrypted content is not supported"), whole(apis.responses(Answer("ok"))))
    assert with_client(reply_three_times, server.url) == ["ok"] * 3
    assert [each.path for each in server.asked] == ["/chat/completions", *["/responses"] * 4]


def test_a_gateway_that_lacks_responses_shows_the_first_error_and_stays_usable(server):
    async def work(client):
        with pytest.raises(ModelError, match="Function tools"):
            await reply_three_times(client)
        return await reply_three_times(client)

    server.on("/chat/completions", rejection(NEEDS_RESPONSES), OK)
    assert with_client(work, server.url) == ["ok"] * 3
