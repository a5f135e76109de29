"""Starts every process that the tool host runs: it prepares the sandbox and the environment, and connects the pipes."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from protocol.config import sandbox as sandbox_config
from protocol.config import tool_limits
from protocol.config.sandbox import SandboxPolicy
from protocol.config.tool_limits import ToolLimits
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import Caller
from protocol.system import linux, paths, tool_socket
from toolhost import registry, scratch
from toolhost.launcher import syscalls
from toolhost.launcher.client import Execution, ForkError, Launcher
from toolhost.launcher.messages import Confinement, Program
from toolhost.launcher.syscalls import OwnedFd
from toolhost.limits.watchdog import WatchRequest
from toolhost.output import OutputPipe
from toolhost.registry import ResolvedTool
from toolhost.sandbox.cache import Sandbox, SandboxCache
from toolhost.sandbox.grants import SandboxSpec
from toolhost.scratch import ScratchDirs
from toolhost.terminal import Terminal

_DEFAULT_ENVIRONMENT = {"LANG": "C.UTF-8", "PATH": "/usr/local/bin:/usr/bin:/bin"}
_PREFORK_SECONDS = 60
"""How long a pre-forked process waits for a call."""


class ExecContext(NamedTuple):
    """Where a process is to run, with which variables, and how much it may use."""

    cwd: str
    environment: dict[str, str]
    tmp: str
    sandbox: Sandbox | None
    """None if the process is unconfined."""
    limits: ToolLimits


class Runner:
    """Owns the launcher and the sandboxes. A process is run in two steps: `prepare`, and then `start`."""

    def __init__(self) -> None:
        self.launcher = Launcher()
        self.sandboxes = SandboxCache(self.launcher)
        self._session_roots: dict[str, frozenset[str]] = {}
        self._prefork = Prefork(self.launcher)

    def session_roots(self, session: str) -> frozenset[str]:
        """Return the projects in which a session's agents have had a sandbox."""
        return self._session_roots.get(session, frozenset())

    async def prepare(
        self, caller: Caller, tool: ResolvedTool, confined: bool, extra_roots: frozenset[str] = frozenset()
    ) -> ExecContext:
        """Return the context in which to run a tool. Raise OllieError or OSError if no tool can run for this caller.

        `extra_roots` are added to the caller's `session_roots`.
        """
        cwd = caller.workspace.cwd
        _check_cwd(cwd)
        # The sandbox is that of the root, even for a sub-agent with a directory of its own. A sandbox centred on a
        # denied directory would open that directory.
        root = caller.workspace.root
        scratch_dirs = scratch.prepare(caller.session, root, caller.read_only)
        if not confined:
            environment = _build_environment(caller, _load_policy_or_default(), scratch_dirs, confined=False)
            limits = _load_policy_or_default(root).limits.over(tool_limits.defaults())
            return ExecContext(cwd=cwd, environment=environment, tmp=scratch_dirs.tmp, sandbox=None, limits=limits)

        policy = sandbox_config.load(root)
        session_roots = self.session_roots(caller.session) | extra_roots | {root}
        if caller.agent:
            self._session_roots[caller.session] = session_roots
        spec = SandboxSpec(
            root=root,
            policy=policy,
            scratch=scratch_dirs,
            variables=tuple(caller.environment.items()),
            read_only=caller.read_only,
            tool_grants=tool.meta.parse_grants(),
            session_roots=session_roots,
        )
        sandbox = await self.sandboxes.get(spec)

        environment = _build_environment(caller, policy, scratch_dirs, confined=True)
        if sandbox.network_mode == "tcp":
            environment["RES_OPTIONS"] = "use-vc"  # UDP is closed, so names must be looked up over TCP.
        limits = policy.limits.over(tool_limits.defaults())
        return ExecContext(cwd=cwd, environment=environment, tmp=scratch_dirs.tmp, sandbox=sandbox, limits=limits)

    def start(
        self,
        tool: ResolvedTool,
        context: ExecContext,
        stdin: bytes | OwnedFd,
        on_output: Callable[[bytes], None],
        inherit: Sequence[OwnedFd] = (),
    ) -> tuple[Execution, OutputPipe]:
        """Start a process, whose output goes to `on_output` as it comes. Close the pipe once the execution ends."""
        pipe = OutputPipe(on_output)
        return self._start(tool, context, stdin, pipe, inherit), pipe

    def start_on_terminal(
        self,
        tool: ResolvedTool,
        context: ExecContext,
        stdin: bytes,
        on_output: Callable[[bytes], None],
        inherit: Sequence[OwnedFd],
    ) -> tuple[Execution, Terminal]:
        """Do as `start` does, with a new terminal in place of the pipe."""
        sandbox = context.sandbox
        terminal = Terminal(on_output, sandbox.devpts if sandbox else None)
        if sandbox and not sandbox.devpts:
            sandbox.allow_terminal(terminal.write_end)
            self._prefork.discard()  # That process has entered the sandbox already.
        return self._start(tool, context, stdin, terminal, inherit), terminal

    def _start(
        self,
        tool: ResolvedTool,
        context: ExecContext,
        stdin: bytes | OwnedFd,
        output: OutputPipe | Terminal,
        inherit: Sequence[OwnedFd],
    ) -> Execution:
        program = Program(
            argv=tool.argv, shipped_tool=tool.shipped_tool, cwd=context.cwd, has_terminal=isinstance(output, Terminal)
        )
        watch_request = WatchRequest(
            memory=context.limits.memory,
            processes=context.limits.processes,
            tmp=context.limits.tmp,
            tmp_directory=context.tmp,
            started_ns=linux.coarse_time_ns(),
        )
        try:
            stdin_fd = syscalls.create_memfd(stdin) if isinstance(stdin, bytes) else stdin
            execution = self._prefork.take(context)
            execution.run(program, [stdin_fd, output.write_end, *inherit])
        except (OSError, OllieError):
            output.close()
            raise
        execution.watch(watch_request)
        self._prefork.refill(context)
        return execution

    async def run_to_completion(
        self,
        caller: Caller,
        tool: ResolvedTool,
        stdin: bytes,
        on_output: Callable[[bytes], None],
        timeout: float | None = None,
        confined: bool = True,
        extra_roots: frozenset[str] = frozenset(),
    ) -> int:
        """Run one of Ollie's own programs and return its status. Raise TimeoutError, or whatever `prepare` raises."""
        context = await self.prepare(caller, tool, confined, extra_roots)
        # A limit that was lowered for the model's commands must not cost the user a snapshot.
        context = context._replace(limits=context.limits.at_least(tool_limits.defaults()))
        execution, pipe = self.start(tool, context, stdin, on_output)
        try:
            return await asyncio.wait_for(execution.wait(), timeout)
        finally:
            execution.stop()
            pipe.close()

    def forget_session(self, session: str) -> None:
        """Drop a session's sandboxes, and the pre-forked process, which may be in one of them."""
        self._session_roots.pop(session, None)
        self._prefork.discard()
        self.sandboxes.forget(scratch.session_directories(session))


class Prefork:
    """Keeps one process forked and confined ahead of the next call, so that the call waits for neither step."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._last_context: ExecContext | None = None
        self._is_repeat = False
        """Whether the last two calls had the same context."""
        self._execution: Execution | None = None
        self._expiry_timer: asyncio.TimerHandle | None = None

    def take(self, context: ExecContext) -> Execution:
        """Return a process that waits in this context: the pre-forked one if it matches, and otherwise a new one."""
        self._launcher.receive_pending()
        self._is_repeat = context == self._last_context
        execution = None
        if self._is_repeat:
            execution = self._execution
            self._execution = None
        self.discard()
        self._last_context = context
        if execution and not execution.has_ended:
            return execution
        return self._fork(context)

    def refill(self, context: ExecContext) -> None:
        """Fork the next process, if this call's context is the same as the previous call's.

        When calls alternate between contexts, the fork would usually be wasted. It is made as the call starts, because
        after the call it would compete with the result for the processor.
        """
        if self._is_repeat and context == self._last_context and not self._execution:
            # If this fails, the next call forks for itself, and reports the error if it remains.
            with contextlib.suppress(OSError, ForkError):
                self._execution = self._fork(context)
        if not self._expiry_timer:
            self._expiry_timer = asyncio.get_running_loop().call_later(_PREFORK_SECONDS, self.discard)

    def discard(self) -> None:
        """Let the waiting process exit, and drop the last context, which keeps its sandbox's files open."""
        if self._execution:
            self._execution.discard()
        if self._expiry_timer:
            self._expiry_timer.cancel()
        self._execution = None
        self._expiry_timer = None
        self._last_context = None

    def _fork(self, context: ExecContext) -> Execution:
        sandbox = context.sandbox
        confinement = Confinement(context.environment, context.limits.memory, context.limits.processes)
        if not sandbox:
            return self._launcher.fork(confinement, sandbox_fds=[])
        confinement = confinement._replace(filters=sandbox.filters, namespace_count=len(sandbox.namespaces))
        return self._launcher.fork(confinement, sandbox_fds=[*sandbox.namespaces, sandbox.ruleset])


def _build_environment(
    caller: Caller, policy: SandboxPolicy, scratch_dirs: ScratchDirs, confined: bool
) -> dict[str, str]:
    """Return a tool's variables: the defaults, then the caller's, the policy's `setenv`, and Ollie's own."""
    home = paths.home()
    environment = dict(_DEFAULT_ENVIRONMENT)
    for name, value in caller.environment.items():
        if name and "=" not in name and "\0" not in name + value:
            environment[name] = value

    placeholders = {
        "{CWD}": caller.workspace.cwd,
        "{HOME}": home,
        "{TMPDIR}": scratch_dirs.tmp,
        "{CACHE}": scratch_dirs.cache,
    }
    for name, value in policy.setenv:
        if not confined and "{CACHE}" in value:
            continue  # An unconfined process must not load code from a cache that confined tools can write.
        if "{" in value:
            for placeholder, path in placeholders.items():
                value = value.replace(placeholder, path)
        environment[name] = value

    return environment | {
        "PATH": ":".join([*registry.directories(), scratch_dirs.bin, environment["PATH"]]),
        "HOME": home,
        "PWD": caller.workspace.cwd,
        "TMPDIR": scratch_dirs.tmp,
        "OLLIE_SESSION_ID": caller.session,
        "OLLIE_UNAME": caller.agent,
        "OLLIE_ADDR": tool_socket.ADDRESS,
        "OLLIE_DATA": paths.data(),
    }


def _check_cwd(cwd: str) -> None:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise OllieError(f"the working directory {cwd} no longer exists; create it again, or work in another")
    real = os.path.realpath(cwd)
    if real != cwd:
        raise OllieError(
            f"the working directory {cwd} has been replaced by a link to {real}; "
            "put the directory back, or start a session in the new place"
        )


def _load_policy_or_default(root: str | None = None) -> SandboxPolicy:
    """Return the policy for an unconfined call, without a file that is broken. Only `setenv` and `limits` are used."""
    try:
        return sandbox_config.load(root)
    except ConfigError:
        return _load_policy_or_default() if root else sandbox_config.shipped()
