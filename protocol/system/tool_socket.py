"""The socket through which a tool reaches the file tree. The tool inherits it, and it is the tool's identity.

For each connection, the tool sends one end of a new socket pair over the inherited socket, and its tool host relays
that to the gateway. This needs no `socket()` call, which the sandbox must refuse on older kernels. It also works on a
remote host, and the access ends with the call.
"""

import _socket  # `socket` is slow to import.
import os
import stat
import sys

from protocol.errors import OllieError
from protocol.system import linux

FD = 100
"""The inherited socket's descriptor, well clear of the numbers that shell scripts redirect."""
ADDRESS = f"fd:{FD}"
RESIDENT_FD = FD + 1
"""The descriptor of a call's connection to its tool's resident, if it has one."""


def connect() -> _socket.socket:
    """Return a new 9P connection to the tree, with the rights of the agent whose call this is."""
    ours, theirs = _socket.socketpair()
    try:
        _send_to_host(theirs)
    except OSError:
        ours.close()
        raise OllieError(
            f"permission denied: a tool reaches the tree through descriptor {FD}, and only while its call lasts; "
            f"have the parent process pass it on, as with Python's pass_fds=[{FD}]"
        ) from None
    finally:
        theirs.close()
    return ours


def _send_to_host(connection: _socket.socket) -> None:
    fd = os.dup(FD) if _is_socket(FD) else _copy_from_first_process()
    host = _socket.socket(fileno=fd)
    try:
        rights = connection.fileno().to_bytes(4, sys.byteorder)
        host.sendmsg([b"9"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    finally:
        host.close()


def _is_socket(fd: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(fd).st_mode)
    except OSError:
        return False


def _copy_from_first_process() -> int:
    """Copy the socket from the tool's first process, the session leader. Many languages close it in their children."""
    leader = linux.pidfd_open(os.getsid(0))
    try:
        return linux.pidfd_getfd(leader, FD)
    finally:
        os.close(leader)
