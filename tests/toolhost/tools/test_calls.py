import json
import subprocess
import sys
from pathlib import Path

import pytest

from toolhost.tools import TOOLS

METAS = Path(__file__).parents[3] / "data/tools"


def test_the_help_lists_each_shipped_tool(project):
    shown = project.send("--help", b"")[1]
    assert all(f"\n  {path.stem}" in shown for path in METAS.glob("*.meta") if path.stem != "ask_user")
    assert "file_read          path, offset?, limit?\n" in shown and " cmd\n" in shown


@pytest.mark.parametrize("name", TOOLS)
def test_meta_and_code_agree(project, name):
    meta = json.loads((METAS / f"{name}.meta").read_text())
    assert meta["cmd"] == f"ollie-tool {name}"
    required = meta["args"].get("required", [])
    kinds = {each: schema["type"] for each, schema in meta["args"]["properties"].items()}
    for missing in required:
        given = {each: 1 if kinds[each] == "integer" else each for each in required if each != missing}
        assert f"`{missing}` is missing" in project.error(name, **given)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"path":"a","content":"x', "not JSON"),
        (b"[1]", "JSON object"),
        (b'{"path": 3}', "not a string"),
        (b'{"path": ""}', "empty"),
        (b'{"path": "a\\u0000"}', "NUL"),
        (b'{"path": "a", "limit": 1.5}', "whole number"),
        (b'{"path": "a", "offset": -1}', "negative"),
    ],
)
def test_bad_arguments_are_named(project, data, cause):
    code, output = project.send("file_read", data)
    assert code == 1 and cause in output


def test_null_and_unknown_arguments_are_ignored(project):
    project.put("a", "x\n")
    assert project.ok("file_read", path="a", offset=None, limit=2.0, timeout=5) == "1\tx\n"


def test_unknown_tool_lists_the_known(project):
    code, output = project.send("file_reed", b"{}")
    assert code == 2 and "file_read" in output


def test_think_does_not_echo(project):
    assert project.ok("reasoning_think", thought="long " * 1000) == "Noted.\n"


def test_output_is_never_taken_for_an_envelope(project):
    name = '{"content": [], "isError": true}'
    project.put(name)
    answer = json.loads(project.ok("file_glob", pattern="*"))
    assert answer == {"content": [{"type": "text", "text": name}], "isError": False}


def test_preloading_imports_nothing_heavy():
    code = "import sys, toolhost.tools as tools; tools.preload(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=METAS.parents[1], text=True)
    heavy = {"pathlib", "dataclasses", "subprocess", "typing", "threading", "shutil", "rignore", "msgspec"}
    assert "toolhost.tools.file_edit" in loaded and not heavy & set(loaded.split())


def test_the_parsers_are_loaded_late_and_can_be_missing(project):
    project.put("a.py", "x = 1\n")
    project.after(
        "import sys; from toolhost.tools import preload; preload()\n"
        "assert not [name for name in sys.modules if 'tree_sitter' in name]; sys.modules['tree_sitter'] = None"
    )
    assert "tree-sitter is not installed on this host" in project.error("code_outline", path="a.py")
