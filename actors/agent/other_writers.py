"""Tells the owner and the model when another job is writing in the same checkout."""

import contextlib

from actors.agent.blocks import new_block
from actors.agent.instructions import wrap_context
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.journal import records
from protocol.bus import Bus
from protocol.errors import NotFound
from protocol.messages import CATALOG
from protocol.messages.session import FindSession

_MAX_NAMES = 3
_FOR_MODEL = (
    "Another job is writing in this checkout too. Changes that you did not make are its unfinished work: "
    "do not commit, stash or revert them, and do not switch branches. Commit only your own files, by name."
)


class OtherWriterNotifier:
    """Gives that notice once in a turn."""

    def __init__(self, bus: Bus, store: AgentStore) -> None:
        self._bus = bus
        self._store = store
        self._notified_turn = 0

    async def notify(self, config: TurnConfig) -> None:
        """Give the notice if it is due. No call may be open."""
        state = self._store.state
        others = config.writers - {self._store.session_id}
        if not others or config.profile.read_only or self._notified_turn == state.turn_count:
            return
        self._notified_turn = state.turn_count

        names = []
        for session_id in sorted(others)[:_MAX_NAMES]:
            with contextlib.suppress(NotFound):
                names.append((await self._bus.ask(CATALOG, FindSession(session_id))).name)
        which = f" ({', '.join(names)})" if names else ""
        await self._store.write_note(
            "info", f"Another job{which} is writing in this checkout too. With --worktree, a job has its own."
        )
        block = new_block(state, "context", wrap_context([_FOR_MODEL]))
        await self._store.write_retrying(records.ModelNotified(blocks=[block]))
