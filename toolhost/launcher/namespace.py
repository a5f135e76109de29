"""Builds a cell's namespaces, for what Landlock cannot do: take rights away inside a granted directory."""

import os
import stat
import struct

from toolhost.launcher import syscalls
from toolhost.launcher.messages import HIDDEN, READ_ONLY, WRITABLE, Layout
from toolhost.launcher.syscalls import Handle, locate

_CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWUSER = 0x20000, 0x8000000, 0x10000000
_MS_NOSUID, _MS_NODEV, _MS_REC, _MS_SLAVE = 2, 4, 0x4000, 0x80000
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_FROM_AND_TO_DESCRIPTORS = 0x44
# Where the scaffolding stands. The namespace's own terminals are mounted over it in the end.
_YARD = "/dev/pts"


def build(layout: Layout, ruleset: Handle) -> list[Handle]:
    """Move this process into new namespaces, and return them in the order in which to join them."""
    _unshare()
    mounts = dict(layout.mounts)
    everything_writable = mounts.pop("/", None) == WRITABLE
    # Copies come first, while each path still shows what it does outside.
    trees = {path: _copy(path) for path, kind in mounts.items() if kind != HIDDEN}

    _mount_new("tmpfs", _YARD, "mode=700")
    os.mknod(f"{_YARD}/file", stat.S_IFREG)
    os.mkdir(f"{_YARD}/directory")
    for number, path in enumerate(layout.pins):
        _pin(path, f"{_YARD}/{number}")
    trees |= {path: _copy(f"{_YARD}/file") for path in mounts.keys() - trees.keys() if not os.path.isdir(path)}

    if not everything_writable:
        # Landlock has no say over chmod, utime and extended attributes. A read-only mount has.
        _make_read_only(locate("/"))
    _mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=600", _MS_NOSUID)
    _mount_new("tmpfs", "/dev/shm", "mode=1777")
    for path in ("/dev/pts", "/dev/shm"):
        private = locate(os.path.realpath(path))
        syscalls.call("landlock_add_rule", ruleset.fd, 1, struct.pack("=Qi", layout.private_rights, private.fd), 0)

    _arrange(mounts, trees)
    return [Handle(os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)) for kind in ("user", "mnt", "ipc")]


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    syscalls.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS | _CLONE_NEWIPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
    syscalls.call("mount", 0, "/", 0, _MS_REC | _MS_SLAVE, 0)


def _arrange(mounts: dict[str, str], trees: dict[str, Handle]) -> None:
    covers = []
    for path, kind in mounts.items():
        if tree := trees.get(path):
            if kind in (READ_ONLY, HIDDEN):
                _make_read_only(tree)
            if not os.path.lexists(path):  # It lies beneath one of our empty file systems.
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.mkdir(path) if stat.S_ISDIR(os.fstat(tree.fd).st_mode) else os.mknod(path)
            _attach(tree, path)
        else:
            passable = any(other.startswith(path + "/") for other in mounts)
            target = locate(path)
            _mount_new("tmpfs", f"/proc/self/fd/{target.fd}", "mode=111" if passable else "mode=0")
            covers.append(locate(path))
    for cover in covers:
        _make_read_only(cover, 0)


def _pin(path: str, spot: str) -> None:
    """Nothing can be renamed or removed while it is a mount point anywhere in the namespace.

    So the mount goes on a copy that is out of sight, and files still move freely in and out of the original.
    """
    parent, name = os.path.split(path)
    os.mkdir(spot)
    _attach(_copy(parent), spot)
    is_directory = stat.S_ISDIR(os.lstat(f"{spot}/{name}").st_mode)
    _attach(_copy(f"{_YARD}/directory" if is_directory else f"{_YARD}/file"), f"{spot}/{name}")


def _copy(path: str) -> Handle:
    origin = locate(path)
    return Handle(syscalls.call("open_tree", origin.fd, "", _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_EMPTY_PATH))


def _attach(tree: Handle, path: str) -> None:
    target = locate(path)
    syscalls.call("move_mount", tree.fd, "", target.fd, "", _FROM_AND_TO_DESCRIPTORS)


def _make_read_only(tree: Handle, depth: int = _AT_RECURSIVE) -> None:
    attributes = struct.pack("4Q", 1, 0, 0, 0)
    syscalls.call("mount_setattr", tree.fd, "", _AT_EMPTY_PATH | depth, attributes, len(attributes))


def _mount_new(kind: str, path: str, options: str, flags: int = _MS_NOSUID | _MS_NODEV) -> None:
    syscalls.call("mount", kind, path, kind, flags, options)
