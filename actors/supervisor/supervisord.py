"""Runs supervisord on `deploy/supervisord.conf`. A runtime directory has at most one."""

import contextlib
import fcntl
import os
import signal
import sys
from typing import Any

# supervisord has no control socket here, so it needs no TLS. None in sys.modules makes an import fail, and the
# modules that would load OpenSSL then do without it.
sys.modules.update(dict.fromkeys(("ssl", "_hashlib")))  # type: ignore[arg-type]

from supervisor import loggers
from supervisor.medusa.asyncore_25 import ExitNow
from supervisor.options import ServerOptions
from supervisor.supervisord import Supervisor

from protocol.errors import ConfigError
from protocol.system import paths, service


class SignalAwarePoller:
    """Wraps supervisord's poller, so that it does not block at start-up or after a signal.

    Left alone, supervisord sleeps for a second before it starts its program, and sleeps on through signals.
    """

    def __init__(self, poller: Any) -> None:
        self._poller = poller
        self._wakeup_fd, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end)
        poller.register_readable(self._wakeup_fd)
        self._immediate_polls = 1

    def __getattr__(self, name: str) -> Any:
        return getattr(self._poller, name)

    def poll(self, timeout: float) -> tuple[list[int], list[int]]:
        """Return the readable and the writable descriptors."""
        readable, writable = self._poller.poll(0 if self._immediate_polls else timeout)
        self._immediate_polls = max(self._immediate_polls - 1, 0)
        if self._wakeup_fd in readable:
            os.read(self._wakeup_fd, 4096)
            readable.remove(self._wakeup_fd)
            self._immediate_polls = 2  # Its loop reaps a child in one pass, and acts on that in the next.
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
