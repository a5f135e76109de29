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
from protocol.errors import BadConfig, Refusal
from protocol.messages import SUPERVISOR, TOOLHOST, Request, toolhost
from protocol.messages.instructions import Guidance, ReadSkill
from protocol.messages.remote import SSH_VARIABLES, Farewell, IsConnected, Reach
from protocol.messages.supervisor import Keep, Recall
from protocol.messages.toolhost import AwaitProc, Caller, DismissProc, ListProcs, Proc, ReadProc, SignalProc
from protocol.messages.undo import Checkpoint, Revisit, Seal
from protocol.system import disk, paths
from protocol.text import plain
from protocol.wire import Kind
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
    async def list_procs(self, request: ListProcs) -> list[Proc]:
        return await self._uplink.ask(request) + await self._bus.ask(TOOLHOST, request)

    @handles
    async def read_proc(self, request: ReadProc) -> tuple[bytes, int]:
        return await self._ask_about(request.agent, request.id, request, patient=True)

    @handles
    async def await_proc(self, request: AwaitProc) -> tuple[Proc, str]:
        proc, output = await self._ask_about(request.agent, request.id, request, patient=True)
        return proc, plain(output[:MAX_CHARACTERS])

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
        with contextlib.suppress(Refusal):
            await self._uplink.ask(AwaitProc(*key[1:]), patient=True)
        self._uplink.relay.dismiss(key[:2])
        self._running.remove(key)
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError, disk.DiskTrouble):
            paths.private(os.path.dirname(self._path))
            disk.replace(self._path, msgspec.json.encode(self._running))


# Tools marked `local`, which the tool host here runs even for a remote session.


class LocalTools:
    def __init__(self, service: dict[str, str]) -> None:
        """`service` is the service's environment, without keys."""
        self._service = service

    def has(self, name: str, changes: dict[str, str]) -> bool:
        try:
            return registry.find(name, self.environment(changes)).meta.local
        except Refusal:
            return False

    def environment(self, changes: dict[str, str]) -> dict[str, str]:
        try:
            passed = sandbox.tool_environment(self._service)
        except BadConfig:  # The call will say so.
            passed = {}
        # The session's PATH names the other machine's directories.
        merged = passed | {name: value for name, value in changes.items() if name != "PATH"}
        return {name: value for name, value in merged.items() if value}

    def caller(self, remote: Caller) -> Caller:
        """The session's directory is not on this machine, so it gets an empty one, with nothing to undo."""
        try:
            cwd = os.path.realpath(paths.private(_directory(remote.session)))
        except OSError as error:
            raise Refusal(f"cannot make {error.filename}: {error.strerror}; check XDG_CACHE_HOME") from None
        return replace(remote, cwd=cwd, project="", checkpoint="", environment=self.environment(remote.environment))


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
        self._calls: dict[tuple[str, str], asyncio.Task[toolhost.Result | Refusal]] = {}

    @handles
    async def reach(self, request: Reach) -> None:
        callers = {name: value for name, value in request.environment.items() if name in SSH_VARIABLES}
        if callers and callers != self._callers:
            self._callers, self.uplink.target = callers, Target(self._host, self._service | callers)
            self._bus.tell(SUPERVISOR, Keep(self._bus.address, callers))  # For this actor's next life.
        if not self.uplink.connection:
            await self.uplink.ask(toolhost.Locate("/"))

    @handles
    async def is_connected(self, request: IsConnected) -> bool:
        return self.uplink.connection is not None

    @handles
    async def farewell(self, request: Farewell) -> None:
        await self.uplink.leave()

    @handles
    async def locate(self, request: toolhost.Locate) -> str:
        return await self.uplink.ask(request)

    @handles
    async def list_tools(self, request: toolhost.ListTools) -> toolhost.Offer:
        await self.uplink.configuration.copy(self.uplink.ask)
        environment = self._local.environment(request.environment)
        here = await self._bus.ask(TOOLHOST, toolhost.ListTools(environment, owners=request.owners))
        there = await self.uplink.ask(replace(request, owners=False))
        self.uplink.epoch, self._local_epoch = there.epoch, here.epoch
        tools = {name: tool for name, tool in there.tools.items() if not tool.local}
        tools |= {name: tool for name, tool in here.tools.items() if tool.local}
        broken = here.broken | {name: self._localise(why) for name, why in there.broken.items()}
        broken = {name: broken[name] for name in broken.keys() - tools.keys()}
        # Or the other machine could name a file on this one as a skill of the owner's.
        skills = [replace(skill, in_project=True) for skill in there.guidance.skills]
        return toolhost.Offer(self._epoch(), tools, broken, here.guidance + Guidance(there.guidance.rules, skills))

    @handles
    async def read_skill(self, request: ReadSkill) -> str:
        return plain((await self.uplink.ask(request))[:MAX_CHARACTERS])

    @handles
    async def run_tool(self, request: toolhost.RunTool) -> toolhost.Result:
        # Nothing is awaited before the call is on its way, so calls keep the order of their arrival.
        here, there = (None, None) if request.epoch is None else request.epoch.partition("+")[::2]
        if self._local.has(request.name, request.caller.environment):
            call = replace(request, caller=self._local.caller(request.caller), epoch=here)
            result = await self._bus.ask(TOOLHOST, call, Kind.ASK_ONCE)
            self._local_epoch = result.epoch
        else:
            key = request.caller.agent, request.id
            if key not in self._calls:
                # The variables that come with an approval lead to this machine's sockets.
                call = replace(request, epoch=there, approved=None if request.approved is None else {})
                self.uplink.relay.admit((request.caller.session, request.caller.agent))
                self._calls[key] = self._bus.spawn(self._follow(call, self.uplink.ask(call, patient=True)))
            if isinstance(outcome := await asyncio.shield(self._calls[key]), Refusal):
                raise outcome
            result = outcome
        known = UNKNOWN_EPOCH not in (self._local_epoch, self.uplink.epoch)
        return replace(result, epoch=self._epoch() if known else "")

    @handles
    async def stop_tools(self, request: toolhost.StopTools) -> dict[str, toolhost.Result]:
        self._withhold(request.agent)
        here, there = await self._end_on_both(request)
        return {id: self._vet(id, result) for id, result in (there or {}).items()} | here

    @handles
    async def release(self, request: toolhost.Release) -> None:
        self._withhold(request.agent)
        await self._end_on_both(request)

    @handles
    async def forget_session(self, request: toolhost.ForgetSession) -> None:
        await self._end_on_both(request)
        await asyncio.to_thread(forget, request.session)

    @handles
    async def seal(self, request: Seal) -> Checkpoint | None:
        if not (self.uplink.connection or request.patient):
            raise Refusal(f"{self._host} was out of reach")
        sealed = await self.uplink.ask(request, request.patient)
        return sealed and replace(request.checkpoint, yolo=sealed.yolo, fault=plain(sealed.fault[:2000]))

    @handles
    async def revisit(self, request: Revisit) -> str:
        # Only a diff's line endings are spared.
        return "\r\n".join(map(plain, (await self.uplink.ask(request)).split("\r\n")))

    async def _follow(
        self, call: toolhost.RunTool, answer: asyncio.Future[toolhost.Result]
    ) -> toolhost.Result | Refusal:
        """It outlives the request, as the call does."""
        agent = call.caller.session, call.caller.agent
        try:
            result = await answer
            self.uplink.epoch = result.epoch or self.uplink.epoch
            result = self._vet(call.id, result)
            if result.proc and "background" in call.arguments:
                self.background.follow((*agent, call.id))
            return result
        except Refusal as error:
            return Refusal(f"{error}. This call may have run; check its effects before you repeat it")
        finally:
            self.uplink.relay.dismiss(agent)
            del self._calls[call.caller.agent, call.id]

    def _withhold(self, agent: str) -> None:
        """A call that is waiting for the connection must not begin when that is back."""
        for errand in self.uplink.errands.open.values():
            waiting = not errand.sent and not errand.answer.done()
            if waiting and isinstance(errand.request, toolhost.RunTool) and errand.request.caller.agent == agent:
                errand.answer.set_result(toolhost.Result("interrupted: stopped while the host was out of reach", True))

    async def _end_on_both(self, request: Request[R]) -> tuple[R, R | None]:
        """Nobody waits long for a host that is out of reach. It gets the request when it is back."""
        asked = self.uplink.ask(request, patient=bool(self.uplink.connection or self.uplink.errands.open))
        there = self._bus.spawn(_or_none(asked))
        here = await self._bus.ask(TOOLHOST, request)
        await asyncio.wait([there], timeout=_ENDING_SECONDS if self.uplink.connection else 2)
        return here, there.result() if there.done() else None

    def _epoch(self) -> str:
        return f"{self._local_epoch}+{self.uplink.epoch}"

    def _vet(self, id: str, result: toolhost.Result) -> toolhost.Result:
        text = plain(result.text[:MAX_CHARACTERS])
        proc = result.proc and replace(result.proc, id=id)
        return replace(result, text=self._localise(text) if result.fatal else text, proc=proc)

    def _localise(self, complaint: str) -> str:
        """Say where it arose, and name the owner's file in place of its copy."""
        if connection := self.uplink.connection:
            complaint = complaint.replace(connection.card.config, paths.config())
        return f"on {self._host}: {plain(complaint[:2000])}"


async def _or_none(answer: asyncio.Future[Any]) -> Any:
    with contextlib.suppress(Refusal):
        return await answer


async def main(bus: Bus) -> None:
    # ssh needs much of the environment, for proxy commands and the like. SendEnv must find no key in it.
    keys, service = backends.key_variables(), await bus.ask(SUPERVISOR, Recall()) or {}
    service = {name: value for name, value in service.items() if name not in keys}
    callers = await bus.ask(SUPERVISOR, Recall(bus.address)) or {}
    link = Link(bus, bus.address.partition("/")[2], service, callers)
    await bus.serve(link, link.background, busy=lambda: bool(link.uplink.errands.open))
