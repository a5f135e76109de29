"""Undoes and redoes turns. The tool host restores the files, and then the agent restores the model's context."""

import asyncio
from typing import Literal

import msgspec

from actors import hosts
from actors.agent.blocks import new_block
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfigLoader, checkpoint_key
from actors.agent.worker import TurnWorker
from actors.backends.types import Message, ToolMessage
from actors.journal import records
from actors.journal.state import AgentState
from actors.journal.undo_stack import UndoPoint
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.undo import (
    ApplyCheckpoint,
    Checkpoint,
    ListCheckpoints,
    ReadDiff,
    Recover,
    RecoverFiles,
    TurnCheckpoints,
    UndoTurn,
)
from protocol.text import pluralize, truncate_line

_RECORDS_PER_YIELD = 1000
"""A replay of the journal lets other tasks run after this many records."""


class UndoHandler:
    """Answers the requests to undo or redo a turn, to show its changes, and to recover what was removed."""

    def __init__(self, bus: Bus, store: AgentStore, *, config_loader: TurnConfigLoader, worker: TurnWorker) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._config_loader = config_loader
        self._worker = worker

    @handles
    async def undo_or_redo(self, request: UndoTurn) -> str:
        """Undo or redo one turn with its follow-ups, and return a description of what was restored."""
        # Once the files are being restored the context must follow, even if the request is cancelled.
        return await self._bus.shielded(self._undo_or_redo(request))

    @handles
    async def read_diff(self, request: ReadDiff) -> str:
        """Return the changes to files that the next undo would take back."""
        turns = self._state.undo_stack.peek("undo")
        try:
            return await self._apply_checkpoints(turns, "diff")
        except OllieError as error:
            raise OllieError(f"cannot show turn {turns[0].turn_number}: {error}") from None

    @handles
    async def list_checkpoints(self, request: ListCheckpoints) -> TurnCheckpoints:
        """Return the checkpoints that hold the agent's changes."""
        turn = self._state.turn
        current = Checkpoint(checkpoint_key(self._store), self._state.settings.workspace.root, bool(turn and turn.yolo))
        return TurnCheckpoints(self._state.undo_stack.list_checkpoints(), [current] if turn and turn.steps else [])

    @handles
    async def recover(self, request: Recover) -> str:
        """List what undo has kept in the agent's project, or put one path of it back."""
        if not request.path:
            return await self._recover_files("")
        async with self._worker.between_turns("recover"):
            try:
                return await self._recover_files(request.path)
            except OllieError as error:
                raise OllieError(f"cannot recover {truncate_line(request.path)}: {error}") from None

    async def _recover_files(self, path: str) -> str:
        session = await self._config_loader.fetch_environment()
        host = await hosts.connect(self._bus, session.remote, session.environment)
        root = self._state.settings.workspace.root

        # What was kept before a move is in the store of the path that the project had then.
        listing = ""
        errors = []
        for former_root in ("", *self._state.former_cwds):
            request = RecoverFiles(
                session=self._store.session_id, root=root, yolo=session.yolo, path=path, former_root=former_root
            )
            try:
                answer = await self._bus.ask(host, request)
            except OllieError as error:
                errors.append(str(error))
            else:
                if path:
                    return answer
                listing += answer
        if errors:
            raise OllieError("; ".join(dict.fromkeys(errors)))
        return listing or "Nothing is kept for this directory."

    async def _undo_or_redo(self, request: UndoTurn) -> str:
        async with self._worker.between_turns(request.step):
            if request.id in self._state.handled_requests:
                return self._state.handled_requests[request.id]
            turns = self._state.undo_stack.peek(request.step)
            if not turns:
                raise OllieError(f"there is no turn to {request.step}")

            prompt = truncate_line(self._store.read_prompt(turns[0].prompt_id).text, 60)
            files_report = await self._restore_files(turns, request)
            verb = "Undid" if request.step == "undo" else "Redid"
            follow_ups = f" and {pluralize(len(turns) - 1, 'turn')} that followed from it" if turns[1:] else ""
            report = f"{verb} turn {turns[0].turn_number} ({prompt}){follow_ups}.\n{files_report}".strip()

            current = self._state.context.messages
            restored = await self._context_to_restore(turns if request.step == "undo" else turns[::-1])
            keep = _count_shared_messages(current, restored)
            note = new_block(self._state, "info", report, name=request.step)
            record = records.ContextRewound(
                step=request.step,
                request=request.id,
                keep=keep,
                messages=restored[keep:],
                turns=len(turns),
                blocks=[note],
            )
            await self._store.write_retrying(record, sync=True)
            return report

    async def _restore_files(self, turns: list[UndoPoint], request: UndoTurn) -> str:
        try:
            return await self._apply_checkpoints(turns, request.step, request.partly, request.with_doubtful)
        except OllieError as error:
            if request.partly:
                return f"No file was put back: {error}."
            raise OllieError(
                f"cannot {request.step} turn {turns[0].turn_number}: {error}; nothing was changed, and "
                f"`{request.step} rest` goes ahead with what it can"
            ) from None

    async def _apply_checkpoints(
        self,
        turns: list[UndoPoint],
        step: Literal["undo", "redo", "diff"],
        partly: bool = False,
        with_doubtful: bool = False,
    ) -> str:
        """Have the tool host apply or show turns' changes, and return its report, or "" if there were none."""
        checkpoints = [point.checkpoint for point in turns if point.checkpoint]
        recorded = [checkpoint for checkpoint in checkpoints if not checkpoint.error]
        error = next((checkpoint.error for checkpoint in checkpoints if checkpoint.error), "")
        if error and not (partly and recorded):
            raise OllieError(f"its changes were not recorded ({error})")
        if not recorded:
            return ""

        session = await self._config_loader.fetch_environment()
        host = await hosts.connect(self._bus, session.remote, session.environment)
        request = ApplyCheckpoint(
            session=self._store.session_id,
            checkpoint=msgspec.structs.replace(recorded[0], yolo=any(checkpoint.yolo for checkpoint in recorded)),
            step=step,
            partly=partly,
            with_doubtful=with_doubtful,
            later_keys=tuple(checkpoint.key for checkpoint in recorded[1:]),
        )
        report = await self._bus.ask(host, request)
        return f"{report}\nSome changes were not recorded ({error}), and stay as they are." if error else report

    async def _context_to_restore(self, turns: list[UndoPoint]) -> list[Message]:
        """Return the context of the first of these turns that has one, replaying the journal if it is not cached."""
        point = next((point for point in turns if point.context_offset is not None), turns[0])
        if point.context_offset is None:
            return self._state.context.messages
        if point.cached_context:
            return point.cached_context.messages[: point.cached_context.length]

        replayed = AgentState()
        for count, (offset, _, record) in enumerate(self._store.journal.read_records()):
            if offset >= point.context_offset:
                break
            replayed.apply(offset, record)
            if count % _RECORDS_PER_YIELD == 0:
                await asyncio.sleep(0)
        replayed.context.close_calls()
        return replayed.context.messages


def _count_shared_messages(old: list[Message], new: list[Message]) -> int:
    """Return the length of the common start of two contexts, shortened so as not to part a call from its result."""
    count = 0
    for old_message, new_message in zip(old, new, strict=False):
        if old_message != new_message:
            break
        count += 1
    while 0 < count < len(new) and isinstance(new[count], ToolMessage):
        count -= 1
    return count
