import os
import resource
import shutil
from pathlib import Path

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from actors.agent.worker import MAX_CRASHES
from actors.supervisor.children import BARREN_LIVES, CRASHES, WINDOW, Budget
from protocol.errors import OllieError
from support.model import Held, attempts, call, shell
from support.world import eventually


def test_restarts_slow_down_and_speed_up_again():
    budget = Budget()
    delays = [budget.spend(tenth / 10, crashed=False, fruitful=True) for tenth in range(40)]
    assert delays[:2] == [0, 0] and delays == sorted(delays) and delays[-1] == 1
    assert budget.spend(60, crashed=False, fruitful=True) == 0


@pytest.mark.parametrize(("lives", "crashed", "fruitful"), [(CRASHES, True, True), (BARREN_LIVES, False, False)])
def test_the_budget_runs_out(lives, crashed, fruitful):
    budget = Budget()
    given_up = [budget.spend(second, crashed, fruitful) is None for second in range(lives)]
    assert given_up == [False] * (lives - 1) + [True]


def test_rare_crashes_never_use_up_the_budget():
    budget = Budget()
    assert None not in [budget.spend(number * WINDOW / 3, True, True) for number in range(100)]


def test_a_restart_is_counted_and_announced(world):
    agent = world.agent()
    world.read(f"{agent}/state")
    id, events = world.read(f"{agent}/id").strip(), world.connect().open("event")
    world.kill(*world.pids("agent"))
    assert f"actor.agent.restart\t{id}".encode() in events.lines()
    assert eventually(lambda: [row[3] for row in world.table("actors") if row[0] == "agent"]) == ["1"]


def test_an_agent_that_cannot_load_is_set_aside_and_hurts_no_other(world):
    sick = world.agent("sick")
    os.truncate(world.journal(sick), 1 << 33)  # One line, and more than its memory can hold.
    well = world.agent("well")
    world.ask(well, world.model.script("before"))
    others, (forks,), (healthy,) = world.pids(), world.pids("forkserver"), world.pids("agent")
    most = int(Path(f"/proc/{healthy}/statm").read_text().split()[5]) * resource.getpagesize() + (50 << 20)
    resource.prlimit(forks, resource.RLIMIT_DATA, (most, most))
    for _ in range(2):
        with pytest.raises(OllieError, match=r"the agent keeps dying \(MemoryError.*set aside.*ollie logs"):
            world.ask(sick, "hello")
    assert world.ask(well, world.model.script("after")) == "after" and world.pids() == others
    world.write("session/s/ctl", "kill\n")
    log = world.home / ".local/state/ollie/log/ollie.log"
    assert log.read_text().count("died: MemoryError") == CRASHES
    log.unlink()  # Its tracebacks are wanted here.


def test_a_turn_that_kills_its_agent_is_given_up_and_the_next_one_runs(world):
    agent = world.agent()
    deadly = world.model.script(lambda exchange: world.kill(*world.pids("agent")))
    with pytest.raises(OllieError, match=f"died {MAX_CRASHES} times at the same point"):
        world.ask(agent, deadly)
    assert world.model.count(deadly) == MAX_CRASHES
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


@pytest.mark.parametrize("password", [None, b"guess"])
def test_the_bus_refuses_a_peer_without_a_secret(world, password):
    pids = world.pids()
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger = 0
        if password:
            peer.plain_username, peer.plain_password = b"actor", password
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with peer.get_monitor_socket(ends) as monitor:
            peer.connect(f"ipc://{world.runtime}/ollie/bus")
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
            peer.disable_monitor()
    assert world.pids() == pids


def test_a_second_runtime_directory_cannot_share_the_store(world):
    agent = world.agent()
    (other := world.root / "other").mkdir(0o700)
    elsewhere = world.env | {"XDG_RUNTIME_DIR": str(other)}
    refused = world.ollie("start", env=elsewhere)
    assert refused.returncode == 2 and "another runtime directory" in refused.stderr
    assert world.ask(agent, world.model.script("unharmed")) == "unharmed"
    world.stop()
    assert world.ollie("run", "--session", "s", world.model.script("moved"), env=elsewhere).stdout == "moved\n"


def strand(world, held):
    assert held.reached.wait(30)
    shutil.rmtree(world.runtime / "ollie")
    eventually(lambda: "has been deleted" in (world.home / ".local/state/ollie/log/ollie.log").read_text())


def test_a_service_whose_runtime_directory_is_deleted_finishes_its_work(world):
    world.limits(idle_seconds=0.3)
    world.profile("lead", "shell", "subagent_spawn")
    child = world.model.script(shell("echo ran >> ledger"), "from the child")
    agent, held = world.agent(agent="lead"), Held(call("subagent_spawn", prompt=child))
    world.write(f"{agent}/prompt", prompt := world.model.script(held, "done"))
    strand(world, held)
    held.release()
    eventually(lambda: not world.processes())
    assert "from the child" in world.model.results(prompt)[0] and (world.project / "ledger").read_text() == "ran\n"
    world.start()
    assert world.texts(agent) == ["done"]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_service_whose_runtime_directory_is_deleted_makes_way(world, stopped):
    agent, held = world.agent(), Held("never")
    world.write(f"{agent}/prompt", world.model.script(attempts(held, "carried on")))
    old = world.pids()
    strand(world, held)
    if stopped:
        world.stop()
        eventually(lambda: not world.processes())
    world.start()
    assert eventually(lambda: world.texts(agent)) == ["carried on"]
    eventually(lambda: not set(old) & set(world.processes()))
