"""An agent's part in worktrees: it has its job's and its sub-agents' made ready before their work, and saved after."""

import asyncio
import contextlib
import shlex

from msgspec.structs import replace

from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfigLoader
from actors.journal.records import SubagentSpawned
from actors.journal.settings import Settings
from actors.journal.state import TurnState
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import CATALOG, TOOLHOST, session_address
from protocol.messages.agent import Outcome
from protocol.messages.session import FindSession
from protocol.messages.worktrees import FinishWorktree, OpenWorktree, PrepareWorktree, SaveJob, SaveWorktree
from protocol.system import worktrees
from protocol.system.worktrees import WorktreeSpec
from protocol.text import pluralize, truncate_line

_SAVE_TIMEOUT_SECONDS = 30


class SubagentWorktrees:
    """The worktrees of an agent's sub-agents. Each leaves its work on a branch, which the agent's model merges."""

    def __init__(self, bus: Bus, store: AgentStore, config_loader: TurnConfigLoader) -> None:
        self._bus = bus
        self._store = store
        self._config_loader = config_loader

    async def create(self, spawned: SubagentSpawned) -> Settings:
        """Make a sub-agent's worktree, and return the settings with which it works there."""
        worktree = await self._bus.ask(TOOLHOST, PrepareWorktree(await self._describe(spawned)))
        return replace(spawned.settings, cwd=worktree.cwd, project=worktrees.top_of(worktree.cwd), is_apart=True)

    async def save(self, spawned: SubagentSpawned, outcome: Outcome) -> Outcome:
        """Save a sub-agent's work, and return its outcome with a line that says where that is."""
        try:
            saved = await self._bus.ask(TOOLHOST, SaveWorktree(await self._describe(spawned)))
            if saved.unpublished:
                raise OllieError(saved.unpublished)
        except OllieError as error:
            kept = worktrees.directory(self._store.session_id, spawned.child)
            note = f"[Its work could not be put on a branch ({error}). Tell the user that it is in {kept}.]"
        else:
            branch = shlex.quote(saved.worktree.branch)
            files = pluralize(saved.worktree.changed, "file")
            note = f"[It changed {files}, on the branch {branch}. `git merge {branch}` brings that here.]"
            note = note if saved.worktree.changed else "[It changed no file.]"
        if outcome.status == "done":
            return replace(outcome, reply=f"{outcome.reply.rstrip()}\n\n{note}")
        return replace(outcome, error=f"{outcome.error} {note}")

    async def remove(self, spawned: SubagentSpawned) -> None:
        """Remove the worktree of a sub-agent that is gone."""
        with contextlib.suppress(OllieError):
            await self._bus.ask(TOOLHOST, FinishWorktree(self._store.session_id, spawned.child))

    async def _describe(self, spawned: SubagentSpawned) -> WorktreeSpec:
        session = await self._config_loader.fetch_environment()
        return WorktreeSpec(
            session=self._store.session_id,
            agent=spawned.child,
            cwd=spawned.settings.cwd,
            name=spawned.name or f"{session.name}-{spawned.child[:4]}",
            title=truncate_line(spawned.task.text),
            environment=session.tool_environment,
            parent_root=spawned.settings.workspace.root,
            yolo=session.yolo or spawned.task.yolo,
        )


async def prepare(bus: Bus, store: AgentStore, turn: TurnState) -> None:
    """Bring the worktree up to date at the start of a turn. At the first, tell the owner how to get the work."""
    if not _is_in_jobs_worktree(store) or turn.has_instructions:
        return
    worktree = await bus.ask(session_address(store.session_id), OpenWorktree())
    if worktree and store.state.turn_count == 1:
        info = await bus.ask(CATALOG, FindSession(store.session_id))
        name = shlex.quote(info.name)
        commands = "" if info.ephemeral else f" `ollie diff {name}` shows its work, and `ollie merge {name}` merges it."
        await store.write_note("info", f"This job works on {worktree.branch}, from your last commit.{commands}")


async def save(bus: Bus, store: AgentStore) -> str:
    """Have the turn's work copied to the job's branch. Return what the owner must be told if that fails."""
    if not _is_in_jobs_worktree(store):
        return ""
    try:
        return await asyncio.wait_for(bus.ask(session_address(store.session_id), SaveJob()), _SAVE_TIMEOUT_SECONDS)
    except TimeoutError:
        return "This turn's work is still being saved, so its branch may be behind; `ollie diff` waits for that."
    except OllieError as error:
        return f"This turn's work is only in {store.state.settings.cwd}, since it could not be saved: {error}"


def _is_in_jobs_worktree(store: AgentStore) -> bool:
    """A sub-agent's work is saved with its parent's, or by its parent."""
    settings = store.state.settings
    return not settings.parent and bool(worktrees.top_of(settings.cwd))
