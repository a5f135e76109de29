import os

from support.world import eventually

FILES = {
    "a.py": "class Zoo:\n    def feed(self): pass\n\nfeed()  # def feed\n",
    "b/c.go": "package b\nfunc (z *Zoo) Feed() {}\nfunc feeder() {}\n",
    "d.cpp": "void park::Farm::feed() {}\n",
    "e.yaml": "a.b: 1\n",
}


def places(shown):
    return [row.split()[0] for row in shown.splitlines()]


def test_definitions_and_not_mentions(project):
    project.fill(FILES)
    assert project.ok("code_symbols", name="feed") == (
        "a.py:2:9 def feed(self) in Zoo\n"
        "d.cpp:1:18 void park::Farm::feed() in park.Farm\n"
        "b/c.go:2:15 func (z *Zoo) Feed() in Zoo\n"
    )
    assert places(project.ok("code_symbols", name="Zoo.feed()")) == ["a.py:2:9", "b/c.go:2:15"]
    assert places(project.ok("code_symbols", name="park::feed")) == ["d.cpp:1:18"]
    assert places(project.ok("code_symbols", name="feed", path="b")) == ["b/c.go:2:15"]
    assert places(project.ok("code_symbols", name="a.b")) == ["e.yaml:1:1"]
    assert "These are named feeder:\nb/c.go:3:6" in project.ok("code_symbols", name="Other.feeder")
    assert "contain it:\nb/c.go:3:6" in project.ok("code_symbols", name="eede")
    assert project.ok("code_symbols", name="(").startswith("No definition of (.")
    assert "such as" in project.error("code_symbols", name=" ")


def test_the_prefilter_passes_every_way_to_define_a_name(project):
    forms = ["def\tN(): 0", "async def \\\n N(): 0", "class N: 0", "type N[T] = T", "N: int", "N=M=1", "M=N=1"]
    forms += ["N , M = x", "(M, N) = x", "N, *M = x", "N, m[0] = x", "(N,  # why\n M) = x", "if x: N = 1"]
    for name in ("Name", "Größe"):
        project.fill({f"{name}/{n}.py": form.replace("N", name) + "\n" for n, form in enumerate(forms)})
        assert len(places(project.ok("code_symbols", name=name))) == len(forms)


def test_names_from_patterns_and_from_phps_define(project):
    project.fill({"a.ts": "export const { GET: hop } = x\n", "b.js": "export const [, hop] = x\n"})
    project.fill({"c.php": "<?php define('hop', 1); other('hop');\n"})
    assert places(project.ok("code_symbols", name="hop")) == ["a.ts:1:21", "b.js:1:17", "c.php:1:14"]


def test_a_name_that_is_everywhere_gets_one_page(project):
    project.fill({f"m{number:03}.py": "def f(): pass\n" * 3 for number in range(150)})
    rows = project.ok("code_symbols", name="f").splitlines()
    assert rows[99].startswith("m033.py:1:5") and rows[100].startswith("[The first 100; there are more")


def test_ignored_files_count_only_when_named(project):
    project.fill({".gitignore": "gen/\n*.min.js\n", "gen/a.py": "def f(): 0\n", "b.min.js": "function f(){}"})
    (project.root / "link.py").symlink_to("gen/a.py")
    for path in (os.environ["PATH"], "/without-ripgrep"):
        project.env["PATH"] = path
        assert project.ok("code_symbols", name="f").startswith("No definition")
        assert "a.py" not in project.ok("codebase_overview")
        assert "0 python files" in project.ok("code_query", language="python", query="(identifier)")
    assert places(project.ok("code_symbols", name="f", path="gen")) == ["gen/a.py:1:5"]
    assert places(project.ok("code_symbols", name="f", path="b.min.js")) == ["b.min.js:1:10"]


def test_the_cache_avoids_parsing_and_is_never_stale(project):
    path, cache = project.put("a.py", "def old(): 0\n"), project.home / ".cache/ollie/code"
    eventually(lambda: project.ok("code_symbols", name="old") and cache.exists())
    project.setup = "del grammars.parse"
    assert places(project.ok("code_symbols", name="old")) == ["a.py:1:5"]
    project.setup, times = "", path.stat()
    path.write_text("def new(): 0\n")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert places(project.ok("code_symbols", name="new")) == ["a.py:1:5"]
    (cache_file,) = cache.iterdir()
    cache_file.write_bytes(cache_file.read_bytes().replace(b"def ", b"bad "))
    assert project.ok("code_symbols", name="new") == "a.py:1:5 def new()\n"
    project.env["XDG_CACHE_HOME"] = str(path)
    assert project.ok("code_symbols", name="new") == "a.py:1:5 def new()\n"


def test_a_file_that_ends_its_worker_is_named_and_the_rest_go_on(project):
    project.fill({f"{name}.py": f"def f(): {name}\n" for name in ("a", "b", "crash", "d", "e", "slow")})
    project.put("binary.py", b"def f(): 0\0\1\2\3")
    project.setup = """
from toolhost.tools.code import workers
workers.MAX_CPU_SECONDS, parse = 0.2, grammars.parse
def broken_parse(language, data):
    while b"slow" in data: pass
    return os.abort() if b"crash" in data else parse(language, data)
grammars.parse = broken_parse
"""
    *rows, note = project.ok("code_symbols", name="f").splitlines()
    assert [row[0] for row in rows] == list("abde")
    assert "Skipped 3 files: binary.py is a binary file; crash.py broke the parser" in note
    rename = {"language": "python", "query": "(identifier) @x", "capture": "x", "replacement": "g"}
    assert "nothing was changed, because crash.py" in project.error("code_rewrite", **rename)
    assert (project.root / "a.py").read_text() == "def f(): a\n"
