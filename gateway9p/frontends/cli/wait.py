"""`ollie wait`: waits for jobs to end, and prints their answers."""

import sys
from argparse import ArgumentParser

from gateway9p.client import connect
from gateway9p.client.jobs import JobRow, open_job_events, read_job
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.refs import AgentRef, list_sessions
from gateway9p.frontends import console
from gateway9p.frontends.job_list.table import format_detail, format_running
from protocol.errors import NotFound
from protocol.text import strip_ansi, truncate_line

_EPILOG = """\
Stdout has the answer of each job that is done, in the order given. The exit status is 0 if all are done, and
otherwise 1. It goes on waiting while a job needs you or is paused, and when the service crashes.

example: ollie wait "$(ollie run -d 'fix the failing test')\""""


def wait(parser: ArgumentParser, argv: list[str]) -> int:
    """Wait for the jobs that the arguments name, and return the exit code."""
    parser.epilog = _EPILOG
    parser.add_argument("session", nargs="+", metavar="NAME", help="a job's name or id")
    names = parser.parse_args(argv).session
    if not all(names):
        parser.error("a name is empty; is a variable unset?")

    with connect.ServiceConnection() as connection:
        waiter = _Waiter(connection.call_retrying(lambda tree: _find_jobs(tree, names)))
        connection.call_retrying(waiter.wait)
    return 0 if waiter.all_done else console.EXIT_FAILED


def _find_jobs(tree: NinePClient, names: list[str]) -> dict[str, str]:
    """Return the jobs' names by their ids, in the order given. Raise NotFound before any is waited for."""
    sessions = list_sessions(tree)
    known = {session.name: session for session in sessions} | {session.id: session for session in sessions}
    for name in names:
        if name not in known:
            raise NotFound(f"there is no job {truncate_line(name, 60)!r}; `ollie jobs` lists them")
    return {known[name].id: known[name].name for name in names}


class _Waiter:
    """Follows some jobs to their ends. It reports each once, however often `wait` is called again."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names
        self._unreported = list(names)
        self._endings: dict[str, tuple[JobRow | None, str]] = {}
        """Each job that has ended, or None if it was deleted, with its answer."""
        self._notices: dict[str, str] = {}
        """What was last said of each job that is held up."""
        self.all_done = True

    def wait(self, tree: NinePClient) -> None:
        """Return when every job has been reported."""
        events = open_job_events(tree).lines()
        changed_ids = list(self._names)
        while True:
            for job_id in changed_ids:
                if job_id in self._names and job_id not in self._endings:
                    self._check(tree, job_id)
            while self._unreported and self._unreported[0] in self._endings:
                self._report(self._unreported.pop(0))
            if not self._unreported:
                return

            event = next(events, None)
            if event is None:
                raise DisconnectedError("the events ended")
            kind, _, rest = event.decode().partition(".")
            changed_ids = [rest.partition(".")[0]] if kind == "session" else list(self._names)

    def _check(self, tree: NinePClient, job_id: str) -> None:
        try:
            job = read_job(tree, AgentRef(job_id))
            answer = tree.read(f"{job.ref.path}answer") if job.state == "done" else ""
        except NotFound:
            self._endings[job_id] = (None, "")
            return
        if job.has_ended:
            self._endings[job_id] = (job, answer)
        elif job.state != "working" and self._notices.get(job_id) != (notice := _describe_holdup(job)):
            self._notices[job_id] = notice
            console.warn(notice)

    def _report(self, job_id: str) -> None:
        job, answer = self._endings[job_id]
        self.all_done &= bool(job and job.state == "done")
        if not job:
            console.warn(f"{self._names[job_id]} was deleted")
        elif job.state != "done":
            console.warn(f"{job.name} {job.state}: {format_detail(job)}")
        elif job.running:
            console.warn(f"{job.name} is done, with {format_running(job)}")
        elif len(self._names) > 1:
            console.warn(f"{job.name} is done")
        print(strip_ansi(answer), end="")
        sys.stdout.flush()


def _describe_holdup(job: JobRow) -> str:
    if job.state == "paused":
        return f"{job.name} is paused; `o {job.name} ctl resume` lets it go on"
    if job.state == "needs-you":
        return f"{job.name} needs you, in `ollie jobs --watch`: {job.detail}"
    return f"{job.name} is {job.detail}"
