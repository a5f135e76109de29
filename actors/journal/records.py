"""The records of a journal, one to a line.

A record is one atomic step: after a crash it is either wholly there or not there at all. Tags and encoded field names
are the stored format, so they stay as they are when a class or a field is renamed.

Three fields recur. `prompt` is the id of a prompt, and `call` the id of a tool call's block. `request` is the id of the
bus request that caused the record, kept so that a request which is delivered twice takes effect once.
"""

from typing import Literal

import msgspec

from actors.backends.types import Message, ProviderState, Usage
from actors.journal.settings import Settings
from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages.agent import Binding, Outcome, Status, Totals, Wait
from protocol.messages.runs import Run
from protocol.messages.undo import Checkpoint, FileChanges

ReplyFlaw = Literal["cut_off", "written_call", "possible_call"]
"""Why a reply without tool calls is no answer: it reached the output limit, or has a call as text, which with
`possible_call` it may only be quoting."""


class Record(msgspec.Struct, tag_field="type", omit_defaults=True, kw_only=True):
    """The base class of all records."""

    blocks: list[Block] = []
    """What this step adds to the transcript."""


class JournalHeader(Record, tag="journal"):
    """The first line, which gives the version of the file's format."""

    format: int


class SettingsChanged(Record, tag="configured"):
    """The agent's whole settings from here on. The second line of a journal is one of these."""

    settings: Settings


class ProjectMoved(Record, tag="moved"):
    """The project is in another directory from here on. The blocks tell the owner and the model."""

    old_root: str
    new_root: str


class PlanWritten(Record, tag="planned"):
    """The agent's plan was replaced."""

    text: str


class PromptQueued(Record, tag="queued"):
    """A prompt joined the queue. The fields are those of the `QueuePrompt` request."""

    prompt: str
    text: str
    yolo: bool = False
    steer: bool = False
    unattended: bool = False
    sender: str = ""
    preface: str = ""
    images: list[ImageData] = msgspec.field(default=[], name="pictures")
    binding: Binding | None = None
    """Without one, the prompt runs with that of the turn before it."""
    follows: str = ""
    command_timeout: float | None = None
    run: Run | None = None


class PromptWithdrawn(Record, tag="withdrawn"):
    """A prompt was taken out of the queue before its turn."""

    prompt: str
    request: str


class TurnStarted(Record, tag="began"):
    """A prompt left the queue and started a turn. The blocks make up the user's message."""

    prompt: str
    yolo: bool = False
    unattended: bool = False
    images: list[ImageData] = msgspec.field(default=[], name="pictures")
    run: Run | None = None


class CommandStarted(Record, tag="commanded"):
    """A command of the owner's left the queue and started a turn. The block is its call, which the model never sees."""

    prompt: str
    yolo: bool = False
    run: Run | None = None


class CommandReturned(Record, tag="exited"):
    """The turn's command ended. The block is its output, and the fields are those of a `ToolResult`."""

    exit: int | None
    fatal: bool = False


class InstructionsAdded(Record, tag="guided"):
    """The turn's rules, skills and tool hints were chosen. The block, if any, goes in front of the prompt."""

    window: int | None = None
    """The model's context window in tokens, if it is known."""
    overhead: int = 0
    """About how many tokens the system prompt and the tools take."""
    irrelevant_tools: list[str] | None = None
    """The tools that had nothing to work on, if this turn is the one that decided it."""


class BackendChosen(Record, tag="chose"):
    """With no backends.conf, the turn detected this backend. It keeps it, even if a restart loses the key."""

    backend: str


class WaitStarted(Record, tag="waiting"):
    """The turn waits for the end of an outage, or for a key. The block, if any, tells the owner."""

    wait: Wait


class WaitEnded(Record, tag="waited"):
    """The turn has stopped waiting, and tries again."""


class TurnRebound(Record, tag="rebound"):
    """The owner gave another binding to the running turn, and to the queued prompts that shared its own."""

    binding: Binding


class TurnSteered(Record, tag="steered"):
    """A queued prompt joined the running turn instead of starting its own."""

    prompt: str


class ModelReplied(Record, tag="replied"):
    """A whole message from the model. The blocks are its reasoning, its text, and its tool calls or a notice."""

    backend: str = ""
    model: str = ""
    usage: Usage = Usage()
    provider_state: ProviderState | None = msgspec.field(default=None, name="memo")
    call_ids: list[str] = msgspec.field(default=[], name="ids")
    """Each call's id, as the model sees it."""
    epoch: str | None = ""
    """The epoch of the tool host that the calls go to. None if a pause holds them back until `CallsSent`."""
    compacted_meanwhile: bool = msgspec.field(default=False, name="overtaken")
    """The context was compacted while the model wrote, so `usage` no longer measures it."""
    flaw: ReplyFlaw | None = None


class CallsSent(Record, tag="sent"):
    """Tool calls that a pause held back are going to the tool host of this epoch."""

    epoch: str


class CallReturned(Record, tag="returned"):
    """A tool call ended. The block is its result."""

    rejected: bool = False
    """The call was malformed, and nothing ran."""
    procs: dict[str, str] = {}
    """The id and the command of the background process that it started, if any."""
    images: list[ImageData] = msgspec.field(default=[], name="pictures")


class ProcDismissed(Record, tag="dismissed"):
    """A background process ended without a prompt. If a restart took it, a `context` block tells the model."""

    proc: str


class ApprovalRequested(Record, tag="asked"):
    """A tool call asks to run outside the sandbox. The block is what the owner is shown."""

    cwd: str
    automatic: bool = False
    """The owner is not asked, since a policy or the agent's rights decide it."""


class ApprovalAnswered(Record, tag="answered"):
    """A request for approval was answered. The block names the call and gives the reason."""

    approved: bool
    request: str = ""


class QuestionAsked(Record, tag="question"):
    """A tool call asks the owner a question. The block shows it with its options."""

    text: str
    options: list[str] = []


class QuestionAnswered(Record, tag="answer"):
    """A question is over. The block names the call and is the owner's answer, or an error if there was none."""

    request: str = ""


class SubagentSpawned(Record, tag="spawned"):
    """A tool call asked for a sub-agent. This holds all that is needed to create it, also after a crash."""

    child: str
    call: str
    name: str
    settings: Settings
    inherit: bool
    """The sub-agent starts with a copy of this agent's context."""
    task: PromptQueued
    worktree: bool = False
    """The sub-agent gets a worktree, which is made from the directory in `settings`."""


class SubagentFinished(Record, tag="collected"):
    """A sub-agent's outcome and usage, saved here before the sub-agent is removed."""

    child: str
    outcome: Outcome
    totals: Totals
    existed: bool
    """False if it could not be created, and so there is nothing to remove."""


class ContextInherited(Record, tag="inherited"):
    """A sub-agent's or a fork's copy of another agent's context."""

    messages: list[Message]


class NoteAdded(Record, tag="noted"):
    """Blocks for the transcript alone. The model does not see them."""


class ModelNotified(Record, tag="nudged"):
    """A message to the model from Ollie itself: new rules, the plan, or what is wrong with its last replies."""


class StopRequested(Record, tag="stopping"):
    """The running turn was told to stop. `TurnEnded` follows once its tools have ended."""

    request: str
    waiting_prompt: str = ""
    """If set, no turn is stopped. Only this prompt's wait for background processes is."""


class TurnResumed(Record, tag="resumed"):
    """The agent's process died during this turn, and a new one took the turn up."""


class TurnEnded(Record, tag="ended"):
    """The turn is over. The last block, if any, says why it failed or stopped."""

    prompt: str
    status: Status
    misconfigured: bool = False
    refused: bool = False
    """The provider refused the turn, which leaves the context. A `context` block, if any, takes its place."""
    checkpoint: Checkpoint | None = None
    """Where the turn's changes to files are kept. None if it made none."""
    changes: FileChanges = FileChanges(incomplete=True)
    running: list[str] = []
    """The commands of the background processes whose ends the model has yet to learn of."""


class ContextRewound(Record, tag="rewound"):
    """A turn was undone or redone. The context became its first `keep` messages, followed by `messages`."""

    step: str
    """Either "undo" or "redo"."""
    request: str
    keep: int
    messages: list[Message] = []
    turns: int = 1
    """How many turns the step took: one, and its follow-ups."""


class OutputShortened(Record, tag="shortened"):
    """Tool output in the context was cut to `chars` characters, except in the last `keep` messages."""

    keep: int
    chars: int


class ContextCompacted(Record, tag="compacted"):
    """The context became the summary `text`, followed by its last `keep` messages. With neither, it was cleared."""

    keep: int = 0
    text: str = ""


class UsageRecorded(Record, tag="spent"):
    """The usage of a request that added no message, such as one for a summary."""

    backend: str
    model: str
    usage: Usage


class DamageReported(Record, tag="damaged"):
    """The owner has been told of the unreadable lines at these offsets."""

    offsets: list[int]


class Idle(Record, tag="rest"):
    """As the last line, this says that no work is waiting. The catalog reads it without waking the agent."""

    has_procs: bool = msgspec.field(default=False, name="procs")
    """The conversation has ended, but left background processes running, which the agent has to watch."""


AnyRecord = (
    JournalHeader
    | SettingsChanged
    | ProjectMoved
    | PlanWritten
    | PromptQueued
    | PromptWithdrawn
    | TurnStarted
    | CommandStarted
    | CommandReturned
    | InstructionsAdded
    | BackendChosen
    | WaitStarted
    | WaitEnded
    | TurnRebound
    | TurnSteered
    | ModelReplied
    | CallsSent
    | CallReturned
    | ProcDismissed
    | ApprovalRequested
    | ApprovalAnswered
    | QuestionAsked
    | QuestionAnswered
    | SubagentSpawned
    | SubagentFinished
    | ContextInherited
    | NoteAdded
    | ModelNotified
    | StopRequested
    | TurnResumed
    | TurnEnded
    | ContextRewound
    | OutputShortened
    | ContextCompacted
    | UsageRecorded
    | DamageReported
    | Idle
)
