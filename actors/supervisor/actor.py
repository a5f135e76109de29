"""The supervisor actor: its main coroutine, its background tasks, and the requests that are addressed to it."""

import asyncio
import contextlib
import itertools
import logging
import os
import resource
import signal
from collections import ChainMap
from collections.abc import Callable
from typing import TypeVar

from actors.supervisor import orphans, runtime_dir, shortage
from actors.supervisor.children import Child, Children
from actors.supervisor.events import EventLog
from actors.supervisor.forkserver_client import ForkServerClient
from actors.supervisor.roles import ROLES, role_name, role_of
from actors.supervisor.router import Router
from actors.supervisor.watchdog import Watchdog
from protocol import __version__
from protocol.bus import Bus, handles
from protocol.config import limits
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR
from protocol.messages.supervisor import ActorInfo, ListActors, LoadEnvironment, Shutdown, StopActors, StoreEnvironment
from protocol.system import linux, logs, paths, service
from protocol.text import replace_surrogates
from protocol.wire import EnvelopeKind

T = TypeVar("T")

log = logging.getLogger(__name__)

FORK_SERVER = "forkserver"
"""The fork server's name in listings and events. It is not on the bus."""
MAX_FORK_SERVER_FAILURES = 4
SHUTDOWN_REQUEST_TIMEOUT = 4
_SPAWN_RETRY_SECONDS = 0.5


class Supervisor:
    """Owns the bus and the actors on it, and keeps the fork server and supervisord running."""

    def __init__(self, fork_server: ForkServerClient) -> None:
        self._loop = asyncio.get_running_loop()
        self._fork_server = fork_server
        self.stopped: asyncio.Future[None] = self._loop.create_future()
        """Done when the service should stop. It holds the error, if the service could not start."""
        self._environments = {"": _own_environment()}
        """Callers' environments by name, and the service's own under the empty name."""
        self._orphan_sweep: asyncio.TimerHandle | None = None
        self._supervisord_pid: int | None = None

        config = limits.load()
        self._router = Router(f"ipc://{paths.socket('bus')}")
        self.children = Children(
            self._router, fork_server, config, on_restart=self._on_restart, on_start_failure=self.stop
        )
        self.watchdog = Watchdog(self.children, fork_server, config.freeze_seconds)
        # The supervisor is on the bus like any actor, but with no socket in between.
        itself = Child(SUPERVISOR)
        self.children.by_address[SUPERVISOR] = itself
        self.bus = Bus(SUPERVISOR, config, lambda envelope: self.children.dispatch(itself, envelope))
        itself.mailbox.attach(self.bus.receive)

    @handles
    async def list_actors(self, request: ListActors) -> list[ActorInfo]:
        """List the actors under a prefix that are running, or are about to be restarted."""
        actors = [
            ActorInfo(SUPERVISOR, pid=os.getpid(), restarts=0),
            ActorInfo(FORK_SERVER, pid=self._fork_server.pid, restarts=self._fork_server.restarts),
        ]
        for child in self.children.active():
            pid = child.process.pid if child.process else None
            actors.append(ActorInfo(child.address, pid=pid, restarts=child.restarts))
        return [actor for actor in actors if actor.address.startswith(request.prefix)]

    @handles
    async def stop_actors(self, request: StopActors) -> None:
        """End actors for good, and fail the requests that they had not answered."""
        for address in request.addresses:
            self.children.remove(address)

    @handles
    async def store_environment(self, request: StoreEnvironment) -> None:
        """Hold an environment in memory, or forget it."""
        if request.environment is None:
            self._environments.pop(request.name, None)
            return
        # Every `ollie run` stores one, mostly the same as the last. Equal values share one string, to save memory.
        # The last two count, because a session stores its earlier keys in between.
        previous = ChainMap(*itertools.islice(reversed(self._environments.values()), 2))
        self._environments[request.name] = {
            name: previous[name] if previous.get(name) == value else value
            for name, value in request.environment.items()
        }

    @handles
    async def load_environment(self, request: LoadEnvironment) -> dict[str, str] | None:
        """Return a stored environment, or None if there is none of that name."""
        return self._environments.get(request.name)

    @handles
    async def shutdown(self, request: Shutdown) -> None:
        """Stop the service, at a client's request."""
        self.stop()

    def stop(self, error: OllieError | None = None) -> None:
        """Make `supervise` return, or raise the error. Only the first call counts."""
        if self.stopped.done():
            return
        if error:
            self.stopped.set_exception(error)
        else:
            self.stopped.set_result(None)

    async def send_shutdown_requests(self) -> None:
        """Send each running actor its role's shutdown request, if it has one, and wait briefly for the answers."""
        answers = []
        for child in self.children.active():
            request = role_of(child.address).shutdown_request
            if request and child.process:
                answers.append(self.bus.ask(child.address, request, EnvelopeKind.ASK_ONCE))
        if answers:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*answers, return_exceptions=True), SHUTDOWN_REQUEST_TIMEOUT)

    def schedule_orphan_sweep(self) -> None:
        """Kill orphaned tools in a moment. One sweep serves a whole burst of exits."""
        if not self._orphan_sweep:
            self._orphan_sweep = self._loop.call_later(0.01, self._sweep_orphans)

    def _sweep_orphans(self) -> None:
        self._orphan_sweep = None
        orphans.kill_orphaned_tools()

    def _on_restart(self, address: str) -> None:
        self.bus.publish(f"actor.{role_name(address)}.restart", address.rpartition("/")[2])
        self.schedule_orphan_sweep()

    async def watch_fork_server(self) -> None:
        """Restart the fork server whenever it dies. Stop the service if it keeps dying before any actor has run."""
        failures = 0
        while True:
            await _wait_readable(self._fork_server.connection.fileno())  # It never writes, so this is EOF.

            children = self.children.by_address.values()
            if not any(child.was_ever_ready for child in children if child.address in ROLES):
                failures += 1
            if failures >= MAX_FORK_SERVER_FAILURES:
                self.stop(OllieError(f"the fork server cannot start; see {paths.state('log', 'stderr.log')}"))
                return

            log.warning("the fork server (pid %d) died", self._fork_server.pid)
            await asyncio.sleep(0.05)
            with self._fork_server.connection:  # Until it is replaced, requests on it fail with ConnectionError.
                await _spawn_when_possible("the fork server", self._fork_server.start)
            self._on_restart(FORK_SERVER)

    async def watch_supervisord(self) -> None:
        """Start a new supervisord whenever it is killed, so that there is always one to restart this process."""
        while "SUPERVISOR_ENABLED" in os.environ:
            pid = service.lock_holder(service.SUPERVISORD)
            if not pid:
                log.warning("supervisord died; starting another")
                pid = (await _spawn_when_possible("supervisord", service.launch)).pid

            self._supervisord_pid = pid
            with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(pid)) as pidfd:
                await _wait_readable(pidfd.fileno())
            self._supervisord_pid = None

            await asyncio.sleep(0.2)
            if service.read_note(service.STOPPED) is not None:
                self.stop()
                return

    async def watch_runtime_dir(self) -> None:
        """If the runtime directory is deleted, let the work finish, and then exit."""
        await runtime_dir.wait_deleted()
        await runtime_dir.finish_work(self._router, self._has_work)
        if self._supervisord_pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._supervisord_pid, signal.SIGKILL)
        orphans.kill_descendants(spare=None)
        os._exit(1)  # Skip the clean-up: any sockets that are there now belong to the next service.

    def _has_work(self) -> bool:
        return any(role_of(child.address).carries_work for child in self.children.active())


async def supervise(fork_server: ForkServerClient) -> None:
    """Run the service until it is stopped, and then kill all its processes."""
    logs.setup(SUPERVISOR)
    orphans.become_subreaper()
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    with contextlib.ExitStack() as clean_up:
        clean_up.callback(_kill_all_processes)
        supervisor = Supervisor(fork_server)
        clean_up.callback(supervisor.children.close)
        _handle_signals(supervisor)
        for address, role in ROLES.items():
            if role.permanent:
                supervisor.children.wake(address)
        for watch in (
            supervisor.watch_runtime_dir,
            supervisor.watch_fork_server,
            supervisor.watch_supervisord,
            supervisor.watchdog.run,
        ):
            # Cancelled first at the end, or they would report the deaths that the stop itself causes.
            clean_up.callback(supervisor.bus.spawn(watch()).cancel)

        events = EventLog(f"ipc://{paths.socket('events')}")
        serving: asyncio.Future[None] = asyncio.ensure_future(supervisor.bus.serve(supervisor, events))
        log.info("Ollie %s started", __version__)
        done, _ = await asyncio.wait([serving, supervisor.stopped], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

        # Write the note before any connection closes, or clients would take the stop for a crash.
        service.write_note(service.STOPPED)
        await supervisor.send_shutdown_requests()
        log.info("stopped")


def _kill_all_processes() -> None:
    """End the service. Every actor is built to be killed at any moment."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    orphans.kill_descendants(spare=service.lock_holder(service.SUPERVISORD))
    service.remove_sockets()


async def _spawn_when_possible(name: str, spawn: Callable[[], T]) -> T:
    """Return `spawn()`, trying again for as long as the machine has no room for the process."""
    try:
        return spawn()
    except OSError as error:
        log.warning("%s has to wait: %s", name, shortage.describe(error))
    while True:
        await asyncio.sleep(_SPAWN_RETRY_SECONDS)
        with contextlib.suppress(OSError):
            return spawn()


def _handle_signals(supervisor: Supervisor) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, supervisor.stop)
    if "SUPERVISOR_ENABLED" in os.environ:
        # If supervisord dies while this process is stopped, the kernel sends SIGHUP. That is no order to stop.
        loop.add_signal_handler(signal.SIGHUP, lambda: None)
    # uvloop reserves add_signal_handler(SIGCHLD) for itself.
    signal.signal(signal.SIGCHLD, lambda *_: loop.call_soon_threadsafe(supervisor.schedule_orphan_sweep))


def _own_environment() -> dict[str, str]:
    """Return this process's variables, without those that are not UTF-8, which the bus cannot carry."""
    return {name: value for name, value in os.environ.items() if name + value == replace_surrogates(name + value)}


async def _wait_readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(fd, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(fd)
