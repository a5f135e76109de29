"""Has an agent follow its project to another directory."""

import contextlib

from actors.agent.blocks import new_block
from actors.agent.store import AgentStore
from actors.agent.worker import TurnWorker
from actors.journal import records
from protocol.blocks import Block
from protocol.bus import handles
from protocol.config import sandbox
from protocol.errors import ConfigError
from protocol.messages.agent import FollowMove
from protocol.system import paths


class MoveHandler:
    """Answers the session's request to follow a move. It moves no file, not even undo's snapshots."""

    def __init__(self, store: AgentStore, worker: TurnWorker, *, is_remote: bool) -> None:
        self._store = store
        self._state = store.state
        self._worker = worker
        self._is_remote = is_remote

    @handles
    async def follow_move(self, request: FollowMove) -> None:
        """Record the move, unless it is the one that was recorded last."""
        if self._state.last_move == (request.old_root, request.new_root):
            return
        async with self._worker.between_turns("move"):
            old_cwd = self._state.settings.cwd
            new_cwd = paths.rebase(old_cwd, request.old_root, request.new_root)
            blocks = self._announce(old_cwd, new_cwd) if new_cwd != old_cwd else []
            self._store.write(records.ProjectMoved(request.old_root, request.new_root, blocks=blocks), sync=True)

    def _announce(self, old_cwd: str, new_cwd: str) -> list[Block]:
        notice = f"The project has moved from {old_cwd} to {new_cwd}."
        for_model = f"{notice} Earlier messages have the old path; use the new one."
        if not self._is_remote:
            with contextlib.suppress(ConfigError):  # The next tool call reports a broken file.
                if sandbox.untrusted_files(new_cwd):
                    notice += " Trust is given to a path, so its own policy grants nothing until `ollie trust`."
        return [new_block(self._state, "info", notice, name="move"), new_block(self._state, "context", for_model)]
