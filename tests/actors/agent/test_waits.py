"""A turn waits out an outage, or goes to a fallback, and stays with the backend and the key that its caller gave."""

import json
import os
import time
from pathlib import Path

import pytest

from protocol.errors import OllieError
from support.model import Held, Model, attempts, call, refuse, shell
from support.world import eventually

LIMITED = refuse(429, "Rate limit reached", Retry_After=3600)
OVERLOADED = refuse(503, "overloaded")


@pytest.fixture
def other():
    model = Model()
    yield model
    model.close()


def wait_of(world, agent, reason):
    return eventually(lambda: (wait := world.pairs(f"{agent}/wait")).get("reason") == reason and wait)


def key_sent(model, prompt):
    return model.request(prompt)["headers"]["Authorization"].removeprefix("Bearer ")


def add_sections(world, text):
    conf = world.config / "backends.conf"
    world.put(conf, conf.read_text() + text)


def test_a_rate_limit_is_shown_keeps_the_queue_outlasts_a_restart_and_can_be_stopped(world):
    world.limits(resume_minutes=0)
    agent = world.agent()
    first, second = world.model.script(LIMITED), world.model.script("second")
    world.write(f"{agent}/prompt", first)
    world.write(f"{agent}/prompt", second)
    wait = wait_of(world, agent, "outage")
    assert float(wait["until"]) - float(wait["since"]) == pytest.approx(3600, abs=10)
    assert float(wait["deadline"]) - float(wait["since"]) == pytest.approx(360 * 60, abs=1)
    assert "Rate limit reached" in wait["detail"] and world.texts(agent, "retry") == [wait["detail"]]
    for argv in (("ollie", "status"), ("ollie", "sessions"), ("o", "s", "status")):
        assert wait["detail"] in world.command(*argv).stdout
    assert json.loads(world.ollie("status", "--json").stdout)["waiting"][0]["reason"] == "outage"

    world.kill_everything()
    world.start()
    eventually(lambda: world.read(f"{agent}/state") == "waiting\n")
    assert world.pairs(f"{agent}/wait") == wait
    assert (world.model.count(first), world.model.count(second)) == (1, 0)

    world.write(f"{agent}/ctl", "stop")
    assert world.read(f"{agent}/wait") == "" and "waiting" not in world.ollie("sessions").stdout
    assert eventually(lambda: world.texts(agent)) == ["second"]


def test_an_outage_needs_no_retries_and_ends_at_wait_minutes(world):
    world.limits(retries=0, wait_minutes=0.1)
    agent = world.agent()

    def in_stream(exchange):
        exchange.delta({"content": "half"})
        exchange._send(b'data: {"error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n')

    assert world.ask(agent, world.model.script(attempts(in_stream, refuse(500, "still down"), "whole"))) == "whole"
    assert "half" not in world.read(f"{agent}/log")
    with pytest.raises(OllieError, match=r"overloaded.*wait_minutes"):
        world.ask(agent, world.model.script(OVERLOADED))
    for failure in (refuse(429, "insufficient_quota"), refuse(401, "wrong key"), refuse(500, "a bug")):
        with pytest.raises(OllieError):
            world.ask(agent, prompt := world.model.script(failure))
        assert world.model.count(prompt) == 1


def test_only_a_server_that_has_answered_is_waited_for(world, other):
    world.limits(retries=0, wait_minutes=60)
    world.backend(url=other.url)
    assert world.ollie("run", "hello").returncode == 0
    world.stop()
    other.close()
    world.start()
    agent = world.agent()
    world.write(f"{agent}/prompt", world.model.script("moved"))
    assert "cannot connect" in wait_of(world, agent, "outage")["detail"]

    world.backend()
    assert eventually(lambda: world.texts(agent)) == ["moved"]

    world.backend(url=other.url.replace("/v1", "/never"))
    done = world.ollie("run", "hello")
    assert done.returncode == 1 and "cannot connect" in done.stderr and "waiting" not in done.stderr


def test_invalidate_and_another_backend_each_end_a_wait(world, other):
    add_sections(world, f"[other]\nurl = {other.url}\nmodel = m\n")
    agent = world.agent()
    world.write(f"{agent}/prompt", prompt := world.model.script(LIMITED))
    first = wait_of(world, agent, "outage")
    world.write("session/s/ctl", "invalidate")
    eventually(lambda: wait_of(world, agent, "outage")["until"] != first["until"])
    assert world.model.count(prompt) == 2 and wait_of(world, agent, "outage")["deadline"] == first["deadline"]
    world.write(f"{agent}/ctl", "backend other")
    assert eventually(lambda: world.texts(agent)) == ["ok"]


def test_a_backend_that_is_chosen_during_a_request_is_not_kept_waiting(world, other):
    add_sections(world, f"[other]\nurl = {other.url}\nmodel = m\n")
    agent, held = world.agent(), Held(LIMITED)
    world.write(f"{agent}/prompt", world.model.script(held))
    assert held.reached.wait(30)
    world.write(f"{agent}/ctl", "backend other")
    held.release()
    assert eventually(lambda: world.texts(agent)) == ["ok"]


def test_a_sub_agent_waits_and_its_parents_reader_is_told(world):
    world.profile("boss", "subagent_spawn")
    task = world.model.script(attempts(OVERLOADED, "found"))
    prompt = world.model.script(call("subagent_spawn", prompt=task), "done")
    done = world.ollie("run", "--agent", "boss", prompt)
    assert done.stdout == "done\n" and "waiting until" in done.stderr and "found" in world.model.results(prompt)[0]


def test_fallbacks_take_over_in_order_and_the_primary_comes_back(world, other):
    world.backend(fallback="keyless, spare")
    add_sections(world, f"[keyless]\nurl = {other.url}\nkey_env = UNSET\nmodel = m\n")
    add_sections(world, f"[spare]\nurl = {other.url}\nmodel = other\ncontext = 100000\n")
    agent = world.agent(model="m")
    held = Held(shell("echo two"))
    other.brain = lambda exchange: held
    prompt = world.model.script(shell("echo one"), refuse(429, "slow down", Retry_After=3.5), "from the primary")
    world.write(f"{agent}/prompt", prompt)
    assert held.reached.wait(30)
    assert other.request(prompt)["model"] == "other" and other.results(prompt) == ["one\n"]
    due = time.time() + 4
    eventually(lambda: time.time() > due)
    held.release()

    assert eventually(lambda: world.texts(agent)) == ["from the primary"]
    _, left_out, took_over = world.texts(agent, "retry")
    assert "$UNSET" in left_out and took_over.startswith("spare takes over")
    assert "mock answers" in eventually(lambda: world.texts(agent, "info"))[-1]
    by_model = world.rdwr("metrics", "by=model")
    assert "spare/other" in by_model and "mock/m" in by_model


def test_each_turn_names_the_fallback_while_the_primary_is_left_alone(world, other):
    world.backend(fallback="spare")
    add_sections(world, f"[spare]\nurl = {other.url}\nmodel = m\n")
    prompts = [world.model.script(LIMITED) for _ in range(2)]
    for prompt in prompts:
        done = world.ollie("run", "--session", "s", prompt)
        assert done.stdout == "ok\n" and "spare takes over" in done.stderr
    assert [world.model.count(prompt) for prompt in prompts] == [1, 0]

    other.brain = lambda exchange: LIMITED
    client = world.spawn("ollie", "run", "--session", "s", "more")
    assert any(line.startswith("waiting until") for line in client.stderr)


def test_a_job_waits_for_its_own_key_and_address_and_goes_to_no_other(world, other):
    (world.config / "backends.conf").unlink()
    world.env |= {"OPENAI_API_KEY": "sk-personal", "OPENAI_BASE_URL": other.url}
    work = world.env | {"OPENAI_API_KEY": "sk-work", "OPENAI_BASE_URL": world.model.url}
    world.profile("boss", "subagent_spawn")
    agent, held = world.agent(agent="boss", model="m"), Held("too late")
    task = world.model.script(attempts(held, "the sub-agent's"))
    prompt = world.model.script(call("subagent_spawn", prompt=task), "the job's")
    world.spawn("ollie", "run", "--session", "s", prompt, env=work)
    assert held.reached.wait(30)
    world.write(f"{agent}/prompt", world.model.script("the queued one's"))
    world.kill_everything()
    held.release()

    world.start()
    eventually(lambda: [row[6] for row in world.table("session/s/agent/idx")] == ["key", "key"])
    assert "$OPENAI_API_KEY" in world.ollie("status").stdout
    world.write(f"{agent}/prompt", world.model.script("a later one's"))
    world.rdwr("session/s/caller", json.dumps(world.env))
    assert world.read(f"{agent}/state") == "paused\n"

    world.rdwr("session/s/caller", json.dumps(work))
    eventually(lambda: world.texts(agent) == ["the job's", "the queued one's", "a later one's"])
    assert key_sent(world.model, task) == "sk-work" and not other._counts
    assert not [path for path in world.home.rglob("*") if path.is_file() and b"sk-work" in path.read_bytes()]


def test_each_caller_of_a_session_keeps_its_own_key(world):
    world.backend(key=None, key_env="MY_KEY")
    agent, held = world.agent(), Held("too late")
    prompts = {"a": world.model.script(attempts(held, "a")), "b": world.model.script("b"), "c": world.model.script("c")}
    for key, prompt in prompts.items():
        world.write(f"{agent}/turn", json.dumps({"env": world.env | {"MY_KEY": key}}) + "\n" + prompt)
    assert held.reached.wait(30)
    world.kill(*world.pids("session"), *world.pids("agent"))
    held.release()
    eventually(lambda: len(world.texts(agent)) == 3)
    assert [key_sent(world.model, prompt) for prompt in prompts.values()] == list(prompts)


def test_the_notice_of_a_background_process_keeps_the_key_of_its_conversation(world):
    world.backend(key=None, key_env="MY_KEY")
    agent = world.agent()
    prompt = world.model.script(shell("until [ -e end ]; do sleep 0.05; done", background=True), "started", "ended")
    assert world.ollie("run", "--session", "s", prompt, env=world.env | {"MY_KEY": "work"}).stdout == "started\n"
    world.rdwr("session/s/caller", json.dumps(world.env | {"MY_KEY": "personal"}))
    world.put(world.project / "end", "")
    eventually(lambda: world.texts(agent) == ["started", "ended"])
    assert key_sent(world.model, prompt) == "work"


@pytest.mark.parametrize("source", [{"key_env": "MY_KEY"}, {"key_cmd": "echo $MY_KEY"}], ids=["key_env", "key_cmd"])
def test_rebind_moves_a_turn_to_a_new_key(world, source):
    world.backend(key=None, **source)
    agent, held = world.agent(), Held("too late")
    prompts = [world.model.script(attempts(held, "first")), world.model.script("second")]
    for prompt in prompts:
        world.write(f"{agent}/turn", json.dumps({"env": world.env | {"MY_KEY": "old"}}) + "\n" + prompt)
    assert held.reached.wait(30)
    world.kill_everything()
    held.release()

    rotated = world.env | {"MY_KEY": "new"}
    client = world.spawn("ollie", "run", "--session", "s", world.model.script("third"), env=rotated)
    assert any("`o s ctl rebind`" in line for line in client.stderr)
    assert world.model.count(prompts[0]) == 1
    assert "moved 1" in world.command("o", "s", "ctl", "rebind", env=rotated).stdout
    eventually(lambda: world.texts(agent) == ["first", "second", "third"])
    assert [key_sent(world.model, prompt) for prompt in prompts] == ["new", "new"]


def test_a_key_that_is_rotated_in_the_file_applies_but_a_new_default_takes_no_job_over(world, other):
    agent, held = world.agent(), Held("too late")
    prompt = world.model.script(attempts(held, "done"))
    unrelated = world.env | {"OPENAI_API_KEY": "sk-unrelated"}
    world.write(f"{agent}/turn", json.dumps({"env": unrelated}) + "\n" + prompt)
    assert held.reached.wait(30)
    world.kill_everything()
    held.release()
    world.backend(key="rotated")
    add_sections(world, f"[other]\nurl = {other.url}\nmodel = m\ndefault = true\n")
    world.start()
    assert eventually(lambda: world.texts(agent)) == ["done"]
    assert key_sent(world.model, prompt) == "rotated"


def test_a_stored_wait_that_is_long_over_comes_back_paused_and_then_goes_on(world):
    sample = Path(__file__).parent / "stored"
    for file in sample.glob("*/*"):
        text = file.read_text().replace("/project", str(world.project))
        stored = world.put(world.stored / "sessions" / file.relative_to(sample), text)
        os.utime(stored, (0, 0))
    world.start()
    agent = "session/s/agent/a"
    assert world.read(f"{agent}/state") == "paused\n" and len(world.texts(agent, "retry")) == 2
    world.write("session/s/ctl", "resume")
    assert eventually(lambda: world.texts(agent)) == ["ok"]
