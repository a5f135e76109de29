"""How much memory, how many processes and how much disk there is for a process, in a container or outside one."""

import contextlib
import os
import re
import resource
from pathlib import Path


def memory(pid: int) -> int:
    """Return the bytes of memory that the machine has, or that the process's cgroups allow if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_cgroup_limits(pid, "memory", "memory.max", "memory.limit_in_bytes")])


def processes(pid: int) -> int:
    """Return how many processes and threads the kernel, the process's cgroups and its `ulimit -u` allow."""
    limits = _read_numbers([Path("/proc/sys/kernel/pid_max"), Path("/proc/sys/kernel/threads-max")])
    limits += _cgroup_limits(pid, "pids", "pids.max")
    user_limit, _ = resource.prlimit(pid, resource.RLIMIT_NPROC)
    if user_limit != resource.RLIM_INFINITY:
        limits.append(user_limit)
    return min(limits, default=1 << 15)


def disk(path: str) -> int:
    """Return the size in bytes of the file system that holds a path, or that will once the path is made."""
    steps = (Path(path), *Path(path).absolute().parents)
    info = os.statvfs(next(filter(os.path.exists, steps)))
    return info.f_blocks * info.f_frsize


def cgroups(pid: int, controller: str) -> list[Path]:
    """Return the directory of a process's cgroup for a controller, and then the visible ones above it.

    A controller belongs to a version 1 hierarchy if one names it, and otherwise to the version 2 hierarchy.
    """
    try:
        memberships = [line.split(":", 2) for line in _read_lines(f"/proc/{pid}/cgroup")]
        mounts = [line.split() for line in _read_lines("/proc/self/mountinfo")]
    except OSError:
        return []
    groups = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    is_version_1 = controller in groups
    group = groups.get(controller if is_version_1 else "")

    for fields in mounts:
        filesystem = fields[fields.index("-") + 1]
        if is_version_1:
            matches = filesystem == "cgroup" and controller in fields[-1].split(",")
        else:
            matches = filesystem == "cgroup2"
        root = _unescape(fields[3])
        if matches and group and group.is_relative_to(root):
            relative = group.relative_to(root)
            return [_unescape(fields[4]) / step for step in (relative, *relative.parents)]
    return []


def _cgroup_limits(pid: int, controller: str, *names: str) -> list[int]:
    return _read_numbers([group / name for group in cgroups(pid, controller) for name in names])


def _read_numbers(files: list[Path]) -> list[int]:
    """Return the number in each file, leaving out the files that are missing or say `max`."""
    numbers = []
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            numbers.append(int(file.read_bytes()))
    return numbers


def _read_lines(path: str) -> list[str]:
    return [os.fsdecode(line) for line in Path(path).read_bytes().splitlines()]


def _unescape(field: str) -> Path:
    """Return a path from `mountinfo`, which writes white space and backslashes in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))
