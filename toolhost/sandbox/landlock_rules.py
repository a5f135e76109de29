"""Landlock rulesets. The `landlock` package knows the file rights; networks and scopes are added here."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

import landlock
from landlock import FSAccess

from protocol.config.sandbox import NetworkPolicy
from protocol.errors import OllieError
from toolhost.launcher import syscalls
from toolhost.launcher.syscalls import Handle

TRUNCATE_ABI, PORTS_ABI, SCOPES_ABI, UNIX_ABI = 3, 4, 6, 9
DNS_PORT = 53

_RESOLVE_UNIX = 1 << 16
_BIND_TCP, _CONNECT_TCP = 1, 2
_SIGNALS_AND_ABSTRACT_SOCKETS = 3
_PATH_RULE, _PORT_RULE = 1, 2
_SINCE = {FSAccess.REFER: 2, FSAccess.TRUNCATE: TRUNCATE_ABI, FSAccess.IOCTL_DEV: 5, _RESOLVE_UNIX: UNIX_ABI}

_ALL = int(sum(FSAccess)) | _RESOLVE_UNIX
_READ = int(FSAccess.READ_FILE | FSAccess.READ_DIR)
_EXECUTE = int(FSAccess.EXECUTE)
_WRITE = _ALL & ~int(_EXECUTE | FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK) & ~_RESOLVE_UNIX
_ON_FILES = _RESOLVE_UNIX | int(
    FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.WRITE_FILE | FSAccess.TRUNCATE | FSAccess.IOCTL_DEV
)
RIGHTS = {
    "ro": _READ,
    "rox": _READ | _EXECUTE,
    "rw": _WRITE,
    "rwx": _WRITE | _EXECUTE,
    "unix": _RESOLVE_UNIX,
    "list": int(FSAccess.READ_DIR),
    # No listing, so a tool can open only what it can name.
    "semaphores": int(
        FSAccess.MAKE_REG | FSAccess.READ_FILE | FSAccess.WRITE_FILE | FSAccess.TRUNCATE | FSAccess.REMOVE_FILE
    ),
}


def abi() -> int:
    """The Landlock version in use, which OLLIE_LANDLOCK_ABI can lower. Raises Refusal if there is none."""
    cure = "or pass --yolo to run tools without a sandbox"
    if syscalls.MACHINE not in syscalls.AUDIT_ARCH:
        raise OllieError(
            f"the sandbox does not support {syscalls.MACHINE}; use {', '.join(syscalls.AUDIT_ARCH)}, {cure}"
        )
    try:
        ctypes.set_errno(0)  # The package takes a stale errno for a failure.
        version: int = landlock.landlock_abi_version()
    except (OSError, ValueError):
        version = 0
    cap = os.environ.get("OLLIE_LANDLOCK_ABI", "")
    version = min(version, int(cap)) if cap.isdecimal() else version
    if version < 1:
        raise OllieError(
            "this kernel offers no Landlock; use Linux 5.13 or later with `landlock` in the boot option lsm= "
            f"(a container must allow its system calls), {cure}"
        )
    return version


def handled(version: int) -> int:
    return _ALL & ~sum(int(right) for right, since in _SINCE.items() if version < since)


def ports(network: NetworkPolicy, version: int) -> list[tuple[int, int]]:
    """The rights and ports that a restricted network leaves: none, on a kernel without port rules."""
    if network.is_open or network.enabled is False or version < PORTS_ABI:
        return []
    connect = (*network.connect_tcp, DNS_PORT) if network.connect_tcp else ()
    return [*((_CONNECT_TCP, port) for port in connect), *((_BIND_TCP, port) for port in network.bind_tcp)]


def build(rules: Iterable[tuple[str, str]], network: NetworkPolicy, version: int) -> Handle:
    files = handled(version)
    attributes = struct.pack(
        "3Q",
        files,
        _BIND_TCP | _CONNECT_TCP if version >= PORTS_ABI and not network.is_open else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if version >= SCOPES_ABI else 0,
    )
    # An older kernel takes the longer structure, as long as what it does not know is zero.
    ruleset = Handle(syscalls.call("landlock_create_ruleset", attributes, len(attributes), 0))
    for path, access in rules:
        target = syscalls.locate(path)
        is_directory = stat.S_ISDIR(os.fstat(target.fd).st_mode)
        if rights := RIGHTS[access] & files & (_ALL if is_directory else _ON_FILES):
            syscalls.call("landlock_add_rule", ruleset.fd, _PATH_RULE, struct.pack("=Qi", rights, target.fd), 0)
    for right, port in ports(network, version):
        syscalls.call("landlock_add_rule", ruleset.fd, _PORT_RULE, struct.pack("2Q", right, port), 0)
    return ruleset
