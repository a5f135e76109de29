"""A call runs once, ends when it should, and leaves nothing behind."""

import os
import uuid
from pathlib import Path

import pytest

from protocol.messages.toolhost import INTERRUPTED, ForgetSession, ListTools, ReadLockHolder, ReleaseCalls, StopTools
from support.hosted import alive, until
from toolhost import scratch

AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


def test_a_result_carries_output_exit_code_and_epoch(host):
    result = host.sh("echo out; echo err >&2; exit 37")
    assert (result.text, result.is_error) == ("out\nerr\n[exit code 37]", True)
    assert result.epoch == host.ask(ListTools()).epoch
    assert "signal 11" in host.sh("ulimit -c 0; kill -SEGV $$").text


def test_asking_again_waits_for_the_same_run(host):
    request = host.request("shell", {"cmd": f"echo $$ >> ran; {AWAIT_GO}; echo done"})
    first = host.send(request)
    host.pid_in("ran")
    first.cancel()
    second = host.send(request)
    host.put("go", "")
    assert second().text == host.ask(request).text == "done\n"
    assert len((host.project / "ran").read_text().split()) == 1


def test_a_call_from_another_epoch_is_not_run(host):
    assert host.sh("touch ran", epoch="earlier").text == INTERRUPTED
    assert not (host.project / "ran").exists()
    assert host.ok("echo new", epoch=host.ask(ListTools()).epoch) == "new"


def test_results_are_held_until_the_next_batch_or_a_release(host):
    host.sh("echo one")
    host.sh("echo two")
    assert [result.text for result in host.ask(StopTools(host.agent)).values()] == ["two\n"]
    host.ask(ReleaseCalls(host.agent))
    assert host.ask(StopTools(host.agent)) == {}


def test_stop_ends_the_running_call_and_starts_no_waiting_one(host):
    running = host.start("echo partial; echo $$ > pid; sleep 600", batch="b")
    waiting = [host.start(f"touch {name}", batch="b") for name in ("second", "third")]
    pid = host.pid_in("pid")
    assert len(host.ask(StopTools(host.agent))) == 3
    assert not alive(pid)
    assert running().text.startswith("partial\n[stopped")
    assert all("nothing ran" in wait().text for wait in waiting)
    assert host.ok("ls") == "pid"


def test_stop_lets_a_program_tidy_up_but_not_refuse(host):
    tidy = "sh -c 'trap \"rm lock; exit\" TERM; echo $$ > lock; while :; do sleep 0.01; done' &"
    stubborn = "(trap '' TERM; echo $BASHPID > stubborn; sleep 600) &"
    host.start(f"{tidy} {stubborn} wait")
    host.pid_in("lock")
    pid = host.pid_in("stubborn")
    host.ask(StopTools(host.agent))
    assert not alive(pid) and not (host.project / "lock").exists()


def test_a_timeout_keeps_the_output_so_far(host):
    result = host.call("shell", {"cmd": "echo $$; trap '' TERM; sleep 600", "timeout": 2})
    pid, note = result.text.splitlines()
    assert result.is_error and "timed out after 2 s" in note and not alive(pid)


@pytest.mark.parametrize("start", ["sleep 600 &", "nohup sleep 600 >/dev/null 2>&1 &", "(setsid sleep 600 &);"])
def test_the_model_is_told_that_leftovers_were_killed(host, start):
    result = host.sh(f"{start} echo started")
    assert result.text.startswith("started\n[The processes that this command left running were killed")
    assert "`background`" in result.text and not result.is_error


def test_a_process_that_the_command_has_ended_is_no_leftover(host):
    host.start("echo $$ > other; (sleep 600 &); sleep 600", agent="other", cwd=host.put("sub/x", "").parent)
    host.pid_in("sub/other")
    cwd = host.put("own/x", "").parent
    for command in ("true & wait", "sleep 600 & kill -9 $!; disown", "sleep 600 & kill $!; wait $! || true"):
        assert "left running" not in host.sh(command, cwd=cwd).text


def test_a_preforked_process_is_not_used_in_another_context(host):
    for _ in range(3):
        host.ok("true", yolo=True)
    assert host.possible(f"touch {host.home}/x") == []
    assert host.ok("echo $WORD", environment={"WORD": "new"}) == "new"


def test_forgetting_a_session_ends_its_calls_and_deletes_its_files(anywhere):
    tmp = Path(anywhere.ok("mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a; ln -s $PWD $TMPDIR/link; echo $TMPDIR"))
    anywhere.start("echo $$ > pid; sleep 600")
    pid = anywhere.pid_in("pid")
    anywhere.ask(ForgetSession(anywhere.session))
    assert not alive(pid) and not tmp.exists() and (anywhere.project / "pid").exists()


def test_a_hundred_sessions_at_once(host):
    host.tool("where", cmd="echo $TMPDIR", scope="read")
    sessions = [str(uuid.uuid4()) for _ in range(150)]
    waits = [host.send(host.request("where", session=each, agent=each)) for each in sessions]
    names = [Path(wait().text.strip()).name for wait in waits]
    assert names == [Path(scratch.session_tmp(each)).name for each in sessions]
    assert len(set(names)) == len(sessions)


def test_descriptors_do_not_pile_up(host):
    def count():
        launcher = host.ok("echo $PPID")
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (host.process.pid, launcher))

    before = count()
    for number in range(40):
        host.policy(f"network:\n  connect_tcp: [{number}]\n")
        host.ok("seq 100000")
        host.ask(ForgetSession(host.session))
    assert count() < before + 20


@pytest.mark.parametrize("yolo", [False, True])
def test_a_vanished_or_swapped_directory_is_fatal(host, yolo):
    host.project.rmdir()
    result = host.sh("true", yolo=yolo)
    assert result.fatal and "no longer exists" in result.text
    host.project.symlink_to(host.home)
    result = host.sh("true", yolo=yolo)
    assert result.fatal and "replaced by a link" in result.text


def test_only_a_shipped_tool_refuses_an_unknown_argument(host):
    kept = host.put("notes", "x")
    result = host.call("shell", {"cmd": "rm notes", "cwd": "scratch", "user": None})
    assert result.rejected and "unknown argument: cwd. " in result.text and "takes: cmd" in result.text
    assert kept.exists()
    assert "missing argument: path; unknown argument: file_path" in host.call("file_read", {"file_path": "x"}).text
    assert not host.call("file_read", {"path": "notes", "timeout": 30, "bypass": False}).is_error

    host.tool("mine", cmd="ollie-tool shell")
    assert host.call("mine", {"cmd": "echo ran", "cwd": "scratch"}).text == "ran\n"
    host.put(host.config / "tools/file_glob", "#!/bin/sh\ncat\n", 0o755)
    assert '"extra": 1' in host.call("file_glob", {"pattern": "*", "extra": 1}).text


def test_a_denied_file_tool_gets_one_remedy_that_the_model_can_follow(host):
    host.put(host.home / "notes", "x")
    for name, more in (("file_read", {}), ("file_write", {"content": ""})):
        cause, _, note = host.call(name, {"path": "~/notes", **more}).text.splitlines()
        assert cause.startswith("cannot") and ";" not in cause
        assert "use `shell` with `bypass`" in note and "repeat the call" not in note
    assert "repeat the call with `bypass`" in host.sh("cat ~/notes").text


def test_a_tool_locks_each_path_that_its_pattern_finds(host):
    paths = [{"name": "files", "pattern": "(\\S+)"}]
    host.tool("hold", scope="write", pathArguments=paths, cmd="touch began; until test -e go; do sleep 0.01; done")
    finish = host.send(host.request("hold", {"files": "a b"}, agent="other"))
    until((host.project / "began").exists)
    assert not host.call("file_write", {"path": "c", "content": ""}).is_error

    patch = "*** Begin Patch\n*** Update File: c\n*** Move to: b\n*** End Patch"
    request = host.request("apply_patch", {"patch": patch})
    moved = host.send(request)
    assert host.ask(ReadLockHolder(host.agent, request.id)).tool == "hold"
    host.put("go", "")
    assert not finish().is_error and not moved().is_error

    host.tool("hold", pathArguments=[{"name": "files", "pattern": "("}], cmd="true")
    assert "must be a regular expression" in host.call("hold").text
