import operator
from typing import Literal

import msgspec

from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages import Request
from protocol.messages.toolhost import Tool

Status = Literal["done", "failed", "stopped"]

SETTINGS = (
    *("agent", "backend", "model", "cwd"),
    *("temperature", "topP", "maxTokens", "reasoningEffort", "stop", "maxSteps", "maxCost"),
)


class QueuePrompt(Request[None]):
    """Answered when the prompt is on disk. A second one with the same id changes nothing."""

    id: str
    text: str
    yolo: bool = False
    steer: bool = False
    """Join the running turn, if there is one."""
    unattended: bool = False
    """Nobody is there to approve a bypass."""
    sender: str = ""
    """Who it is from, if not the owner."""
    preface: str = ""
    """For the model alone."""
    images: list[ImageData] = []


class Outcome(msgspec.Struct):
    status: Status
    reply: str = ""
    error: str = ""
    misconfigured: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class AwaitTurn(Request[Outcome]):
    prompt: str


class WithdrawPrompt(Request[str]):
    """Take the oldest waiting prompt back. The answer is empty if none waits."""

    id: str


class ReadQueue(Request[list[tuple[str, bool, str, str]]]):
    """Each waiting prompt's id, whether it steers, its sender and its start."""


class StopTurn(Request[None]):
    id: str
    prompt: str = ""
    """Only this prompt's turn, running or waiting."""


class Clear(Request[None]):
    pass


class Compact(Request[str]):
    pass


class ReadPlan(Request[str]):
    """Sessions answer this too."""


class WritePlan(Request[None]):
    """Sessions answer this too."""

    text: str


class ReadState(Request[str]):
    pass


class ReadStats(Request[dict[str, str]]):
    pass


class ReadSettings(Request[dict[str, str]]):
    pass


class Configure(Request[None]):
    settings: dict[str, str]


class SystemPrompt(Request[str]):
    text: str = ""


class LoadTools(Request[list[Tool]]):
    """Answers with the tools that the agent has afterwards."""

    load: list[str] = []
    unload: list[str] = []


class ListModels(Request[list[tuple[str, str, int | None]]]):
    """Model, backend and window. The models actor answers this too, for all backends."""


class SessionChanged(Request[None]):
    """Something changed in the session."""

    verb: str = ""


class BlockDelta(msgspec.Struct):
    """More of a block that is still arriving."""

    block: Block
    """Its content is the new text alone, or all of it if `whole`."""
    seen: int
    whole: bool = False


class ChatPage(msgspec.Struct):
    blocks: list[Block]
    cursor: int
    deltas: list[BlockDelta] = []
    outcome: Outcome | None = None
    more: bool = False


class ReadChat(Request[ChatPage]):
    """Finished blocks past a cursor, and then what is new in unfinished ones."""

    cursor: int = 0
    since: str = ""
    """Start after this block."""
    prompt: str = ""
    """Only this prompt's turn, and its outcome at the end."""
    seen: dict[str, int] = {}
    wait: bool = False
    hold: float = 0
    """For this long, only a finished block ends the wait. That coalesces the pieces."""
    last: int | None = None
    """Start with this many finished blocks."""


class ReadLog(Request[tuple[str, int]]):
    """The end of the rendered text, and a number that changes with it."""


class ReadBlock(Request[Block]):
    id: str


class BypassRequest(msgspec.Struct):
    id: str
    agent: str
    cwd: str
    command: str


class ListBypasses(Request[list[BypassRequest]]):
    """Those that wait for the owner."""


class IsUnattended(Request[bool]):
    """Whether nobody is there to ask about the work that a call sets going."""

    call: str


class ResolveBypass(Request[bool]):
    """Answers whether the bypass is one of this agent's."""

    id: str
    bypass: str
    approved: bool
    reason: str = ""


class Totals(msgspec.Struct, omit_defaults=True):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    known_cost: float = 0
    unpriced: int = 0
    """Requests whose cost is not known."""
    steps: int = 0
    agents: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(operator.add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost

    def as_pairs(self) -> dict[str, str]:
        """The keys that `stats` and `metrics` share."""
        tokens = {key: str(getattr(self, key)) for key in ("input_tokens", "output_tokens", "cached_tokens")}
        known = f"{self.known_cost:.6f}"
        return tokens | {
            "cost": "unknown" if self.unpriced else known,
            "known_cost": known,
            "requests": str(self.requests),
        }


class ReadTotals(Request[Totals]):
    """With those of its finished sub-agents."""


class RunSubagent(Request[Outcome]):
    """Run a sub-agent on behalf of one of this agent's calls, and remove it."""

    id: str
    call: str
    name: str
    settings: dict[str, str]
    prompt: str
    inherit: bool


class ReportUsage(Request[None]):
    """From a child, before each step. It is refused when the tree's budget is spent."""

    child: str
    totals: Totals
    spawning: bool


class ForwardBlock(Request[None]):
    """From a child: a block that the owner should see."""

    child: str
    block: Block
