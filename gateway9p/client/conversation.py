"""Finding or creating the session and the agent that a front end talks to, and prompting that agent.

A front end does this, and repeats either step after a lost connection (`connect.ServiceConnection` does so):

    conversation = Conversation("work")
    turn = TurnRequest("fix the failing test")
    agent = conversation.open(tree)
    outcome = turn.run(tree, agent, on_block)
"""

import json
import os

from gateway9p.client import moves
from gateway9p.client.ninep import DisconnectedError, NinePClient, NinePFile
from gateway9p.client.refs import AgentRef, SessionRow, caller_environment, list_sessions
from gateway9p.codec import ORDWR
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.text import MAX_PROMPT_BYTES, truncate_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gateway9p.client.follow import BlockDict, OutcomeDict

_SSH_VARIABLES = ("OLLIE_SSH", "SSH_AUTH_SOCK")
"""The caller's variables that the service needs to reach a remote host."""


class TurnRequest:
    """A prompt with an id. Sent again after a lost connection, it is still the same turn, and runs only once.

    `options` are those of the agent's `turn` file (docs/tree.md). This process's environment goes with them.
    """

    def __init__(self, prompt: str, **options: object) -> None:
        self.id = new_id()
        self.sent = False
        """Whether the prompt has been written, so that the service may have it."""
        self.options = {"id": self.id, "env": caller_environment(), **options}
        self._prompt = prompt

    @property
    def _request(self) -> str:
        return f"{json.dumps(self.options)}\n{self._prompt}"

    def queue(self, tree: NinePClient, agent: AgentRef) -> None:
        """Queue the prompt, and return as soon as it is on the service's disk."""
        tree.write(f"{agent.path}turn", self._request)
        self.sent = True

    def run(self, tree: NinePClient, agent: AgentRef, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
        """Queue the prompt, pass each block of its turn to `on_block`, and return the outcome.

        A repeated call starts again from the turn's first block.
        """
        stream = tree.open(f"{agent.path}turn", ORDWR)
        stream.write(self._request.encode())
        self.sent = True
        return follow_turn(stream, on_block)


def follow_turn(stream: NinePFile, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
    """Read the answer of `turn` or `exec`: pass each block to `on_block`, and return the outcome."""
    for line in stream.lines():
        item = json.loads(line)
        if "role" not in item:
            outcome: OutcomeDict = item
            return outcome
        on_block(item)
    raise DisconnectedError("the turn's stream ended early")


class Conversation:
    """The session and the agent that a front end talks to. Nothing is looked up or created until `open`.

    `name` is SESSION or SESSION/AGENT, and a session of that name is created if there is none. `latest` chooses the
    newest session of the directory instead. With neither, the session is new, and is named after the first words of
    `name_from` if that is given. `remote` is HOST or HOST:DIR. `settings` are keys of the agent's `cfg`, and are
    applied to an existing agent too. With `worktree`, a new session
    gets one, and an existing session must have one.
    """

    def __init__(
        self,
        name: str = "",
        *,
        name_from: str = "",
        latest: bool = False,
        ephemeral: bool = False,
        worktree: bool = False,
        remote: str = "",
        settings: dict[str, str] | None = None,
        cwd: str = "",
    ) -> None:
        self._session_name, _, self._agent_name = name.partition("/")
        self._name_from = name_from
        self._latest = latest
        self._ephemeral = ephemeral
        self._worktree = worktree
        self._settings = dict(settings or {})
        self._remote = remote
        self._cwd = cwd or _current_directory()
        self._new_session_id = new_id()
        self._new_agent_id = new_id()
        self.ref = AgentRef()
        """What `open` has found or created so far."""
        self.was_paused = False
        """Whether `open` found an existing session that was paused."""
        self.moved_from = ""
        """The former path of this directory, if `open` had the session follow it here."""

    @property
    def created_session(self) -> bool:
        """Whether this object created the session."""
        return self.ref.session == self._new_session_id

    def open(self, tree: NinePClient, with_agent: bool = True) -> AgentRef:
        """Find or create the session and, if `with_agent`, the agent. This is idempotent."""
        if not self.ref.session:
            self.ref = AgentRef(self._find_session(tree) or self._create_session(tree))
        if with_agent and not self.ref.agent:
            self.ref = self._open_agent(tree)
        return self.ref

    def list_sessions_here(self, tree: NinePClient) -> list[SessionRow]:
        """List the sessions that can be continued from this directory, most recently used first."""
        sessions = [session for session in list_sessions(tree) if not session.ephemeral]
        renamed = self._list_renamed(sessions)
        return [session for session in sessions if self._is_here(session) or session in renamed]

    def discard(self, tree: NinePClient) -> None:
        """Delete the session if this object created it."""
        if self.created_session:
            self.ref.session_ref.remove(tree)

    def discard_if_unused(self, tree: NinePClient) -> bool:
        """Delete the session if this object created it and nobody has prompted it. Return whether it was deleted."""
        if not self.created_session:
            return False
        for agent in self.ref.list_all_agents(tree):
            stats = agent.ref.read_pairs(tree, "stats")
            if stats["turns"] != "0" or stats["queued"] != "0":
                return False
        self.discard(tree)
        return True

    def _find_session(self, tree: NinePClient) -> str | None:
        """Return the id of the existing session to continue, or None if a new one is needed."""
        if self._session_name:
            matches = [session for session in list_sessions(tree) if self._session_name in (session.id, session.name)]
            if not matches:
                return None
            session = matches[0]
        elif self._latest:
            session = self._find_latest_session(tree)
        else:
            return None

        # A remote session can be continued by name from any directory, unless the caller names another remote.
        implies_remote = session.remote and not self._remote
        if not self._is_here(session) and session.cwd and not implies_remote:
            self._follow_move(tree, session)
        if self._worktree and not session.has_worktree:
            raise ConfigError(f"the session {session.name} works in the project itself; leave out --worktree")
        self.was_paused = session.paused
        return session.id

    def _list_renamed(self, sessions: list[SessionRow]) -> list[SessionRow]:
        return [] if self._remote else moves.list_renamed(sessions, self._cwd)

    def _follow_move(self, tree: NinePClient, session: SessionRow) -> None:
        """Bring a session of another path here if that is this same directory, and otherwise raise ConfigError."""
        if session.remote or self._remote:
            location = f"{session.remote}:{session.cwd}" if session.remote else session.cwd
            raise ConfigError(f"the session {session.name} belongs to {location}; run there, or choose another name")

        if self._list_renamed([session]) or os.path.realpath(session.cwd) == self._cwd:
            moves.move(tree, session, self._cwd)
            self.moved_from = session.cwd
            return

        remedy = _describe_move(session.cwd)
        if os.path.isdir(session.cwd):
            raise ConfigError(
                f"the session {session.name} belongs to {session.cwd}; run there, or choose another name. {remedy}"
            )
        raise ConfigError(f"the session {session.name} was in {session.cwd}, which is gone. {remedy}")

    def _find_latest_session(self, tree: NinePClient) -> SessionRow:
        sessions = self.list_sessions_here(tree)
        if not sessions:
            location = self._remote or self._cwd
            stranded = [] if self._remote else moves.list_stranded(list_sessions(tree))
            hint = f". {stranded[0].cwd} had one, and is gone. {_describe_move(stranded[0].cwd)}" if stranded else ""
            raise ConfigError(f"there is no conversation in {location} to continue; leave out --continue{hint}")
        # A session with no prompt yet, such as an editor's empty thread, is not what the user means.
        return next((session for session in sessions if session.title), sessions[0])

    def _is_here(self, session: SessionRow) -> bool:
        """Return whether a session has this conversation's host and directory."""
        host_prefix = f"{session.remote}:"
        if not session.remote or not self._remote.startswith(host_prefix):
            return session.remote == self._remote and session.cwd == self._cwd
        remote_cwd = os.path.normpath(self._remote.removeprefix(host_prefix))
        if remote_cwd.startswith("/"):
            return session.cwd == remote_cwd
        # Only the remote host knows its home directory, so a path relative to that is matched by its end.
        return session.cwd.endswith("/" + remote_cwd.removeprefix("~/"))

    def _create_session(self, tree: NinePClient) -> str:
        if self._agent_name:
            raise ConfigError(f"there is no session {self._session_name}, and a new one's name cannot hold a /")
        line = format_request(
            id=self._new_session_id, name=self._session_name or None, cwd=self._cwd, ephemeral=str(self._ephemeral)
        )
        if self._name_from.strip():
            line += " " + format_request(name_from=truncate_line(self._name_from.lstrip()))
        if self._worktree:
            line += " worktree=true"
        if self._remote:
            ssh_variables = {name: os.environ.get(name) for name in _SSH_VARIABLES}
            line += " " + format_request(remote=self._remote, **ssh_variables)
        try:
            return tree.rdwr("session/new", line).strip()
        except OllieError:
            if session_id := self._find_session(tree):  # Another client took the same name just now.
                return session_id
            raise

    def _open_agent(self, tree: NinePClient) -> AgentRef:
        """Find the session's agent and apply the settings to it, or else create one with those settings."""
        agent = None if self.created_session else self._find_agent(tree)
        if not agent:
            created = AgentRef(self.ref.session, self._new_agent_id)
            tree.rdwr(f"{self.ref.path}agent/new", format_request(id=created.agent, **self._settings))
            # Clients that race for one session name each create an agent. All of them then use the oldest.
            agent = self._find_agent(tree) if self._session_name else None
            if not agent or agent.agent == created.agent:
                return created
            created.remove(tree)
        if self._settings:
            tree.write(f"{agent.path}cfg", format_request(**self._settings))
        return agent

    def _find_agent(self, tree: NinePClient) -> AgentRef | None:
        """Return the agent that was named, or the last one prompted for `latest`, or else the oldest."""
        if self._agent_name:
            rows = self.ref.list_all_agents(tree)
            for row in rows:
                if self._agent_name in (row.ref.agent, row.name):
                    return row.ref
            hint = did_you_mean(self._agent_name, [row.name for row in rows])
            raise ConfigError(f"that session has no agent {self._agent_name}; {hint}")

        agents = [row.ref for row in self.ref.list_top_agents(tree)]
        if self._latest and len(agents) > 1 and not self._is_team(tree):
            # The newest comes first, so that a fresh fork wins the tie with its original.
            return max(reversed(agents), key=lambda agent: _last_block_time(tree, agent))
        return agents[0] if agents else None

    def _is_team(self, tree: NinePClient) -> bool:
        """Return whether the session has a workflow's goal. Its oldest agent then leads it."""
        return bool(self.ref.read_value(tree, "goal")) and not self.ref.read_check(tree)


def new_id() -> str:
    """Return a random UUID (version 4), without the cost of importing `uuid`.

    The client picks ids so that a request can be sent again after a crash, and still create only one thing.
    """
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


def format_request(**pairs: str | None) -> str:
    """Format one line of shell-quoted key=value words, leaving out the values that are None."""
    words = []
    for key, value in pairs.items():
        if value is None:
            continue
        if "\n" in value:
            raise ConfigError(f"the {key} has a line break in it, which Ollie cannot use")
        escaped = value.replace("'", "'\\''")
        words.append(f"{key}='{escaped}'")
    return " ".join(words)


def check_prompt_size(prompt: str) -> None:
    """Raise `ConfigError` if a prompt is larger than the service accepts."""
    if len(prompt.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise ConfigError(f"the prompt is over {MAX_PROMPT_BYTES >> 20} MiB; put it in a file, and name that")


def _describe_move(old_cwd: str) -> str:
    import shlex

    return f"If that project is now here, `ollie sessions --move-from {shlex.quote(old_cwd)}` brings its conversations"


def _current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ConfigError("the current directory no longer exists; change to one that does") from None


def _last_block_time(tree: NinePClient, agent: AgentRef) -> float:
    if agent.read_pairs(tree, "stats")["turns"] == "0":
        return 0  # Its stream would wait for a first block.
    with tree.open(f"{agent.path}chat.raw", ORDWR) as stream:
        stream.write(b"last=1")
        return next((float(json.loads(line)["time"]) for line in stream.lines()), 0)
