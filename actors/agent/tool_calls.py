"""Takes the model's calls to the tool host, and their results to the journal."""

import asyncio
import contextlib
import json
from typing import Never

import msgspec

from actors.agent.approvals import Approvals
from actors.agent.model import MALFORMED
from actors.agent.store import Ledger
from actors.agent.subagents import Subagents
from actors.agent.turn_config import Kit
from actors.backends.types import ToolCall
from actors.journal import records
from protocol.bus import Bus
from protocol.errors import ActorDied, ConfigError, NotFound, OllieError, did_you_mean
from protocol.messages.toolhost import INTERRUPTED, AwaitProc, ProcInfo, RunTool, StopTools, ToolResult
from protocol.messages.undo import Checkpoint, FinishCheckpoint
from protocol.text import escape_xml, truncate_line
from protocol.wire import EnvelopeKind

OWNERS_VARIABLES = (
    *("SSH_AUTH_SOCK", "SUDO_ASKPASS", "DOCKER_HOST"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
)
"""They lead to the owner's sockets, which are what an approved call is usually after."""


class Calls:
    def __init__(self, bus: Bus, ledger: Ledger, approvals: Approvals, subagents: Subagents, host: str) -> None:
        self._bus, self._ledger, self._approvals, self.host = bus, ledger, approvals, host
        self._context, self.subagents = ledger.state.context, subagents

    async def run(self, kit: Kit, sent_to: str | None) -> None:
        """Send the open calls in order and without waiting for results, and journal those in the same order.

        `sent_to` is the epoch of the tool host that an earlier life of this agent may have sent them to.
        """
        calls = dict(self._context.open_calls)
        for id, call in calls.items():
            if command := _needs_approval(call, kit):
                await self._approvals.ask(id, call.name, command, kit)
        sent: asyncio.Queue[asyncio.Future[ToolResult]] = asyncio.Queue()
        fatal = None
        async with asyncio.TaskGroup() as group:
            group.create_task(self._dispatch(calls, kit, sent_to, group, sent))
            for id in calls:
                result = await (await sent.get())
                await self._journal(id, await self._rescued(id) if result.text == INTERRUPTED else result)
                fatal = fatal or (result.text if result.fatal else None)
        if fatal:
            raise ConfigError(truncate_line(fatal, 1000))

    async def _dispatch(
        self,
        calls: dict[str, ToolCall],
        kit: Kit,
        sent_to: str | None,
        group: asyncio.TaskGroup,
        sent: asyncio.Queue[asyncio.Future[ToolResult]],
    ) -> None:
        """A call that waits for the owner holds up those behind it, which may depend on it."""
        batch = next(reversed(calls))
        for id, call in calls.items():
            refusal, approved = _rejection(call, kit), None
            if id in self._ledger.state.approvals:
                if id not in self._approvals.answered_earlier:
                    sent_to = None  # No earlier life got past this call.
                answer = await self._approvals.answer(id, kit.environment)
                approved = {name: kit.environment[name] for name in OWNERS_VARIABLES if name in kit.environment}
                if not answer.approved:
                    refusal = ToolResult(f"bypass {answer.blocks[0].content}. Nothing was run; do not ask again.", True)
            request = RunTool(kit.caller, id, batch, call.name, call.arguments, sent_to, approved)
            sent.put_nowait(group.create_task(self._send(request, kit, refusal)))

    async def _send(self, request: RunTool, kit: Kit, refusal: ToolResult | None) -> ToolResult:
        epoch = request.epoch or kit.epoch
        while not refusal:
            try:
                result = await self._bus.ask(self.host, request, EnvelopeKind.ASK_ONCE)
            except ActorDied:
                # If only a link died, the host behind it still has the call. A new host says `interrupted`.
                request.epoch = epoch
            except OllieError as error:
                return ToolResult(str(error), True, fatal=True)
            else:
                kit.epoch = result.epoch or kit.epoch
                return result
        return refusal

    async def _rescued(self, id: str) -> ToolResult:
        replies = await self.subagents.rescue(id)
        return ToolResult(replies or INTERRUPTED, is_error=not replies)

    async def abandon(self) -> None:
        """End the open calls. Each still gets a result, or the next request would be invalid."""
        await self._approvals.withdraw()
        if self._context.open_calls:
            results = {}
            with contextlib.suppress(OllieError, TimeoutError):  # A remote host may be out of reach.
                results = await asyncio.wait_for(self._bus.ask(self.host, StopTools(self._ledger.agent)), 15)
            for id in list(self._context.open_calls):
                unknown = ToolResult("interrupted: the turn ended before this call had a result", True)
                await self._journal(id, results.get(id, unknown))

    async def seal(self, patient: bool) -> Checkpoint | None:
        """Have the turn's changes recorded for undo. A sub-agent's are part of its parent's."""
        settings = self._ledger.state.settings
        if settings.parent:
            return None
        point = Checkpoint(self._ledger.checkpoint, settings.cwd)
        try:
            return await asyncio.wait_for(
                self._bus.ask(self.host, FinishCheckpoint(self._ledger.session, point, patient)), 15
            )
        except (OllieError, TimeoutError) as error:
            return msgspec.structs.replace(point, error=str(error) or "its tool host did not answer in time")

    async def _journal(self, id: str, result: ToolResult) -> None:
        if not result.proc:
            await self.subagents.settle(id)
        name, text = self._context.open_calls[id].name, result.text or "(no output)"
        block = self._ledger.block("tool", text, name=name, call=id, format=result.format, is_error=result.is_error)
        procs = {result.proc.id: result.proc.command} if result.proc else {}
        await self._ledger.commit(records.Returned(result.rejected, procs, result.images, blocks=[block]))


def _needs_approval(call: ToolCall, kit: Kit) -> str | None:
    """The command to show the owner, for a call that would leave the sandbox."""
    if _rejection(call, kit):
        return None
    sudo = kit.tools[call.name].sudo
    given = msgspec.json.decode(call.arguments)
    if not sudo and (kit.caller.yolo or given.get("bypass") not in (True, "true", "True")):
        return None
    given = {name: value for name, value in given.items() if name not in ("bypass", "background", "timeout")}
    if call.name == "shell" and not sudo and list(given) == ["cmd"] and isinstance(given["cmd"], str):
        return given["cmd"] or "''"
    return f"{'sudo ' * sudo}{call.name} {json.dumps(given, ensure_ascii=False)}"


def _rejection(call: ToolCall, kit: Kit) -> ToolResult | None:
    if call.name not in kit.tools:
        return ToolResult(f"unknown tool {call.name}; {did_you_mean(call.name, list(kit.tools))}", True, rejected=True)
    if call.arguments.startswith(f'{{"{MALFORMED}":'):
        return ToolResult(
            "Nothing was run: the arguments were cut off, or were not a valid JSON object. "
            "Send the call again, in smaller pieces if it was long.",
            True,
            rejected=True,
        )
    return None


# Tells the model when one of its background processes ends.


TAG = "system-proc-interrupt"
_LOST = "Ollie was restarted while this ran, so it was ended and its output is lost."


class Background:
    """The agent asks, and the tool host never tells: so a lost process is noticed, and a remote host has no voice."""

    def __init__(self, bus: Bus, ledger: Ledger, subagents: Subagents, host: str) -> None:
        self._bus, self._ledger, self._subagents, self._host = bus, ledger, subagents, host
        self._watched: set[str] = set()

    async def watch(self) -> Never:
        while True:
            for id in self._ledger.state.procs.keys() - self._watched:
                self._watched.add(id)
                self._bus.spawn(self._report(id, self._ledger.state.procs[id].command))
            await self._ledger.news()

    async def _ending(self, id: str, command: str) -> tuple[ProcInfo, str]:
        while True:
            try:
                return await self._bus.ask(self._host, AwaitProc(self._ledger.agent, id))
            except NotFound:
                return ProcInfo(id, command, 0, "interrupted"), _LOST
            except OllieError:  # Its host cannot be reached just now.
                await asyncio.sleep(10)

    async def _report(self, id: str, command: str) -> None:
        proc, output = await self._ending(id, command)
        if proc.status == "interrupted":
            output = await self._subagents.rescue(id) or output
        else:
            await self._subagents.settle(id)
        exit = "" if proc.exit is None else str(proc.exit)
        if proc.status == "dismissed":
            await self._ledger.commit(records.Dismissed(id))
        else:
            head = f'<{TAG} id="{id}" cmd="{escape_xml(command)}" status="{proc.status}" exit="{exit}">'
            body = output.rstrip("\n").replace(f"</{TAG}", f"&lt;/{TAG}")
            text, unattended = f"{head}\n{body}\n</{TAG}>", self._ledger.state.unattended(id)
            notice = records.Queued(f"proc-{id}", text, unattended=unattended, sender=f"proc/{id}")
            await self._ledger.commit(notice, sync=True)
        self._watched.discard(id)
        self._ledger.publish("proc.exit", id, exit)
