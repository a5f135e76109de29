"""Each process is killed at a known moment. The chaos test covers the moments that nobody thought of."""

import json

import pytest

from actors.agent.worker import MAX_CRASHES
from support.census import census
from support.model import Held, attempts, shell
from support.world import alive, eventually, meanwhile

SPARE_THE_TOOL = ["agent", "session", "gateway", "catalog", "forkserver", "supervisord"]
TAKE_THE_TOOL = ["toolhost", "launcher", "supervisor"]
GATED = "echo ran >> runs; until [ -e gate ]; do sleep 0.02; done; echo result"


def kill(world, role):
    victims = eventually(lambda: [each for each in census(world) if each.role == role and each.send()])
    eventually(lambda: not any(victim.alive for victim in victims))


def begin_a_tool(world):
    prompt = world.model.script(shell(GATED), "done")
    client = world.spawn("ollie", "run", prompt)
    eventually(lambda: (runs := world.project / "runs").exists() and runs.read_text())
    return prompt, client


@pytest.mark.parametrize("role", SPARE_THE_TOOL)
def test_a_running_tool_outlives(world, role):
    prompt, client = begin_a_tool(world)
    kill(world, role)
    (world.project / "gate").touch()
    assert (client.communicate()[0], client.returncode) == ("done\n", 0)
    assert world.model.results(prompt) == ["result\n"]
    assert (world.project / "runs").read_text() == "ran\n"


def test_a_running_tool_outlives_any_number_of_its_agents_restarts(world):
    prompt, client = begin_a_tool(world)
    for _ in range(MAX_CRASHES):
        kill(world, "agent")
        eventually(lambda: "calling" in world.read(f"session/{world.table('session/idx')[0][0]}/agent/idx"))
    (world.project / "gate").touch()
    assert client.communicate()[0] == "done\n" and world.model.results(prompt) == ["result\n"]


@pytest.mark.parametrize("role", TAKE_THE_TOOL)
def test_a_running_tool_is_ended_and_reported_with(world, role):
    prompt, client = begin_a_tool(world)
    tools = world.processes("until [ -e gate ]")
    kill(world, role)
    assert (client.communicate()[0], client.returncode) == ("done\n", 0)
    assert world.model.results(prompt)[0].startswith("interrupted")
    assert (world.project / "runs").read_text() == "ran\n"
    assert tools and eventually(lambda: not any(map(alive, tools)))


def test_an_answer_that_is_arriving_is_given_once_whatever_dies(world):
    agent = world.agent()
    for role in SPARE_THE_TOOL + TAKE_THE_TOOL:
        held = Held("two", before="one ")
        client = world.spawn("ollie", "run", "--session", "s", prompt := world.model.script(held))
        assert held.reached.wait(30)
        kill(world, role)
        held.release()
        assert (client.communicate()[0], client.returncode) == ("one two\n", 0), role
        assert world.texts(agent, "user").count(prompt) == 1
    assert world.texts(agent) == ["one two"] * len(SPARE_THE_TOOL + TAKE_THE_TOOL)


def test_work_goes_on_with_no_client_after_everything_died(world):
    agent = world.agent()
    prompts = [world.model.script(shell(GATED), "0"), *map(world.model.script, "123")]
    for prompt in prompts:
        world.write(f"{agent}/prompt", prompt)
    eventually(lambda: (runs := world.project / "runs").exists() and runs.read_text())
    world.kill_everything()
    world.start()
    eventually(lambda: world.model.count(prompts[-1]))
    assert eventually(lambda: world.texts(agent) == list("0123"))
    assert (world.project / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("role", ["supervisord", "supervisor", "forkserver", "gateway"])
def test_a_run_outlives_kills_while_the_service_starts(world, role):
    client = world.spawn("ollie", "run", world.model.script(held := Held("done")))
    for _ in range(3):
        kill(world, role)
    held.release()
    assert (client.communicate()[0], client.returncode) == ("done\n", 0)


def test_supervisors_do_not_pile_up_and_the_spare_takes_over(world):
    def living(role):
        return [process for process in census(world) if process.role == role]

    (working,) = world.pids("supervisor")
    for _ in range(3):
        spares = [process for process in living("supervisor") if process.pid != working]
        kill(world, "supervisord")
        eventually(lambda spares=spares: not any(spare.alive for spare in spares))
        eventually(lambda: len(living("supervisor")) == 2)
    world.kill(working)
    assert eventually(lambda: world.pids("supervisor") != [working])
    assert len(living("supervisor")) == len(living("supervisord")) == 1


def test_a_session_that_died_tells_its_agents_what_it_had_stored(world):
    kept, removed = world.agent("kept"), world.agent("removed")
    world.write("session/s/ctl", "pause\n")
    answer = meanwhile(world.ask, kept, world.model.script("resumed"))
    eventually(lambda: world.pairs(f"{kept}/stats")["queued"] == "1")
    # As it would be if the session had died straight after writing a `resume` and a `kill`.
    world.read(f"{removed}/state")
    file = world.journal(kept).with_name("session.json")
    world.journal(removed).unlink()
    stored = json.loads(file.read_text())
    stored["card"]["paused"] = False
    file.write_text(json.dumps(stored))
    kill(world, "session")
    assert answer.result(30) == "resumed"
    assert eventually(lambda: len(world.pids("agent")) == 1)


@pytest.fixture
def keyed(world):
    """A turn is waiting on the model, with a key that only its caller had."""
    world.backend(key=None, key_env="MY_KEY")
    agent, held = world.agent(), Held("too late")
    prompt = world.model.script(attempts(held, "answered"))
    client = world.spawn("ollie", "run", "--session", "s", prompt, env=world.env | {"MY_KEY": "sk-callers"})
    assert held.reached.wait(30)
    yield agent, prompt, client
    held.release()
    assert world.model.request(prompt)["headers"]["Authorization"] == "Bearer sk-callers"
    assert not [f for f in world.home.rglob("*") if f.is_file() and b"sk-callers" in f.read_bytes()]


def test_a_callers_key_outlives_its_caller_its_session_and_its_agent(world, keyed):
    agent, _, client = keyed
    client.kill()
    kill(world, "session")
    kill(world, "agent")
    assert eventually(lambda: world.texts(agent)) == ["answered"]


def test_a_key_that_a_restart_forgot_is_waited_for(world, keyed):
    agent, prompt, _ = keyed
    world.kill_everything()
    world.start()
    eventually(lambda: world.read(f"{agent}/state") == "paused\n")
    assert world.model.count(prompt) == 1
    env = world.env | {"MY_KEY": "sk-callers"}
    assert world.ollie("run", "--session", "s", world.model.script("next"), env=env).stdout == "next\n"
    assert world.texts(agent) == ["answered", "next"]
