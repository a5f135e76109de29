"""Finds or makes the session and the agent that a front end will talk to, and prompts it."""

import json
import os

from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.client.rows import AgentRef, SessionRow, environment, stored
from gateway9p.codec import ORDWR
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.text import MAX_PROMPT_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def new_id() -> str:
    """A UUIDv4. The client picks ids, so that a request can be sent again after a crash."""
    x = os.urandom(16).hex()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-{'89ab'[int(x[16], 16) & 3]}{x[17:20]}-{x[20:]}"


def request(**pairs: str | None) -> str:
    """One line of key=value words."""
    for key, value in pairs.items():
        if value and "\n" in value:
            raise ConfigError(f"the {key} has a line break in it, which Ollie cannot use")
    quoted = {key: value.replace("'", "'\\''") for key, value in pairs.items() if value is not None}
    return " ".join(f"{key}='{value}'" for key, value in quoted.items())


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ConfigError("the current directory no longer exists; change to one that does") from None


def check_size(prompt: str) -> None:
    if len(prompt.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise ConfigError(f"the prompt is over {MAX_PROMPT_BYTES >> 20} MiB; put it in a file, and name that")


class Turn:
    """A prompt. Sent again after a lost connection, it is still the same turn."""

    def __init__(self, prompt: str, **options: object) -> None:
        self.id, self.sent = new_id(), False
        self._request = f"{json.dumps({'id': self.id, 'env': environment(), **options})}\n{prompt}"

    def queue(self, tree: NinePClient, at: AgentRef) -> None:
        """Return when it is on disk."""
        tree.write(f"{at.path}turn", self._request)

    def run(self, tree: NinePClient, at: AgentRef, show: "Callable[[dict[str, Any]], object]") -> "dict[str, Any]":
        """Show its blocks from the first, and return its outcome."""
        file = tree.open(f"{at.path}turn", ORDWR)
        file.write(self._request.encode())
        self.sent = True
        for line in file.lines():
            item: dict[str, Any] = json.loads(line)
            if "role" not in item:
                return item
            show(item)
        raise Disconnected("the turn's stream ended early")


class Conversation:
    """`name` is SESSION or SESSION/AGENT. With no name and without `latest`, it is a new one."""

    def __init__(
        self,
        name: str = "",
        *,
        latest: bool = False,
        ephemeral: bool = False,
        remote: str = "",
        settings: dict[str, str] | None = None,
        cwd: str = "",
    ) -> None:
        self._name, _, self._member = name.partition("/")
        self._latest, self._ephemeral, self._settings = latest, ephemeral, dict(settings or {})
        self._remote, self._cwd = remote, cwd or current_directory()
        self._own = AgentRef(new_id(), new_id())
        self.at = AgentRef()
        self.was_paused = False

    @property
    def ours(self) -> bool:
        """Whether this front end made the session."""
        return self.at.session == self._own.session

    def open(self, tree: NinePClient, with_agent: bool = True) -> AgentRef:
        """Safe to call again after a lost connection."""
        if not self.at.session:
            self.at = AgentRef(self._existing(tree) or self._create(tree))
        if with_agent and not self.at.agent:
            self.at = self._agent(tree)
        return self.at

    def stored_here(self, tree: NinePClient) -> list[SessionRow]:
        """The sessions that can be continued from this place, newest first."""
        return [session for session in stored(tree) if self._is_here(session) and not session.ephemeral]

    def discard(self, tree: NinePClient) -> None:
        if self.ours:
            self.at.whole.remove(tree)

    def discard_if_unused(self, tree: NinePClient) -> bool:
        """Delete a session that this front end made and nobody has prompted. Says whether it did."""
        if not self.ours:
            return False
        stats = (member.at.pairs(tree, "stats") for member in self.at.members(tree))
        if unused := all(each["turns"] == each["queued"] == "0" for each in stats):
            self.discard(tree)
        return unused

    def _existing(self, tree: NinePClient) -> str | None:
        if self._name:
            found = next((each for each in stored(tree) if self._name in (each.id, each.name)), None)
        elif self._latest:
            # One with no prompt yet, such as an editor's empty thread, is not what was meant.
            if not (found := min(self.stored_here(tree), key=lambda each: not each.title, default=None)):
                where = self._remote or self._cwd
                raise ConfigError(f"there is no conversation in {where} to continue; leave out --continue")
        else:
            return None
        if not found:
            return None
        if not self._is_here(found) and found.cwd and not (found.remote and not self._remote):
            where = f"{found.remote}:{found.cwd}" if found.remote else found.cwd
            raise ConfigError(f"the session {found.name} belongs to {where}; run there, or choose another name")
        self.was_paused = found.paused
        return found.id

    def _is_here(self, session: SessionRow) -> bool:
        remote, cwd = session.remote, session.cwd
        if not remote or not self._remote.startswith(f"{remote}:"):
            return (remote, cwd) == (self._remote, self._cwd)
        wanted = os.path.normpath(self._remote.removeprefix(f"{remote}:"))
        # Only the remote host knows its home, so a path from there is matched by its end.
        return cwd == wanted if wanted.startswith("/") else cwd.endswith("/" + wanted.removeprefix("~/"))

    def _create(self, tree: NinePClient) -> str:
        if self._member:
            raise ConfigError(f"there is no session {self._name}, and a new one's name cannot hold a /")
        wanted = request(id=self._own.session, name=self._name or None, cwd=self._cwd, ephemeral=str(self._ephemeral))
        if self._remote:
            ssh = {name: os.environ.get(name) for name in ("OLLIE_SSH", "SSH_AUTH_SOCK")}
            wanted += " " + request(remote=self._remote, **ssh)
        try:
            return tree.rdwr("session/new", wanted).strip()
        except OllieError:
            if raced := self._existing(tree):  # Another run took the same name just now.
                return raced
            raise

    def _agent(self, tree: NinePClient) -> AgentRef:
        if not (found := None if self.ours else self._meant(tree)):
            own = AgentRef(self.at.session, self._own.agent)
            tree.rdwr(f"{self.at.path}agent/new", request(id=own.agent, **self._settings))
            found = (self._meant(tree) if self._name else None) or own
            if found.agent == own.agent:
                return own
            own.remove(tree)  # Another run with the same name was quicker.
        if self._settings:
            tree.write(f"{found.path}cfg", request(**self._settings))
        return found

    def _meant(self, tree: NinePClient) -> AgentRef | None:
        if self._member:
            members = self.at.members(tree)
            if named := [each.at for each in members if self._member in (each.at.agent, each.name)]:
                return named[0]
            known = [each.name for each in members]
            raise ConfigError(f"that session has no agent {self._member}; {did_you_mean(self._member, known)}")
        agents = [each.at for each in self.at.agents(tree)]
        if self._latest and agents[1:] and not self.at.value(tree, "goal"):  # A team is led by its eldest.
            return max(reversed(agents), key=lambda at: _last_spoke(tree, at))  # A new fork wins the tie.
        return agents[0] if agents else None


def _last_spoke(tree: NinePClient, at: AgentRef) -> float:
    if at.pairs(tree, "stats")["turns"] == "0":
        return 0
    with tree.open(f"{at.path}chat.raw", ORDWR) as stream:
        stream.write(b"last=1")
        return next((float(json.loads(line)["time"]) for line in stream.lines()), 0)
