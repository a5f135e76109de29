"""`session.json`. The catalog makes it, and from then on only the session's actor writes it."""

import contextlib
import logging
import os
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from actors.journal import file as journal_file
from protocol.bus import Bus
from protocol.config import backends, sandbox
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import CATALOG
from protocol.messages.session import AgentInfo, Goal, SessionInfo, SessionInfoChanged
from protocol.system import disk, paths

log = logging.getLogger(__name__)
FORMAT = 1


class Link(msgspec.Struct):
    ends: list[str]
    messages: int = 0
    """Since the owner last spoke to either."""


class Stored(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    card: SessionInfo
    agents: list[AgentInfo] = []
    links: list[Link] = []
    goal: Goal = msgspec.field(default_factory=Goal)
    plan: str = ""
    policy: str = ""
    handed: dict[str, str] | None = None
    """The last caller's variables for tools, without secrets."""
    changed: dict[str, str] = {}
    """What the owner wrote to `env`."""


class _Head(msgspec.Struct):
    card: SessionInfo
    goal: Goal = msgspec.field(default_factory=Goal)


def directory(session: str) -> str:
    return paths.data("sessions", session)


def _path(session: str) -> str:
    return os.path.join(directory(session), "session.json")


def _bytes(session: str) -> bytes:
    try:
        with open(_path(session), "rb") as file:
            return file.read()
    except OSError:
        return b""


def create(card: SessionInfo) -> None:
    try:
        disk.fsync(os.path.dirname(paths.make_private_dir(directory(card.id))))
    except OSError as error:
        raise disk.DiskError(directory(card.id), error) from None
    try:
        save(Stored(card=card))
    except disk.DiskError:
        with contextlib.suppress(OSError):
            os.rmdir(directory(card.id))
        raise


def save(stored: Stored) -> None:
    disk.write_atomic(_path(stored.card.id), msgspec.json.encode(stored))


def check_format(session: str) -> None:
    journal_file.check_format(_path(session), _bytes(session), FORMAT)


def check_all_formats(session: str) -> None:
    check_format(session)
    for path in journal_file.listing(directory(session)).values():
        journal_file.check_file_format(path)


def card(session: str) -> SessionInfo | None:
    """A session's card, whatever state its file is in. None if nothing was ever stored for it."""
    data, journals = _bytes(session), journal_file.listing(directory(session))
    try:
        found = msgspec.json.decode(data, type=_Head).card
    except journal_file.UNREADABLE:
        if not data and not journals:
            return None
        log.warning("%s cannot be read; the session is listed as %s", _path(session), session[:8])
        cwd = next(filter(None, map(journal_file.first_cwd, journals.values())), "")
        found = SessionInfo(id=session, name=session[:8], cwd=cwd)
    found.id = session
    with contextlib.suppress(OSError):
        found.used = max(map(os.path.getmtime, journals.values()), default=found.used)
    return found


def has_running_goal(session: str) -> bool:
    with contextlib.suppress(*journal_file.UNREADABLE):
        return msgspec.json.decode(_bytes(session), type=_Head).goal.status == "running"
    return False


def unfinished(session: str) -> list[str]:
    """The agents that have work to do."""
    return [agent for agent, path in journal_file.listing(directory(session)).items() if not journal_file.at_rest(path)]


def load(session: str) -> Stored:
    """The journals say which agents exist. This file only names them, so its ruin loses no conversation."""
    if not os.path.isdir(directory(session)):
        raise NotFound("file not found: the session has been removed")
    check_format(session)
    journal_file.discard_drafts(directory(session))  # Whoever asked for one asks again.
    try:
        stored = msgspec.json.decode(_bytes(session), type=Stored)
    except journal_file.UNREADABLE:
        stored = Stored(card=card(session) or SessionInfo(id=session, name=session[:8]))
        with contextlib.suppress(OSError):
            os.link(_path(session), kept := f"{_path(session)}.damaged-{os.stat(_path(session)).st_mtime_ns}")
            log.warning("%s is damaged; its bytes are kept in %s", _path(session), kept)
    stored.card.id = session
    journals, named = journal_file.listing(directory(session)), {member.id for member in stored.agents}
    stored.agents = [member for member in stored.agents if member.id in journals]
    stored.agents += [AgentInfo(agent, agent[:8]) for agent in journals if agent not in named]
    return stored


def remove_journal(session: str, agent: str) -> None:
    path = journal_file.path(session, agent)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        disk.fsync(directory(session))
    except OSError as error:
        raise OllieError(f"cannot remove {path}: {error.strerror}; make that disk writable") from None


# A session's stored state and its environment, which all parts of its actor share.


class Keeper:
    def __init__(self, bus: Bus, id: str) -> None:
        self._bus, self.id = bus, id
        self.stored = load(id)
        self.environment: dict[str, str] = {}
        """In memory only, since it holds keys."""

    @property
    def card(self) -> SessionInfo:
        return self.stored.card

    def change(self, **fields: Any) -> None:
        """Disk first: a refused write leaves memory as it was."""
        stored = replace(self.stored, **fields)
        if stored != self.stored:
            save(stored)
            self.stored = stored

    def change_card(self, **fields: Any) -> None:
        self.change(card=replace(self.card, **fields))
        self._bus.tell(CATALOG, SessionInfoChanged(self.card))

    def publish(self, topic: str, *fields: str) -> None:
        self._bus.publish(f"session.{self.id}.{topic}", *fields)


# Which variables go to the backend, which to tools, and which may touch the disk.


_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(^|://)[^/@\s:]*:[^/@\s]*@")
MAX_BYTES = 128 << 10


def for_tools(environment: dict[str, str], changed: dict[str, str], cwd: str | None = None) -> dict[str, str]:
    keys = backends.key_variables()
    passed = sandbox.tool_environment(environment, cwd) | {name: value for name, value in changed.items() if value}
    return {name: value for name, value in passed.items() if name not in keys and changed.get(name) != ""}


def storable(environment: dict[str, str]) -> dict[str, str]:
    """Enough for work to go on with the caller's PATH after a restart."""
    try:
        passed = for_tools(environment, {})
    except ConfigError:
        return {}  # No tool runs until sandbox.yaml is mended, and the turn says so.
    return {n: value for n, value in passed.items() if not _SECRET_NAME.search(n) and not _LOGIN_IN_URL.search(value)}


def check(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value or len(name + value) >= MAX_BYTES:
            raise OllieError(f"invalid variable {name[:40]!r}: it must be under 128 KiB and hold no NUL")
