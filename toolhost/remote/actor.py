"""The link actor, which agents use exactly as they use a tool host.

It forwards their requests to the tool host on a remote machine, except for the tools that are marked `local`. It does
not trust the answers: it limits their size, and strips terminal sequences from their text.
"""

import asyncio
import contextlib
from typing import TypeVar

from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.config import backends
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR, TOOLHOST, Request
from protocol.messages.instructions import Instructions, ReadSkill, Survey, SurveyWorkspace
from protocol.messages.remote import SSH_VARIABLES, Connect, Disconnect, IsConnected
from protocol.messages.supervisor import LoadEnvironment, StoreEnvironment
from protocol.messages.toolhost import (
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
from protocol.messages.undo import (
    MAX_CHANGED_PATHS,
    ApplyCheckpoint,
    DiffCheckpoints,
    DropSnapshots,
    FinishCheckpoint,
    FinishedCheckpoint,
    RecoverFiles,
)
from protocol.system import paths
from protocol.text import strip_ansi
from protocol.wire import EnvelopeKind
from toolhost.output import MAX_TAIL_BYTES
from toolhost.remote.client import UNKNOWN_EPOCH, RemoteClient, sanitize_text
from toolhost.remote.local_tools import LocalTools, remove_session_directory
from toolhost.remote.procs import RemoteProcs
from toolhost.remote.relay import AgentKey
from toolhost.remote.transports.ssh import SshTarget

R = TypeVar("R")

_MAX_PATH_CHARACTERS = 4096
_MAX_ERROR_CHARACTERS = 2000
# How long a request that ends calls waits for the remote machine.
_STOP_SECONDS = 8
_DISCONNECTED_STOP_SECONDS = 2


class LinkActor:
    """Answers a tool host's messages for one remote machine.

    Two tool hosts run its calls, so the epoch that it gives to agents is `LOCAL+REMOTE`.
    """

    def __init__(self, bus: Bus, host: str, service_environment: dict[str, str], ssh_variables: dict[str, str]) -> None:
        """`ssh_variables` are the last caller's, and override `service_environment` for ssh."""
        self._bus = bus
        self._host = host
        self._service_environment = service_environment
        self._ssh_variables = ssh_variables
        self._client = RemoteClient(bus, SshTarget(host, service_environment | ssh_variables))
        self.procs = RemoteProcs(bus, self._client)
        self._local_tools = LocalTools(service_environment)
        self._local_epoch = UNKNOWN_EPOCH
        self._remote_calls: dict[tuple[str, str], asyncio.Task[ToolResult | OllieError]] = {}
        """The calls that are under way, by the agent's id and the call's."""

    def is_busy(self) -> bool:
        """Return whether any request is waiting for the remote machine, which keeps this actor awake."""
        return bool(self._client.pending)

    @handles
    async def connect(self, request: Connect) -> None:
        """Take over the caller's ssh variables, and connect unless there is a connection."""
        ssh_variables = {name: value for name, value in request.environment.items() if name in SSH_VARIABLES}
        if ssh_variables and ssh_variables != self._ssh_variables:
            self._ssh_variables = ssh_variables
            self._client.target = SshTarget(self._host, self._service_environment | ssh_variables)
            # The supervisor keeps them for this actor's next process.
            self._bus.tell(SUPERVISOR, StoreEnvironment(self._bus.address, ssh_variables))
        if not self._client.connection:
            await self._client.ask(ResolveCwd("/"))  # Any request makes the client connect.

    @handles
    async def is_connected(self, request: IsConnected) -> bool:
        """Return whether there is a connection now, without making one."""
        return self._client.connection is not None

    @handles
    async def disconnect(self, request: Disconnect) -> None:
        """Stop the remote server if it is connected, and make no more connections."""
        await self._client.shut_down()

    @handles
    async def resolve_cwd(self, request: ResolveCwd) -> str:
        """Return the real path of a directory on the remote machine."""
        return await self._client.ask(request)

    @handles
    async def list_tools(self, request: ListTools) -> ToolList:
        """Return the remote machine's tools and the project's instructions, with the local tools and the owner's."""
        await self._client.config_uploader.sync(self._client.ask)
        local_environment = self._local_tools.build_environment(request.environment)
        local = await self._bus.ask(TOOLHOST, ListTools(local_environment, include_owner=request.include_owner))
        remote = await self._client.ask(replace(request, include_owner=False))
        self._client.epoch = remote.epoch
        self._local_epoch = local.epoch

        tools = {name: tool for name, tool in remote.tools.items() if not tool.local}
        tools |= {name: tool for name, tool in local.tools.items() if tool.local}
        broken = local.broken | {name: self._localize_error(reason) for name, reason in remote.broken.items()}
        broken = {name: reason for name, reason in broken.items() if name not in tools}
        # Every remote skill counts as the project's. Otherwise the remote machine could pass off a file on this one
        # as a skill of the owner's.
        remote_skills = [replace(skill, in_project=True) for skill in remote.instructions.skills]
        instructions = local.instructions + Instructions(remote.instructions.rules, remote_skills)
        return ToolList(epoch=self._combined_epoch(), tools=tools, broken=broken, instructions=instructions)

    @handles
    async def read_skill(self, request: ReadSkill) -> str:
        """Return the text of one of the remote project's skills."""
        return sanitize_text(await self._client.ask(request))

    @handles
    async def survey(self, request: SurveyWorkspace) -> Survey:
        """Describe the remote machine and a directory there. The agent cuts and quotes every text in the answer."""
        return await self._client.ask(request)

    @handles
    async def run_tool(self, request: RunTool) -> ToolResult:
        """Run a call on the machine where its tool belongs.

        Nothing is awaited before the call is on its way, so calls keep the order of their arrival.
        """
        local_epoch, remote_epoch = _split_epoch(request.epoch)
        if not request.by_owner and self._local_tools.is_local(request.name, request.caller.environment):
            result = await self._run_locally(request, local_epoch)
        else:
            result = await self._run_remotely(request, remote_epoch)
        epoch_is_known = UNKNOWN_EPOCH not in (self._local_epoch, self._client.epoch)
        return replace(result, epoch=self._combined_epoch() if epoch_is_known else "")

    @handles
    async def read_lock_holder(self, request: ReadLockHolder) -> LockHolder | None:
        """Return the call that a call is waiting for, on the machine that has it."""
        if (request.agent, request.id) in self._remote_calls:
            return await self._client.ask(request)
        return await self._bus.ask(TOOLHOST, request)

    @handles
    async def read_output_tail(self, request: ReadOutputTail) -> OutputTail:
        """Wait for more of a call's output, on the machine that has the call."""
        if (request.agent, request.id) not in self._remote_calls:
            return await self._bus.ask(TOOLHOST, request)
        tail = await self._client.ask(request, persistent=True)
        return OutputTail(sanitize_text(tail.text, MAX_TAIL_BYTES), tail.size)

    @handles
    async def stop_tools(self, request: StopTools) -> dict[str, ToolResult]:
        """End an agent's calls on both machines, and return the results that they hold for it."""
        self._cancel_unsent_calls(request.agent)
        local_results, remote_results = await self._ask_both_hosts(request)
        remote_results = remote_results or {}
        sanitized = {call_id: self._sanitize_result(call_id, result) for call_id, result in remote_results.items()}
        return sanitized | local_results

    @handles
    async def release_calls(self, request: ReleaseCalls) -> None:
        """End and forget an agent's calls on both machines."""
        self._cancel_unsent_calls(request.agent)
        await self._ask_both_hosts(request)

    @handles
    async def forget_session(self, request: ForgetSession) -> None:
        """End a session's calls and delete its temporary files, on both machines."""
        await self._ask_both_hosts(request)
        await asyncio.to_thread(remove_session_directory, request.session)

    @handles
    async def drop_snapshots(self, request: DropSnapshots) -> None:
        """Delete snapshots on the remote machine, if it can be reached."""
        await self._client.ask(request)

    @handles
    async def finish_checkpoint(self, request: FinishCheckpoint) -> FinishedCheckpoint | None:
        """Finish a turn's checkpoint on the remote machine. The answer cannot change its key or its root."""
        if not (self._client.connection or request.wait_for_host):
            raise OllieError(f"{self._host} was out of reach")
        finished = await self._client.ask(request, persistent=request.wait_for_host)
        if finished is None:
            return None
        error = sanitize_text(finished.checkpoint.error, _MAX_ERROR_CHARACTERS)
        checkpoint = replace(request.checkpoint, yolo=finished.checkpoint.yolo, error=error)
        changed = tuple(
            sanitize_text(path, _MAX_PATH_CHARACTERS) for path in finished.changes.paths[:MAX_CHANGED_PATHS]
        )
        return FinishedCheckpoint(checkpoint, replace(finished.changes, paths=changed))

    @handles
    async def apply_checkpoint(self, request: ApplyCheckpoint) -> str:
        """Undo, redo or diff a checkpoint on the remote machine, and return the report."""
        return _sanitize_patch(await self._client.ask(request))

    @handles
    async def diff_checkpoints(self, request: DiffCheckpoints) -> str:
        """Return the changes of several turns on the remote machine."""
        return _sanitize_patch(await self._client.ask(request))

    @handles
    async def recover_files(self, request: RecoverFiles) -> str:
        """List or put back what undo has kept on the remote machine."""
        return strip_ansi(await self._client.ask(request))

    async def _run_locally(self, request: RunTool, epoch: str | None) -> ToolResult:
        call = replace(request, caller=self._local_tools.build_caller(request.caller), epoch=epoch)
        result = await self._bus.ask(TOOLHOST, call, EnvelopeKind.ASK_ONCE)
        self._local_epoch = result.epoch
        return result

    async def _run_remotely(self, request: RunTool, epoch: str | None) -> ToolResult:
        """Send a call unless it is under way already, and wait for its result."""
        key = (request.caller.agent, request.id)
        if key not in self._remote_calls:
            # The variables that come with an approval name this machine's sockets, so they are left out.
            call = replace(request, epoch=epoch, approved=None if request.approved is None else {})
            self._client.relay.grant(AgentKey(call.caller.session, call.caller.agent))
            answer = self._client.ask(call, persistent=True)
            self._remote_calls[key] = self._bus.spawn(self._track_call(call, answer))

        outcome = await asyncio.shield(self._remote_calls[key])
        if isinstance(outcome, OllieError):
            raise outcome
        return outcome

    async def _track_call(self, call: RunTool, answer: asyncio.Future[ToolResult]) -> ToolResult | OllieError:
        """Wait for a remote call to end, and then end its right to use the file tree.

        This task outlives the agent's request, as the call does. It returns its error, since raising would crash
        the actor.
        """
        agent = AgentKey(call.caller.session, call.caller.agent)
        try:
            result = await answer
            self._client.epoch = result.epoch or self._client.epoch
            result = self._sanitize_result(call.id, result)
            if result.proc and "background" in call.arguments:
                self.procs.track(agent, call.id)
            return result
        except OllieError as error:
            return OllieError(f"{error}. This call may have run; check its effects before you repeat it")
        finally:
            self._client.relay.release(agent)
            del self._remote_calls[call.caller.agent, call.id]

    def _cancel_unsent_calls(self, agent: str) -> None:
        """Answer the agent's calls that are waiting for a connection, so that they do not start when there is one."""
        for pending in self._client.pending.list_unsent():
            if isinstance(pending.request, RunTool) and pending.request.caller.agent == agent:
                result = ToolResult("interrupted: stopped while the host was out of reach", is_error=True)
                pending.answer.set_result(result)

    async def _ask_both_hosts(self, request: Request[R]) -> tuple[R, R | None]:
        """Return the local tool host's answer, and the remote one's if it comes soon.

        Nobody waits long for a machine that is out of reach. If it has work in hand, it gets the request when it
        is back.
        """
        may_have_work = bool(self._client.connection or self._client.pending)
        remote_future = self._client.ask(request, persistent=may_have_work)
        remote_task = self._bus.spawn(_answer_or_none(remote_future))
        local_answer = await self._bus.ask(TOOLHOST, request)

        timeout = _STOP_SECONDS if self._client.connection else _DISCONNECTED_STOP_SECONDS
        await asyncio.wait([remote_task], timeout=timeout)
        remote_answer = remote_task.result() if remote_task.done() else None
        return local_answer, remote_answer

    def _combined_epoch(self) -> str:
        return f"{self._local_epoch}+{self._client.epoch}"

    def _sanitize_result(self, call_id: str, result: ToolResult) -> ToolResult:
        """Return a remote result with safe text, and with a background process that has its call's id."""
        text = sanitize_text(result.text)
        if result.fatal:
            text = self._localize_error(text)
        proc = replace(result.proc, id=call_id) if result.proc else None
        return replace(result, text=text, proc=proc)

    def _localize_error(self, error: str) -> str:
        """Add the host's name to a remote error, and name the owner's configuration file in place of its copy."""
        if connection := self._client.connection:
            error = error.replace(connection.server_info.config, paths.config())
        return f"on {self._host}: {sanitize_text(error, _MAX_ERROR_CHARACTERS)}"


def _split_epoch(epoch: str | None) -> tuple[str | None, str | None]:
    """Return the local and the remote tool host's parts of a link's epoch."""
    if epoch is None:
        return None, None
    local_epoch, _, remote_epoch = epoch.partition("+")
    return local_epoch, remote_epoch


async def _answer_or_none(answer: asyncio.Future[R]) -> R | None:
    with contextlib.suppress(OllieError):
        return await answer
    return None


def _sanitize_patch(patch: str) -> str:
    """Remove every control character but a patch's CRLF line endings."""
    return "\r\n".join(strip_ansi(part) for part in patch.split("\r\n"))


async def main(bus: Bus) -> None:
    """Run the link to the host that is named in this actor's address."""
    # ssh needs much of the environment, for proxy commands and the like. But its SendEnv must find no API key there.
    key_variables = backends.key_variables()
    environment = await bus.ask(SUPERVISOR, LoadEnvironment()) or {}
    environment = {name: value for name, value in environment.items() if name not in key_variables}
    ssh_variables = await bus.ask(SUPERVISOR, LoadEnvironment(bus.address)) or {}

    _, _, host = bus.address.partition("/")
    link = LinkActor(bus, host, service_environment=environment, ssh_variables=ssh_variables)
    await bus.serve(link, link.procs, busy=link.is_busy)
