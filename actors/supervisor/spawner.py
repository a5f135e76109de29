"""The supervisor's end of the fork server."""

import os
import socket
import sys

_PASSED = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "TZ", "NAMESPACE", "LD_LIBRARY_PATH")


class ForkServer:
    def __init__(self) -> None:
        self.restarts = -1
        self.start()

    def start(self) -> None:
        # Every actor is a copy of this process, the tool host too, so it is given no keys.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED or name.startswith(("XDG_", "OLLIE_", "LC_"))
        }
        self.link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-I", "-m", "actors.supervisor.forkserver"]
            actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
            self.pid = os.posix_spawn(command[0], command, environment, file_actions=actions)
        self.link.setblocking(False)
        self.restarts += 1

    def fork(self, order: bytes) -> socket.socket:
        """Order an actor, and return its tether. Raises OSError if the server is behind, or dead."""
        tether, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            try:
                socket.send_fds(self.link, [order], [theirs.fileno()])
            except OSError:
                tether.close()
                raise
        tether.setblocking(False)
        return tether
