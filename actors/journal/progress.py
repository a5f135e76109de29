"""How far an agent has got, as a small fold over its journal. No I/O.

It follows the turns as `AgentState` does, damaged lines included, but keeps no conversation. So the catalog can hold
one for every stored agent, and cache it on disk.
"""

import msgspec

from actors.journal import records
from actors.journal.state import PROC_SENDER
from protocol.messages.agent import Status, Wait
from protocol.messages.questions import Question
from protocol.messages.runs import Run
from protocol.messages.undo import MAX_CHANGED_PATHS
from protocol.text import truncate_line

DETAIL_CHARS = 500
LOST_END = "the end of this turn is lost in a damaged part of the journal"


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """The model's reply: its start as one line, and the offsets of its parts in the journal."""

    line: str = ""
    offsets: tuple[int, ...] = ()
    time: float = 0


class Turn(msgspec.Struct, omit_defaults=True):
    """The running turn."""

    reply: Reply = Reply()
    answered: bool = False
    is_continuing: bool = False
    wait: Wait | None = None
    is_command: bool = False
    approvals: dict[str, str] = {}
    """The calls that wait for the owner's approval, as the owner is shown them, by the id of the call's block."""
    questions: dict[str, Question] = {}
    """The questions that wait for the owner's answer, likewise."""


class Ending(msgspec.Struct, frozen=True):
    """How a prompt ended."""

    status: Status
    detail: str
    offset: int
    time: float


class AgentProgress(msgspec.Struct, omit_defaults=True):
    """What a list of jobs needs to know of one agent."""

    is_subagent: bool = False
    queue: list[str] = []
    turn: Turn | None = None
    ending: Ending | None = None
    """That of the last prompt to end."""
    answer: Reply = Reply()
    """That of the last turn that was done."""
    task: str = ""
    """The start of the latest prompt, apart from the reports of background processes."""
    prompted: float = 0
    """When the owner's latest prompt began its turn."""
    time: float = 0
    """That of the latest block."""

    children: set[str] = set()
    """The sub-agents that have not finished. Their cost is still in their own journals."""
    delegating_calls: set[str] = set()
    """The calls that have started a sub-agent, and whose end the model has not been told of."""
    procs: set[str] = set()
    awaits_procs: bool = False
    run: Run | None = None
    """That of the latest turn."""

    known_cost: float = 0
    has_unknown_cost: bool = False
    changed: set[str] = set()
    changed_incomplete: bool = False

    @property
    def has_work(self) -> bool:
        """Whether there is a turn, a queued prompt or a sub-agent, or a background process that a run waits for."""
        return bool(self.turn or self.queue or self.delegating_calls or (self.awaits_procs and self.procs))

    def apply(self, offset: int, record: records.Record) -> None:
        """Update the progress with the record at an offset."""
        if record.blocks:
            self.time = record.blocks[-1].time

        match record:
            case records.ModelReplied():
                self._add_reply(offset, record)
            case records.CallReturned(blocks=[block]):
                self.procs.update(record.procs)
                if not record.procs:
                    self.delegating_calls.discard(block.call)
                if self.turn:
                    self.turn.approvals.pop(block.call, None)
                    self.turn.questions.pop(block.call, None)
            case records.UsageRecorded():
                self._add_cost(record.usage.cost)

            case records.PromptQueued():
                self._end_proc(record.sender.removeprefix(PROC_SENDER))
                if not (self.turn or self.queue or record.sender or record.command_timeout is not None):
                    self.task = truncate_line(record.text, DETAIL_CHARS)  # Its turn is about to start.
                self.queue.append(record.prompt)
            case records.TurnStarted():
                self._start_turn(record)
            case records.CommandStarted():
                self._dequeue(record.prompt)
                self.turn = Turn(is_command=True)
            case records.TurnSteered():
                self._dequeue(record.prompt)
                if self.turn:
                    self.turn.answered = False
                    self.turn.is_continuing = False
            case records.PromptWithdrawn():
                self._dequeue(record.prompt)
                self.ending = Ending(
                    status="stopped", detail="the prompt was taken back", offset=offset, time=self.time
                )
            case records.StopRequested():
                self.awaits_procs = False
                if not self.turn:
                    self._end_turn(offset, "stopped", error="")
            case records.TurnEnded():
                self._dequeue(record.prompt)
                self._add_changes(record)
                self._end_turn(offset, record.status, error=record.blocks[-1].content if record.blocks else "")
            case records.Idle():
                self._rest(offset, record)

            case records.WaitStarted() if self.turn:
                self.turn.wait = record.wait
            case records.WaitEnded() if self.turn:
                self.turn.wait = None
            case records.ApprovalRequested(blocks=[block], automatic=False) if self.turn:
                self.turn.approvals[block.call] = truncate_line(block.content, DETAIL_CHARS)
            case records.ApprovalAnswered(blocks=[block]) if self.turn:
                self.turn.approvals.pop(block.call, None)
            case records.QuestionAsked(blocks=[block]) if self.turn:
                self.turn.questions[block.call] = Question(block.id, record.text, record.options)
            case records.QuestionAnswered(blocks=[block]) if self.turn:
                self.turn.questions.pop(block.call, None)

            case records.SubagentSpawned():
                self.children.add(record.child)
                self.delegating_calls.add(record.call)
            case records.SubagentFinished() if record.child in self.children:
                self.children.remove(record.child)
                self.known_cost += record.totals.known_cost
                self.has_unknown_cost |= record.totals.cost is None
            case records.ProcDismissed():
                self._end_proc(record.proc)
            case records.SettingsChanged():
                self.is_subagent = bool(record.settings.parent)

    def _dequeue(self, prompt_id: str) -> None:
        if prompt_id in self.queue:
            self.queue.remove(prompt_id)

    def _start_turn(self, record: records.TurnStarted) -> None:
        if record.prompt in self.queue:
            del self.queue[: self.queue.index(record.prompt) + 1]  # Any ahead of it have run, in damaged lines.
        self.turn = Turn()
        self.run = record.run
        for block in record.blocks:
            if block.role == "user" and not block.sender.startswith(PROC_SENDER):
                self.task = truncate_line(block.content, DETAIL_CHARS)
                self.awaits_procs |= bool(record.run and record.run.wait)
                if not block.sender:
                    self.prompted = block.time

    def _add_reply(self, offset: int, record: records.ModelReplied) -> None:
        if record.model:
            self._add_cost(record.usage.cost)
        if not self.turn and self.queue:  # The line that started this turn is damaged.
            self._start_turn(records.TurnStarted(self.queue[0]))
        if not self.turn:
            return

        if self.turn.is_continuing:
            earlier = self.turn.reply
            reply = Reply(earlier.line, (*earlier.offsets, offset), self.time)
        else:
            text = "".join(block.content for block in record.blocks if block.role == "assistant")
            reply = Reply(truncate_line(text, DETAIL_CHARS), (offset,), self.time)
        answered = not (record.call_ids or record.flaw)
        self.turn = Turn(reply=reply, answered=answered, is_continuing=record.flaw == "cut_off")

    def _end_turn(self, offset: int, status: Status, error: str) -> None:
        if self.turn and self.turn.is_command:  # It changes neither the answer nor how the model's work ended.
            self.turn = None
            return
        if status == "done":
            self.answer = self.turn.reply if self.turn else Reply(time=self.time)
            detail = self.answer.line
        elif status == "failed":
            detail = truncate_line(error, DETAIL_CHARS)
        else:
            detail = self.task
        self.ending = Ending(status=status, detail=detail, offset=offset, time=self.time)
        self.turn = None

    def _rest(self, offset: int, record: records.Idle) -> None:
        """End all work. There is some left only if the lines that ended it are damaged."""
        if self.turn and self.turn.answered and not self.queue:
            self._end_turn(offset, "done", error="")
        elif self.turn or self.queue:
            self._end_turn(offset, "failed", error=LOST_END)
        self.queue.clear()
        self.children.clear()
        self.delegating_calls.clear()
        self.awaits_procs = False
        if not record.has_procs:
            self.procs.clear()

    def _end_proc(self, proc_id: str) -> None:
        self.procs.discard(proc_id)
        self.delegating_calls.discard(proc_id)

    def _add_cost(self, cost: float | None) -> None:
        self.known_cost += cost or 0
        self.has_unknown_cost |= cost is None

    def _add_changes(self, record: records.TurnEnded) -> None:
        if not record.checkpoint:
            return
        is_full = len(self.changed) >= MAX_CHANGED_PATHS
        if not is_full:
            self.changed.update(record.changes.paths)
        self.changed_incomplete |= record.changes.incomplete or is_full
