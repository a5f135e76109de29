"""How a tool reaches the file tree: through a socket that it inherits, and that is its identity.

For each connection the tool sends one end of a new socket pair through this door, and its tool host
relays that to the gateway. It takes no `socket()` call, which older kernels' sandboxes must refuse, it
works on a remote host, and the door shuts when the call ends.
"""

import _socket
import os
import stat
import sys

from protocol.errors import OllieError
from protocol.system import linux

FD = 100
"""Clear of the numbers that shell scripts redirect."""
ADDRESS = f"fd:{FD}"
RESIDENT_FD = FD + 1
"""A call's line to its tool's resident, if it has one."""
_PIDFD_GETFD = 438


def connect() -> _socket.socket:
    ours, theirs = _socket.socketpair()
    try:
        door = _socket.socket(fileno=os.dup(FD) if _is_socket(FD) else _borrow())
        try:
            door.sendmsg([b"9"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.fileno().to_bytes(4, sys.byteorder))])
        finally:
            door.close()
    except OSError:
        ours.close()
        raise OllieError(
            f"permission denied: a tool reaches the tree through descriptor {FD}, and only while its call lasts; "
            f"have the parent process pass it on, as with Python's pass_fds=[{FD}]"
        ) from None
    finally:
        theirs.close()
    return ours


def _is_socket(fd: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(fd).st_mode)
    except OSError:
        return False


def _borrow() -> int:
    """Many languages close a child's descriptors. The session's leader is the tool's first process."""
    import ctypes

    leader = linux.pidfd_open(os.getsid(0))
    try:
        if (fd := int(ctypes.CDLL(None).syscall(_PIDFD_GETFD, leader, FD, 0))) < 0:
            raise PermissionError
        return fd
    finally:
        os.close(leader)
