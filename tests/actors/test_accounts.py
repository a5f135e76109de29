"""Cost, metrics and the one-shot files."""

import asyncio
import json
import select
import socket
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

from actors.backends.types import Usage
from actors.usage import prices
from gateway9p.codec import ORDWR, READ
from protocol.config.backends import Backend
from protocol.errors import OllieError
from support.model import Held, attempts, refuse, shell
from support.world import eventually


@pytest.mark.parametrize(
    ("provider", "theirs", "model"),
    [("anthropic", "anthropic", "claude-sonnet-4-5"), ("gemini", "google", "gemini-2.5-pro"), ("", "openai", "gpt-4o")],
)
def test_costs_agree_with_the_library(tmp_path, monkeypatch, provider, theirs, model):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    backend = Backend(provider=provider, url="http://127.0.0.1:1/v1")
    cases = [(1000, 0, 0), (150_000, 140_000, 5000), (200_000, 0, 0), (300_000, 250_000, 1000)]

    async def ours():
        usages = [Usage(size, 777, cached_tokens=read, cache_write_tokens=written) for size, read, written in cases]
        return [(await prices.priced(usage, backend, model)).cost for usage in usages]

    for (size, read, written), cost in zip(cases, asyncio.run(ours()), strict=True):
        usage = genai_prices.Usage(
            input_tokens=size, output_tokens=777, cache_read_tokens=read, cache_write_tokens=written
        )
        assert cost == pytest.approx(float(genai_prices.calc_price(usage, model, provider_id=theirs).total_price))
        assert cost > 0


def test_agents_that_need_one_price_at_once_load_the_library_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho >> "$0.runs"; exec {sys.executable} "$@"')
    python.chmod(0o755)
    script = f"""
import asyncio, sys
from actors.accounts import prices
sys.executable = "{python}"
print(asyncio.run(prices.priced(prices.Usage(10**6), prices.Backend(provider="openai"), "gpt-4o")).cost)
"""
    agents = [subprocess.Popen([sys.executable, "-I", "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    assert [agent.communicate()[0] for agent in agents] == [b"2.5\n"] * 3
    assert (tmp_path / "python.runs").read_text() == "\n"


def test_cost_adds_up_is_never_a_false_zero_and_limits_a_turn(world):
    priced, unpriced = world.agent(model="gpt-4o"), world.agent("b", "t", maxCost=1)
    world.results(priced, shell("true"))
    stats = world.pairs(f"{priced}/stats")
    assert float(stats["cost"]) == pytest.approx((int(stats["input_tokens"]) * 2.5 + 10 * 10) / 1e6, abs=1e-6)
    assert world.pairs("metrics").items() <= stats.items()
    world.write(f"{priced}/cfg", "maxCost=0.0001")
    with pytest.raises(OllieError, match="reaches maxCost"):
        world.ask(priced, "more")
    world.ask(unpriced, "hello")
    assert world.pairs(f"{unpriced}/stats")["cost"] == "unknown" and "cannot limit" in world.texts(unpriced, "info")[0]

    (book,) = (world.stored / "usage").iterdir()
    book.write_bytes(b'{"format":1,"ti' + book.read_bytes())
    world.write("session/t/ctl", "kill\n")
    world.restart()
    totals = world.pairs("metrics")
    assert (totals["requests"], totals["cost"], totals["known_cost"]) == ("3", "unknown", stats["cost"])
    assert [line.split("\t")[0] for line in world.rdwr("metrics", "by=model").split("\n")] == [
        "model",
        "mock/gpt-4o",
        "mock/m",
    ]
    assert "\ns\t" in world.rdwr("metrics", "by=session since=2020-01-01")
    assert world.rdwr("metrics", f"by=day since={datetime.now(UTC).year + 2}-01-01").count("\n") == 0
    assert world.ollie("usage", "--by", "model").stdout.splitlines()[-1].endswith(" + unknown")
    assert world.ollie("usage", "--since", "yesterday").returncode == 2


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
    for said in ("a + b", "```python\na + b\n```\n", "    return a + b"):
        world.model.brain = lambda exchange, said=said: said
        assert world.rdwr("complete", json.dumps(code)) == "a + b"
    # An editor that counts in UTF-16 may cut a character in two, and a new buffer has no path.
    world.model.brain = lambda exchange: exchange.messages[-1]["content"]
    assert world.rdwr("complete", json.dumps({"prefix": "\ude00a", "path": None})).endswith("\ufffda<|cursor|>")
    for wrong in ("def add", "[]", '{"prefix": 1}'):
        with pytest.raises(OllieError, match="write JSON"):
            world.rdwr("complete", wrong)

    answers = {"I pick `other`.": "other", "Not m.\nbackend=mock model=other": "other", "model=made-up": "m"}
    for said, chosen in answers.items():
        world.model.brain = lambda exchange, said=said: said
        assert world.rdwr("route", "rename a variable") == f"backend=mock model={chosen}"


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
