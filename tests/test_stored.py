"""`stored/` is a data directory as the first release wrote it. `actors/stored/` has another session."""

import asyncio
import hashlib
import json
import shutil
import typing
from pathlib import Path

import pytest

from actors.backends.providers.copilot_auth import CopilotSignIn
from actors.backends.types import Usage
from actors.journal import file as journal_file
from actors.journal.records import AnyRecord
from actors.usage import log as usage_log
from protocol.config import providers, sandbox
from protocol.config.backends import Backend
from support.snapshots import Project
from support.turns import next_request
from toolhost.tools import memory
from toolhost.tools.common.call import Arguments


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("OLLIE_DATA", raising=False)
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "ollie")


def test_usage():
    assert [(entry.backend, entry.model, entry.usage) for entry in usage_log.read_entries(0)] == [
        ("work", "m", Usage(2781, 5)),
        ("work", "m", Usage(2803, 5)),
        ("work", "m", Usage(900, 40, cached_tokens=600, cost=0.25, cache_write_tokens=100)),
    ]


def bring_sessions(world, stored):
    for file in stored.glob("sessions/*/*"):
        world.put(world.stored / file.relative_to(stored), file.read_text().replace("/project", str(world.project)))


def test_every_kind_of_record_has_a_sample():
    journals = Path(__file__).parent.glob("**/stored/**/*.jsonl")
    found = {type(journal_file.parse_record(line)) for file in journals for line in file.read_bytes().splitlines()}
    assert set(typing.get_args(AnyRecord)) - found == set()


def test_a_conversation_that_stalled_was_paused_outgrew_its_window_and_was_damaged(world, stored):
    bring_sessions(world, stored)
    world.profile("small", "shell")
    agent = "session/rough/agent/ada"
    assert world.texts(agent) == ["stuck", "started", "resumed", "long", "found a backend"]
    assert sum("damaged" in text for text in world.texts(agent, "info")) == 1
    world.ask(agent, prompt := world.model.script("ok"))
    results = [each["content"] for each in world.model.request(prompt)["messages"] if each["role"] == "tool"]
    assert len(results) == 11 and "held\n" in results
    assert len(results[7]) < len(world.texts(agent, "tool")[7])


def test_a_team_with_a_fork_and_a_turn_to_undo(world, stored):
    bring_sessions(world, stored)
    snapshots = hashlib.sha256(bytes(world.project)).hexdigest()[:16]
    shutil.copytree(stored / "undo", world.home / ".local/state/ollie/undo" / snapshots)
    edited, lead = world.put(world.project / "a.txt", "one\ntwo\n"), "session/team/agent/lead"
    assert world.ls(f"{lead}/peer") == ["twin"]
    assert world.rdwr("session/team/ctl", "workflow") == "consensus"
    assert world.blocks(lead) == world.blocks("session/team/agent/twin") and "damaged" not in world.read(f"{lead}/log")
    world.rdwr(f"{lead}/ctl", "undo")
    assert edited.read_text() == "one\n"
    for agent in (lead, "session/team/agent/twin"):
        shown = json.dumps(next_request(world, agent)["messages"])
        assert all(part in shown for part in ("Indent with tabs", "from the child", "image/png", "proc-interrupt"))


def test_snapshots_of_format_2(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    shutil.copytree(stored / "undo-2", project.store, dirs_exist_ok=True)
    (source,) = project.store.glob("git/*/source")
    source.write_text(source.read_text().replace("/project", str(project.root)))
    project.sh("echo turn >a; echo mine >b; chmod 644 a b")
    assert "perhaps changed by others during the turn: b." in project.step("undo", "sample")
    assert Path("a").read_text() == project.sh("seq 1000")  # It is in the mirror of git's objects.
    project.step("recover", "", path="c")
    assert Path("c").read_text() == "kept\n"
    project.step("recover", "", path=".git")
    assert project.sh("git log --format=%s") == "first\n"


def test_memory():
    assert memory.wake(Arguments({})).splitlines() == [
        "#0 2026-12-25 I want commit subjects in the imperative.",
        "#1 2026-12-25 The café app builds with make.",
    ]
    assert memory.nap(Arguments({})) == "No summary is due."


def test_a_sign_in():
    assert Path(providers.github_token_file()).read_text() == "sample-token"


def test_a_sign_in_that_is_a_command():
    sign_in = CopilotSignIn(Backend(login_url="https://example.ghe.com"), {})
    assert asyncio.run(sign_in.headers()) == {"Authorization": "Bearer sample-token"}


def test_trust(stored, tmp_path):
    policy = tmp_path.resolve() / ".ollie-sandbox.yaml"
    policy.write_text("env: [DATABASE_URL]\n")
    assert sandbox.untrusted_files(str(policy.parent)) == [str(policy)]
    # A record is named after its file's path, so the sample's has to move with the project.
    old, new = (hashlib.sha256(path).hexdigest() for path in (b"/project/.ollie-sandbox.yaml", bytes(policy)))
    (stored / "trusted" / old).rename(stored / "trusted" / new)
    assert not sandbox.untrusted_files(str(policy.parent))
