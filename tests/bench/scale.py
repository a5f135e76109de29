"""Ollie at ten times the usual size, beside the same at a tenth of that. `agents` needs 10 GB of memory.

`Needs` is the growth that the work itself calls for: 1 if the size should not matter, and 10 if each item
must be touched. Far more than that is marked.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import tempfile
import time

from bench.gauges import cpu_ms, median_ms, milliseconds, peak_mib, pss_mib
from gateway9p.codec import ORDWR
from support.census import census
from support.model import call, shell
from support.stored import store_long_journal, store_sessions
from support.world import World, meanwhile

FLAT, LINEAR = 1, 10
IDLE_SECONDS = 5
STORED = "session/old0/agent/ada"


def sessions(world, count):
    store_sessions(world, count)
    yield "start and list, ms", LINEAR, median_ms(lambda: _start_and_list(world), 3, world.stop)
    asleep = (f"session/old{n}/agent/ada/state" for n in range(count))
    yield "wake one, ms", FLAT, median_ms(lambda: world.read(next(asleep)), min(count, 5))
    yield "`ollie run`, ms", FLAT, median_ms(lambda: _run(world), 5)
    yield "`ollie run --continue`, ms", FLAT, median_ms(lambda: _run(world, "--continue"), 5)
    yield "`ollie sessions`, ms", LINEAR, median_ms(lambda: world.ollie("sessions"), 3)
    yield from _at_rest(world, FLAT)


def jobs(world, count):
    store_sessions(world, count)
    world.start()
    yield from _time_listing(world, "`ollie jobs` with no cache", lambda: _forget_jobs(world))
    time.sleep(4)  # Until the catalog has saved its cache.
    yield from _time_listing(world, "`ollie jobs` after a restart", world.restart)
    yield from _time_listing(world, "`ollie jobs`")
    assert not world.pids("agent") and not world.pids("session")


def journal(world, megabytes):
    store_long_journal(world, megabytes * 10**6)
    _run(world)  # So that nothing below pays for being the first.
    yield "wake, ms", LINEAR, milliseconds(world.read, f"{STORED}/state")
    yield "first prompt, ms", FLAT, milliseconds(world.results, STORED, shell("touch made"))
    yield "`log`, ms", FLAT, milliseconds(world.read, f"{STORED}/log")
    last = json.loads(next(_raw_chat(world, "last=2")))["id"]
    yield "`chat.raw` with since=, ms", FLAT, median_ms(lambda: next(_raw_chat(world, f"since={last}")), 9)
    yield "`chat.raw`, its first line, ms", FLAT, median_ms(lambda: next(_raw_chat(world, "")), 9)
    reaches_the_end = (last.encode() in line for line in _raw_chat(world, ""))
    yield "`chat.raw`, all of it, ms", LINEAR, milliseconds(any, reaches_the_end)
    yield "undo, ms", FLAT, milliseconds(world.rdwr, f"{STORED}/ctl", "undo\n")
    assert not (world.project / "made").exists()
    yield "fork, ms", LINEAR, milliseconds(lambda: world.agent("copy", "old0", fork="ada"))
    yield "the largest process at its peak, MiB", FLAT, max(map(peak_mib, _pids(world)))
    yield from _at_rest(world, FLAT)


def agents(world, count):
    def turn(agent):
        assert world.results(agent, shell("echo ran")) == ["ran\n"]

    world.session()
    made = [f"session/s/agent/a{n}" for n in range(count)]
    yield "make them, ms", LINEAR, milliseconds(list, map(world.agent, map(os.path.basename, made)))
    yield "a turn in each at once, ms", LINEAR, milliseconds(_at_once, turn, made)
    assert len(world.pids("agent")) == count
    yield "a turn in one, ms", FLAT, median_ms(lambda: turn(made[-1]), 9)
    yield "`ollie run` beside them, ms", FLAT, median_ms(lambda: _run(world), 5)
    yield "`agent/idx`, ms", LINEAR, median_ms(lambda: world.read("session/s/agent/idx"), 3)
    yield from _at_rest(world, LINEAR)
    yield "`ollie stop`, ms", LINEAR, milliseconds(world.stop)
    world.start()
    yield "`agent/idx` while they sleep, ms", LINEAR, milliseconds(world.read, "session/s/agent/idx")
    yield "processes after that", FLAT, len(_pids(world))


def subagents(world, count):
    def slowly(exchange):
        time.sleep(1)
        exchange.play("done")

    def fan_out():
        calls = [call("subagent_spawn", prompt=world.model.script(slowly), inherit=False) for _ in range(count)]
        assert world.results(boss, calls) == ["done\n"] * count

    world.profile("boss", "subagent_spawn")
    boss = world.agent(agent="boss")
    yield "all at once, with a model that takes 1 s, ms", LINEAR, median_ms(fan_out, 3)


def readers(world, count):
    def answer(exchange):
        for start in range(0, len(words), 100):
            exchange.delta(*({"content": word} for word in words[start : start + 100]))
            time.sleep(0.005)
        exchange.play("the end")

    def follow(stream):
        shown = bytearray()
        for chunk in stream.chunks():
            shown += chunk
            if expected in shown:
                return

    words = [f"w{n} " for n in range(20_000)]
    expected = "".join([*words, "the end"]).encode()
    for name in ("chat", "chat.raw"):
        agent = world.agent(name)
        streams = [world.connect().open(f"{agent}/{name}") for _ in range(count)]
        following, before = meanwhile(_at_once, follow, streams), cpu_ms(_pids(world))
        began = time.perf_counter()
        world.ask(agent, world.model.script(answer))
        following.result(120)
        yield f"20,000 deltas to each of `{name}`, ms", LINEAR, (time.perf_counter() - began) * 1000
        yield "  the service's CPU for that, ms", LINEAR, cpu_ms(_pids(world)) - before
    for stream in streams:
        meanwhile(next, stream.chunks())
    yield from _at_rest(world, FLAT)


PARTS = {
    "sessions": (sessions, 1000, "stored sessions"),
    "jobs": (jobs, 1000, "stored jobs"),
    "journal": (journal, 100, "MB of journal"),
    "agents": (agents, 1000, "live agents"),
    "subagents": (subagents, 100, "sub-agents"),
    "readers": (readers, 100, "stream readers"),
}


def _run(world, *options):
    assert world.ollie("run", *options, world.model.script("hi")).stdout == "hi\n"


def _start_and_list(world):
    world.start()
    world.read("session/idx")


def _raw_chat(world, request):
    chat = world.connect().open(f"{STORED}/chat.raw", ORDWR)
    chat.write(request.encode())
    yield from chat.lines()


def _time_listing(world, label, prepare=lambda: None):
    """Yield the median time of `ollie jobs`, and the processor time that the command and the service use for it."""

    def used_ms(pids):
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return cpu_ms(pids) + (children.ru_utime + children.ru_stime) * 1000

    def list_jobs():
        assert world.ollie("jobs").stdout.count("Done.") >= 1

    times = []
    costs = []
    for _ in range(7):
        prepare()
        before = used_ms(pids := _pids(world))
        times.append(milliseconds(list_jobs))
        costs.append(used_ms(pids) - before)
    yield f"{label}, ms", LINEAR, statistics.median(times)
    yield "  its processor time, ms", LINEAR, statistics.median(costs)


def _forget_jobs(world):
    world.stop()
    (world.home / ".cache/ollie/jobs").unlink(missing_ok=True)
    world.start()


def _at_once(action, items):
    for each in [meanwhile(action, item) for item in items]:
        each.result(600)


def _pids(world):
    return [process.pid for process in census(world)]


def _at_rest(world, needs):
    time.sleep(8)  # Until the actors of finished runs have gone to sleep, or their time would drop out of the sum.
    before = cpu_ms(pids := _pids(world))
    time.sleep(IDLE_SECONDS)
    yield f"CPU in {IDLE_SECONDS} idle seconds, ms", FLAT, cpu_ms(pids) - before
    yield "memory (PSS), MiB", needs, sum(map(pss_mib, pids))


def compare(part, size, unit):
    def figures(size):
        with contextlib.closing(World()) as world:
            return list(part(world, size))

    print(f"\n{unit:48}{size // 10:10,}{size:10,}  Growth  Needs", flush=True)
    for (label, needs, small), (_, _, large) in zip(figures(size // 10), figures(size), strict=True):
        growth = large / small
        print(f"  {label:46}{small:10,.1f}{large:10,.1f}{growth:8.1f}{needs:7}", "!" * (growth > 2 * needs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make scale SCALE=...", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART[=SIZE]", help=f"of {', '.join(PARTS)}; else all")
    chosen = [word.partition("=") for word in parser.parse_args().parts or PARTS]
    if any(name not in PARTS or (size and not (size.isdecimal() and int(size) >= 10)) for name, _, size in chosen):
        parser.error(f"a part is one of {', '.join(PARTS)}, and a size is 10 or more, as in sessions=10000")
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    tempfile.tempdir = "/var/tmp"  # /tmp may be in memory, where a sync is free.
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start")
    for name, _, size in chosen:
        part, usual, unit = PARTS[name]
        compare(part, int(size or usual), unit)
