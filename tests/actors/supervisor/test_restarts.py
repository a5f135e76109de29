"""Restarts of actors that die."""

import os
import resource
from pathlib import Path

import pytest

from actors.agent import worker
from actors.supervisor.budget import MAX_CRASHES
from protocol.errors import OllieError
from support.model import Held
from support.world import eventually


def test_a_restart_is_counted_and_announced(world):
    agent = world.agent()
    world.read(f"{agent}/state")
    id, events = world.read(f"{agent}/id").strip(), world.connect().open("event")
    world.kill(*world.pids("agent"))
    assert f"actor.agent.restart\t{id}".encode() in events.lines()
    assert eventually(lambda: [row[3] for row in world.table("actors") if row[0] == "agent"]) == ["1"]


def test_an_agent_that_cannot_load_is_suspended_and_hurts_no_other(world):
    broken = world.agent("broken")
    os.truncate(world.journal(broken), 1 << 33)  # One line, and more than its memory can hold.
    well = world.agent("well")
    world.ask(well, world.model.script("before"))
    others, (fork_server,), (healthy,) = world.pids(), world.pids("forkserver"), world.pids("agent")
    limit = int(Path(f"/proc/{healthy}/statm").read_text().split()[5]) * resource.getpagesize() + (50 << 20)
    resource.prlimit(fork_server, resource.RLIMIT_DATA, (limit, limit))
    for _ in range(2):
        with pytest.raises(OllieError, match=r"the agent keeps dying \(MemoryError.*set aside.*ollie logs"):
            world.ask(broken, "hello")
    assert world.ask(well, world.model.script("after")) == "after" and world.pids() == others
    world.write("session/s/ctl", "kill\n")
    log = world.home / ".local/state/ollie/log/ollie.log"
    assert log.read_text().count("died: MemoryError") == MAX_CRASHES
    log.unlink()  # Its tracebacks are expected, and would fail the teardown.


def test_a_turn_that_kills_its_agent_is_given_up_and_the_next_one_runs(world):
    agent = world.agent()
    deadly = world.model.script(lambda exchange: world.kill(*world.pids("agent")))
    with pytest.raises(OllieError, match=f"died {worker.MAX_CRASHES} times at the same point"):
        world.ask(agent, deadly)
    assert world.model.count(deadly) == worker.MAX_CRASHES
    assert world.ask(agent, world.model.script("well again")) == "well again"


def test_a_restart_of_the_service_does_not_count_against_a_turn(world):
    agent, held = world.agent(), Held("done")
    world.write(f"{agent}/prompt", prompt := world.model.script(held))
    assert held.reached.wait(30)
    world.restart()
    eventually(lambda: world.model.count(prompt) == 2)
    held.release()
    assert eventually(lambda: world.texts(agent)) == ["done"]
    assert '"resumed"' not in world.journal(agent).read_text()
