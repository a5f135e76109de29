"""The verbs of a session's ctl that show, merge and drop what its job has changed."""

from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import RequestContext
from protocol.errors import OllieError
from protocol.messages import CATALOG
from protocol.messages.session import KillSession
from protocol.messages.worktrees import DiffJob, FollowProject, MergeJob
from protocol.text import truncate_line


async def diff(context: RequestContext, argument: str) -> str | None:
    """Return all that the job has changed, as a patch."""
    return await context.ask(DiffJob(binary=_is_given("binary", argument))) or None


async def merge(context: RequestContext, argument: str) -> str:
    """Merge the job's work into the current branch."""
    request = MergeJob(id=new_request_id(), near=context.cwd, hand_back=_is_given("resolve", argument))
    await context.ask(FollowProject(context.cwd))
    return await context.ask(request)


async def drop(context: RequestContext, argument: str) -> None:
    """Delete the job with its worktree and its branch."""
    force = _is_given("force", argument)
    await context.ask(FollowProject(context.cwd))
    await context.bus.ask(CATALOG, KillSession(context.session, only_if_idle=not force, force=force))


def _is_given(option: str, argument: str) -> bool:
    """Return whether a verb was given its one option. Raise OllieError if it was given anything else."""
    if argument not in ("", option):
        raise OllieError(f"invalid option {truncate_line(argument, 30)!r}; the only one is `{option}`")
    return bool(argument)
