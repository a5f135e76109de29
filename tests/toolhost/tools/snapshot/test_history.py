"""Git's history, the files that snapshots find in git's objects, and small ignored files."""

import errno
import os
import sqlite3
from pathlib import Path

import pytest

from support.snapshots import Project
from toolhost import git_mirror
from toolhost.tools.common.call import ToolError
from toolhost.tools.snapshot import store

STATE = "git for-each-ref; git symbolic-ref HEAD; git status -s; git remote -v; git stash list; git fsck --no-dangling"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    made = Project(tmp_path)
    made.sh("""git init -q -b work; git remote add origin /nowhere; printf '.env\\nlocal\\n' >.gitignore
        seq 1000 >packed; git add .; git commit -qm first; git tag v1; git gc -q
        seq 2000 >loose; git add .; git commit -qm second; echo x >>loose; git stash -q
        echo staged >staged; git add staged; echo KEY >.env; mkdir -p local/keys; echo pem >local/keys/k""")
    return made


def copied_bytes(project):
    with sqlite3.connect(store.database_path(project.store)) as database:
        return {data for (data,) in database.execute("SELECT data FROM contents")}


def work_tree(project):
    return {path: entry for path, entry in project.files().items() if path.split("/")[0] != ".git"}


def refuse_links(monkeypatch):
    real_link = os.link

    def link(source, *arguments, **options):
        if not source.startswith("/proc/"):
            raise OSError(errno.EXDEV, "another file system")
        real_link(source, *arguments, **options)

    monkeypatch.setattr(os, "link", link)


@pytest.mark.parametrize("can_link", [True, False])
@pytest.mark.parametrize(
    "command", ["git clean -xfdq; rm -rf .git *", "rm -rf .git; git init -q", "rm -r .git/objects"]
)
def test_undo_brings_a_destroyed_repository_back(project, monkeypatch, command, can_link):
    if not can_link:
        refuse_links(monkeypatch)
    before = project.sh(STATE), work_tree(project)
    key = project.turn(command)
    for _ in range(2):
        assert "Put back the history in .git" in project.step("undo", key)
        assert (project.sh(STATE), work_tree(project)) == before


def test_recover_adds_the_old_history_to_a_new_one_and_restores_no_hook(project):
    project.sh("echo false >.git/hooks/pre-commit")
    project.turn("rm -rf .git; git init -q -b work; git config core.pager planted; git commit -q --allow-empty -m new")
    project.turn("echo later >later")
    assert "refs/recovered/" in project.step("recover", "", path=".git")
    assert (
        project.sh("git log --format=%s HEAD; git log --format=%s refs/recovered/heads/work") == "new\nsecond\nfirst\n"
    )
    assert "planted" not in Path(".git/config").read_text() and not os.path.exists(".git/hooks/pre-commit")


def test_no_link_leads_a_restore_elsewhere_or_a_mirror_to_other_files(project, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / ("0" * 38)).write_text("secret")
    project.sh("ln -s ../../../outside .git/objects/zz; rm -rf .git/objects/00; mv .git/objects/zz .git/objects/00")
    key = project.turn("rm -rf .git; ln -s ../outside .git")
    assert not list(project.store.glob("git/*/objects/00/" + "0" * 38))
    assert "is behind a link" in project.step("undo", key)
    assert len(os.listdir(tmp_path / "outside")) == 1


def test_history_that_can_be_neither_linked_nor_copied_is_named(project, monkeypatch):
    refuse_links(monkeypatch)
    monkeypatch.setattr(git_mirror, "MAX_COPIED_BYTES", 10)
    report = project.step("undo", project.turn("rm -rf .git packed"))
    assert "Put back 1 file: packed." in report and "Cannot bring back, as too large or ignored: .git." in report


def test_a_commit_or_a_collection_is_not_lost_history(project):
    key = project.turn("echo x >>packed; git commit -qam third; git gc -q --prune=now")
    assert project.step("undo", key) == "Put back 1 file: packed."
    assert project.sh("git log -1 --format=%s") == "third\n"


def test_only_a_file_that_differs_from_every_blob_is_copied(project):
    project.sh(r"echo 'crlf text eol=crlf' >.gitattributes; seq 3000 | sed 's/$/\r/' >crlf; git add . 2>&1")
    before = work_tree(project)
    key = project.turn("rm packed loose crlf")
    copied = copied_bytes(project)
    assert [name for name in ("packed", "loose", "crlf") if before[name][1] in copied] == ["crlf"]
    assert all(file.stat().st_nlink == 2 for file in project.store.glob("git/*/objects/*/*"))
    project.step("undo", key)
    assert work_tree(project) == before


def test_a_file_outlives_the_objects_that_git_has_dropped(project, monkeypatch):
    monkeypatch.setattr(store, "_PRUNE_EVERY", 1)
    before = work_tree(project)
    project.turn("true")
    project.sh("rm -rf .git; git init -q")
    key = project.turn("rm packed loose", kept_since=2**40)
    assert not list(project.store.glob("git/*/objects/*/*"))
    project.step("undo", key)
    assert work_tree(project) == before


def test_an_object_that_was_damaged_in_place_is_never_restored_as_a_file(project):
    key = project.turn("rm loose packed; chmod -R u+w .git/objects; for f in .git/objects/??/*; do echo x >$f; done")
    with pytest.raises(ToolError, match="cannot put loose back"):
        project.step("undo", key)
    assert not os.path.exists("loose")


def test_an_overwritten_ignored_file_is_left_but_can_be_recovered(project):
    assert project.step("undo", project.turn("echo oops >.env; rm staged")) == "Put back 1 file: staged."
    project.step("recover", "", path=".env")
    assert Path(".env").read_text() == "KEY\n"


def test_a_file_that_every_turn_overwrites_keeps_only_its_last_versions(project, monkeypatch):
    monkeypatch.setattr(store, "_PRUNE_EVERY", 1)
    monkeypatch.setattr(store, "_MAX_OVERWRITTEN_VERSIONS", 2)
    for command in ("echo 1 >local/keys/k", "echo 1 >.env", "echo 2 >.env", "echo 3 >.env", "true"):
        project.turn(command)
    assert [row.split("\t")[0] for row in project.step("recover", "").splitlines()] == [".env", ".env", "local/keys/k"]
