"""Comments that stand for code which the model did not write out."""

import pytest

from toolhost.tools.common import placeholder
from toolhost.tools.common.call import ToolError

CODE = "".join(f"v{n} = {n}\n" for n in range(30))


@pytest.mark.parametrize(
    "comment",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "// Rest of the code remains the same",
        "/* remaining methods unchanged */",
        "{/* …rest of component */}",
        "<!-- rest of the document -->",
        "-- (previous definitions omitted for brevity)",
        ";; everything else stays as before",
        "% the remainder is as it was",
        "' Rest of the module goes here",
        "REM rest unchanged",
        "(* other functions not shown *)",
        "{- same as before -}",
        "{# existing content here #}",
        "! no changes below",
        '"""Existing implementation."""',
        "# (unchanged)",
        "# keep existing code",
        "// ...",
        "# [...]",
        "# ... (298 more lines)",
        "// ... le reste du fichier ...",
        "# Rest unverändert",
        "// 其余代码保持不变",
        "[Rest of the file unchanged]",
        "The rest of this document is unchanged.",
        "...existing code...",
        "...",
        '"...": "other keys unchanged",',
        "def load(): ...  # same as before",
        "function load() { /* ... */ }",
    ],
)
def test_a_placeholder_is_refused_where_code_has_gone(comment):
    with pytest.raises(ToolError, match="would be lost"):
        placeholder.check("f", CODE, f"v0 = 9\n    {comment}\n")
    placeholder.check("f", CODE, f"{comment}\n{CODE}")
    placeholder.check("f", f"{CODE}{comment}\n", f"v0 = 9\n{comment}\n")


@pytest.mark.parametrize(
    "line",
    [
        "# Loading...",
        "# Sum the rest of the list",
        "# Reuse the existing connection",
        'print("rest of the file unchanged")',
        "...rest,",
        "...existing.fields,",
        "...     print(x)",
        "return unchanged",
        "'unchanged',",
        "# TODO: handle the other cases",
    ],
)
def test_honest_lines_may_replace_code(line):
    placeholder.check("f", CODE, f"v0 = 9\n{line}\n")


def test_an_honest_comment_may_come_with_its_code_or_replace_a_comment():
    placeholder.check("f", "a = 1\n", "# Other keys are left unchanged.\na = 2\n")
    placeholder.check("f", "# Copies the others.\n", "# The others are unchanged.\n")
    placeholder.check("f", "def f():\n    return 1\n", "def f():\n    ...\n")


def test_new_code_does_not_hide_the_loss():
    with pytest.raises(ToolError):
        placeholder.check("f", CODE, CODE.replace("v", "w") * 2 + "# ... existing code ...\n")


def test_each_tool_that_writes_refuses(project):
    path = project.put("a.py", "def f():\n    a = 1\n    b = 2\n")
    before = path.read_text()
    lazy = "pass  # ... rest unchanged ..."
    query = {"language": "python", "query": "(block) @b", "capture": "b"}
    assert "placeholder" in project.error("file_write", path="a.py", content=f"def f():\n    {lazy}\n")
    assert "placeholder" in project.error("file_edit", path="a.py", old_string="a = 1\n    b = 2", new_string=lazy)
    assert "placeholder" in project.error("code_rewrite", replacement=lazy, **query)
    assert path.read_text() == before
