"""The supervisor's end of the fork server.

This is imported before the rest of the supervisor, to start the fork server early, so it imports almost nothing.
"""

import os
import socket
import sys

# Every actor is a copy of the fork server, the tool host too, so it gets only variables that hold no keys.
_PASSED_VARIABLES = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "TZ", "NAMESPACE", "LD_LIBRARY_PATH")
_PASSED_PREFIXES = ("XDG_", "OLLIE_", "LC_")


class ForkServerClient:
    """Starts the fork server, and asks it for actors."""

    def __init__(self) -> None:
        self.restarts = -1  # The first start is not a restart.
        self._start_error: OSError | None = None
        self.start()

    def start(self) -> None:
        """Start a fork server, with a socket for requests as its standard input. Raise OSError if there is no room."""
        try:
            self._spawn()
        except OSError as error:
            self._start_error = error
            raise
        self._start_error = None
        self.restarts += 1

    def _spawn(self) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED_VARIABLES or name.startswith(_PASSED_PREFIXES)
        }
        connection, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with connection, server_end:
            command = [sys.executable, "-I", "-m", "actors.supervisor.forkserver"]
            actions = [(os.POSIX_SPAWN_DUP2, server_end.fileno(), 0)]
            self.pid = os.posix_spawn(command[0], command, environment, file_actions=actions)
            self.connection = socket.socket(fileno=connection.detach())
        self.connection.setblocking(False)

    def fork(self, request: bytes) -> socket.socket:
        """Send an encoded `ForkRequest`, and return the supervisor's end of the new actor's lifeline.

        Raise ConnectionError if the fork server has died, BlockingIOError if it is so far behind that its socket is
        full, and another OSError if the machine lacks the means.
        """
        if self._start_error:
            raise OSError(f"the fork server does not start ({self._start_error.strerror})")
        supervisor_end, actor_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with actor_end:
            try:
                socket.send_fds(self.connection, [request], [actor_end.fileno()])
            except OSError:
                supervisor_end.close()
                raise
        supervisor_end.setblocking(False)
        return supervisor_end
