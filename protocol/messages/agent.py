"""Requests to an agent, and their answers. Those about undo and skills are in `undo` and `instructions`."""

import operator
from typing import Literal

import msgspec

from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages import Request
from protocol.messages.runs import Run
from protocol.messages.toolhost import Tool

Status = Literal["done", "failed", "stopped"]

SETTINGS = (
    "agent",
    "backend",
    "model",
    "cwd",
    "temperature",
    "topP",
    "maxTokens",
    "reasoningEffort",
    "stop",
    "maxSteps",
    "maxCost",
)
"""The keys of an agent's `cfg` file, in order."""


class Outcome(msgspec.Struct):
    """How a turn ended, and what it used."""

    status: Status
    reply: str = ""
    error: str = ""
    misconfigured: bool = False
    """The error lies in the user's configuration, which gives a command another exit code."""
    refused: bool = False
    """The provider refused the turn under its content policy, so the model will not see it again."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In dollars, or None if it is not known."""
    tools: int = 0
    """How many tool calls ran, with those of sub-agents."""
    changed: list[str] = []
    """The files that the turn is known to have changed, as paths from its working directory."""
    changed_incomplete: bool = False
    """It may have changed others too."""
    id: str = ""
    """The prompt's."""
    exit: int | msgspec.UnsetType | None = msgspec.UNSET
    """Only a command has this: its exit code, or None if it did not run to its end. `reply` is its output."""

    @property
    def is_command(self) -> bool:
        """Whether the turn ran a command of the owner's, and not the model."""
        return self.exit is not msgspec.UNSET

    denied: list[str] = []
    """The calls that were not let out of the sandbox, with those of sub-agents, as the owner is shown them."""
    running: list[str] = []
    """The commands of the background processes that it left, whose ends start further turns."""

    def followed_by(self, later: "Outcome") -> "Outcome":
        """Return a later turn's outcome, with what this one has used and done added to it."""
        return msgspec.structs.replace(
            later,
            input_tokens=self.input_tokens + later.input_tokens,
            output_tokens=self.output_tokens + later.output_tokens,
            cost=None if self.cost is None or later.cost is None else self.cost + later.cost,
            tools=self.tools + later.tools,
            changed=sorted({*self.changed, *later.changed}),
            changed_incomplete=self.changed_incomplete or later.changed_incomplete,
            denied=self.denied + later.denied,
        )


class Binding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The backend, addresses and keys that a prompt's caller gave. It is stored, so it holds no secret."""

    backend: str = ""
    """The caller's default backend."""
    urls: dict[str, str] = {}
    """The variables that hold an address without credentials, with their values."""
    salt: str = ""
    secrets: dict[str, str] = {}
    """The other variables that backends use, each with a salted hash of its value, or "" if it was not set."""


class Wait(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a turn waits for, and until when. It is stored. Times are Unix times."""

    reason: Literal["outage", "key", "lock"]
    """An outage ends by itself, and so does another call's lock. A key that was lost needs the owner."""
    backend: str
    detail: str
    """One line for the owner, with the cause, and the times or the remedy."""
    since: float
    until: float | None = None
    """In an outage, the time of the next attempt."""
    deadline: float | None = None
    """In an outage, the time at which the turn fails."""

    @property
    def state(self) -> Literal["waiting", "paused"]:
        """The word in the agent's `state` file meanwhile."""
        return "waiting" if self.reason == "outage" else "paused"


class Totals(msgspec.Struct, omit_defaults=True):
    """The sum of what some requests to models used."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    known_cost: float = 0
    unpriced: int = 0
    """The number of requests whose cost is not known."""
    steps: int = 0
    agents: int = 0
    """The number of sub-agents that were started."""
    tools: int = 0
    """The number of tool calls that ran."""

    def __add__(self, other: "Totals") -> "Totals":
        sums = map(operator.add, msgspec.structs.astuple(self), msgspec.structs.astuple(other))
        return Totals(*sums)

    @property
    def cost(self) -> float | None:
        """The whole cost in dollars, or None if any request's is not known."""
        return None if self.unpriced else self.known_cost

    def as_pairs(self) -> dict[str, str]:
        """Return the lines that the files `stats` and `metrics` have in common."""
        known_cost = f"{self.known_cost:.6f}"
        return {
            "input_tokens": str(self.input_tokens),
            "output_tokens": str(self.output_tokens),
            "cached_tokens": str(self.cached_tokens),
            "cost": "unknown" if self.unpriced else known_cost,
            "known_cost": known_cost,
            "requests": str(self.requests),
        }


# Prompts and turns


class QueuePrompt(Request[None]):
    """Add a prompt to the queue. The answer comes once it is on disk, and a repeat of the id changes nothing."""

    id: str
    text: str
    yolo: bool = False
    steer: bool = False
    """Join the running turn, if there is one, instead of starting a new one."""
    unattended: bool = False
    """Nobody is there to approve a bypass."""
    sender: str = ""
    """Who sent it, if not the owner."""
    preface: str = ""
    """Text that goes before the prompt, for the model only."""
    images: list[ImageData] = []
    binding: Binding | None = None
    """That of its caller's environment, if one came with it."""
    run: Run | None = None
    """The run that it starts. Without one, it joins that of the session's running goal."""
    follows: str = ""
    """The id of an earlier prompt whose work this goes on with. It shares that one's rights, limits and `stop`."""
    command_timeout: float | None = None
    """If set, `text` is a command to run in the sandbox for at most this many seconds. The model never sees it."""


class HasPrompt(Request[bool]):
    """Return whether a prompt with this id is on disk."""

    id: str


class ReadOutcomes(Request[list[Outcome]]):
    """List the outcome of every prompt that has one, oldest first."""

    since: str = ""
    """Start with this prompt, once no turn is at work on it. Later ones that had no turn of their own are left out."""
    wait: bool = False
    """First wait until the agent has no work."""


class RebindTurn(Request[bool]):
    """Give a waiting turn another binding, as well as the queued prompts that share its own. Say if a turn waited."""

    binding: Binding


class AwaitTurn(Request[Outcome]):
    """Wait for the end of the turn of the prompt with this id."""

    prompt: str


class WithdrawPrompt(Request[str]):
    """Remove the oldest waiting prompt, and return its text. The answer is empty if none waits."""

    id: str


class ReadQueue(Request[list[tuple[str, bool, str, str]]]):
    """List the waiting prompts: each one's id, whether it steers, its sender and the start of its text."""


class StopTurn(Request[None]):
    """Stop the running turn."""

    id: str
    prompt: str = ""
    """If set, stop only this prompt's turn, whether it is running or waiting."""


class Clear(Request[None]):
    """Empty the model's context. The transcript stays."""


class Compact(Request[str]):
    """Summarise the model's context now, and say what came of it."""


class SessionChanged(Request[None]):
    """Wake an agent, and have it read its session's status again."""

    verb: str = ""
    """The verb of a `Broadcast`, if one caused this."""


# State and settings


class FollowMove(Request[None]):
    """The session's project has moved, so work in the new directory from now on."""

    old_root: str
    new_root: str


class ReadPlan(Request[str]):
    """Return the plan. Sessions answer this too."""


class WritePlan(Request[None]):
    """Replace the plan. Sessions answer this too."""

    text: str


class ReadState(Request[str]):
    """Return the word in the agent's `state` file, such as `idle`."""


class ReadStats(Request[dict[str, str]]):
    """Return the lines of the agent's `stats` file."""


class ReadTotals(Request[Totals]):
    """Return what the agent and its finished sub-agents have used."""


class ReadSettings(Request[dict[str, str]]):
    """Return the lines of the agent's `cfg` file."""


class Configure(Request[None]):
    """Change some keys of `cfg`, all or none."""

    settings: dict[str, str]


class SystemPrompt(Request[str]):
    """Return the system prompt, after replacing it with `text` if that is given."""

    text: str = ""


class LoadTools(Request[list[Tool]]):
    """Load and unload tools by name, and return those that the agent has afterwards."""

    load: list[str] = []
    unload: list[str] = []


class ListOfferedTools(Request[list[tuple[Tool, bool]]]):
    """List the tools that the agent can call, each with whether its model is shown it."""


class RequestTools(Request[list[Tool]]):
    """Show the model tools that the agent can call already, and return them. This gives it no new right."""

    names: list[str]


class ListModels(Request[list[tuple[str, str, int | None]]]):
    """List each model's name, backend and context window. The models actor answers this too, for all backends."""


# The transcript


class BlockDelta(msgspec.Struct):
    """New text of a block that is still arriving."""

    block: Block
    """Its content is only the new text, or all of it if `whole` is set."""
    seen: int
    """The value for this block in the next `ReadChat.seen`."""
    whole: bool = False


class ChatPage(msgspec.Struct):
    """One answer to ReadChat."""

    blocks: list[Block]
    cursor: int
    """Where the next page starts."""
    deltas: list[BlockDelta] = []
    outcome: Outcome | None = None
    """Set on the last page of a single turn."""
    more: bool = False
    """More finished blocks can be read at once."""


class ReadChat(Request[ChatPage]):
    """Read the finished blocks past a cursor, and then what is new in the unfinished ones."""

    cursor: int = 0
    since: str = ""
    """Start after the block with this id."""
    prompt: str = ""
    """Read only this prompt's turn, with its outcome at the end."""
    seen: dict[str, int] = {}
    """How much of each unfinished block the reader has, by the block's id."""
    wait: bool = False
    """Wait until there is something to return."""
    hold: float = 0
    """For this many seconds, only a finished block ends the wait. That joins many small deltas into one."""
    last: int | None = None
    """Start with the last this many finished blocks."""
    onward: bool = False
    """Go on past the end of the turn of `prompt`, with no outcome."""


class ReadLog(Request[tuple[str, int]]):
    """Return the end of the transcript as text, and a version number that changes with it."""


class ReadBlock(Request[Block]):
    """Return one finished block."""

    id: str


# Approvals


class BypassRequest(msgspec.Struct):
    """A call that waits for the owner to let it run outside the sandbox."""

    id: str
    agent: str
    cwd: str
    command: str


class ListBypasses(Request[list[BypassRequest]]):
    """List the bypass requests that wait for the owner."""


class ResolveBypass(Request[bool]):
    """Approve or deny a bypass request. The answer says whether it was one of this agent's."""

    id: str
    bypass: str
    approved: bool
    reason: str = ""


class IsUnattended(Request[bool]):
    """Return whether the work that one of the agent's calls starts has nobody to approve a bypass."""

    call: str


# Sub-agents


class RunSubagent(Request[Outcome]):
    """Run a sub-agent for one of this agent's calls, and remove it afterwards."""

    id: str
    call: str
    name: str
    settings: dict[str, str]
    prompt: str
    inherit: bool
    """Start it with a copy of the parent's context."""
    worktree: bool = False
    """Have it work in a worktree of its own, and leave its work on a branch of the parent's repository."""


class ReportUsage(Request[bool]):
    """Tell a parent what a sub-agent has used, before each of its steps. It fails once the tree's budget is spent.

    The answer is whether that budget has a `maxCost`.
    """

    child: str
    totals: Totals
    spawning: bool
    """The child is about to start a sub-agent of its own."""


class ForwardBlock(Request[None]):
    """Give a parent a sub-agent's block that the owner should see."""

    child: str
    block: Block
