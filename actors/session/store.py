"""A session's directory on disk, which holds `session.json` and a journal for each agent.

The catalog creates `session.json`, and reads it to list sessions. After that only the session's actor writes it.
"""

import contextlib
import logging
import os
from typing import Any

import msgspec
from msgspec.structs import replace

from actors.journal import file as journal_file
from protocol.bus import Bus
from protocol.errors import NotFound, OllieError
from protocol.messages import CATALOG
from protocol.messages.agent import Binding, Wait
from protocol.messages.jobs import JobChanged
from protocol.messages.session import AgentInfo, Goal, SessionInfo, SessionInfoChanged
from protocol.messages.worktrees import Worktree
from protocol.system import disk, paths, reserve, worktrees

log = logging.getLogger(__name__)

FORMAT = 2
"""Only a session with a worktree is stored in format 2. An older Ollie would have it work in the project itself."""
SESSION_FILE = "session.json"


class PeerLink(msgspec.Struct):
    """Two agents that may send each other prompts."""

    agent_ids: list[str] = msgspec.field(name="ends")
    """Sorted, so that a pair has one spelling."""
    messages: int = 0
    """How many they have exchanged since the owner last prompted either."""


class StoredSession(msgspec.Struct, kw_only=True):
    """The contents of `session.json`."""

    format: int = 1
    info: SessionInfo = msgspec.field(name="card")
    agents: list[AgentInfo] = []
    links: list[PeerLink] = []
    goal: Goal = msgspec.field(default_factory=Goal)
    plan: str = ""
    policy: str = ""
    last_notice: str = ""
    """A digest of the last desktop notification about its job."""
    caller_variables: dict[str, str] | None = msgspec.field(name="handed", default=None)
    """The last caller's variables for tools, without secrets. None if no caller has given its environment."""
    overrides: dict[str, str] = msgspec.field(name="changed", default_factory=dict)
    """The variables that the owner wrote to `env`."""
    binding: Binding | None = None
    """The last caller's backend, addresses and fingerprints of keys."""
    salt: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    """That of all its fingerprints, so that equal environments have equal bindings."""


class _SessionSummary(msgspec.Struct):
    """The fields of `session.json` that the catalog decodes."""

    info: SessionInfo = msgspec.field(name="card")
    goal: Goal = msgspec.field(default_factory=Goal)


class SessionStore:
    """One session's state in memory, which all parts of its actor share. Changes are written through to disk."""

    def __init__(self, bus: Bus, session_id: str) -> None:
        self._bus = bus
        self.id = session_id
        self.stored = _load(session_id)
        self.lost_agents = self.follow_journals()
        """The agents that `session.json` named and that had no journal. A crash may have cut their removal short."""
        self.environment: dict[str, str] = {}
        """The whole environment. It holds keys, so it is never written."""

    @property
    def info(self) -> SessionInfo:
        """The part of the state that the catalog lists."""
        return self.stored.info

    @property
    def has_caller(self) -> bool:
        """Whether a front end such as `ollie run` has ever given this session its environment."""
        return self.stored.caller_variables is not None

    def update(self, **fields: Any) -> None:
        """Change fields of `stored`. The disk comes first, so a failed write leaves memory as it was."""
        updated = replace(self.stored, **fields)
        if updated != self.stored:
            _save(updated)
            self.stored = updated

    def follow_journals(self) -> list[AgentInfo]:
        """Make the list of agents agree with the journals on disk, and return the agents that have left it.

        The journals decide which agents exist. `session.json` only names them, so damage to it loses no conversation.
        """
        _check_exists(self.id)
        journals = list_journals(self.id)
        agents = self.stored.agents
        named = {agent.id for agent in agents}
        unnamed = [AgentInfo(agent_id, name=agent_id[:8]) for agent_id in journals if agent_id not in named]
        unlisted = [agent for agent in agents if agent.id not in journals]
        # A listing is also empty when it fails, as it does with no descriptor to spare.
        lost = [agent for agent in unlisted if not os.path.exists(journal_file.path(self.id, agent.id))]
        self.stored.agents = [agent for agent in agents if agent not in lost] + unnamed
        for agent in lost:
            self.info.waits.pop(agent.id, None)
        return lost

    def save_if_possible(self) -> None:
        """Write changes that were made in memory, unless the disk fails."""
        with contextlib.suppress(disk.DiskError):
            _save(self.stored)

    def update_info(self, **fields: Any) -> None:
        """Change fields of `info`, and tell the catalog."""
        self.update(info=replace(self.info, **fields))
        self._bus.tell(CATALOG, SessionInfoChanged(self.info))

    def set_wait(self, agent_id: str, wait: Wait | None) -> None:
        """Change what an agent waits for, and tell the catalog. The catalog learns it even if the disk fails."""
        if self.info.waits.get(agent_id) == wait:
            return
        waits = {other_id: other for other_id, other in self.info.waits.items() if other_id != agent_id}
        self.info.waits = waits | {agent_id: wait} if wait else waits
        self._bus.tell(CATALOG, SessionInfoChanged(self.info))
        self.save_if_possible()

    def announce_job(self) -> None:
        """Have the catalog look at the session's files, since the state of its job may have changed."""
        self._bus.tell(CATALOG, JobChanged(self.id))

    def publish(self, topic: str, *fields: str) -> None:
        """Publish the event `session.ID.TOPIC`."""
        self._bus.publish(f"session.{self.id}.{topic}", *fields)


def directory(session_id: str) -> str:
    """Return the path of a session's directory."""
    return paths.data("sessions", session_id)


def list_journals(session_id: str) -> dict[str, str]:
    """Return the path of each agent's journal, by the agent's id."""
    return journal_file.list_journals(directory(session_id))


def create(info: SessionInfo) -> None:
    """Make a new session's directory and its `session.json`."""
    path = directory(info.id)
    try:
        reserve.retry_when_full(lambda: paths.make_private_dir(path), paths.data("sessions"))
        disk.fsync(os.path.dirname(path))
    except OSError as error:
        raise disk.DiskError(path, error) from None
    try:
        _save(StoredSession(info=info))
    except disk.DiskError:
        with contextlib.suppress(OSError):
            os.rmdir(path)
        raise


def read_info(session_id: str, journals: dict[str, str]) -> SessionInfo | None:
    """Return a session's info, or None if nothing was ever stored for it. `journals` is from `list_journals`.

    If `session.json` is damaged, the info is made up from the id and the journals.
    """
    data = _read_file(session_id)
    try:
        info = msgspec.json.decode(data, type=_SessionSummary).info
    except journal_file.DECODE_ERRORS:
        if not data and not journals:
            return None
        log.warning("%s cannot be read; the session is listed as %s", _file_path(session_id), session_id[:8])
        info = SessionInfo(id=session_id, name=session_id[:8], cwd=_cwd_from_journals(journals))
        if origin := worktrees.read_origin(worktrees.directory(session_id)):
            info.cwd = origin.spec.cwd
            info.worktree = Worktree(branch=origin.spec.branch)

    info.id = session_id
    info.waits = {agent_id: wait for agent_id, wait in info.waits.items() if agent_id in journals}
    with contextlib.suppress(OSError):
        info.used = max(map(os.path.getmtime, journals.values()), default=info.used)
    return info


def has_running_goal(session_id: str) -> bool:
    """Return whether the stored goal's status is `running`."""
    try:
        summary = msgspec.json.decode(_read_file(session_id), type=_SessionSummary)
    except journal_file.DECODE_ERRORS:
        return False
    return summary.goal.status == "running"


def read_goal(path: str) -> Goal:
    """Return the goal in a `session.json`, or an empty one if that is damaged. This may raise OSError."""
    with open(path, "rb") as file:
        data = file.read()
    journal_file.check_format(path, data, FORMAT)
    try:
        return msgspec.json.decode(data, type=_SessionSummary).goal
    except journal_file.DECODE_ERRORS:
        return Goal()


def unfinished_agents(session_id: str) -> list[str]:
    """Return the ids of the agents whose journals show work still to do."""
    return [agent_id for agent_id, path in list_journals(session_id).items() if not journal_file.is_idle(path)]


def has_work(session_id: str) -> bool:
    """Return whether a session has more to do than to watch the background processes of finished conversations."""
    return has_running_goal(session_id) or not all(map(journal_file.is_finished, list_journals(session_id).values()))


def check_formats(session_id: str) -> None:
    """Raise an error if `session.json` or any journal was written by a newer Ollie."""
    _check_file_format(session_id)
    for path in list_journals(session_id).values():
        journal_file.check_file_format(path)


def remove_journal(session_id: str, agent_id: str) -> None:
    """Delete an agent's journal, if it is there, and sync the directory."""
    path = journal_file.path(session_id, agent_id)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        disk.fsync(directory(session_id))
    except OSError as error:
        raise OllieError(f"cannot remove {path}: {error.strerror}; make that disk writable") from None


def _load(session_id: str) -> StoredSession:
    """Read `session.json`, or make up its contents if it is damaged."""
    _check_exists(session_id)
    _check_file_format(session_id)
    journal_file.discard_drafts(directory(session_id))  # The request that made a draft will be sent again.

    try:
        stored = msgspec.json.decode(_read_file(session_id), type=StoredSession)
    except journal_file.DECODE_ERRORS:
        info = read_info(session_id, list_journals(session_id))
        stored = StoredSession(info=info or SessionInfo(id=session_id, name=session_id[:8]))
        _back_up_damaged_file(session_id)
    stored.info.id = session_id
    return stored


def _check_exists(session_id: str) -> None:
    if not os.path.isdir(directory(session_id)):
        raise NotFound("file not found: the session has been removed")


def _save(stored: StoredSession) -> None:
    disk.write_atomic(
        _file_path(stored.info.id), msgspec.json.encode(replace(stored, format=2 if stored.info.worktree else 1))
    )


def _file_path(session_id: str) -> str:
    return os.path.join(directory(session_id), SESSION_FILE)


def _read_file(session_id: str) -> bytes:
    """Return the bytes of `session.json`, or none if it cannot be read."""
    try:
        with open(_file_path(session_id), "rb") as file:
            return file.read()
    except OSError:
        return b""


def _check_file_format(session_id: str) -> None:
    journal_file.check_format(_file_path(session_id), _read_file(session_id), FORMAT)


def _back_up_damaged_file(session_id: str) -> None:
    """Give `session.json` a second name, since the next change replaces it."""
    path = _file_path(session_id)
    with contextlib.suppress(OSError):
        backup = f"{path}.damaged-{os.stat(path).st_mtime_ns}"
        os.link(path, backup)
        log.warning("%s is damaged; its bytes are kept in %s", path, backup)


def _cwd_from_journals(journals: dict[str, str]) -> str:
    for path in journals.values():
        if cwd := journal_file.read_initial_cwd(path):
            return cwd
    return ""
