"""The kinds of node that the tree is declared from, and the context that their handlers are given."""

import asyncio
import enum
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gateway9p.tree.common import ensure_newline
from protocol.bus import Bus
from protocol.errors import OllieError, did_you_mean
from protocol.messages import Request, agent_address, session_address
from protocol.text import truncate_line

R = TypeVar("R")

MAX_WRITE_BYTES = 1 << 20
"""How much a file takes in one commit, unless it declares another limit."""
FILE_NOT_FOUND = "file not found"
"""The error text for a missing file. Linux turns only these exact words into ENOENT."""


class ToolIdentity(NamedTuple):
    """The tool call that a connection belongs to. The tool acts with its agent's rights."""

    session: str
    agent: str
    call: str


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Who is asking, and about which session and agent. Those are held by id, so that fids survive a rename."""

    bus: Bus
    cwd: str
    """The client's working directory, from which relative paths start."""
    session: str = ""
    agent: str = ""
    member: str = ""
    """The id of the innermost collection member on the path: a session, an agent, a peer or a process."""
    caller: ToolIdentity | None = None
    """The tool that is asking, or None for the owner."""
    closed: asyncio.Event | None = None
    """Given only to a ctl verb. It is set when the file that the verb was written to is closed."""

    @property
    def address(self) -> str:
        """The bus address of the agent, or of the session if the file is not inside an agent's directory."""
        return agent_address(self.session, self.agent) if self.agent else session_address(self.session)

    async def ask(self, request: Request[R]) -> R:
        """Ask the actor at `address`."""
        return await self.bus.ask(self.address, request)

    async def ask_session(self, request: Request[R]) -> R:
        """Ask the session, even from inside an agent's directory."""
        return await self.bus.ask(session_address(self.session), request)

    def can_see(self, session: str) -> bool:
        """Return whether the client may know of a session. A tool sees only its own."""
        return not self.caller or self.caller.session == session

    def resolve_path(self, path: str) -> str:
        """Return a path that the client gave, with `~` expanded, and joined to the client's working directory."""
        if "\0" not in path:  # `expanduser` would raise ValueError. The actor that gets the path rejects it properly.
            path = os.path.expanduser(path)
        return os.path.join(self.cwd, path)


Chunks = AsyncGenerator[bytes, None]
"""Content that is produced only as the client reads it."""
Members = list[tuple[str, RequestContext]]
"""The members of a collection: each one's name, and the context for the files in it."""
ReadHandler = Callable[[RequestContext], Awaitable[str]]
WriteHandler = Callable[[RequestContext, str], Awaitable[object]]
VerbHandler = Callable[[RequestContext, str], Awaitable[str | None]]


class ToolAccess(enum.Enum):
    """What a tool may do with a node in its own session."""

    NONE = "tools cannot open it"
    READ = "tools can read it"
    WRITE_OWN = "tools can read it, and write their own agent's"
    WRITE = "tools can read and write it"


@dataclass(frozen=True, eq=False)
class Node:
    """An entry in the tree's table."""

    name: str
    help: str
    """Its description in the `help` file."""
    tools: ToolAccess = field(default=ToolAccess.READ, kw_only=True)


@dataclass(frozen=True, eq=False)
class PlainFile(Node):
    """A file that is read as one text. With `write` it is a document: what is written takes effect at the clunk."""

    read: ReadHandler
    write: WriteHandler | None = None
    max_bytes: int = MAX_WRITE_BYTES
    verbatim: bool = False
    """It reads back as it was written, so it has a length, keeps a BOM, and can be appended to."""
    read_versioned: Callable[[RequestContext], Awaitable[tuple[str, int]]] | None = None
    """Returns the text and a number that changes with it, for a file that clients poll with stat."""


@dataclass(frozen=True, eq=False)
class RdwrFile(Node):
    """A file to which a client writes a request, and from which it then reads the answer on the same fid."""

    commit: Callable[[RequestContext, str], Awaitable[str | Chunks]]
    """Carries out the request, at the first read or at the clunk. Chunks that it returns run only if they are read."""
    max_bytes: int = MAX_WRITE_BYTES
    write_only: bool = False
    read: ReadHandler | None = None
    """Gives the file's text when it is opened for reading only."""


@dataclass(frozen=True, eq=False)
class StreamFile(Node):
    """A file whose reads wait for more content."""

    follow: Callable[[RequestContext, str, int], Chunks]
    """Produces the content. It is given what was written before the first read, and the result of `position`."""
    position: Callable[[RequestContext], Awaitable[int]] | None = None
    """Called when the file is opened, so that nothing is missed between the open and the first read."""
    writable: bool = False
    seekable: bool = False
    """`follow` always gives the same content from its start, so a client can read at any offset."""


@dataclass(frozen=True, eq=False)
class InputFile(Node):
    """A write-only file that passes on each write as it arrives, byte for byte."""

    write: Callable[[RequestContext, bytes], Awaitable[object]]


@dataclass(frozen=True)
class CtlVerb:
    """A command of a `CtlFile`."""

    usage: str
    """The name and the argument, if it takes one: `NAME` is required, and `[NAME]` is optional."""
    help: str
    run: VerbHandler
    """Takes the rest of the line, and returns the answer, or None for no answer."""

    @property
    def name(self) -> str:
        """The word with which the command starts."""
        return self.usage.split()[0]

    def accepts(self, argument: str) -> bool:
        """Return whether `usage` allows an argument to be given, or, if `argument` is empty, to be left out."""
        _, _, parameter = self.usage.partition(" ")
        if argument:
            return bool(parameter)
        is_required = parameter[:1].isupper()
        return not is_required


@dataclass(frozen=True, eq=False)
class CtlFile(Node):
    """A file in which each written line is a command, which runs as it arrives. Reads give the answers."""

    verbs: tuple[CtlVerb, ...]

    def find_verb(self, name: str) -> CtlVerb | None:
        """Return the verb with this name, if there is one."""
        return next((verb for verb in self.verbs if verb.name == name), None)

    async def run(self, context: RequestContext, line: str) -> str:
        """Run one command, and return its answer. A blank line does nothing."""
        words = line.strip().split(maxsplit=1)
        if not words:
            return ""
        name = words[0]
        argument = words[1] if len(words) > 1 else ""

        verb = self.find_verb(name)
        if not verb:
            suggestion = did_you_mean(name, [known.name for known in self.verbs])
            raise OllieError(f"invalid verb {truncate_line(name, 30)!r}; {suggestion}")
        if not verb.accepts(argument):
            raise OllieError(f"invalid use of {name}; write `{verb.usage}`")

        answer = await verb.run(context, argument)
        return "" if answer is None else ensure_newline(answer)


@dataclass(frozen=True, eq=False)
class Directory(Node):
    """A directory. If one of its children is a `Collection`, that must be the last."""

    children: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Collection(Node):
    """A changing set of directory entries that are all alike, such as the sessions."""

    template: Node
    """The file or directory that each member is."""
    list_members: Callable[[RequestContext], Awaitable[Members]]
    find: Callable[[RequestContext, str], Awaitable[RequestContext]]
    """Returns the context of the member with a name or an id, or raises NotFound."""
    name_of: ReadHandler
    """Returns a member's present name."""
    rename: WriteHandler | None = None
    remove: Callable[[RequestContext], Awaitable[object]] | None = None
