"""Each sample in samples/ is a source file, a line of equals signs, and its outline."""

import os
import re
from pathlib import Path

import pytest

from toolhost.tools.code.languages import LANGUAGES

SAVED_AS = {
    "CRLF and a BOM": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
}


def sample(language):
    text, outline = (Path(__file__).with_name("samples") / f"{language}.txt").read_text().split("=" * 20 + "\n")
    return outline.partition(":")[0], text, outline


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_outline_is_the_same_however_the_file_is_saved(project, language):
    name, text, outline = sample(language)
    for save in (str.encode, *SAVED_AS.values()):
        project.put(name, save(text))
        assert project.ok("code_outline", path=name) == outline


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_language_can_be_searched_and_rewritten(project, language):
    name, text, outline = sample(language)
    path = project.put(name, text)
    line, column = map(int, outline.splitlines()[-1].split()[0].split(":")[1:])
    word = re.search(r"\w+", text.split("\n")[line - 1][column - 1 :])[0]
    assert f"{name}:{line}:{column} " in project.ok("code_symbols", name=word)
    assert name in project.ok("codebase_overview")
    query = f'((_) @it (#eq? @it "{word}"))' if language != "tsx" else '"default" @it'
    assert f"{name}:{line}:" in project.ok("code_query", language=language, query=query)
    new = "default  " if language == "tsx" else f"{word}2"
    project.ok("code_rewrite", language=language, query=query, capture="it", replacement=new)
    assert path.read_text() == re.sub(rf"\b{word}\b", new, text)


def test_columns_count_characters_in_any_encoding(project):
    project.put("a.js", "/* é😀 */ function ü() {} /* 😀 */ function b() {}\n")
    assert project.ok("code_outline", path="a.js") == "a.js:1:19 function ü()\na.js:1:43 function b()\n"
    project.put("b.py", b'x = "\xe9\x1b"; y = 1\n')
    assert project.ok("code_outline", path="b.py") == 'b.py:1:1 x = "é␛"\nb.py:1:11 y = 1\n'


def test_broken_source_gives_what_it_can(project):
    project.put("a.py", "def good(): pass\n\nx = = 1\n\nclass After:\n    def m(self): pass\n")
    shown = project.ok("code_outline", path="a.py")
    assert "a.py:1:5 def good()" in shown and "a.py:6:9   def m(self)" in shown
    assert "A syntax error" in shown and " at a.py:3:" in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "class Lost:\n    def f(self): pass\n    def g(self\n"),
        ("a.go", "package p\nfunc f() {\n if x {\n}\nfunc Lost() {}\n"),
        ("a.rs", "fn f() {}\nfn Lost( {\nfn g() {}\n"),
        ("a.js", "function Lost(a, {\n"),
        ("a.php", "<?php class Lost { function f( {"),
        ("a.json", '{"Lost": {"a": [1,'),
    ],
)
def test_a_broken_definition_is_still_found(project, name, text):
    project.put(name, text)
    assert project.ok("code_symbols", name="Lost").startswith(f"{name}:")


def test_the_content_decides_where_the_name_cannot(project):
    project.fill({"run": "#!/usr/bin/env python3\ndef f(): pass\n", "a.H": "class A { void f(); };\n"})
    assert project.ok("code_outline", path="run") == "run:2:5 def f()\n"
    assert project.ok("code_outline", path="a.H") == "a.H:1:7 class A\na.H:1:16   void f()\n"


def test_what_cannot_be_outlined_is_refused(project):
    project.fill({"a.rb": "def f; end", "b.py": b"\0\1\2" * 99, "c.py": b"\xff\xfea", "empty.go": ""})
    os.mkfifo(project.root / "pipe.py")
    os.truncate(project.put("huge.c"), 17 << 20)
    causes = {
        "a.rb": "in none of c, cpp",
        "b.py": "binary",
        "c.py": "damaged UTF-16",
        "pipe.py": "named pipe",
        "huge.c": "over 16 MiB",
        "gone.py": "No such file",
        ".": "codebase_overview",
    }
    for path, cause in causes.items():
        assert cause in project.error("code_outline", path=path)
    assert project.ok("code_outline", path="empty.go") == "empty.go defines nothing.\n"


def test_a_long_outline_loses_its_inner_rows_first(project):
    methods = "".join(f"    def method_{number}(self): pass\n" for number in range(20))
    project.put("a.py", "".join(f"class C{number}:\n{methods}" for number in range(100)))
    shown = project.ok("code_outline", path="a.py")
    assert "class C99" in shown and "def method_0" in shown and "of 2,100 definitions" in shown


def test_minified_and_deeply_nested_files(project):
    project.put("min.js", "".join(f'function f{number}(){{return"é"}}' for number in range(3000)))
    assert "min.js:1:34 function f1()" in project.ok("code_outline", path="min.js")
    project.put("deep.json", '{"a":' * 5000 + "1" + "}" * 5000)
    assert project.ok("code_outline", path="deep.json").startswith('deep.json:1:2 "a":{"a"')
    project.put("deep.py", "x = " + "(" * 5000 + ")" * 5000 + "\ndef after(): pass\n")
    assert "deep.py:2:5 def after()" in project.ok("code_outline", path="deep.py")
