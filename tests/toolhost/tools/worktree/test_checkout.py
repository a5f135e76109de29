"""The update of a checkout, on real repositories: every kind of change, what is in its way, and a kill at each step."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

from support.repositories import Repository
from toolhost.tools.common.call import ToolError
from toolhost.tools.worktree.checkout import CheckoutUpdate, lock_index
from toolhost.tools.worktree.git import Git, RepositoryLock

HISTORY = """
    mkdir to-file to-link gone; touch to-file/f to-link/f gone/f to-folder runs keep; echo 1 > edited; ln -s keep link
    git add -A; git commit -qm old; git switch -qc new
    git rm -qr to-file to-link gone to-folder link; mkdir to-folder; touch to-file to-folder/f link $'odd\\n\\xff name'
    ln -s ../outside to-link; chmod +x runs; echo 2 > edited; git add -A
    git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; git commit -qm new; git switch -q main
    mkdir ../outside; touch ../outside/f
"""


@pytest.fixture
def repo(world, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(world.env))
    return Repository(world, script=HISTORY)


def update(repo):
    git = Git(str(repo.path))
    with RepositoryLock(git) as lock, lock_index(git):
        old, new = git.resolve("HEAD"), git.resolve("new")
        if old != new:
            CheckoutUpdate(git, old, new).apply()
            lock.update_refs({"refs/heads/main": (old, new)}, "test")


def update_until_killed(repo, steps):
    """Run the update in a process that is killed after some changes to the disk. Return whether it finished."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return not status
    counter = itertools.count()

    def kill_when_due(event, arguments):
        changes_a_file = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and "/" in str(arguments[0])
        if (changes_a_file or "update-ref" in str(arguments)) and next(counter) == steps:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill_when_due)
        update(repo)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_killed_update_is_finished_by_the_next(repo):
    repo.sh("echo mine > keep; cp -a . ../start")
    update(repo)
    assert repo.sh("git status --short; git diff-files --name-only; ls ../outside").split() == [
        "M",
        "keep",
        "keep",
        "f",
    ]
    finished = repo.state()

    for steps in itertools.count():
        repo.sh("find . -mindepth 1 -delete; cp -a ../start/. .")
        if update_until_killed(repo, steps):
            break
        update(repo)
        assert (
            repo.state() == finished and repo.sh("find .git -name '*.lock' -o -name ollie-merge; ls ../outside") == "f"
        )
    assert steps > 10


def test_the_locks_of_a_git_that_was_killed_are_removed(repo, monkeypatch):
    run = subprocess.run

    def die_holding_the_locks(command, **options):
        if "update-ref" not in command:
            return run(command, **options)
        with subprocess.Popen(command, cwd=options["cwd"], env=options["env"], stdin=-1, stdout=-1) as git:
            os.write(git.stdin.fileno(), b"start\n" + options["input"] + b"prepare\n")
            assert [git.stdout.readline() for _ in range(2)][-1] == b"prepare: ok\n"
            git.kill()
        return subprocess.CompletedProcess(command, git.wait(), b"", b"")

    with monkeypatch.context() as patched, pytest.raises(ToolError):
        patched.setattr(subprocess, "run", die_holding_the_locks)
        update(repo)
    assert repo.sh("find .git -name '*.lock'")
    update(repo)
    assert not repo.sh("find .git -name '*.lock'; git diff main new; git status --short")


@pytest.mark.parametrize(
    ("script", "obstacle"),
    [
        ("touch to-file/mine", "to-file/mine"),
        ("echo mine > gone/f", "gone/f"),
        ("echo mine > to-folder", "to-folder"),
        ("rm edited", "edited"),
        ("git update-index --assume-unchanged edited; echo 3 > edited", "edited"),
        ("git update-index --skip-worktree edited; echo 3 > edited", "edited"),
        ("ln -sf edited link", "link"),
    ],
)
def test_uncommitted_work_stops_it(repo, script, obstacle):
    repo.sh(script)
    before = repo.state()
    with pytest.raises(ToolError, match=f"uncommitted work in {obstacle};"):
        update(repo)
    assert repo.state() == before


def test_line_ends_and_a_sparse_checkout_are_as_git_would_leave_them(world, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(world.env))
    script = """
        mkdir far; echo 1 | tee far/f > near; git add -A; git commit -qm old
        git switch -qc new; echo 2 | tee far/f > near; git commit -qam new; git config core.autocrlf true
        git switch -q main; git sparse-checkout set --cone
    """
    repo = Repository(world, script=script)
    update(repo)
    assert (repo.path / "near").read_bytes() == b"2\r\n"
    assert repo.sh("git status --short; ls; git show :far/f").split() == ["near", "2"]
