"""Residents: sandboxed processes that outlast the calls that they serve, such as the language-server daemon.

A call gets one end of a new socket pair, and the other end is sent to the resident's standard input. Calls share a
resident only if they would get the same sandbox, apart from their sessions' TMPDIR: a resident has its own.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from protocol.bus import Bus
from protocol.config.sandbox import PathPattern
from protocol.errors import ActorDied, OllieError
from protocol.messages.toolhost import Caller
from protocol.text import decode_utf8, strip_ansi
from protocol.workspace import Workspace
from toolhost import registry, scratch
from toolhost.launcher.client import Execution
from toolhost.launcher.syscalls import OwnedFd
from toolhost.registry import ResolvedTool
from toolhost.runner import ExecContext, Runner

log = logging.getLogger(__name__)

_MAX_RESIDENTS = 16
_EXIT_SECONDS = 3
"""How long an idle resident has to exit by itself, once its standard input is closed."""
_LOGGED_OUTPUT_BYTES = 2000
_SESSION_PREFIX = "kept"
"""Starts the made-up session id under which a resident runs. No real session's id starts so."""
_IDENTITY_VARIABLES = ("OLLIE_SESSION_ID", "OLLIE_UNAME", "OLLIE_ADDR")
"""A resident acts for no agent and has no access to the file tree, so it does not get these."""
_TERMINAL_VARIABLES = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|GIT_(AUTHOR|COMMITTER)_\w+")
"""These differ from one terminal to the next, which is no reason for a second resident. So a resident gets none."""

_resident_numbers = itertools.count()


class ResidentConnection(NamedTuple):
    """A call's connection to its resident."""

    tool_end: OwnedFd
    """The socket for the tool to inherit."""
    release: Callable[[], None]
    """To be called once, when the call is over."""
    execution: Execution | None
    """The resident's process, if it has one."""


class _ResidentKey(NamedTuple):
    """Everything in which calls must agree to share a resident."""

    cmd: str
    root: str
    session_roots: frozenset[str]
    yolo: bool
    read_only: bool
    grants: tuple[tuple[str, PathPattern], ...]
    variables: frozenset[tuple[str, str]]


class _ResidentProcess(NamedTuple):
    """The process that a resident currently has."""

    execution: Execution
    context: ExecContext
    stdin: socket.socket
    """Our end of the process's standard input, on which it is sent each call's socket."""
    root_stat: os.stat_result

    def matches(self, context: ExecContext) -> bool:
        """Return whether a process started now, in `context`, would have the same sandbox, project and settings."""
        old_sandbox = self.context.sandbox
        new_sandbox = context.sandbox
        if old_sandbox and new_sandbox and old_sandbox is not new_sandbox:
            same_sandbox = old_sandbox.matches(new_sandbox.plan, new_sandbox.view)
        else:
            same_sandbox = old_sandbox is new_sandbox
        # Without a sandbox, nothing else would notice that the project has been deleted and created again.
        same_root = os.path.samestat(self.root_stat, os.stat(context.cwd))
        same_settings = context.environment == self.context.environment and context.limits == self.context.limits
        return same_sandbox and same_root and same_settings


class _Resident:
    """One entry of the pool. Its process is replaced when that dies or its sandbox changes."""

    def __init__(self) -> None:
        self.session = f"{_SESSION_PREFIX}{next(_resident_numbers):04x}"
        """A made-up session id, which gives the resident a TMPDIR of its own."""
        self.process: _ResidentProcess | None = None
        self.active_calls = 0
        self.idle_timer: asyncio.TimerHandle | None = None

    def send_connection(self, connection: socket.socket) -> bool:
        """Pass a socket to the process. Return False if there is none, or it has died or long stopped reading."""
        if not self.process:
            return False
        try:
            socket.send_fds(self.process.stdin, [b"\n"], [connection.fileno()])
        except OSError:
            return False
        return True

    def stop(self) -> None:
        """End the process, if there is one."""
        if self.process:
            self.process.stdin.close()
            self.process.execution.stop()
        self.process = None


class ResidentPool:
    """Starts residents on demand, shares them between calls, and ends the idle ones."""

    def __init__(self, bus: Bus, runner: Runner) -> None:
        self._bus = bus
        self._runner = runner
        self._idle_seconds = bus.limits.idle_seconds
        self._residents: dict[_ResidentKey, _Resident] = {}
        """Least recently used first."""
        self._has_deleted_leftovers = False

    async def connect(self, caller: Caller, tool: ResolvedTool) -> ResidentConnection | None:
        """Connect a call to its tool's resident. Raise whatever `Runner.prepare` raises.

        Return None if the tool has no resident, or if it may not start one and there is none.
        """
        spec = tool.meta.resident
        if not spec or not (spec.start or self._residents):
            return None
        root = caller.workspace.root
        session_roots = self._runner.session_roots(caller.session)
        variables = {
            name: value for name, value in caller.environment.items() if not _TERMINAL_VARIABLES.fullmatch(name)
        }
        key = _ResidentKey(
            cmd=spec.cmd,
            root=root,
            session_roots=session_roots | {root},
            yolo=caller.yolo,
            read_only=caller.read_only,
            grants=tool.meta.parse_grants(),
            variables=frozenset(variables.items()),
        )
        if not spec.start and key not in self._residents:
            return None

        resident = self._acquire(key)
        try:
            resident_caller = replace(
                caller, session=resident.session, agent="", workspace=Workspace.at(root), environment=variables
            )
            context = await self._runner.prepare(
                resident_caller, tool, confined=not caller.yolo, extra_roots=session_roots
            )
            if resident.process and not resident.process.matches(context):
                resident.stop()

            tool_end, resident_end = socket.socketpair()
            with tool_end, resident_end:
                if not resident.send_connection(resident_end) and spec.start:
                    self._start_process(resident, registry.from_command(tool.name, tool.meta, spec.cmd), context)
                    resident.send_connection(resident_end)
                return ResidentConnection(
                    tool_end=OwnedFd(tool_end.detach()),
                    release=lambda: self._release(key, resident),
                    execution=resident.process.execution if resident.process else None,
                )
        except BaseException:
            self._release(key, resident)
            raise

    def _acquire(self, key: _ResidentKey) -> _Resident:
        """Return the resident for a key, new if need be, and keep it from being evicted until `_release`."""
        if not self._has_deleted_leftovers:  # A tool host that is killed leaves its residents' directories behind.
            self._has_deleted_leftovers = True
            scratch.delete_by_prefix(_SESSION_PREFIX)

        resident = self._residents.pop(key, None) or _Resident()
        self._residents[key] = resident
        resident.active_calls += 1
        if resident.idle_timer:
            resident.idle_timer.cancel()

        idle_keys = [other_key for other_key, other in self._residents.items() if not other.active_calls]
        if idle_keys and len(self._residents) > _MAX_RESIDENTS:
            self._evict(idle_keys[0])
        return resident

    def _release(self, key: _ResidentKey, resident: _Resident) -> None:
        resident.active_calls -= 1
        if not resident.active_calls:
            resident.idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._evict, key)

    def _evict(self, key: _ResidentKey) -> None:
        resident = self._residents.pop(key)
        if resident.idle_timer:
            resident.idle_timer.cancel()
        self._runner.forget_session(resident.session)
        self._bus.spawn(_retire(resident))

    def _start_process(self, resident: _Resident, program: ResolvedTool, context: ExecContext) -> None:
        resident.stop()
        environment = {name: value for name, value in context.environment.items() if name not in _IDENTITY_VARIABLES}
        environment["OLLIE_IDLE_SECONDS"] = str(self._idle_seconds)
        environment["OLLIE_TOOLS"] = "\n".join(registry.directories())
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        output_tail = bytearray()

        def keep_tail(data: bytes) -> None:
            output_tail[:] = (output_tail + data)[-_LOGGED_OUTPUT_BYTES:]

        stdin = OwnedFd(theirs.detach())
        root_stat = os.stat(context.cwd)
        execution, pipe = self._runner.start(program, context._replace(environment=environment), stdin, keep_tail)
        resident.process = _ResidentProcess(execution=execution, context=context, stdin=ours, root_stat=root_stat)

        async def clean_up_after_exit() -> None:
            try:
                await execution.wait()
            except ActorDied:
                pass  # The launcher has died, which its client logs.
            except OllieError as error:
                log.warning("the resident of %s did not start: %s", program.name, error)
            finally:
                pipe.close()
            if context.sandbox:
                context.sandbox.quarantine_forbidden()
            if limit := execution.limit_met:
                value = context.limits.format(limit)
                log.warning("the resident of %s met limits.%s in sandbox.yaml, which is %s", program.name, limit, value)
            if output_tail:
                text = strip_ansi(decode_utf8(output_tail))
                log.warning("the resident of %s ended, and had said: %s", program.name, text)

        self._bus.spawn(clean_up_after_exit())


def owns_tmp(directory: str) -> bool:
    """Return whether a TMPDIR is a resident's."""
    return os.path.basename(directory).startswith(_SESSION_PREFIX)


async def _retire(resident: _Resident) -> None:
    """Let a resident exit, or else end it. Delete its TMPDIR once its processes can no longer write there."""
    if process := resident.process:
        process.stdin.close()
        timer = asyncio.get_running_loop().call_later(_EXIT_SECONDS, process.execution.stop)
        with contextlib.suppress(OllieError):  # The task that started the execution logs this.
            await process.execution.wait()
        timer.cancel()
    await asyncio.to_thread(scratch.delete, resident.session)
