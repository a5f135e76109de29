"""The launcher starts each job clean, and leaves no process of it behind."""

import os
import signal
from pathlib import Path

from protocol.messages.toolhost import INTERRUPTED
from support.hosted import Host, Machine, alive, until

AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"
# One leaves its group and session, one is orphaned, and one sheds the call's marker as well.
DAEMONS = """
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(setsid sh -c 'sleep 600 & echo $! >> pids; wait' &)
(ulimit -x 5; setsid sh -c 'echo $$ >> pids; exec sleep 600' &
 until [ $(wc -l < pids) = 4 ]; do sleep 0.01; done)
"""


def survivors(host):
    pids = (host.project / "pids").read_text().split()
    assert len(pids) == 4
    return list(filter(alive, pids))


def test_daemons_end_with_their_call(anywhere):
    assert anywhere.ok(DAEMONS + "echo ok").startswith("ok\n[The processes")
    assert survivors(anywhere) == []


def test_daemons_end_without_the_sandbox_too(host):
    assert host.ok(DAEMONS + "echo ok", yolo=True).startswith("ok\n[The processes")
    assert survivors(host) == []


def test_a_daemon_lives_while_its_own_call_does(host):
    other = host.root / "other"
    other.mkdir()
    running = host.start(f"(setsid sleep 600 & echo $! > pid); {AWAIT_GO}")
    pid = host.pid_in("pid")
    host.ok("sleep 600 & true", cwd=other, agent="other")
    assert alive(pid)
    host.put("go", "")
    assert not running().is_error and not alive(pid)


def test_the_death_of_the_launcher_interrupts_calls_and_no_more(host):
    running = host.start("setsid sleep 600 & echo $! > daemon; echo $PPID > launcher; wait")
    daemon, launcher = host.pid_in("daemon"), host.pid_in("launcher")
    assert Path(f"/proc/{launcher}/comm").read_text() == "ollie-launcher\n"
    os.kill(launcher, signal.SIGKILL)
    assert running().text == INTERRUPTED and not alive(daemon)
    assert int(host.ok("echo $PPID")) != launcher


def test_nothing_outlives_the_tool_host():
    host = Host(Machine())
    host.start("setsid sleep 600 & echo $! > daemon; echo $PPID > launcher; wait")
    pids = [host.pid_in("daemon"), host.pid_in("launcher")]
    host.process.kill()
    assert until(lambda: not any(map(alive, pids)))
    host.close()


def test_a_tool_starts_clean(anywhere):
    for _ in range(3):  # The third is run by a pre-forked process.
        assert anywhere.ok("ls /proc/$$/fd; true").split() == ["0", "1", "100", "2"]
    assert anywhere.ok("yes | head -1; cat; tty || true") == "y\nnot a tty"
    variables = dict(line.split("=", 1) for line in anywhere.ok("env").splitlines())
    assert (variables["OLLIE_SESSION_ID"], variables["OLLIE_UNAME"]) == (anywhere.session, anywhere.agent)
    assert "HOSTS_OWN" not in variables


def test_each_call_has_a_marker_of_its_own(host):
    markers = [host.ok("ulimit -Hx", yolo=yolo) for yolo in (False, False, False, False, True)]
    assert len({int(marker) for marker in markers}) == 5
