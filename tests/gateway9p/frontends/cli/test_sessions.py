"""`ollie sessions`."""

import re

from support.model import Held


def test_sessions_are_listed_and_pruned_unless_at_work(world):
    assert "no stored" in world.ollie("sessions").stderr
    world.ollie("run", "--session", "old", "fix\nthe \x1b[31mbuild")
    world.write(f"{world.agent(session='busy')}/prompt", world.model.script(held := Held("done")))
    assert held.reached.wait(60)
    _, newest, oldest = (re.split(" {2,}", line) for line in world.ollie("sessions").stdout.splitlines())
    assert (newest[0], newest[-1]) == ("busy", "working")
    assert [oldest[0], *oldest[2:]] == ["old", str(world.project), "fix the build", "done"]
    assert world.ollie("sessions", "--prune", "30").returncode == 2
    assert world.ollie("sessions", "--prune", "30d").stdout == "deleted 0 sessions\n"
    pruned = world.ollie("sessions", "--prune", "0s")
    assert pruned.stdout == "deleted 1 session\n" and "busy is at work" in pruned.stderr
    assert len(list(world.stored.glob("sessions/*"))) == 1
