"""olliesrv: the supervisor actor, which supervisord runs. Start the service with `ollie start`."""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import time

from protocol.errors import ConfigError, OllieError
from protocol.system import paths, service, tool_marker

PR_SET_PDEATHSIG = 1
STARTUP_SECONDS = 2
"""A crash this soon after the start counts as a failure to start."""
DATA_LOCK_TIMEOUT = 5
FORK_RETRY_SECONDS = 2


def acquire_supervisor_lock() -> None:
    """Block until this process is the only supervisor of its runtime directory.

    If supervisord alone was killed, the supervisor that it started is still running, and this one waits as a standby.
    A standby dies with its own supervisord, because the next supervisord starts another.
    """
    lock = service.open_lock(service.SUPERVISOR)
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if "SUPERVISOR_ENABLED" in os.environ and service.lock_holder(service.SUPERVISORD) != os.getppid():
        sys.exit(0)  # Our supervisord died before the prctl.
    fcntl.lockf(lock, fcntl.LOCK_EX)
    prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0)


def lock_data_directory() -> None:
    """Lock the data directory until this process ends.

    One home can have two runtime directories, as under cron or ssh, but two services must not share the journals.
    """
    try:
        directory = os.open(paths.make_private_dir(paths.data()), os.O_RDONLY)
        # Retry for a while. A dying supervisor releases this lock later than the supervisor lock, and one whose
        # runtime directory was deleted must first notice this one.
        deadline = time.monotonic() + DATA_LOCK_TIMEOUT
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.01)
    except OSError as error:
        raise ConfigError(
            f"cannot use {paths.data()}: {error.strerror}; set XDG_DATA_HOME to a directory that you can write"
        ) from None
    raise ConfigError(
        f"a service with another runtime directory is using {paths.data()}; "
        "set XDG_RUNTIME_DIR as it was when that one started, or stop it"
    )


def run() -> None:
    """Take the locks, kill the tools that an earlier service left running, and supervise until told to stop."""
    acquire_supervisor_lock()
    lock_data_directory()
    tool_marker.kill_marked()

    # The imports are late so that a standby stays small, and so that the fork server's imports run beside ours.
    from actors.supervisor.forkserver_client import ForkServerClient

    while True:
        try:
            fork_server = ForkServerClient()
            break
        except BlockingIOError:  # The limit on processes.
            print("olliesrv: cannot fork; end some processes, or raise `ulimit -u`", file=sys.stderr)
            time.sleep(FORK_RETRY_SECONDS)

    import uvloop

    from actors.supervisor.actor import supervise

    started_at = time.monotonic()
    try:
        uvloop.run(supervise(fork_server))
    except Exception as error:
        if isinstance(error, OllieError) or time.monotonic() - started_at > STARTUP_SECONDS:
            raise
        # supervisord restarts us after a crash, but one at start-up would only recur while `ollie run` waited.
        raise OllieError(f"{type(error).__name__}: {error}; remove {paths.runtime()} and try again") from None


def main() -> int:
    """Run `olliesrv`, and return its exit code."""
    if sys.argv[1:]:
        print(__doc__)
        return 0 if sys.argv[1] in ("-h", "--help") else 2
    if "SUPERVISOR_ENABLED" not in os.environ and service.lock_holder(service.SUPERVISOR):
        print("olliesrv: the service is already running; `ollie stop` ends it", file=sys.stderr)
        return 1

    exit_code = 0
    try:
        run()
    except (OllieError, ImportError) as error:
        print(f"olliesrv: {error}", file=sys.stderr)
        service.write_note(service.FAILURE, str(error))
        exit_code = 2

    # This exit is not a crash, so supervisord should end too, and not restart us.
    if supervisord_pid := service.lock_holder(service.SUPERVISORD):
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisord_pid, signal.SIGTERM)
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
