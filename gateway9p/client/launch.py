"""Starts and stops the service on a client's behalf."""

import fcntl
import os
import re
import time

from gateway9p.client.ninep import Disconnected, NinePClient, answering
from protocol.errors import ConfigError, OllieError
from protocol.system import linux, paths, service

PATIENCE = 30


class Stopped(OllieError):
    """The service is down because its owner stopped it."""


class OneAtATime:
    """Held across a start, a stop or a restart, so that they are safe to race."""

    def __enter__(self) -> None:
        self._fd = service.open_lock("command.lock")
        fcntl.flock(self._fd, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def replace(older: NinePClient) -> NinePClient:
    """Restart a service of an older version, if it is idle."""
    with OneAtATime():
        try:
            older.write("ctl", "kill idle\n")
        except Disconnected:
            return start()  # Another client has just replaced it.
        except OllieError:
            return older  # It is busy, and an older service still serves this client.
        stop()
        return start()


def start(unless_stopped: bool = False) -> NinePClient:
    deadline, launched, failures = time.monotonic() + PATIENCE, None, 0
    while not (client := answering()):
        if unless_stopped and service.read_note(service.STOPPED) is not None:
            raise Stopped("the service was stopped; the turn goes on at the next `ollie start`")
        if launched and launched.poll() is not None:
            # One that was killed, or that gave way to another, has not shown that the service cannot start.
            failures += launched.returncode >= 0 and not service.lock_holder(service.SUPERVISORD)
            if why := service.read_note(service.FAILURE) or (failures >= 3 and _last_words()):
                stop()
                raise ConfigError(f"the service cannot start: {why}")
            launched = None
        if not launched and not service.lock_holder(service.SUPERVISORD):
            launched = service.launch()
        if time.monotonic() > deadline:
            raise OllieError(f"the service did not answer within {PATIENCE} s ({_last_words()}); try `ollie restart`")
        time.sleep(0.005)
    return client


def stop() -> None:
    from protocol.system import tool_marker

    service.write_note(service.STOPPED)
    # In a loop, since the supervisor replaces a supervisord that dies.
    while pid := service.lock_holder(service.SUPERVISORD) or service.lock_holder(service.SUPERVISOR):
        _end(pid)
    tool_marker.kill_marked()
    service.remove_sockets()


def _end(pid: int) -> None:
    import contextlib
    import select
    import signal

    with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(pid), "rb", buffering=0) as process:
        if pid not in (service.lock_holder(service.SUPERVISORD), service.lock_holder(service.SUPERVISOR)):
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            linux.pidfd_send_signal(process.fileno(), number)
            if select.select([process], [], [], 15)[0]:
                return


def _last_words() -> str:
    for path in (paths.runtime("start.log"), paths.state("log", "stderr.log")):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                if lines := re.findall(r"^(?!For help, use).*\S", file.read(), re.MULTILINE):
                    return f"{path} ends: {lines[-1]}"
    return f"see the logs in {paths.state('log')}"
