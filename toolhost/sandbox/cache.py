"""Builds sandboxes and caches them, so that a call only has to enter one."""

import asyncio
import contextlib
import logging
import os
import resource
import weakref

from protocol.config.sandbox import NetworkPolicy
from protocol.errors import OllieError
from protocol.system import paths
from toolhost import registry
from toolhost.launcher import syscalls
from toolhost.launcher.client import Execution, ExecutionSetupError, Launcher, NotStartedError
from toolhost.launcher.messages import MountLayout
from toolhost.launcher.syscalls import OwnedFd
from toolhost.sandbox import landlock_rules, seccomp
from toolhost.sandbox.fs_view import FileIdentity, FsView
from toolhost.sandbox.grants import SandboxSpec
from toolhost.sandbox.plan import SandboxPlan, make_plan

log = logging.getLogger(__name__)

_MAX_SANDBOXES = 128
_DESCRIPTOR_SHARE = 4
"""The cache may hold one in this many of the process's descriptors. The rest are for the calls that run."""
_OWN_DESCRIPTORS = 5
"""What a sandbox holds besides its files: a ruleset, and perhaps three namespaces and their /dev/pts."""
_RESERVED_DESCRIPTORS = 96
"""No sandbox is built with fewer than this free, so that the calls that run can finish."""
_IDLE_SECONDS = 120
"""How long an unused sandbox is kept. It holds files open, which keeps their disk from being unmounted."""
_BUILD_ATTEMPTS = 3


class _HeldFile:
    """A file that is kept open. Sandboxes share it, since most of them hold the same ones."""

    def __init__(self, descriptor: OwnedFd) -> None:
        self._descriptor = descriptor


_held_files: weakref.WeakValueDictionary[tuple[int, int], _HeldFile] = weakref.WeakValueDictionary()
"""By device and inode."""


def _hold(path: str) -> _HeldFile:
    descriptor = syscalls.open_path(path)
    info = os.fstat(descriptor.fd)
    return _held_files.setdefault((info.st_dev, info.st_ino), _HeldFile(descriptor))


class Sandbox:
    """The kernel objects that enforce one plan. Any number of calls can enter them."""

    def __init__(self, plan: SandboxPlan, view: FsView, launcher: Launcher | None) -> None:
        """Build the ruleset, and have `launcher` start on the namespaces. Without a launcher, there are none."""
        self.plan = plan
        self.view = view
        self._identities = self._identify_paths(view)

        abi = landlock_rules.abi_version()
        self.network_mode = _choose_network_mode(plan.network, abi)
        self.filters = seccomp.build_filters(abi, self.network_mode, has_mounts=bool(launcher))
        self.ruleset = landlock_rules.build_ruleset(plan.rules, plan.network, abi)
        # A mount disappears when its file is replaced from outside. While the old file is held open, the new one
        # cannot reuse its inode number, so the view is sure to notice the change.
        self._held_files = [_hold(path) for path in (*dict(plan.mounts), *plan.pins)]
        self.build_execution = launcher.build_namespaces(_mount_layout(plan, abi), self.ruleset) if launcher else None
        self.expiry_timer: asyncio.TimerHandle | None = None

    @property
    def namespaces(self) -> list[OwnedFd]:
        """The namespaces to join, once `build_execution` has ended."""
        return self.build_execution.namespaces if self.build_execution else []

    @property
    def devpts(self) -> OwnedFd | None:
        """The sandbox's own /dev/pts, if it has namespaces."""
        return self.build_execution.devpts if self.build_execution else None

    def allow_terminal(self, terminal: OwnedFd) -> None:
        """Let the processes that enter from now on open one terminal by name, as they do for /dev/stderr.

        The rule is for that inode, so it does not pass to a later terminal with the same number.
        """
        rights = landlock_rules.RIGHTS["terminal"] & landlock_rules.supported_rights(landlock_rules.abi_version())
        syscalls.add_landlock_path_rule(self.ruleset, terminal, rights)

    def matches(self, plan: SandboxPlan, view: FsView) -> bool:
        """Return whether this sandbox enforces `plan` on the very files that `view` sees."""
        return plan == self.plan and self._identify_paths(view) == self._identities

    def quarantine_forbidden(self) -> list[str]:
        """Rename whatever has appeared at a path that must not exist, and return those paths."""
        found = [path for path in self.plan.forbidden if os.access(path, os.F_OK, follow_symlinks=False)]
        for path in found:
            directory, name = os.path.split(path)
            try:
                parent = syscalls.open_path(directory)
                new_name = f"{name}.refused-{os.urandom(3).hex()}"
                os.rename(name, new_name, src_dir_fd=parent.fd, dst_dir_fd=parent.fd)
            except OSError as error:
                log.error("cannot rename %s, which a tool made and which may make git run code: %s", path, error)
        return found

    def _identify_paths(self, view: FsView) -> list[FileIdentity | None]:
        return [view.identity(path) for path in (*dict(self.plan.rules + self.plan.mounts), *self.plan.pins)]


class SandboxCache:
    """The sandboxes that were used recently, by spec."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._sandboxes: dict[SandboxSpec, Sandbox] = {}
        """Least recently used first."""
        self._probe_execution: Execution | None = None

    async def probe_namespaces(self) -> str:
        """Return why user namespaces cannot be used here, or "" if they can. Raise OllieError without Landlock."""
        abi = landlock_rules.abi_version()
        if os.environ.get("OLLIE_USERNS") == "0":
            return "OLLIE_USERNS is 0"
        if not self._probe_execution:
            trial = SandboxPlan(rules=(), network=NetworkPolicy(), pins=("/dev/null",))
            ruleset = landlock_rules.build_ruleset(trial.rules, trial.network, abi)
            self._probe_execution = self._launcher.build_namespaces(_mount_layout(trial, abi), ruleset)
        try:
            await self._probe_execution.wait()
        except ExecutionSetupError as error:
            return str(error)
        except OllieError:  # A failure of the launcher says nothing about the kernel, so probe again next time.
            self._probe_execution = None
            raise
        return ""

    async def get(self, spec: SandboxSpec) -> Sandbox:
        """Return a sandbox that matches the file system as it is now. Raise OllieError or OSError."""
        use_namespaces = not await self.probe_namespaces()
        for _ in range(_BUILD_ATTEMPTS - 1):
            # Another call may move a file between the planning and the building.
            with contextlib.suppress(OSError, NotStartedError):
                return await self._get_once(spec, use_namespaces)
        return await self._get_once(spec, use_namespaces)

    def forget(self, tmp_directories: list[str]) -> None:
        """Drop the sandboxes whose TMPDIR is one of these."""
        for spec in [spec for spec in self._sandboxes if spec.scratch.tmp in tmp_directories]:
            self._remove(spec)

    async def _get_once(self, spec: SandboxSpec, use_namespaces: bool) -> Sandbox:
        sandbox = self._remove(spec)
        if not sandbox or not sandbox.view.is_unchanged():
            _create_own_directories()
            view = FsView()
            plan = make_plan(spec, view, use_namespaces)
            if not sandbox or not sandbox.matches(plan, view):
                self._make_room()
                sandbox = Sandbox(plan, view, self._launcher if use_namespaces else None)
            sandbox.view = view

        self._sandboxes[spec] = sandbox
        sandbox.expiry_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._remove, spec)
        while len(self._sandboxes) > 1 and self._is_over_limit():
            self._remove(next(iter(self._sandboxes)))

        if sandbox.build_execution:
            try:
                await sandbox.build_execution.wait()
                if not sandbox.namespaces:
                    raise NotStartedError("its namespaces were lost")
            except OllieError:
                self._remove(spec)
                raise
        return sandbox

    def _make_room(self) -> None:
        """Drop sandboxes until enough descriptors are free. Raise OllieError if running calls hold too many."""
        max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        while max_descriptors - len(os.listdir("/proc/self/fd")) < _RESERVED_DESCRIPTORS:
            if not self._sandboxes:
                raise OllieError(
                    f"the service is at its limit of {max_descriptors} open files; "
                    "run fewer jobs at once, or raise `ulimit -Hn` and `ollie restart`"
                )
            self._remove(next(iter(self._sandboxes)))

    def _is_over_limit(self) -> bool:
        descriptors = len(_held_files) + _OWN_DESCRIPTORS * len(self._sandboxes)
        max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return len(self._sandboxes) > _MAX_SANDBOXES or descriptors > max_descriptors // _DESCRIPTOR_SHARE

    def _remove(self, spec: SandboxSpec) -> Sandbox | None:
        sandbox = self._sandboxes.pop(spec, None)
        if sandbox and sandbox.expiry_timer:
            sandbox.expiry_timer.cancel()
        return sandbox


def _create_own_directories() -> None:
    """Create Ollie's directories, so that no tool can be the one to create them.

    That includes those in which shipped tools keep their data, because only a path that exists can be granted.
    """
    tool_directories = [paths.data(name) for name in registry.shipped_data_directories()]
    for directory in (paths.config(), paths.data(), *tool_directories, paths.state(), paths.runtime()):
        try:
            paths.make_private_dir(directory)
        except OSError as error:
            log.warning("cannot create %s: %s", directory, error)


def _choose_network_mode(network: NetworkPolicy, abi: int) -> seccomp.NetworkMode:
    if network.is_open:
        return "open"
    return "tcp" if landlock_rules.port_rules(network, abi) else "closed"


def _mount_layout(plan: SandboxPlan, abi: int) -> MountLayout:
    private_rights = landlock_rules.RIGHTS["rwx"] & landlock_rules.supported_rights(abi)
    return MountLayout(mounts=plan.mounts, pins=plan.pins, private_rights=private_rights, shm_bytes=plan.shm_bytes)
