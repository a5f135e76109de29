"""Undo against writers that take turns in one project: the turn, the user and another agent."""

import contextlib
import os
import random
import time
from pathlib import Path

import pytest

from protocol.system import linux
from support.snapshots import Project
from toolhost.tools.snapshot import attribution
from toolhost.write_log import Writer

WHILE_DOWN = "user, while the service is down"
PATHS = ["a", "b", "c", "d/a", "d/b", "d/e/a", "new/a", "new/b", "new/deep/a"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    made = Project(tmp_path)
    made.sh("mkdir -p d/e; for name in a b d/a d/b d/e/a; do echo $name >$name; done")
    return made


def contents():
    return {path: Path(path).read_text() for path in PATHS if os.path.exists(path)}


def next_tick():
    """Wait until files get a later time than the present one, as they would after any real restart."""
    now = time.time_ns()
    while linux.coarse_time_ns() <= now:
        time.sleep(0.001)


def change(chance, path, text, may_be_shell):
    """Write, append to, delete or rename a file, and return the paths that this touched."""
    action = chance.choice(["write", "append", "delete", "rename"] if may_be_shell else ["write", "append"])
    if action == "delete" and os.path.exists(path):
        os.unlink(path)
    elif action == "rename" and os.path.exists(path):
        target = chance.choice([other for other in PATHS if other != path])
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        os.rename(path, target)
        return {path, target}
    else:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a" if action == "append" else "w") as file:
            file.write(text)
    return {path}


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", "60"))))
def test_undo_takes_back_the_turns_work_and_nobody_elses(project, seed):
    chance = random.Random(seed)
    before = contents()
    by_turn = set()
    by_others = set()
    renames = []
    project.begin("turn")
    writers = chance.choices(["turn", "agent", "user", WHILE_DOWN], weights=[6, 2, 2, 1], k=chance.randint(2, 10))
    for number, writer in enumerate(writers):
        if writer != "turn" and WHILE_DOWN in writers:
            next_tick()  # A crash loses what was seen since the turn's last call, which leaves only the files' times.
        path = chance.choice(PATHS)
        is_shell = chance.random() < 0.6
        if writer in ("turn", "agent"):
            if writer == "turn" and "turn" not in project.logs:
                project.begin("turn")
            with project.call(writer, "" if is_shell else path):
                touched = change(chance, path, f"{writer} {number}\n", is_shell)
        elif writer == "user" and "turn" in project.logs:
            touched = change(chance, path, f"user {number}\n", may_be_shell=True)
        else:
            project.crash()
            next_tick()
            unseen = contents()
            touched = change(chance, path, f"user {number}\n", may_be_shell=True)
            touched = {path for path in touched if contents().get(path) != unseen.get(path)}
            next_tick()
        renames += [touched] if len(touched) == 2 else []
        (by_turn if writer == "turn" else by_others).update(touched)
        if "turn" not in project.logs and chance.random() < 0.7:
            project.begin("turn")
    project.end("turn")
    after = contents()

    for touched in renames * len(renames):  # A rename ties two paths together.
        if touched & by_others:
            by_others |= touched

    report = project.step("undo", "turn")
    undone = contents()
    for path in PATHS:
        if path not in by_others:
            assert undone.get(path) == before.get(path), report
        elif path not in by_turn:
            assert undone.get(path) == after.get(path), report
        elif undone.get(path) != after.get(path):
            # Both wrote it. It is taken back only if nothing of the other's was left when the turn came to it.
            assert undone.get(path) == before.get(path)
            assert "user" not in after.get(path, "") and "agent" not in after.get(path, ""), report
        if undone.get(path) != before.get(path):
            assert path in report

    project.step("redo", "turn")
    assert contents() == after
    project.step("undo", "turn", doubtful=True)
    assert contents() == before
    for path, text in after.items():
        if before.get(path) != text:
            project.step("recover", "", path=path)
            assert Path(path).read_text() == text


def test_an_interrupted_call_and_a_background_process_prove_nothing(project):
    project.begin("k")
    project.shell("k", "echo x >a")
    project.writers.add(Writer([str(project.root)], "k", is_background=True))
    project.sh("echo x >b")
    project.writers.add(Writer([str(project.root)], "k"))
    next_tick()
    project.sh("echo x >c; rm d/a")
    project.crash()
    project.end("k")
    assert project.step("undo", "k").splitlines()[:2] == [
        "Put back 1 file: a.",
        "Left alone, as perhaps changed by others during the turn: b, c, d/a.",
    ]


def test_a_folder_that_the_user_moved_stays_whole(project):
    project.begin("k")
    project.sh("mv d moved")
    project.shell("k", "echo more >>moved/a; echo x >a")
    project.end("k")
    assert "Put back 1 file: a." in project.step("undo", "k")
    assert Path("moved/a").read_text() == "d/a\nmore\n" and not os.path.exists("d")


@pytest.mark.parametrize("command", ["mv a b", "gzip a", "mkdir x; mv a x"])
def test_the_users_edit_stays_wherever_the_turn_moved_it(project, command):
    project.begin("k")
    project.sh("echo mine >>a")
    project.shell("k", command)
    project.end("k")
    after = project.files()
    project.step("undo", "k")
    assert project.files() == after


@pytest.mark.parametrize("missing", ["inotify", "file times"])
def test_either_kind_of_evidence_is_enough_for_an_ordinary_turn(project, monkeypatch, missing):
    if missing == "inotify":
        project.watched = False
    else:
        monkeypatch.setattr(attribution, "_timestamps_match_clock", lambda: False)
    before = project.files()
    next_tick()
    project.begin("k")
    project.write("k", "d/b", "x")
    next_tick()
    project.sh("echo mine >mine")
    next_tick()
    project.shell("k", "rm a; mv d moved; mkdir -p x/y; echo z >x/y/z; echo x >>b")
    project.end("k")
    assert "during the turn: mine." in project.step("undo", "k")
    os.unlink("mine")
    assert project.files() == before


def test_a_call_that_overflows_the_kernels_queue_is_still_undone(project):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    before = project.files()
    project.begin("k")
    with project.call("k"), contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(name, "ab", buffering=0)) for name in ("a", "b")]
        for number in range(min(limit, 100_000) + 1):
            files[number % 2].write(b"x")
        project.sh("rm -r d")
    project.end("k")
    project.step("undo", "k")
    assert project.files() == before
