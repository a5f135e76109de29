"""Names that only look the same."""

import json
import os

import pytest


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        ("Shot 9.41\u202fPM.txt", "Shot 9.41 PM.txt"),
        ("cafe\u0301/a", "caf\u00e9/a"),
        ("caf\u00e9", "cafe\u0301"),
        ("Ann\u2019s \u201cplan\u201d \u2013 1", 'Ann\'s "plan" - 1'),
        ("a\u200bb\u2764\ufe0f", "ab\u2764"),
        ("notes ", "notes"),
    ],
)
def test_it_is_read_and_found_and_a_write_names_it(project, stored, given):
    path = project.put(stored, "old\n")
    spelling = json.dumps(stored)
    shown = project.ok("file_read", path=given)
    assert shown.startswith("1\told\n") and spelling in shown
    assert project.ok("file_glob", pattern=given).startswith(f"{stored}\n[No name matches exactly.")
    assert spelling in project.error("file_edit", path=given, old_string="old", new_string="new")
    assert spelling in project.error("file_write", path=given, content="new")
    assert path.read_text() == "old\n" and len(os.listdir(project.root)) == 1


def test_a_name_in_another_case_is_read_but_may_be_created(project):
    project.put("Docs/README.md", "old\n")
    assert project.ok("file_read", path=f"{project.root}/docs/readme.md").startswith("1\told\n")
    assert '"Docs"' in project.error("file_grep", pattern="old", path="docs")
    assert "Did you mean Docs/README.md?" in project.ok("file_write", path="Docs/readme.md", content="new")
    assert "check the path" in project.error("file_read", path="Docs/Readme.md")  # Either could be meant.


def test_no_second_folder_is_made_that_looks_like_the_first(project):
    project.put("cafe\u0301/a")
    assert r'"cafe\u0301/new/b"' in project.error("file_write", path="caf\u00e9/new/b", content="x")
