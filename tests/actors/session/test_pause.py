"""Paused work waits, costs no process, and survives a restart."""

import os
import time

import pytest

from support.model import Held, shell
from support.world import eventually, meanwhile


def asleep(world):
    return not {"agent", "session"} & {row[0] for row in world.table("actors")}


def test_a_pause_holds_a_turn_at_its_next_step_and_costs_no_process(world):
    world.limits(idle_seconds=0.3)
    agent, held = world.agent(), Held(shell("echo ran >> effects"))
    answer = meanwhile(world.ask, agent, world.model.script(held, "one"))
    assert held.reached.wait(30)
    world.write("session/s/ctl", "pause\n")
    world.write(f"{agent}/prompt", waiting := world.model.script("two"))
    held.release()
    eventually(lambda: asleep(world))
    assert world.read(f"{agent}/state") == "paused\n" and world.table("session/idx")[0][2] == "true"
    assert not (world.project / "effects").exists() and not world.model.count(waiting)
    eventually(lambda: asleep(world))
    world.write("session/s/ctl", "resume\n")
    assert answer.result(30) == "one" and eventually(lambda: world.texts(agent) == ["one", "two"])
    assert (world.project / "effects").read_text() == "ran\n"


def test_a_call_that_a_pause_held_runs_after_a_restart_and_only_once(world):
    agent, held = world.agent(), Held(shell("echo ran >> effects; sleep 600"))
    world.write(f"{agent}/prompt", prompt := world.model.script(held, "done"))
    assert held.reached.wait(30)
    world.write("session/s/ctl", "pause\n")
    held.release()
    eventually(lambda: world.blocks(agent, "call"))
    world.restart()
    world.write("session/s/ctl", "resume\n")
    eventually(lambda: (world.project / "effects").exists() and (world.project / "effects").read_text())
    world.restart()
    assert eventually(lambda: world.texts(agent)) == ["done"]
    assert world.model.results(prompt)[0].startswith("interrupted")
    assert (world.project / "effects").read_text() == "ran\n"


@pytest.mark.parametrize("cause", ["pause", "age"])
def test_work_comes_back_paused_after_a_restart(world, cause):
    world.limits(resume_minutes=10)
    agent, held = world.agent(), Held("resumed")
    world.write(f"{agent}/prompt", prompt := world.model.script(held))
    assert held.reached.wait(30)
    if cause == "pause":
        world.write("session/s/ctl", "pause\n")
    journal = world.journal(agent)
    world.stop()
    held.release()
    if cause == "age":
        os.utime(journal, (time.time() - 11 * 60,) * 2)
    world.start()
    # At once, so that a client that wakes the agent early cannot get ahead of the pause.
    assert world.read(f"{agent}/state") == "paused\n" and world.table("session/idx")[0][2] == "true"
    assert world.model.count(prompt) == 1
    world.write("session/s/ctl", "resume\n")
    assert eventually(lambda: world.texts(agent)) == ["resumed"]


def test_a_long_wait_does_not_make_work_look_old(world):
    world.limits(resume_minutes=0.05)
    agent, held = world.agent(), Held("done")
    world.write(f"{agent}/prompt", world.model.script(held))
    assert held.reached.wait(30)
    os.utime(journal := world.journal(agent), (0, 0))
    assert eventually(lambda: journal.stat().st_mtime)
    held.release()
