"""Keeps a tool's signals within its own call, on kernels whose Landlock cannot (before ABI 6).

Seccomp suspends each system call that sends a signal until the launcher has checked the target's marker. The target is
passed by value, so the tool cannot change it after the check.
"""

import contextlib
import errno
import fcntl
import struct

from protocol.system import tool_marker
from toolhost.launcher import syscalls
from toolhost.limits import process_tree

_SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
_SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
_SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
"""`struct seccomp_notif`: id, pid, flags, system call, architecture, instruction pointer and six arguments."""
_RESPONSE = struct.Struct("QqiI")
"""`struct seccomp_notif_resp`: id, return value, negated errno and flags."""
_SYS_FCNTL = syscalls.numbers_for(syscalls.MACHINE)["fcntl"]


def answer_notification(listener: int, sender_marker: int) -> None:
    """Read one suspended system call from a seccomp listener, and let it continue or make it fail."""
    notification = bytearray(_NOTIFICATION.size)
    with contextlib.suppress(OSError):  # The sender may have died meanwhile.
        fcntl.ioctl(listener, _SECCOMP_IOCTL_NOTIF_RECV, notification)
        notification_id, _, _, syscall, _, _, *arguments = _NOTIFICATION.unpack(notification)
        # The target is the third argument of fcntl(fd, F_SETOWN, pid), and the first of kill and its relatives.
        target = _to_int32(arguments[2 if syscall == _SYS_FCNTL else 0])
        error = _check_target(target, sender_marker)
        flags = 0 if error else _SECCOMP_USER_NOTIF_FLAG_CONTINUE
        fcntl.ioctl(listener, _SECCOMP_IOCTL_NOTIF_SEND, _RESPONSE.pack(notification_id, 0, -error, flags))


def _to_int32(register: int) -> int:
    """Return the low 32 bits of a register as a signed number, which is how the kernel reads a pid."""
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)


def _check_target(target: int, sender_marker: int) -> int:
    """Return the errno with which a signal to `target`, as kill(2) takes it, must fail, or 0 to allow it."""
    if target == 0:
        return 0  # This is the sender's own group, which cannot reach beyond the call's process sessions.
    if target == -1:
        return errno.EPERM
    if target > 0:
        pids = [target]
    else:
        pids = [pid for pid, (_, group) in process_tree.list_processes().items() if group == -target]
    for pid in pids:
        with contextlib.suppress(OSError):  # The first member that still exists decides.
            return 0 if tool_marker.read(pid) == sender_marker else errno.EPERM
    return errno.ESRCH
