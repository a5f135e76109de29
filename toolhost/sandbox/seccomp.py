"""Seccomp programs for what Landlock leaves open. The older the kernel, the more they have to do."""

import errno
import fcntl
import functools
import os
import socket
import struct
import termios
from typing import Literal

from toolhost.launcher import syscalls
from toolhost.sandbox.landlock_rules import SCOPES_ABI, TRUNCATE_ABI, UNIX_ABI

Internet = Literal["open", "tcp", "closed"]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_X32_BIT = 0x40000000
_SOCKET_TYPE, _NETLINK_SOCK_DIAG = 0xF, 4
_F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 15, 0x8901, 0x8902


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _fail(code: int) -> bytes:
    return _op(_RETURN, 0x50000 | code)


_ALLOW, _ASK_LAUNCHER, _KILL = _op(_RETURN, 0x7FFF0000), _op(_RETURN, 0x7FC00000), _op(_RETURN, 0x80000000)
_DENY, _FORBID, _ABSENT = _fail(errno.EACCES), _fail(errno.EPERM), _fail(errno.ENOSYS)


def _when(argument: int, values: tuple[int, ...], then: bytes, mask: int = 0, high: bool = False) -> bytes:
    """Do `then` if 32 bits of an argument are one of the values. The kernel ignores the rest of an int."""
    code = _op(_LOAD, _ARGUMENTS + 8 * argument + 4 * high) + (_op(_AND, mask) if mask else b"")
    for index, value in enumerate(values, 1):
        code += _op(_IF_EQUAL, value, len(values) - index, len(then) // 8 if index == len(values) else 0)
    return code + then


def _program(rules: dict[str, bytes], machine: str) -> bytes:
    # 32-bit and x32 calls have other numbers, and would slip past every rule.
    code = _op(_LOAD, _ARCH) + _op(_IF_EQUAL, syscalls.AUDIT_ARCH[machine], 1) + _KILL
    code += _op(_LOAD, _NUMBER) + _op(_IF_AT_LEAST, _X32_BIT, 0, 1) + _ABSENT
    numbers = syscalls.numbers(machine)
    for name, rule in rules.items():
        if name in numbers:
            code += _op(_IF_EQUAL, numbers[name], 0, len(rule) // 8 + 1) + rule + _ALLOW
    return code + _ALLOW


@functools.cache
def programs(abi: int, internet: Internet, mounts: bool, machine: str = syscalls.MACHINE) -> tuple[bytes, ...]:
    rules = {
        "prlimit64": _when(0, (0,), _ALLOW) + _when(2, (0,), _when(2, (0,), _ALLOW, high=True)) + _FORBID,
        "ioctl": _when(1, (termios.TIOCSTI, termios.TIOCLINUX), _FORBID),
        # io_uring opens sockets behind seccomp's back. Programs expect to find it, and the keyring, missing.
        **dict.fromkeys(("io_uring_setup", "add_key", "request_key", "keyctl", "open_by_handle_at"), _ABSENT),
        **_socket_rules(abi, internet),
    }
    if abi < TRUNCATE_ABI and not mounts:
        # Opening for reading with O_TRUNC empties a file too, and openat2 hides its flags in memory.
        flags, mask = (os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE), os.O_TRUNC | os.O_ACCMODE
        rules |= {"open": _when(1, flags, _DENY, mask), "openat": _when(2, flags, _DENY, mask)}
        rules |= {"truncate": _DENY, "openat2": _ABSENT}
    if abi >= SCOPES_ABI:
        return (_program(rules, machine),)
    return _program(rules, machine), _program(_signal_rules(), machine)


def _socket_rules(abi: int, internet: Internet) -> dict[str, bytes]:
    ip = (socket.AF_INET, socket.AF_INET6)
    # Programs list the network's interfaces through netlink.
    allowed = _when(0, (socket.AF_NETLINK,), _when(2, (socket.NETLINK_ROUTE, _NETLINK_SOCK_DIAG), _ALLOW))
    rules = {}
    if internet == "open":
        allowed += _when(0, ip, _ALLOW)
    elif internet == "tcp":
        # Landlock's port rules see neither MPTCP nor SCTP, nor a connection made by TCP Fast Open.
        plain_tcp = _when(2, (0, socket.IPPROTO_TCP), _ALLOW)
        allowed += _when(0, ip, _when(1, (socket.SOCK_STREAM,), plain_tcp, _SOCKET_TYPE))
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules[name] = _when(flags, (socket.MSG_FASTOPEN,), _fail(errno.EOPNOTSUPP), socket.MSG_FASTOPEN)
    if abi >= UNIX_ABI:
        allowed += _when(0, (socket.AF_UNIX,), _ALLOW)
        pair = _ALLOW
    else:
        # One end of a datagram pair can still send to any address.
        pair = _when(1, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW, _SOCKET_TYPE)
    return rules | {"socket": allowed + _DENY, "socketpair": _when(0, (socket.AF_UNIX,), pair) + _DENY}


def _signal_rules() -> dict[str, bytes]:
    """The launcher vets a target that is given by number. Other ways to name one are closed."""
    return {
        "kill": _when(1, (0,), _ALLOW) + _ASK_LAUNCHER,
        **dict.fromkeys(("tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), _ASK_LAUNCHER),
        "fcntl": _when(1, (fcntl.F_SETOWN,), _ASK_LAUNCHER) + _when(1, (_F_SETOWN_EX,), _FORBID),
        "ioctl": _when(1, (_FIOSETOWN, _SIOCSPGRP), _FORBID),
        "pidfd_send_signal": _ABSENT,
    }
