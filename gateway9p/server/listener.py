"""The owner's 9P socket: creating it, accepting connections on it, and checking who has connected."""

import asyncio
import contextlib
import errno
import logging
import os
import select
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import Never

from protocol.bus import Bus
from protocol.errors import ConfigError, OllieError
from protocol.system import linux, paths, service, tool_marker
from protocol.text import replace_surrogates

log = logging.getLogger(__name__)

BACKLOG = 1024
_ACCEPT_RETRY_SECONDS = 0.1
_SO_PEERPIDFD = 77
_PEER_CREDENTIALS = struct.Struct("iII")
"""What SO_PEERCRED returns: a pid, a uid and a gid."""

ConnectionCallback = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def listen() -> socket.socket:
    """Return the listening socket. Only one gateway runs at a time, so an existing socket file is a dead one's."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        service.remove_file("9p")
        sock.bind(paths.socket("9p"))
        os.chmod(paths.runtime("9p"), 0o600)
        sock.listen(BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {paths.runtime('9p')}: {error.strerror}; remove what is there") from None
    return sock


def link_into_namespace() -> None:
    """Link the socket as `$NAMESPACE/ollie`, where plan9port's programs look for it, if that variable is set."""
    namespace = os.environ.get("NAMESPACE")
    if not namespace:
        return
    link = os.path.join(namespace, "ollie")
    try:
        if os.path.islink(link):
            os.unlink(link)
        os.symlink(paths.socket("9p"), os.path.join(paths.make_private_dir(namespace), "ollie"))
    except OSError as error:
        log.warning("cannot make the link %s: %s", link, error.strerror)


async def accept_connections(bus: Bus, listener: socket.socket, serve: ConnectionCallback) -> Never:
    """Call `serve` for each connection, accepting all that are waiting at once.

    uvloop's own server accepts one connection for each pass of the event loop. A busy gateway's passes are long, so
    the last of many clients would wait for hundreds of them, and time out.
    """
    loop = asyncio.get_running_loop()

    async def start_serving(sock: socket.socket) -> None:
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve)
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(lambda: protocol, sock)

    listener.setblocking(False)
    while True:
        try:
            sock, _ = await loop.sock_accept(listener)
            bus.spawn(start_serving(sock))
            for _ in range(BACKLOG):
                sock, _ = listener.accept()
                bus.spawn(start_serving(sock))
        except BlockingIOError:
            continue
        except OSError:  # Out of descriptors. The other clients stay in the backlog until some are closed.
            await asyncio.sleep(_ACCEPT_RETRY_SECONDS)


def authenticate_owner(sock: socket.socket) -> str:
    """Check that the peer is one of the owner's processes and not a tool, and return its working directory."""
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    pid, uid, _ = _PEER_CREDENTIALS.unpack(credentials)
    cwd = paths.home()

    with contextlib.suppress(OSError), open(_open_peer_pidfd(sock, pid), "rb", buffering=0) as pidfd:
        is_tool = tool_marker.read(pid) < tool_marker.own_limit()
        with contextlib.suppress(OSError):
            cwd = replace_surrogates(os.readlink(f"/proc/{pid}/cwd"))
        # This is checked last. If the peer has exited, what was read above may be of a process that reused its pid.
        if uid == os.getuid() and not is_tool and not _has_exited(pidfd.fileno()):
            return cwd
    raise OllieError("permission denied")


def _open_peer_pidfd(sock: socket.socket, pid: int) -> int:
    try:
        return sock.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        if error.errno != errno.ENOPROTOOPT:
            raise
    return linux.pidfd_open(pid)  # Linux before 6.5 lacks SO_PEERPIDFD.


def _has_exited(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))
