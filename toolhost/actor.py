"""The tool host actor. It runs each call once, and holds the result until the agent has journalled it."""

import asyncio
import contextlib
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
    ReleaseCalls,
    ResolveCwd,
    RunTool,
    StopTools,
    ToolList,
    ToolResult,
)
from protocol.system import paths
from protocol.text import replace_surrogates, strip_ansi
from toolhost import installation, instructions, registry, scratch
from toolhost.call import Call
from toolhost.instructions import Projects
from toolhost.locks import Locks
from toolhost.procs import Procs
from toolhost.residents import Residents
from toolhost.runner import Runner
from toolhost.snapshots import Snapshots

log = logging.getLogger(__name__)
_OPEN_FILES = 8192


class Held(NamedTuple):
    caller: Caller
    batch: str
    call: Call | None
    """None if it was answered without being run."""
    result: asyncio.Future[ToolResult]


class ToolHost:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._epoch = uuid.uuid4().hex
        self._locks, self._projects = Locks(), Projects()
        self._held: dict[str, dict[str, Held]] = {}
        """By agent, then by call id."""
        self.runner = Runner()
        self.procs = Procs(bus)
        self._residents = Residents(bus, self.runner)
        self.snapshots = Snapshots(bus, self.runner)

    @handles
    async def locate(self, request: ResolveCwd) -> str:
        return paths.resolve_cwd(request.path, request.start)

    @handles
    async def list_tools(self, request: ListTools) -> ToolList:
        usable, broken = registry.survey(request.environment)
        guidance = instructions.guidance() if request.include_owner else Instructions()
        if request.workspace:
            guidance += self._projects.guidance(request.workspace, request.yolo, request.environment)
        return ToolList(self._epoch, usable, {name: replace_surrogates(why) for name, why in broken.items()}, guidance)

    @handles
    async def read_skill(self, request: ReadSkill) -> str:
        shelf = instructions.SHELF
        if request.workspace:
            shelf = self._projects.find(request.workspace, request.yolo, request.environment).shelf
        return shelf.document(request.path).instructions

    @handles
    async def run_tool(self, request: RunTool) -> ToolResult:
        # Nothing is awaited until the call is in the queue, so calls queue in the order of their arrival.
        held = self._held.setdefault(request.caller.agent, {})
        if request.id not in held:
            _stop([held.pop(id) for id, each in list(held.items()) if each.batch != request.batch])
            held[request.id] = self._begin(request)
        return await asyncio.shield(held[request.id].result)

    @handles
    async def stop_tools(self, request: StopTools) -> dict[str, ToolResult]:
        held = dict(self._held.get(request.agent, {}))
        await _stop(held.values())
        return {id: each.result.result() for id, each in held.items()}

    @handles
    async def release(self, request: ReleaseCalls) -> None:
        await _stop(self._held.pop(request.agent, {}).values())
        if request.gone:
            await self.procs.end(agent=request.agent)

    @handles
    async def forget_session(self, request: ForgetSession) -> None:
        agents = [
            agent
            for agent, held in self._held.items()
            if any(h.caller.session == request.session for h in held.values())
        ]
        await _stop([each for agent in agents for each in self._held.pop(agent).values()])
        await self.procs.end(session=request.session)
        self.runner.forget(request.session)
        await asyncio.to_thread(scratch.delete, request.session)

    async def warm_up(self) -> None:
        """Start the launcher and probe the kernel. Whatever fails here is told to the first call."""
        with contextlib.suppress(OllieError, OSError):
            if obstacle := await self.runner.cells.obstacle():
                log.info("the sandbox does without user namespaces: %s", obstacle)
            installation.compile_tools()

    def _begin(self, request: RunTool) -> Held:
        if request.epoch not in (None, self._epoch):
            return self._answered(request, ToolResult(INTERRUPTED, is_error=True))
        elders = self._elders(request.caller)
        try:
            call = Call(request, elders, self._bus, self.runner, self._locks, self.procs, self._residents)
        except OllieError as error:
            return self._answered(request, ToolResult(str(error), is_error=True, rejected=True))
        return Held(request.caller, request.batch, call, self._bus.spawn(self._finish(call)))

    def _elders(self, caller: Caller) -> set[str]:
        """The agents above a sub-agent. Each has a call or a process here that waits for the next."""
        found = set()
        while caller.parent_call and caller.parent_call[0] not in found:
            agent, id = caller.parent_call
            found.add(agent)
            if waiting := self._held.get(agent, {}).get(id) or self.procs.get(agent, id):
                caller = waiting.caller
        return found

    def _answered(self, request: RunTool, result: ToolResult) -> Held:
        future = asyncio.get_running_loop().create_future()
        future.set_result(self._stamp(result))
        return Held(request.caller, request.batch, None, future)

    async def _finish(self, call: Call) -> ToolResult:
        try:
            return self._stamp(await call.run(self.snapshots))
        except Exception as error:  # A crash would interrupt every other agent's calls too.
            log.exception("a call failed")
            return self._stamp(ToolResult(f"a fault in Ollie ({error!r:.300}); `ollie logs` has the details", True))

    def _stamp(self, result: ToolResult) -> ToolResult:
        return replace(result, text=strip_ansi(replace_surrogates(result.text)), epoch=self._epoch)


def _stop(calls: Iterable[Held]) -> Awaitable[object]:
    """Stop them all at once, so that none takes the lock that another lets go."""
    results = []
    for held in calls:
        if held.call and not held.result.done():
            held.call.stop()
            results.append(held.result)
    return asyncio.shield(asyncio.gather(*results))


async def main(bus: Bus) -> None:
    # Each cell and each running call holds some descriptors.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))
    host = ToolHost(bus)
    bus.spawn(host.warm_up())
    try:
        await bus.serve(host, host.procs, host.snapshots)
    finally:
        host.runner.launcher.close()
