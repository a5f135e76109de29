"""Runs supervisord on `deploy/supervisord.conf`. A runtime directory has at most one."""

import contextlib
import fcntl
import os
import signal
import sys
import time
from typing import Any

# supervisord has no control socket here, so it needs no TLS. None in sys.modules makes an import fail, and the
# modules that would load OpenSSL then do without it.
sys.modules.update(dict.fromkeys(("ssl", "_hashlib")))  # type: ignore[arg-type]

from supervisor import loggers
from supervisor.medusa.asyncore_25 import ExitNow
from supervisor.options import ServerOptions
from supervisor.supervisord import Supervisor

from protocol.errors import ConfigError
from protocol.system import freeze, heartbeat, paths, service
from protocol.system.freeze import FreezeDetector
from protocol.system.heartbeat import HeartbeatSocket


class SupervisorWatch:
    """Kills the supervisor if it is frozen, so that it is restarted. It costs nothing while the service is idle."""

    def __init__(self) -> None:
        self.socket = HeartbeatSocket(service.SUPERVISORD_SOCKET, peer=service.SUPERVISOR_SOCKET)
        self._set_period(freeze.DEFAULT_SECONDS)  # Until a heartbeat tells the setting.
        self._deadline: float | None = time.monotonic() + self._tick_seconds
        """When the next heartbeat counts as missed. None once the supervisor has said that it is idle."""

    def limit_timeout(self, timeout: float) -> float:
        """Return how long supervisord may sleep, which is at most `timeout`."""
        if self._deadline is None:
            return timeout
        return max(0, min(timeout, self._deadline - time.monotonic()))

    def receive(self) -> None:
        """Take the messages that have arrived."""
        for message in self.socket.receive_all():
            kind, _, freeze_seconds = message.partition(b" ")
            if kind == heartbeat.BUSY:
                self.socket.send(heartbeat.ALIVE)
                self._set_period(float(freeze_seconds))
                self._deadline = time.monotonic() + 1.5 * self._tick_seconds  # The next is due after one tick.
            elif kind == heartbeat.IDLE:
                self._detector.reset()
                self._deadline = None
            elif self._deadline is None:
                self._deadline = time.monotonic() + self._tick_seconds

    def check(self) -> None:
        """Count a missed heartbeat if one is overdue."""
        if self._deadline is None or time.monotonic() < self._deadline:
            return
        self._deadline = time.monotonic() + self._tick_seconds
        can_answer = self.socket.send(heartbeat.CHECK)
        pid = service.lock_holder(service.SUPERVISOR)
        # One that is starting has no socket yet, and may be waiting for a lock.
        if not pid or not (can_answer or freeze.is_stopped(pid)):
            return
        if cause := self._detector.record_miss(pid):
            freeze.send_signal(pid, signal.SIGKILL)
            _log_warning(f"the supervisor (pid {pid}) is frozen ({cause}); replacing it")

    def _set_period(self, freeze_seconds: float) -> None:
        self._tick_seconds = freeze_seconds / freeze.TICKS
        self._detector = FreezeDetector(freeze_seconds)


class SignalAwarePoller:
    """Wraps supervisord's poller, to run a `SupervisorWatch`, and not to block at start-up or after a signal.

    Left alone, supervisord sleeps for a second before it starts its program, and sleeps on through signals.
    """

    def __init__(self, poller: Any) -> None:
        self._poller = poller
        self._wakeup_fd, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end)
        poller.register_readable(self._wakeup_fd)
        self._immediate_polls = 1
        self._watch = SupervisorWatch()
        poller.register_readable(self._watch.socket.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._poller, name)

    def poll(self, timeout: float) -> tuple[list[int], list[int]]:
        """Return the readable and the writable descriptors."""
        readable, writable = self._poller.poll(0 if self._immediate_polls else self._watch.limit_timeout(timeout))
        self._immediate_polls = max(self._immediate_polls - 1, 0)
        if self._wakeup_fd in readable:
            os.read(self._wakeup_fd, 4096)
            readable.remove(self._wakeup_fd)
            self._immediate_polls = 2  # Its loop reaps a child in one pass, and acts on that in the next.
        if self._watch.socket.fileno() in readable:
            readable.remove(self._watch.socket.fileno())
            self._watch.receive()
        self._watch.check()
        return readable, writable


def main() -> int:
    """Run supervisord until the service stops, and return the exit code."""
    try:
        fcntl.lockf(service.open_lock(service.SUPERVISORD), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("ollie: the service is already running; `ollie stop` ends it", file=sys.stderr)
        return 1
    except ConfigError as error:
        print(f"ollie: {error}", file=sys.stderr)
        return 2

    if namespace := os.environ.get("NAMESPACE"):
        os.environ["NAMESPACE"] = os.path.abspath(namespace)
    os.chdir("/")
    service.remove_file(service.FAILURE)
    service.remove_file(service.STOPPED)
    _export_config_variables()
    _ignore_log_errors()

    with contextlib.suppress(ExitNow):  # supervisord raises this when it ends normally.
        Supervisor(_load_options()).main()
    if failure := service.read_note(service.FAILURE):
        print(f"ollie: {failure}", file=sys.stderr)
        return 2
    return 0


def _log_warning(text: str) -> None:
    """Write to the service's log. The imports are late, to keep this process small."""
    import logging

    from protocol.system import logs

    logs.setup("supervisord")
    logging.getLogger(__name__).warning(text)


def _export_config_variables() -> None:
    """Set the environment variables that supervisord.conf refers to."""
    log_directory = _log_directory()
    os.environ["OLLIE_PYTHON"] = sys.executable
    os.environ["OLLIE_LOGS"] = log_directory
    os.environ["OLLIE_RUNTIME"] = paths.runtime()
    # supervisord expands this one twice.
    os.environ["OLLIE_STDERR_LOG"] = f"{log_directory}/stderr.log".replace("%", "%%")


def _ignore_log_errors() -> None:
    """Make supervisord drop the log lines that a full disk refuses. It would print a traceback for each."""

    def flush(handler: Any) -> None:
        with contextlib.suppress(OSError):
            handler.stream.flush()

    def close(handler: Any) -> None:
        with contextlib.suppress(OSError):
            handler.stream.close()

    loggers.Handler.handleError = lambda _: None
    loggers.Handler.flush = flush
    loggers.FileHandler.close = close


def _log_directory() -> str:
    """Return the usual log directory. If it cannot be written, use the runtime directory rather than fail to start."""
    with contextlib.suppress(OSError):
        if os.access(paths.make_private_dir(paths.state("log")), os.W_OK):
            return paths.state("log")
    return paths.runtime()


def _load_options() -> Any:
    options = ServerOptions()
    # Naming root silences a warning. No other user is named, since in a container it may have no entry in passwd.
    user = ["--user", "0"] if os.getuid() == 0 else []
    options.realize(["-c", paths.shipped("deploy", "supervisord.conf"), *user])
    options.first = True
    options.test = False
    options.poller = SignalAwarePoller(options.poller)
    return options


if __name__ == "__main__":
    sys.exit(main())
