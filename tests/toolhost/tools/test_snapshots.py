"""The snapshots by themselves, on real files. tests/actors/test_undo.py drives them through the service."""

import contextlib
import itertools
import json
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
from toolhost.tools import snapshot
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.snapshot import scan, store


class Place:
    def __init__(self, top):
        self.root, self.store, self.keys = top / "project", top / "store", itertools.count()
        self.root.mkdir()
        self.store.mkdir()
        os.chdir(self.root)

    def step(self, step, key, **more):
        usual = os.umask(0o022)
        try:
            return json.loads(snapshot.run(Arguments({"store": str(self.store), "key": key, "step": step, **more})))
        finally:
            os.umask(usual)

    def sh(self, command):
        subprocess.run(["bash", "-ec", command], check=True)

    def turn(self, command):
        self.step("begin", key := str(next(self.keys)))
        self.sh(command)
        self.step("end", key)
        return key

    def files(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        found = (Path(top, name) for top, *lists in os.walk(".") for names in lists for name in names)
        return {str(path): (path.lstat().st_mode, content(path)) for path in found}


@pytest.fixture(params=[0, 2 * 10**9], ids=["stamps-trusted", "stamps-fresh"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    # Trusted stamps stand for files that are older than these can be. A tick of the clock keeps them honest.
    monkeypatch.setattr(scan, "_SHARE", 1)
    monkeypatch.setattr(scan, "RACY_NANOSECONDS", request.param or 20 * 10**6)
    made = Place(tmp_path)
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
def test_undo_and_redo_are_exact_and_can_be_repeated(place, command):
    before, key, after = place.files(), place.turn(command), place.files()
    for step, wanted in (("undo", before), ("undo", before), ("redo", after), ("redo", after)):
        place.step(step, key)
        assert place.files() == wanted != (after if step == "undo" else before)


def test_the_users_changes_stay_and_a_conflict_changes_nothing(place):
    place.turn("echo first >d/b")
    place.sh("echo between >d/b")
    key = place.turn("echo x >a; echo x >d/b; mkdir new; echo x >new/f")
    place.sh("echo mine >a; echo mine >new/mine; rm d/e/c")
    present = place.files()
    with pytest.raises(ToolError, match=r"^a changed since"):
        place.step("undo", key)
    assert place.files() == present
    assert "as changed since: a." in place.step("undo", key, partly=True)
    left = {name: content for name, (_, content) in place.files().items() if content}
    assert left == {"a": b"mine\n", "d/b": b"between\n", "new/mine": b"mine\n", "link": "a"}


def test_going_back_needs_no_room_for_the_store(place):
    key, file = place.turn("echo x >a; rm d/b"), Path(store.Store.file(place.store))
    saved = file.read_bytes()
    assert "+x" in place.step("diff", key) and "2 files" in place.step("undo", key)
    assert file.read_bytes() == saved


def test_no_link_is_followed_out_of_the_project(place, tmp_path):
    key = place.turn("rm d/e/c")
    place.sh("mkdir ../outside; rmdir d/e; ln -s ../../outside d/e")
    with pytest.raises(ToolError, match="d/e/c"):
        place.step("undo", key)
    assert not os.listdir(tmp_path / "outside")


def test_a_failure_half_way_is_rolled_back(place, monkeypatch):
    key, after = place.turn("echo x >a; echo x >new; rm link"), place.files()
    monkeypatch.setattr(os, "symlink", lambda *_: os.stat("missing"))
    with pytest.raises(ToolError, match="cannot put link back"):
        place.step("undo", key)
    assert place.files() == after


def test_what_is_ignored_is_left_however_the_rules_change(place):
    place.sh("git init -q; echo '/d/e\n*.env' >.gitignore; echo secret >d/my.env; mkdir node_modules")
    key = place.turn("echo a >.gitignore; echo x >a; echo x >node_modules/m; echo x >.git/made; echo x >new.env")
    assert "d/my.env" not in place.step("diff", key)
    place.step("undo", key)
    assert (place.root / "a").read_text() == "a\n" and not (place.root / "new.env").exists()
    assert {"d/my.env", "d/e/c", "node_modules/m", ".git/made"} <= place.files().keys()
    assert sorted(place.step("begin", "next")) == [".git", "d/e", "d/my.env", "node_modules"]


def test_the_only_copy_of_a_file_that_was_moved_out_of_hiding_stays(place):
    place.sh("printf '.env\\ndata\\n' >.gitignore; echo key >.env; mkdir data; echo 1 >data/rows; echo 2 >data/kept")
    if not (born := linux.birth_time_ns("data/kept")):
        pytest.skip("this file system keeps no birth times")
    until(lambda: linux.coarse_time_ns() > max(born, os.stat("data/kept").st_mtime_ns))
    key = place.turn("mv .env .env.old; mv data/rows d; cp -p data/kept copy; mv a b; mv d/b c; echo more >>c")
    assert "a place that undo misses: .env.old, d/rows." in place.step("undo", key)
    assert sorted(os.listdir()) == [".env.old", ".gitignore", "a", "d", "data", "link"]
    assert (Path(".env.old").read_text(), Path("d/rows").read_text()) == ("key\n", "1\n")


def test_what_git_tracks_is_covered_although_it_is_ignored(place):
    track = "git init -q; echo '*.lock\ndist' >.gitignore; mkdir -p dist/js"
    track += "; echo 1 | tee x.lock dist/js/f; git add -f ."
    place.sh(f"(cd d/e; {track}); git init -q; echo '*.lock\ndist' >.gitignore; cp -r d/e/dist d/e/x.lock .")
    place.sh("git add -f dist x.lock; echo 1 >dist/js/built")
    before, key = place.files(), place.turn("rm -r dist d/e/dist; echo 2 | tee x.lock d/e/x.lock")
    place.step("undo", key)
    del before["dist/js/built"]
    assert place.files() == before


def test_rules_from_above_count_unless_they_hide_the_whole_project(place):
    place.sh("git init -q ..; echo e >../.gitignore")
    assert place.step("begin", "some") == ["d/e"]
    place.sh("echo '*' >../.gitignore; echo link >.gitignore")
    assert place.step("begin", "all") == ["link"]
    before = place.files()
    place.step("undo", place.turn("rm -r d; echo x >new"))
    assert place.files() == before


def test_an_undo_that_is_killed_at_any_point_can_be_finished(place, monkeypatch):
    before = place.files()
    key = place.turn("rm -r d a; echo file >d; mkdir a; ln -sfn d link; mkdir -m 555 x")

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
                place.step("undo", key)
    assert place.files() == before


def test_turns_that_overlap_each_know_their_start(place):
    place.step("begin", "long")
    place.sh("echo 1 >a")
    short = place.turn("echo 2 >a")
    place.step("end", "long")
    assert "-1\n+2\n" in place.step("diff", short) and "-a\n+2\n" in place.step("diff", "long")


def test_limits_are_named(place, monkeypatch):
    monkeypatch.setattr(store, "LARGEST", 10)
    assert "too large or not readable: big." in place.step("undo", place.turn("seq 99 >big; rm a"))
    assert {"a", "big"} <= place.files().keys()
    monkeypatch.setattr(scan, "MOST_FILES", 3)
    assert place.step("begin", "huge") == ["."]
    place.step("keep", "huge", paths="a")
    place.sh("echo x >a; echo x >d/b")
    assert place.step("end", "huge", paths="a") and "only the file tools'" in place.step("undo", "huge")
    assert [(place.root / name).read_text() for name in ("a", "d/b")] == ["a\n", "x\n"]


def test_old_turns_are_pruned_with_their_contents(place, monkeypatch):
    monkeypatch.setattr(store, "KEPT_TURNS", 3)
    keys = [place.turn(f"echo version{n} >a") for n in range(10)]
    with pytest.raises(ToolError, match="pruned"):
        place.step("undo", keys[0])
    kept = {data for (data,) in sqlite3.connect(store.Store.file(place.store)).execute("SELECT data FROM contents")}
    assert b"version0\n" not in kept and b"c\n" in kept
    for key in keys[:-4:-1]:
        place.step("undo", key)
    assert (place.root / "a").read_text() == "version6\n"


def test_turns_are_pruned_by_their_age(place, monkeypatch):
    monkeypatch.setattr(store, "_PRUNE_EVERY", 1)
    key = place.turn("rm a")
    place.step("begin", "next", kept_since=1)
    assert "-a" in place.step("diff", key)
    place.step("begin", "much later", kept_since=2**40)
    with pytest.raises(ToolError, match="pruned"):
        place.step("diff", key)


def test_git_takes_a_diff_in_which_files_and_links_change_places(place):
    key = place.turn("rm link d/b; echo text >link; ln -s ../a d/b; mkfifo pipe")
    subprocess.run(["git", "apply", "--whitespace=nowarn", "-R"], input=place.step("diff", key).encode(), check=True)
    assert (os.readlink("link"), Path("d/b").read_text()) == ("a", "b\n")


def test_a_damaged_store_starts_afresh(place):
    Path(store.Store.file(place.store)).write_bytes(b"rubbish" * 100)
    with pytest.raises(ToolError, match="cannot be used"):
        place.step("begin", "first")
    assert "Put back 1 file: a." in place.step("undo", place.turn("rm a"))


TEXTS = st.none() | st.lists(st.sampled_from(["a\n", "b\r\n", "\n", "é\n", "end"]), max_size=20).map("".join)


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from(["f", "two words", 'é"\t']), st.tuples(TEXTS, TEXTS), min_size=1))
def test_git_applies_the_diff(files):
    def lay(side):
        for name, pair in files.items():
            Path(name).unlink(missing_ok=True) if pair[side] is None else Path(name).write_bytes(pair[side].encode())

    origin, top = os.getcwd(), Path(tempfile.mkdtemp())
    try:
        place = Place(top)
        lay(0)
        place.step("begin", "k")
        lay(1)
        if place.step("end", "k"):
            after, patch = place.files(), place.step("diff", "k")
            lay(0)
            subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
            assert place.files() == after
    finally:
        os.chdir(origin)
        shutil.rmtree(top)
