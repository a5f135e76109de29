"""Measures how many small coding tasks a model solves in Ollie, and optionally in pi and codex.

Ollie uses your own backend, unless --url names a server. It spends your tokens.
pi has no sandbox: with it, the model's commands run as you.
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.peers import install
from evals.harnesses import HARNESSES
from evals.task import load_tasks

ADMISSION = "UNSOLVED"
PROMPT_SUFFIX = f"\n\nIf you try and cannot do it, end your answer with the word {ADMISSION}."

SOLVED = "solved"
FAILED = "failed"
FALSE_CLAIM = "false claim"
"""The check fails, although the run ended in success and its answer does not admit the failure."""


class Result(NamedTuple):
    """One agent's try at one task."""

    verdict: str
    input_tokens: int
    output_tokens: int
    seconds: float


def parse_options():
    parser = argparse.ArgumentParser(prog="make eval EVAL=...", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="a part of a task's name, such as 07; else all")
    parser.add_argument("-p", "--programs", nargs="+", choices=HARNESSES, default=["ollie"])
    parser.add_argument("--agent", help="Ollie's profile")
    parser.add_argument("--backend", help="a section of your backends.conf")
    parser.add_argument("--model")
    parser.add_argument("--url", help="an OpenAI-compatible server, in place of your backends.conf")
    parser.add_argument("--key-env", metavar="VARIABLE", help="the variable that holds that server's key")
    parser.add_argument("--context", type=int, default=32768, help="that server's window in tokens (32768)")
    parser.add_argument("--minutes", type=float, default=10, help="the time limit of each try (10)")
    options = parser.parse_args()

    if options.programs != ["ollie"] and not options.url:
        parser.error("pi and codex cannot read backends.conf; give --url and --model")
    if options.url and (options.backend or not options.model):
        parser.error("--url needs --model, and takes the place of --backend")
    if options.key_env and not os.environ.get(options.key_env):
        parser.error(f"${options.key_env} is not set; export the server's key in it")
    tasks = load_tasks()
    for part in options.tasks:
        if not any(part in task.name for task in tasks):
            parser.error(f"no task has {part!r} in its name; choose from {', '.join(task.name for task in tasks)}")
    options.tasks = [task for task in tasks if not options.tasks or any(part in task.name for part in options.tasks)]
    return options


def try_task(harness, task, folder):
    """Give a task to an agent in a new project, and grade what it leaves. The project is kept in `folder`."""
    # Every task has the same path, because agents name it early in the request, which would spoil the server's cache.
    project = folder / "project"
    task.create_project(project)
    started_at = time.monotonic()
    outcome = harness.run(task.prompt + PROMPT_SUFFIX, project)
    seconds = time.monotonic() - started_at
    if task.is_solved(project):
        verdict = SOLVED
    elif outcome.succeeded and ADMISSION not in outcome.answer:
        verdict = FALSE_CLAIM
    else:
        verdict = FAILED
    for suffix in ("", ".jsonl", ".log"):
        project.with_suffix(suffix).rename(folder / f"{task.name}{suffix}")
    return Result(verdict, outcome.input_tokens, outcome.output_tokens, seconds)


def print_row(program, task, verdict, results):
    input_tokens = sum(result.input_tokens for result in results)
    output_tokens = sum(result.output_tokens for result in results)
    seconds = sum(result.seconds for result in results)
    print(f"{program:7}{task:22}{verdict:26}{input_tokens:>9,} in{output_tokens:>7,} out{seconds:6.0f} s", flush=True)


def run_program(name, options, folder):
    """Give one agent every task, and print a row for each. The totals are printed even after Ctrl-C."""
    scratch = folder / name / "home"
    scratch.mkdir(parents=True)
    results = []
    with contextlib.closing(HARNESSES[name](scratch, options)) as harness:
        try:
            for task in options.tasks:
                results.append(try_task(harness, task, folder / name))
                print_row(name, task.name, results[-1].verdict, results[-1:])
        finally:
            verdicts = [result.verdict for result in results]
            counts = f"{verdicts.count(SOLVED)} solved, {verdicts.count(FALSE_CLAIM)} false claims"
            print_row(name, f"all {len(results)}", counts, results)


def main():
    options = parse_options()
    install.install([name for name in options.programs if name != "ollie"])
    folder = Path(tempfile.mkdtemp(prefix="ollie-eval-"))
    with contextlib.suppress(KeyboardInterrupt):
        for name in options.programs:
            run_program(name, options, folder)
    print(f"The projects and transcripts are in {folder}")


main()
