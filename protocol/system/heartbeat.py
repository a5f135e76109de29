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


def listen(name: str) -> _socket.socket:
    """Return a non-blocking socket with this name. The caller holds the lock, so an existing one is a dead one's."""
    service.remove_file(name)
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
    directory = os.open(paths.runtime(), os.O_PATH)
    try:
        listener.bind(_short_path(directory, name))
    finally:
        os.close(directory)
    return listener


def receive_all(listener: _socket.socket) -> list[bytes]:
    """Return the messages that have arrived, oldest first."""
    messages = []
    try:
        while True:
            messages.append(listener.recv(_MAX_MESSAGE_BYTES))
    except BlockingIOError:
        return messages


def send(name: str, message: bytes, runtime_dir: str = "") -> None:
    """Send a message without blocking. It is lost if the receiver is not there, or has stopped reading."""
    try:
        directory = os.open(runtime_dir or paths.runtime(), os.O_PATH)
        try:
            sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
            try:
                sender.sendto(message, _short_path(directory, name))
            finally:
                sender.close()
        finally:
            os.close(directory)
    except OSError:
        pass


def _short_path(directory: int, name: str) -> str:
    """Name a file through its directory's descriptor, because its real path may be too long for a socket address."""
    return f"/proc/self/fd/{directory}/{name}"
