"""The snapshots by themselves, on real files. The agent's tests of undo drive them through the service."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.system import linux
from support.hosted import until
from support.snapshots import Project
from toolhost.tools.common.call import ToolError
from toolhost.tools.snapshot import listings, room, scan, store


@pytest.fixture(params=[0, 2 * 10**9], ids=["ctimes-trusted", "ctimes-racy"])
def project(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    # A short racy period lets these new files pass for old ones. It must still be longer than a tick of the clock.
    monkeypatch.setattr(listings, "_MIN_FILES_PER_PROCESS", 1)
    for module in (scan, store):
        monkeypatch.setattr(module, "RACY_NANOSECONDS", request.param or 20 * 10**6)
    made = Project(tmp_path)
    made.sh(f"mkdir -p d/e; echo a >a; echo b >d/b; echo c >d/e/c; ln -s a link; sleep {0 if request.param else 0.03}")
    return made


@pytest.mark.parametrize(
    "command",
    [
        "echo more >>a; rm d/b; echo new >d/e/new",
        "touch -r a stamp; echo z >a; touch -r stamp a; rm stamp",
        "chmod 400 a; chmod 700 d; mkdir -p x/y; echo z >x/y/z; chmod 555 x",
        "rm -r d a link; echo file >d; mkdir a; echo inner >a/inner; ln -s d link",
        "mv d moved; ln -s moved d",
        r"printf '\0\377' >$'odd\n\377name'; mkdir $'\376'; echo x >$'\376/f'",
    ],
)
def test_undo_and_redo_are_exact_and_can_be_repeated(project, command):
    before, key, after = project.files(), project.turn(command), project.files()
    for step, expected in (("undo", before), ("undo", before), ("redo", after), ("redo", after)):
        project.step(step, key)
        assert project.files() == expected != (after if step == "undo" else before)


def test_the_users_changes_stay_and_a_conflict_changes_nothing(project):
    project.turn("echo first >d/b")
    project.sh("echo between >d/b")
    key = project.turn("echo x >a; echo x >d/b; mkdir new; echo x >new/f")
    project.sh("echo mine >a; echo mine >new/mine; rm d/e/c")
    present = project.files()
    with pytest.raises(ToolError, match=r"^a changed since"):
        project.step("undo", key)
    assert project.files() == present
    assert "as changed since: a." in project.step("undo", key, partly=True)
    left = {name: content for name, (_, content) in project.files().items() if content}
    assert left == {"a": b"mine\n", "d/b": b"between\n", "new/mine": b"mine\n", "link": "a"}


@pytest.mark.parametrize("moment", ["keep_files", "read_content"])
def test_what_the_user_saves_while_undo_runs_is_a_conflict(project, monkeypatch, moment):
    key = project.turn("echo x >a; echo x >added")
    method = getattr(store.SnapshotStore, moment)

    def save_first(*arguments):
        monkeypatch.setattr(store.SnapshotStore, moment, method)
        project.sh("echo mine >>a")
        return method(*arguments)

    monkeypatch.setattr(store.SnapshotStore, moment, save_first)
    with pytest.raises(ToolError, match=r"^a changed since"):
        project.step("undo", key)
    assert Path("a").read_text() == "x\nmine\n"
    assert Path("added").read_text() == "x\n"


def test_going_back_needs_no_room_for_the_store(project, monkeypatch):
    key = project.turn("echo x >a; rm d/b; for n in $(seq 200); do echo $n >a-rather-long-name-$n; done")
    monkeypatch.setattr(store, "_SCHEMA", "PRAGMA max_page_count = 1;" + store._SCHEMA)  # It cannot grow.
    assert "+x" in project.step("diff", key)
    report = project.step("undo", key)
    assert "202 files" in report and "only when there is room again" in report
    assert Path("a").read_text() == "a\n"

    monkeypatch.setattr(store, "_SCHEMA", store._SCHEMA.partition(";")[2])
    monkeypatch.setattr(store, "MAX_CHECKPOINTS", 0)
    monkeypatch.setattr(store, "_PRUNE_EVERY", 1)
    project.turn("true")
    assert "201 files" in project.step("recover", "", path=".")
    assert Path("a").read_text() == "x\n"


def test_what_undo_and_redo_remove_outlasts_its_turn_and_is_recovered(project, monkeypatch):
    monkeypatch.setattr(store, "MAX_CHECKPOINTS", 1)
    key = project.turn("echo turn >a; mkdir 'new dir'; echo made >'new dir/f'; ln -s a 'new dir/l'")
    after = project.files()
    project.step("undo", key)
    for number in range(10):
        project.turn(f"echo later{number} >a")
    rows = [row.split("\t") for row in project.step("recover", "").splitlines()]
    assert sorted((row[0], row[4]) for row in rows) == [("a", "undo"), ("new dir/f", "undo"), ("new dir/l", "undo")]

    assert "Recovered 2 files" in project.step("recover", "", path="./new dir/")
    assert "What was there is kept" in project.step("recover", "", path=str(project.root / "a"))
    assert "there already" in project.step("recover", "", path="a")
    assert project.files() == after
    path, number, *_ = project.step("recover", "").split("\t")
    project.step("recover", "", path=path + number)
    assert Path("a").read_text() == "later9\n"

    monkeypatch.setattr(store, "MAX_FILE_BYTES", 3)
    with pytest.raises(ToolError, match="a cannot be kept; move it away"):
        project.step("recover", "", path="a")
    with pytest.raises(ToolError, match="nothing is kept"):
        project.step("recover", "", path="../outside")


def test_no_link_is_followed_out_of_the_project(project, tmp_path):
    key = project.turn("rm d/e/c")
    project.sh("mkdir ../outside; rmdir d/e; ln -s ../../outside d/e")
    with pytest.raises(ToolError, match="d/e/c"):
        project.step("undo", key)
    assert not os.listdir(tmp_path / "outside")


def test_a_failure_half_way_is_rolled_back(project, monkeypatch):
    key, after = project.turn("echo x >a; echo x >new; rm link"), project.files()
    monkeypatch.setattr(os, "symlink", lambda *_: os.stat("missing"))
    with pytest.raises(ToolError, match="cannot put link back"):
        project.step("undo", key)
    assert project.files() == after


def test_what_is_ignored_is_left_however_the_rules_change(project):
    project.sh("git init -q; echo '/d/e\n*.env' >.gitignore; echo secret >d/my.env; mkdir node_modules")
    key = project.turn("echo a >.gitignore; echo x >a; echo x >node_modules/m; echo x >.git/made; echo x >new.env")
    assert "d/my.env" not in project.step("diff", key)
    project.step("undo", key)
    assert (project.root / "a").read_text() == "a\n" and not (project.root / "new.env").exists()
    assert {"d/my.env", "d/e/c", "node_modules/m", ".git/made"} <= project.files().keys()
    assert sorted(project.begin("next")) == [".git", "d/e", "d/my.env", "node_modules"]


def test_the_only_copy_of_a_file_that_was_moved_out_of_hiding_stays(project):
    project.sh("printf '.env\\ndata\\n' >.gitignore; echo key >.env")
    project.sh("mkdir data; touch data/{1..100}; echo 1 >data/rows; echo 2 >data/kept")
    if not (born := linux.birth_time_ns("data/kept")):
        pytest.skip("this file system keeps no birth times")
    until(lambda: linux.coarse_time_ns() > max(born, os.stat("data/kept").st_mtime_ns))
    key = project.turn("mv .env .env.old; mv data/rows d; cp -p data/kept copy; mv a b; mv d/b c; echo more >>c")
    assert "something that undo cannot bring back: d/rows." in project.step("undo", key)
    assert sorted(os.listdir()) == [".env", ".gitignore", "a", "d", "data", "link"]
    assert (Path(".env").read_text(), Path("d/rows").read_text()) == ("key\n", "1\n")


def test_what_git_tracks_is_covered_although_it_is_ignored(project):
    track = "git init -q; echo '*.lock\ndist' >.gitignore; mkdir -p dist/js"
    track += "; echo 1 | tee x.lock dist/js/f; git add -f ."
    project.sh(f"(cd d/e; {track}); git init -q; echo '*.lock\ndist' >.gitignore; cp -r d/e/dist d/e/x.lock .")
    project.sh("git add -f dist x.lock; echo 1 >dist/js/built")
    before, key = project.files(), project.turn("rm -r dist d/e/dist; echo 2 | tee x.lock d/e/x.lock")
    project.step("undo", key)
    assert project.files() == before


def test_rules_from_above_count_unless_they_hide_the_whole_project(project):
    project.sh("git init -q ..; echo e >../.gitignore")
    assert project.begin("some") == ["d/e"]
    project.sh("echo '*' >../.gitignore; echo link >.gitignore")
    assert project.begin("all") == ["link"]
    before = project.files()
    project.step("undo", project.turn("rm -r d; echo x >new"))
    assert project.files() == before


def test_an_undo_that_is_killed_at_any_point_can_be_finished(project, monkeypatch):
    before = project.files()
    key = project.turn("rm -r d a; echo file >d; mkdir a; ln -sfn d link; mkdir -m 555 x")

    def fatal(function):
        def then_die(*arguments, **options):
            function(*arguments, **options)
            raise KeyboardInterrupt

        return then_die

    with monkeypatch.context() as patch:
        for name in ("unlink", "rmdir", "mkdir", "rename", "symlink", "chmod"):
            patch.setattr(os, name, fatal(getattr(os, name)))
        for _ in range(20):
            with contextlib.suppress(KeyboardInterrupt):
                project.step("undo", key)
    assert project.files() == before


def test_turns_that_overlap_each_know_their_start(project):
    project.begin("long")
    project.shell("long", "echo 1 >a; echo 1 >d/b")
    short = project.turn("echo 2 >a")
    project.end("long")
    assert "-1\n+2\n" in project.step("diff", short)
    assert "by others during the turn: a." in project.step("undo", "long")
    assert (Path("a").read_text(), Path("d/b").read_text()) == ("2\n", "b\n")


def test_limits_are_named(project, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILE_BYTES", 10)
    assert "too large or not readable: big." in project.step("undo", project.turn("seq 99 >big; rm a"))
    assert {"a", "big"} <= project.files().keys()
    monkeypatch.setattr(scan, "MAX_FILES", 3)
    assert project.begin("huge") == ["."]
    project.step("keep", "huge", path="a")
    project.write("huge", "a", "x\n")
    project.shell("huge", "echo x >d/b")
    assert project.end("huge") and "only the file tools'" in project.step("undo", "huge")
    assert [(project.root / name).read_text() for name in ("a", "d/b")] == ["a\n", "x\n"]


def test_what_may_be_made_of_a_lost_file_stays_and_the_loss_is_named(project, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILE_BYTES", 2000)
    project.sh("yes | head -9999 >results.csv; echo data >.gitignore; mkdir data; touch data/{1..100}")
    project.begin("gzip")
    project.shell("gzip", "gzip results.csv; echo x >a")
    project.write("gzip", "notes", "x")
    project.end("gzip")
    assert project.step("undo", "gzip").splitlines() == [
        "Put back 2 files: a, notes.",
        "Left alone, as perhaps the only copy of something that undo cannot bring back: results.csv.gz.",
        "To take those back too, `redo` and then `undo all`.",
        "Cannot bring back, as too large or ignored: results.csv.",
    ]
    report = project.step("undo", project.turn("tar czf data.tgz data; rm -r data; echo x >new"))
    assert "bring back: data.tgz." in report and "ignored: data." in report
    assert sorted(os.listdir()) == [".gitignore", "a", "d", "data.tgz", "link", "results.csv.gz"]


def test_a_snapshot_that_does_not_fit_gives_its_room_back(project, monkeypatch):
    project.sh("for n in 1 2 3 4; do head -c 3000000 /dev/urandom >f$n; done")
    monkeypatch.setattr(room, "available_bytes", lambda _: 10_000_000)
    assert project.begin("k") == ["."]
    assert sum(file.stat().st_size for file in project.store.iterdir()) < 200_000
    project.step("keep", "k", path="a")
    project.write("k", "a", "x")
    project.end("k")
    assert "the disk had no room for a snapshot" in project.step("undo", "k")
    assert Path("a").read_text() == "a\n"


def test_old_turns_are_pruned_with_their_contents(project, monkeypatch):
    monkeypatch.setattr(store, "MAX_CHECKPOINTS", 3)
    keys = [project.turn(f"echo version{n} >a") for n in range(10)]
    with pytest.raises(ToolError, match="pruned"):
        project.step("undo", keys[0])
    kept = {
        data for (data,) in sqlite3.connect(store.database_path(project.store)).execute("SELECT data FROM contents")
    }
    assert b"version0\n" not in kept and b"c\n" in kept
    for key in keys[:-4:-1]:
        project.step("undo", key)
    assert (project.root / "a").read_text() == "version6\n"


def test_turns_are_pruned_by_their_age(project, monkeypatch):
    monkeypatch.setattr(store, "_PRUNE_EVERY", 1)
    key = project.turn("rm a")
    project.step("begin", "next", kept_since=1)
    assert "-a" in project.step("diff", key)
    project.step("begin", "much later", kept_since=2**40)
    with pytest.raises(ToolError, match="pruned"):
        project.step("diff", key)


def test_git_takes_a_diff_in_which_files_and_links_swap(project):
    key = project.turn("rm link d/b; echo text >link; ln -s ../a d/b; mkfifo pipe")
    subprocess.run(["git", "apply", "--whitespace=nowarn", "-R"], input=project.step("diff", key).encode(), check=True)
    assert (os.readlink("link"), Path("d/b").read_text()) == ("a", "b\n")


def test_a_damaged_store_starts_afresh(project):
    Path(store.database_path(project.store)).write_bytes(b"rubbish" * 100)
    with pytest.raises(ToolError, match="cannot be used"):
        project.step("begin", "first")
    assert "Put back 1 file: a." in project.step("undo", project.turn("rm a"))


TEXTS = st.none() | st.lists(st.sampled_from(["a\n", "b\r\n", "\n", "é\n", "end"]), max_size=20).map("".join)


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from(["f", "two words", 'é"\t']), st.tuples(TEXTS, TEXTS), min_size=1))
def test_git_applies_the_diff(files):
    def write_side(side):
        for name, pair in files.items():
            Path(name).unlink(missing_ok=True) if pair[side] is None else Path(name).write_bytes(pair[side].encode())

    origin, top = os.getcwd(), Path(tempfile.mkdtemp())
    try:
        project = Project(top)
        write_side(0)
        project.begin("k")
        with project.call("k"):
            write_side(1)
        if project.end("k"):
            after, patch = project.files(), project.step("diff", "k")
            write_side(0)
            subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
            assert project.files() == after
    finally:
        os.chdir(origin)
        shutil.rmtree(top)
