"""A project's snapshots are deleted with the last conversation that wrote in it."""

from support.model import shell
from support.world import eventually


def stores(world):
    return list((world.home / ".local/state/ollie/undo").iterdir())


def test_a_store_lasts_as_long_as_a_conversation_that_wrote_in_its_project(world):
    (elsewhere := world.root / "elsewhere").mkdir()
    first, second, away = world.agent(), world.agent(session="t"), world.agent("away", cwd=elsewhere)
    for agent in (first, second, away):
        world.results(agent, shell("echo more >> file"), "done")
    assert len(stores(world)) == 2

    world.write(f"{away}/ctl", "kill")
    world.write("session/s/ctl", "kill")
    assert len(stores(world)) == 1
    world.write(f"{second}/ctl", "undo")
    assert (world.project / "file").read_text() == "more\n"
    world.write("session/t/ctl", "kill")
    assert not stores(world)


def test_a_removal_that_a_crash_cut_short_is_finished(world):
    (elsewhere := world.root / "elsewhere").mkdir()
    agents = world.agent(), world.agent(session="t", cwd=elsewhere)
    for agent in agents:
        world.results(agent, shell("touch file"), "done")
    journal, other_journal = map(world.journal, agents)
    world.stop()
    journal.unlink()
    other_journal.parent.rename(f"{other_journal.parent}.removed")
    for owner in (world.home / ".local/state/ollie/undo").glob(f"*/{journal.stem}.owner"):
        owner.unlink()  # An earlier release wrote none.

    world.start()
    assert world.ls("session/s/agent") == ["new", "idx"]
    eventually(lambda: not stores(world))
