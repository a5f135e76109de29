"""Each measure takes one sample of one program, and gives its figures by name."""

import itertools
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.gauges import pss_mib
from bench.peers import isolation
from bench.peers.model import ANSWER
from bench.peers.programs import PATIENCE_SECONDS
from support.model import call
from support.world import eventually, meanwhile

ROUNDS = 50
SETTLING_SECONDS = 2


def warm(program):
    return {"warm": program.run(program.model.job())}


def cold(program):
    program.rest()
    return {"cold": program.run(program.model.job())}


def shell_round(program):
    return {"round": median(_shell_rounds(program, ROUNDS))}


def growth(program):
    rounds = _shell_rounds(program, 310)
    return {"step 20": median(rounds[10:30]), "step 300": median(rounds[290:310])}


def files(ollie):
    lines = "".join(f"line {n} of a small file\n" for n in range(20))
    for n in range(ROUNDS):
        ollie.put(ollie.project / f"{n}.txt", f"{lines}before {n}.\n")
    reads, shown = _rounds(ollie, [call("file_read", path=f"{n}.txt") for n in range(ROUNDS)])
    assert all(b"before %d." % n in shown for n in range(ROUNDS)), "file_read did not read"
    change = {"old_string": "before", "new_string": "after"}
    edits, _ = _rounds(ollie, [call("file_edit", path=f"{n}.txt", **change) for n in range(ROUNDS)])
    for n in range(ROUNDS):
        path = ollie.project / f"{n}.txt"
        assert path.read_text().endswith(f"after {n}.\n"), "file_edit did not edit"
        path.unlink()
    return {"read": median(reads), "edit": median(edits), "shell": median(_shell_rounds(ollie, ROUNDS))}


def one_job(program):
    return {"one job": _jobs_at_once(program, 1)}


def eight_jobs(program):
    return {"eight jobs": _jobs_at_once(program, 8) / 8}


def agents(ollie):
    ollie.start()
    session, jobs = uuid.uuid4().hex, [_held_job(ollie) for _ in range(100)]
    turns = [meanwhile(ollie.ask, ollie.agent(f"a{n}", session), job.prompt) for n, job in enumerate(jobs)]
    total = _weigh(ollie, jobs, lambda: any(turn.done() for turn in turns))
    assert all(turn.result(PATIENCE_SECONDS) == ANSWER for turn in turns)
    return {"agents": total}


def request(program):
    def size(*options):
        program.run(job := program.model.job(), *options)
        return len(job.first)

    return {"default": size(), "driver": size("--agent", "driver") if program.name == "ollie" else size()}


def deltas(ollie):
    return {"deltas": _stream(ollie, 20_000), "more deltas": _stream(ollie, 200_000)}


class Measure(NamedTuple):
    take: Callable
    samples: int
    peers: bool = True
    alone: bool = False
    """No other process may be alive."""


MEASURES = {
    "warm": Measure(warm, 9),
    "cold": Measure(cold, 5),
    "round": Measure(shell_round, 5),
    "growth": Measure(growth, 3),
    "files": Measure(files, 5, peers=False),
    "memory": Measure(one_job, 3, alone=True),
    "eight": Measure(eight_jobs, 1, alone=True),
    "agents": Measure(agents, 1, peers=False, alone=True),
    "request": Measure(request, 1),
    "deltas": Measure(deltas, 3, peers=False),
}


def _rounds(program, calls):
    """Milliseconds from each request to the next, and the last request."""
    program.run(job := program.model.job(calls))
    return [(after - before) * 1000 for before, after in itertools.pairwise(job.arrivals)], job.last


def _proof(program):
    return program.shell("echo proof$((6 * 7))")


def _check_proof(program, request):
    assert b"proof42" in request, f"{program.name} did not run its shell: {request[-1500:]}"


def _shell_rounds(program, count):
    rounds, last = _rounds(program, [*(program.shell(f"true {n}") for n in range(count)), _proof(program)])
    _check_proof(program, last)
    return rounds[:count]


def _held_job(program):
    return program.model.job([_proof(program)], held=True)


def _jobs_at_once(program, count):
    jobs = [_held_job(program) for _ in range(count)]
    children = [program.begin(job) for job in jobs]
    total = _weigh(program, jobs, lambda: any(child.poll() is not None for child in children))
    for job, child in zip(jobs, children, strict=True):
        program.finish(job, child)
    return total


def _weigh(program, jobs, one_has_ended):
    """The memory of every process, while each job has run a tool and waits for the model."""
    eventually(lambda: one_has_ended() or all(job.at_its_end for job in jobs), PATIENCE_SECONDS)
    assert not one_has_ended(), f"a job of {program.name} ended early:\n{program.error_output()}"
    time.sleep(SETTLING_SECONDS)
    sizes = defaultdict(list)
    for pid in sorted(isolation.others()):
        if size := pss_mib(pid):
            sizes[Path(f"/proc/{pid}/comm").read_text().strip()].append(size)
    for name, each in sizes.items():
        print(f"{len(each):14} {name:16}{sum(each) / len(each):6.1f} MiB each", file=sys.stderr)
    for job in jobs:
        _check_proof(program, job.last)
        job.release.set()
    return sum(map(sum, sizes.values()))


def _stream(ollie, count):
    """Milliseconds from the prompt until a reader of `chat` has the whole answer."""
    ollie.start()
    words = [f"w{n % 1000} " for n in range(count)]
    job, agent = ollie.model.job(deltas=words), ollie.agent(session=uuid.uuid4().hex)
    with ollie.connect().open(f"{agent}/chat") as chat:
        began, shown = time.perf_counter(), bytearray()
        ollie.write(f"{agent}/prompt", job.prompt)
        for chunk in chat.chunks():
            shown += chunk
            if ANSWER.encode() in shown[-100:]:
                break
        ended = time.perf_counter()
    assert "".join(words).encode() in shown, "the reader did not get every delta"
    return (ended - began) * 1000
