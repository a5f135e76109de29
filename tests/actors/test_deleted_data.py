"""Stored data that is deleted or replaced under a running service."""

import shutil

import pytest

from protocol.errors import OllieError
from support.model import Held, shell
from support.world import eventually, meanwhile


def stored_text(world):
    return "".join(path.read_text() for path in world.stored.glob("sessions/*/*.jsonl"))


def test_a_deleted_data_directory_is_reported_and_then_made_again(world):
    assert world.ollie("run", "--session", "s", world.model.script("before")).returncode == 0
    shutil.copytree(world.stored / "sessions", backup := world.root / "backup")
    shutil.rmtree(world.stored)
    refused = world.ollie("run", "--session", "s", world.model.script("refused"))
    assert refused.returncode and "was deleted or moved" in refused.stderr
    assert world.ollie("run", "--session", "s", world.model.script("afterwards")).stdout == "afterwards\n"
    assert "afterwards" in stored_text(world) and (world.stored / "reserve").exists()

    shutil.copytree(backup, world.stored / "sessions", dirs_exist_ok=True)
    assert len(world.table("session/idx")) == 2


def test_a_turn_whose_journal_is_deleted_ends_with_its_tools_and_says_why(world):
    agent, held = world.agent(), Held(shell("touch ran"))
    journal = world.journal(agent)
    answer = meanwhile(world.ask, agent, world.model.script(shell("sleep 4010", background=True), held))
    assert held.reached.wait(30)
    journal.unlink()
    held.release()
    with pytest.raises(OllieError, match="was deleted or moved"):
        answer.result(30)
    eventually(lambda: not world.processes("sleep 4010"))
    assert not (world.project / "ran").exists()
    assert world.ollie("run", "--session", "s", world.model.script("afterwards")).stdout == "afterwards\n"
    assert "afterwards" in stored_text(world)


def test_an_exact_copy_takes_over_and_an_older_one_is_loaded_after_a_refusal(world):
    agent = world.agent()
    world.ask(agent, world.model.script("first"))
    journal = world.journal(agent)
    older = journal.read_bytes()
    world.put(journal.with_suffix(".copy"), older).replace(journal)
    assert world.ask(agent, world.model.script("second")) == "second"
    assert "second" in journal.read_text()

    (pid,) = world.pids("agent")
    journal.write_bytes(older)
    with pytest.raises(OllieError, match="changed from outside"):
        world.write(f"{agent}/prompt", "refused")
    assert journal.read_bytes() == older
    eventually(lambda: pid not in world.pids("agent"))
    world.ask(agent, world.model.script("third"))
    assert world.texts(agent) == ["first", "third"]
