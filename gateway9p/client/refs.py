"""References to sessions and agents, and the rows of the tables that list them.

Each row class takes the columns that it knows, since a newer service may send more. They are plain classes because
`ollie run` imports this module, and a named tuple is compiled at every start.
"""

import os

from gateway9p.client.ninep import NinePClient
from protocol.errors import NotFound
from protocol.text import parse_rows, replace_surrogates

# What a user may type to approve a bypass, or to deny it without a reason.
YES_ANSWERS = ("y", "yes")
NO_ANSWERS = ("n", "no")

WORKING_STATES = ("thinking", "calling", "waiting")
"""The states of an agent that is running a turn."""


class SessionRow:
    """A row of `session/idx`. `title` is the start of the first prompt, and is empty until there is one."""

    def __init__(self, row: list[str]) -> None:
        self.id, self.name, paused, _, self.remote, self.cwd, used, self.title, ephemeral = row[:9]
        self.paused = paused == "true"
        self.ephemeral = ephemeral == "true"
        self.last_used = float(used)
        """When the session was last used, in Unix seconds."""
        self.wait_reason, _, self.wait_detail = row[9:12] or ("", "", "")
        """What one of its agents waits for, if any does: `key` or `outage`, and a line for the user."""
        self.has_worktree = row[12:13] == ["true"]
        self.directory_id = row[13] if row[13:] else ""


class AgentRow:
    """A row of a session's `agent/idx`. `parent` is an agent's id, and is empty unless this is a sub-agent."""

    def __init__(self, row: list[str]) -> None:
        session_id, agent_id, self.name, self.parent, _, self.state = row[:6]
        self.ref = AgentRef(session_id, agent_id)
        self.wait_detail = row[8] if row[8:] else ""


class BypassRow:
    """A row of `bypass/pending`: a tool call that waits for approval to run outside the sandbox."""

    def __init__(self, row: list[str]) -> None:
        self.id, self.agent, self.cwd, self.command = row[:4]


class AgentRef:
    """The directory of an agent in the tree. Without an agent it is the session's, and without either it is the root.

    It holds ids, which stay valid across a rename, and no connection, so it also outlasts a restart of the service.
    """

    def __init__(self, session: str = "", agent: str = "") -> None:
        self.session = session
        self.agent = agent
        self.path = f"session/{session}/" if session else ""
        """The prefix of the paths of its files."""
        if agent:
            self.path += f"agent/{agent}/"

    @property
    def session_ref(self) -> "AgentRef":
        """The reference to its session."""
        return AgentRef(self.session)

    def read_value(self, tree: NinePClient, file: str) -> str:
        """Return the text of one of its files, without surrounding white space."""
        return tree.read(self.path + file).strip()

    def read_pairs(self, tree: NinePClient, file: str) -> dict[str, str]:
        """Return one of its key=value files, such as `cfg` or `stats`."""
        return parse_pairs(tree.read(self.path + file))

    def control(self, tree: NinePClient, line: str) -> str:
        """Run a command of its ctl file, and return the answer."""
        return tree.rdwr(f"{self.path}ctl", line + "\n")

    def read_name(self, tree: NinePClient) -> str:
        """Return its current name as a user writes it: SESSION or SESSION/AGENT."""
        session_name = self.session_ref.read_value(tree, "name")
        if not self.agent:
            return session_name
        return f"{session_name}/{self.read_value(tree, 'name')}"

    def read_plan(self, tree: NinePClient) -> str:
        """Return the agent's own plan, or else the session's."""
        return self.read_value(tree, "plan") or self.session_ref.read_value(tree, "plan")

    def read_check(self, tree: NinePClient) -> str:
        """Return the JSON of its session's check, or "" if it has none."""
        try:
            return self.session_ref.read_value(tree, "check")
        except NotFound:  # The service still runs an earlier release.
            return ""

    def list_all_agents(self, tree: NinePClient) -> list[AgentRow]:
        """List all the agents of its session, sub-agents included, oldest first."""
        return [AgentRow(row) for row in parse_rows(tree.read(f"{self.session_ref.path}agent/idx"))]

    def list_top_agents(self, tree: NinePClient) -> list[AgentRow]:
        """List the agents of its session that are not sub-agents, oldest first."""
        return [agent for agent in self.list_all_agents(tree) if not agent.parent]

    def list_bypasses(self, tree: NinePClient) -> list[BypassRow]:
        """List the bypass requests that wait for approval anywhere in its session."""
        return [BypassRow(row) for row in parse_rows(tree.read(f"bypass/pending/{self.session}"))]

    def send_environment(self, tree: NinePClient) -> None:
        """Make its session use this process's environment from now on, for tools and for API keys."""
        import json  # Most verbs of `o` do not need it.

        tree.rdwr(f"{self.session_ref.path}caller", json.dumps(caller_environment()))

    def remove(self, tree: NinePClient) -> bool:
        """Delete the session or the agent. Return False if it was already gone."""
        try:
            tree.remove(self.path)
        except NotFound:
            return False
        return True


def list_sessions(tree: NinePClient) -> list[SessionRow]:
    """List every session, most recently used first."""
    sessions = [SessionRow(row) for row in parse_rows(tree.read("session/idx"))]
    return sorted(sessions, key=lambda session: -session.last_used)


def list_awake_sessions(tree: NinePClient) -> list[str]:
    """List the ids of the sessions in which an agent has a process. Asking about any other would wake it."""
    session_ids = [row[4] for row in parse_rows(tree.read("actors")) if row[0] == "agent"]
    return list(dict.fromkeys(session_ids))


def format_bypass_answer(request_id: str, answer: str) -> str:
    """Turn a user's answer into a line for `bypass/resolve`. Anything but a yes or a no is a reason to deny."""
    answer = " ".join(answer.split())
    if answer.lower() in YES_ANSWERS:
        return f"approve {request_id}"
    reason = "" if answer.lower() in NO_ANSWERS else answer
    return f"deny {request_id} {reason}".rstrip()


def parse_pairs(text: str) -> dict[str, str]:
    """Parse a file that has one key=value pair on each line."""
    split_lines = (line.partition("=") for line in text.split("\n") if line)
    return {key: value for key, _, value in split_lines}


def caller_environment() -> dict[str, str]:
    """Return this process's environment, without the variables that cannot be sent because they are not UTF-8."""
    return {name: value for name, value in os.environ.items() if replace_surrogates(name + value) == name + value}
