"""The rows of the `jobs` table. Reading them wakes no session and no agent."""

from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef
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
    return [JobRow(row) for row in parse_rows(tree.read("jobs"))]


def read_job(tree: NinePClient, session: AgentRef) -> JobRow:
    """Return the job of a session, or raise NotFound."""
    (row,) = parse_rows(tree.read(f"{session.session_ref.path}job"))
    return JobRow(row)
