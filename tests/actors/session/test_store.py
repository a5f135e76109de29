"""What the service makes of stored data that is old, damaged or too new."""

import json

import pytest

from protocol.errors import OllieError
from support.journals import SAMPLE, SAMPLE_JOURNAL
from support.model import shell
from support.world import eventually

ADA = "session/sample/agent/ada"


@pytest.fixture
def sample(world):
    world.profile("plain")
    directory = world.stored / "sessions" / SAMPLE.name
    for file in SAMPLE.iterdir():
        world.put(directory / file.name, file.read_text().replace("/project", str(world.project)))
    return directory


def contents(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def warnings(world, agent):
    return [text for text in world.texts(agent, "info") if "damaged" in text]


def test_the_first_format_opens_whole(world, sample):
    before = contents(sample)
    records = map(json.loads, SAMPLE_JOURNAL.read_text().splitlines())
    assert world.blocks(ADA) == [block for record in records for block in record.get("blocks", ())]
    assert world.read("session/sample/plan") == "- [ ] ship it\n" and world.read(f"{ADA}/plan") == "- [ ] count\n"
    assert world.pairs("session/sample/env")["COLOUR"] == "teal"
    assert world.pairs(f"{ADA}/cfg")["temperature"] == "0.5" and world.pairs(f"{ADA}/stats")["turns"] == "4"
    assert contents(sample) == before
    assert world.ask(ADA, prompt := world.model.script("going on")) == "going on"
    assert "We counted." in world.model.request(prompt)["messages"][1]["content"]


def test_bad_lines_are_kept_and_reported_once_and_nothing_runs_again(world):
    agent = world.agent()
    prompts = [world.model.script(shell(f"echo {word} >> effects"), word) for word in ("one", "two", "three")]
    for prompt in prompts:
        world.ask(agent, prompt)
    file = world.journal(agent)
    world.stop()
    lines = file.read_bytes().splitlines(keepends=True)
    for kind, turn in ((b"began", 0), (b"returned", 1), (b"ended", 1), (b"began", 2)):
        number = [n for n, line in enumerate(lines) if kind in line[:20]][turn]
        lines[number] = b"\xff" + lines[number]
    file.write_bytes(damaged := b"".join(lines) + b'{"half a rec')
    for word in ("four", "five"):
        world.restart()
        assert world.ask(agent, world.model.script(word)) == word
    assert world.texts(agent) == ["one", "two", "three", "four", "five"]
    assert [text[:20] for text in warnings(world, agent)] == ["warning: 5 damaged l"]
    assert file.read_bytes().startswith(damaged)
    assert (world.project / "effects").read_text().split() == ["one", "two", "three"]
    assert [world.model.count(prompt) for prompt in prompts] == [2, 2, 2]


def test_a_call_is_not_run_again_when_all_after_it_is_damaged(world):
    agent = world.agent()
    world.ask(agent, prompt := world.model.script(shell("echo ran >> effects"), "done"))
    file = world.journal(agent)
    data = file.read_bytes()
    file.write_bytes(data[: data.index(b'{"type":"returned"')].ljust(len(data), b"\0"))
    world.kill(*world.pids("agent"))  # The tool host lives on, and has let go of the result.
    eventually(lambda: world.model.count(prompt) == 3)
    assert (world.project / "effects").read_text() == "ran\n"


@pytest.mark.parametrize("damage", [b"", b'{"format":1,"card":{"id":', b"[" * 100_000])
def test_a_damaged_session_file_loses_no_conversation_and_hides_no_other(world, sample, damage):
    (sample / "session.json").write_bytes(damage)
    world.put(sample.with_name("unrelated"), "not a session")
    assert world.ask(world.agent(), world.model.script("unharmed")) == "unharmed"
    name = sample.name[:8]
    assert sorted(world.ls("session")) == sorted(["new", "idx", name, "s"])
    assert world.ollie("run", "--session", name, world.model.script("found")).stdout == "found\n"
    assert world.texts(f"session/{name}/agent/{SAMPLE_JOURNAL.stem}")[-2:] == ["Done.", "found"]
    assert world.pairs(f"{world.agent('more', name)}/cfg")["cwd"] == str(world.project)
    assert [file.read_bytes() for file in sample.glob("session.json.damaged-*")] == [damage]


@pytest.mark.parametrize("name", ["session.json", SAMPLE_JOURNAL.name], ids=["session", "journal"])
def test_a_newer_format_is_refused_untouched(world, sample, name):
    (sample / name).write_text((sample / name).read_text().replace('"format":1', '"format":99', 1))
    before = contents(sample)
    for path, text in ((f"{ADA}/prompt", "hello"), (f"{ADA}/ctl", "kill\n"), ("session/sample/ctl", "kill\n")):
        with pytest.raises(OllieError, match=r"has format 99, from a newer Ollie.*upgrade"):
            world.write(path, text)
    assert world.ask(world.agent(), world.model.script("unharmed")) == "unharmed"
    assert contents(sample) == before
