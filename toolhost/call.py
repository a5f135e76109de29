"""One call, from its place in the queue to its result."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from protocol.bus import Bus
from protocol.errors import ActorDied, ConfigError, OllieError
from protocol.messages.toolhost import INTERRUPTED, RunTool, ToolResult
from protocol.text import truncate_line
from toolhost import arguments, registry
from toolhost import output as verdict
from toolhost.launcher.client import Job, NotStarted
from toolhost.locks import Claim, Locks
from toolhost.output import Output
from toolhost.paths import overlap
from toolhost.procs import MOST_RUNNING, Process, Procs
from toolhost.registry import Runnable
from toolhost.residents import Line, Residents
from toolhost.runner import Runner, Setting
from toolhost.snapshots import Snapshots
from toolhost.tree_relay import Door

# Runs a tool as root. sudo gets the password from the owner's askpass program, so Ollie never holds it.


_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# We may not signal root's processes. So an ordinary shell stays on top, and root's side ends when that does.
_ON_TOP = 'sudo=$1 watch=$2; shift 2; "$sudo" -A -k -- /bin/sh -c "$watch" sh "$$" "$@"; exit'
_WATCH = """top=$1; shift; exec 3<&0
setsid env "$@" <&3 3<&- & job=$!
(while kill -0 "$top"; do sleep 0.1; done; kill -s KILL -- "-$job") >/dev/null 2>&1 &
wait "$job"; status=$?; kill -s KILL -- "$!" "-$job" 2>/dev/null; exit "$status\""""


def wrap(tool: Runnable, setting: Setting, project: str) -> Runnable:
    # Tools can write the project, so neither sudo nor anything that root runs is looked for there.
    folders = [os.path.realpath(entry) for entry in setting.environment["PATH"].split(":") if entry.startswith("/")]
    outside = [folder for folder in folders if not overlap(folder, project)]
    if not (sudo := shutil.which("sudo", path=":".join([*outside, _SYSTEM_PATH]))):
        raise OllieError(f"{tool.name} needs sudo, which is not installed; install the package sudo")
    variables = [f"{name}={setting.environment[name]}" for name in ("OLLIE_SESSION_ID", "OLLIE_UNAME")]
    path = "PATH=" + ":".join([*registry.directories(), _SYSTEM_PATH])
    return tool._replace(argv=["/bin/sh", "-c", _ON_TOP, "sh", sudo, _WATCH, path, *variables, *tool.argv], warm="")


_NOT_STARTED = "stopped: this call was cancelled before it began, and nothing ran."
_STOPPED = "[stopped before it finished; the output so far is above]"


class Call:
    def __init__(
        self,
        request: RunTool,
        elders: set[str],
        bus: Bus,
        runner: Runner,
        locks: Locks,
        procs: Procs,
        residents: Residents,
    ) -> None:
        """Checks the call and takes its place in the queue. Raises Refusal if it is malformed."""
        self._id, self._bus, self._runner, self._locks, self._procs = request.id, bus, runner, locks, procs
        self._caller = self._unapproved = caller = request.caller
        self._residents = residents
        self._line: Line | None = None
        self._tool = registry.find(request.name, caller.environment)
        self._arguments = arguments.check(request.arguments, self._tool.meta.args)
        self._confined = not caller.yolo and request.approved is None
        if request.approved:
            self._caller = replace(caller, environment=caller.environment | request.approved)
        if self._tool.meta.sudo and request.approved is None:
            raise OllieError(
                f"{request.name} has become a sudo tool during this turn; it needs a new turn, and approval"
            )
        usual = self._tool.meta.timeout or bus.limits.tool_seconds
        self._seconds = self._arguments.timeout or (None if self._arguments.background else usual)
        self._evicted: list[str] = []
        self._job: Job | None = None
        self._cut_short = ""
        self._stopped = asyncio.get_running_loop().create_future()
        meta, path = self._tool.meta, self._arguments.values.get("path")
        self._claim = Claim(meta.scope, caller.workspace.cwd, path, (caller.agent, request.batch), meta.granted())
        self._claim.elders = elders
        locks.enqueue(self._claim)

    async def run(self, snapshots: Snapshots) -> ToolResult:
        try:
            await self._claim.granted.wait()
            if not self._cut_short:
                with snapshots.around(self._caller, self._claim, self._arguments.background) as recorded:
                    if recorded:
                        await asyncio.wait([recorded, self._stopped], return_when=asyncio.FIRST_COMPLETED)
                    return await self._start()
            return ToolResult(_NOT_STARTED, is_error=True)
        except ActorDied:
            return ToolResult(INTERRUPTED, is_error=True)
        except ConfigError as error:
            return _fatal(f"no tool can run until this is mended: {error}")
        except (NotStarted, OSError) as error:
            cure = ", and --yolo does without the sandbox" if self._confined else ""
            return _fatal(f"cannot start a tool: {error}; `ollie doctor` says what works here{cure}")
        except OllieError as error:
            return _fatal(f"no tool can run: {error}")
        finally:
            self._locks.release(self._claim)
            if self._line:
                self._line.release()
                self._line = None

    async def _start(self) -> ToolResult:
        if not self._cut_short:
            setting = await self._runner.prepare(self._caller, self._tool, self._confined)
            # An approval is for one call, and a resident outlasts it.
            self._line = await self._residents.connect(self._unapproved, self._tool)
            if not self._cut_short:
                return self._detach(setting) if self._arguments.background else await self._execute(setting)
        return ToolResult(_NOT_STARTED, is_error=True)

    def stop(self, note: str = _STOPPED) -> None:
        self._cut_short = self._cut_short or note
        self._claim.granted.set()
        self._stopped.cancel()
        if self._job:
            self._job.stop()

    def _uses_tree(self) -> None:
        self._claim.waits_as = self._caller.agent
        self._locks.make_way()

    def _launch(self, setting: Setting, take: Callable[[bytes], None]) -> tuple[Job, Coroutine[Any, Any, int]]:
        """Start the process. Await the second result for its status, and to tidy up after it."""
        project = self._caller.workspace.root
        tool = wrap(self._tool, setting, project) if self._tool.meta.sudo else self._tool
        door = Door(self._bus, self._caller, self._id, self._uses_tree)
        inherit = [door.handle, self._line.handle] if self._line else [door.handle]
        try:
            job, pipe = self._runner.start(tool, setting, self._arguments.encode(), take, inherit)
        except OSError:
            door.close()
            raise
        self._job, release, self._line = job, self._line and self._line.release, None

        async def ending() -> int:
            late = f"[timed out after {self._seconds or 0:g} s; pass a larger `timeout` if it needs longer]"
            timer = self._seconds and asyncio.get_running_loop().call_later(self._seconds, self.stop, late)
            try:
                return await job.wait()
            finally:
                if timer:
                    timer.cancel()
                door.close()
                pipe.close()
                if release:
                    release()
                self._evicted = setting.cell.evict_unwanted() if setting.cell else []

        return job, ending()

    def _detach(self, setting: Setting) -> ToolResult:
        if not self._procs.has_room(self._caller.agent):
            return ToolResult(f"{MOST_RUNNING} background processes are running already; end one first", is_error=True)
        command = self._arguments.values.get("cmd") or f"{self._tool.name} {self._arguments.encode().decode()}"
        process = Process(self._id, truncate_line(str(command), 500), self._caller, setting.tmp)
        process.job, ending = self._launch(setting, process.take)
        self._procs.add(process, ending, lambda status: self._judge(process.output, status, setting).text)
        files = f"session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/proc/{self._id}"
        return ToolResult(
            f"id={self._id}\nYou will be prompted when it ends. Its output so far: "
            f"`timeout 1 ollie-9p read {files}/out`. To end it: `echo term | ollie-9p write {files}/ctl`.",
            proc=process.facts,
        )

    async def _execute(self, setting: Setting) -> ToolResult:
        output = Output(setting.tmp)
        return self._judge(output, await self._launch(setting, output.take)[1], setting)

    def _judge(self, output: Output, status: int, setting: Setting) -> ToolResult:
        output, flagged, pictures = (output, False, []) if self._tool.verbatim else verdict.unwrap(output, setting.tmp)
        failed = bool(flagged or status or self._cut_short or self._evicted)
        ending = "" if self._arguments.background else verdict.ending(status)  # The prompt's tag has that.
        notes = [self._cut_short or ending, verdict.evicted(self._evicted)]
        # A reader that succeeds is showing a file, whatever that file says.
        if setting.cell and (failed or self._tool.meta.scope == "global"):
            online = setting.cell.internet == "open"
            notes.append(verdict.denial(output.text(), failed, self._caller.read_only, online))
        return ToolResult(
            output.text("\n".join(filter(None, notes))), failed, self._tool.meta.output_format, images=pictures
        )


def _fatal(text: str) -> ToolResult:
    return ToolResult(text, is_error=True, fatal=True)
