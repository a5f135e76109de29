"""Whatever breaks, no call is lost or run twice, and no process is left behind."""

import signal

import pytest

from protocol.errors import OllieError
from support.model import call, shell
from support.world import eventually, meanwhile

WAITING = "echo ran >> tally; until [ -e go ]; do sleep 0.05; done; echo result; touch ended"


def start_call(world, sshd, command=WAITING):
    agent = sshd.agent()
    turn = meanwhile(world.results, agent, shell(command))
    eventually((sshd.project / "tally").exists)
    return agent, turn


def cut_off(world, sshd):
    """Until the returned function is called, ssh finds no route."""
    sshd.configure("ProxyCommand sh -c 'echo No route to host >&2'")
    assert world.kill(*sshd.clients())
    eventually(lambda: world.table("session/idx")[0][3] == "false")
    return sshd.configure


@pytest.mark.parametrize("failure", ["ssh killed", "ssh frozen", "link killed", "agent killed"])
def test_a_call_survives(world, sshd, failure):
    sshd.login('HOME=${HOME%/*}//far; eval "$SSH_ORIGINAL_COMMAND"')  # However it is spelled, one server is used.
    _, turn = start_call(world, sshd)
    victim, what = failure.split()
    clients = sshd.clients()
    number = signal.SIGSTOP if what == "frozen" else signal.SIGKILL
    assert world.kill(*(clients if victim == "ssh" else world.pids(victim)), signal=number)
    (sshd.project / "go").touch()
    assert turn.result(60) == ["result\n"]
    assert (sshd.project / "tally").read_text() == "ran\n"
    eventually(lambda: len(sshd.clients()) == 1)
    assert (sshd.clients() == clients) == (victim == "agent")


def test_a_result_and_a_9p_connection_wait_out_an_outage(world, sshd):
    world.limits(idle_seconds=0.5)
    feed = "(echo one; until [ -e go ]; do sleep 0.05; done; echo two; touch ended)"
    _, turn = start_call(world, sshd, f"touch tally; {feed} | ollie-9p write session/$OLLIE_SESSION_ID/plan")
    reconnect = cut_off(world, sshd)
    (sshd.project / "go").touch()
    eventually((sshd.project / "ended").exists)
    log = world.home / ".local/state/ollie/log/ollie.log"
    eventually(lambda: log.read_text().count("No route") >= 5)  # Well past the idle time.
    reconnect()
    turn.result(60)
    assert world.read("session/s/plan") == "one\ntwo\n"

    eventually(lambda: not sshd.clients() and not world.processes(".ollie-remote"))
    assert world.results("session/s/agent/a", shell("echo awake")) == ["awake\n"]


def test_a_call_that_dies_with_its_host_is_not_run_again(world, sshd):
    agent, turn = start_call(world, sshd)
    assert world.kill(*sshd.remote_servers())
    assert turn.result(60)[0].startswith("interrupted")
    assert world.results(agent, shell("cat tally")) == ["ran\n"]
    eventually(lambda: not world.processes("until"))


def test_a_frozen_remote_server_is_replaced(world, sshd):
    world.limits(freeze_seconds=1)
    agent, turn = start_call(world, sshd)
    assert world.kill(*sshd.remote_servers(), signal=signal.SIGSTOP)
    assert turn.result(60)[0].startswith("interrupted")
    assert world.results(agent, shell("cat tally")) == ["ran\n"]
    eventually(lambda: not world.processes("until"))


def test_stop_does_not_wait_for_a_host_that_is_out_of_reach(world, sshd):
    agent, turn = start_call(world, sshd)
    reconnect = cut_off(world, sshd)
    world.write(f"{agent}/ctl", "stop\n")
    with pytest.raises(OllieError, match="stopped"):
        turn.result(60)
    with pytest.raises(OllieError, match=r"not recorded.*was out of reach"):
        world.rdwr(f"{agent}/ctl", "undo")
    assert world.processes("until")
    reconnect()
    eventually(lambda: not world.processes("until"))


def test_a_long_outage_ends_the_turn_and_the_tool_host(world, sshd):
    world.limits(outage_seconds=1)
    _, turn = start_call(world, sshd)
    cut_off(world, sshd)
    with pytest.raises(OllieError, match=r"No route to host.*may have run"):
        turn.result(60)
    eventually(lambda: not sshd.remote_servers() and not world.processes("until"))


def test_stopping_the_service_ends_the_remote_calls(world, sshd):
    agent, _ = start_call(world, sshd)
    world.stop()
    eventually(lambda: set(world.processes()) <= {sshd.server.pid})
    world.start()
    assert eventually(lambda: world.texts(agent, "tool"))[0].startswith("interrupted")
    assert (sshd.project / "tally").read_text() == "ran\n"


def test_an_answer_that_is_too_large_does_not_end_the_link(world, sshd):
    world.put(sshd.project / "a.png", b"\x89PNG\r\n\x1a\n" + bytes(3_500_000))
    agent = sshd.agent()
    turn = meanwhile(world.results, agent, [*[call("file_read", path="a.png")] * 5, shell("sleep 100")])
    eventually(lambda: len(world.blocks(agent, "tool")) == 5, 90)
    world.write(f"{agent}/ctl", "stop\n")  # The tool host answers with every result that it holds.
    assert "stopped" in str(turn.exception(60))
    assert world.results(sshd.agent("b"), shell("echo works")) == ["works\n"]


def test_an_installation_that_is_removed_is_made_anew(world, sshd):
    agent, (server,) = sshd.agent(), eventually(sshd.remote_servers)
    sshd.installation.rename(sshd.home / "removed")
    eventually(lambda: server not in sshd.remote_servers())
    assert world.results(agent, shell("echo works")) == ["works\n"]
