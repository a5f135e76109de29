"""The kinds of thing that the tree is declared from."""

import asyncio
import enum
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from protocol.bus import Bus
from protocol.errors import OllieError, did_you_mean
from protocol.messages import Request, agent_address, session_address
from protocol.text import MAX_PROMPT_BYTES, truncate_line

R = TypeVar("R")
SMALL = 1 << 20


class ToolIdentity(NamedTuple):
    """A tool, which acts as its agent."""

    session: str
    agent: str
    call: str


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Who is asking, and about which session and agent. They are held by id, so fids survive a rename."""

    bus: Bus
    cwd: str
    """The client's own, which relative paths start from."""
    session: str = ""
    agent: str = ""
    member: str = ""
    """The id of the innermost member of a set that we are in."""

    caller: ToolIdentity | None = None
    """None is the owner."""
    closed: asyncio.Event | None = None
    """For a ctl verb: set when the file that it was written to is closed."""

    def sees(self, session: str) -> bool:
        return not self.caller or self.caller.session == session

    @property
    def address(self) -> str:
        return agent_address(self.session, self.agent) if self.agent else session_address(self.session)

    async def ask(self, request: Request[R]) -> R:
        """Ask the agent, or the session if we are not inside an agent."""
        return await self.bus.ask(self.address, request)

    async def ask_session(self, request: Request[R]) -> R:
        return await self.bus.ask(session_address(self.session), request)

    def path(self, text: str) -> str:
        return os.path.join(self.cwd, text if "\0" in text else os.path.expanduser(text))


Chunks = AsyncGenerator[bytes, None]
Read = Callable[[RequestContext], Awaitable[str]]
Write = Callable[[RequestContext, str], Awaitable[object]]


class Tools(enum.Enum):
    """What a tool may do with a file, as its agent. It sees no session but its own."""

    NOTHING = "tools cannot open it"
    READ = "tools can read it"
    OWN = "tools can read it, and write their own agent's"
    WRITE = "tools can read and write it"


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    help: str
    tools: Tools = field(default=Tools.READ, kw_only=True)


@dataclass(frozen=True, eq=False)
class Plain(Node):
    """Read whole. With `write`, a document: what is written takes effect at clunk."""

    read: Read
    write: Write | None = None
    limit: int = SMALL
    stored: bool = False
    """It reads back as it was written, so it has a length and can be appended to."""
    version: Callable[[RequestContext], Awaitable[tuple[str, int]]] | None = None


@dataclass(frozen=True, eq=False)
class Rdwr(Node):
    """A request takes effect at the first read, or at clunk. What `commit` returns is only read on demand."""

    commit: Callable[[RequestContext, str], Awaitable[str | Chunks]]
    limit: int = SMALL
    write_only: bool = False
    read: Read | None = None
    """What it gives when it is opened for reading alone."""


@dataclass(frozen=True, eq=False)
class Stream(Node):
    """`follow` gets what was written before the first read, and what `position` gave at open."""

    follow: Callable[[RequestContext, str, int], Chunks]
    position: Callable[[RequestContext], Awaitable[int]] | None = None
    writable: bool = False
    seekable: bool = False


@dataclass(frozen=True)
class Verb:
    usage: str
    help: str
    run: Callable[[RequestContext, str], Awaitable[str | None]]

    @property
    def name(self) -> str:
        return self.usage.split()[0]


@dataclass(frozen=True, eq=False)
class Ctl(Node):
    """Each line is a command, and runs as it arrives. Reads give the answers."""

    verbs: tuple[Verb, ...]

    def find(self, name: str) -> Verb | None:
        return next((verb for verb in self.verbs if verb.name == name), None)

    async def run(self, at: RequestContext, line: str) -> str:
        name, argument = (*line.removeprefix("\ufeff").strip().split(None, 1), "", "")[:2]
        if not name:
            return ""
        if not (verb := self.find(name)):
            raise OllieError(
                f"invalid verb {truncate_line(name, 30)!r}; {did_you_mean(name, [verb.name for verb in self.verbs])}"
            )
        shape = verb.usage.partition(" ")[2]
        if (argument and not shape) or (not argument and shape[:1].isupper()):
            raise OllieError(f"invalid use of {name}; write `{verb.usage}`")
        answer = await verb.run(at, argument)
        return "" if answer is None else line_of(answer)


@dataclass(frozen=True, eq=False)
class Directory(Node):
    children: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Collection(Node):
    """Stands for a changing set of nodes of one shape, such as the sessions."""

    shape: Node
    members: Callable[[RequestContext], Awaitable[list[tuple[str, RequestContext]]]]
    find: Callable[[RequestContext, str], Awaitable[RequestContext]]
    called: Read
    rename: Write | None = None
    remove: Callable[[RequestContext], Awaitable[object]] | None = None


def line_of(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"


def request_id() -> str:
    """Lets the receiver tell a request that is sent again from a new one."""
    return os.urandom(8).hex()


def checked(text: str) -> str:
    if not text or text.isspace():
        raise OllieError("invalid prompt: it is empty")
    if len(text) > MAX_PROMPT_BYTES:
        raise OllieError(f"Argument list too long: a prompt holds at most {MAX_PROMPT_BYTES >> 20} MiB; send less")
    return text
