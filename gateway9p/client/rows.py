"""A session or an agent, and the rows of the tables that describe them.

Each row takes the columns that it knows, since a newer service may send more. They are plain classes because
`ollie run` imports this, and a named tuple is compiled at every start.
"""

import os

from gateway9p.client.ninep import NinePClient
from protocol.errors import NotFound
from protocol.text import parse_rows, replace_surrogates

YES, NO = ("y", "yes"), ("n", "no")
WORKING = ("thinking", "calling")


class SessionRow:
    """A line of `session/idx`."""

    def __init__(self, row: list[str]) -> None:
        self.id, self.name, paused, _, self.remote, self.cwd, used, self.title, ephemeral = row[:9]
        self.paused, self.used, self.ephemeral = paused == "true", float(used), ephemeral == "true"


class AgentRow:
    """A line of a session's `agent/idx`."""

    def __init__(self, row: list[str]) -> None:
        session, id, self.name, self.parent, _, self.state = row[:6]
        self.at = AgentRef(session, id)


class BypassRow:
    """A line of `bypass/pending`: a call that waits for leave to run outside the sandbox."""

    def __init__(self, row: list[str]) -> None:
        self.id, self.agent, self.cwd, self.command = row[:4]


def verdict(id: str, typed: str) -> str:
    """The line for `bypass/resolve`. What is neither a yes nor a no is a reason to deny."""
    words = " ".join(typed.split())
    if words.lower() in YES:
        return f"approve {id}"
    return f"deny {id} {'' if words.lower() in NO else words}".rstrip()


def pairs_in(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n") if line)


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if replace_surrogates(name + value) == name + value}


def stored(tree: NinePClient) -> list[SessionRow]:
    """Every session, newest first."""
    return sorted(map(SessionRow, parse_rows(tree.read("session/idx"))), key=lambda session: -session.used)


def awake(tree: NinePClient) -> list[str]:
    """The sessions in which an agent has a process. Asking about any other would wake it."""
    return list(dict.fromkeys(row[4] for row in parse_rows(tree.read("actors")) if row[0] == "agent"))


class AgentRef:
    """Ids, which outlast a rename. With neither, it is the root of the tree."""

    def __init__(self, session: str = "", agent: str = "") -> None:
        self.session, self.agent = session, agent
        self.path = f"session/{session}/" * bool(session) + f"agent/{agent}/" * bool(agent)

    @property
    def whole(self) -> "AgentRef":
        """Its session."""
        return AgentRef(self.session)

    def value(self, tree: NinePClient, file: str) -> str:
        return tree.read(self.path + file).strip()

    def pairs(self, tree: NinePClient, file: str) -> dict[str, str]:
        return pairs_in(tree.read(self.path + file))

    def control(self, tree: NinePClient, line: str) -> str:
        return tree.rdwr(f"{self.path}ctl", line + "\n")

    def name(self, tree: NinePClient) -> str:
        return "/".join(part.value(tree, "name") for part in (self.whole, self)[: 1 + bool(self.agent)])

    def plan(self, tree: NinePClient) -> str:
        """The agent's own, or else the session's."""
        return self.value(tree, "plan") or self.whole.value(tree, "plan")

    def members(self, tree: NinePClient) -> list[AgentRow]:
        """The session's agents, eldest first."""
        return list(map(AgentRow, parse_rows(tree.read(f"{self.whole.path}agent/idx"))))

    def agents(self, tree: NinePClient) -> list[AgentRow]:
        """Those that are not sub-agents."""
        return [member for member in self.members(tree) if not member.parent]

    def bypasses(self, tree: NinePClient) -> list[BypassRow]:
        """All that wait in the session."""
        return list(map(BypassRow, parse_rows(tree.read(f"bypass/pending/{self.session}"))))

    def hand_over(self, tree: NinePClient) -> None:
        """From now on this process's environment counts in the session."""
        import json  # Most verbs of `o` do without.

        tree.rdwr(f"{self.whole.path}caller", json.dumps(environment()))

    def remove(self, tree: NinePClient) -> bool:
        """False if someone else was quicker."""
        try:
            tree.remove(self.path)
        except NotFound:
            return False
        return True
