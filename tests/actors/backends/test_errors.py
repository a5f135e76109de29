import email.utils
import time

import pytest

from actors.backends import errors
from actors.backends.types import ErrorKind, ModelError
from support.replies import ask
from support.scripted_http import whole

PASSING, OVERFLOW, LASTING = ErrorKind


def said(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "trouble", "words"),
    [
        (401, said("bad key"), LASTING, "HTTP 401: bad key; check the key in backends.conf"),
        (400, [said("API key not valid")], LASTING, "check the key"),
        (400, said("API key expired", details=[{"reason": "API_KEY_INVALID"}]), LASTING, "check the key"),
        (402, said("Pay up"), LASTING, "Pay up; add credit"),
        (429, said("Over quota", code="insufficient_quota"), LASTING, "Over quota; add credit"),
        (429, said("Too many tokens, slow down"), PASSING, "slow down; try again later"),
        (429, said("Request too large for m on tokens per min"), OVERFLOW, "lower maxTokens"),
        (400, said("This model's maximum context length is 8 tokens"), OVERFLOW, "larger window"),
        (400, {"object": "error", "message": "context length is only 8"}, OVERFLOW, "only 8"),
        (400, {"message": "too large for model with 8 maximum context length"}, OVERFLOW, "larger window"),
        (400, {"error": "prompt too long; exceeded max context length by 4 tokens"}, OVERFLOW, "larger window"),
        (400, said("Input length (9) exceeds model's maximum context length (8)"), OVERFLOW, "larger window"),
        (400, said("The input (9 tokens) is longer than the model's context length"), OVERFLOW, "larger window"),
        (400, said("This model's maximum prompt length is 8"), OVERFLOW, "larger window"),
        (400, b"", OVERFLOW, "HTTP 400"),
        (413, b"<h1>Too\nlarge</h1>", OVERFLOW, "Too large"),
        (500, said("tools param requires --jinja flag"), LASTING, "start llama.cpp's server with --jinja"),
        (404, said("No endpoints found that support tool use"), LASTING, "a model that can call tools"),
        (400, said("Bad call", code="tool_use_failed"), PASSING, "Bad call"),
        (502, b"<html><title>Bad Gateway</title><body>nginx</body>", PASSING, "HTTP 502: Bad Gateway;"),
        (529, said("Provider returned error", metadata={"raw": "Busy"}), PASSING, "error (Busy)"),
        (422, {"detail": "odd field"}, LASTING, "odd field"),
        (404, b"404 page not found", LASTING, "ends in /v1"),
        (500, b"\x1b[31m\xff" + b"x" * 200_000, PASSING, "HTTP 500: \ufffdxx"),
        (200, {"status": "up"}, LASTING, "not a model's answer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_one_line_gives_the_cause_and_the_cure(server, status, body, trouble, words):
    server.on("", whole(body, status))
    with pytest.raises(ModelError) as caught:
        ask(server.url, key="sk-secret-key")
    text = str(caught.value)
    assert words in text and text.startswith("backend test: ") and text.isprintable() and len(text) < 600
    assert caught.value.kind is trouble
    assert len(server.asked) == 1


def test_an_unknown_model_gets_the_nearest_names_first(server):
    server.on("/completions", whole(said("The model `m` does not exist"), 404))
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
    error = errors.Complaint(
        "retry in 7s", trouble=ErrorKind.PERMANENT, cure="other words", code=errors.ErrorCode[code]
    )
    monkeypatch.setattr(errors, "read", lambda *_: error)
    server.on("/completions", whole(b"", 400))
    server.on("/models", whole({"data": [{"id": "m1"}]}))
    with pytest.raises(ModelError) as caught:
        ask(server.url, key="sk-secret-key")
    assert str(caught.value).endswith(ending)


def test_a_redirect_is_shown_and_not_followed(server):
    server.on("", whole(b"", 308, {"Location": f"{server.url}/new"}))
    with pytest.raises(ModelError, match=r"moved to .*/new; check the backend's url"):
        ask(server.url)
    assert len(server.asked) == 1


def test_a_server_that_is_down(refusing):
    with pytest.raises(ModelError, match=r"connect to 127.0.0.1:\d+: Connection refused; start the") as caught:
        ask(refusing)
    assert caught.value.kind is PASSING


@pytest.mark.parametrize(("status", "told", "trouble"), [(500, "false", LASTING), (400, "true", PASSING)])
def test_the_server_may_say_whether_to_retry(status, told, trouble):
    assert errors.read(b"no", status, {"x-should-retry": told}).kind is trouble


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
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
def test_the_wait_that_was_asked_for(headers, body, wait):
    assert errors.read(body, 429, headers).wait == wait


def test_a_wait_until_a_date():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < errors.read(b"", 429, {"retry-after": date}).wait <= 1000


@pytest.mark.parametrize(("attempt", "longest"), [(1, 0.5), (2, 1), (5, 8), (5000, 8)])
def test_the_delay_doubles_up_to_a_ceiling(attempt, longest):
    delays = {errors.delay(ModelError("", PASSING), attempt, 5000) for _ in range(20)}
    assert len(delays) > 1 and all(0.75 * longest <= delay <= longest for delay in delays)


@pytest.mark.parametrize(
    ("trouble", "wait", "attempt", "delay"),
    [
        (PASSING, 30, 2, 30),
        (PASSING, 121, 1, None),
        (PASSING, 1, 3, None),
        (LASTING, 1, 1, None),
        (OVERFLOW, None, 1, None),
    ],
)
def test_when_to_give_up(trouble, wait, attempt, delay):
    assert errors.delay(ModelError("", trouble, wait), attempt, 2) == delay
