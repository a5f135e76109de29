"""Runs supervisord on `deploy/supervisord.conf`, one to a runtime directory."""

import contextlib
import fcntl
import os
import signal
import sys
from typing import Any

# It has no control socket here, so it needs no TLS. The modules that would load OpenSSL do without it.
sys.modules.update(dict.fromkeys(("ssl", "_hashlib")))  # type: ignore[arg-type]

from supervisor.medusa.asyncore_25 import ExitNow
from supervisor.options import ServerOptions
from supervisor.supervisord import Supervisor

from protocol.errors import ConfigError
from protocol.system import paths, service


class AlertPoller:
    """supervisord sleeps for a second before its first start, and sleeps on through signals. Not with this."""

    def __init__(self, poller: Any) -> None:
        self._poller = poller
        self._alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(bell)
        poller.register_readable(self._alarm)
        self._hurry = 1

    def __getattr__(self, name: str) -> Any:
        return getattr(self._poller, name)

    def poll(self, timeout: float) -> tuple[list[int], list[int]]:
        readable, writable = self._poller.poll(0 if self._hurry else timeout)
        self._hurry = max(self._hurry - 1, 0)
        if self._alarm in readable:
            os.read(self._alarm, 4096)
            readable.remove(self._alarm)
            self._hurry = 2  # Reaping a child and acting on that are separate passes of its loop.
        return readable, writable


def log_directory() -> str:
    """The usual one, or the runtime directory if that cannot be written: no log is worth the service."""
    with contextlib.suppress(OSError):
        if os.access(paths.make_private_dir(paths.state("log")), os.W_OK):
            return paths.state("log")
    return paths.runtime()


def main() -> int:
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
    os.environ.update(OLLIE_PYTHON=sys.executable)
    os.environ.update(OLLIE_LOGS=log_directory(), OLLIE_RUNTIME=paths.runtime())
    os.environ["OLLIE_STDERR_LOG"] = f"{log_directory()}/stderr.log".replace("%", "%%")  # It is expanded twice.
    options = ServerOptions()
    # Root is named to quiet a warning. No other user is, since a container's may have no entry in passwd.
    user = ["--user", "0"] if os.getuid() == 0 else []
    options.realize(["-c", paths.shipped("deploy", "supervisord.conf"), *user])
    options.first, options.test = True, False
    options.poller = AlertPoller(options.poller)
    with contextlib.suppress(ExitNow):  # Its way to say that all has ended well.
        Supervisor(options).main()
    if failure := service.read_note(service.FAILURE):
        print(f"ollie: {failure}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
