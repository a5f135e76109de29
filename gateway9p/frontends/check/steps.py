"""Chooses a checked job's next step from the outcomes of its turns. No I/O.

Nothing else is remembered, so a workflow that is started again after a crash chooses the same step, with the same id.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from gateway9p.client.follow import OutcomeDict
from protocol.errors import OllieError
from protocol.text import pluralize, truncate_line

MAX_INTERRUPTIONS = 10
"""How often in a row a command is run that crashes keep from its end. It may be their cause."""

_INTERRUPTED = "interrupted"
"""An outcome has no code, so this leading phrase, which docs/tree.md fixes, serves as one."""
_COMMAND_FAILED = (
    "The check failed, so the job is not done. Fix the cause and answer again, or say what is in the way. "
    "Do not weaken what the check tests.\n\n$ {cmd}\n{output}"
)
_WRONG_ANSWER = (
    "Your answer cannot be used: {problem}\n\nAnswer again, with JSON alone that fits this JSON Schema:\n\n{schema}"
)


class CheckDict(TypedDict):
    """A session's `check` file."""

    cmd: str
    schema: str
    tries: int
    timeout: float
    agent: str
    prompt: str


class Step(NamedTuple):
    """What to write to one of the agent's files: a prompt to `turn`, or a command to `exec`."""

    file: str
    id: str
    text: str


class JobStopped(OllieError):
    """The owner has stopped one of the job's turns."""


def choose_step(check: CheckDict, turns: list[OutcomeDict], find_problem: Callable[[str], str]) -> Step | None:
    """Return the next step, or None if the job is done. Raise OllieError if it has failed or was stopped.

    `turns` are those from the job's prompt on. `find_problem` says what is wrong with an answer, if anything.
    """
    prefix = f"check-{hashlib.sha256(check['prompt'].encode()).hexdigest()[:16]}-"
    own = [turn for turn in turns if turn["id"].startswith(prefix)]
    step_id = f"{prefix}{len(own) + 1}"
    retries = sum("exit" not in turn for turn in own)
    # Whoever prompted the model, its work has to be checked. Other clients' commands say nothing about the job.
    turns = [turn for turn in turns if "exit" not in turn or turn["id"].startswith(prefix)]
    last = turns[-1]

    def retry(prompt: str, error: str) -> Step:
        if retries < check["tries"]:
            return Step("turn", step_id, prompt)
        raise OllieError(f"after {pluralize(retries, 'correction')}, {error}" if retries else error)

    for turn in turns:
        if turn["status"] == "stopped":
            raise JobStopped
        if turn["status"] == "failed" and not _was_interrupted(turn):
            raise OllieError(turn["error"])

    if _was_interrupted(last):
        if all(map(_was_interrupted, turns[-MAX_INTERRUPTIONS:])):
            raise OllieError(f"a crash interrupted the check {MAX_INTERRUPTIONS} times in a row; see `ollie logs`")
        return Step("exec", step_id, check["cmd"])
    if "exit" not in last:
        if problem := find_problem(last["reply"]):
            prompt = _WRONG_ANSWER.format(problem=problem, schema=check["schema"])
            return retry(prompt, f"the answer does not fit the schema: {problem}")
        return Step("exec", step_id, check["cmd"]) if check["cmd"] else None
    if last["exit"] != 0:
        prompt = _COMMAND_FAILED.format(cmd=check["cmd"], output=last["reply"])
        return retry(prompt, f"the check `{truncate_line(check['cmd'], 60)}` fails: {_last_lines(last['reply'])}")
    return None


def _was_interrupted(turn: OutcomeDict) -> bool:
    return "exit" in turn and turn["error"].startswith(_INTERRUPTED)


def _last_lines(output: str) -> str:
    """Return the end of a command's output: usually its summary, and the note on how it ended."""
    lines = [line for line in output.split("\n") if line.strip()]
    return " ".join(truncate_line(line, 180) for line in lines[-2:])
