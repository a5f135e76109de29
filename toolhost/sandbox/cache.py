"""Builds sandboxes and keeps them, so that a call has only to step into one."""

import asyncio
import contextlib
import os

from protocol.config.sandbox import NetworkPolicy
from protocol.errors import OllieError
from protocol.system import paths
from toolhost.launcher import syscalls
from toolhost.launcher.client import Job, Launcher, NotStarted, SetupFailed
from toolhost.launcher.messages import Layout
from toolhost.launcher.syscalls import Handle
from toolhost.sandbox import landlock_rules, plan, seccomp
from toolhost.sandbox.fs_view import Survey
from toolhost.sandbox.grants import Needs
from toolhost.sandbox.plan import Plan

_MAX_CELLS = 128
_IDLE_SECONDS = 120
"""A cell holds files open, which keeps their disk from being unmounted."""
_ATTEMPTS = 3


class Cell:
    def __init__(self, plan: Plan, survey: Survey, launcher: Launcher | None) -> None:
        """Without a launcher to build them, it has no namespaces."""
        self.plan, self.survey = plan, survey
        self._identities = self._identify(survey)
        abi = landlock_rules.abi()
        self.internet: seccomp.Internet = (
            "open" if plan.network.is_open else "tcp" if landlock_rules.ports(plan.network, abi) else "closed"
        )
        self.filters = seccomp.programs(abi, self.internet, bool(launcher))
        self.ruleset = landlock_rules.build(plan.rules, plan.network, abi)
        # A mount ends when its file is replaced from outside. Held open, the file cannot hand its inode
        # number on to a successor, so the survey is sure to notice.
        self._held = [syscalls.locate(path) for path in (*dict(plan.mounts), *plan.pins)]
        self.builder = launcher and launcher.build(_layout(plan, abi), self.ruleset)
        self.expiry: asyncio.TimerHandle | None = None

    @property
    def namespaces(self) -> list[Handle]:
        return self.builder.files if self.builder else []

    def fits(self, plan: Plan, survey: Survey) -> bool:
        return plan == self.plan and self._identify(survey) == self._identities

    def evict_unwanted(self) -> list[str]:
        """Rename what has appeared where nothing may be, and return those paths."""
        found = [path for path in self.plan.unwanted if os.access(path, os.F_OK, follow_symlinks=False)]
        for path in found:
            folder, name = os.path.split(path)
            with contextlib.suppress(OSError):
                parent = syscalls.locate(folder)
                aside = f"{name}.refused-{os.urandom(3).hex()}"
                os.rename(name, aside, src_dir_fd=parent.fd, dst_dir_fd=parent.fd)
        return found

    def _identify(self, survey: Survey) -> list[object]:
        return [survey.identity(path) for path in (*dict(self.plan.rules + self.plan.mounts), *self.plan.pins)]


class Cells:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._cells: dict[Needs, Cell] = {}
        self._probe: Job | None = None

    async def obstacle(self) -> str:
        """Why user namespaces cannot be used here, or nothing. Raises Refusal if there is no Landlock."""
        abi = landlock_rules.abi()
        if os.environ.get("OLLIE_USERNS") == "0":
            return "OLLIE_USERNS is 0"
        if not self._probe:
            trial = Plan((), NetworkPolicy(), pins=("/dev/null",))
            self._probe = self._launcher.build(_layout(trial, abi), landlock_rules.build((), trial.network, abi))
        try:
            await self._probe.wait()
        except SetupFailed as error:
            return str(error)
        except OllieError:  # The launcher's trouble says nothing about the kernel.
            self._probe = None
            raise
        return ""

    async def get(self, needs: Needs) -> Cell:
        """A cell that is true to the file system as it is now. Raises Refusal or OSError."""
        namespaces = not await self.obstacle()
        for _ in range(_ATTEMPTS - 1):
            # Another call may move something between the survey and the building.
            with contextlib.suppress(OSError, NotStarted):
                return await self._get(needs, namespaces)
        return await self._get(needs, namespaces)

    def forget(self, tmp: str) -> None:
        for needs in [needs for needs in self._cells if needs.scratch.tmp.startswith(tmp)]:
            self._drop(needs)

    async def _get(self, needs: Needs, namespaces: bool) -> Cell:
        cell = self._drop(needs)
        if not cell or not cell.survey.still_true():
            # A tool must not be the one to create these, and memory must exist to be granted.
            for directory in (paths.config(), paths.data("optmem"), paths.state(), paths.runtime()):
                with contextlib.suppress(OSError):
                    paths.make_private_dir(directory)
            survey = Survey()
            wanted = plan.make(needs, survey, namespaces)
            if not cell or not cell.fits(wanted, survey):
                cell = Cell(wanted, survey, self._launcher if namespaces else None)
            cell.survey = survey
        self._cells[needs] = cell
        cell.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, needs)
        if len(self._cells) > _MAX_CELLS:
            self._drop(next(iter(self._cells)))
        if cell.builder:
            try:
                await cell.builder.wait()
                if not cell.namespaces:
                    raise NotStarted("its namespaces were lost")
            except OllieError:
                self._drop(needs)
                raise
        return cell

    def _drop(self, needs: Needs) -> Cell | None:
        cell = self._cells.pop(needs, None)
        if cell and cell.expiry:
            cell.expiry.cancel()
        return cell


def _layout(plan: Plan, abi: int) -> Layout:
    return Layout(plan.mounts, plan.pins, landlock_rules.RIGHTS["rwx"] & landlock_rules.handled(abi))
