"""Requests to the catalog about jobs. A job is a session, as seen by someone who wants to know how its work stands."""

from typing import Literal

import msgspec

from protocol.messages import Request

JobState = Literal["working", "waiting", "needs-you", "paused", "done", "failed", "stopped"]


class Job(msgspec.Struct, kw_only=True):
    """A session's state and summary."""

    id: str
    name: str
    state: JobState
    detail: str
    """One line: the last answer, the error, what it waits for, or else what it was asked to do."""
    reason: str
    """What it waits for, as a code: `approval`, `question`, or the reason of a `Wait`."""
    remote: str
    cwd: str
    project: str
    """The directory that its work is for, which is `cwd` unless it has a worktree."""
    branch: str
    """That of its worktree, if it has one."""
    cost: float | None
    """In dollars, with its sub-agents', or None if it is not known."""
    updated: float
    changed: int
    """How many files its finished turns are known to have changed."""
    changed_incomplete: bool
    running: int
    """How many background processes it has."""


class ListJobs(Request[list[Job]]):
    """List every job, in no order."""


class ReadJob(Request[Job]):
    """Return one job."""

    session: str


class ReadJobAnswer(Request[str]):
    """Return the whole of a job's last answer, or "" if it has given none."""

    session: str


class JobChanged(Request[None]):
    """From an agent or a session: it has stored something that may change its job's state."""

    session: str


class NotifyOwner(Request[None]):
    """From the catalog to a session: its job has ended or needs the owner, who has asked to be told."""

    run: str
    state: JobState
    detail: str
