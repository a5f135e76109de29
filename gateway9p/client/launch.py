"""Starting and stopping the service from a client.

What only `stop` needs is imported lazily, because any command may have to start the service.
"""

import fcntl
import os
import re
import time

from gateway9p.client import stall
from gateway9p.client.ninep import POLL_SECONDS, DisconnectedError, NinePClient, SuspendedError, try_connect
from protocol.errors import ConfigError, OllieError
from protocol.system import freeze, heartbeat, linux, paths, service

START_TIMEOUT = 30
_POLL_SECONDS = 0.005
_MAX_FAILED_STARTS = 3
_EXIT_TIMEOUT = 15
"""How many seconds a process gets to exit after each signal."""
_LOCK_POLL_SECONDS = 0.01
_LOCK_TIMEOUT = 120
_SUSPENDED_HOLDER_TIMEOUT = 5


class ServiceStoppedError(OllieError):
    """The service is down because its owner stopped it."""


class LifecycleLock:
    """A file lock to hold across a start, a stop or a restart, so that concurrent ones take turns."""

    def __enter__(self) -> None:
        self._fd = service.open_lock("command.lock")
        try:
            self._acquire()
        except BaseException:
            os.close(self._fd)
            raise
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.pwrite(self._fd, b"%10d" % os.getpid(), 0)
        except OSError:
            pass  # The disk is full. The pid serves only for the errors below.

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def _acquire(self) -> None:
        suspended_seconds = 0.0
        for _ in range(int(_LOCK_TIMEOUT / _LOCK_POLL_SECONDS)):
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                time.sleep(_LOCK_POLL_SECONDS)

            text = os.pread(self._fd, 10, 0).strip()
            holder = int(text) if text.isdigit() else 0
            suspended_seconds = suspended_seconds + _LOCK_POLL_SECONDS if freeze.is_stopped(holder) else 0
            if suspended_seconds > _SUSPENDED_HOLDER_TIMEOUT:
                raise OllieError(
                    f"another command (pid {holder}) was suspended while it started or stopped the service; "
                    f"continue it with `fg` or `kill -CONT {holder}`, or end it"
                )
        raise OllieError(
            f"other commands have been starting or stopping the service for {_LOCK_TIMEOUT} s; end them, and try again"
        )


def restart_if_idle(outdated: NinePClient) -> NinePClient:
    """Restart a service of an older version unless it is busy, and return a connection to whichever one runs."""
    with LifecycleLock():
        try:
            outdated.write("ctl", "kill idle\n")
        except DisconnectedError:
            return start()  # Another client has just replaced it.
        except OllieError:
            return outdated  # It is busy, and an older service can still serve this client.
        stop()
        return start()


def start(unless_stopped: bool = False) -> NinePClient:
    """Start the service if it is down, and return a connection to it. The caller holds a `LifecycleLock`.

    With `unless_stopped`, raise an error instead of starting a service that its owner stopped.
    """
    deadline = time.monotonic() + START_TIMEOUT
    next_check = time.monotonic() + POLL_SECONDS
    process = None
    failures = 0
    while not (tree := try_connect()):
        if unless_stopped and service.read_note(service.STOPPED) is not None:
            raise ServiceStoppedError("the service was stopped; the turn goes on at the next `ollie start`")

        if process and process.poll() is not None:
            # A process that was killed, or that gave way to another, has not shown that the service cannot start.
            if process.returncode >= 0 and not service.lock_holder(service.SUPERVISORD):
                failures += 1
            cause = service.read_note(service.FAILURE)
            if not cause and failures >= _MAX_FAILED_STARTS:
                cause = _quote_last_log_line()
            if cause:
                stop()
                raise ConfigError(f"the service cannot start: {cause}")
            process = None

        if not process and not service.lock_holder(service.SUPERVISORD):
            process = service.launch()
        if time.monotonic() > next_check:
            _check_for_freeze()
            next_check = time.monotonic() + POLL_SECONDS
        if time.monotonic() > deadline:
            if stall.is_suspended(paths.runtime()):
                raise SuspendedError(f"the service does not answer; {stall.SUSPENDED_ADVICE}")
            raise OllieError(
                f"the service did not answer within {START_TIMEOUT} s ({_quote_last_log_line()}); try `ollie restart`"
            )
        time.sleep(_POLL_SECONDS)
    return tree


def stop() -> None:
    """Stop the service, and return when none of its processes is left. The caller holds a `LifecycleLock`."""
    import signal

    from protocol.system import tool_marker

    service.write_note(service.STOPPED)
    for lock in (service.SUPERVISORD, service.SUPERVISOR):
        if pid := service.lock_holder(lock):
            freeze.send_signal(pid, signal.SIGCONT)  # A stopped process would not act on SIGTERM.
    # This is a loop because the supervisor replaces a supervisord that dies.
    while pid := service.lock_holder(service.SUPERVISORD) or service.lock_holder(service.SUPERVISOR):
        _terminate(pid)
    tool_marker.kill_marked()
    service.remove_sockets()


def _check_for_freeze() -> None:
    """See to it that a service which is slow to answer is not waiting for a frozen process."""
    import signal

    supervisord = service.lock_holder(service.SUPERVISORD)
    if supervisord and freeze.is_stopped(supervisord) and not service.lock_holder(service.SUPERVISOR):
        freeze.send_signal(supervisord, signal.SIGCONT)  # Nothing else is left to watch it.
    heartbeat.request_check(paths.runtime())


def _terminate(pid: int) -> None:
    """End supervisord or the supervisor with SIGTERM, or with SIGKILL if it does not exit in time."""
    import contextlib
    import select
    import signal

    with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(pid), "rb", buffering=0) as pidfd:
        # Check again now that the pidfd pins the process: the pid may have been reused.
        if pid not in (service.lock_holder(service.SUPERVISORD), service.lock_holder(service.SUPERVISOR)):
            return
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            linux.pidfd_send_signal(pidfd.fileno(), signal_number)
            exited, _, _ = select.select([pidfd], [], [], _EXIT_TIMEOUT)
            if exited:
                return
        raise OllieError(
            f"the service's process {pid} does not end even when killed, so it is waiting for a disk or a network "
            "mount; bring that back, and try again"
        )


def _quote_last_log_line() -> str:
    """Return the best available hint at why the service is not up, as a part of an error message."""
    for path in (paths.runtime("start.log"), paths.state("log", "stderr.log")):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                # supervisord follows its error with a line about its own help.
                lines = re.findall(r"^(?!For help, use).*\S", file.read(), re.MULTILINE)
            if lines:
                return f"{path} ends: {lines[-1]}"
    return f"see the logs in {paths.state('log')}"
