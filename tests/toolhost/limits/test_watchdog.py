"""A call that goes over a limit is ended and told why, and no other is. Every runaway here is bounded."""

import os
import resource

import pytest

from protocol.messages.toolhost import AwaitProc, ForgetSession
from support.hosted import MACHINES, Host, Machine, alive, until

HOLD = (
    "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); held = b'x' * ({} << 20); time.sleep(60)"
)
BOMB = """
echo $$ >> pids
if [ $1 -gt 0 ]; then for n in 1 2; do (setsid bash bomb $(($1 - 1)) &); done; fi
exec sleep 60
"""
AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(params=[each for each in MACHINES if each.abi == 99], ids=str)
def limited(host_on, request):
    host = host_on(request.param)
    host.policy("limits: {memory: 64M, processes: 20, tmp: 4M}")
    host.put("hog.py", HOLD.format(100))
    return host


def assert_met(text, name, value):
    assert f"limit of {value} " in text and f"`{name}` under `limits:` in sandbox.yaml" in text, text


def test_a_detached_process_counts_towards_its_calls_memory(limited):
    result = limited.sh(f"echo began; (setsid {limited.python} hog.py &); sleep 60")
    assert_met(result.text, "memory", "64M")
    assert result.text.startswith("began\n") and result.is_error and not result.fatal
    assert not alive(limited.pid_in("pid"))
    assert limited.ok("cat /proc/self/oom_score_adj") == "1000"


def test_the_memory_of_a_calls_processes_is_added_up_without_the_sandbox_too(host):
    host.put(".ollie-sandbox.yaml", "limits: {memory: 64M}")
    host.put("hog.py", HOLD.format(25))
    result = host.sh(f"for n in 1 2 3; do {host.python} hog.py & done; wait", yolo=True)
    assert_met(result.text, "memory", "64M")


SHARE = """
import mmap, os, subprocess, time
private = b"x" * (20 << 20)
shared = mmap.mmap(-1, 20 << 20)
shared.write(private)
end = time.monotonic() + 0.5
while time.monotonic() < end:
    subprocess.run("true")  # It uses vfork, whose child has the very same pages.
for _ in range(6):
    if not os.fork():
        shared.find(b"y", 0)
        time.sleep(0.5)
        os._exit(0)
time.sleep(0.5)
print("whole")
"""


def test_shared_pages_count_once(host):
    host.policy("limits: {memory: 64M}")
    host.put("share.py", SHARE)
    assert host.ok(f"{host.python} share.py") == "whole"


def test_shared_memory_files_stay_within_the_limit_on_memory(host):
    host.policy("limits: {memory: 32M}")
    assert "No space left" in host.sh("head -c 40M /dev/zero > /dev/shm/big").text


def test_a_fork_bomb_ends_only_its_own_call(limited):
    other = limited.root / "other"
    other.mkdir()
    bystander = limited.start(f"touch began; {AWAIT_GO}; echo whole", cwd=other, agent="other")
    until((other / "began").exists)
    limited.put("bomb", BOMB)
    assert_met(limited.sh("bash bomb 6").text, "processes", "20")
    assert not any(map(alive, (limited.project / "pids").read_text().split()))
    (other / "go").touch()
    assert bystander().text == "whole\n"


def test_threads_count_as_processes(host):
    host.policy("limits: {processes: 20}")
    code = "import threading, time; [threading.Thread(target=time.sleep, args=[60]).start() for _ in range(25)]"
    assert_met(host.sh(f"{host.python} -c '{code}'").text, "processes", "20")


@pytest.mark.parametrize(
    "fill",
    [
        "mkdir $TMPDIR/d; for n in 1 2 3; do head -c 2M /dev/zero > $TMPDIR/d/$n; done",
        "exec 3> $TMPDIR/deleted; rm $TMPDIR/deleted; head -c 6M /dev/zero >&3",
    ],
)
def test_temporary_files_count_for_the_call_that_wrote_them(host, fill):
    host.policy("limits: {tmp: 4M}")
    server = host.call("shell", {"cmd": f"{AWAIT_GO}; echo whole", "background": True})
    assert_met(host.sh(f"{fill}; sleep 60").text, "tmp", "4M")
    assert host.ok("head -c 3M /dev/zero > $TMPDIR/new; ln $TMPDIR/new $TMPDIR/link; sleep 0.3; touch go") == ""
    assert host.ask(AwaitProc(host.agent, server.proc.id))[1] == "whole\n"


def test_a_background_process_is_limited(host):
    host.policy("limits: {memory: 64M}")
    host.put("hog.py", HOLD.format(100))
    started = host.call("shell", {"cmd": f"{host.python} hog.py", "background": True})
    info, text = host.ask(AwaitProc(host.agent, started.proc.id))
    assert info.status == "killed"
    assert_met(text, "memory", "64M")


def test_a_call_is_told_that_its_resident_met_a_limit(host):
    host.policy("limits: {memory: 64M}")
    host.put("hog.py", HOLD.format(100))
    host.tool("served", cmd="bash -c 'cat <&101'", resident={"cmd": f"exec {host.python} hog.py"})
    text = host.call("served").text
    assert_met(text, "memory", "64M")
    assert "server" in text


def test_a_fork_that_the_kernel_refuses_is_explained(host_on):
    host = host_on(Machine(nobody=os.getuid() == 0))
    host.policy("limits: {processes: 5}")
    host.put("spawn.py", "import subprocess\nfor _ in range(30): subprocess.Popen(['sleep', '60'])")
    for command in (f"{host.python} spawn.py", "sh -c 'for n in $(seq 30); do sleep 60 & done; wait'"):
        assert "`processes` under `limits:`" in host.sh(command).text


def test_with_no_process_left_a_call_fails_and_the_tool_host_goes_on():
    host = Host(Machine(nobody=os.getuid() == 0))

    def set_limit(pid, soft):
        host.outside(["prlimit", f"--pid={pid}", f"--nproc={soft}:"])

    def assert_refused():
        result = host.sh("true", yolo=True)
        assert "nothing ran: no new process can be started" in result.text and not result.fatal

    try:
        launcher = int(host.ok("echo $PPID; touch $TMPDIR/file"))
        set_limit(launcher, 1)
        assert_refused()

        set_limit(host.process.pid, 1)
        os.kill(launcher, 9)
        until(lambda: not os.path.exists(f"/proc/{launcher}"))
        assert_refused()
        host.ask(ForgetSession(host.session))  # This deletes the TMPDIR, in a thread if it can.
        assert not list(host.home.glob(".cache/ollie/tmp/*/file"))

        soft, _ = resource.getrlimit(resource.RLIMIT_NPROC)
        set_limit(host.process.pid, "unlimited" if soft == resource.RLIM_INFINITY else soft)
        assert host.ok("echo again") == "again"
    finally:
        host.close()
