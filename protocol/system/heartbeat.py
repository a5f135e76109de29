"""The datagrams by which supervisord and the supervisor watch each other, and a client asks them to look for a freeze.

Each of the two has a socket in the runtime directory. They bypass the bus and the gateway, which may be what is frozen.
"""

import _socket  # `socket` is slow to import.
import os

from protocol.system import paths, service

CHECK = b"check"
"""To either: somebody is waiting, so probe the processes that you watch."""
BUSY = b"busy"
"""From the supervisor: there is work, so expect another heartbeat. A space and `freeze_seconds` follow."""
IDLE = b"idle"
"""From the supervisor: expect no more heartbeats."""
ALIVE = b"alive"
"""From supervisord, in answer to BUSY."""

_MAX_MESSAGE_BYTES = 64


class HeartbeatSocket:
    """The non-blocking socket of supervisord or of the supervisor. `name` is its own file, and `peer` the other's."""

    def __init__(self, name: str, peer: str) -> None:
        self._path = paths.runtime(name)
        self._peer = peer
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
        service.remove_file(name)  # The caller holds its lock, so an existing file is a dead process's.
        directory = os.open(paths.runtime(), os.O_PATH)
        try:
            self._socket.bind(_short_path(directory, name))
        finally:
            os.close(directory)
        self._file_info = os.stat(self._path)

    def fileno(self) -> int:
        """Return the descriptor, to wait on."""
        return self._socket.fileno()

    def receive_all(self) -> list[bytes]:
        """Return the messages that have arrived, oldest first."""
        messages = []
        try:
            while True:
                messages.append(self._socket.recv(_MAX_MESSAGE_BYTES))
        except BlockingIOError:
            return messages

    def send(self, message: bytes) -> bool:
        """Send to the peer, and return whether it could answer. It cannot if either socket's file has been deleted."""
        try:
            is_reachable = os.path.samestat(self._file_info, os.stat(self._path))
        except OSError:
            return False
        return is_reachable and _send(paths.runtime(), self._peer, message)


def request_check(runtime_dir: str) -> None:
    """Ask supervisord and the supervisor to probe the processes that they watch."""
    for name in (service.SUPERVISORD_SOCKET, service.SUPERVISOR_SOCKET):
        _send(runtime_dir, name, CHECK)


def _send(runtime_dir: str, name: str, message: bytes) -> bool:
    """Send a message without blocking, and return whether a process has the socket open."""
    try:
        directory = os.open(runtime_dir, os.O_PATH)
        try:
            sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
            try:
                sender.sendto(message, _short_path(directory, name))
            finally:
                sender.close()
        finally:
            os.close(directory)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Its queue is full, because it has stopped reading.
    return True


def _short_path(directory: int, name: str) -> str:
    """Name a file through its directory's descriptor, because its real path may be too long for a socket address."""
    return f"/proc/self/fd/{directory}/{name}"
