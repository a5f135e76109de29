"""One tool call, from its place in the lock queue to its result."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from msgspec.structs import replace

from protocol import tool_arguments
from protocol.bus import Bus
from protocol.errors import ActorDied, ConfigError, OllieError
from protocol.messages.toolhost import INTERRUPTED, OutputTail, RunTool, ToolResult
from protocol.system import reinstallation
from protocol.text import truncate_line
from toolhost import registry, results, sudo
from toolhost.file_versions import SeenFilesTable, VersionCheck
from toolhost.launcher.client import Execution, ForkError, NotStartedError
from toolhost.locks import LockRequest, LockTable
from toolhost.output import OutputBuffer, OutputPipe
from toolhost.procs import MAX_RUNNING, HostedProcess, ProcessTable
from toolhost.residents import ResidentConnection, ResidentPool
from toolhost.runner import ExecContext, Runner
from toolhost.snapshot_owners import SnapshotOwners
from toolhost.snapshots import SnapshotManager
from toolhost.space import SpaceKeeper
from toolhost.terminal import Terminal
from toolhost.tree_relay import TreeRelay

_NOT_STARTED = "stopped: this call was cancelled before it began, and nothing ran."
_STOPPED = "[stopped before it finished; the output so far is above]"
_MAX_COMMAND_CHARS = 500


class CallServices(NamedTuple):
    """The parts of the tool host that all calls share."""

    bus: Bus
    runner: Runner
    locks: LockTable
    processes: ProcessTable
    residents: ResidentPool
    seen_files: SeenFilesTable
    snapshots: SnapshotManager
    snapshot_owners: SnapshotOwners
    space: SpaceKeeper


class Call:
    """A tool call. Creating it queues it for its lock, and `run` must then be awaited, which releases the lock."""

    def __init__(self, request: RunTool, ancestors: set[str], services: CallServices) -> None:
        """Check the call and queue it. Raise OllieError, in words for the model, if it is malformed."""
        caller = request.caller
        self.name = request.name
        self._id = request.id
        self._batch = request.batch
        self._services = services
        self._by_owner = request.by_owner
        self._tool = (
            registry.find_shipped(self.name) if self._by_owner else registry.find(self.name, caller.environment)
        )
        meta = self._tool.meta
        if self._tool.asks_owner:
            raise OllieError(f"{request.name} has become a question to the user during this turn; it needs a new turn")
        self._arguments = tool_arguments.check(request.arguments, meta.args, refuse_unknown=self._tool.is_shipped)
        if meta.sudo and request.approved is None:
            raise OllieError(
                f"{request.name} has become a sudo tool during this turn; it needs a new turn, and approval"
            )

        self._has_terminal = meta.terminal and self._arguments.values.get("tty") is True
        if self._has_terminal and not self._arguments.background:
            raise OllieError("`tty` needs `background`; set both, and then type into it with the `process` tool")

        self._is_confined = not caller.yolo and request.approved is None
        self._caller = caller
        self._caller_without_approval = caller
        if request.approved:
            self._caller = replace(caller, environment=caller.environment | request.approved)

        self._timeout = self._arguments.timeout
        if not self._timeout and not self._arguments.background:
            self._timeout = meta.timeout or services.bus.limits.tool_seconds

        self._execution: Execution | None = None
        self._output: OutputBuffer | None = None
        """Set while it runs in the foreground."""
        self._has_printed = asyncio.Event()
        self._terminal: Terminal | None = None
        self._resident: ResidentConnection | None = None
        """Held here only until the process has started. From then on it is released when the process ends."""
        self._release_scratch: Callable[[], None] | None = None
        """Like `_resident`, this is handed on to the process."""
        self._resident_execution: Execution | None = None
        self._quarantined: list[str] = []
        self._stop_note = ""
        """Why the call was stopped, for the model. It is empty until then."""
        self._stopped = asyncio.get_running_loop().create_future()
        """Cancelled by `stop`, which ends the wait for a snapshot or a reinstallation."""

        self._named_paths = self._arguments.find_paths(meta.path_arguments)
        self.lock = LockRequest(
            scope=meta.scope,
            cwd=caller.workspace.cwd,
            paths=[named.path for named in self._named_paths],
            batch=(caller.agent, request.batch),
            grants=meta.parse_grants(),
            ancestors=ancestors,
        )
        services.locks.enqueue(self.lock)

    async def run(self) -> ToolResult:
        """Wait for the lock and for the snapshot that undo needs, and then run the tool."""
        result = await self._run_locked()
        await self._services.space.make_room()
        if note := self._services.space.take_note(self._caller):
            return replace(result, text=f"{result.text.rstrip()}\n{note}".lstrip("\n"))
        return result

    async def read_tail(self, seen: int) -> OutputTail:
        """Wait until the tool has printed more than `seen` bytes, and return its last lines."""
        while not self._output or self._output.size <= seen:
            self._has_printed.clear()
            await self._has_printed.wait()
        return self._output.tail()

    def stop(self, note: str = _STOPPED) -> None:
        """End the call's processes, or keep it from starting. The first `note` given is appended to its result."""
        self._stop_note = self._stop_note or note
        self.lock.granted.set()  # This only wakes `run`, which then starts nothing.
        self._stopped.cancel()
        if self._execution:
            self._execution.stop()

    async def _run_locked(self) -> ToolResult:
        try:
            await self.lock.granted.wait()
            await self._wait_for_installation()
            if self._stop_note:
                return ToolResult(_NOT_STARTED, is_error=True)
            if self.lock.scope != "read":
                self._services.snapshot_owners.add(self._caller)
            if snapshot := self._services.snapshots.prepare_call(self._caller, self.lock):
                await asyncio.wait([snapshot, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            with self._services.snapshots.track_call(self._caller, self.lock):
                return await self._prepare_and_run()
        except ActorDied:
            return ToolResult(INTERRUPTED, is_error=True)
        except ConfigError as error:
            return _fatal_result(f"no tool can run until this is mended: {error}")
        except ForkError as error:
            return ToolResult(f"nothing ran: {error}", is_error=True)
        except (NotStartedError, OSError) as error:
            remedy = ", and --yolo does without the sandbox" if self._is_confined else ""
            return _fatal_result(f"cannot start a tool: {error}; `ollie doctor` says what works here{remedy}")
        except OllieError as error:
            return _fatal_result(f"no tool can run: {error}")
        finally:
            self._output = None
            self._services.locks.release(self.lock)
            if self._resident:
                self._resident.release()
                self._resident = None
            if self._release_scratch:
                self._release_scratch()

    async def _wait_for_installation(self) -> None:
        """Wait out a reinstallation that began while the call was queued, unless the call is stopped."""
        if reinstallation.is_under_way():
            is_back = self._services.bus.spawn(reinstallation.wait())
            await asyncio.wait([is_back, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            is_back.cancel()
            if not self._stop_note and not is_back.result():
                raise reinstallation.InstallationMissing

    async def _prepare_and_run(self) -> ToolResult:
        if self._stop_note:
            return ToolResult(_NOT_STARTED, is_error=True)
        self._release_scratch = await self._services.space.hold(self._caller)
        context = await self._services.runner.prepare(self._caller, self._tool, self._is_confined)
        # An approval is for one call, so a resident, which outlasts the call, gets nothing from it.
        self._resident = await self._services.residents.connect(self._caller_without_approval, self._tool)

        seen = self._services.seen_files.get(self._caller)
        versions = VersionCheck(seen, self._batch, self._caller.workspace.cwd, self._named_paths)
        if outdated := await versions.find_outdated(self.lock, self._arguments.values):
            return ToolResult(results.describe_outdated(outdated), is_error=True)
        if self._stop_note:
            return ToolResult(_NOT_STARTED, is_error=True)
        if self._arguments.background:
            return self._run_in_background(context)
        result = await self._run_in_foreground(context)
        await versions.record(succeeded=not result.is_error)
        return result

    async def _run_in_foreground(self, context: ExecContext) -> ToolResult:
        output = OutputBuffer(context.tmp)
        self._output = output

        def on_output(data: bytes) -> None:
            output.append(data)
            self._has_printed.set()

        _, exit_status = self._start_process(context, on_output)
        return self._build_result(output, await exit_status, context)

    def _run_in_background(self, context: ExecContext) -> ToolResult:
        processes = self._services.processes
        if not processes.has_room(self._caller.agent):
            return ToolResult(f"{MAX_RUNNING} background processes are running already; end one first", is_error=True)

        process = HostedProcess(
            id=self._id,
            command=self._describe_command(),
            caller=self._caller,
            tmp=context.tmp,
            has_terminal=self._has_terminal,
        )
        process.execution, exit_status = self._start_process(context, process.append_output)
        process.terminal = self._terminal
        processes.add(process, exit_status, lambda status: self._build_result(process.output, status, context).text)
        self._services.snapshots.track_background(self._caller, self.lock, process.ended)

        operations = "read, wait, kill, or write with `data`" if self._has_terminal else "read, wait or kill"
        files = "in,out,wait,ctl" if self._has_terminal else "out,wait,ctl"
        directory = f"session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/proc/{self._id}"
        return ToolResult(
            f"id={self._id}\nYou will be prompted when it ends. Until then, call `process` with this id and the op "
            f"{operations}. Without that tool, use `ollie-9p` on {directory}/{{{files}}}.",
            proc=process.info,
        )

    def _describe_command(self) -> str:
        """Return the line by which a background process is listed: its `cmd` argument, or else the whole call."""
        command = self._arguments.values.get("cmd") or f"{self._tool.name} {self._arguments.encode().decode()}"
        return truncate_line(str(command), _MAX_COMMAND_CHARS)

    def _start_process(
        self, context: ExecContext, on_output: Callable[[bytes], None]
    ) -> tuple[Execution, Coroutine[Any, Any, int]]:
        """Start the tool. Return its execution, and a coroutine that times it, cleans up and gives the status."""
        tool = self._tool
        if tool.meta.sudo:
            tool = sudo.wrap_command(tool, context.environment, self._caller.workspace.root)

        relay = TreeRelay(self._services.bus, self._caller, self._id, on_connect=self._note_tree_use)
        inherit = [relay.tool_end]
        if self._resident:
            inherit.append(self._resident.tool_end)
            self._resident_execution = self._resident.execution
        runner = self._services.runner
        stdin = self._arguments.encode()
        pipe: OutputPipe | Terminal
        try:
            if self._has_terminal:
                execution, pipe = runner.start_on_terminal(tool, context, stdin, on_output, inherit)
                self._terminal = pipe
            else:
                execution, pipe = runner.start(tool, context, stdin, on_output, inherit)
        except (OSError, ForkError):
            relay.close()
            raise
        self._execution = execution
        # Keep only the callback. Dropping the connection closes our copy of the socket, which the tool now has.
        release_resident = self._resident.release if self._resident else None
        self._resident = None
        release_scratch = self._release_scratch
        self._release_scratch = None

        async def wait_and_clean_up() -> int:
            timer = self._start_timer()
            try:
                return await execution.wait()
            finally:
                if timer:
                    timer.cancel()
                relay.close()
                pipe.close()
                if release_resident:
                    release_resident()
                if release_scratch:
                    release_scratch()
                if context.sandbox:
                    self._quarantined = context.sandbox.quarantine_forbidden()

        return execution, wait_and_clean_up()

    def _start_timer(self) -> asyncio.TimerHandle | None:
        if not self._timeout:
            return None
        remedy = "" if self._by_owner else "; pass a larger `timeout` if it needs longer"
        note = f"[timed out after {self._timeout:g} s{remedy}]"
        return asyncio.get_running_loop().call_later(self._timeout + self._tool.meta.timeout_grace, self.stop, note)

    def _note_tree_use(self) -> None:
        """Record that the call has used the file tree, through which it may now be waiting for a sub-agent."""
        self.lock.waiting_agent = self._caller.agent
        self._services.locks.avoid_deadlock()

    def _build_result(self, output: OutputBuffer, status: int, context: ExecContext) -> ToolResult:
        if self._tool.raw_output:
            content = results.ToolContent(output)
        else:
            content = results.unwrap_envelope(output, context.tmp)
        failed = bool(content.is_error or status or self._stop_note or self._quarantined)

        notes = []
        if self._stop_note:
            notes.append(self._stop_note)
        elif status and not self._arguments.background:  # A background process's status is in its prompt's tag.
            notes.append(results.describe_exit(status))
        if limit_note := self._explain_limit(content.output, failed, context):
            notes.append(limit_note)
        offers_background = "background" in self._tool.meta.args.get("properties", ())
        if offers_background and self._execution and self._execution.had_leftovers:
            notes.append(results.describe_leftovers(self._arguments.background))
        if self._quarantined:
            notes.append(results.describe_quarantine(self._quarantined))
        # A tool with a narrower scope that succeeds is showing a file, which may well mention a denial.
        if context.sandbox and (failed or self._tool.meta.scope == "global"):
            is_online = context.sandbox.network_mode == "open"
            if results.looks_like_denial(content.output.render(), failed, is_online):
                takes_bypass = "bypass" in self._tool.meta.args.get("properties", {})
                notes.append(results.explain_denial(self._caller.read_only, is_online, takes_bypass))

        return ToolResult(
            text=content.output.render("\n".join(notes)),
            is_error=failed,
            format=self._tool.meta.output_format,
            images=list(content.images),
            exit=results.exit_code(status) or int(failed),
        )

    def _explain_limit(self, output: OutputBuffer, failed: bool, context: ExecContext) -> str:
        """Return the note about the limit that the call or its resident has met, or "" if there is none."""
        if self._execution and self._execution.limit_met:
            return results.describe_limit(self._execution.limit_met, context.limits)
        if self._resident_execution and self._resident_execution.limit_met:
            return results.describe_limit(self._resident_execution.limit_met, context.limits, "This tool's server")
        if failed and results.looks_like_refused_fork(output.render()):
            return results.explain_refused_fork(context.limits)
        return ""


def _fatal_result(text: str) -> ToolResult:
    return ToolResult(text, is_error=True, fatal=True)
