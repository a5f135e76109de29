"""When a provider wants to be asked again, and which of its errors are an outage."""

import datetime
import json
import time

import pytest

from actors.agent.outages import outage_delay
from actors.backends import errors
from actors.backends.types import Outage
from support.apis import WIRES
from support.replies import RecordingListener

OPENAI = {"x-ratelimit-reset-requests": "6m0s", "x-ratelimit-reset-tokens": "1.5s"}


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (OPENAI, 1.5),
        (OPENAI | {"x-ratelimit-remaining-requests": "0", "x-ratelimit-remaining-tokens": "9"}, 360),
        ({"x-ratelimit-reset-requests": "2m59.5s", "x-ratelimit-remaining-requests": "0"}, 179.5),
        ({"x-ratelimit-reset-tokens_usage_based": "500ms"}, 0.5),
        ({"x-ratelimit-reset-requests-day": "33011.4", "x-ratelimit-reset-tokens-minute": "11.5"}, 11.5),
        ({"x-ratelimit-reset": "90"}, 90),
        ({"x-ratelimit-reset": "1000000000"}, 0),
        ({"x-ratelimit-reset": "soon", "x-ratelimit-reset-tokens": "", "x-ratelimit-limit": "5"}, None),
    ],
)
def test_the_reset_of_the_limit_that_is_used_up_counts(headers, seconds):
    assert errors.from_body(b"", 429, headers).reset_after == seconds
    assert errors.from_body(b"", 503, headers).reset_after is None


def test_openrouter_gives_its_headers_in_the_body():
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str((int(time.time()) + 1000) * 1000)}
    body = json.dumps({"error": {"message": "Rate limit exceeded", "code": 429, "metadata": {"headers": headers}}})
    assert 900 < errors.from_body(body.encode()).reset_after <= 1000


def test_a_reset_may_be_a_time():
    moment = int(time.time()) + 1000
    rfc_3339 = datetime.datetime.fromtimestamp(moment, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for name, value in (
        ("anthropic-ratelimit-input-tokens-reset", rfc_3339),
        ("x-ratelimit-reset", str(moment)),
        ("x-ratelimit-reset", str(moment * 1000)),
    ):
        assert 900 < errors.from_body(b"", 429, {name: value}).reset_after <= 1000


@pytest.mark.parametrize(
    ("status", "error", "is_outage"),
    [
        *((status, {}, True) for status in (429, 502, 503, 504, 529)),
        *((status, {}, False) for status in (401, 402, 408, 500)),
        (429, {"code": "insufficient_quota"}, False),
        (0, {"type": "rate_limit_error"}, True),
        (0, {"code": 502}, True),
        (0, {"type": "api_error"}, False),
    ],
)
def test_which_errors_are_an_outage(status, error, is_outage):
    body = json.dumps({"error": {"message": "no", **error}}).encode()
    assert (errors.from_body(body, status).outage is Outage.BUSY) == is_outage


@pytest.mark.parametrize("api", WIRES)
def test_an_overload_inside_a_stream_is_an_outage(api):
    parser = WIRES[api].parser(RecordingListener())
    with pytest.raises(errors.ProviderError) as caught:
        parser.feed(WIRES[api].failure)
        parser.end()
    assert caught.value.outage is Outage.BUSY


@pytest.mark.parametrize(
    ("elapsed", "told", "least", "most"), [(0, 0, 0.375, 0.5), (30, 1, 11, 15.5), (9999, 0, 45, 60), (0, 180, 180, 185)]
)
def test_the_delay_grows_with_the_outage_and_is_never_less_than_told(elapsed, told, least, most):
    delays = {outage_delay(elapsed, told) for _ in range(20)}
    assert len(delays) > 1 and all(least <= delay <= most for delay in delays)
