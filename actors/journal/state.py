"""All that an agent knows, as a fold over its journal. There is no I/O here."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from actors.backends.types import AssistantMessage, ToolCall
from actors.journal import records
from actors.journal.context import LOST, Context, Moment
from actors.journal.settings import Settings
from actors.usage import log as usage_log
from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages.agent import Status, Totals
from protocol.messages.undo import Checkpoint

# Notices a model that goes round in circles.


WARN_AT = 3
STOP_AT = 8
MEMORY = 6

WARNING = (
    "Your last few steps got you nothing new: the calls were invalid, or repeated earlier ones with the same "
    "results. Try another way, or stop and say what is in the way."
)


class Guard:
    """A round is stale if it had the calls and the results of a recent one, or if nothing in it could run.

    Results count too, so polling something that changes is never stale.
    """

    def __init__(self) -> None:
        self.stale = 0
        """Rounds in a row."""
        self._recent: deque[int] = deque(maxlen=MEMORY)
        self._round, self._ran = 0, False

    def watch(self, call: ToolCall, result: str, rejected: bool, last: bool) -> None:
        self._round = hash((self._round, call.name, call.arguments, result))
        self._ran |= not rejected
        if last:
            self.stale = self.stale + 1 if self._round in self._recent or not self._ran else 0
            self._recent.append(self._round)
            self._round, self._ran = 0, False


# The turns that can be undone, and those that can be redone. There is no I/O here.


AT_HAND = 10
"""How many turns can be undone without reading the journal. Each may keep a compacted context in memory."""


@dataclass(slots=True)
class Mark:
    number: int
    prompt: str
    checkpoint: Checkpoint | None
    other_side: int | None
    """The offset up to which the journal gives the context that crossing this turn leads to, unless cleared."""
    moment: Moment | None
    """That context, while it is at hand."""


class Timeline:
    def __init__(self) -> None:
        self._stacks: dict[str, list[Mark]] = {"undo": [], "redo": []}

    def next(self, step: str) -> Mark | None:
        return self._stacks[step][-1] if self._stacks[step] else None

    def add(self, mark: Mark) -> None:
        self._stacks["undo"].append(mark)
        self._stacks["redo"].clear()
        self._let_go()

    def cross(self, step: str, offset: int, moment: Moment) -> None:
        if mark := self.next(step):
            if mark.other_side is not None:
                mark.other_side, mark.moment = offset, moment
            self._stacks["redo" if step == "undo" else "undo"].append(self._stacks[step].pop())
            self._let_go()

    def _let_go(self) -> None:
        for stack in self._stacks.values():
            if len(stack) > AT_HAND:
                stack[-AT_HAND - 1].moment = None

    def clear(self) -> None:
        """The owner has emptied the context, and no undo should fill it again."""
        for mark in (*self._stacks["undo"], *self._stacks["redo"]):
            mark.other_side = mark.moment = None


@dataclass(slots=True)
class Prompt:
    """Where a prompt and its turn lie in the journal. The text stays on disk."""

    id: str
    queued: int | None = None
    steer: bool = False
    began: int | None = None
    reply: int | None = None
    ended: int | None = None
    status: Status | None = None
    totals: Totals = field(default_factory=Totals)


@dataclass(slots=True)
class Approval:
    id: str
    call: str
    cwd: str
    command: str
    answer: records.Answered | None = None


@dataclass(slots=True)
class Child:
    spawned: records.Spawned
    collected: records.Collected | None = None


@dataclass(slots=True)
class Turn:
    prompt: Prompt
    before: Moment
    yolo: bool = False
    unattended: bool = False
    backend: str = ""
    epoch: str | None = ""
    steps: int = 0
    guided: bool = False
    answered: bool = False
    stopping: bool = False
    crashes: int = 0
    """Since the turn last moved."""
    guard: Guard = field(default_factory=Guard)


@dataclass(slots=True)
class Process:
    command: str
    turn: Turn | None
    """The one that began it."""


class State:
    def __init__(self) -> None:
        self.settings = Settings()
        self.plan = ""
        self.plan_shown = ""
        """The plan as the model last saw it."""
        self.context = Context()
        self.window: int | None = None
        """The model's, when the last turn began."""
        self.totals = Totals()
        self.prompts: dict[str, Prompt] = {}
        self.queue: dict[str, Prompt] = {}
        self.turn: Turn | None = None
        self.turns = 0
        self.timeline = Timeline()
        self.blocks: dict[int, int] = {}
        """The offset of each block's record, by its id as a number."""
        self.requests: dict[str, str] = {}
        """Requests already done, with the prompt that a stop or a withdrawal applied to, or an undo's answer."""
        self.reported_damage: set[int] = set()
        self.approvals: dict[str, Approval] = {}
        """For the calls of the last reply, by the id of the call's block."""
        self.procs: dict[str, Process] = {}
        """Background processes whose end the model has yet to hear of, by id."""
        self.background_turns = 0
        """How many turns in a row such an end has begun."""
        self.children: dict[str, Child] = {}
        """Sub-agents, until the calls that they belong to have ended."""
        self.delegated = Totals()
        """What this turn's finished sub-agents have used."""

    def knows(self, block: str) -> bool:
        return block_number(block) in self.blocks

    def unattended(self, call: str) -> bool:
        """Whether nobody is there to ask about what a call sets going. A background call outlives its turn."""
        turn = self.procs[call].turn if call in self.procs else self.turn
        return bool(turn and turn.unattended)

    def yolo(self, call: str) -> bool:
        """It holds for one turn, and only for that turn's own calls."""
        own = call not in self.procs or self.procs[call].turn is self.turn
        return bool(own and self.turn and self.turn.yolo)

    @property
    def at_rest(self) -> bool:
        return not (self.turn or self.queue or self.procs)

    def apply(self, offset: int, record: records.Record | None) -> None:
        """None stands for a damaged line."""
        for block in record.blocks if record else ():
            self.blocks[block_number(block.id)] = offset
            self.turns = max(self.turns, block.turn)
        match record:
            case records.Replied():
                self._replied(offset, record)
            case records.Returned(blocks=[block]):
                self._returned(block, record)
                self.procs |= {id: Process(command, self.turn) for id, command in record.procs.items()}
            case records.Asked(blocks=[block]):
                self.approvals[block.call] = Approval(block.id, block.call, record.cwd, block.content)
            case records.Answered(blocks=[block]) if block.call in self.approvals:
                self.approvals[block.call].answer = record
                self.requests[record.request] = ""
            case records.Spawned():
                self.children[record.child] = Child(record)
            case records.Collected() if record.child in self.children:
                self.children[record.child].collected = record
                self.delegated += record.totals
                self._count(record.totals)
            case records.Inherited():
                self.context.adopt(record.messages)
            case records.Dismissed():
                self.procs.pop(record.proc, None)
            case records.Queued():
                self.procs.pop(record.sender.removeprefix("proc/"), None)
                self.prompts[record.prompt] = self.queue[record.prompt] = Prompt(record.prompt, offset, record.steer)
            case records.Began():
                self._began(offset, record)
            case records.Guided() if self.turn:
                self.turn.guided, self.window = True, record.window
                self.context.set_overhead(record.overhead)
                for block in record.blocks:
                    self.context.put_in_front(block.content)
            case records.Steered():
                self._finish(self._take(record.prompt), offset, "done")
                self._say(record.blocks)
            case records.Nudged():
                self._say(record.blocks)
            case records.Rewound(blocks=[block]):
                self.timeline.cross(record.step, offset, self.context.moment())
                self.context.rewind(record.keep, record.messages)
                self.requests[record.request], self.plan_shown = block.content, ""
            case records.Ended():
                if turn := self.turn:
                    self.timeline.add(
                        Mark(self.turns, record.prompt, record.checkpoint, turn.prompt.began, turn.before)
                    )
                self._close_turn(offset)
                self._finish(self._take(record.prompt), offset, record.status)
            case records.Withdrawn():
                self._finish(self._take(record.prompt), offset, "stopped")
                self.requests[record.request] = record.prompt
            case records.Stopping() if self.turn:
                self.turn.stopping = True
                self.requests[record.request] = self.turn.prompt.id
            case records.Resumed() if self.turn:
                self.turn.crashes += 1
            case records.Chose() if self.turn:
                self.turn.backend = record.backend
            case records.Spent():
                self._count(usage_log.totals(record.usage))
            case records.Shortened():
                self.context.shorten_outputs(record.keep, record.chars)
            case records.Sent() if self.turn:
                self.turn.epoch = record.epoch
            case records.Compacted():
                self.context.replace_head(record.keep, record.text)
                self.plan_shown = self.plan if record.text else ""
                if not record.text:
                    self.timeline.clear()
            case records.Configured():
                self.settings = record.settings
            case records.Planned():
                self.plan = record.text
            case records.Damaged():
                self.reported_damage.update(record.offsets)
            case records.Rest():
                self._close_turn(offset)  # Only after damage is there anything to close.
                for id in list(self.queue):
                    self._finish(self._take(id), offset, "failed")
            case None if self.turn:
                # It may have held a result. No tool host has this epoch, so none will run an open call anew.
                self.turn.epoch = "unknown"
        if self.children:
            wanted = {*self.context.open_calls, *self.procs}
            self.children = {i: c for i, c in self.children.items() if c.spawned.call in wanted or not c.collected}

    def _take(self, id: str) -> Prompt:
        self.queue.pop(id, None)
        return self.prompts.setdefault(id, Prompt(id))

    def _finish(self, prompt: Prompt, offset: int, status: Status) -> None:
        prompt.began = offset if prompt.began is None else prompt.began
        prompt.ended, prompt.status = offset, status

    def _close_turn(self, offset: int) -> None:
        if self.turn:
            self.context.close_calls()
            self._finish(self.turn.prompt, offset, "done" if self.turn.answered else "failed")
            self.turn = None

    def _began(self, offset: int, record: records.Began) -> None:
        self._close_turn(offset)
        # Prompts run in order, so any that seems to be ahead of this one has run, and its lines are damaged.
        while record.prompt in self.queue and (first := next(iter(self.queue))) != record.prompt:
            self._finish(self._take(first), offset, "failed")
        self.turn = Turn(self._take(record.prompt), self.context.moment(), record.yolo, record.unattended)
        self.turn.prompt.began, self.delegated = offset, Totals()
        by_process = any(block.sender.startswith("proc/") for block in record.blocks)
        self.background_turns = self.background_turns + 1 if by_process else 0
        self._say(record.blocks, record.images)

    def _say(self, blocks: list[Block], pictures: Sequence[ImageData] = ()) -> None:
        if text := "\n\n".join(block.content for block in blocks):
            self.context.add_user(text, pictures)
        if any(block.role == "context" and block.name == "plan" for block in blocks):
            self.plan_shown = self.plan
        if self.turn:
            self.turn.answered = False

    def _count(self, totals: Totals) -> None:
        self.totals += totals
        if self.turn:
            self.turn.prompt.totals += totals

    def _replied(self, offset: int, record: records.Replied) -> None:
        if not self.turn and self.queue:  # Its beginning is damaged. It must not run a second time.
            self._began(offset, records.Began(next(iter(self.queue))))
            self.context.add_user(LOST)
        self.approvals = {}
        said = {block.role: block.content for block in record.blocks}
        called = [block for block in record.blocks if block.role == "call"]
        calls = tuple(ToolCall(id, block.name, block.content) for id, block in zip(record.ids, called, strict=True))
        message = AssistantMessage(said.get("assistant", ""), calls, said.get("reasoning", ""), record.provider_state)
        counted = 0 if record.overtaken else record.usage.input_tokens
        self.context.add_reply(message, [block.id for block in called], counted)
        if record.model:
            self._count(usage_log.totals(record.usage, int(bool(calls))))
        if turn := self.turn:
            turn.prompt.reply, turn.epoch, turn.answered, turn.crashes = offset, record.epoch, not calls, 0
            turn.steps, turn.guided = turn.steps + bool(calls), True

    def _returned(self, block: Block, record: records.Returned) -> None:
        call = self.context.open_calls.get(block.call)
        if call:
            self.context.add_result(block.call, block.content, bool(block.is_error), record.images)
        else:  # The model must learn that the call was made, or it would make it again.
            self.context.add_user(f"{LOST}\nIt had a call of {block.name}, with this result:\n{block.content}")
        if call and self.turn:
            self.turn.crashes = 0
            self.turn.guard.watch(call, block.content, record.rejected, last=not self.context.open_calls)


def block_number(id: str) -> int:
    try:
        return int(id, 16)
    except ValueError:
        return -1
