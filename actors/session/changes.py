"""What a session's job has changed: its worktree, if it has one, its diff and its merge."""

import contextlib
import os
import shlex

from msgspec.structs import replace

from actors import hosts
from actors.session import environment, store
from actors.session.check import CheckedPrompts
from actors.session.store import SessionStore
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import TOOLHOST, agent_address
from protocol.messages.agent import QueuePrompt
from protocol.messages.undo import Checkpoint, DiffCheckpoints, ListCheckpoints
from protocol.messages.worktrees import (
    DiffJob,
    DiffWorktree,
    FindProject,
    FollowProject,
    MergeJob,
    MergeResult,
    MergeWorktree,
    OpenWorktree,
    PrepareWorktree,
    ReleaseJob,
    ReleaseWorktree,
    SaveJob,
    SaveWorktree,
    Worktree,
)
from protocol.system import worktrees
from protocol.system.worktrees import WorktreeSpec
from protocol.text import pluralize, truncate_line

_MAX_LISTED_CHARS = 2000
_RESOLVE_PROMPT = (
    "Your work conflicts with {target} in: {paths}. Run `git merge {commit}`, and resolve each conflict so that both "
    "sides keep what they meant. Check that the result works, then `git add` the files and commit."
)


class JobChanges:
    """Handles the requests about the session's changes. The tool host does the work."""

    def __init__(self, bus: Bus, session: SessionStore, checked_prompts: CheckedPrompts) -> None:
        self._bus = bus
        self._session = session
        self._checked_prompts = checked_prompts

    async def find_cwd(self) -> str:
        """Return the directory in which a new agent works."""
        worktree = self._session.info.worktree
        if worktree and not (worktree.cwd and os.path.isdir(worktree.cwd)):
            worktree = await self.open_worktree(OpenWorktree())
        return worktree.cwd if worktree else self._session.info.cwd

    @handles
    async def open_worktree(self, request: OpenWorktree) -> Worktree | None:
        """Make the session's worktree or bring it up to date, and return it. Most sessions have none."""
        if not self._session.info.worktree:
            return None
        worktree = await self._bus.ask(TOOLHOST, PrepareWorktree(self._describe_worktree()))
        self._store(replace(worktree, changed=self._session.info.worktree.changed))
        return worktree

    @handles
    async def save_job(self, request: SaveJob) -> str:
        """Copy the work in the worktree to its branch. Return why that was not done, or "" if it was."""
        if not self._session.info.worktree:
            return ""
        return await self._bus.shielded(self._save())  # The turn that asks waits only so long.

    @handles
    async def diff_job(self, request: DiffJob) -> str:
        """Return all that the job has changed, as a patch."""
        if not self._session.info.worktree:
            return await self._diff_turns()
        worktree, patch = await self._bus.ask(TOOLHOST, DiffWorktree(self._describe_worktree(), request.binary))
        self._store(worktree)
        return patch

    @handles
    async def follow_project(self, request: FollowProject) -> None:
        """Take the client's checkout for the project, if the project has been moved there."""
        info = self._session.info
        if not info.worktree or (os.path.isdir(info.cwd) and worktrees.find_checkout(info.cwd)):
            return
        if cwd := await self._bus.ask(TOOLHOST, FindProject(self._describe_worktree(), request.near)):
            self._session.update_info(cwd=cwd)

    @handles
    async def merge_job(self, request: MergeJob) -> str:
        """Merge the job's work into the current branch, and return a report. Raise OllieError if nothing was merged."""
        info = self._session.info
        name = shlex.quote(info.name)
        if not info.worktree:
            raise OllieError(f"{name} has no worktree, so its changes are in {info.cwd} already; commit them there")
        if store.has_work(info.id):
            raise OllieError(f"{name} is still at work; wait for it, or stop it with `o {name} ctl stop`")

        into = await self._bus.ask(TOOLHOST, FindProject(self._describe_worktree(), request.near))
        try:
            worktree, result = await self._bus.ask(TOOLHOST, MergeWorktree(self._describe_worktree(), into))
        except OllieError as error:
            raise OllieError(f"cannot merge {name}: {error}") from None
        self._store(worktree)
        if not result.conflicts:
            return result.report

        paths = truncate_line(", ".join(result.conflicts), _MAX_LISTED_CHARS)
        conflict = f"{name} conflicts with {result.target} in {paths}"
        if not request.hand_back:
            raise OllieError(
                f"{conflict}, so nothing was changed; `ollie merge --resolve {name}` has the job resolve that"
            )
        await self._hand_back(request.id, result, paths)
        raise OllieError(f"{conflict}, and is now resolving that; merge it again when it is done")

    @handles
    async def release_job(self, request: ReleaseJob) -> None:
        """Get the worktree ready to be removed with the session. Raise OllieError if work would be lost."""
        info = self._session.info
        if not info.worktree:
            return
        release = ReleaseWorktree(self._describe_worktree(), force=request.force, keep_branch=info.ephemeral)
        try:
            await self._bus.ask(TOOLHOST, release)
        except OllieError:
            self._session.update_info(ephemeral=False)  # It stays, so the owner has to be able to find it.
            raise

    async def _save(self) -> str:
        saved = await self._bus.ask(TOOLHOST, SaveWorktree(self._describe_worktree()))
        self._store(saved.worktree)
        return saved.unpublished and f"The branch {saved.worktree.branch} was not updated: {saved.unpublished}."

    async def _hand_back(self, request_id: str, result: MergeResult, paths: str) -> None:
        """Prompt the job's first agent to resolve a conflict."""
        agent = next((agent for agent in self._session.stored.agents if not agent.parent), None)
        if not agent:
            raise OllieError("the job has no agent left to resolve its conflicts; prompt a new one")
        text = _RESOLVE_PROMPT.format(target=result.target, paths=paths, commit=result.commit)
        await self._checked_prompts.queue_as_before(agent.id, QueuePrompt(request_id, text))

    async def _diff_turns(self) -> str:
        """Return the changes of the turns that have not been undone, from the snapshots that undo keeps."""
        info = self._session.info
        if info.ephemeral:
            raise OllieError("an ephemeral job's changes are not recorded; use `git diff`")
        finished: list[Checkpoint] = []
        running: list[Checkpoint] = []
        for agent in self._session.stored.agents:
            if not agent.parent:
                with contextlib.suppress(NotFound):
                    turns = await self._bus.ask(agent_address(info.id, agent.id), ListCheckpoints())
                    finished += turns.finished
                    running += turns.running

        patch = ""
        recorded = [checkpoint for checkpoint in finished if not checkpoint.error]
        for place in dict.fromkeys(map(_place_of, recorded + running)):
            root, former_root = place
            host = await hosts.connect(self._bus, info.remote, self._session.environment)
            request = DiffCheckpoints(
                session=info.id,
                root=root,
                former_root=former_root,
                yolo=info.yolo or any(checkpoint.yolo for checkpoint in recorded + running),
                finished=[checkpoint.key for checkpoint in recorded if _place_of(checkpoint) == place],
                running=[checkpoint.key for checkpoint in running if _place_of(checkpoint) == place],
            )
            patch += await self._bus.ask(host, request)
        if errors := [checkpoint.error for checkpoint in finished if checkpoint.error]:
            patch += f"[The changes of {pluralize(len(errors), 'turn')} were not recorded: {errors[-1]}.]\n"
        return patch

    def _describe_worktree(self) -> WorktreeSpec:
        info = self._session.info
        return WorktreeSpec(
            session=info.id,
            cwd=info.cwd,
            name=info.name,
            branch=info.worktree.branch if info.worktree else "",
            title=info.title,
            environment=environment.for_tools(self._session.environment, self._session.stored.overrides),
            yolo=info.yolo,
        )

    def _store(self, worktree: Worktree) -> None:
        if worktree != self._session.info.worktree:
            self._session.update_info(worktree=worktree)


def _place_of(checkpoint: Checkpoint) -> tuple[str, str]:
    """Return what checkpoints must share to be in one store, and to apply to one directory."""
    return checkpoint.root, checkpoint.former_root
