"""What a remote session costs, on loopback. Run on a quiet machine: `python tests/bench/remote.py`."""

import contextlib
import itertools
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from bench.gauges import milliseconds
from support.model import shell
from support.sshd import HOST, Sshd
from support.world import World, eventually

ROUNDS, REPEATS = 50, 7


def show(label, ms):
    print(f"{label:52}{ms:8.1f} ms")


def main(world):
    far, names = Sshd(world), map("s{}".format, itertools.count())
    world.start()

    def connect():
        world.session(next(names), remote=HOST, cwd="work")

    def after_a_restart():
        world.restart()
        eventually(lambda: not far.remote_servers())
        return milliseconds(connect)

    def after_the_link_is_killed():
        world.kill(*world.pids("link"))
        return milliseconds(connect)

    def rounds(agent):
        world.write(f"{agent}/ctl", "clear\n")
        return milliseconds(world.ask, agent, world.model.script(*(shell(f"echo {n}") for n in range(ROUNDS)))) / ROUNDS

    show("first connection, with the upload", milliseconds(connect))
    show("ssh true", plain := statistics.median(milliseconds(far.ssh, HOST, "true") for _ in range(REPEATS)))
    show(
        "second connection, to a running tool host",
        statistics.median(after_the_link_is_killed() for _ in range(REPEATS)),
    )
    show(
        "second connection, starting the tool host",
        cold := statistics.median(after_a_restart() for _ in range(REPEATS)),
    )
    agents = world.agent(session="here"), far.agent(session="there")
    here, there = map(statistics.median, zip(*([*map(rounds, agents)] for _ in range(REPEATS)), strict=True))
    show("tool round, local", here)
    show("tool round, remote", there)
    print(f"\nA remote round is {there / here:.2f} times a local one (at most 2).")
    print(f"A second connection takes {cold - plain:.0f} ms more than ssh true (under 1,000).")
    return there > 2 * here or cold - plain >= 1000


if __name__ == "__main__":
    with contextlib.closing(World()) as made:
        sys.exit(main(made))
