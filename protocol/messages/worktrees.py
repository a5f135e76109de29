"""Requests about what a job has changed: its worktree, its diff and its merge. Each can be repeated."""

import msgspec

from protocol.messages import Request
from protocol.system.worktrees import WorktreeSpec


class Worktree(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a session knows of its worktree. It is stored in `session.json`."""

    cwd: str = ""
    """Where the job's agents work. Like `branch`, it is empty until the worktree has been made."""
    branch: str = ""
    changed: int = 0
    """How many files the job has changed, as of the last time that its work was saved."""


class SavedWork(msgspec.Struct, frozen=True, kw_only=True):
    """A worktree whose work has just been saved."""

    worktree: Worktree
    unpublished: str = ""
    """Why the branch in the project does not have the work, if it does not."""


class MergeResult(msgspec.Struct, frozen=True, kw_only=True):
    """What came of a merge. If there are conflicts, nothing was changed."""

    target: str
    """The words for what it was into, such as a branch's name."""
    commit: str
    """Where that stood."""
    report: str = ""
    conflicts: list[str] = []


# To the tool host


class PrepareWorktree(Request[Worktree]):
    """Make a worktree, or whatever it has lost, and bring its copies of the project's branches up to date."""

    spec: WorktreeSpec


class SaveWorktree(Request[SavedWork]):
    """Copy a job's work, committed or not, to its branch in the project."""

    spec: WorktreeSpec


class DiffWorktree(Request[tuple[Worktree, str]]):
    """Save a job's work, and return it as a patch."""

    spec: WorktreeSpec
    binary: bool


class FindProject(Request[str]):
    """Return the job's directory in the checkout that holds `near`, or "" if that is not of the job's repository."""

    spec: WorktreeSpec
    near: str


class MergeWorktree(Request[tuple[Worktree, MergeResult]]):
    """Commit what a job has left, and merge its work into the project, or into the answer of `FindProject`."""

    spec: WorktreeSpec
    into: str


class ReleaseWorktree(Request[None]):
    """Decide what `RemoveWorktrees` does with the branch, or fail if removing the worktree would lose work."""

    spec: WorktreeSpec
    force: bool = False
    keep_branch: bool = False
    """Unmerged work is no obstacle, as long as the branch has all of it."""


class FinishWorktree(Request[None]):
    """Save a sub-agent's work for the last time, and remove its worktree."""

    session: str
    agent: str


class RemoveWorktrees(Request[None]):
    """Remove the worktrees of a session that has been deleted."""

    session: str


# To a session


class OpenWorktree(Request[Worktree | None]):
    """`PrepareWorktree`, if the session is to have one."""


class SaveJob(Request[str]):
    """`SaveWorktree`, if the session has one. The answer says why the branch lacks the work, if it does."""


class DiffJob(Request[str]):
    """Return all that the job has changed, as a patch."""

    binary: bool
    """Include the contents of binary files, where they are known."""


class FollowProject(Request[None]):
    """If the project of a job with a worktree is gone, and `near` is in its repository, take that for the project."""

    near: str


class MergeJob(Request[str]):
    """Merge the job's work, and return a report."""

    id: str
    near: str
    """The client's directory. If it is in a checkout of the job's repository, the work goes there."""
    hand_back: bool
    """On a conflict, prompt the job to resolve it."""


class ReleaseJob(Request[None]):
    """From the catalog, before it deletes the session: `ReleaseWorktree`."""

    force: bool
