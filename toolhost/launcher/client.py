"""The tool host's end of the launcher."""

import asyncio
import collections
import contextlib
import itertools
import logging
import os
import signal
import socket
from collections.abc import Sequence
from typing import Any

from protocol.errors import ActorDied, OllieError
from protocol.system import tool_marker
from toolhost import installation
from toolhost.launcher import messages
from toolhost.launcher.messages import Layout, Post, Program
from toolhost.launcher.syscalls import Handle

log = logging.getLogger(__name__)


class NotStarted(OllieError):
    """A job could not be begun, and nothing ran."""


class SetupFailed(NotStarted):
    """The kernel refused the job's own process some step."""


class Job:
    """One fork of the launcher, with all its descendants."""

    def __init__(self, launcher: "Launcher", mark: int) -> None:
        self._launcher, self.mark = launcher, mark
        self._over = asyncio.Event()
        self._error: OllieError | None = None
        self._status = 0
        self._line: Handle | None = None
        self.files: list[Handle] = []

    @property
    def over(self) -> bool:
        return self._over.is_set()

    def run(self, program: Program, streams: Sequence[Handle]) -> None:
        """`streams` are the input, the output, and what is to become the door."""
        line, self._line = self._line, None
        if line:
            # If the process is gone, `wait` says why.
            with socket.socket(fileno=os.dup(line.fd)) as link, contextlib.suppress(ConnectionError):
                messages.send(link, messages.RUN, self.mark, None, [messages.pack(program), *streams])

    def dismiss(self) -> None:
        self._line = None

    async def wait(self) -> int:
        """The exit code, or minus the signal, once no process is left. Raises NotStarted or Lost."""
        await self._over.wait()
        if self._error:
            raise self._error
        return self._status

    def stop(self) -> None:
        self._tell(messages.STOP)

    def signal(self, number: int) -> None:
        self._tell(messages.SIGNAL, int(number))  # An enum cannot be marshalled.

    def _tell(self, word: str, value: int = 0) -> None:
        if not self.over:
            self._launcher._send(word, self.mark, value)

    def _end(self, status: int = 0, error: OllieError | None = None) -> None:
        if not self.over:
            self._status, self._error = status, error
            self._over.set()


class Launcher:
    """Starts the launcher, and a new one for the first job after it has died."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._band, self._count = tool_marker.service_range(), itertools.count()
        self._jobs: dict[int, Job] = {}
        self._outbox: collections.deque[tuple[str, int, Any, Sequence[Handle]]] = collections.deque()
        self._link: socket.socket | None = None
        self.pid = 0
        self._ready = False

    def enter(self, post: Post, cell: Sequence[Handle]) -> Job:
        """A process that confines itself, and waits for `Job.run` or `Job.dismiss`."""
        line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        job = self._begin(messages.ENTER, post, [Handle(theirs.detach()), *cell])
        job._line = Handle(line.detach())
        return job

    def build(self, layout: Layout, ruleset: Handle) -> Job:
        """When the job is over, its `files` are the namespaces."""
        return self._begin(messages.BUILD, layout, [ruleset])

    def close(self) -> None:
        """End the launcher and every job, and return when they are gone."""
        if link := self._link:
            self._link = None
            self._loop.remove_reader(link.fileno())
            self._loop.remove_writer(link.fileno())
            link.close()
            status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            if status:
                log.warning("the launcher ended with status %d", status)
                tool_marker.kill_marked()
            error: OllieError = ActorDied("the launcher died")
            if status > 0 and not self._ready:
                error = NotStarted("its launcher does not start; `ollie logs` may say why, or reinstall Ollie")
            self._outbox.clear()
            while self._jobs:
                self._jobs.popitem()[1]._end(error=error)

    def _begin(self, word: str, order: Post | Layout, files: Sequence[Handle]) -> Job:
        description = messages.pack(order)
        self.catch_up()
        if not self._link:
            self._start()
        # Marks rise. A process can only lower its own, so it cannot pass for part of a later call.
        while (number := self._band[next(self._count) % len(self._band)]) in self._jobs:
            pass
        job = self._jobs[number] = Job(self, number)
        self._send(word, number, None, [description, *files])
        return job

    def _start(self) -> None:
        link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        argv = installation.command("toolhost.launcher.server")
        with theirs:
            self.pid = os.posix_spawn(
                argv[0],
                argv,
                {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=(),
                setsigdef=signal.valid_signals(),
            )
        link.setblocking(False)
        self._link, self._ready = link, False
        self._loop.add_reader(link.fileno(), self.catch_up)

    def _send(self, word: str, number: int, value: Any, files: Sequence[Handle] = ()) -> None:
        self._outbox.append((word, number, value, files))
        if len(self._outbox) == 1:
            self._flush()

    def _flush(self) -> None:
        while self._link and self._outbox:
            try:
                messages.send(self._link, *self._outbox[0])
            except BlockingIOError:
                self._loop.add_writer(self._link.fileno(), self._flush)
                return
            except ConnectionError:
                self.close()
                return
            except OSError as error:
                if job := self._jobs.pop(self._outbox[0][1], None):
                    job._end(error=NotStarted(str(error)))
            self._outbox.popleft()
        if self._link:
            self._loop.remove_writer(self._link.fileno())

    def catch_up(self) -> None:
        """Hear the news now, so that a launcher that has just died does not take the next job with it."""
        while self._link:
            try:
                word, number, value, files = messages.receive(self._link)
            except BlockingIOError:
                return
            except EOFError:
                self.close()
                return
            if word == messages.READY:
                self._ready = True
            elif job := self._jobs.get(number):
                if word == messages.BUILT:
                    job.files = files
                    job._end()
                elif word == messages.FAILED:
                    job._end(error=SetupFailed(value))
                elif word == messages.UNBORN:
                    self._jobs.pop(number)._end(error=NotStarted(value))
                else:
                    self._jobs.pop(number)._end(value)
