"""The files that say how jobs stand. The catalog answers for them, so they wake no session and no agent."""

from gateway9p.tree.common import ensure_newline
from gateway9p.tree.nodes import RequestContext
from protocol.messages import CATALOG
from protocol.messages.jobs import Job, ListJobs, ReadJob, ReadJobAnswer
from protocol.text import format_row

_RANKS = {"needs-you": 0, "working": 1, "waiting": 1, "paused": 1}
_ENDED_RANK = 2


async def read_all(context: RequestContext) -> str:
    """Return a row for each job: those that need the owner, then the unfinished, then the rest, each newest first."""
    jobs = await context.bus.ask(CATALOG, ListJobs())
    jobs.sort(key=lambda job: (_RANKS.get(job.state, _ENDED_RANK), -job.updated))
    return "".join(map(_format_job, jobs))


async def read_one(context: RequestContext) -> str:
    """Return the session's row of that table."""
    return _format_job(await context.bus.ask(CATALOG, ReadJob(context.session)))


async def read_answer(context: RequestContext) -> str:
    """Return the session's last answer, or nothing if it has given none."""
    answer = await context.bus.ask(CATALOG, ReadJobAnswer(context.session))
    return ensure_newline(answer) if answer else ""


def _format_job(job: Job) -> str:
    return format_row(
        job.id,
        job.name,
        job.state,
        job.detail,
        job.reason,
        job.remote,
        job.cwd,
        job.project,
        job.branch,
        "" if job.cost is None else f"{job.cost:.6f}",
        f"{job.updated:.3f}",
        job.changed,
        job.changed_incomplete,
        job.running,
    )
