"""A service whose runtime directory is deleted, or is not the only one."""

import shutil

import pytest

from support.model import Held, attempts, call, shell
from support.world import eventually


def test_a_second_runtime_directory_cannot_share_the_store(world):
    agent = world.agent()
    (other := world.root / "other").mkdir(0o700)
    elsewhere = world.env | {"XDG_RUNTIME_DIR": str(other)}
    refused = world.ollie("start", env=elsewhere)
    assert refused.returncode == 2 and "another runtime directory" in refused.stderr
    assert world.ask(agent, world.model.script("unharmed")) == "unharmed"
    world.stop()
    assert world.ollie("run", "--session", "s", world.model.script("moved"), env=elsewhere).stdout == "moved\n"


def delete_runtime_dir(world, held):
    assert held.reached.wait(30)
    shutil.rmtree(world.runtime / "ollie")
    eventually(lambda: "has been deleted" in (world.home / ".local/state/ollie/log/ollie.log").read_text())


def test_a_service_whose_runtime_directory_is_deleted_finishes_its_work(world):
    world.limits(idle_seconds=0.3)
    world.profile("lead", "shell", "subagent_spawn")
    child = world.model.script(shell("echo ran >> effects"), "from the child")
    agent, held = world.agent(agent="lead"), Held(call("subagent_spawn", prompt=child))
    world.write(f"{agent}/prompt", prompt := world.model.script(held, "done"))
    delete_runtime_dir(world, held)
    held.release()
    eventually(lambda: not world.processes())
    assert "from the child" in world.model.results(prompt)[0] and (world.project / "effects").read_text() == "ran\n"
    world.start()
    assert world.texts(agent) == ["done"]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_service_whose_runtime_directory_is_deleted_makes_way(world, stopped):
    agent, held = world.agent(), Held("never")
    world.write(f"{agent}/prompt", world.model.script(attempts(held, "carried on")))
    old = world.pids()
    delete_runtime_dir(world, held)
    if stopped:
        world.stop()
        eventually(lambda: not world.processes())
    world.start()
    assert eventually(lambda: world.texts(agent)) == ["carried on"]
    eventually(lambda: not set(old) & set(world.processes()))
