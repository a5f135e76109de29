"""The rows of the `jobs` table. Reading them wakes no session and no agent."""

from gateway9p.client.ninep import NinePClient, NinePFile
from gateway9p.client.refs import AgentRef
from gateway9p.codec import ORDWR
from protocol.errors import NotFound, OllieError
from protocol.text import parse_rows

ENDED_STATES = ("done", "failed", "stopped")
"""The states of a job that has no work left. The others are `working`, `waiting`, `needs-you` and `paused`."""


class JobRow:
    """A row of `jobs`. docs/tree.md describes the columns."""

    def __init__(self, row: list[str]) -> None:
        self.id, self.name, self.state, self.detail, self.reason = row[:5]
        self.remote, self.cwd, self.project, self.branch = row[5:9]
        cost, updated, changed, changed_incomplete, running = row[9:14]
        self.cost = float(cost) if cost else None
        self.updated = float(updated)
        self.changed = int(changed)
        self.changed_incomplete = changed_incomplete == "true"
        self.running = int(running)

    @property
    def ref(self) -> AgentRef:
        """The reference to its session."""
        return AgentRef(self.id)

    @property
    def has_ended(self) -> bool:
        """Whether it has no work left."""
        return self.state in ENDED_STATES


def list_jobs(tree: NinePClient) -> list[JobRow]:
    """List every job: those that need the user, then the unfinished, then the rest, each newest first."""
    if not (table := _read_table(tree)):
        _check_supported(tree)
    return [JobRow(row) for row in parse_rows(table)]


def list_job_states(tree: NinePClient) -> dict[str, str]:
    """Return each job's state by its id, or none if the service is still that of a release without jobs."""
    return {row[0]: row[2] for row in parse_rows(_read_table(tree))}


def read_job(tree: NinePClient, session: AgentRef) -> JobRow:
    """Return the job of a session, or raise NotFound."""
    (row,) = parse_rows(tree.read(f"{session.session_ref.path}job"))
    return JobRow(row)


def open_job_events(tree: NinePClient, *more_filters: str) -> NinePFile:
    """Open a stream of the events after which a job may stand otherwise. Open it first, and then read the jobs.

    An event that does not start with `session.ID.` means that others may have been lost.
    """
    _check_supported(tree)
    events = tree.open("event", ORDWR)
    events.write(" ".join(["session.*.job", "session.*.kill", "actor.catalog.restart", *more_filters]).encode())
    return events


def _read_table(tree: NinePClient) -> str:
    try:
        return tree.read("jobs")
    except NotFound:
        return ""


def _check_supported(tree: NinePClient) -> None:
    try:
        tree.stat("jobs")
    except NotFound:
        raise OllieError("the running service is of an earlier release, with no jobs; run `ollie restart`") from None
