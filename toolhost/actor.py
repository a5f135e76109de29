"""The tool host actor. It runs each call once, and holds the result until the agent has journalled it."""

import asyncio
import logging
import resource
import uuid
from collections.abc import Awaitable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.instructions import Instructions, ReadSkill
from protocol.messages.toolhost import (
    INTERRUPTED,
    Caller,
    ForgetSession,
    ListTools,
    LockHolder,
    OutputTail,
    ReadLockHolder,
    ReadOutputTail,
    ReleaseCalls,
    ResolveCwd,
    RunTool,
    StopTools,
    ToolList,
    ToolResult,
)
from protocol.messages.undo import DropSnapshots
from protocol.system import paths, reinstallation
from protocol.text import replace_surrogates, strip_ansi
from toolhost import installation, registry, scratch
from toolhost.call import Call, CallServices
from toolhost.checkout_writers import CheckoutWriters
from toolhost.file_versions import SeenFilesTable
from toolhost.instructions.sources import OWNER_READER, ProjectInstructions, load_owner_instructions
from toolhost.locks import LockTable
from toolhost.procs import ProcessTable
from toolhost.residents import ResidentPool
from toolhost.runner import Runner
from toolhost.snapshot_owners import SnapshotOwners
from toolhost.snapshots import SnapshotManager
from toolhost.space import SpaceKeeper
from toolhost.survey import Surveyor
from toolhost.threads import FallbackExecutor
from toolhost.worktrees import WorktreeManager

log = logging.getLogger(__name__)

_OPEN_FILES_LIMIT = 8192
"""Each cached sandbox and each running call holds several descriptors, so the usual 1024 are too few."""


class HeldCall(NamedTuple):
    """A call that is running, or whose result the agent may still ask for."""

    caller: Caller
    batch: str
    call: Call | None
    """None if the request was answered without running anything."""
    result: asyncio.Future[ToolResult]


class ToolHost:
    """Handles the requests about tools and their calls. Its public parts handle their own."""

    def __init__(self, bus: Bus, keeps_reserve: bool) -> None:
        self._bus = bus
        self._epoch = uuid.uuid4().hex
        """Identifies this process, so that an agent can tell whether a call that it sent earlier may have been lost."""
        self._held: dict[str, dict[str, HeldCall]] = {}
        """By agent, then by call id."""
        self._project_instructions = ProjectInstructions()
        self._writers = CheckoutWriters()
        self.runner = Runner()
        self.processes = ProcessTable(bus, self._find_caller)
        self.snapshots = SnapshotManager(bus, self.runner)
        self.surveyor = Surveyor(self.runner, self._project_instructions)
        self.worktrees = WorktreeManager(bus, self.runner, self.snapshots)
        self._space = SpaceKeeper(bus, keeps_reserve)
        self._services = CallServices(
            bus=bus,
            runner=self.runner,
            locks=LockTable(),
            processes=self.processes,
            residents=ResidentPool(bus, self.runner),
            seen_files=SeenFilesTable(),
            snapshots=self.snapshots,
            snapshot_owners=SnapshotOwners(self.snapshots),
            space=self._space,
        )

    async def warm_up(self) -> None:
        """Start the launcher, probe the kernel and compile the shipped tools, ahead of the first call."""
        self._space.check()
        try:
            if reason := await self.runner.sandboxes.probe_namespaces():
                log.info("the sandbox does without user namespaces: %s", reason)
            installation.compile_tools()
        except (OllieError, OSError) as error:  # If this keeps tools from running, the first call reports it too.
            log.info("cannot prepare for tool calls: %s", error)

    @handles
    async def resolve_cwd(self, request: ResolveCwd) -> str:
        """Return the real path of a directory on this machine."""
        return paths.resolve_cwd(request.path, request.start)

    @handles
    async def list_tools(self, request: ListTools) -> ToolList:
        """Return the tools on this machine, with the rules and skills that apply."""
        self._space.check()
        project = request.workspace.root if request.workspace else ""
        usable, broken = registry.list_tools(request.environment, project)
        instructions = load_owner_instructions() if request.include_owner else Instructions()
        if request.workspace:
            instructions += self._project_instructions.load(request.workspace, request.yolo, request.environment)
        if reinstallation.is_under_way():  # The lists may lack what Ollie ships.
            raise reinstallation.InstallationMissing
        return ToolList(
            epoch=self._epoch,
            tools=usable,
            broken={name: replace_surrogates(reason) for name, reason in broken.items()},
            instructions=instructions,
            writers=self._writers.list_sessions(project) if project else [],
        )

    @handles
    async def read_skill(self, request: ReadSkill) -> str:
        """Return the text of a project's skill or, if the request names no workspace, of one of the owner's."""
        if request.workspace:
            reader = self._project_instructions.reader_for(request.workspace, request.yolo, request.environment)
        else:
            reader = OWNER_READER
        return reader.read_skill(request.path).instructions

    @handles
    async def run_tool(self, request: RunTool) -> ToolResult:
        """Start a call, unless it has been started already, and wait for its result."""
        # Nothing is awaited until the call has queued for its lock, so calls queue in the order of their arrival.
        calls = self._held.setdefault(request.caller.agent, {})
        if request.id not in calls:
            # A new batch means that the agent is done with the earlier ones.
            outdated = [call_id for call_id, held in calls.items() if held.batch != request.batch]
            _stop_calls([calls.pop(call_id) for call_id in outdated])
            calls[request.id] = self._start_call(request)
        result = await asyncio.shield(calls[request.id].result)
        return replace(result, writers=self._writers.list_met(request.caller.agent))

    @handles
    async def read_lock_holder(self, request: ReadLockHolder) -> LockHolder | None:
        """Return the oldest call that a call is queued behind."""
        waiting = self._held.get(request.agent, {}).get(request.id)
        if not waiting or not waiting.call:
            return None
        holders = {
            held.call.lock: LockHolder(held.caller.session, held.caller.agent, held.call.name)
            for calls in self._held.values()
            for held in calls.values()
            if held.call
        }
        blockers = self._services.locks.find_blockers(waiting.call.lock)
        return next((holders[lock] for lock in blockers if lock in holders), None)

    @handles
    async def read_output_tail(self, request: ReadOutputTail) -> OutputTail:
        """Wait for more of a running call's output. The agent cancels this when it has the result."""
        held = self._held.get(request.agent, {}).get(request.id)
        return await held.call.read_tail(request.seen) if held and held.call else OutputTail()

    @handles
    async def stop_tools(self, request: StopTools) -> dict[str, ToolResult]:
        """Stop an agent's calls, and return every result that is held for it."""
        calls = dict(self._held.get(request.agent, {}))
        await _stop_calls(calls.values())
        return {call_id: held.result.result() for call_id, held in calls.items()}

    @handles
    async def release_calls(self, request: ReleaseCalls) -> None:
        """Stop and forget an agent's calls, and also its background processes if the agent is gone."""
        self._writers.remove(agent=request.agent)
        await _stop_calls(self._held.pop(request.agent, {}).values())
        self._services.seen_files.unload(request.agent)
        if request.gone:
            self._services.seen_files.delete(agent=request.agent)
            await self.processes.remove_all(agent=request.agent)

    @handles
    async def forget_session(self, request: ForgetSession) -> None:
        """End everything that a session runs here, and delete its temporary files."""
        self._writers.remove(session=request.session)
        session_calls: list[HeldCall] = []
        for agent, calls in list(self._held.items()):
            if any(held.caller.session == request.session for held in calls.values()):
                session_calls += self._held.pop(agent).values()
        await _stop_calls(session_calls)
        await self.processes.remove_all(session=request.session)
        self.runner.forget_session(request.session)
        self._services.seen_files.delete(session=request.session)
        self._space.forget_session(request.session)
        await asyncio.to_thread(scratch.delete, request.session)

    @handles
    async def drop_snapshots(self, request: DropSnapshots) -> None:
        """Delete the snapshots that only these agents had a use for."""
        await self._bus.shielded(self._services.snapshot_owners.remove(request.agents))

    def _start_call(self, request: RunTool) -> HeldCall:
        if request.epoch not in (None, self._epoch):  # An earlier tool host may have run it.
            return self._answer_without_running(request, ToolResult(INTERRUPTED, is_error=True))
        ancestors = self._find_ancestors(request.caller)
        try:
            call = Call(request, ancestors, self._services)
        except OllieError as error:
            if reinstallation.is_under_way():  # It began after the agent last looked, and is why the tool is not found.
                text = "Nothing was run, because Ollie is being reinstalled. Send the call again."
                return self._answer_without_running(request, ToolResult(text, is_error=True))
            return self._answer_without_running(request, ToolResult(str(error), is_error=True, rejected=True))
        if call.lock.scope != "read" and not request.caller.read_only:
            self._writers.add(request.caller)
        result = self._bus.spawn(self._run_call(call))
        return HeldCall(caller=request.caller, batch=request.batch, call=call, result=result)

    def _find_ancestors(self, caller: Caller) -> set[str]:
        """Return the agents above a sub-agent. Each has a call or a background process here that waits for the next."""
        ancestors = set()
        while caller.parent_call:
            agent, call_id = caller.parent_call
            if agent in ancestors:
                break
            ancestors.add(agent)
            caller = self._find_caller(agent, call_id) or caller
        return ancestors

    def _find_caller(self, agent: str, call_id: str) -> Caller | None:
        call = self._held.get(agent, {}).get(call_id) or self.processes.get(agent, call_id)
        return call.caller if call else None

    def _answer_without_running(self, request: RunTool, result: ToolResult) -> HeldCall:
        future = asyncio.get_running_loop().create_future()
        future.set_result(self._finalize(result))
        return HeldCall(caller=request.caller, batch=request.batch, call=None, result=future)

    async def _run_call(self, call: Call) -> ToolResult:
        try:
            return self._finalize(await call.run())
        except Exception as error:  # Letting the actor crash would interrupt every other agent's calls too.
            log.exception("a call failed")
            text = f"a fault in Ollie ({error!r:.300}); `ollie logs` has the details"
            return self._finalize(ToolResult(text, is_error=True))

    def _finalize(self, result: ToolResult) -> ToolResult:
        """Make a result's text safe to send and to show, and add this host's epoch."""
        return replace(result, text=strip_ansi(replace_surrogates(result.text)), epoch=self._epoch)


def _stop_calls(calls: Iterable[HeldCall]) -> Awaitable[object]:
    """Stop calls, and return a future for their results.

    They are all stopped before any is awaited, so that none starts with the lock that another has just released.
    """
    results = []
    for held in calls:
        if held.call and not held.result.done():
            held.call.stop()
            results.append(held.result)
    return asyncio.shield(asyncio.gather(*results))


async def main(bus: Bus, keeps_reserve: bool = True) -> None:
    """Run the tool host. A remote one keeps no reserve on its disk, since it has no journals."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, _OPEN_FILES_LIMIT))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))

    asyncio.get_running_loop().set_default_executor(FallbackExecutor())
    host = ToolHost(bus, keeps_reserve)
    bus.spawn(host.warm_up())
    bus.spawn(host.runner.launcher.replace_when_frozen(bus.limits.freeze_seconds))
    try:
        await bus.serve(host, host.processes, host.snapshots, host.surveyor, host.worktrees)
    finally:
        host.runner.launcher.close()
