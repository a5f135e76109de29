"""Builds Landlock rulesets. The `landlock` package defines the file rights; ports and scopes are added here."""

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
from toolhost.launcher.syscalls import OwnedFd

# The version of Landlock's ABI that added each feature.
_REFER_ABI = 2
TRUNCATE_ABI = 3
PORTS_ABI = 4
_IOCTL_ABI = 5
SCOPES_ABI = 6
UNIX_ABI = 9

_DNS_PORT = 53
_RESOLVE_UNIX = 1 << 16
"""The right to connect to a Unix socket by its path."""
_BIND_TCP = 1
_CONNECT_TCP = 2
_SCOPE_ABSTRACT_UNIX_SOCKET = 1
_SCOPE_SIGNAL = 2
_LANDLOCK_RULE_NET_PORT = 2

_FIRST_ABI_OF_RIGHT = {
    FSAccess.REFER: _REFER_ABI,
    FSAccess.TRUNCATE: TRUNCATE_ABI,
    FSAccess.IOCTL_DEV: _IOCTL_ABI,
    _RESOLVE_UNIX: UNIX_ABI,
}
_ALL = int(sum(FSAccess)) | _RESOLVE_UNIX
_READ = int(FSAccess.READ_FILE | FSAccess.READ_DIR)
_EXECUTE = int(FSAccess.EXECUTE)
_READ_WRITE = _ALL & ~int(_EXECUTE | FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK) & ~_RESOLVE_UNIX
_VALID_ON_FILES = _RESOLVE_UNIX | int(
    FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.WRITE_FILE | FSAccess.TRUNCATE | FSAccess.IOCTL_DEV
)
"""The kernel refuses any other right in a rule for something that is not a directory."""

RIGHTS = {
    "ro": _READ,
    "rox": _READ | _EXECUTE,
    "rw": _READ_WRITE,
    "rwx": _READ_WRITE | _EXECUTE,
    "unix": _RESOLVE_UNIX,
    "terminal": _READ_WRITE & _VALID_ON_FILES,
    "list": int(FSAccess.READ_DIR),
    # This does not allow listing, so a tool can open only the files whose names it knows.
    "semaphores": int(
        FSAccess.MAKE_REG | FSAccess.READ_FILE | FSAccess.WRITE_FILE | FSAccess.TRUNCATE | FSAccess.REMOVE_FILE
    ),
}
"""The Landlock rights for each kind of access that a plan's rule can name."""


def abi_version() -> int:
    """Return the Landlock ABI in use, which OLLIE_LANDLOCK_ABI can lower. Raise OllieError if there is none."""
    remedy = "or pass --yolo to run tools without a sandbox"
    if syscalls.MACHINE not in syscalls.AUDIT_ARCH:
        raise OllieError(
            f"the sandbox does not support {syscalls.MACHINE}; use {', '.join(syscalls.AUDIT_ARCH)}, {remedy}"
        )

    try:
        ctypes.set_errno(0)  # The package mistakes a stale errno for a failure.
        abi: int = landlock.landlock_abi_version()
    except (OSError, ValueError):
        abi = 0
    limit = os.environ.get("OLLIE_LANDLOCK_ABI", "")
    if limit.isdecimal():
        abi = min(abi, int(limit))

    if abi < 1:
        raise OllieError(
            "this kernel offers no Landlock; use Linux 5.13 or later with `landlock` in the boot option lsm= "
            f"(a container must allow its system calls), {remedy}"
        )
    return abi


def supported_rights(abi: int) -> int:
    """Return the mask of the file rights that an ABI can restrict."""
    too_new = sum(int(right) for right, first_abi in _FIRST_ABI_OF_RIGHT.items() if abi < first_abi)
    return _ALL & ~too_new


def port_rules(network: NetworkPolicy, abi: int) -> list[tuple[int, int]]:
    """Return the (right, port) pairs that a restricted network allows. A kernel without port rules allows none."""
    if network.is_open or network.enabled is False or abi < PORTS_ABI:
        return []
    connect_ports = (*network.connect_tcp, _DNS_PORT) if network.connect_tcp else ()
    return [(_CONNECT_TCP, port) for port in connect_ports] + [(_BIND_TCP, port) for port in network.bind_tcp]


def build_ruleset(rules: Iterable[tuple[str, str]], network: NetworkPolicy, abi: int) -> OwnedFd:
    """Return a ruleset that allows only the given paths, each with a key of RIGHTS, and the policy's ports."""
    file_rights = supported_rights(abi)
    network_rights = _BIND_TCP | _CONNECT_TCP if abi >= PORTS_ABI and not network.is_open else 0
    scopes = _SCOPE_ABSTRACT_UNIX_SOCKET | _SCOPE_SIGNAL if abi >= SCOPES_ABI else 0
    # An older kernel accepts the longer structure, as long as the fields that it does not know are zero.
    ruleset_attr = struct.pack("3Q", file_rights, network_rights, scopes)
    ruleset = OwnedFd(syscalls.call("landlock_create_ruleset", ruleset_attr, len(ruleset_attr), 0))

    for path, access in rules:
        target = syscalls.open_path(path)
        rights = RIGHTS[access] & file_rights
        if not stat.S_ISDIR(os.fstat(target.fd).st_mode):
            rights &= _VALID_ON_FILES
        if rights:
            syscalls.add_landlock_path_rule(ruleset, target, rights)

    for right, port in port_rules(network, abi):
        syscalls.call("landlock_add_rule", ruleset.fd, _LANDLOCK_RULE_NET_PORT, struct.pack("2Q", right, port), 0)
    return ruleset
