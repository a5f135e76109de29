"""Joins an agent's journal to its state: a record is written first, and only then applied."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from actors.agent.blocks import PartialBlocks, new_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.state import AgentState
from protocol.errors import StopNotStored
from protocol.system.disk import DiskError

log = logging.getLogger(__name__)

DISK_RETRY_SECONDS = 0.5
_JOB_RECORDS = (
    records.ApprovalRequested,
    records.ApprovalAnswered,
    records.QuestionAsked,
    records.QuestionAnswered,
    records.WaitStarted,
    records.WaitEnded,
    records.SubagentFinished,
)
"""The records that can change a job's state while its agent has work."""


class AgentStore:
    """Writes one agent's records. Other parts read `state` freely, and change it by writing a record here."""

    def __init__(
        self,
        session_id: str,
        agent_id: str,
        *,
        state: AgentState,
        partials: PartialBlocks,
        events: AgentEvents,
        changes: ChangeNotifier,
    ) -> None:
        self.session_id = session_id
        self.agent_id = agent_id
        self.state = state
        self.journal = journal_file.JournalFile(journal_file.path(session_id, agent_id))
        self.journal_lost: asyncio.Future[journal_file.JournalLost] = asyncio.get_running_loop().create_future()
        """Done once a write has found that the journal was deleted or replaced."""
        self._partials = partials
        self._events = events
        self._changes = changes
        self._stops: set[asyncio.Timeout] = set()
        """The `stopping` blocks that are running."""
        self._stop_error = StopNotStored()

    def load(self) -> None:
        """Replay the journal into the empty state, and tell the owner of any new damage."""
        damaged_offsets = []
        for offset, _, record in self.journal.read_records():
            self.state.apply(offset, record)
            if not record:
                damaged_offsets.append(offset)

        unreported = [offset for offset in damaged_offsets if offset not in self.state.reported_damage]
        if unreported:
            self._report_damage(unreported)
        if not journal_file.is_finished(self.journal.path):
            self._mark_if_idle()
            self._events.announce_job()

    def write(self, record: records.Record, sync: bool = False) -> None:
        """Append a record, apply it, and announce it. If this raises DiskError, nothing has changed."""
        try:
            offset = self.journal.append(record, sync, urgent=self._is_part_of_stop(record))
        except journal_file.JournalLost as error:
            if not self.journal_lost.done():
                self.journal_lost.set_result(error)
            raise
        was_finished = self.state.is_finished
        self.state.apply(offset, record)

        for block in record.blocks:
            self._partials.discard(block.role)
        self._events.publish_record(record)
        self._mark_if_idle()
        if was_finished != self.state.is_finished or isinstance(record, _JOB_RECORDS):
            self._events.announce_job()
        self._changes.notify()

    async def write_retrying(self, record: records.Record, sync: bool = False) -> None:
        """Write a record, waiting for as long as the disk fails. This is for work that has already been done."""
        while True:
            try:
                self.write(record, sync)
            except DiskError as error:
                if not self._partials.has_status:
                    log.warning("%s", error)
                self._partials.show_status(f"waiting: {error}")
                self.fail_stops(StopNotStored(f"{error}. The turn is stopped, and ends as soon as that is stored"))
                await asyncio.sleep(DISK_RETRY_SECONDS)
            else:
                self._partials.clear_status()
                return

    @contextlib.asynccontextmanager
    async def stopping(self) -> AsyncIterator[None]:
        """Run a block that waits for work to stop. If that has to wait for the disk, raise StopNotStored instead."""
        try:
            async with asyncio.timeout(None) as timeout:
                self._stops.add(timeout)
                try:
                    yield
                finally:
                    self._stops.discard(timeout)
        except TimeoutError:
            raise self._stop_error from None

    def fail_stops(self, error: StopNotStored) -> None:
        """End every `stopping` block that is running with an error."""
        self._stop_error = error
        while self._stops:
            self._stops.pop().reschedule(0)

    async def write_note(self, role: str, text: str) -> None:
        """Add a block to the transcript that the model does not see."""
        await self.write_retrying(records.NoteAdded(blocks=[new_block(self.state, role, text)]))

    def read_prompt(self, prompt_id: str) -> records.PromptQueued:
        """Read back the record that queued a prompt. If that line is damaged, the prompt's text is empty."""
        offset = self.state.prompts[prompt_id].queued_offset
        record = self.journal.read_record(offset) if offset is not None else None
        if isinstance(record, records.PromptQueued):
            return record
        return records.PromptQueued(prompt_id, text="")

    def read_running_prompt(self) -> str:
        """Return the text of the running turn's prompt, or "" between turns."""
        turn = self.state.turn
        return self.read_prompt(turn.prompt.id).text if turn else ""

    def _is_part_of_stop(self, record: records.Record) -> bool:
        turn = self.state.turn
        return isinstance(record, (records.StopRequested, records.PromptWithdrawn)) or bool(turn and turn.stopping)

    def _report_damage(self, offsets: list[int]) -> None:
        warning = (
            f"warning: {len(offsets)} damaged line(s) of {self.journal.path} could not be read, the first at byte "
            f"{offsets[0]}. They are kept where they are, and the rest is loaded."
        )
        log.warning("%s", warning)
        with contextlib.suppress(DiskError):
            self.write(records.DamageReported(offsets, blocks=[new_block(self.state, "info", warning)]))

    def _mark_if_idle(self) -> None:
        if self.state.is_idle or self.state.is_finished:
            # Without this record, the service's next start merely wakes the agent to look for work.
            with contextlib.suppress(DiskError):
                self.journal.append(records.Idle(has_procs=bool(self.state.procs)), sync=False)
