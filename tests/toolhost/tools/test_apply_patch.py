"""The tool apply_patch."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.forks import launcher
from support.model import call


@pytest.fixture(scope="module")
def adopt():
    with launcher() as adopt:
        yield adopt


def wrap(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


def contents(project):
    return {
        str(path.relative_to(project.root)): path.is_file() and path.read_bytes() for path in project.root.rglob("*")
    }


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\r\nb\r\n", "@@\n a\n-b\n+c\n+d", b"a\r\nc\r\nd\r\n"),
        (b"a\nb\r\nc\n", "-b\n+B", b"a\nB\r\nc\n"),
        (b"a\rb\r", "-a\n+A", b"A\rb\r"),
        (b"\xef\xbb\xbfa\nb", "-a\n+A\n b\n+c", b"\xef\xbb\xbfA\nb\nc"),
        ("\ufeffa\n".encode("utf-16-le"), "-a\n+é", "\ufeffé\n".encode("utf-16-le")),
        (b"caf\xe9\n\x1b[1m\n", " café\n-␛[1m\n+␛[2m é", b"caf\xe9\n\x1b[2m \xe9\n"),
        (b"f:\n x\ng:\n x\n", "@@ g:\n- x\n+ y", b"f:\n x\ng:\n y\n"),
        (b"A\n f(1)\n  x\nB\n f(2)\n  x\n", "@@ B\n@@ f(\n-  x\n+  y", b"A\n f(1)\n  x\nB\n f(2)\n  y\n"),
        (b"f:\n x\n y\n", "@@ f:\n f:\n- x\n@@ f:\n- y\n+ z", b"f:\n z\n"),
        (b"x\nx\nx\n", "-x\n+1\n@@\n-x\n+2", b"1\n2\nx\n"),
        (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
        (b"a\nb\n", "@@\n+c", b"a\nb\nc\n"),
        (b"a\nb\n", "@@ a\n+c", b"a\nc\nb\n"),
        (b"", "+a", b"a\n"),
        (b"a\n\nb\n", "@@ -1,3 +1,2 @@\n a\n\n-b\n", b"a\n\n"),
        ("\ta \u2013 b  \nc\n".encode(), " a - b\n-c\n+d", "\ta \u2013 b  \nd\n".encode()),
        (b"  x\nx\n", "-x\n+y", b"  x\ny\n"),
        (b"*** End Patch\nx\n", " *** End Patch\n-x\n+*** Delete File: f", b"*** End Patch\n*** Delete File: f\n"),
    ],
)
def test_hunks_change_only_their_lines(forked, before, hunks, after):
    path = forked.put("f", before)
    forked.ok("apply_patch", patch=wrap("*** Update File: f", hunks))
    assert path.read_bytes() == after


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(" -+"), st.sampled_from(["a", "", " a", "@@", "+"])), max_size=8))
def test_a_hunk_turns_its_old_lines_into_its_new_ones(forked, lines):
    lines = [("-", "first"), *lines]
    path = forked.put("f", "".join(f"{text}\r\n" for sign, text in lines if sign != "+"))
    forked.ok("apply_patch", patch=wrap("*** Update File: f", *map("".join, lines)).replace("\n", "\r\n"))
    assert path.read_bytes().decode() == "".join(f"{text}\r\n" for sign, text in lines if sign != "-")


def test_files_are_added_moved_deleted_and_rewritten(project):
    project.fill({"run": "a\n", "junk": b"\0\1", "again": "old\r\n", "twice": "1\n"})
    (project.root / "run").chmod(0o750)
    patch = wrap(
        "*** Add File: d/new\n+x\n\n+y\n",
        "*** Update File: run\n*** Move to: bin/run\n-a\n+b",
        "*** Delete File: junk",
        "*** Delete File: again\n*** Add File: again\n+new",
        "*** Update File: twice\n-1\n+2\n*** Update File: ./twice\n-2\n+3",
    )
    output = project.ok("apply_patch", patch=f"apply_patch <<'EOF'\n{patch}EOF\n")
    files = {"d/new": b"x\n\ny\n", "bin/run": b"b\n", "again": b"new\r\n", "twice": b"3\n"}
    assert contents(project) == files | {"d": False, "bin": False}
    assert (project.root / "bin/run").stat().st_mode & 0o777 == 0o750
    assert "[Moved run to bin/run.]" in output and "--- junk\n+++ /dev/null" in output and "-1\n+3" in output


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("*** Update File: f\n-two tree\n+x", "hunk 1 for f does not fit. The nearest text is below"),
        ("*** Update File: f\n@@ absent\n-one", "there is no line `absent`"),
        ("*** Update File: f\n-two three\n@@\n-one", "file's order"),
        ("*** Update File: f\n-one\n*** End of File", "not at the end"),
        ("*** Update File: f\n-one\n-two three\n+# ... rest unchanged", "placeholder"),
        ("*** Add File: f\n+# ... rest unchanged", "placeholder"),
        ("*** Update File: f\none", "line 9 of the patch"),
        ("*** Update File: f", "no hunk"),
        ("*** Update File: F\n-one", 'use "f"'),
        ("*** Update File: legacy\n+日本", "mix two encodings"),
        ("*** Update File: f\n*** Move to: legacy", "exists"),
        ("*** Update File: gone\n-x", "gone by then"),
        ("*** Delete File: link", "symbolic link"),
        ("*** Delete File: closed", "directory"),
        ("*** Add File:", "give a path"),
        ("*** Add File: g\nplain", "with +"),
        ("*** End Patch\n*** Delete File: f", "must lie between"),
        # These fail only once other files have been written.
        ("*** Add File: f/g\n+x", "is a file"),
        ("*** Delete File: closed/f", "Permission denied"),
        ("*** Update File: f\n+" + "x" * 5000, "nothing was changed, so write less"),
    ],
    ids=lambda text: text[:40],
)
def test_a_patch_that_fails_anywhere_changes_nothing(project, adopt, section, cause):
    project.fill({"f": "one\ntwo three\n", "kept": "a\n", "gone": "x\n", "legacy": b"\xe9\n", "closed/f": ""})
    (project.root / "link").symlink_to("f")
    if "closed/f" in section:
        (project.root / "closed").chmod(0o555)
        project.unprivileged()
    else:
        adopt(project).setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    before = contents(project)
    first = "*** Add File: d/new\n+x\n*** Update File: kept\n-a\n+b\n*** Delete File: gone"
    output = project.error("apply_patch", patch=wrap(first, section))
    assert output.startswith("nothing was changed") and cause in output
    assert contents(project) == before


def test_a_patch_that_is_cut_off_is_not_applied(project):
    assert "cut off" in project.error("apply_patch", patch="*** Begin Patch\n*** Add File: f\n+half")
    assert "Begin Patch" in project.error("apply_patch", patch="--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n")
    assert os.listdir(project.root) == []


def test_a_gpt_model_is_offered_it_and_undo_covers_each_ignored_path(world):
    # Too many files for a snapshot to keep the folder by itself.
    for name in (*map(str, range(101)), "edited", "moved", "deleted"):
        world.put(world.project / "build" / name, "old\n")
    world.put(world.project / ".gitignore", "build/\n*.log\n")
    before = {path: path.read_bytes() for path in world.project.rglob("*") if path.is_file()}
    patch = wrap(
        "*** Update File: build/edited \r\n-old\n+new",
        "*** Update File: build/moved\n*** Move to: build/sub/here",
        f"*** Delete File: {world.project}/build/deleted",
        "*** Add File: logs/new.log\n+new",
    )
    agent = world.agent(model="gpt-5")
    world.ask(agent, prompt := world.model.script(call("apply_patch", patch=patch)))
    assert "apply_patch" in [tool["function"]["name"] for tool in world.model.request(prompt)["tools"]]
    assert "Changed 5 files" in world.model.results(prompt)[0]

    world.rdwr(f"{agent}/ctl", "undo")
    assert {path: path.read_bytes() for path in world.project.rglob("*") if path.is_file()} == before
    assert not (world.project / "logs").exists() and not (world.project / "build/sub").exists()
