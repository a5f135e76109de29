"""The cost of requests, and its totals in `stats` and `metrics`."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

from actors.backends.types import Usage
from actors.usage import prices
from protocol.config.backends import Backend
from protocol.errors import OllieError
from support.model import call, shell
from support.replies import OK
from support.scripted_http import ScriptedServer


@pytest.mark.parametrize(
    ("provider", "library_id", "model"),
    [("anthropic", "anthropic", "claude-sonnet-4-5"), ("gemini", "google", "gemini-2.5-pro"), ("", "openai", "gpt-4o")],
)
def test_costs_agree_with_the_library(tmp_path, monkeypatch, provider, library_id, model):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    backend = Backend(provider=provider, url="http://127.0.0.1:1/v1")
    cases = [(1000, 0, 0), (150_000, 140_000, 5000), (200_000, 0, 0), (300_000, 250_000, 1000)]

    async def our_costs():
        usages = [Usage(size, 777, cached_tokens=read, cache_write_tokens=written) for size, read, written in cases]
        return [(await prices.with_cost(usage, backend, model)).cost for usage in usages]

    for (size, read, written), cost in zip(cases, asyncio.run(our_costs()), strict=True):
        usage = genai_prices.Usage(
            input_tokens=size, output_tokens=777, cache_read_tokens=read, cache_write_tokens=written
        )
        assert cost == pytest.approx(float(genai_prices.calc_price(usage, model, provider_id=library_id).total_price))
        assert cost > 0


@pytest.mark.parametrize(
    ("settings", "usage", "cost"),
    [
        ({}, Usage(10**6, 10**5, cached_tokens=600_000), 3 + 1.5),
        ({"price_cached": 0}, Usage(10**6, 10**5, cached_tokens=600_000), 1.2 + 1.5),
        ({"price_cache_write": 4}, Usage(10**6, cache_write_tokens=500_000), 1.5 + 2),
        ({"provider": "ollama"}, Usage(10**6), 3),
        ({}, Usage(10**6, cost=7), 7),
        ({}, Usage(), None),
        ({"price_input": 0, "price_output": 0}, Usage(), 0),
    ],
)
def test_configured_prices(settings, usage, cost):
    backend = Backend(**{"provider": "openai", "price_input": 3, "price_output": 15} | settings)
    assert asyncio.run(prices.with_cost(usage, backend, "gpt-4o")).cost == cost


def test_agents_that_need_one_price_at_once_load_the_library_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho >> "$0.runs"; exec {sys.executable} "$@"')
    python.chmod(0o755)
    script = f"""
import asyncio, sys
from actors.usage import prices
sys.executable = "{python}"
print(asyncio.run(prices.with_cost(prices.Usage(10**6), prices.Backend(provider="openai"), "gpt-4o")).cost)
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

    (usage_log,) = (world.stored / "usage").iterdir()
    usage_log.write_bytes(b'{"format":1,"ti' + usage_log.read_bytes())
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


def test_a_cost_limit_stops_a_billed_model_that_has_no_price_and_holds_once_it_has(world):
    agent = world.agent(model="claude-unheard-of-9", maxCost=1)
    with pytest.raises(OllieError, match=r"price of claude-unheard-of-9 is unknown; set price_input .* \[mock\]"):
        world.results(agent, shell("true"), shell("touch second"))
    assert world.pairs(f"{agent}/stats")["requests"] == "1"

    world.backend(price_input=0, price_output=120_000)  # The scripted model counts 5 tokens for each reply.
    with pytest.raises(OllieError, match=r"spent \$1.2000, which reaches maxCost"):
        world.results(agent, shell("echo 1"), shell("echo 2"), shell("touch second"))
    assert not (world.project / "second").exists()


def test_a_cost_limit_stops_a_billed_model_whose_server_counts_no_tokens(world):
    with ScriptedServer() as server:
        server.on("", OK)
        world.backend(url=server.url, price_input=1, price_output=1)
        agent = world.agent()
        world.ask(agent, "with no limit")
        world.write(f"{agent}/cfg", "maxCost=1")
        with pytest.raises(OllieError, match="maxCost cannot hold, since the server does not count the tokens of m"):
            world.ask(agent, "with one")


def test_a_cost_limit_stops_a_sub_agent_whose_model_has_no_price(world):
    world.profile("boss", "subagent_spawn", model="gpt-4o", maxCost=1, spawn=["helper"])
    world.profile("helper", "shell", model="claude-unheard-of-9")
    task = world.model.script(shell("true"), shell("touch second"))
    (result,) = world.results(world.agent(agent="boss"), call("subagent_spawn", prompt=task, agent="helper"))
    assert "maxCost cannot hold" in result and not (world.project / "second").exists()
