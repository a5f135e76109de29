"""Connections, timeouts and the ends of response bodies."""

import asyncio
import contextlib
import gzip
import threading
import time

import pytest

from actors.backends.http import endpoint
from actors.backends.types import ErrorKind, ModelError
from protocol.config.limits import Limits
from support.replies import DONE, HELLO, OK, RecordingListener, ask, delta, reply_three_times, saying, with_client
from support.scripted_http import ScriptedServer, chunked, drop, hang, whole


def test_one_connection_serves_every_request(server):
    server.on("/v1/chat/completions", OK)
    assert with_client(reply_three_times, f"{server.url}/v1?api-version=1") == ["ok"] * 3
    assert len({asked.port for asked in server.asked}) == 1
    assert server.asked[0].path == "/v1/chat/completions?api-version=1"


def test_a_kept_connection_that_the_server_drops_is_replaced_silently(server):
    server.on("", OK, drop, OK)
    assert with_client(reply_three_times, server.url) == ["ok"] * 3


@pytest.mark.parametrize("loop_is_busy", [False, True])
def test_a_connection_is_not_used_again_after_an_error_or_unexpected_data(server, loop_is_busy):
    sent_408, replied = threading.Event(), threading.Event()

    def then_time_out(http):
        OK(http)
        replied.wait(30)
        whole(b"", 408)(http)
        sent_408.set()

    async def work(client):
        with pytest.raises(ModelError):
            await client.reply(HELLO, RecordingListener())
        await client.reply(HELLO, RecordingListener())
        replied.set()
        assert sent_408.wait(30) if loop_is_busy else await asyncio.to_thread(sent_408.wait, 30)
        return await reply_three_times(client)

    server.on("", whole(b"too large", 413), then_time_out, OK)
    assert with_client(work, server.url) == ["ok"] * 3
    assert len({asked.port for asked in server.asked}) == 3


@pytest.mark.parametrize("then", ["hang", "drop"])
@pytest.mark.parametrize("last", [DONE, b""])
def test_a_whole_answer_counts_however_its_body_ends(server, monkeypatch, then, last):
    monkeypatch.setattr(endpoint, "TRAILER_SECONDS", 0.02)
    server.on("", chunked(delta(content="ok"), delta("stop") + last, then=then))
    assert with_client(reply_three_times, server.url) == ["ok"] * 3


@pytest.mark.parametrize("answer", [drop, *(chunked(delta(content="a"), then=then) for then in ("drop", "end"))])
def test_a_cut_answer_is_transient(server, answer):
    server.on("", answer)
    with pytest.raises(ModelError) as caught:
        ask(server.url)
    assert caught.value.kind is ErrorKind.TRANSIENT and len(server.asked) == 1


@pytest.mark.parametrize("answer", [hang, chunked(delta(content="a"), then="hang")])
def test_silence_ends_at_model_seconds(server, answer):
    server.on("", answer)
    with pytest.raises(ModelError, match=r"silent for 0.05 s; .*model_seconds"):
        ask(server.url, limits=Limits(model_seconds=0.05))


def repeating(piece, count):
    """An answer that repeats a piece every 20 ms, and then ends."""

    def answer(http):
        http.begin(200, {"Transfer-Encoding": "chunked"})
        with contextlib.suppress(OSError):
            for each in [piece] * count + [delta("stop") + DONE, b""]:
                http.wfile.write(b"%x\r\n%s\r\n" % (len(each), each))
                time.sleep(0.02)

    return answer


@pytest.mark.parametrize("ping", [b": ping\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', delta(content="")])
def test_pings_are_silence(server, ping):
    server.on("", repeating(ping, 1500))
    with pytest.raises(ModelError, match=r"silent for 0.2 s.*model_seconds"):
        ask(server.url, limits=Limits(model_seconds=0.2))


def test_a_call_that_arrives_slowly_is_not_silence(server):
    server.on("", repeating(delta(tool_calls=[{"index": 0, "function": {"arguments": " "}}]) + b": ping\n\n", 75))
    assert len(ask(server.url, limits=Limits(model_seconds=1)).calls[0].arguments) == 75


@pytest.mark.parametrize("answer", [hang, chunked(delta(content="a"), then="hang")])
def test_cancelling_drops_the_request_and_leaves_the_client_usable(server, answer):
    async def work(client):
        task = asyncio.create_task(client.reply(HELLO, RecordingListener()))
        await asyncio.to_thread(server.hanging.wait)
        task.cancel()
        assert await asyncio.to_thread(server.abandoned.wait, 30)
        return await reply_three_times(client)

    server.on("", answer, OK)
    assert with_client(work, server.url) == ["ok"] * 3


def test_a_compressed_answer(server):
    server.on("", whole(gzip.compress(saying("ok")), headers={"Content-Encoding": "gzip"}))
    assert ask(server.url).text == "ok"


@pytest.mark.parametrize(("status", "base"), [(307, ""), (308, "{url}")])
def test_a_redirect_within_the_server_is_followed_with_the_body_and_the_key(server, status, base):
    server.on("/completions", whole(b"", status, {"Location": f"{base.format(url=server.url)}/new"}))
    server.on("/new", OK)
    assert ask(server.url, key="sk-key").text == "ok"
    first, second = server.asked
    assert (second.method, second.body, second.headers["Authorization"]) == ("POST", first.body, "Bearer sk-key")


@pytest.mark.parametrize(
    ("status", "base", "requests"), [(308, "{other}", 1), (302, "", 1), (307, "http://[", 1), (307, "", 6)]
)
def test_any_other_redirect_is_shown(server, status, base, requests):
    with ScriptedServer() as other:
        server.on("", whole(b"", status, {"Location": f"{base.format(other=other.url)}/new"}))
        with pytest.raises(ModelError, match=r"moved to .*/new; check the backend's url"):
            ask(server.url)
    assert (len(server.asked), other.asked) == (requests, [])
