from typing import Any, Literal

import msgspec

from protocol.images import ImageData
from protocol.messages import Request
from protocol.messages.instructions import Instructions
from protocol.workspace import Workspace


class Tool(msgspec.Struct, frozen=True):
    """What a model is told about a tool."""

    name: str
    description: str
    args: dict[str, Any]
    prompt: str = ""
    sudo: bool = False
    local: bool = False
    """It runs on the owner's machine, even in a remote session."""


class ToolList(msgspec.Struct):
    epoch: str
    """Names this life of the tool host. It remembers every call of the same epoch until released."""
    tools: dict[str, Tool]
    broken: dict[str, str]
    """Why each tool that cannot be used cannot."""
    instructions: Instructions = Instructions()


class ListTools(Request[ToolList]):
    environment: dict[str, str] = {}
    workspace: Workspace | None = None
    """Whose project's rules and skills to add."""
    yolo: bool = False
    include_owner: bool = False
    """Add the owner's too."""


class Caller(msgspec.Struct, frozen=True):
    session: str
    agent: str
    workspace: Workspace
    environment: dict[str, str]
    """Already narrowed to what tools may see."""
    yolo: bool = False
    read_only: bool = False
    parent_call: tuple[str, str] | None = None
    """For a sub-agent, the agent and the call that wait for it."""
    checkpoint: str = ""
    """The key of the turn whose undo takes back what this call writes."""


class ProcInfo(msgspec.Struct):
    """A background process."""

    id: str
    command: str
    started: float
    status: Literal["running", "exited", "killed", "interrupted", "dismissed"] = "running"
    exit: int | None = None
    """As a shell gives it: 128 and the number, for a signal."""


class ToolResult(msgspec.Struct):
    text: str
    is_error: bool = False
    format: str = "text"
    rejected: bool = False
    """The call was malformed, and nothing ran."""
    fatal: bool = False
    """No tool can run until the owner mends something, so the turn should end."""
    epoch: str = ""
    images: list[ImageData] = []
    proc: ProcInfo | None = None
    """The background process that the call began."""


INTERRUPTED = (
    "interrupted: Ollie was restarted during this call, so it may have run in part, in full or not at all. "
    "It was not run again. Check its effects before you repeat it."
)


class RunTool(Request[ToolResult]):
    """Run a call once. Asking again waits for the same run, and a cancelled request leaves it running."""

    caller: Caller
    id: str
    """Unique in the agent."""
    batch: str
    """Shared by the calls of one model reply. A new batch releases the agent's earlier results."""
    name: str
    arguments: str
    """A JSON object."""
    epoch: str | None = None
    """Set when the agent may have sent this call in an earlier life, to a tool host of that epoch.

    A tool host that has another epoch and does not know the call answers INTERRUPTED, and runs nothing.
    """
    approved: dict[str, str] | None = None
    """Set when the owner has let this call out of the sandbox: the variables that it gets besides."""


class StopTools(Request[dict[str, ToolResult]]):
    """End an agent's calls. When their processes are gone, answer with every result held for it, by id."""

    agent: str


class ReleaseCalls(Request[None]):
    """The agent has journalled its results, or is no more: end and forget its calls."""

    agent: str
    gone: bool = False
    """End its background processes too."""


class ForgetSession(Request[None]):
    """End a session's calls, and delete its temporary files."""

    session: str


class ResolveCwd(Request[str]):
    """The real path of a directory on that host. `~` is its home, where a relative `start` begins too."""

    path: str
    start: str = ""


class ListProcs(Request[list[ProcInfo]]):
    agent: str


class ReadProc(Request[tuple[bytes, int]]):
    """Wait for output past an offset. Answers with it and the next offset; empty once the process has ended."""

    agent: str
    id: str
    offset: int


class AwaitProc(Request[tuple[ProcInfo, str]]):
    """Wait for the end. Answers with the output as a model may see it."""

    agent: str
    id: str


class SignalProc(Request[None]):
    agent: str
    id: str
    number: int


class DismissProc(Request[None]):
    """End it if it runs, and forget it without a word to its agent."""

    agent: str
    id: str


# A tool's 9P connection, relayed by its tool host. Ask these once: a connection dies with the gateway.


class OpenTunnel(Request[None]):
    """Serve the tree with an agent's rights, until either side hangs up or this is cancelled."""

    tunnel: str
    """Random, and known to the asker alone."""
    session: str
    agent: str
    call: str = ""


class TunnelWrite(Request[None]):
    """Bytes from the tool. Empty when it has hung up."""

    tunnel: str
    data: bytes


class TunnelRead(Request[bytes]):
    """Wait for bytes for the tool. Empty when the gateway has hung up."""

    tunnel: str
