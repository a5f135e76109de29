"""How soon the chat takes input. Run on a quiet machine: `python tests/bench/chat.py`."""

import contextlib
import os
import re
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.stored import store_long_history
from support.tmux import Pane
from support.world import World

RUNS = 15


def time_until_shown(world, argv, *texts):
    """Start a program, type a word at once, and return the milliseconds until each text has been drawn."""
    ours, theirs = os.openpty()
    shown = b""
    times = []
    began = time.perf_counter()
    child = world.spawn(*argv, stdin=theirs, stdout=theirs, stderr=theirs, env=world.env | {"TERM": "xterm"})
    os.write(ours, b"early")
    for text in texts:
        # Only the chat hides the cursor, so the terminal's own echo does not count.
        while text not in shown.partition(b"\x1b[?25l")[2]:
            shown += os.read(ours, 1 << 16)
        times.append((time.perf_counter() - began) * 1000)
    child.kill()
    child.wait()
    for fd in (ours, theirs):
        os.close(fd)
    return times


def count_idle_wakeups(world, seconds):
    pane = Pane(world, "ollie", "chat", "hello")
    pane.shows("• ok", "Ask for anything")
    [pid] = world.processes("bin/ollie chat hello")

    def context_switches():
        threads = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
        return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", threads)))

    time.sleep(2)
    before = context_switches()
    time.sleep(seconds)
    return context_switches() - before


def report(what, times, floor):
    median = statistics.median(times)
    print(f"{what:44}{median:6.0f} ms {median / statistics.median(floor):5.1f} times the floor")


if __name__ == "__main__":
    with contextlib.closing(World()) as world:
        store_long_history(world, 10_000)
        world.start()
        floor = []
        new = []
        old = []
        for _ in range(RUNS):
            floor += time_until_shown(world, [sys.executable, "-c", r"print('\x1b[?25lup')"], b"up")
            new += time_until_shown(world, ["ollie"], b"early")
            old.append(time_until_shown(world, ["ollie", "--continue"], b"early", b"4999,"))
        wakes = count_idle_wakeups(world, 5)
    print(f"an idle chat woke {wakes} times in 5 s")
    print(f"load average {os.getloadavg()[0]:.1f}")
    report("the floor: an empty Python program", floor, floor)
    report("a new chat shows what was typed", new, floor)
    report("so does one with 10,000 blocks", [times[0] for times in old], floor)
    report("and has drawn the end of its history", [times[1] for times in old], floor)
