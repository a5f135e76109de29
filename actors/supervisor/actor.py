"""Puts the supervisor together, and answers the requests that are addressed to it."""

import asyncio
import contextlib
import logging
import os
import resource
import signal

from actors.supervisor import cleanup
from actors.supervisor.children import Child, Children
from actors.supervisor.events import EventLog
from actors.supervisor.roles import ROLES, role_of
from actors.supervisor.router import Router
from actors.supervisor.spawner import ForkServer
from protocol import __version__
from protocol.bus import Bus, handles
from protocol.config import limits
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR
from protocol.messages.remote import Disconnect
from protocol.messages.supervisor import ActorInfo, ListActors, LoadEnvironment, Shutdown, StopActors, StoreEnvironment
from protocol.system import linux, logs, paths, service
from protocol.text import replace_surrogates
from protocol.wire import EnvelopeKind

log = logging.getLogger(__name__)
FAREWELL_SECONDS = 4


class Supervisor:
    def __init__(self, forks: ForkServer) -> None:
        self._loop = asyncio.get_running_loop()
        self._forks = forks
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._kept = {
            "": {name: value for name, value in os.environ.items() if name + value == replace_surrogates(name + value)}
        }
        self._sweep: asyncio.TimerHandle | None = None
        self._supervisord: int | None = None
        settings = limits.load()
        self._router = router = Router(f"ipc://{paths.socket('bus')}")
        self.children = Children(router, forks, settings, self._restarted, self.end)
        # The supervisor is on the bus like any actor, only with no socket in between.
        me = self.children.by_address[SUPERVISOR] = Child(SUPERVISOR)
        self.bus = Bus(SUPERVISOR, settings, lambda envelope: self.children.dispatch(me, envelope))
        me.mailbox.attach(self.bus.receive)

    @handles
    async def list_actors(self, request: ListActors) -> list[ActorInfo]:
        running = [
            ActorInfo(SUPERVISOR, os.getpid(), 0),
            ActorInfo("forkserver", self._forks.pid, self._forks.restarts),
        ]
        for child in self.children.by_address.values():
            if child.life or (child.timer and not child.aside):
                running.append(ActorInfo(child.address, child.life.pid if child.life else None, child.restarts))
        return [actor for actor in running if actor.address.startswith(request.prefix)]

    @handles
    async def retire(self, request: StopActors) -> None:
        for address in request.addresses:
            self.children.retire(address)

    @handles
    async def keep(self, request: StoreEnvironment) -> None:
        if request.environment is None:
            self._kept.pop(request.name, None)
        else:
            # Every run leaves one here, and it is mostly the same as the last.
            last = next(reversed(self._kept.values()))
            self._kept[request.name] = {k: last[k] if last.get(k) == v else v for k, v in request.environment.items()}

    @handles
    async def recall(self, request: LoadEnvironment) -> dict[str, str] | None:
        return self._kept.get(request.name)

    @handles
    async def shutdown(self, request: Shutdown) -> None:
        self.end()

    def end(self, error: OllieError | None = None) -> None:
        if self.ended.done():
            return
        if error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    async def bid_farewell(self) -> None:
        """A remote tool host would take its link's death for a cut, and go on with its calls."""
        links = [
            self.bus.ask(child.address, Disconnect(), EnvelopeKind.ASK_ONCE)
            for child in self.children.by_address.values()
            if role_of(child.address) == "link" and child.life
        ]
        if links:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*links, return_exceptions=True), FAREWELL_SECONDS)

    def child_exited(self) -> None:
        if not self._sweep:
            self._sweep = self._loop.call_later(0.01, self._sweep_strays)

    def _sweep_strays(self) -> None:
        self._sweep = None
        cleanup.kill_stray_tools()

    def _restarted(self, address: str) -> None:
        self.bus.publish(f"actor.{role_of(address)}.restart", address.rpartition("/")[2])
        self.child_exited()

    async def keep_fork_server(self) -> None:
        failures = 0
        while True:
            await readable(self._forks.link.fileno())
            self._forks.link.close()
            served = any(child.ever_ready for child in self.children.by_address.values() if child.address in ROLES)
            failures += not served
            if failures >= 4:
                return self.end(OllieError(f"the fork server cannot start; see {paths.state('log', 'stderr.log')}"))
            log.warning("the fork server (pid %d) died", self._forks.pid)
            await asyncio.sleep(0.05)
            self._forks.start()
            self._restarted("forkserver")

    async def keep_supervisord(self) -> None:
        """Work goes on when supervisord is killed, and a new one stands by to restart this process."""
        while "SUPERVISOR_ENABLED" in os.environ:
            self._supervisord = pid = service.lock_holder(service.SUPERVISORD) or self._relaunch()
            with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(pid)) as process:
                await readable(process.fileno())
            self._supervisord = None
            await asyncio.sleep(0.2)
            if service.read_note(service.STOPPED) is not None:
                self.end()
                return

    async def leave_if_stranded(self) -> None:
        def at_work() -> bool:
            awake = (child for child in self.children.by_address.values() if child.life or child.timer)
            return any(role_of(child.address) in ("session", "agent") for child in awake)

        await cleanup.outlast(self._router, at_work)
        if self._supervisord:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._supervisord, signal.SIGKILL)
        cleanup.kill_all(spare=None)
        os._exit(1)  # With no tidying: what is there now is the next service's.

    def _relaunch(self) -> int:
        log.warning("supervisord died; starting another")
        return service.launch().pid


async def readable(fd: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(fd)


async def supervise(forks: ForkServer) -> None:
    logs.setup(SUPERVISOR)
    cleanup.adopt()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        supervisor = Supervisor(forks)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, supervisor.end)
        # uvloop keeps add_signal_handler(SIGCHLD) for itself.
        signal.signal(signal.SIGCHLD, lambda *_: loop.call_soon_threadsafe(supervisor.child_exited))
        supervisor.bus.spawn(supervisor.leave_if_stranded())
        for address, role in ROLES.items():
            if role.permanent:
                supervisor.children.wake(address)
        supervisor.bus.spawn(supervisor.keep_fork_server())
        supervisor.bus.spawn(supervisor.keep_supervisord())
        events = EventLog(f"ipc://{paths.socket('events')}")
        serving: asyncio.Future[None] = asyncio.ensure_future(supervisor.bus.serve(supervisor, events))
        log.info("Ollie %s started", __version__)
        ended, _ = await asyncio.wait([serving, supervisor.ended], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
        service.write_note(service.STOPPED)  # Before the gateway goes, or its clients would take this for a crash.
        await supervisor.bid_farewell()
        log.info("stopped")
    finally:
        # Actors need no goodbye: each is built to be killed at any moment.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        cleanup.kill_all(spare=service.lock_holder(service.SUPERVISORD))
        service.remove_sockets()
