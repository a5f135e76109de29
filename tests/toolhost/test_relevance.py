"""Whether a tool has anything to work on."""

import os

import pytest

from protocol.config.tools import OfferConditions
from toolhost import relevance
from toolhost.relevance import RelevanceCheck


@pytest.fixture
def project(tmp_path):
    (tmp_path / "language-servers.conf").write_text("[x]\ncommand = xs\nfiles = .x\n[y]\ncommand = ys\nfiles = .y\n")
    (tmp_path / "xs").touch(0o755)
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def put(project, *names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()


def has_server(project):
    check = RelevanceCheck(str(project), [str(project.parent)], str(project.parent))
    return check.is_met(OfferConditions(language_server=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.x", True),
        ("src/main/deep/down/a.x", True),
        ("a.y", False),
        ("a.txt", False),
        ("web/node_modules/a.x", False),
        (".venv/a.x", False),
        ("build/a.x", False),
        ("web/out/a.x", False),
    ],
)
def test_a_server_must_be_installed_for_one_of_the_projects_own_files(project, name, expected):
    (project / ".gitignore").write_bytes(b"\xef\xbb\xbf/build/ \r\n# src\r\n**/out\r\n")
    put(project, name)
    assert has_server(project) == expected


def test_the_search_is_bounded_and_outlives_odd_files(project):
    os.mkfifo(project / ".gitignore")
    (project / "loop").symlink_to(project)
    put(project, *(f"data/{number}.csv" for number in range(relevance.MAX_ENTRIES)), "src/a.x", "\udcff")
    assert has_server(project)
    for number in range(relevance.MAX_FOLDERS):
        (project / f"folder{number}").mkdir()
    assert not has_server(project) and not has_server(project.parent / "gone")


def test_a_broken_list_of_servers_leaves_the_tools_there_to_report_it(project):
    (project.parent / "language-servers.conf").write_text("[x]\n")
    assert has_server(project)


def test_a_data_file_counts_once_it_has_content(tmp_path, monkeypatch):
    def is_met():
        return RelevanceCheck("", [], "").is_met(OfferConditions(data_file="log"))

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert not is_met()
    put(tmp_path, "ollie/log")
    assert not is_met()
    (tmp_path / "ollie/log").write_text("a note")
    assert is_met()
