"""Each session has a TMPDIR of its own, which is deleted with it."""

from pathlib import Path

import pytest

from protocol.messages.toolhost import ForgetSession
from toolhost import scratch

# UUIDv7s that were made within a minute of each other.
FIRST = "01932c07-a3b1-7c4e-9f10-5a6b7c8d9e0f"
SECOND = "01932c07-b5d2-7e6f-8a21-0f1e2d3c4b5a"


@pytest.mark.parametrize("read_only", [False, True])
def test_sessions_whose_ids_start_alike_share_nothing(host, read_only):
    first = Path(host.ok("mktemp", session=FIRST, agent="first", read_only=read_only))
    second = Path(host.ok("mktemp", session=SECOND, agent="second", read_only=read_only))
    assert first.parent != second.parent and len(first.parent.name) < 16
    assert host.possible(f"cat {first}", session=SECOND, agent="second", read_only=read_only) == []

    host.ask(ForgetSession(FIRST))
    assert not first.parent.exists() and second.exists()
    host.ask(ForgetSession(SECOND))
    assert not second.parent.exists()


def test_the_directories_of_an_earlier_release_are_deleted_with_their_session(host):
    tmp = host.home / ".cache/ollie/tmp"
    for name in ("01932c07", "01932c07-ro", "01932c08"):
        host.put(tmp / name / "file", "")
    host.ask(ForgetSession(FIRST))
    assert [path.name for path in tmp.iterdir()] == ["01932c08"]


def test_short_ids_are_not_truncated_and_can_be_deleted_by_prefix(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tmp = tmp_path / "ollie/tmp"
    for session, read_only in (("kept1000", False), ("kept10000", False), ("kept10000", True), ("other", False)):
        scratch.prepare(session, str(tmp_path / "project"), read_only)
    scratch.delete("kept1000")
    assert sorted(path.name for path in tmp.iterdir()) == ["kept10000", "kept10000-ro", "other"]
    scratch.delete_by_prefix("kept")
    assert [path.name for path in tmp.iterdir()] == ["other"]


def test_a_directory_that_cannot_be_deleted_is_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tmp = scratch.prepare(FIRST, str(tmp_path / "project"), read_only=False).tmp
    scratch.delete(SECOND)
    assert not caplog.records
    monkeypatch.setattr(scratch.shutil, "rmtree", lambda path, ignore_errors: None)
    scratch.delete(FIRST)
    assert f"cannot delete all of {tmp}" in caplog.text
