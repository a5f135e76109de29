"""`ollie wait`."""

import pytest

from support.model import Held, refuse, shell

LONG_ANSWER = "a line of the answer\n" * 100


def start(world, name, *steps):
    world.write(f"{world.agent(session=name)}/prompt", world.model.script(*steps))


def wait_until_asked(world, *names):
    """Start `ollie wait`, and return once it follows the jobs, which it shows by passing on a request."""
    waiting = world.spawn("ollie", "wait", *names)
    assert "needs you" in waiting.stderr.readline()
    return waiting


def approve(world, name):
    world.write("bypass/resolve", f"approve {world.table(f'bypass/pending/{name}')[0][0]}\n")


def test_it_prints_whole_answers_in_order_and_fails_unless_all_are_done(world):
    start(world, "slow", shell("true", bypass=True), LONG_ANSWER)
    start(world, "quick", "\x1b[31mquick")
    start(world, "broke", refuse(400, "no such thing"))
    waiting = wait_until_asked(world, "slow", "quick", "slow")
    approve(world, "slow")
    assert (waiting.communicate(timeout=60)[0], waiting.returncode) == (LONG_ANSWER + "quick\n", 0)

    world.restart()
    ended = world.ollie("wait", "broke", world.read("session/quick/id").strip())
    assert (ended.returncode, ended.stdout) == (1, "quick\n") and "no such thing" in ended.stderr
    assert not world.pids("agent") and not world.pids("session")

    start(world, "doomed", shell("true", bypass=True))
    unknown = world.ollie("wait", "doomed", "../nobody")
    assert unknown.returncode == 1 and "there is no job '../nobody'" in unknown.stderr
    assert world.ollie("wait", "").returncode == world.ollie("wait").returncode == 2
    waiting = wait_until_asked(world, "doomed")
    world.write("session/doomed/ctl", "kill\n")
    assert "doomed was deleted" in waiting.communicate(timeout=60)[1] and waiting.returncode == 1


@pytest.mark.parametrize("killed", ["catalog", "gateway", "agent", "the service"])
def test_it_holds_through_a_crash(world, killed):
    start(world, "s", shell("true", bypass=True), held := Held("whole"))
    waiting = wait_until_asked(world, "s")
    approve(world, "s")
    assert held.reached.wait(60)
    if killed == "the service":
        world.kill(*set(world.processes()) - {waiting.pid})
    else:
        world.kill(*world.pids(killed))
    held.release()
    assert (waiting.communicate(timeout=90)[0], waiting.returncode) == ("whole\n", 0)
