"""An agent's state, as a fold over its journal. No I/O.

`AgentState.apply` takes the records one at a time, both when a journal is loaded and when it grows. Any line may be
damaged, so the fold accepts records in any order, and takes care that work which was done is not done again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from actors.backends.types import AssistantMessage, ToolCall
from actors.journal import records
from actors.journal.context import LOST_MESSAGE, ContextSnapshot, ModelContext
from actors.journal.loop_detector import LoopDetector
from actors.journal.settings import Settings
from actors.journal.undo_stack import UndoPoint, UndoStack
from actors.usage import log as usage_log
from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages.agent import Binding, Status, Totals, Wait
from protocol.messages.runs import Run
from protocol.system import paths

PROC_SENDER = "proc/"
"""With a background process's id after it, the sender of the prompt that reports the end of that process."""
FOLLOW_UP_BLOCK_NAME = "follow-up"
"""The name of the block that tells the model why its last reply is no answer."""
TIME_WARNING_BLOCK_NAME = "time-limit"
"""The name of the block that tells the model that its run's time limit is near."""


@dataclass(slots=True)
class RunState:
    """An agent's part in a run."""

    totals: Totals = field(default_factory=Totals)
    """What it and its finished sub-agents have used."""
    was_warned: bool = False


@dataclass(slots=True)
class BackgroundWait:
    """A prompt's wait, beyond its own turn, until the agent has no background process and no other work."""

    reports: list["PromptState"] = field(default_factory=list)
    """The prompts of the turns that background processes have started meanwhile."""
    was_stopped: bool = False
    end_offset: int | None = None


@dataclass(slots=True)
class PromptState:
    """How far a prompt has got, and the offsets of its records in the journal. Its text stays on disk."""

    id: str
    steer: bool = False
    binding: Binding | None = None
    """Kept only while the prompt is queued."""
    queued_offset: int | None = None
    start_offset: int | None = None
    reply_offsets: tuple[int, ...] = ()
    """That of the model's latest reply, after those of any cut-off replies that it continues."""
    end_offset: int | None = None
    status: Status | None = None
    totals: Totals = field(default_factory=Totals)
    denied: tuple[str, ...] = ()
    """The descriptions of the calls that were denied in its turn."""
    proc_command: str = ""
    """That of the background process whose end it reports, if it does."""
    background_wait: BackgroundWait | None = None
    follows: str = ""
    is_command: bool = False
    has_turn: bool = False

    @property
    def final_offset(self) -> int | None:
        """The offset at which its turn, and any wait after that, has ended."""
        return self.background_wait.end_offset if self.background_wait else self.end_offset


@dataclass(slots=True)
class CommandState:
    """A command of the owner's, which a turn runs in place of the model."""

    call: Block
    result: records.CommandReturned | None = None


@dataclass(slots=True)
class TurnState:
    """The running turn."""

    prompt: PromptState
    context_before: ContextSnapshot
    yolo: bool = False
    unattended: bool = False
    sender: str = ""
    """Who sent its prompt, if not the owner."""
    run: Run | None = None
    backend: str = ""
    """The backend that was detected, if none is configured."""
    wait: Wait | None = None
    """What it is waiting for now."""
    outage: Wait | None = None
    """Its latest wait for an outage since the last reply. A further wait goes on with the same budget."""
    epoch: str | None = ""
    """The epoch of the tool host that the open calls went to. None while a pause holds them back."""
    steps: int = 0
    """How many replies have had tool calls."""
    has_instructions: bool = False
    answered: bool = False
    """The last message is a reply with no tool calls and no flaw."""
    flaws: list[records.ReplyFlaw] = field(default_factory=list)
    """Those of the latest replies, since the last one that had none."""
    needs_follow_up: bool = False
    """The model has not yet been told of its last reply's flaw."""
    stopping: bool = False
    crashes: int = 0
    """How often the agent has died since the last reply or tool result."""
    loop_detector: LoopDetector = field(default_factory=LoopDetector)
    command: CommandState | None = None

    @property
    def is_continuing(self) -> bool:
        """Whether the next reply continues one that was cut off."""
        return self.flaws[-1:] == ["cut_off"]

    @property
    def may_confirm(self) -> bool:
        """Whether the next reply may say that the last one only quoted a call."""
        return self.flaws[-1:] == ["possible_call"]


@dataclass(slots=True)
class ApprovalState:
    """A tool call's request to run outside the sandbox."""

    id: str
    call: str
    cwd: str
    description: str
    """The call, as the owner is shown it."""
    answer: records.ApprovalAnswered | None = None


@dataclass(slots=True)
class QuestionState:
    """A tool call's question to the owner."""

    block: Block
    options: list[str]
    answer: records.QuestionAnswered | None = None


@dataclass(slots=True)
class SubagentState:
    """A sub-agent, as its parent knows it."""

    spawned: records.SubagentSpawned
    finished: records.SubagentFinished | None = None


@dataclass(slots=True)
class ProcState:
    """A background process, and the turn that started it."""

    command: str
    turn: TurnState | None
    run: Run | None
    """That of its turn, or of a later one that waits for it."""


class AgentState:
    """Everything that an agent knows after a restart."""

    def __init__(self) -> None:
        self.settings = Settings()
        self.last_move: tuple[str, str] | None = None
        """The old and the new root of the project's latest move."""
        self.former_cwds: list[str] = []
        """The paths that the working directory has had before it moved, newest first."""
        self.plan = ""
        self.plan_seen = ""
        """The plan as the model last saw it."""
        self.context = ModelContext()
        self.window: int | None = None
        """The model's context window, when the last turn started."""
        self.irrelevant_tools: list[str] | None = None
        """The tools that are not offered because they had nothing to work on, or None if the next turn decides.

        A change would spoil the provider's cache, so it waits for a compaction, a `clear` or another directory.
        """
        self.totals = Totals()

        self.prompts: dict[str, PromptState] = {}
        """Every prompt so far, by id."""
        self.queue: dict[str, PromptState] = {}
        """The prompts that wait for their turn, oldest first."""
        self.turn: TurnState | None = None
        self.turn_count = 0
        self.runs: defaultdict[str, RunState] = defaultdict(RunState)
        """By the run's id."""
        self.binding: Binding | None = None
        """That of the running turn, or else of the last one."""
        self.undo_stack = UndoStack()

        self.approvals: dict[str, ApprovalState] = {}
        """The requests of the last reply's calls, by the id of the call's block."""
        self.questions: dict[str, QuestionState] = {}
        """The questions of the last reply's calls, likewise."""
        self.procs: dict[str, ProcState] = {}
        """The background processes whose end the model has not been told of. Each has the id of its call."""
        self.background_waits: dict[str, BackgroundWait] = {}
        """Those that have not ended, by their prompts' ids."""
        self.background_turns = 0
        """How many turns in a row were started by the end of a background process."""
        self.subagents: dict[str, SubagentState] = {}
        """Sub-agents by id. Each stays until it has finished and its call has ended."""
        self.subagent_totals = Totals()
        """What this turn's finished sub-agents have used."""

        self.block_offsets: dict[int, int] = {}
        """The offset of each block's record, by `block_number`."""
        self.handled_requests: dict[str, str] = {}
        """Bus requests that have taken effect, by id: a stop's or a withdrawal's prompt id, or else the answer."""
        self.reported_damage: set[int] = set()
        """The offsets of the damaged lines that the owner has been told of."""

    @property
    def is_idle(self) -> bool:
        """Whether there is no turn, no queued prompt and no background process."""
        return not (self.turn or self.queue or self.procs)

    @property
    def is_finished(self) -> bool:
        """Whether there is no turn, no queued prompt and no sub-agent, and nobody waits for background processes."""
        return not (self.turn or self.queue or self.subagents or self.background_waits)

    def has_block(self, block_id: str) -> bool:
        """Return whether the transcript has a block with this id."""
        return block_number(block_id) in self.block_offsets

    def is_unattended(self, call_id: str) -> bool:
        """Return whether nobody can approve the work that a call starts. A background call keeps its turn's value."""
        turn = self.procs[call_id].turn if call_id in self.procs else self.turn
        return bool(turn and turn.unattended)

    def find_run(self, call_id: str) -> Run | None:
        """Return the run of the work that a call starts."""
        if call_id in self.procs:
            return self.procs[call_id].run
        return self.turn.run if self.turn else None

    def list_background_work(self) -> list[str]:
        """Return the commands of the background processes whose ends will start turns."""
        running = [proc.command for proc in self.procs.values() if not (proc.run and proc.run.is_overdue)]
        return running + [prompt.proc_command for prompt in self.queue.values() if prompt.proc_command]

    def is_yolo(self, call_id: str) -> bool:
        """Return whether a call belongs to a running yolo turn. Background calls of earlier turns do not."""
        if call_id in self.procs and self.procs[call_id].turn is not self.turn:
            return False
        return bool(self.turn and self.turn.yolo)

    def apply(self, offset: int, record: records.Record | None) -> None:
        """Update the state with the record at an offset. None stands for a damaged line."""
        if record:
            for block in record.blocks:
                self.block_offsets[block_number(block.id)] = offset
                self.turn_count = max(self.turn_count, block.turn)

        match record:
            # The model and its tool calls. These come first because they are the most frequent.
            case records.ModelReplied():
                self._add_reply(offset, record)
            case records.CallReturned(blocks=[block]):
                self._add_result(block, record)
            case records.CallsSent() if self.turn:
                self.turn.epoch = record.epoch
            case records.ModelNotified():
                self._add_user_message(record.blocks)
            case records.UsageRecorded():
                self._add_totals(usage_log.request_totals(record.usage))

            # Prompts and turns.
            case records.PromptQueued():
                self._queue_prompt(offset, record)
            case records.TurnStarted():
                self._start_turn(offset, record)
            case records.CommandStarted(blocks=[block]):
                turn = self._open_turn(offset, record.prompt, yolo=record.yolo, run=record.run)
                turn.unattended = True
                turn.prompt.is_command = True
                turn.command = CommandState(block)
                turn.epoch = None
            case records.CommandReturned() if self.turn and self.turn.command:
                self.turn.command.result = record
                self.turn.prompt.reply_offsets = (offset,)
            case records.InstructionsAdded() if self.turn:
                self.turn.has_instructions = True
                self.window = record.window
                if record.irrelevant_tools is not None:
                    self.irrelevant_tools = record.irrelevant_tools
                self.context.set_overhead(record.overhead)
                for block in record.blocks:
                    self.context.prepend_to_prompt(block.content)
            case records.TurnEnded():
                self._end_turn(offset, record)
            case records.Idle():
                # There is something left to finish only if the lines that finished it are damaged.
                self._close_turn(offset)
                for prompt_id in list(self.queue):
                    self._finish_prompt(prompt_id, offset, "failed")
            case records.BackendChosen() if self.turn:
                self.turn.backend = record.backend
            case records.WaitStarted() if self.turn:
                self.turn.wait = record.wait
                if record.wait.reason == "outage":
                    self.turn.outage = record.wait
            case records.WaitEnded() if self.turn:
                self.turn.wait = None
            case records.TurnRebound():
                self._rebind(record.binding)
            case records.TurnSteered():
                self._finish_prompt(record.prompt, offset, "done")
                self._add_user_message(record.blocks)
                if self.turn:
                    self.turn.flaws = []
            case records.PromptWithdrawn():
                self._finish_prompt(record.prompt, offset, "stopped")
                self.handled_requests[record.request] = record.prompt
            case records.StopRequested() if record.waiting_prompt:
                if wait := self.background_waits.pop(record.waiting_prompt, None):
                    wait.was_stopped = True
                    wait.end_offset = offset
                self.handled_requests[record.request] = record.waiting_prompt
            case records.StopRequested() if self.turn:
                self.turn.stopping = True
                for wait in self.background_waits.values():
                    wait.was_stopped = True
                self.handled_requests[record.request] = self.turn.prompt.id
            case records.TurnResumed() if self.turn:
                self.turn.crashes += 1

            # Approvals, questions, sub-agents and background processes.
            case records.ApprovalRequested(blocks=[block]):
                approval = ApprovalState(id=block.id, call=block.call, cwd=record.cwd, description=block.content)
                self.approvals[block.call] = approval
            case records.ApprovalAnswered(blocks=[block]) if block.call in self.approvals:
                self.approvals[block.call].answer = record
                self.handled_requests[record.request] = ""
                if self.turn and not record.approved:
                    self.turn.prompt.denied += (self.approvals[block.call].description,)
            case records.QuestionAsked(blocks=[block]):
                self.questions[block.call] = QuestionState(block, record.options)
            case records.QuestionAnswered(blocks=[block]) if block.call in self.questions:
                self.questions[block.call].answer = record
                self.handled_requests[record.request] = block.content
            case records.SubagentSpawned():
                self.subagents[record.child] = SubagentState(record)
            case records.SubagentFinished() if record.child in self.subagents:
                self._finish_subagent(self.subagents[record.child], record)
            case records.ProcDismissed():
                self.procs.pop(record.proc, None)
                for block in record.blocks:
                    if block.role == "context":
                        self.context.add_user(block.content)

            # Changes to the context as a whole.
            case records.ContextInherited():
                self.context.replace_all(record.messages)
            case records.ContextRewound(blocks=[block]):
                for _ in range(record.turns):
                    self.undo_stack.move(record.step, offset, self.context.snapshot())
                self.context.replace_tail(record.keep, record.messages)
                self.handled_requests[record.request] = block.content
                self.plan_seen = ""
            case records.OutputShortened():
                self.context.shorten_outputs(record.keep, record.chars)
            case records.ContextCompacted():
                self.context.replace_head(record.keep, record.text)
                self.irrelevant_tools = None
                self.plan_seen = self.plan if record.text else ""  # A summary includes the plan.
                if not record.text:
                    self.undo_stack.forget_contexts()

            # Settings, the plan, and damage.
            case records.SettingsChanged():
                if record.settings.cwd != self.settings.cwd:
                    self.irrelevant_tools = None
                    self.former_cwds = []
                self.settings = record.settings
            case records.ProjectMoved():
                self._follow_move(record)
            case records.PlanWritten():
                self.plan = record.text
            case records.DamageReported():
                self.reported_damage.update(record.offsets)
            case None if self.turn:
                # The line may have held a result. No tool host has this epoch, so none will run an open call again.
                self.turn.epoch = "unknown"

        if self.subagents:
            self._forget_finished_subagents()
        if self.background_waits and not self.turn:
            self._end_background_waits(offset)

    def _queue_prompt(self, offset: int, record: records.PromptQueued) -> None:
        proc = self.procs.pop(record.sender.removeprefix(PROC_SENDER), None)
        prompt = PromptState(record.prompt, steer=record.steer, binding=record.binding, queued_offset=offset)
        if proc:
            prompt.proc_command = proc.command
        prompt.follows = record.follows
        prompt.is_command = record.command_timeout is not None
        self.prompts[prompt.id] = prompt
        self.queue[prompt.id] = prompt

    def _follow_move(self, record: records.ProjectMoved) -> None:
        self.last_move = (record.old_root, record.new_root)
        self.undo_stack.follow_move(record.old_root, record.new_root)
        old_cwd = self.settings.cwd
        cwd = paths.rebase(old_cwd, record.old_root, record.new_root)
        self.former_cwds = [path for path in dict.fromkeys([old_cwd, *self.former_cwds]) if path != cwd]
        self.settings = msgspec.structs.replace(self.settings, cwd=cwd)
        self._add_user_message([block for block in record.blocks if block.role == "context"])

    def _rebind(self, binding: Binding) -> None:
        old = self.binding
        for prompt in self.queue.values():
            # The default backend may have been edited between two prompts of one caller.
            if prompt.binding and old and (prompt.binding.urls, prompt.binding.secrets) == (old.urls, old.secrets):
                prompt.binding = binding
        self.binding = binding
        if self.turn:
            self.turn.backend = ""
            self.turn.outage = None

    def _dequeue(self, prompt_id: str) -> PromptState:
        """Take a prompt out of the queue and return it. It is created if the line that queued it is damaged."""
        self.queue.pop(prompt_id, None)
        return self.prompts.setdefault(prompt_id, PromptState(prompt_id))

    def _finish_prompt(self, prompt_id: str, offset: int, status: Status) -> None:
        _set_outcome(self._dequeue(prompt_id), offset, status)

    def _open_turn(self, offset: int, prompt_id: str, yolo: bool, run: Run | None) -> TurnState:
        self._close_turn(offset)
        if prompt_id in self.queue:
            # Prompts run in order, so any that seems to be ahead of this one has run, and its lines are damaged.
            while (oldest := next(iter(self.queue))) != prompt_id:
                self._finish_prompt(oldest, offset, "failed")

        prompt = self._dequeue(prompt_id)
        prompt.start_offset = offset
        prompt.has_turn = True
        self.binding = prompt.binding or self.binding
        self.turn = TurnState(prompt=prompt, context_before=self.context.snapshot(), yolo=yolo, run=run)
        self.subagent_totals = Totals()
        return self.turn

    def _start_turn(self, offset: int, record: records.TurnStarted) -> None:
        turn = self._open_turn(offset, record.prompt, yolo=record.yolo, run=record.run)
        prompt = turn.prompt
        sender = next((block.sender for block in record.blocks if block.sender), "")
        turn.sender = sender
        turn.unattended = record.unattended
        if sender.startswith(PROC_SENDER):
            for wait in self.background_waits.values():
                wait.reports.append(prompt)
        elif record.run and record.run.wait:
            prompt.background_wait = BackgroundWait()
            self.background_waits[prompt.id] = prompt.background_wait
            for proc in self.procs.values():
                proc.run = record.run

        self.background_turns = self.background_turns + 1 if sender.startswith(PROC_SENDER) else 0
        self._add_user_message(record.blocks, record.images)

    def _end_turn(self, offset: int, record: records.TurnEnded) -> None:
        if self.turn and not self.turn.command:
            point = UndoPoint(
                turn_number=self.turn_count,
                prompt_id=record.prompt,
                root=record.checkpoint.root if record.checkpoint else self.settings.workspace.root,
                checkpoint=record.checkpoint,
                context_offset=self.turn.prompt.start_offset,
                cached_context=self.turn.context_before,
                is_owners=not self.turn.sender,
            )
            self.undo_stack.push(point, is_notice=self.turn.sender.startswith(PROC_SENDER))
            if record.refused:
                self._remove_from_context(self.turn, record.blocks)
        self._close_turn(offset)
        self._finish_prompt(record.prompt, offset, record.status)

    def _remove_from_context(self, turn: TurnState, blocks: list[Block]) -> None:
        """Return the context to where it was before a turn, and add any note for the model among `blocks`."""
        before = turn.context_before
        self.context.close_calls()
        self.context.replace_all(before.messages[: before.length])
        self.plan_seen = ""
        self._add_user_message([block for block in blocks if block.role == "context"])

    def _close_turn(self, offset: int) -> None:
        """Close the running turn, if any. Its status is inferred, in case its `TurnEnded` record is damaged."""
        if self.turn:
            self.context.close_calls()
            _set_outcome(self.turn.prompt, offset, "done" if self.turn.answered else "failed")
            self.turn = None

    def _add_user_message(self, blocks: list[Block], images: Sequence[ImageData] = ()) -> None:
        text = "\n\n".join(block.content for block in blocks)
        if text:
            self.context.add_user(text, images)
        if any(block.role == "context" and block.name == "plan" for block in blocks):
            self.plan_seen = self.plan
        if self.turn:
            self.turn.answered = False
            if any(block.name == FOLLOW_UP_BLOCK_NAME for block in blocks):
                self.turn.needs_follow_up = False
            if self.turn.run and any(block.name == TIME_WARNING_BLOCK_NAME for block in blocks):
                self.runs[self.turn.run.id].was_warned = True

    def _add_reply(self, offset: int, record: records.ModelReplied) -> None:
        if not self.turn and self.queue:
            # The line that started this turn is damaged. Start it here, or its prompt would run a second time.
            self._start_turn(offset, records.TurnStarted(next(iter(self.queue))))
            self.context.add_user(LOST_MESSAGE)
        self.approvals = {}
        self.questions = {}

        text_by_role = {block.role: block.content for block in record.blocks}
        call_blocks = [block for block in record.blocks if block.role == "call"]
        calls = tuple(
            ToolCall(call_id, block.name, block.content)
            for call_id, block in zip(record.call_ids, call_blocks, strict=True)
        )
        message = AssistantMessage(
            text=text_by_role.get("assistant", ""),
            calls=calls,
            reasoning=text_by_role.get("reasoning", ""),
            provider_state=record.provider_state,
        )
        input_tokens = 0 if record.compacted_meanwhile else record.usage.input_tokens
        self.context.add_reply(message, [block.id for block in call_blocks], input_tokens)

        steps = 1 if calls else 0
        if record.model:  # The partial text of a stopped turn has no model and no usage.
            self._add_totals(usage_log.request_totals(record.usage, steps))
        if turn := self.turn:
            continued = turn.prompt.reply_offsets if turn.is_continuing else ()
            turn.prompt.reply_offsets = (*continued, offset)
            turn.flaws = [*turn.flaws, record.flaw] if record.flaw else []
            turn.needs_follow_up = bool(record.flaw)
            turn.epoch = record.epoch
            turn.steps += steps
            turn.has_instructions = True
            turn.answered = not (calls or record.flaw)
            turn.wait = None
            turn.outage = None
            turn.crashes = 0

    def _add_result(self, block: Block, record: records.CallReturned) -> None:
        for proc_id, command in record.procs.items():
            self.procs[proc_id] = ProcState(command, self.turn, run=self.turn.run if self.turn else None)

        call = self.context.open_calls.get(block.call)
        if not call:
            # The line with the call is damaged. The model must learn that it was made, or it would make it again.
            self.context.add_user(f"{LOST_MESSAGE}\nIt had a call of {block.name}, with this result:\n{block.content}")
            return

        self.context.add_result(block.call, block.content, bool(block.is_error), record.images)
        approval = self.approvals.get(block.call)
        was_denied = approval and not (approval.answer and approval.answer.approved)
        if not (record.rejected or was_denied):
            self._add_totals(Totals(tools=1))
        if self.turn:
            self.turn.crashes = 0
            self.turn.loop_detector.add_result(call, block.content, record.rejected)
            if not self.context.open_calls:
                self.turn.loop_detector.end_round()

    def _add_totals(self, totals: Totals) -> None:
        self.totals += totals
        if self.turn:
            self.turn.prompt.totals += totals
            if self.turn.run:
                self.runs[self.turn.run.id].totals += totals

    def _finish_subagent(self, child: SubagentState, record: records.SubagentFinished) -> None:
        child.finished = record
        self.subagent_totals += record.totals
        self.totals += record.totals
        if self.turn:
            self.turn.prompt.totals += record.totals
            self.turn.prompt.denied += tuple(record.outcome.denied)
        if run := child.spawned.task.run:  # In the background, it may have outlasted the turn of that run.
            self.runs[run.id].totals += record.totals

    def _end_background_waits(self, offset: int) -> None:
        for prompt_id, wait in list(self.background_waits.items()):
            if wait.was_stopped or self.is_idle:
                wait.end_offset = offset
                del self.background_waits[prompt_id]

    def _forget_finished_subagents(self) -> None:
        running_calls = {*self.context.open_calls, *self.procs}
        self.subagents = {
            child_id: child
            for child_id, child in self.subagents.items()
            if not child.finished or child.spawned.call in running_calls
        }


def _set_outcome(prompt: PromptState, offset: int, status: Status) -> None:
    if prompt.start_offset is None:
        prompt.start_offset = offset
    prompt.end_offset = offset
    prompt.status = status
    prompt.binding = None


def block_number(block_id: str) -> int:
    """Return a block's hexadecimal id as an integer, which takes less memory as a key, or -1 if it is malformed."""
    try:
        return int(block_id, 16)
    except ValueError:
        return -1
