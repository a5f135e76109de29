"""The link actor: to agents, a tool host like any other."""

import asyncio
import contextlib
import os
import shutil
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.config import backends, sandbox
from protocol.errors import ConfigError, OllieError
from protocol.messages import SUPERVISOR, TOOLHOST, Request, toolhost
from protocol.messages.instructions import Instructions, ReadSkill
from protocol.messages.remote import SSH_VARIABLES, Connect, Disconnect, IsConnected
from protocol.messages.supervisor import LoadEnvironment, StoreEnvironment
from protocol.messages.toolhost import AwaitProc, Caller, DismissProc, ListProcs, ProcInfo, ReadProc, SignalProc
from protocol.messages.undo import ApplyCheckpoint, Checkpoint, FinishCheckpoint
from protocol.system import disk, paths
from protocol.text import strip_ansi
from protocol.wire import EnvelopeKind
from protocol.workspace import Workspace
from toolhost import registry, scratch
from toolhost.remote.client import MAX_CHARACTERS, UNKNOWN_EPOCH, Uplink, name_of
from toolhost.remote.transports.ssh import Target

# A remote session's background processes, on either machine. They may use the file tree while they run.


R = TypeVar("R")
Key = tuple[str, str, str]
"""The ids of a session, an agent and a process."""


class Background:
    """The list is on disk: a link's next life could not take the remote side's word for it."""

    def __init__(self, bus: Bus, uplink: Uplink) -> None:
        self._bus, self._uplink = bus, uplink
        self._path = paths.state("links", name_of(uplink.target.host))
        self._running: set[Key] = set()
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._path, "rb") as file:
            for key in msgspec.json.decode(file.read(), type=list[Key]):
                self.follow(key)

    def follow(self, key: Key) -> None:
        if key not in self._running:
            self._running.add(key)
            self._save()
            self._uplink.relay.admit(key[:2])
            self._bus.spawn(self._await_end(key))

    @handles
    async def list_procs(self, request: ListProcs) -> list[ProcInfo]:
        return await self._uplink.ask(request) + await self._bus.ask(TOOLHOST, request)

    @handles
    async def read_proc(self, request: ReadProc) -> tuple[bytes, int]:
        return await self._ask_about(request.agent, request.id, request, patient=True)

    @handles
    async def await_proc(self, request: AwaitProc) -> tuple[ProcInfo, str]:
        proc, output = await self._ask_about(request.agent, request.id, request, patient=True)
        return proc, strip_ansi(output[:MAX_CHARACTERS])

    @handles
    async def signal_proc(self, request: SignalProc) -> None:
        await self._ask_about(request.agent, request.id, request)

    @handles
    async def dismiss_proc(self, request: DismissProc) -> None:
        await self._ask_about(request.agent, request.id, request)

    async def _ask_about(self, agent: str, id: str, request: Request[R], patient: bool = False) -> R:
        if any(proc.id == id for proc in await self._bus.ask(TOOLHOST, ListProcs(agent))):
            return await self._bus.ask(TOOLHOST, request)
        return await self._uplink.ask(request, patient)

    async def _await_end(self, key: Key) -> None:
        # While this request is open, the outpost knows that it is not to give up early.
        with contextlib.suppress(OllieError):
            await self._uplink.ask(AwaitProc(*key[1:]), patient=True)
        self._uplink.relay.dismiss(key[:2])
        self._running.remove(key)
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError, disk.DiskError):
            paths.make_private_dir(os.path.dirname(self._path))
            disk.write_atomic(self._path, msgspec.json.encode(self._running))


# Tools marked `local`, which the tool host here runs even for a remote session.


class LocalTools:
    def __init__(self, service: dict[str, str]) -> None:
        """`service` is the service's environment, without keys."""
        self._service = service

    def has(self, name: str, changes: dict[str, str]) -> bool:
        try:
            return registry.find(name, self.environment(changes)).meta.local
        except OllieError:
            return False

    def environment(self, changes: dict[str, str]) -> dict[str, str]:
        try:
            passed = sandbox.tool_environment(self._service)
        except ConfigError:  # The call will say so.
            passed = {}
        # The session's PATH names the other machine's directories.
        merged = passed | {name: value for name, value in changes.items() if name != "PATH"}
        return {name: value for name, value in merged.items() if value}

    def caller(self, remote: Caller) -> Caller:
        """The session's directory is not on this machine, so it gets an empty one, with nothing to undo."""
        try:
            cwd = os.path.realpath(paths.make_private_dir(_directory(remote.session)))
        except OSError as error:
            raise OllieError(f"cannot make {error.filename}: {error.strerror}; check XDG_CACHE_HOME") from None
        return replace(
            remote, workspace=Workspace.at(cwd), checkpoint="", environment=self.environment(remote.environment)
        )


def forget(session: str) -> None:
    shutil.rmtree(_directory(session), ignore_errors=True)


def _directory(session: str) -> str:
    """Beside Ollie's own cache, in which no tool may work."""
    return os.path.join(paths.cache() + "-local", os.path.basename(scratch.session_tmp(session)))


_ENDING_SECONDS = 8


class Link:
    def __init__(self, bus: Bus, host: str, service: dict[str, str], callers: dict[str, str]) -> None:
        self._bus, self._host, self._service, self._callers = bus, host, service, callers
        self.uplink = Uplink(bus, Target(host, service | callers))
        self.background = Background(bus, self.uplink)
        self._local = LocalTools(service)
        self._local_epoch = UNKNOWN_EPOCH
        self._calls: dict[tuple[str, str], asyncio.Task[toolhost.ToolResult | OllieError]] = {}

    @handles
    async def reach(self, request: Connect) -> None:
        callers = {name: value for name, value in request.environment.items() if name in SSH_VARIABLES}
        if callers and callers != self._callers:
            self._callers, self.uplink.target = callers, Target(self._host, self._service | callers)
            self._bus.tell(SUPERVISOR, StoreEnvironment(self._bus.address, callers))  # For this actor's next life.
        if not self.uplink.connection:
            await self.uplink.ask(toolhost.ResolveCwd("/"))

    @handles
    async def is_connected(self, request: IsConnected) -> bool:
        return self.uplink.connection is not None

    @handles
    async def farewell(self, request: Disconnect) -> None:
        await self.uplink.leave()

    @handles
    async def locate(self, request: toolhost.ResolveCwd) -> str:
        return await self.uplink.ask(request)

    @handles
    async def list_tools(self, request: toolhost.ListTools) -> toolhost.ToolList:
        await self.uplink.configuration.copy(self.uplink.ask)
        environment = self._local.environment(request.environment)
        here = await self._bus.ask(TOOLHOST, toolhost.ListTools(environment, include_owner=request.include_owner))
        there = await self.uplink.ask(replace(request, include_owner=False))
        self.uplink.epoch, self._local_epoch = there.epoch, here.epoch
        tools = {name: tool for name, tool in there.tools.items() if not tool.local}
        tools |= {name: tool for name, tool in here.tools.items() if tool.local}
        broken = here.broken | {name: self._localise(why) for name, why in there.broken.items()}
        broken = {name: broken[name] for name in broken.keys() - tools.keys()}
        # Or the other machine could name a file on this one as a skill of the owner's.
        skills = [replace(skill, in_project=True) for skill in there.instructions.skills]
        return toolhost.ToolList(
            self._epoch(), tools, broken, here.instructions + Instructions(there.instructions.rules, skills)
        )

    @handles
    async def read_skill(self, request: ReadSkill) -> str:
        return strip_ansi((await self.uplink.ask(request))[:MAX_CHARACTERS])

    @handles
    async def run_tool(self, request: toolhost.RunTool) -> toolhost.ToolResult:
        # Nothing is awaited before the call is on its way, so calls keep the order of their arrival.
        here, there = (None, None) if request.epoch is None else request.epoch.partition("+")[::2]
        if self._local.has(request.name, request.caller.environment):
            call = replace(request, caller=self._local.caller(request.caller), epoch=here)
            result = await self._bus.ask(TOOLHOST, call, EnvelopeKind.ASK_ONCE)
            self._local_epoch = result.epoch
        else:
            key = request.caller.agent, request.id
            if key not in self._calls:
                # The variables that come with an approval lead to this machine's sockets.
                call = replace(request, epoch=there, approved=None if request.approved is None else {})
                self.uplink.relay.admit((request.caller.session, request.caller.agent))
                self._calls[key] = self._bus.spawn(self._follow(call, self.uplink.ask(call, patient=True)))
            if isinstance(outcome := await asyncio.shield(self._calls[key]), OllieError):
                raise outcome
            result = outcome
        known = UNKNOWN_EPOCH not in (self._local_epoch, self.uplink.epoch)
        return replace(result, epoch=self._epoch() if known else "")

    @handles
    async def stop_tools(self, request: toolhost.StopTools) -> dict[str, toolhost.ToolResult]:
        self._withhold(request.agent)
        here, there = await self._end_on_both(request)
        return {id: self._vet(id, result) for id, result in (there or {}).items()} | here

    @handles
    async def release(self, request: toolhost.ReleaseCalls) -> None:
        self._withhold(request.agent)
        await self._end_on_both(request)

    @handles
    async def forget_session(self, request: toolhost.ForgetSession) -> None:
        await self._end_on_both(request)
        await asyncio.to_thread(forget, request.session)

    @handles
    async def seal(self, request: FinishCheckpoint) -> Checkpoint | None:
        if not (self.uplink.connection or request.wait_for_host):
            raise OllieError(f"{self._host} was out of reach")
        sealed = await self.uplink.ask(request, request.wait_for_host)
        return sealed and replace(request.checkpoint, yolo=sealed.yolo, error=strip_ansi(sealed.error[:2000]))

    @handles
    async def revisit(self, request: ApplyCheckpoint) -> str:
        # Only a diff's line endings are spared.
        return "\r\n".join(map(strip_ansi, (await self.uplink.ask(request)).split("\r\n")))

    async def _follow(
        self, call: toolhost.RunTool, answer: asyncio.Future[toolhost.ToolResult]
    ) -> toolhost.ToolResult | OllieError:
        """It outlives the request, as the call does."""
        agent = call.caller.session, call.caller.agent
        try:
            result = await answer
            self.uplink.epoch = result.epoch or self.uplink.epoch
            result = self._vet(call.id, result)
            if result.proc and "background" in call.arguments:
                self.background.follow((*agent, call.id))
            return result
        except OllieError as error:
            return OllieError(f"{error}. This call may have run; check its effects before you repeat it")
        finally:
            self.uplink.relay.dismiss(agent)
            del self._calls[call.caller.agent, call.id]

    def _withhold(self, agent: str) -> None:
        """A call that is waiting for the connection must not begin when that is back."""
        for errand in self.uplink.errands.open.values():
            waiting = not errand.sent and not errand.answer.done()
            if waiting and isinstance(errand.request, toolhost.RunTool) and errand.request.caller.agent == agent:
                errand.answer.set_result(
                    toolhost.ToolResult("interrupted: stopped while the host was out of reach", True)
                )

    async def _end_on_both(self, request: Request[R]) -> tuple[R, R | None]:
        """Nobody waits long for a host that is out of reach. It gets the request when it is back."""
        asked = self.uplink.ask(request, patient=bool(self.uplink.connection or self.uplink.errands.open))
        there = self._bus.spawn(_or_none(asked))
        here = await self._bus.ask(TOOLHOST, request)
        await asyncio.wait([there], timeout=_ENDING_SECONDS if self.uplink.connection else 2)
        return here, there.result() if there.done() else None

    def _epoch(self) -> str:
        return f"{self._local_epoch}+{self.uplink.epoch}"

    def _vet(self, id: str, result: toolhost.ToolResult) -> toolhost.ToolResult:
        text = strip_ansi(result.text[:MAX_CHARACTERS])
        proc = result.proc and replace(result.proc, id=id)
        return replace(result, text=self._localise(text) if result.fatal else text, proc=proc)

    def _localise(self, complaint: str) -> str:
        """Say where it arose, and name the owner's file in place of its copy."""
        if connection := self.uplink.connection:
            complaint = complaint.replace(connection.card.config, paths.config())
        return f"on {self._host}: {strip_ansi(complaint[:2000])}"


async def _or_none(answer: asyncio.Future[Any]) -> Any:
    with contextlib.suppress(OllieError):
        return await answer


async def main(bus: Bus) -> None:
    # ssh needs much of the environment, for proxy commands and the like. SendEnv must find no key in it.
    keys, service = backends.key_variables(), await bus.ask(SUPERVISOR, LoadEnvironment()) or {}
    service = {name: value for name, value in service.items() if name not in keys}
    callers = await bus.ask(SUPERVISOR, LoadEnvironment(bus.address)) or {}
    link = Link(bus, bus.address.partition("/")[2], service, callers)
    await bus.serve(link, link.background, busy=lambda: bool(link.uplink.errands.open))
