"""What several APIs do, each in its own terms: rejecting an option, and stopping a reply."""

import pytest

from actors.backends.errors import ProviderError
from actors.backends.types import ErrorKind, ModelError, UserMessage
from support import apis
from support.apis import APIS, WIRES
from support.conversations import after_rejection, query
from support.replies import RecordingListener, ask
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
