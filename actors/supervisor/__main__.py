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
STARTING_SECONDS = 2
DYING_SECONDS = 5


def await_our_turn() -> None:
    """If supervisord alone was killed, its supervisor is still at work. This one then stands by.

    It does so only while its own supervisord lives, since the next one brings another.
    """
    lock, prctl = service.open_lock(service.SUPERVISOR), ctypes.CDLL(None).prctl
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if "SUPERVISOR_ENABLED" in os.environ and service.lock_holder(service.SUPERVISORD) != os.getppid():
        sys.exit(0)
    fcntl.lockf(lock, fcntl.LOCK_EX)
    prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0)


def claim_stored_data() -> None:
    """Two runtime directories can share one home, as with cron or ssh, but not its journals."""
    try:
        stored = os.open(paths.make_private_dir(paths.data()), os.O_RDONLY)
        # One that is dying lets go of this lock later than of the other. A stranded one must first notice us.
        deadline = time.monotonic() + DYING_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(stored, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    await_our_turn()
    claim_stored_data()
    tool_marker.kill_marked()

    from actors.supervisor.spawner import ForkServer

    forks = ForkServer()  # First, so that its imports and ours run side by side.

    import uvloop

    from actors.supervisor.actor import supervise

    began = time.monotonic()
    try:
        uvloop.run(supervise(forks))
    except Exception as error:
        # A later crash is worth a restart. This one would only come again, while `ollie run` waited.
        if isinstance(error, OllieError) or time.monotonic() - began > STARTING_SECONDS:
            raise
        raise OllieError(f"{type(error).__name__}: {error}; remove {paths.runtime()} and try again") from None


def main() -> int:
    if sys.argv[1:]:
        print(__doc__)
        return 0 if sys.argv[1] in ("-h", "--help") else 2
    if "SUPERVISOR_ENABLED" not in os.environ and service.lock_holder(service.SUPERVISOR):
        print("olliesrv: the service is already running; `ollie stop` ends it", file=sys.stderr)
        return 1
    status = 0
    try:
        run()
    except (OllieError, ImportError) as error:
        print(f"olliesrv: {error}", file=sys.stderr)
        service.write_note(service.FAILURE, str(error))
        status = 2
    # This is no crash, so supervisord should end too and not try again.
    if supervisord := service.lock_holder(service.SUPERVISORD):
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisord, signal.SIGTERM)
    return status


if __name__ == "__main__":
    sys.exit(main())
