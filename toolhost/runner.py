"""Starts every process that the tool host runs: finds its sandbox, and lays its pipes."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from protocol.config import sandbox
from protocol.config.sandbox import SandboxPolicy
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths, tool_socket
from toolhost import registry, scratch
from toolhost.launcher import syscalls
from toolhost.launcher.client import Job, Launcher
from toolhost.launcher.messages import Post, Program
from toolhost.launcher.syscalls import Handle
from toolhost.output import Pipe
from toolhost.registry import Runnable
from toolhost.sandbox.cache import Cell, Cells
from toolhost.sandbox.grants import Needs
from toolhost.scratch import Scratch

# Where and how a tool is to run, and the variables that it gets.


_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


class Setting(NamedTuple):
    cwd: str
    environment: dict[str, str]
    tmp: str
    cell: Cell | None
    """None if it is unconfined."""


def tool_environment(caller: Caller, policy: SandboxPolicy, scratch: Scratch, confined: bool) -> dict[str, str]:
    home = paths.home()
    roots = {"{CWD}": caller.workspace.cwd, "{HOME}": home, "{TMPDIR}": scratch.tmp, "{CACHE}": scratch.cache}
    environment = {"LANG": "C.UTF-8", "PATH": _DEFAULT_PATH} | {
        name: value
        for name, value in caller.environment.items()
        if name and "=" not in name and "\0" not in name + value
    }
    for name, value in policy.setenv:
        # What runs unconfined must not take code from a cache that confined tools can write.
        if confined or "{CACHE}" not in value:
            for placeholder, path in roots.items() if "{" in value else ():
                value = value.replace(placeholder, path)
            environment[name] = value
    return environment | {
        "PATH": ":".join([*registry.directories(), scratch.bin, environment["PATH"]]),
        "HOME": home,
        "PWD": caller.workspace.cwd,
        "TMPDIR": scratch.tmp,
        "OLLIE_SESSION_ID": caller.session,
        "OLLIE_UNAME": caller.agent,
        "OLLIE_ADDR": tool_socket.ADDRESS,
        "OLLIE_DATA": paths.data(),
    }


# Keeps one process forked and confined ahead of the next call, which takes both off that call's time.


_WAIT_SECONDS = 60


class Standby:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._last: Setting | None = None
        self._repeated = False
        self._job: Job | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def take(self, setting: Setting) -> Job:
        """A process in this setting: the one that waits, if it fits."""
        self._launcher.catch_up()
        self._repeated = setting == self._last
        job = None
        if self._repeated:
            job, self._job = self._job, None
        self.dismiss()
        self._last = setting
        return job if job and not job.over else self._enter(setting)

    def expect(self, setting: Setting) -> None:
        """A call has begun: fork beside it, and not later, when its result would wait for the processor.

        While agents take turns a guess would be wasted, so only a repeat earns one.
        """
        if self._repeated and setting == self._last and not self._job:
            with contextlib.suppress(OSError):
                self._job = self._enter(setting)
        if not self._expiry:
            self._expiry = asyncio.get_running_loop().call_later(_WAIT_SECONDS, self.dismiss)

    def dismiss(self) -> None:
        if self._job:
            self._job.dismiss()
        if self._expiry:
            self._expiry.cancel()
        self._job = self._expiry = self._last = None

    def _enter(self, setting: Setting) -> Job:
        if not (cell := setting.cell):
            return self._launcher.enter(Post(setting.environment), [])
        post = Post(setting.environment, cell.filters, len(cell.namespaces))
        return self._launcher.enter(post, [*cell.namespaces, cell.ruleset])


class Runner:
    def __init__(self) -> None:
        self.launcher = Launcher()
        self.cells = Cells(self.launcher)
        self._projects: dict[str, frozenset[str]] = {}
        self._standby = Standby(self.launcher)

    def projects(self, session: str) -> frozenset[str]:
        """Where the session's agents have had a sandbox."""
        return self._projects.get(session, frozenset())

    async def prepare(
        self, caller: Caller, tool: Runnable, confined: bool, beside: frozenset[str] = frozenset()
    ) -> Setting:
        """Raises Refusal or OSError if no tool can run for this caller. `beside` adds to its `projects`."""
        _check_cwd(caller.workspace.cwd)
        # A sub-agent gets no sandbox of its own: one centred on a denied directory would open it.
        project = caller.workspace.root
        private = scratch.prepare(caller.session, project, caller.read_only)
        if not confined:
            environment = tool_environment(caller, _any_policy(), private, False)
            return Setting(caller.workspace.cwd, environment, private.tmp, None)
        policy = sandbox.load(project)
        projects = self._projects[caller.session] = self.projects(caller.session) | beside | {project}
        variables = tuple(caller.environment.items())
        needs = Needs(project, policy, private, variables, caller.read_only, tool.meta.granted(), projects)
        cell = await self.cells.get(needs)
        environment = tool_environment(caller, policy, private, True)
        if cell.internet == "tcp":
            environment["RES_OPTIONS"] = "use-vc"  # UDP is closed, so names are looked up over TCP.
        return Setting(caller.workspace.cwd, environment, private.tmp, cell)

    def start(
        self,
        tool: Runnable,
        setting: Setting,
        stdin: bytes | Handle,
        take: Callable[[bytes], None],
        inherit: Sequence[Handle] = (),
    ) -> tuple[Job, Pipe]:
        """Output goes to `take` as it comes. Close the pipe when the job is over."""
        source = syscalls.in_memory(stdin) if isinstance(stdin, bytes) else stdin
        job, pipe = self._standby.take(setting), Pipe(take)
        try:
            job.run(Program(tool.argv, tool.warm, setting.cwd), [source, pipe.inlet, *inherit])
        except OSError:
            pipe.close()
            raise
        self._standby.expect(setting)
        return job, pipe

    async def complete(
        self,
        caller: Caller,
        tool: Runnable,
        stdin: bytes,
        take: Callable[[bytes], None],
        seconds: float | None = None,
        confined: bool = True,
    ) -> int:
        """Run a helper of Ollie's own to its end, for its status. Raises TimeoutError, and as `prepare` does."""
        job, pipe = self.start(tool, await self.prepare(caller, tool, confined), stdin, take)
        try:
            return await asyncio.wait_for(job.wait(), seconds)
        finally:
            job.stop()
            pipe.close()

    def forget(self, session: str) -> None:
        self._projects.pop(session, None)
        self._standby.dismiss()
        self.cells.forget(scratch.session_tmp(session))


def _check_cwd(cwd: str) -> None:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise OllieError(f"the working directory {cwd} no longer exists; create it again, or work in another")
    if (real := os.path.realpath(cwd)) != cwd:
        raise OllieError(
            f"the working directory {cwd} has been replaced by a link to {real}; "
            "put the directory back, or start a session in the new place"
        )


def _any_policy() -> SandboxPolicy:
    """An unconfined call needs only `setenv`, which is no reason to refuse it."""
    try:
        return sandbox.load()
    except ConfigError:
        return sandbox.shipped()
