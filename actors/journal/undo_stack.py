"""The turns that can be undone, and those that can be redone. No I/O."""

from dataclasses import dataclass

from msgspec.structs import replace

from actors.journal.context import ContextSnapshot
from protocol.messages.undo import Checkpoint
from protocol.system import paths

MAX_CACHED_CONTEXTS = 10
"""How many turns can be undone without rereading the journal. Each may keep a compacted context in memory."""


@dataclass(slots=True)
class UndoPoint:
    """A finished turn, with what is needed to undo it or, once it is undone, to redo it."""

    turn_number: int
    prompt_id: str
    root: str
    """The root of the workspace that the turn ran in."""
    checkpoint: Checkpoint | None
    context_offset: int | None
    """Replaying the journal up to this offset gives the context to restore. None leaves the context as it is."""
    cached_context: ContextSnapshot | None
    """The context to restore, for the most recent turns."""
    is_owners: bool = True
    """The owner began this turn, or the one that it follows from."""
    is_follow_up: bool = False
    """A notice or a message began it, and it is undone with the turn before it."""


class UndoStack:
    """An undo stack and a redo stack. A `step` is "undo" or "redo", and selects one of them."""

    def __init__(self) -> None:
        self._stacks: dict[str, list[UndoPoint]] = {"undo": [], "redo": []}

    def peek(self, step: str) -> list[UndoPoint]:
        """Return the turns that this step would apply to: one and then its follow-ups, or none."""
        turns: list[UndoPoint] = []
        for point in reversed(self._stacks[step]):
            if step == "redo" and turns and not point.is_follow_up:
                break
            turns.append(point)
            if step == "undo" and not point.is_follow_up:
                break
        return turns[::-1] if step == "undo" else turns

    def list_checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints of the turns that are in effect, oldest first."""
        return [point.checkpoint for point in self._stacks["undo"] if point.checkpoint]

    def push(self, point: UndoPoint, is_notice: bool) -> None:
        """Add a turn that has just ended. After that, nothing can be redone.

        `is_notice` says that the end of a background process began it. In an agent that only other agents prompt, that
        is the one kind of follow-up.
        """
        stack = self._stacks["undo"]
        if not point.is_owners and stack and stack[-1].root == point.root:
            point.is_owners = stack[-1].is_owners
            point.is_follow_up = point.is_owners or is_notice
        stack.append(point)
        self._stacks["redo"].clear()
        self._trim_cache()

    def move(self, step: str, offset: int, context: ContextSnapshot) -> None:
        """Move one turn to the other stack. `context` is the one just before the step, which its reverse restores."""
        if not self._stacks[step]:
            return
        point = self._stacks[step].pop()
        if point.context_offset is not None:
            point.context_offset = offset
            point.cached_context = context
        reverse_step = "redo" if step == "undo" else "undo"
        self._stacks[reverse_step].append(point)
        self._trim_cache()

    def follow_move(self, old_root: str, new_root: str) -> None:
        """Make every undo and redo apply to the project in its new place."""
        for stack in self._stacks.values():
            for point in stack:
                if checkpoint := point.checkpoint:
                    root = paths.rebase(checkpoint.root, old_root, new_root)
                    former_root = checkpoint.former_root or checkpoint.root
                    point.checkpoint = replace(
                        checkpoint, root=root, former_root="" if former_root == root else former_root
                    )

    def forget_contexts(self) -> None:
        """Make every undo and redo restore files only. The owner has cleared the context, and it must stay cleared."""
        for stack in self._stacks.values():
            for point in stack:
                point.context_offset = None
                point.cached_context = None

    def _trim_cache(self) -> None:
        for stack in self._stacks.values():
            if len(stack) > MAX_CACHED_CONTEXTS:
                stack[-MAX_CACHED_CONTEXTS - 1].cached_context = None
