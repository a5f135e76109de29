"""How a provider's errors are classified and shown, and when a request is retried."""

import email.utils
import time

import pytest

from actors.backends import errors
from actors.backends.types import ErrorKind, ModelError
from support.replies import ask
from support.scripted_http import whole

TRANSIENT, OVERFLOW, PERMANENT = ErrorKind


def error_body(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "message"),
    [
        (401, error_body("bad key"), PERMANENT, "HTTP 401: bad key; check the key in backends.conf"),
        (400, [error_body("API key not valid")], PERMANENT, "check the key"),
        (400, error_body("API key expired", details=[{"reason": "API_KEY_INVALID"}]), PERMANENT, "check the key"),
        (402, error_body("Pay up"), PERMANENT, "Pay up; add credit"),
        (429, error_body("Over quota", code="insufficient_quota"), PERMANENT, "Over quota; add credit"),
        (429, error_body("Too many tokens, slow down"), TRANSIENT, "slow down; try again later"),
        (429, error_body("Request too large for m on tokens per min"), OVERFLOW, "lower maxTokens"),
        (400, error_body("This model's maximum context length is 8 tokens"), OVERFLOW, "larger window"),
        (400, {"object": "error", "message": "context length is only 8"}, OVERFLOW, "only 8"),
        (400, {"message": "too large for model with 8 maximum context length"}, OVERFLOW, "larger window"),
        (400, {"error": "prompt too long; exceeded max context length by 4 tokens"}, OVERFLOW, "larger window"),
        (400, error_body("Input length (9) exceeds model's maximum context length (8)"), OVERFLOW, "larger window"),
        (400, error_body("The input (9 tokens) is longer than the model's context length"), OVERFLOW, "larger window"),
        (400, error_body("This model's maximum prompt length is 8"), OVERFLOW, "larger window"),
        (400, b"", OVERFLOW, "HTTP 400"),
        (413, b"<h1>Too\nlarge</h1>", OVERFLOW, "Too large"),
        (500, error_body("tools param requires --jinja flag"), PERMANENT, "start llama.cpp's server with --jinja"),
        (404, error_body("No endpoints found that support tool use"), PERMANENT, "a model that can call tools"),
        (400, error_body("Bad call", code="tool_use_failed"), TRANSIENT, "Bad call"),
        (502, b"<html><title>Bad Gateway</title><body>nginx</body>", TRANSIENT, "HTTP 502: Bad Gateway;"),
        (529, error_body("Provider returned error", metadata={"raw": "Busy"}), TRANSIENT, "error (Busy)"),
        (422, {"detail": "odd field"}, PERMANENT, "odd field"),
        (404, b"404 page not found", PERMANENT, "ends in /v1"),
        (500, b"\x1b[31m\xff" + b"x" * 200_000, TRANSIENT, "HTTP 500: \ufffdxx"),
        (200, {"status": "up"}, PERMANENT, "not a model's answer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_one_line_gives_the_cause_and_the_remedy(server, status, body, kind, message):
    server.on("", whole(body, status))
    with pytest.raises(ModelError) as caught:
        ask(server.url, key="sk-secret-key")
    text = str(caught.value)
    assert message in text and text.startswith("backend test: ") and text.isprintable() and len(text) < 600
    assert caught.value.kind is kind
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    "message",
    [
        "invalid params, context window exceeds limit (2013)",
        "Your request exceeded model token limit: 262144",
        "Range of input length should be [1, 30720]",
        "Input length 17000 exceeds the maximum allowed input length of 15000 tokens.",
        "Prompt exceeds max length",
        "Context Window exceeded",
        "Context size has been exceeded.",
        "Too many input tokens",
    ],
)
def test_an_overflow_is_known_by_its_parts(message):
    assert {errors.from_body(message.encode(), status).kind for status in (0, 400, 500)} == {OVERFLOW}


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "context deadline exceeded"),
        (429, "Token limit exceeded"),
        (0, "Input tokens per minute exceeded"),
        (400, "max_tokens exceeds the model's token limit"),
        (400, "Invalid 'tools[0].description': string too long"),
        (400, "temperature is out of range"),
    ],
)
def test_other_limits_are_no_overflow(status, message):
    assert errors.from_body(message.encode(), status).kind is not OVERFLOW


def test_an_unknown_model_gets_the_nearest_names_first(server):
    server.on("/completions", whole(error_body("The model `m` does not exist"), 404))
    server.on("/models", whole({"data": [{"id": f"other-{n}"} for n in range(20)] + [{"id": "m1"}]}))
    with pytest.raises(ModelError, match=r"does not exist; .* offers: m1, other-0, .* and 13 more"):
        ask(server.url)


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("BAD_KEY", "; check the key in backends.conf"),
        ("BAD_URL", "), which for most servers ends in /v1"),
        ("UNKNOWN_MODEL", "; other words. It offers: m1"),
        ("UNAVAILABLE", "; try again in 7 s"),
    ],
)
def test_the_remedy_follows_the_code_of_an_error_and_not_its_wording(server, monkeypatch, code, ending):
    diagnosis = errors.Diagnosis(PERMANENT, "other words", errors.ErrorCode[code])
    monkeypatch.setattr(errors, "_diagnose", lambda *_: diagnosis)
    server.on("/completions", whole(b"retry in 7s", 400))
    server.on("/models", whole({"data": [{"id": "m1"}]}))
    with pytest.raises(ModelError) as caught:
        ask(server.url, key="sk-secret-key")
    assert str(caught.value).endswith(ending)


def test_a_server_that_is_down(refusing):
    with pytest.raises(ModelError, match=r"connect to 127.0.0.1:\d+: Connection refused; start the") as caught:
        ask(refusing)
    assert caught.value.kind is TRANSIENT


@pytest.mark.parametrize(("status", "should_retry", "kind"), [(500, "false", PERMANENT), (400, "true", TRANSIENT)])
def test_the_server_may_say_whether_to_retry(status, should_retry, kind):
    assert errors.from_body(b"no", status, {"x-should-retry": should_retry}).kind is kind


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, b"", 0.25),
        ({"retry-after": "1.5"}, b"try again in 9s", 1.5),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, b"", 0),
        ({"retry-after": "nan"}, b"", None),
        ({"retry-after": "-1"}, b"", None),
        ({}, b"Please try again in 1m2.5s.", 62.5),
        ({}, b"Please try again in 20ms.", 0.02),
        ({}, b"Retry after 3 seconds", 3),
    ],
)
def test_the_wait_that_was_asked_for(headers, body, seconds):
    assert errors.from_body(body, 429, headers).retry_after == seconds


def test_a_wait_until_a_date():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < errors.from_body(b"", 429, {"retry-after": date}).retry_after <= 1000


@pytest.mark.parametrize(("attempt", "longest"), [(1, 0.5), (2, 1), (5, 8), (5000, 8)])
def test_the_delay_doubles_up_to_a_ceiling(attempt, longest):
    delays = {errors.retry_delay(ModelError("", TRANSIENT), attempt, 5000) for _ in range(20)}
    assert len(delays) > 1 and all(0.75 * longest <= delay <= longest for delay in delays)


@pytest.mark.parametrize(
    ("kind", "retry_after", "attempt", "delay"),
    [
        (TRANSIENT, 30, 2, 30),
        (TRANSIENT, 121, 1, None),
        (TRANSIENT, 1, 3, None),
        (PERMANENT, 1, 1, None),
        (OVERFLOW, None, 1, None),
    ],
)
def test_when_to_give_up(kind, retry_after, attempt, delay):
    assert errors.retry_delay(ModelError("", kind, retry_after), attempt, 2) == delay
