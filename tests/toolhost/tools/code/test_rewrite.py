import random

import pytest

CALLS = '(call function: (identifier) @f (#eq? @f "old"))'


def rewrite(project, replacement="new", query=CALLS, language="python", fails=False, **more):
    run = project.error if fails else project.ok
    return run("code_rewrite", language=language, query=query, capture="f", replacement=replacement, **more)


def test_only_the_captures_change(project):
    path = project.put("a.py", 'é = old(1)  # old\nprint("old", old(old(2)))')
    path.chmod(0o755)
    shown = rewrite(project)
    assert path.read_text() == 'é = new(1)  # old\nprint("old", new(new(2)))'
    assert path.stat().st_mode & 0o777 == 0o755
    assert "-é = old(1)  # old\n" in shown and shown.endswith("[Replaced 3 nodes in 1 file.]\n")
    assert "captures nothing in 1 python file" in rewrite(project, fails=True)
    assert "already" in rewrite(project, query=CALLS.replace("old", "new"), fails=True)
    assert "it has g" in rewrite(project, query="(call) @g", fails=True)


def test_every_other_byte_stays_however_a_file_is_saved(project):
    rng = random.Random(7)
    expected = {}
    for number in range(60):
        codec = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
        lines = ["x = '{0}é'", "{1}(1)  # €{0}", "y = ['ü', {1}()]", "", "# \x1b"]
        lines += ["z = '😀'; {1}()"] * (codec != "cp1252")
        endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
        text = "".join(rng.choice(lines) + rng.choice(endings) for _ in range(8)) + "{1}()  # é"
        path = project.put(f"{number}.py", text.format("old", "old").encode(codec))
        expected[path] = text.format("old", "né").encode(codec)
    assert "in 60 files" in rewrite(project, "né")
    assert {path: path.read_bytes() for path in project.root.iterdir()} == expected


def test_the_replacement_is_literal_and_takes_the_files_format(project):
    path = project.put("a.py", b"# \xe9\r\nx = 1  # a\r\n")
    rewrite(project, "# \\1 $0 @f\n# {f}", '((comment) @f (#eq? @f "# a"))')
    assert path.read_bytes() == b"# \xe9\r\nx = 1  # \\1 $0 @f\r\n# {f}\r\n"
    assert "not UTF-8" in rewrite(project, "'😀'", "(integer) @f", fails=True)
    rewrite(project, "", "(comment) @f")
    assert path.read_bytes() == b"\r\nx = 1  \r\n\r\n"


def test_the_outer_of_nested_captures_is_replaced(project):
    path = project.put("a.py", "a(b(c()), d())\ne()\n")
    assert "2 nodes in 1 file, with 3 more captures inside" in rewrite(project, "x", "(call) @f (call) @f")
    assert path.read_text() == "x\nx\n"


@pytest.mark.parametrize(
    ("name", "text", "query", "replacement"),
    [
        ("a.py", "old()\n", CALLS, "new("),
        ("a.py", "if x:\n    y\n", "(block) @f", ""),
        ("a.py", "x\ny\n", '((identifier) @f (#eq? @f "y"))', "  y"),
        ("a.json", "[1]", "(array) @f", "1 2"),
        ("a.c", "int x = 1;\n", "(declaration) @f", "int x = 2"),
        ("a.go", "package a\nvar x = 1\n", "(int_literal) @f", "1 var y = 2"),
        ("a.yaml", "a: 1\n", "(integer_scalar) @f", "[1"),
        ("broken.js", "let a = @;\nf(1);\nlet b = 2;\n", "(arguments) @f", "(1 +)"),
    ],
)
def test_nothing_changes_if_the_result_would_not_parse(project, name, text, query, replacement):
    path = project.put(name, text)
    assert f"would not parse at {name}:" in rewrite(project, replacement, query, path.suffix, fails=True)
    assert path.read_text() == text


def test_a_broken_file_can_be_changed_elsewhere(project):
    path = project.put("a.py", "old(1)\nx = = 1\nold(2)\n")
    rewrite(project, "much_longer")
    assert path.read_text() == "much_longer(1)\nx = = 1\nmuch_longer(2)\n"


def test_all_files_change_or_none(project):
    files = {"a.py": "old()\n", "m.py": "x = old()\n", "z.py": "old()\n" + "#" * 9000}
    project.fill(files | {".gitignore": "gen/", "gen/g.py": "old()\n"})

    def unchanged():
        return {
            path.name: path.read_text() for path in project.root.glob("[!g]*") if path.name != ".gitignore"
        } == files

    assert "m.py:1:" in rewrite(project, "del a", "(call) @f", fails=True) and unchanged()
    (project.root / "z.py").chmod(0o444)
    assert "nothing was changed: z.py is read-only" in rewrite(project, fails=True) and unchanged()
    (project.root / "z.py").chmod(0o644)
    project.setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert "File too large" in rewrite(project, fails=True) and unchanged()
    project.setup = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))"
    project.fill({f"many/{number}.py": "old()\n" for number in range(100)})
    assert "103 nodes in 103 files" in rewrite(project)
    assert (project.root / "gen/g.py").read_text() == "old()\n"
