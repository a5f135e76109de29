"""Builds a sandbox's namespaces. They do what Landlock cannot: take rights away inside a granted directory."""

import os
import stat
import struct

from toolhost.launcher import syscalls
from toolhost.launcher.messages import HIDDEN, READ_ONLY, WRITABLE, MountLayout
from toolhost.launcher.syscalls import OwnedFd, open_path

_CLONE_NEWNS = 0x20000
_CLONE_NEWIPC = 0x8000000
_CLONE_NEWUSER = 0x10000000
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_F_EMPTY_PATH = 0x04
_MOVE_MOUNT_T_EMPTY_PATH = 0x40
_MOUNT_ATTR_RDONLY = 1

_STAGING = "/dev/pts"
"""Where a tmpfs holds the helper mounts. The namespace's own terminals are then mounted over it, which hides them."""
_EMPTY_FILE = f"{_STAGING}/file"
_EMPTY_DIRECTORY = f"{_STAGING}/directory"


def build(layout: MountLayout, ruleset: OwnedFd) -> list[OwnedFd]:
    """Move this process into new namespaces, and return them in the order in which they must be joined."""
    _unshare()
    mounts = dict(layout.mounts)
    is_root_writable = mounts.pop("/", None) == WRITABLE
    # Clone the trees first, while each path still shows what it does outside.
    trees = {path: _clone_tree(path) for path, kind in mounts.items() if kind != HIDDEN}

    _mount_new("tmpfs", _STAGING, "mode=700")
    os.mknod(_EMPTY_FILE, stat.S_IFREG)
    os.mkdir(_EMPTY_DIRECTORY)
    for number, path in enumerate(layout.pins):
        _pin(path, staging_path=f"{_STAGING}/{number}")
    # A hidden file is covered with an empty one. Hidden directories get no tree, and a tmpfs later.
    for path in mounts.keys() - trees.keys():
        if not os.path.isdir(path):
            trees[path] = _clone_tree(_EMPTY_FILE)

    if not is_root_writable:
        # Landlock does not control chmod, utime or extended attributes, but a read-only mount does.
        _make_read_only(open_path("/"))
    _mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=600", _MS_NOSUID)
    _mount_new("tmpfs", "/dev/shm", f"mode=1777,size={layout.shm_bytes}")
    for path in ("/dev/pts", "/dev/shm"):
        syscalls.add_landlock_path_rule(ruleset, open_path(os.path.realpath(path)), layout.private_rights)

    _apply_mounts(mounts, trees)
    return [OwnedFd(os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)) for kind in ("user", "mnt", "ipc")]


def _unshare() -> None:
    """Enter new user, mount and IPC namespaces as the same user, with mounts that do not propagate outwards."""
    uid = os.geteuid()
    gid = os.getegid()
    syscalls.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS | _CLONE_NEWIPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
    syscalls.call("mount", 0, "/", 0, _MS_REC | _MS_SLAVE, 0)


def _apply_mounts(mounts: dict[str, str], trees: dict[str, OwnedFd]) -> None:
    """Mount each path's tree on it, outermost first. A path with no tree is covered with an empty tmpfs."""
    covers = []
    for path, kind in mounts.items():
        if tree := trees.get(path):
            if kind in (READ_ONLY, HIDDEN):
                _make_read_only(tree)
            if not os.path.lexists(path):  # It lies beneath one of our empty file systems.
                _create_mount_point(path, tree)
            _attach(tree, path)
        else:
            has_inner_mounts = any(other.startswith(path + "/") for other in mounts)
            target = open_path(path)
            _mount_new("tmpfs", f"/proc/self/fd/{target.fd}", "mode=111" if has_inner_mounts else "mode=0")
            covers.append(open_path(path))
    # The covers had to stay writable until the mount points inside them were made.
    for cover in covers:
        _make_read_only(cover, recursive=False)


def _create_mount_point(path: str, tree: OwnedFd) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if stat.S_ISDIR(os.fstat(tree.fd).st_mode):
        os.mkdir(path)
    else:
        os.mknod(path)


def _pin(path: str, staging_path: str) -> None:
    """Keep a path from being renamed or removed, by making it a mount point.

    A mount point anywhere in the namespace has that effect. So the mount goes on a hidden clone of the parent
    directory, and files can still be moved into and out of the original.
    """
    parent, name = os.path.split(path)
    os.mkdir(staging_path)
    _attach(_clone_tree(parent), staging_path)
    mount_point = f"{staging_path}/{name}"
    is_directory = stat.S_ISDIR(os.lstat(mount_point).st_mode)
    _attach(_clone_tree(_EMPTY_DIRECTORY if is_directory else _EMPTY_FILE), mount_point)


def _clone_tree(path: str) -> OwnedFd:
    """Return a detached, recursive bind mount of a path."""
    source = open_path(path)
    return OwnedFd(syscalls.call("open_tree", source.fd, "", _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_EMPTY_PATH))


def _attach(tree: OwnedFd, path: str) -> None:
    target = open_path(path)
    syscalls.call("move_mount", tree.fd, "", target.fd, "", _MOVE_MOUNT_F_EMPTY_PATH | _MOVE_MOUNT_T_EMPTY_PATH)


def _make_read_only(tree: OwnedFd, recursive: bool = True) -> None:
    mount_attr = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    syscalls.call("mount_setattr", tree.fd, "", flags, mount_attr, len(mount_attr))


def _mount_new(filesystem: str, path: str, options: str, flags: int = _MS_NOSUID | _MS_NODEV) -> None:
    syscalls.call("mount", filesystem, path, filesystem, flags, options)
