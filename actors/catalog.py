"""The catalog actor, which creates, names, lists and deletes sessions, and lists them as jobs.

It holds every session's info in memory, so that finding or listing sessions wakes none of them. The disk has
the last word: a session whose directory someone deletes leaves the index, and one that is put back returns to it.
"""

import asyncio
import contextlib
import logging
import os
import shlex
import shutil
import time

from actors import hosts, names
from actors.jobs.index import JobIndex
from actors.journal import file as journal_file
from actors.session import store
from actors.session.callers import earlier_keys_name
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import SUPERVISOR, TOOLHOST, agent_address, session_address
from protocol.messages.agent import SessionChanged
from protocol.messages.jobs import Job, JobChanged, ListJobs
from protocol.messages.session import (
    Broadcast,
    ClaimAgent,
    FindSession,
    KillSession,
    ListSessions,
    NewSession,
    Pause,
    RenameSession,
    SessionInfo,
    SessionInfoChanged,
    SetSessionName,
)
from protocol.messages.supervisor import ListActors, StopActors, StoreEnvironment
from protocol.messages.toolhost import ForgetSession
from protocol.messages.undo import DropSnapshots
from protocol.messages.worktrees import ReleaseJob, RemoveWorktrees
from protocol.system import disk, linux, paths, worktrees
from protocol.text import truncate_line

log = logging.getLogger(__name__)

REMOVED_SUFFIX = ".removed"
"""Marks the directory of a session that has been killed, until it is deleted."""
ABANDONED_SECONDS = 60
"""An ephemeral session that has been idle this long is removed."""


class SessionCatalog:
    """The index of all stored sessions. It keeps their names, and their agents' ids, unique."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._sessions: dict[str, SessionInfo] = {}
        self._id_by_name: dict[str, str] = {}
        self._session_by_agent: dict[str, str] = {}
        self._vanished: dict[str, str] = {}
        """By name, the ids of the sessions that were deleted from outside, until someone asks for that name again."""
        self._naming_lock = asyncio.Lock()
        self.jobs = JobIndex(bus, self._sessions)

    async def load(self) -> None:
        """Index the stored sessions, and finish the removals and resume the work that were interrupted."""
        entries = _list_entries()
        for entry in entries:
            if entry.endswith(REMOVED_SUFFIX):
                removed = store.read_info(entry, journals={})
                self._bus.spawn(
                    self._finish_removal(entry.removesuffix(REMOVED_SUFFIX), removed.remote if removed else "")
                )
        sessions = self._index_stored(entries)

        # This precedes all requests. Otherwise a client could wake an agent whose session is about to be paused.
        for info in sessions:
            if info.paused:
                continue
            agent_ids = store.unfinished_agents(info.id)
            if agent_ids or store.has_running_goal(info.id):
                await self._resume(info, agent_ids)
        self._bus.spawn(self._announce_jobs_after_crash())

    @handles
    async def find_session(self, request: FindSession) -> SessionInfo:
        """Return the session with a name or an id, or raise NotFound."""
        session_id = self._id_by_name.get(request.name_or_id, request.name_or_id)
        if session_id not in self._sessions or not os.path.isdir(store.directory(session_id)):
            self._follow_disk()
        return self._find(request.name_or_id)

    @handles
    async def list_sessions(self, request: ListSessions) -> list[SessionInfo]:
        """Return the info of every session."""
        self._follow_disk()
        return list(self._sessions.values())

    @handles
    async def list_jobs(self, request: ListJobs) -> list[Job]:
        """Return the job of every session."""
        self._follow_disk()
        return await self.jobs.list_jobs()

    @handles
    async def session_changed(self, message: SessionInfoChanged) -> None:
        """Take a session's new info from its actor, unless the session has been killed."""
        info = message.info
        if old := self._sessions.get(info.id):
            info.used = max(info.used, old.used)
            self._index(info)
            if (info.paused, info.waits) != (old.paused, old.waits):
                await self.jobs.job_changed(JobChanged(info.id))

    @handles
    async def new_session(self, request: NewSession) -> None:
        """Store a new session. A repeated request does nothing."""
        info = request.info
        async with self._naming_lock:
            if info.id in self._sessions:
                return
            names.check_id(info.id)
            if old_id := self._vanished.pop(info.name, None):
                raise OllieError(
                    f"the session {info.name} is gone, since {store.directory(old_id)} was deleted or moved; "
                    "put that back, or try again to start a new conversation of that name"
                )
            if len(self._sessions) >= self._bus.limits.sessions:
                raise OllieError(
                    f"too many sessions ({len(self._sessions)}); delete some with `ollie sessions --prune AGE`, "
                    "or raise `sessions` in ollie.conf"
                )

            if not info.name and request.name_from is not None:
                info.name = names.derive_name(request.name_from, self._id_by_name)
            info.name = info.name or names.default_name(info.id, self._id_by_name)
            names.check_name(info.name, self._id_by_name, info.id)
            if not info.remote:
                info.cwd = paths.resolve_cwd(info.cwd)
                info.directory_id = linux.directory_id(info.cwd)
            info.used = time.time()
            store.create(info)
            self._index(info)
        self._bus.publish(f"session.{info.id}.new", info.name)

    @handles
    async def claim_agent(self, request: ClaimAgent) -> None:
        """Reserve an agent's id for a session, unless another session has it."""
        holder = self._sessions.get(self._session_by_agent.get(request.agent, ""))
        if holder and holder.id != request.session:
            raise OllieError(f"file already exists: that id belongs to the session {holder.name}; choose a new one")
        self._session_by_agent[request.agent] = request.session

    @handles
    async def rename_session(self, request: RenameSession) -> None:
        """Check that a name is free, and have the session store it. The session reports the change back."""
        async with self._naming_lock:
            old_name = self._find(request.id).name
            if request.name != old_name:
                names.check_name(request.name, self._id_by_name, request.id)
                await self._bus.ask(session_address(request.id), SetSessionName(request.name))
                self._bus.publish(f"session.{request.id}.rename", old_name, request.name)

    @handles
    async def kill_session(self, request: KillSession) -> None:
        """Delete a session with all its agents."""
        info = self._sessions.get(request.id)
        if not info:
            return
        store.check_formats(info.id)
        if (request.only_if_idle or info.worktree) and not request.force and store.has_work(info.id):
            name = shlex.quote(info.name)
            raise OllieError(f"{name} is still at work; wait for it, or discard it with `ollie drop --force {name}`")
        if info.worktree:
            await self._bus.ask(session_address(info.id), ReleaseJob(request.force))
            info = self._sessions.get(request.id)  # It may have been renamed or deleted meanwhile.
            if not info:
                return

        directory = store.directory(info.id)
        try:
            # The rename commits the removal. If this process dies after it, the next `load` does the rest.
            with contextlib.suppress(FileNotFoundError):
                os.rename(directory, directory + REMOVED_SUFFIX)
                disk.fsync(os.path.dirname(directory))
        except OSError as error:
            raise disk.DiskError(directory, error) from None

        del self._sessions[info.id]
        del self._id_by_name[info.name]
        await self._bus.shielded(self._finish_removal(info.id, info.remote))

    def _find(self, name_or_id: str) -> SessionInfo:
        session_id = self._id_by_name.get(name_or_id, name_or_id)
        if info := self._sessions.get(session_id):
            return info
        raise NotFound(f"file not found: no session {truncate_line(name_or_id, 60)!r}; `ollie sessions` lists them")

    def _follow_disk(self) -> None:
        """Drop the sessions whose directories have vanished, and index those that have appeared."""
        try:
            entries = _list_entries()
        except OSError:
            return  # That says nothing of what is there.
        for session_id in self._sessions.keys() - entries:
            info = self._sessions.pop(session_id)
            del self._id_by_name[info.name]
            self._vanished[info.name] = session_id
            log.warning("the session %s is gone: %s was deleted or moved", info.name, store.directory(session_id))
            # Its snapshots are left to expire, since the directory may come back.
            self._bus.spawn(self._end_vanished(info))
        self._index_stored(entries - self._sessions.keys())

    def _index_stored(self, entries: set[str]) -> list[SessionInfo]:
        """Index the sessions among some entries of the sessions' directory, and return them."""
        sessions = []
        for entry in filter(names.ID_PATTERN.fullmatch, entries):
            journals = store.list_journals(entry)
            if info := store.read_info(entry, journals):
                sessions.append(info)
                self._session_by_agent |= dict.fromkeys(journals, entry)
        for info in sorted(sessions, key=lambda info: info.used):
            self._index(info)
            self._vanished.pop(info.name, None)
        return sessions

    def _index(self, info: SessionInfo) -> None:
        """Add a session to the index, or replace its entry."""
        old = self._sessions.get(info.id)
        if old:
            del self._id_by_name[old.name]
        if info.name in self._id_by_name:  # Its directory was copied in from elsewhere.
            info.name = info.id
        self._sessions[info.id] = info
        self._id_by_name[info.name] = info.id
        if info.ephemeral and not old:
            self._bus.spawn(self._remove_when_abandoned(info.id))

    async def _resume(self, info: SessionInfo, agent_ids: list[str]) -> None:
        """Wake a session whose work was interrupted, so that it goes on with no client. Pause it if it is too old."""
        # A turn in an outage was meant to go on unasked until its deadline.
        last_due = max([info.used, *(wait.deadline or 0 for wait in info.waits.values())])
        is_stale = time.time() - last_due > self._bus.limits.resume_minutes * 60
        try:
            # If any of its agents is running, it was only the catalog that restarted.
            if (
                is_stale
                and store.has_work(info.id)
                and not await self._bus.ask(SUPERVISOR, ListActors(f"agent/{info.id}/"))
            ):
                await self._bus.ask(session_address(info.id), Pause(paused=True))
                return
        except OllieError as error:
            log.warning("cannot resume session %s: %s", info.name, error)
            return

        self._bus.tell(session_address(info.id), Broadcast("wake"))  # It resumes its goal, if it has one.
        for agent_id in agent_ids:
            self._bus.tell(agent_address(info.id, agent_id), SessionChanged())

    async def _announce_jobs_after_crash(self) -> None:
        """Publish the state of each job that is awake, since the last process may have died with news of it."""
        if await self._bus.was_restarted():
            awake = await self._bus.ask(SUPERVISOR, ListActors("session/"))
            awake += await self._bus.ask(SUPERVISOR, ListActors("agent/"))
            for session_id in {actor.address.split("/")[1] for actor in awake}:
                await self.jobs.job_changed(JobChanged(session_id))

    async def _finish_removal(self, session_id: str, remote: str = "") -> None:
        """End the actors and the tools of a session whose directory has been renamed, and delete that directory."""
        directory = store.directory(session_id) + REMOVED_SUFFIX
        agent_ids = list(journal_file.list_journals(directory))
        await self._end_processes(session_id, agent_ids, remote)
        if worktrees.list_directories(session_id):
            await hosts.notify(self._bus, "", RemoveWorktrees(session_id))
            await self._bus.ask(TOOLHOST, ForgetSession(session_id))  # That has run programs for the session again.
        await hosts.notify(self._bus, remote, DropSnapshots(agent_ids))
        shutil.rmtree(directory, ignore_errors=True)
        self._announce_removal(session_id, agent_ids)

    async def _end_vanished(self, info: SessionInfo) -> None:
        """End the actors and the tools of a session whose directory was deleted from outside."""
        running = await self._bus.ask(SUPERVISOR, ListActors(f"agent/{info.id}/"))
        agent_ids = [actor.address.rpartition("/")[2] for actor in running]
        await self._end_processes(info.id, agent_ids, info.remote)
        self._announce_removal(info.id, agent_ids)

    async def _end_processes(self, session_id: str, agent_ids: list[str], remote: str) -> None:
        agent_addresses = [agent_address(session_id, agent_id) for agent_id in agent_ids]
        await self._bus.ask(SUPERVISOR, StopActors([session_address(session_id), *agent_addresses]))
        for name in (session_id, earlier_keys_name(session_id)):
            self._bus.tell(SUPERVISOR, StoreEnvironment(name, environment=None))
        await hosts.notify(self._bus, remote, ForgetSession(session_id))

    def _announce_removal(self, session_id: str, agent_ids: list[str]) -> None:
        for agent_id in agent_ids:
            self._session_by_agent.pop(agent_id, None)
            self._bus.publish(f"session.{session_id}.agent.{agent_id}.kill")
        self.jobs.forget(session_id)
        self._bus.publish(f"session.{session_id}.kill")

    async def _remove_when_abandoned(self, session_id: str) -> None:
        """Remove an idle ephemeral session. `ollie run --ephemeral` does that itself, unless it is killed first."""
        while session_id in self._sessions:
            await asyncio.sleep(ABANDONED_SECONDS)
            info = store.read_info(session_id, store.list_journals(session_id))
            if info and time.time() - info.used > ABANDONED_SECONDS and not store.unfinished_agents(session_id):
                try:
                    await self.kill_session(KillSession(session_id))
                except OllieError as error:
                    log.warning("cannot remove the abandoned session %s: %s", info.name, error)


def _list_entries() -> set[str]:
    """Return the names in the sessions' directory."""
    try:
        return set(os.listdir(paths.data("sessions")))
    except (FileNotFoundError, NotADirectoryError):
        return set()


async def main(bus: Bus) -> None:
    """Run the catalog actor."""
    catalog = SessionCatalog(bus)
    await catalog.load()
    await bus.serve(catalog, catalog.jobs)
