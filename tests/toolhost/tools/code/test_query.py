import pytest

SOURCE = 'é = old(1)  # old\nprint("old", new(old, old))\n'


def captured(project, query):
    project.put("a.py", SOURCE)
    rows = project.ok("code_query", language="Python", query=query).splitlines()
    return [row.removeprefix("a.py:") for row in rows if row.startswith("a.py:")]


def test_predicates(project):
    assert captured(project, '(call function: (_) @f (#eq? @f "old"))') == ["1:5 @f old"]
    assert captured(project, '(call function: (_) @f (#not-match? @f "^[op]"))') == ["2:14 @f new"]
    assert captured(project, '((identifier) @x (#any-of? @x "é" "new"))') == ["1:1 @x é", "2:14 @x new"]
    assert captured(project, "(argument_list (_) @_a (_) @b (#eq? @_a @b))") == ["2:23 @b old"]


def test_mistakes_with_one_meaning_are_fixed(project):
    assert captured(project, '(identifier) @x (#eq? @x "new") ; (#why?)\n(integer) @y') == ["1:9 @y 1", "2:14 @x new"]
    assert captured(project, "(comment)") == ["1:13 @match # old"]
    shown = project.ok("code_query", language="py", query="(call)")
    assert "[The first is (call function: (identifier) arguments: (argument_list)).]" in shown


@pytest.mark.parametrize(
    ("query", "parts"),
    [
        ('(call\n  "é" (function_def))', ["line 2, column 4"]),
        ("(module\n (function_def))", ["line 2, column 3", "Did you mean function_definition", " while_statement "]),
        ("(call fun: (_))", ["column 7", "Did you mean function", " superclasses "]),
        ("(call (class_definition))", ["Impossible pattern"]),
        ("(call", ["column 6", "Unexpected EOF"]),
        ('((identifier) @x (#contains? @x "a"))', ["no predicate #contains?", "#match?"]),
        ('((identifier) @x (#match? @x "("))', ["regular expression"]),
        ("; nothing", ["empty"]),
        ("(" * 5000, ["nested over"]),
    ],
    ids=range(9),
)
def test_a_wrong_query_says_where_and_what_there_is(project, query, parts):
    shown = project.error("code_query", language="python", query=query)
    assert all(part in shown for part in parts), shown


def test_languages_are_kept_apart(project):
    project.fill({"a.ts": "f()", "b.tsx": "f()", "c.py": b'f("\xff")'})
    assert project.ok("code_query", language="typescript", query="(identifier) @x") == (
        "a.ts:1:1 @x f\n[The tsx files here are a language of their own, and were left out.]\n"
    )
    assert "c.py:1:3" in project.ok("code_query", language="python", query='((string) @x (#match? @x "ÿ"))')
    assert "c.py is python" in project.error("code_query", language="go", query="(identifier)", path="c.py")
    assert "use one of c, cpp" in project.error("code_query", language="ruby", query="(x)")


def test_output_is_bounded(project):
    project.put("a.py", f"x = '{'y' * 1000}'\n" * 500)
    assert "captures; there are more" in project.ok("code_query", language="python", query="(string)")
