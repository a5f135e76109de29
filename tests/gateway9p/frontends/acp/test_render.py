"""The shapes in which an editor gets diffs and output."""

import json

from gateway9p.frontends.acp import render
from toolhost.tools.common import diff


def result_content(name, output, **arguments):
    call_block = {"id": "1", "name": name, "content": json.dumps(arguments)}
    return render.tool_result(call_block, {"content": output, "format": "diff"}, "/p")["content"]


def test_a_diff_is_exact_or_is_not_called_one():
    before = "".join(f"{n}\n" for n in range(99)) + "-- end"
    after = before.replace("\n5\n", "\nfive\n").replace("-- end", "++ end\n")
    changes = result_content("file_write", diff.format_unified("a b", before, after), path="a b")
    assert [each["path"] for each in changes] == ["/p/a b"] * 2
    for each in changes:
        before = before.replace(each["oldText"], each["newText"], 1)
    assert before == after

    for old, new in (before, "other\n"), ("x" * 300 + "\n", "y\n"):  # The tool cuts both short.
        (whole,) = result_content("file_write", cut := diff.format_unified("a", old, new), path="a", content=new)
        assert whole["content"]["text"].startswith("```diff\n")
        (edit,) = result_content("file_edit", cut, path="a", old_string=old, new_string=new)
        assert (edit["oldText"], edit["newText"]) == (old, new)


def test_output_cannot_leave_its_fence():
    assert render.fence("```\n![](http://x)\x1b[2J") == "````\n```\n![](http://x)\n````"
