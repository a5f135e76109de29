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
        self.start()

    def start(self) -> None:
        """Start a fork server, with a socket for requests as its standard input."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED_VARIABLES or name.startswith(_PASSED_PREFIXES)
        }
        self.connection, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with server_end:
            command = [sys.executable, "-I", "-m", "actors.supervisor.forkserver"]
            actions = [(os.POSIX_SPAWN_DUP2, server_end.fileno(), 0)]
            self.pid = os.posix_spawn(command[0], command, environment, file_actions=actions)
        self.connection.setblocking(False)
        self.restarts += 1

    def fork(self, request: bytes) -> socket.socket:
        """Send an encoded `ForkRequest`, and return the supervisor's end of the new actor's lifeline.

        Raise OSError if the fork server is dead, or so far behind that its socket is full.
        """
        supervisor_end, actor_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with actor_end:
            try:
                socket.send_fds(self.connection, [request], [actor_end.fileno()])
            except OSError:
                supervisor_end.close()
                raise
        supervisor_end.setblocking(False)
        return supervisor_end
