"""The Linux system calls that Python does not wrap. The launcher imports this module, so it must stay light."""

import ctypes
import os
import struct

from protocol.system import linux

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_AT_FDCWD = -100
_RESOLVE_NO_SYMLINKS = 4
_SECCOMP_SET_MODE_FILTER = 1
_LANDLOCK_RULE_PATH_BENEATH = 1
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_CAPABILITY_DATA_BYTES = 24
BPF_INSTRUCTION_BYTES = 8

AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "riscv64": 0xC00000F3}
"""The architectures that the sandbox supports, each with the number by which seccomp identifies it."""
MACHINE = os.uname().machine if struct.calcsize("P") == 8 else "a 32-bit Python"
"""This process's architecture, in the form in which an error message names it."""

# Calls added since Linux 5.1 have one number on every architecture.
_COMMON_NUMBERS = {
    "pidfd_send_signal": 424,
    "io_uring_setup": 425,
    "open_tree": 428,
    "move_mount": 429,
    "openat2": 437,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
# Older calls have one number on x86_64, and another in the generic table that newer architectures share.
_PER_ARCH_NUMBERS = {
    "add_key": (248, 217),
    "capset": (126, 91),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "mount": (165, 40),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setns": (308, 268),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "unshare": (272, 97),
}


class OwnedFd:
    """A file descriptor that is closed when the last reference to this object is dropped."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        os.close(self.fd)


def numbers_for(machine: str) -> dict[str, int]:
    """Return the numbers of the system calls that an architecture has, by name."""
    numbers = dict(_COMMON_NUMBERS)
    for name, (on_x86_64, generic) in _PER_ARCH_NUMBERS.items():
        number = on_x86_64 if machine == "x86_64" else generic
        if number is not None:
            numbers[name] = number
    return numbers


_NUMBERS = numbers_for(MACHINE)
_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call(name: str, *arguments: int | str | bytes) -> int:
    """Make a system call, and return its result or raise OSError. Text and bytes are passed by address."""
    c_arguments = [ctypes.c_long(value) if isinstance(value, int) else os.fsencode(value) for value in arguments]
    result: int = _libc.syscall(ctypes.c_long(_NUMBERS[name]), *c_arguments)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    """Call prctl(2) through libc's wrapper, because even an unconfined call on an unknown architecture needs it."""
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        code = ctypes.get_errno()
        raise OSError(code, f"prctl: {os.strerror(code)}")


def install_filter(program: bytes, flags: int = 0) -> int:
    """Install a seccomp program in this process. Return a listener's descriptor, if `flags` asks for one."""
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    sock_fprog = struct.pack("HP", len(program) // BPF_INSTRUCTION_BYTES, address)
    return call("seccomp", _SECCOMP_SET_MODE_FILTER, flags, sock_fprog)


def add_landlock_path_rule(ruleset: OwnedFd, target: OwnedFd, rights: int) -> None:
    """Add a rule that grants `rights` on a file, or on a directory and everything beneath it."""
    path_beneath_attr = struct.pack("=Qi", rights, target.fd)
    call("landlock_add_rule", ruleset.fd, _LANDLOCK_RULE_PATH_BENEATH, path_beneath_attr, 0)


def drop_capabilities() -> None:
    """Drop every capability for good: under no_new_privs, not even an exec by root brings them back."""
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    header = struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0)
    call("capset", header, bytes(_CAPABILITY_DATA_BYTES))


def open_path(path: str) -> OwnedFd:
    """Open an already resolved path with O_PATH, following no symbolic link.

    A tool may have put a link into the path since it was resolved. A link in the middle is an error, and a link at
    the end is opened itself.
    """
    open_how = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    try:
        return OwnedFd(call("openat2", _AT_FDCWD, path, open_how, len(open_how)))
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno or 0), path) from None


def create_memfd(data: bytes) -> OwnedFd:
    """Return an in-memory file that holds `data`, with its offset at the start."""
    memfd = OwnedFd(linux.memfd_create("ollie"))
    written = 0
    while written < len(data):
        written += os.pwrite(memfd.fd, data[written:], written)
    return memfd
