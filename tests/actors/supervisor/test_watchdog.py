"""Frozen processes are replaced, and those that only look frozen are left alone."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from protocol.errors import OllieError
from protocol.system import freeze
from support.model import Held, shell
from support.world import alive, eventually, meanwhile


def find(world, role):
    if role == "supervisord":
        return world.processes("actors.supervisor.supervisord")
    if role == "launcher":
        return [int((world.project / "launcher").read_text())]
    return world.pids(role)


def read_log(world):
    return (world.home / ".local/state/ollie/log/ollie.log").read_text()


@pytest.fixture
def world(world):
    world.limits(freeze_seconds=1)
    return world


@pytest.mark.parametrize("role", ["agent", "toolhost", "launcher", "supervisor", "supervisord"])
def test_a_process_that_freezes_under_a_job_is_replaced_and_no_call_runs_twice(world, role):
    agent = world.agent()
    command = "echo $PPID > launcher; echo ran >> ledger; until [ -e go ]; do sleep 0.05; done"
    world.write(f"{agent}/prompt", world.model.script(shell(command), "done"))
    eventually((world.project / "ledger").exists)
    (pid,) = find(world, role)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: not alive(pid))  # No client is waiting meanwhile.
    (world.project / "go").touch()
    eventually(lambda: "done" in world.texts(agent))
    assert (world.project / "ledger").read_text() == "ran\n"
    assert "frozen (stopped by a signal)" in read_log(world)


def test_a_process_that_froze_in_an_idle_service_is_replaced_when_a_client_needs_it(world):
    for role in ("gateway", "catalog", "forkserver", "supervisor"):
        world.start()
        (pid,) = world.kill(*eventually(lambda role=role: world.pids(role)), signal=signal.SIGSTOP)
        assert world.ollie("run", world.model.script("done")).stdout == "done\n", role
        assert not alive(pid), role


def test_a_start_brings_back_a_supervisor_that_died_under_a_stopped_supervisord(world):
    world.start()
    (supervisor,), (gateway,) = world.pids("supervisor"), world.pids("gateway")
    world.kill(*find(world, "supervisord"), signal=signal.SIGSTOP)
    world.kill(supervisor)
    eventually(lambda: not alive(gateway))
    world.start()
    assert world.pids("supervisor") != [supervisor]


def test_a_call_runs_once_although_the_process_forked_for_it_was_stopped(world):
    held = Held(shell("echo ran >> ledger; cat ledger"))
    turn = meanwhile(world.results, world.agent(), shell("true"), shell("echo $PPID > launcher"), held)
    assert held.reached.wait(30)
    (launcher,) = find(world, "launcher")
    (standby,) = eventually(Path(f"/proc/{launcher}/task/{launcher}/children").read_text).split()
    os.kill(int(standby), signal.SIGSTOP)
    held.release()
    assert turn.result(60)[-1] == "ran\n"
    assert not alive(standby)


def test_a_stopped_supervisor_outlives_supervisord(world):
    world.limits(freeze_seconds=60)
    agent = world.agent()
    (supervisor,) = world.kill(*find(world, "supervisor"), signal=signal.SIGSTOP)
    eventually(lambda: freeze.is_stopped(supervisor))
    world.kill(*find(world, "supervisord"))
    eventually(lambda: "supervisord died" in read_log(world))
    assert world.ask(agent, world.model.script("still here")) == "still here"
    assert alive(supervisor)


def test_a_service_that_is_stopped_and_continued_as_a_whole_loses_no_process(world):
    agent, held = world.agent(), Held("done")
    world.write(f"{agent}/prompt", prompt := world.model.script(held))
    assert held.reached.wait(30)
    before = world.pids()
    stopped = world.kill(*world.processes(), signal=signal.SIGSTOP)

    status = world.ollie("status", "--json")  # It waits for several times freeze_seconds.
    assert status.returncode == 1 and "stopped by a signal" in json.loads(status.stdout)["error"]

    world.kill(*stopped, signal=signal.SIGCONT)
    held.release()
    eventually(lambda: world.texts(agent) == ["done"])
    assert set(before) <= set(world.pids()) and world.model.count(prompt) == 1
    assert "frozen" not in read_log(world)


def test_stop_ends_a_service_that_is_stopped_as_a_whole_and_logs_no_death(world):
    world.results(world.agent(), shell("true"))
    world.stop()
    assert "WARNING" not in read_log(world)

    world.start()
    world.kill(*world.processes(), signal=signal.SIGSTOP)
    world.stop()
    assert not world.processes()


def test_an_idle_service_is_not_probed(world):
    world.ask(world.agent(), world.model.script("done"))
    pids = world.pids("supervisor") + world.pids("gateway")

    def count_wakeups():
        return [Path(f"/proc/{pid}/status").read_text().partition("voluntary_ctxt_switches")[2] for pid in pids]

    def sleeps_through_five_ticks():
        before = count_wakeups()
        time.sleep(1)
        return count_wakeups() == before

    eventually(sleeps_through_five_ticks)


def test_a_request_that_blocks_every_process_of_an_actor_fails(world):
    agent = world.agent()
    journal = world.journal(agent)
    journal.unlink()
    os.mkfifo(journal)
    world.kill(*world.pids("agent"))
    with pytest.raises(OllieError, match="froze twice"):
        world.ask(agent, "hello")
