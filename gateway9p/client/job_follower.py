"""Keeps a list of jobs up to date from the service's events, through restarts and without polling."""

import contextlib
from collections.abc import Callable

from gateway9p.client.follow import StreamFollower
from gateway9p.client.jobs import JobRow, list_jobs, open_job_events, read_job
from gateway9p.client.ninep import DisconnectedError, NinePClient
from protocol.errors import NotFound

_BATCH_SECONDS = 0.2
"""Events gather for this long after each update, so that busy jobs cost a few reads a second and no more."""


class JobFollower(StreamFollower):
    """A follower of all jobs."""

    def follow_jobs(self, on_jobs: Callable[[list[JobRow]], object]) -> None:
        """Deliver the list of jobs after each connection and each change, until `close` is called."""

        def read(tree: NinePClient) -> None:
            events = open_job_events(tree, "session.*.rename", "session.*.agent.>")
            jobs = list_jobs(tree)
            on_jobs(jobs)
            for chunk in events.chunks():
                jobs = _update_jobs(tree, jobs, chunk)
                on_jobs(jobs)
                self._closed.wait(_BATCH_SECONDS)
            raise DisconnectedError("the events ended")

        self._read_retrying(read)


def _update_jobs(tree: NinePClient, jobs: list[JobRow], events: bytes) -> list[JobRow]:
    """Return the list after some events. An agent's event changes only its own job, so the others are not read."""
    topics = [line.split(".") for line in events.decode(errors="replace").rstrip("\n").split("\n")]
    if all(topic[0] == "session" and topic[2:3] == ["agent"] for topic in topics):
        changed_ids = {topic[1] for topic in topics}
        with contextlib.suppress(NotFound):
            return [read_job(tree, job.ref) if job.id in changed_ids else job for job in jobs]
    return list_jobs(tree)
