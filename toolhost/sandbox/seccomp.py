"""Builds the seccomp filters that close what Landlock leaves open. The older the kernel, the more they have to do.

A filter is a classic BPF program, assembled here by concatenating bytes. A rule is a piece of such a program for one
system call: it returns an action, or it falls through, and then the call is allowed.
"""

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

NetworkMode = Literal["open", "tcp", "closed"]
"""How much of IP a tool can use. With `tcp`, Landlock's rules decide which ports."""

# BPF opcodes.
_LOAD = 0x20
_AND = 0x54
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06

# Offsets in `struct seccomp_data`.
_NUMBER_OFFSET = 0
_ARCH_OFFSET = 4
_ARGUMENTS_OFFSET = 16
_ARGUMENT_BYTES = 8

_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_USER_NOTIF = 0x7FC00000
_SECCOMP_RET_ERRNO = 0x50000
_SECCOMP_RET_KILL_PROCESS = 0x80000000

_X32_SYSCALL_BIT = 0x40000000
_SOCK_TYPE_MASK = 0xF
_NETLINK_SOCK_DIAG = 4
_F_SETOWN_EX = 15
_FIOSETOWN = 0x8901
_SIOCSPGRP = 0x8902


def _instruction(opcode: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", opcode, skip_if_true, skip_if_false, operand)


# The instructions that end a filter.
_ALLOW = _instruction(_RETURN, _SECCOMP_RET_ALLOW)
_ASK_LAUNCHER = _instruction(_RETURN, _SECCOMP_RET_USER_NOTIF)
_KILL = _instruction(_RETURN, _SECCOMP_RET_KILL_PROCESS)
_FAIL_EACCES = _instruction(_RETURN, _SECCOMP_RET_ERRNO | errno.EACCES)
_FAIL_EPERM = _instruction(_RETURN, _SECCOMP_RET_ERRNO | errno.EPERM)
_FAIL_ENOSYS = _instruction(_RETURN, _SECCOMP_RET_ERRNO | errno.ENOSYS)
_FAIL_EOPNOTSUPP = _instruction(_RETURN, _SECCOMP_RET_ERRNO | errno.EOPNOTSUPP)


@functools.cache
def build_filters(
    abi: int, network_mode: NetworkMode, has_mounts: bool, machine: str = syscalls.MACHINE
) -> tuple[bytes, ...]:
    """Return the main filter and, if Landlock cannot confine signals, a second that refers them to the launcher."""
    # A process may change its own limits (pid 0), and may only read another's (the new limit is NULL).
    if_new_limit_is_null = _if_argument(2, (0,), _if_argument(2, (0,), _ALLOW, high_half=True))
    rules = {
        "prlimit64": _if_argument(0, (0,), _ALLOW) + if_new_limit_is_null + _FAIL_EPERM,
        # These two forge a terminal's input.
        "ioctl": _if_argument(1, (termios.TIOCSTI, termios.TIOCLINUX), _FAIL_EPERM),
        # io_uring opens sockets without passing seccomp. Programs cope with finding it, and the keyring, missing.
        **dict.fromkeys(("io_uring_setup", "add_key", "request_key", "keyctl", "open_by_handle_at"), _FAIL_ENOSYS),
        **_socket_rules(abi, network_mode),
    }
    if abi < TRUNCATE_ABI and not has_mounts:
        rules |= _truncate_rules()

    main_filter = _assemble(rules, machine)
    if abi >= SCOPES_ABI:
        return (main_filter,)
    return main_filter, _assemble(_signal_rules(), machine)


def _socket_rules(abi: int, network_mode: NetworkMode) -> dict[str, bytes]:
    """Return rules that limit which sockets can be made. The arguments of socket(2) are family, type and protocol."""
    rules = {}
    ip_families = (socket.AF_INET, socket.AF_INET6)

    # Programs list the network's interfaces through netlink.
    allow_route_and_diag = _if_argument(2, (socket.NETLINK_ROUTE, _NETLINK_SOCK_DIAG), _ALLOW)
    allow_sockets = _if_argument(0, (socket.AF_NETLINK,), allow_route_and_diag)

    if network_mode == "open":
        allow_sockets += _if_argument(0, ip_families, _ALLOW)
    elif network_mode == "tcp":
        # Landlock's port rules see neither MPTCP nor SCTP, nor a connection made by TCP Fast Open.
        allow_tcp = _if_argument(2, (0, socket.IPPROTO_TCP), _ALLOW)
        allow_tcp_streams = _if_argument(1, (socket.SOCK_STREAM,), allow_tcp, mask=_SOCK_TYPE_MASK)
        allow_sockets += _if_argument(0, ip_families, allow_tcp_streams)
        for name, flags_index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules[name] = _if_argument(flags_index, (socket.MSG_FASTOPEN,), _FAIL_EOPNOTSUPP, mask=socket.MSG_FASTOPEN)

    if abi >= UNIX_ABI:
        allow_sockets += _if_argument(0, (socket.AF_UNIX,), _ALLOW)
        allow_pairs = _ALLOW
    else:
        # Datagram pairs are refused, because one end of such a pair can still send to any address.
        allow_pairs = _if_argument(1, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW, mask=_SOCK_TYPE_MASK)

    rules["socket"] = allow_sockets + _FAIL_EACCES
    rules["socketpair"] = _if_argument(0, (socket.AF_UNIX,), allow_pairs) + _FAIL_EACCES
    return rules


def _truncate_rules() -> dict[str, bytes]:
    """Return rules that keep a tool from emptying a file that it may only read."""
    # O_TRUNC empties a file even when it is not opened for writing.
    flags = (os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE)
    mask = os.O_TRUNC | os.O_ACCMODE
    return {
        "open": _if_argument(1, flags, _FAIL_EACCES, mask=mask),
        "openat": _if_argument(2, flags, _FAIL_EACCES, mask=mask),
        "truncate": _FAIL_EACCES,
        "openat2": _FAIL_ENOSYS,  # Its flags are in memory, which a filter cannot read.
    }


def _signal_rules() -> dict[str, bytes]:
    """Return rules that have the launcher check a target given by pid, and refuse other ways to name one."""
    return {
        "kill": _if_argument(1, (0,), _ALLOW) + _ASK_LAUNCHER,  # Signal 0 only tests that the target exists.
        **dict.fromkeys(("tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), _ASK_LAUNCHER),
        "fcntl": _if_argument(1, (fcntl.F_SETOWN,), _ASK_LAUNCHER) + _if_argument(1, (_F_SETOWN_EX,), _FAIL_EPERM),
        "ioctl": _if_argument(1, (_FIOSETOWN, _SIOCSPGRP), _FAIL_EPERM),
        "pidfd_send_signal": _FAIL_ENOSYS,
    }


def _if_argument(index: int, values: tuple[int, ...], then: bytes, mask: int = 0, high_half: bool = False) -> bytes:
    """Return code that runs `then` if 32 bits of an argument, after any mask, are one of the values.

    The low half is all there is to check of an `int`, because the kernel ignores the rest of its register.
    """
    offset = _ARGUMENTS_OFFSET + _ARGUMENT_BYTES * index
    if high_half:
        offset += _ARGUMENT_BYTES // 2
    code = _instruction(_LOAD, offset)
    if mask:
        code += _instruction(_AND, mask)
    for position, value in enumerate(values, 1):
        # A match skips the remaining comparisons. If even the last one fails, it skips `then`.
        remaining = len(values) - position
        skip_if_false = 0 if remaining else _count_instructions(then)
        code += _instruction(_JUMP_IF_EQUAL, value, skip_if_true=remaining, skip_if_false=skip_if_false)
    return code + then


def _assemble(rules: dict[str, bytes], machine: str) -> bytes:
    """Return a filter that applies each rule to the system call of its name, and allows all other calls."""
    # 32-bit and x32 calls have other numbers, and would slip past every rule.
    code = _instruction(_LOAD, _ARCH_OFFSET)
    code += _instruction(_JUMP_IF_EQUAL, syscalls.AUDIT_ARCH[machine], skip_if_true=1) + _KILL
    code += _instruction(_LOAD, _NUMBER_OFFSET)
    code += _instruction(_JUMP_IF_AT_LEAST, _X32_SYSCALL_BIT, skip_if_false=1) + _FAIL_ENOSYS

    numbers = syscalls.numbers_for(machine)
    for name, rule in rules.items():
        if name in numbers:
            body = rule + _ALLOW
            code += _instruction(_JUMP_IF_EQUAL, numbers[name], skip_if_false=_count_instructions(body)) + body
    return code + _ALLOW


def _count_instructions(code: bytes) -> int:
    return len(code) // syscalls.BPF_INSTRUCTION_BYTES
