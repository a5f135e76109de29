"""file_grep and file_glob. Every test runs twice, so that the fallback must give the same results as ripgrep."""

import ctypes
import os
import shutil

import pytest

SANDBOX = """
import sys, landlock, protocol, toolhost
rules = landlock.Ruleset()
rules.allow(".", "/usr", sys.prefix, sys.base_prefix, *protocol.__path__, *toolhost.__path__, *{programs!r})
rules.apply()
"""


@pytest.fixture(autouse=True, params=["ripgrep", "python"])
def engine(request, project):
    programs = project.home / "bin"
    programs.mkdir()
    project.env["PATH"] = str(programs)
    if request.param == "ripgrep":
        if not shutil.which("rg"):
            pytest.skip("needs rg, from the package ripgrep")
        (programs / "rg").symlink_to(shutil.which("rg"))


def put_needles(project, *names):
    for name in names:
        project.put(name, "needle\n")


def find_needles(project, glob="*", **more):
    """Return the files that hold the needle, and check that both tools agree on them."""
    hits = project.ok("file_grep", pattern="needle", glob=glob, **more).splitlines()
    names = [hit.removesuffix(":1:needle") for hit in hits if not hit.startswith("No matches")]
    listed = project.ok("file_glob", pattern=glob, **more).splitlines()
    assert names == [name for name in listed if not name.endswith("ignore") and not name.startswith("No files")]
    return names


def test_a_glob_may_start_with_the_projects_path(project):
    put_needles(project, "src/a.py", "src/deep/b.py", "c.py")
    assert find_needles(project, f"{project.root}/src/*.py") == ["src/a.py"]


def test_every_kind_of_ignore_file_counts(project):
    put_needles(project, "kept", ".hidden/.kept", ".git/x", "a.log", "keep.log", "b", "c", "d", "e", "sub/f", "f")
    project.put(".gitignore", "*.log\r\n!keep.log\r\n")
    project.put(".ignore", "b\n")
    project.put(".git/info/exclude", "c\n")
    project.put("../home/.config/git/ignore", "d\n")
    project.put(".rgignore", "e\n")
    project.put("sub/.gitignore", "f\n")
    assert find_needles(project) == [".hidden/.kept", "f", "keep.log", "kept"]


def test_parents_rules_count_up_to_the_repositorys_top(project):
    put_needles(project, "src/a", "src/gen/b", "src/c")
    project.put(".gitignore", "/src/gen\n[z-a]\n")
    project.put("../.gitignore", "c\n")
    assert find_needles(project, path="src") == ["src/a"]
    (project.root / ".git").mkdir()
    assert find_needles(project, path="src") == ["src/a", "src/c"]


@pytest.mark.parametrize("glob", ["*", "*.js", "**/*.js", "node_modules/**", "node_modules/p/*.js"])
def test_an_ignored_folder_is_never_entered(project, glob):
    put_needles(project, "a.js", "ignored.js", "node_modules/p/b.js")
    project.put(".gitignore", "node_modules/\nignored.js\n")
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as reads:
        in_access = 1
        assert libc.inotify_add_watch(reads.fileno(), bytes(project.root / "node_modules"), in_access) > 0
        assert find_needles(project, glob) == ([] if glob.startswith("node") else ["a.js"])
        assert reads.read(4096) is None
        assert find_needles(project, path="node_modules") and reads.read(4096)


@pytest.mark.parametrize(("file", "rule"), [(".gitignore", "out/"), (".gitignore", "out/**"), ("out/.gitignore", "*")])
def test_an_ignored_path_is_searched_when_named(project, file, rule):
    put_needles(project, "out/p/a")
    project.put(file, rule)
    assert find_needles(project) == []
    assert find_needles(project, path="out") == find_needles(project, path="out/p/") == ["out/p/a"]
    assert project.ok("file_grep", pattern="needle", path="out/p/a") == "out/p/a:1:needle\n"


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.py", "a.py src/b.py src/deep/c.py"),
        ("./*.py", "a.py"),
        ("src/*.py", "src/b.py"),
        ("src/**/*.{py,ts}", "src/b.py src/d.ts src/deep/c.py"),
        ("{a,src/{b,x}}.p?", "a.py src/b.py"),
        ("src/deep/", "src/deep/c.py"),
        ("[!a-b].py", "src/deep/c.py"),
        ("app/[id].ts", "app/[id].ts"),
        ("!*.py", "app/[id].ts src/d.ts"),
    ],
)
def test_globs(project, glob, names):
    put_needles(project, "a.py", "src/b.py", "src/deep/c.py", "src/d.ts", "app/[id].ts")
    assert find_needles(project, glob) == names.split()


@pytest.mark.parametrize("folder", ["[id]", "[post-id]", "[...slug]", "[[...post-id]]", "[!]", "[a--b]", "(shop)/[x]"])
def test_a_route_folder_is_taken_as_written(project, folder):
    put_needles(project, f"app/{folder}/page.tsx", "app/other/page.tsx")
    for glob in (f"app/{folder}/*.[jt]sx", f"**/{folder}/**", f"{project.root}/app/{folder}/*"):
        assert find_needles(project, glob) == [f"app/{folder}/page.tsx"]


@pytest.mark.parametrize(("ending", "codec"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_context_lines_are_shown_once_and_gaps_are_marked(project, ending, codec):
    project.put("d/a", ending.join(["x1", "2", "x3", "4", "5", "6", "x7"]).encode(codec))
    project.put("d/b", "far\n" * 40_000 + "above\nx\nbelow\nfar\n")
    rows = "a:1:x1 a-2-2 a:3:x3 a-4-4 -- a-6-6 a:7:x7 -- b-40001-above b:40002:x b-40003-below"
    expected = [row if row == "--" else f"d/{row}" for row in rows.split()]
    assert project.ok("file_grep", pattern="x", path="d", context=1).splitlines() == expected


def test_context_that_does_not_fit_is_cut_and_the_matches_are_counted(project):
    project.put("f", ("needle\n" + ("y" * 99 + "\n") * 99) * 10)
    output = project.ok("file_grep", pattern="needle", context=50)
    assert f"The first {output.count(':needle')} of 10 matching lines" in output and "less context" in output


def test_paths_lead_from_the_working_directory(project):
    put_needles(project, "src/a.py", "../home/b.py")
    outside = f"{project.home}/b.py"
    assert (
        find_needles(project, "src/*.py", path="src")
        == find_needles(project, path=f"{project.root}/src")
        == ["src/a.py"]
    )
    assert find_needles(project, "*.py", path="~") == [outside]
    assert project.ok("file_glob", pattern=f"{project.root}/src/*.py") == "src/a.py\n"
    for pattern in ("../home/*.py", "~/*.py", f"{project.home}/**/*.py"):
        assert project.ok("file_glob", pattern=pattern) == outside + "\n"


def test_odd_names_and_things_that_are_not_files(project):
    put_needles(project, "-", "--x", "a b:1", "new\nline", "é", "\udcff", "\udcfe/in")
    os.mkfifo(project.root / "pipe")
    (project.root / "loop").symlink_to(".")
    (project.root / "link").symlink_to("é")
    assert find_needles(project) == ["-", "--x", "a b:1", r"$'new\x0aline'", "é", r"$'\xfe/in'", r"$'\xff'"]
    assert find_needles(project, "--*") == ["--x"]


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("--force", [1]),
        ("(?i)CAFÉ", [2]),
        (r"caf\w$", [2]),
        (r"^$", [3]),
        (r"force\s+caf", []),
        (r"[^x]+end$", [5]),
        (r"foo|for|Bar", [1, 4]),
        (r"(?:nothing)?foo(?i:bar)", [4]),
        (r"[[:upper:]]a\x{72}", [4]),
        (r"(?<=foo)Bar", [4]),
        (r"Bar{", [4]),
        (r"\d*", [1, 2, 3, 4, 5]),
    ],
)
@pytest.mark.parametrize(("ending", "codec"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_patterns(project, pattern, lines, ending, codec):
    text = ["rm --force", "café", "", "fooBar{", "the end"]
    project.put("f", ending.join(text).encode(codec))
    output = project.ok("file_grep", pattern=pattern)
    assert output == "".join(f"f:{n}:{text[n - 1]}\n" for n in lines) if lines else "No matches" in output


def test_a_byte_order_mark_is_no_part_of_the_first_line(project):
    project.put("f", "\ufeffneedle\n")
    assert project.ok("file_grep", pattern="^needle") == "f:1:needle\n"


def test_mistakes_are_explained(project):
    put_needles(project, "a")
    assert "backslash" in project.error("file_grep", pattern="call(")
    assert "cannot span lines" in project.ok("file_grep", pattern=r"needle\nx")
    assert "as glob" in project.error("file_grep", pattern="x", path="*.py")
    assert "from 0 to 50" in project.error("file_grep", pattern="x", context=-1)
    assert "No such file" in project.error("file_glob", pattern="*", path="absent")
    assert "not a directory" in project.error("file_glob", pattern="*", path="a")


def test_binary_files_are_searched_only_when_named(project):
    project.put("early", b"\0needle\xff\n")
    project.put("late", b"needle\n" + b"x\n" * 200_000 + b"\0")
    assert "No matches" in project.ok("file_grep", pattern="needle")
    assert project.ok("file_grep", pattern="needle", path="early") == "early:1:␀needleÿ\n"


def test_many_matches_are_cut_in_order(project):
    for number in range(600):
        project.put(f"{number:03}", "needle\n" * 3)
    hits = project.ok("file_grep", pattern="needle").splitlines()
    assert hits[:-1] == [f"{n // 3:03}:{n % 3 + 1}:needle" for n in range(200)]
    assert "first 200 of 1,800 matching lines in 600 files" in hits[-1]
    names = project.ok("file_glob", pattern="*").splitlines()
    assert names[:-1] == [f"{n:03}" for n in range(500)] and "first 500 of 600 files" in names[-1]


def test_a_long_line_is_shown_around_its_match(project):
    project.put("f", "short\n" * 50_000 + "é" * 2_000_000 + "needle" + "y" * 1_000_000)
    output = project.ok("file_grep", pattern="needle")
    assert output.startswith("f:50001:[") and "éneedley" in output and len(output) < 400


def test_unreadable_folders_are_skipped_unless_named(project):
    put_needles(project, "a", "closed/b")
    (project.root / "closed").chmod(0)
    project.unprivileged()
    assert find_needles(project) == ["a"]
    assert "No matches" in project.ok("file_grep", pattern="absent")
    assert "Permission denied" in project.error("file_grep", pattern="x", path="closed")


def test_a_sandbox_that_hides_parents_and_home_makes_no_noise(project):
    put_needles(project, "a", "b")
    project.put(".gitignore", "b\n")
    for closed in ("../.gitignore", "../.ignore", "../home/.gitconfig", "../home/.config/git/ignore"):
        project.put(closed, "# unreadable\n")
    programs = [os.path.dirname(os.path.realpath(shutil.which("rg") or "/usr/bin/rg"))]
    project.after(SANDBOX.format(programs=programs))
    assert find_needles(project) == ["a"]
    assert "Permission denied" in project.error("file_glob", pattern="*", path="..")
