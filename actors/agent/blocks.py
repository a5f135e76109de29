"""Makes the blocks of an agent's transcript, and holds the partial blocks that are still being streamed."""

import os
import time
from typing import Any

import msgspec

from actors.agent.events import ChangeNotifier
from actors.journal.state import AgentState
from protocol.blocks import Block
from protocol.messages.agent import BlockDelta

WAIT_BLOCK_NAME = "wait"
"""The name of the status line that says what the running turn waits for."""

_STATUS_KEY = "progress"


def new_block(state: AgentState, role: str, content: str, **fields: Any) -> Block:
    """Return a block with an unused id. It belongs to the latest turn, unless `turn` is given."""
    block_id = os.urandom(4).hex()
    while state.has_block(block_id):
        block_id = os.urandom(4).hex()
    fields.setdefault("turn", state.turn_count)
    return Block(role=role, id=block_id, content=content, time=round(time.time(), 3), **fields)


def plan_blocks(state: AgentState, **fields: Any) -> list[Block]:
    """Return a block that shows the model its plan, or no block if the plan is empty or the model has seen it."""
    plan = state.plan.strip()
    if not plan or state.plan == state.plan_seen:
        return []
    return [new_block(state, "context", f"<plan>\n{plan}\n</plan>", name="plan", **fields)]


class PartialBlock:
    """A block whose text is still arriving. It either grows piece by piece, or is a status line that is replaced."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.pieces: list[str] = []
        self.replacements = 0
        """For a status line, how often its text has been set."""

    def replace(self, text: str) -> None:
        """Set the whole text."""
        self.pieces = [text]
        self.replacements += 1

    def delta_since(self, seen: int) -> BlockDelta | None:
        """Return what has changed for a reader whose last delta had this `seen`, or None if nothing has."""
        is_status = self.replacements > 0
        version = self.replacements if is_status else len(self.pieces)
        if version == seen:
            return None
        text = "".join(self.pieces if is_status else self.pieces[seen:])
        return BlockDelta(msgspec.structs.replace(self.block, content=text), seen=version, whole=is_status)


class PartialBlocks:
    """The partial blocks that clients are shown: the model's text so far, a call's output, a status line, and lists.

    They are never journalled. Each has a key, which is its role, or a list's name.
    """

    def __init__(self, state: AgentState, changes: ChangeNotifier) -> None:
        self._state = state
        self._changes = changes
        self._partials: dict[str, PartialBlock] = {}

    @property
    def has_status(self) -> bool:
        """Whether a status line is being shown."""
        return _STATUS_KEY in self._partials

    def text(self, role: str) -> str:
        """Return the text that has arrived so far in a role."""
        partial = self._partials.get(role)
        return "".join(partial.pieces) if partial else ""

    def deltas(self, seen: dict[str, int]) -> list[BlockDelta]:
        """Return what is new to a reader. `seen` has the reader's position in each block, by the block's id."""
        deltas = (partial.delta_since(seen.get(partial.block.id, 0)) for partial in self._partials.values())
        return [delta for delta in deltas if delta]

    def append(self, role: str, piece: str) -> None:
        """Add streamed text to the partial block of a role."""
        if role not in self._partials:
            self._start(role, role=role)
        self._partials[role].pieces.append(piece)
        self._changes.notify()

    def append_line(self, name: str, line: str, max_lines: int) -> None:
        """Add a line to a named list. A list that is full is replaced by a new one."""
        if name not in self._partials or len(self._partials[name].pieces) >= max_lines:
            self._start(name, role="info", name=name)
        self._partials[name].pieces.append(line + "\n")
        self._changes.notify()

    def show_status(self, text: str, name: str = "") -> None:
        """Show a status line, in place of the last one."""
        if not self.has_status or self._partials[_STATUS_KEY].block.name != name:
            self._start(_STATUS_KEY, role="info", name=name)
        self._partials[_STATUS_KEY].replace(text)
        self._changes.notify()

    def show_output(self, call_id: str, text: str) -> None:
        """Show the latest lines of a running call, in place of those before. Discard them when it ends."""
        if "output" not in self._partials:
            self._start("output", role="output")
        output = self._partials["output"]
        output.block.call = call_id
        output.replace(text)
        self._changes.notify()

    def final_block(self, role: str, content: str) -> Block:
        """Return the finished block for a role. It takes the id of a partial block that it extends."""
        block = new_block(self._state, role, content)
        partial = self._partials.get(role)
        if partial and content.startswith(self.text(role)) and not self._state.has_block(partial.block.id):
            block.id = partial.block.id
        return block

    def discard(self, role: str) -> None:
        """Drop the partial block of a role, if there is one."""
        self._partials.pop(role, None)

    def clear_status(self) -> None:
        """Drop the status line, if there is one."""
        self._partials.pop(_STATUS_KEY, None)

    def clear(self) -> None:
        """Drop every partial block."""
        self._partials.clear()

    def _start(self, key: str, role: str, name: str = "") -> None:
        self._partials[key] = PartialBlock(new_block(self._state, role, "", name=name, partial=True))
