"""Answers the requests about jobs, and publishes an event when a job's state changes."""

import asyncio
import contextlib
import functools
from collections.abc import Mapping

import msgspec

from actors.jobs import state
from actors.jobs.reader import SessionReader
from actors.jobs.state import JobStatus
from actors.journal import file as journal_file
from actors.journal.answer_text import join_replies
from protocol import __version__, json_answer
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import session_address
from protocol.messages.jobs import Job, JobChanged, NotifyOwner, ReadJob, ReadJobAnswer
from protocol.messages.questions import ListQuestions, PendingQuestion
from protocol.messages.session import SessionInfo
from protocol.system import paths

_SAVE_DELAY_SECONDS = 3
_JOBS_PER_YIELD = 100


class _Cache(msgspec.Struct):
    """The file that saves the next catalog from reading every journal. Without it, only time is lost."""

    version: str
    """That of the Ollie that wrote it. Another may fold the same records differently."""
    readers: dict[str, SessionReader]


class JobIndex:
    """The jobs of the catalog's sessions. Each answer is checked against the disk first."""

    def __init__(self, bus: Bus, sessions: Mapping[str, SessionInfo]) -> None:
        self._bus = bus
        self._sessions = sessions
        self._root = paths.data("sessions")
        self._published: dict[str, tuple[str, object]] = {}
        """The state and the cause in each session's last event."""
        self._save_task: asyncio.Task[None] | None = None

    @functools.cached_property
    def _readers(self) -> dict[str, SessionReader]:
        """By the session's id. The cache is loaded at the first use, so that it does not delay the service's start."""
        with contextlib.suppress(OSError, *journal_file.DECODE_ERRORS), open(_cache_path(), "rb") as file:
            cache = msgspec.msgpack.decode(file.read(), type=_Cache)
            if cache.version == __version__:
                return cache.readers
        return {}

    async def list_jobs(self) -> list[Job]:
        """Return every job."""
        jobs = []
        for count, session_id in enumerate(list(self._sessions), start=1):
            with contextlib.suppress(NotFound):
                job, _ = await self._read(session_id)
                jobs.append(job)
            if count % _JOBS_PER_YIELD == 0:
                await asyncio.sleep(0)
        return jobs

    @handles
    async def read_job(self, request: ReadJob) -> Job:
        """Return one job."""
        job, _ = await self._read(request.session)
        return job

    @handles
    async def read_answer(self, request: ReadJobAnswer) -> str:
        """Return a job's last answer, from the journal of the agent that gave it."""
        reader = await self._catch_up(request.session)
        agents = reader.agents
        agent_id = state.find_last_answerer(agents)
        if not agent_id:
            return ""
        path = journal_file.path(request.session, agent_id)
        answer = agents[agent_id].answer
        text = join_replies(journal_file.read_record_at(path, offset) for offset in answer.offsets)
        goal = reader.goal
        fits_schema = goal.check and goal.check.schema and goal.status == "complete" and answer.time <= goal.ended
        return json_answer.extract(text) if fits_schema else text

    @handles
    async def list_questions(self, request: ListQuestions) -> list[PendingQuestion]:
        """Return the questions that wait for the owner. A session that cannot be read has none."""
        session_ids = [request.session] if request.session else list(self._sessions)
        pending = []
        for count, session_id in enumerate(session_ids, start=1):
            with contextlib.suppress(OllieError):
                reader = await self._catch_up(session_id)
                for agent_id, agent in state.select_agents(reader.agents).items():
                    questions = agent.turn.questions.values() if agent.turn else ()
                    pending += [PendingQuestion(session_id, agent_id, question) for question in questions]
            if count % _JOBS_PER_YIELD == 0:
                await asyncio.sleep(0)
        return pending

    @handles
    async def job_changed(self, message: JobChanged) -> None:
        """Publish a job's state, unless the last event has said it."""
        with contextlib.suppress(NotFound):
            job, status = await self._read(message.session)
            news = (status.state, status.cause)
            if status is not state.NOT_STARTED and self._published.get(job.id) != news:
                self._published[job.id] = news
                self._bus.publish(f"session.{job.id}.job", job.state, job.name, job.detail)
                reader = self._readers[job.id]
                if run := state.find_run_to_notify(status, reader.goal, state.select_agents(reader.agents)):
                    self._bus.tell(session_address(job.id), NotifyOwner(run.id, job.state, job.detail))

    def forget(self, session_id: str) -> None:
        """Drop what is known of a session that is gone, also from the cache, which holds words of its conversation."""
        self._published.pop(session_id, None)
        if self._readers.pop(session_id, None):
            self._save_soon()

    async def _read(self, session_id: str) -> tuple[Job, JobStatus]:
        """Return a job as it is on disk now, or raise NotFound."""
        try:
            reader = await self._catch_up(session_id)
        except OllieError as error:
            info = self._find(session_id)
            status = JobStatus("failed", str(error))
            return state.summarize(info, status, agents={}, updated=info.used), status

        info = self._find(session_id)
        agents = state.select_agents(reader.agents)
        status = state.find_status(info, reader.goal, agents)
        return state.summarize(info, status, agents, updated=reader.updated or info.used), status

    async def _catch_up(self, session_id: str) -> SessionReader:
        self._find(session_id)
        if session_id not in self._readers:
            self._readers[session_id] = SessionReader()
        reader = self._readers[session_id]
        if await reader.catch_up(f"{self._root}/{session_id}"):
            self._save_soon()
        return reader

    def _find(self, session_id: str) -> SessionInfo:
        if info := self._sessions.get(session_id):
            return info
        raise NotFound("file not found: the session has been removed")

    def _save_soon(self) -> None:
        if not self._save_task:
            self._save_task = self._bus.spawn(self._save())

    async def _save(self) -> None:
        await asyncio.sleep(_SAVE_DELAY_SECONDS)
        lasting = {session_id for session_id, info in self._sessions.items() if not info.ephemeral}
        readers = {session_id: reader for session_id, reader in self._readers.items() if session_id in lasting}
        self._save_task = None
        # It is written in place and not synced: one that is cut short does not decode, and is made again.
        with contextlib.suppress(OSError):
            paths.make_private_dir(paths.cache())
            with open(_cache_path(), "wb") as file:
                file.write(msgspec.msgpack.encode(_Cache(__version__, readers)))


def _cache_path() -> str:
    return paths.cache("jobs")
