"""Residents: sandboxed processes that outlast the calls that they serve, such as language servers' keeper.

A call gets one end of a new socket pair, and the other is sent to the resident's standard input. Calls
share a resident only if they would get the same sandbox, but for their sessions' TMPDIR: it has its own.
"""

import asyncio
import contextlib
import glob
import itertools
import logging
import os
import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.text import decode_utf8, strip_ansi
from toolhost import registry, scratch
from toolhost.launcher.client import Job
from toolhost.launcher.syscalls import Handle
from toolhost.registry import Runnable
from toolhost.runner import Runner, Setting

log = logging.getLogger(__name__)
MOST = 16
_PREFIX = "kept"
"""Of the names that stand for their sessions. No session's id starts so."""
_numbers = itertools.count()
_IDENTITY = ("OLLIE_SESSION_ID", "OLLIE_UNAME", "OLLIE_ADDR")
_PERSONAL = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|GIT_(AUTHOR|COMMITTER)_\w+")
"""These differ from one terminal to the next, which is no reason for a second resident. So it gets none."""


class Line(NamedTuple):
    """A call's connection to its resident."""

    handle: Handle
    release: Callable[[], None]


class _Life(NamedTuple):
    job: Job
    setting: Setting
    desk: socket.socket
    project: os.stat_result

    def fits(self, setting: Setting) -> bool:
        old, new = self.setting.cell, setting.cell
        same_cell = old is new or bool(old and new and old.fits(new.plan, new.survey))
        # Without a cell, nothing else would notice that the project has been deleted and made anew.
        same_project = os.path.samestat(self.project, os.stat(setting.cwd))
        return same_cell and same_project and setting.environment == self.setting.environment


class _Resident:
    def __init__(self) -> None:
        self.name = f"{_PREFIX}{next(_numbers) % 0x10000:04x}"
        self.life: _Life | None = None
        self.calls = 0
        self.expiry: asyncio.TimerHandle | None = None

    def hand(self, end: socket.socket) -> bool:
        """False if it is not there, or has taken no line for a long time."""
        with contextlib.suppress(OSError):
            return bool(self.life and socket.send_fds(self.life.desk, [b"\n"], [end.fileno()]))
        return False

    def stop(self) -> None:
        if self.life:
            self.life.desk.close()
            self.life.job.stop()
        self.life = None


class Residents:
    def __init__(self, bus: Bus, runner: Runner) -> None:
        self._bus, self._runner, self._idle_seconds = bus, runner, bus.limits.idle_seconds
        self._residents: dict[object, _Resident] = {}
        """The last used last."""
        self._swept = False

    async def connect(self, caller: Caller, tool: Runnable) -> Line | None:
        """Raises what `Runner.prepare` does."""
        wanted = tool.meta.resident
        if not wanted or not (wanted.start or self._residents):
            return None
        project, beside = caller.workspace.root, self._runner.projects(caller.session)
        variables = {name: value for name, value in caller.environment.items() if not _PERSONAL.fullmatch(name)}
        rights = (caller.yolo, caller.read_only, tool.meta.granted(), frozenset(variables.items()))
        key = (wanted.cmd, project, beside | {project}, *rights)
        if not wanted.start and key not in self._residents:
            return None
        resident = self._hold(key)
        try:
            tenant = replace(caller, session=resident.name, agent="", cwd=project, environment=variables)
            setting = await self._runner.prepare(tenant, tool, not caller.yolo, beside)
            if resident.life and not resident.life.fits(setting):
                resident.stop()
            ours, theirs = socket.socketpair()
            with ours, theirs:
                if not resident.hand(theirs) and wanted.start:
                    self._start(resident, registry.command(tool.name, tool.meta, wanted.cmd), setting)
                    resident.hand(theirs)
                return Line(Handle(ours.detach()), lambda: self._release(key, resident))
        except BaseException:
            self._release(key, resident)
            raise

    def _hold(self, key: object) -> _Resident:
        if not self._swept:  # A tool host that is killed leaves these behind.
            self._swept = True
            for path in glob.glob(f"{glob.escape(paths.cache('tmp'))}/{_PREFIX}*"):
                scratch.delete(os.path.basename(path))
        resident = self._residents[key] = self._residents.pop(key) if key in self._residents else _Resident()
        resident.calls += 1
        if resident.expiry:
            resident.expiry.cancel()
        idle = [key for key, each in self._residents.items() if not each.calls]
        if idle and len(self._residents) > MOST:
            self._evict(idle[0])
        return resident

    def _release(self, key: object, resident: _Resident) -> None:
        resident.calls -= 1
        if not resident.calls:
            resident.expiry = asyncio.get_running_loop().call_later(self._idle_seconds, self._evict, key)

    def _evict(self, key: object) -> None:
        resident = self._residents.pop(key)
        if resident.expiry:
            resident.expiry.cancel()
        job = resident.life and resident.life.job
        resident.stop()
        self._runner.forget(resident.name)
        self._bus.spawn(_clear_after(job, resident.name))

    def _start(self, resident: _Resident, program: Runnable, setting: Setting) -> None:
        resident.stop()
        environment = {name: value for name, value in setting.environment.items() if name not in _IDENTITY}
        environment["OLLIE_IDLE_SECONDS"] = str(self._idle_seconds)
        environment["OLLIE_TOOLS"] = "\n".join(registry.directories())
        desk, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        desk.setblocking(False)
        said = bytearray()

        def take(data: bytes) -> None:
            said[:] = (said + data)[-2000:]

        stdin, project = Handle(theirs.detach()), os.stat(setting.cwd)
        job, pipe = self._runner.start(program, setting._replace(environment=environment), stdin, take)
        resident.life = _Life(job, setting, desk, project)

        async def watch() -> None:
            with contextlib.closing(pipe), contextlib.suppress(OllieError):
                await job.wait()
            if setting.cell:
                setting.cell.evict_unwanted()
            if said:
                log.warning("the resident of %s ended, and had said: %s", program.name, strip_ansi(decode_utf8(said)))

        self._bus.spawn(watch())


async def _clear_after(job: Job | None, name: str) -> None:
    if job:
        with contextlib.suppress(OllieError):
            await job.wait()
    await asyncio.to_thread(scratch.delete, name)
