"""The models actor: one-shot requests, and the list of models."""

import json
import select
import socket

import pytest

from gateway9p.codec import ORDWR, READ
from protocol.errors import OllieError
from support.model import Held, attempts, refuse
from support.world import eventually


def test_generate_complete_and_route(world):
    prompt = world.model.script("one shot")
    assert world.rdwr("generate", f"model=other prompt={prompt}") == world.rdwr("generate", prompt) == "one shot"
    assert "tools" not in world.model.request(prompt) and world.pairs("metrics")["requests"] == "2"
    with pytest.raises(OllieError, match="no such luck"):
        world.rdwr("generate", world.model.script(refuse(400, "no such luck")))
    with pytest.raises(OllieError, match="unknown backend"):
        world.rdwr("generate", "backend=nope prompt=x")
    assert world.rdwr("generate", world.model.script(attempts("", "at last"))) == "at last"
    with pytest.raises(OllieError, match="answered with nothing"):
        world.rdwr("generate", world.model.script(""))

    code = {"prefix": "def add(a, b):\n    return ", "suffix": "\n", "path": "calc.py"}
    for answer in ("a + b", "```python\na + b\n```\n", "    return a + b"):
        world.model.brain = lambda exchange, answer=answer: answer
        assert world.rdwr("complete", json.dumps(code)) == "a + b"
    # An editor that counts in UTF-16 may cut a character in two, and a new buffer has no path.
    world.model.brain = lambda exchange: exchange.messages[-1]["content"]
    assert world.rdwr("complete", json.dumps({"prefix": "\ude00a", "path": None})).endswith("\ufffda<|cursor|>")
    for wrong in ("def add", "[]", '{"prefix": 1}'):
        with pytest.raises(OllieError, match="write JSON"):
            world.rdwr("complete", wrong)

    answers = {"I pick `other`.": "other", "Not m.\nbackend=mock model=other": "other", "model=made-up": "m"}
    for answer, model in answers.items():
        world.model.brain = lambda exchange, answer=answer: answer
        assert world.rdwr("route", "rename a variable") == f"backend=mock model={model}"


def test_generate_counts_empty_replies_and_failed_requests_apart(world):
    overloaded = refuse(503, "overloaded", Retry_After=0)
    assert world.rdwr("generate", world.model.script(attempts("", overloaded, overloaded, "words"))) == "words"


def test_a_client_that_hangs_up_cancels_its_request(world):
    held, exchanges = Held("too late"), []
    world.model.brain = lambda exchange: exchanges.append(exchange) or held
    tree = world.connect()
    file = tree.open("generate", ORDWR)
    file.write(b"take your time")
    tree.send(READ, file.fid, 0, 100)
    assert held.reached.wait(30)
    tree.close()
    assert select.select([exchanges[0].connection], [], [], 30)[0] and exchanges[0].connection.recv(1) == b""
    held.release()


def test_a_backend_that_never_answers_hides_no_other(world):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        conf = world.config / "backends.conf"
        dead = f"[dead]\napi = openai\nurl = http://127.0.0.1:{silent.getsockname()[1]}/v1\nmodel = guess\n"
        conf.write_text(conf.read_text() + dead)
        listed = eventually(lambda: len(rows := world.table("models")) > 2 and rows)
        assert [row[:2] for row in listed] == [["m", "mock"], ["other", "mock"], ["guess", "dead"]]
