"""The system calls that Python has no name for. The launcher imports this, so it stays light."""

import ctypes
import os
import struct

from protocol.system import linux

AT_FDCWD = -100
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38

# Calls added since Linux 5.1 have one number on every architecture.
_RECENT = {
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
# On x86_64, and in the generic table that newer architectures share.
_OLDER = {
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
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "riscv64": 0xC00000F3}
MACHINE = os.uname().machine if struct.calcsize("P") == 8 else "a 32-bit Python"
_RESOLVE_NO_SYMLINKS = 4


def numbers(machine: str) -> dict[str, int]:
    column = 0 if machine == "x86_64" else 1
    return _RECENT | {name: number for name, row in _OLDER.items() if (number := row[column]) is not None}


_NUMBERS = numbers(MACHINE)
_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call(name: str, *arguments: int | str | bytes) -> int:
    """Text and bytes are passed by address."""
    words = [ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) for each in arguments]
    result: int = _libc.syscall(ctypes.c_long(_NUMBERS[name]), *words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    """Through libc, since even an unconfined call on an unknown architecture needs it."""
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), f"prctl: {os.strerror(ctypes.get_errno())}")


def install_filter(program: bytes, flags: int = 0) -> int:
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    return call("seccomp", 1, flags, struct.pack("HP", len(program) // 8, address))


def drop_capabilities() -> None:
    """For good: under no_new_privs not even root's exec brings them back."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


class Handle:
    """A file descriptor that closes when the last of those who share it lets go."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        os.close(self.fd)


def locate(path: str) -> Handle:
    """Hold a resolved path. A link that has since been slipped into it is an error, or at its end is held."""
    how = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    try:
        return Handle(call("openat2", AT_FDCWD, path, how, len(how)))
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno or 0), path) from None


def in_memory(data: bytes) -> Handle:
    file = Handle(linux.memfd_create("ollie"))
    written = 0
    while written < len(data):
        written += os.pwrite(file.fd, data[written:], written)
    return file
