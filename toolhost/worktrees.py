"""Makes, saves, merges and removes jobs' worktrees.

This module decides which steps run, and in which sandbox. The work is done by `toolhost.tools.worktree`. Nothing
outside a job's sandbox reads its repository, so nothing that the job has written there can run anywhere else.
"""

import asyncio
import contextlib
import logging
import os
import shlex
import weakref
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.config.tools import ToolMeta
from protocol.errors import ActorDied, ConfigError, OllieError
from protocol.messages.toolhost import Caller
from protocol.messages.worktrees import (
    DiffWorktree,
    FindProject,
    FinishWorktree,
    MergeResult,
    MergeWorktree,
    PrepareWorktree,
    ReleaseWorktree,
    RemoveWorktrees,
    SavedWork,
    SaveWorktree,
    Worktree,
)
from protocol.system import paths, worktrees
from protocol.system.worktrees import Origin, WorktreeSpec
from protocol.text import decode_utf8, pluralize, strip_ansi, truncate_line
from protocol.workspace import Workspace
from toolhost import scratch
from toolhost.launcher.client import NotStartedError
from toolhost.launcher.messages import HIDDEN
from toolhost.paths import beneath, within_any
from toolhost.registry import ResolvedTool
from toolhost.runner import Runner
from toolhost.sandbox import landlock_rules
from toolhost.snapshots import SnapshotManager

log = logging.getLogger(__name__)

_JOB_STEPS = ("checkout", "collect")
_TIMEOUT_SECONDS = 600
_MAX_ATTEMPTS = 5
_MAX_ERROR_CHARS = 3000
_REMOVED_SUFFIX = ".removed"
_GIT_VARIABLES = (
    "XDG_CONFIG_HOME",
    "TZ",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
)


class WorktreeManager:
    """Handles the requests about worktrees, one at a time for each."""

    def __init__(self, bus: Bus, runner: Runner, snapshots: SnapshotManager) -> None:
        self._bus = bus
        self._runner = runner
        self._snapshots = snapshots
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    @handles
    async def prepare(self, request: PrepareWorktree) -> Worktree:
        """Make a worktree, or bring it up to date with its project."""
        async with self._locked(_directory(request.spec)):
            origin = await self._refresh(_load_origin(request.spec))
        return Worktree(cwd=_top(origin) + origin.folder, branch=origin.spec.branch)

    @handles
    async def save(self, request: SaveWorktree) -> SavedWork:
        """Copy a job's work to the mirror, and to its branch in the project."""
        async with self._opened(request.spec) as origin:
            return await self._save(origin)

    @handles
    async def diff(self, request: DiffWorktree) -> tuple[Worktree, str]:
        """Save a job's work, and return it as a patch."""
        async with self._opened(request.spec) as origin:
            saved = await self._save(origin)
            return saved.worktree, await self._run_step(origin, "diff", binary=request.binary)

    @handles
    async def find_project(self, request: FindProject) -> str:
        """Return the job's directory in another checkout of its repository, or "" if `near` is in none."""
        origin = worktrees.read_origin(_directory(request.spec))
        checkout = worktrees.find_checkout(request.near)
        if not origin or not checkout or worktrees.top_of(checkout):
            return ""
        with contextlib.suppress(OllieError):
            if checkout == origin.project or await self._run_step(origin, "recognize", checkout=checkout):
                return checkout + origin.folder
        return ""

    @handles
    async def merge(self, request: MergeWorktree) -> tuple[Worktree, MergeResult]:
        """Merge a job's work into a checkout. It completes even if the asker goes away."""
        return await self._bus.shielded(self._merge(request))

    @handles
    async def release(self, request: ReleaseWorktree) -> None:
        """Record whether the branch goes with the worktree. Raise OllieError if work would be lost unasked."""
        spec = request.spec
        if request.force or not spec.branch:
            # This waits for no other request, so that a job whose repository hangs git can still be dropped.
            with contextlib.suppress(OllieError, OSError):
                if spec.branch and not worktrees.read_origin(_directory(spec)):
                    await self.prepare(PrepareWorktree(spec))
                worktrees.write_origin(_directory(spec), replace(_load_origin(spec), deletes_branch=True))
            return

        name = shlex.quote(spec.name)
        discard = f"`ollie drop --force {name}` discards it"
        unsaved = await self._finish_subagents(spec.session)
        try:
            async with self._opened(spec) as origin:
                saved = await self._save(origin)
                is_unmerged, other_work = await self._run_step(origin, "unmerged")
        except OllieError as error:
            raise OllieError(f"cannot tell whether {name} has unmerged work ({error}); {discard}") from None

        if is_unmerged and (saved.unpublished or not request.keep_branch):
            files = pluralize(saved.worktree.changed, "changed file")
            raise OllieError(f"{name} has unmerged work ({files}); `ollie merge {name}` merges it, and {discard}")
        if other_work := other_work + [f"a sub-agent's worktree in {directory}" for directory in unsaved]:
            things = truncate_line(", ".join(other_work), _MAX_ERROR_CHARS)
            raise OllieError(f"{name} has work in {_top(origin)} that no merge takes: {things}; {discard}")
        worktrees.write_origin(_directory(spec), replace(origin, deletes_branch=not is_unmerged))

    @handles
    async def finish(self, request: FinishWorktree) -> None:
        """Remove a sub-agent's worktree, unless it has work that its branch does not."""
        await self._finish_subagent(worktrees.directory(request.session, request.agent))

    @handles
    async def remove(self, request: RemoveWorktrees) -> None:
        """Remove a deleted session's worktree, and those of its sub-agents."""
        directory = worktrees.directory(request.session)
        if os.path.exists(directory):
            # Its sub-agents' work was for its own repository, so it goes with that.
            for each in (*_list_subagent_directories(request.session), directory):
                async with self._locked(each):
                    await self._remove(each)
        else:
            await self._finish_subagents(request.session)
        for leftover in worktrees.list_directories(request.session):
            if leftover.endswith(_REMOVED_SUFFIX):
                await asyncio.to_thread(scratch.delete_tree, leftover)

    @contextlib.asynccontextmanager
    async def _locked(self, directory: str) -> AsyncIterator[None]:
        try:
            async with self._locks.setdefault(directory, asyncio.Lock()):
                yield
        except OSError as error:
            raise OllieError(f"cannot use {error.filename or directory}: {error.strerror or error}") from None

    @contextlib.asynccontextmanager
    async def _opened(self, spec: WorktreeSpec) -> AsyncIterator[Origin]:
        """Lock a worktree, and put back any part of it that has been deleted."""
        async with self._locked(_directory(spec)):
            origin = _load_origin(spec)
            top = _top(origin)
            has_mirror = os.path.exists(f"{worktrees.mirror_of(top)}/{worktrees.MIRROR_STATE_FILE}")
            is_whole = origin.is_checked_out and has_mirror and worktrees.has_repository(top)
            yield origin if is_whole else await self._refresh(origin)

    async def _refresh(self, origin: Origin) -> Origin:
        top = _top(origin)
        directory = os.path.dirname(top)
        if not origin.is_checked_out or not os.path.isdir(top) or not os.listdir(top):
            origin = replace(origin, is_checked_out=False)
            worktrees.write_origin(directory, origin)
            # The included files are copied from outside the sandbox. No process of the job can write a new folder.
            await asyncio.to_thread(scratch.delete_tree, top)
            os.mkdir(top)
        elif os.path.lexists(f"{top}/.git") and not worktrees.has_repository(top):
            # The sandbox protects parts of it, so it cannot be replaced from inside.
            os.rename(f"{top}/.git", f"{directory}/.damaged-{os.urandom(4).hex()}")
        os.makedirs(worktrees.mirror_of(top), exist_ok=True)

        branch = await self._run_step(origin, "fetch")
        await self._run_step(origin, "checkout")
        ready = replace(origin, spec=replace(origin.spec, branch=branch), is_checked_out=True)
        if ready != origin:
            worktrees.write_origin(directory, ready)
        return ready

    async def _save(self, origin: Origin, commit: bool = False) -> SavedWork:
        try:
            work = await self._run_step(origin, "collect", commit=commit)
            branch, changed, unpublished = await self._run_step(origin, "save", work=work)
        finally:
            with contextlib.suppress(OSError):
                os.truncate(_pack_path(origin), 0)
        worktree = Worktree(cwd=_top(origin) + origin.folder, branch=branch, changed=changed)
        return SavedWork(worktree=worktree, unpublished=truncate_line(unpublished, _MAX_ERROR_CHARS))

    async def _merge(self, request: MergeWorktree) -> tuple[Worktree, MergeResult]:
        async with self._opened(request.spec) as origin:
            saved = await self._save(origin, commit=True)
            checkout = request.into.removesuffix(origin.folder) if request.into else origin.project
            answer = await self._snapshots.as_writer(checkout, self._run_step(origin, "merge", checkout=checkout))
        result = msgspec.convert(answer, MergeResult)
        return saved.worktree, replace(result, report=strip_ansi(result.report))

    async def _finish_subagents(self, session: str) -> list[str]:
        """Finish the worktrees that a session's sub-agents have left, and return those that had to be kept."""
        directories = _list_subagent_directories(session)
        return [directory for directory in directories if not await self._finish_subagent(directory)]

    async def _finish_subagent(self, directory: str) -> bool:
        """Save a sub-agent's work and remove its worktree. Return False if the worktree has to stay."""
        try:
            async with self._locked(directory):
                origin = worktrees.read_origin(directory)
                if origin and origin.is_checked_out:
                    saved = await self._save(origin)
                    _, other_work = await self._run_step(origin, "unmerged")
                    if other_work or (saved.unpublished and saved.worktree.changed):
                        raise OllieError(f"its branch lacks some of its work: {saved.unpublished or other_work[0]}")
                    worktrees.write_origin(directory, replace(origin, deletes_branch=not saved.worktree.changed))
                elif origin:
                    worktrees.write_origin(directory, replace(origin, deletes_branch=True))
                await self._remove(directory)
        except OllieError as error:
            log.warning("a sub-agent's worktree is kept in %s: %s", directory, error)
            return False
        return True

    async def _remove(self, directory: str) -> None:
        if origin := worktrees.read_origin(directory):
            top = _top(origin)
            if origin.deletes_branch:
                try:
                    os.makedirs(top, exist_ok=True)
                    await self._run_step(origin, "delete")
                except OllieError as error:
                    log.warning("cannot delete the branch %s: %s", origin.spec.branch, error)
            await asyncio.to_thread(scratch.delete_tree, scratch.locate(origin.spec.session, top, False).cache)
        with contextlib.suppress(FileNotFoundError):
            os.rename(directory, directory + _REMOVED_SUFFIX)
        await asyncio.to_thread(scratch.delete_tree, directory + _REMOVED_SUFFIX)

    async def _run_step(self, origin: Origin, step: str, **arguments: object) -> Any:
        """Run a step of the worktree program, and return its answer. Raise OllieError if it fails."""
        for _ in range(_MAX_ATTEMPTS - 1):
            with contextlib.suppress(ActorDied, NotStartedError):  # The launcher died, and took the program with it.
                return await self._run_step_once(origin, step, arguments)
        return await self._run_step_once(origin, step, arguments)

    async def _run_step_once(self, origin: Origin, step: str, arguments: dict[str, object]) -> Any:
        spec = origin.spec
        top = _top(origin)
        pack = _pack_path(origin)
        root = top
        if step in _JOB_STEPS:
            meta = ToolMeta(grants={"rw": [pack]})
            is_confined = not spec.yolo and _has_landlock()
        else:
            meta = ToolMeta(grants={"rw": [top, worktrees.mirror_of(top)], "ro": [pack]})
            is_confined = bool(spec.parent_root) and not spec.yolo
            root = spec.parent_root if is_confined else top
        program = ResolvedTool(name="worktree", meta=meta, argv=[], shipped_tool="worktree")
        caller = Caller(session=spec.session, agent="", workspace=Workspace.at(root), environment=spec.environment)

        output = bytearray()
        try:
            os.close(os.open(pack, os.O_WRONLY | os.O_CREAT, 0o600))
            hidden = await self._list_hidden(caller, program) if is_confined and step == "collect" else []
            request = {"step": step, "origin": origin, "top": top, "pack": pack, "hidden": hidden, **arguments}
            stdin = msgspec.json.encode({"request": msgspec.json.encode(request).decode()})
            status = await self._runner.run_to_completion(
                caller, program, stdin, output.extend, timeout=_TIMEOUT_SECONDS, confined=is_confined
            )
        except TimeoutError:
            raise OllieError(f"git did not finish in {_TIMEOUT_SECONDS} s; see what holds it up in {top}") from None
        except OSError as error:
            raise OllieError(f"cannot use {error.filename or top}: {error.strerror or error}") from None
        if status:
            message = truncate_line(decode_utf8(output), _MAX_ERROR_CHARS)
            raise OllieError(message or "the process that runs git was killed; try again")
        (answer,) = msgspec.json.decode(output.splitlines()[-1])
        return answer

    async def _list_hidden(self, caller: Caller, program: ResolvedTool) -> list[str]:
        """Return the paths in a worktree that its sandbox covers, from its top."""
        top = caller.workspace.root
        context = await self._runner.prepare(caller, program, confined=True)
        mounts = context.sandbox.plan.mounts if context.sandbox else ()
        return [os.path.relpath(path, top) for path, kind in mounts if kind == HIDDEN and beneath(path, top)]


def _load_origin(spec: WorktreeSpec) -> Origin:
    """Return a worktree's origin, updated from its spec and stored. Raise ConfigError outside a repository."""
    directory = _directory(spec)
    stored = worktrees.read_origin(directory)
    if stored and spec.cwd.endswith(stored.folder):
        origin = replace(stored, project=spec.cwd.removesuffix(stored.folder))
    elif stored:
        origin = stored
    else:
        origin = _find_origin(spec)
        paths.make_private_dir(directory)

    environment = _select_environment(spec.environment, origin.project)
    origin = replace(origin, spec=replace(spec, branch=spec.branch or origin.spec.branch, environment=environment))
    if origin != stored:
        worktrees.write_origin(directory, origin)
    return origin


def _find_origin(spec: WorktreeSpec) -> Origin:
    project = worktrees.find_checkout(spec.cwd)
    if not project:
        raise ConfigError(
            f"{spec.cwd} is not in a git repository, which a worktree needs; run `git init`, or do without"
        )
    if worktrees.top_of(project) and not spec.agent:
        raise ConfigError(f"{spec.cwd} is in another job's worktree; start this one from the project")
    origin = Origin(
        spec=spec,
        project=project,
        folder=spec.cwd.removeprefix(project),
        tree_name=os.path.basename(project).lstrip(".") or "project",
    )
    # If only the record was lost, the files beside it are the job's work.
    return replace(origin, is_checked_out=bool(spec.branch) and os.path.isdir(_top(origin)))


def _select_environment(environment: dict[str, str], project: str) -> dict[str, str]:
    """Return the variables that git needs. Its PATH has no directory that a job's work could reach."""
    entries = [entry for entry in environment.get("PATH", "").split(":") if entry.startswith("/")]
    safe = [entry for entry in entries if not within_any(os.path.realpath(entry), [project, worktrees.root()])]
    selected = {name: environment[name] for name in _GIT_VARIABLES if name in environment}
    return selected | {"PATH": ":".join([*safe, os.defpath])}


def _has_landlock() -> bool:
    """Return whether there is a sandbox here. Without one, a job can only have run with `--yolo`."""
    try:
        return bool(landlock_rules.abi_version())
    except OllieError:
        return False


def _list_subagent_directories(session: str) -> list[str]:
    found = set(worktrees.list_directories(session)) - {worktrees.directory(session)}
    return [directory for directory in sorted(found) if not directory.endswith(_REMOVED_SUFFIX)]


def _directory(spec: WorktreeSpec) -> str:
    return worktrees.directory(spec.session, spec.agent)


def _top(origin: Origin) -> str:
    return f"{_directory(origin.spec)}/{origin.tree_name}"


def _pack_path(origin: Origin) -> str:
    return f"{_directory(origin.spec)}/.pack"
