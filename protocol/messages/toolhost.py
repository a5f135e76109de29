"""Requests to a tool host, and those with which it relays its tools' 9P connections to the gateway."""

from typing import Any, Literal

import msgspec

from protocol.images import ImageData
from protocol.messages import Request
from protocol.messages.instructions import Instructions
from protocol.workspace import Workspace

INTERRUPTED = (
    "interrupted: Ollie was restarted during this call, so it may have run in part, in full or not at all. "
    "It was not run again. Check its effects before you repeat it."
)
"""The result of a call whose tool host died before it answered."""


class Tool(msgspec.Struct, frozen=True):
    """What an agent and its model are told about a tool."""

    name: str
    description: str
    args: dict[str, Any]
    """A JSON Schema."""
    prompt: str = ""
    """Text for the system prompt, while the tool is loaded."""
    sudo: bool = False
    local: bool = False
    """It runs on the owner's machine, even in a remote session."""
    terminal: bool = False
    """A call with `tty` gets a terminal."""
    asks_owner: bool = False
    """A call is a question to the owner, and is not sent to the tool host."""
    is_relevant: bool = True
    """Its `offerWhen` holds, so it has something to work on."""


class ToolList(msgspec.Struct):
    """The answer to ListTools."""

    epoch: str
    """An id of this tool host process. Within an epoch, it remembers every call until that is released."""
    tools: dict[str, Tool]
    broken: dict[str, str]
    """For each tool that cannot be used, the reason."""
    instructions: Instructions = Instructions()
    writers: list[str] = []
    """The sessions whose running turns have written in the workspace's checkout."""


class ListTools(Request[ToolList]):
    """List the tools that work on this host, and with them the rules and skills, to save a round trip."""

    environment: dict[str, str] = {}
    workspace: Workspace | None = None
    """Add this project's rules and skills."""
    yolo: bool = False
    include_owner: bool = False
    """Add the owner's rules and skills."""


class ResolveCwd(Request[str]):
    """Return the real path of a directory on that host. `~` is its home, where a relative `start` begins too."""

    path: str
    start: str = ""


# Tool calls


class Caller(msgspec.Struct, frozen=True):
    """The agent that makes a call, and where and with which rights the call runs."""

    session: str
    agent: str
    workspace: Workspace
    environment: dict[str, str]
    """Only the variables that tools may see."""
    yolo: bool = False
    """Run with no sandbox."""
    read_only: bool = False
    parent_call: tuple[str, str] | None = None
    """For a sub-agent, the ids of its parent and of the parent's call that waits for it."""
    checkpoint: str = ""
    """The key of the turn whose undo takes back what this call writes."""


class ProcInfo(msgspec.Struct):
    """A background process."""

    id: str
    command: str
    started: float
    status: Literal["running", "exited", "killed", "interrupted", "dismissed"] = "running"
    exit: int | None = None
    """The exit status as a shell gives it: for a signal, 128 plus its number."""


class ToolResult(msgspec.Struct):
    """The answer to RunTool."""

    text: str
    is_error: bool = False
    format: str = "text"
    rejected: bool = False
    """The call was malformed, and nothing ran."""
    fatal: bool = False
    """No tool can run until the owner fixes something, so the turn should end."""
    epoch: str = ""
    images: list[ImageData] = []
    proc: ProcInfo | None = None
    """The background process that the call started."""
    exit: int | None = None
    """As a shell gives it, and never 0 with `is_error`. None if no process ran to its end."""
    writers: list[str] = []
    """The other sessions that have written in the caller's checkout since it began to."""


class RunTool(Request[ToolResult]):
    """Run a call, at most once. A repeat waits for the same run, and cancelling the request leaves the call running."""

    caller: Caller
    id: str
    """The call's id, which is unique within the agent."""
    batch: str
    """An id that the calls of one model reply share. A new batch releases the agent's earlier results."""
    name: str
    arguments: str
    """A JSON object."""
    epoch: str | None = None
    """Set if the agent may have sent this call before it was restarted, to a tool host of that epoch.

    A tool host that has another epoch and does not know the call answers INTERRUPTED, and runs nothing.
    """
    approved: dict[str, str] | None = None
    """Set if the owner has let this call out of the sandbox. It holds the extra variables that the call gets."""
    by_owner: bool = False
    """The owner made this call, and not the model. It runs the shipped tool, even if another has taken its name."""


class LockHolder(msgspec.Struct):
    """A call that another has to wait for."""

    session: str
    agent: str
    tool: str


class ReadLockHolder(Request[LockHolder | None]):
    """Return the call that this one is waiting for, or None if it is not waiting for a lock."""

    agent: str
    id: str


class OutputTail(msgspec.Struct):
    """The last few lines that a process has printed, as a terminal would show them, without control characters."""

    text: str = ""
    size: int = 0
    """How many bytes it has printed in all."""


class ReadOutputTail(Request[OutputTail]):
    """Wait until a running call has printed more than `seen` bytes, and return the end of that."""

    agent: str
    id: str
    seen: int


class StopTools(Request[dict[str, ToolResult]]):
    """End an agent's calls. Once their processes are gone, return every result that is held for it, by call id."""

    agent: str


class ReleaseCalls(Request[None]):
    """End and forget an agent's calls, because it has journalled their results or has been removed."""

    agent: str
    gone: bool = False
    """The agent has been removed, so end its background processes too."""


class ForgetSession(Request[None]):
    """End a session's calls, and delete its temporary files."""

    session: str


# Background processes


class ListProcs(Request[list[ProcInfo]]):
    """List an agent's background processes."""

    agent: str


class ReadProc(Request[tuple[bytes, int]]):
    """Wait for output past an offset, and return it with the next offset. It is empty once the process has ended."""

    agent: str
    id: str
    offset: int


class ReadProcTail(Request[OutputTail]):
    """Return the end of a process's output, without waiting."""

    agent: str
    id: str


class AwaitProc(Request[tuple[ProcInfo, str]]):
    """Wait for a process to end, and return it with its output, cut to what a model may see."""

    agent: str
    id: str


class PollProc(Request[tuple[ProcInfo, str]]):
    """Wait for a process, and return it with the output that its model has not been shown.

    Send it to the agent, which passes it on, and so knows whether the model has seen the process end.
    """

    agent: str
    id: str
    request: str
    """A repeat with the same value gets the same output again."""
    until: Literal["answer", "ended", "killed"]
    """Wait until it has printed something, until it has ended, or until this request has ended it."""
    timeout: float


class WriteProc(Request[None]):
    """Type into a background process's terminal."""

    agent: str
    id: str
    request: str
    """A repeat with the same value types nothing."""
    data: bytes
    call: str
    """The agent's call that types, or "" for the owner."""


class SignalProc(Request[None]):
    """Send a signal to a background process."""

    agent: str
    id: str
    number: int


class DismissProc(Request[None]):
    """End a background process if it runs, and forget it without telling its agent."""

    agent: str
    id: str


# A tunnel carries one 9P connection from a tool to the gateway. It dies with the gateway, so send these as ASK_ONCE.


class OpenTunnel(Request[None]):
    """Serve the tree with an agent's rights, until either side hangs up or this request is cancelled."""

    tunnel: str
    """A random id that only the sender knows."""
    session: str
    agent: str
    call: str = ""


class TunnelWrite(Request[None]):
    """Pass bytes from the tool to the gateway. Empty data means that the tool has hung up."""

    tunnel: str
    data: bytes


class TunnelRead(Request[bytes]):
    """Wait for bytes from the gateway. An empty answer means that it has hung up."""

    tunnel: str
