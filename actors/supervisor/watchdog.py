"""Finds frozen actors, a frozen fork server and a frozen supervisord, and kills them. They restart as after any death.

It ticks only while there is work: from a message on the bus, or a client's CHECK, until every actor has answered that
it is idle. Meanwhile it sends heartbeats to supervisord, which watches this process in turn.
"""

import asyncio
import logging
import signal

from actors.supervisor.children import Child, Children
from actors.supervisor.forkserver_client import ForkServerClient
from actors.supervisor.roles import role_of
from protocol.system import freeze, heartbeat, service
from protocol.system.freeze import FreezeDetector
from protocol.system.heartbeat import HeartbeatSocket

log = logging.getLogger(__name__)


class Watchdog:
    """Probes the processes that work depends on."""

    def __init__(self, children: Children, fork_server: ForkServerClient, freeze_seconds: float) -> None:
        self._children = children
        self._fork_server = fork_server
        self._tick_seconds = freeze_seconds / freeze.TICKS
        self._heartbeat = b"%s %f" % (heartbeat.BUSY, freeze_seconds)
        self._fork_server_detector = FreezeDetector(freeze_seconds)
        self._supervisord_detector = FreezeDetector(freeze_seconds)
        self._supervisord_owes_answer = False
        self._socket = HeartbeatSocket(service.SUPERVISOR_SOCKET, peer=service.SUPERVISORD_SOCKET)
        asyncio.get_running_loop().add_reader(self._socket.fileno(), self._receive)

    async def run(self) -> None:
        """Tick while there is work, and sleep otherwise."""
        activity = self._children.activity
        while True:
            await activity.wait()
            while activity.is_set():
                activity.clear()
                self._probe_actors()
                self._probe_supervisord()
                await asyncio.sleep(self._tick_seconds)
                if self._judge_probes():
                    activity.set()
            self._socket.send(heartbeat.IDLE)

    def _receive(self) -> None:
        for message in self._socket.receive_all():
            if message == heartbeat.ALIVE:
                self._supervisord_owes_answer = False
                self._supervisord_detector.reset()
            else:
                self._children.activity.set()

    def _probe_actors(self) -> None:
        """Ping the permanent actors, which all work needs, and any other that may have work."""
        for child in self._children.active():
            if child.process and (role_of(child.address).permanent or child.may_have_work):
                child.ping()

    def _probe_supervisord(self) -> None:
        self._supervisord_owes_answer = self._socket.send(self._heartbeat)

    def _judge_probes(self) -> bool:
        """Count the probes that went unanswered, and kill what is frozen. Return whether another tick is needed."""
        running = [child for child in self._children.active() if child.process]
        for child in running:
            _judge_actor(child)

        # A process that has not reported its pid is a request that the fork server has not answered.
        if any(child.process and child.process.owes_pong and not child.process.pid for child in running):
            self._judge_fork_server()
        else:
            self._fork_server_detector.reset()

        supervisord_pid = service.lock_holder(service.SUPERVISORD) if self._supervisord_owes_answer else None
        if supervisord_pid and (cause := self._supervisord_detector.record_miss(supervisord_pid)):
            _kill("supervisord", supervisord_pid, cause)
        return bool(supervisord_pid) or any(child.may_have_work for child in running)

    def _judge_fork_server(self) -> None:
        if cause := self._fork_server_detector.record_miss(self._fork_server.pid):
            _kill("the fork server", self._fork_server.pid, cause)


def _judge_actor(child: Child) -> None:
    process = child.process
    if not process or not process.pid or not process.owes_pong:
        return
    if cause := process.detector.record_miss(process.pid):
        # Its lifeline reports the death. Only then is it safe for another process to take over its files.
        process.freeze_cause = cause
        freeze.send_signal(process.pid, signal.SIGKILL)


def _kill(name: str, pid: int, cause: str) -> None:
    log.warning("%s (pid %d) is frozen (%s); replacing it", name, pid, cause)
    freeze.send_signal(pid, signal.SIGKILL)
