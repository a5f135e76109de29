"""Finds a process's descendants in /proc, and measures what they use."""

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")
"""False if the kernel was built without CONFIG_PROC_CHILDREN."""
# Two of a process's flags in the kernel: it has begun to exit, and a signal has killed it.
_PF_EXITING = 0x4
_PF_SIGNALED = 0x400


class ProcessUsage(NamedTuple):
    """What one process uses."""

    pid: int
    threads: int
    is_runnable: bool
    memory: int
    """The bytes in memory or in swap that no file backs. Those that it shares are counted in full."""
    address_space: tuple[int, ...]
    """Sizes that tell its address space from its parent's. A child of vfork has the same one until it executes."""


def list_processes() -> dict[int, tuple[int, int]]:
    """Return the parent and the process group of every process, by pid."""
    processes = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(ValueError):
            after_name = _read(f"/proc/{pid}/stat").rpartition(b")")[2]
            _state, parent, group, _rest = after_name.split(None, 3)
            processes[int(pid)] = int(parent), int(group)
    return processes


def own_children() -> set[int]:
    """Return the children of this process, which must have only one thread."""
    own_pid = os.getpid()
    if _HAS_CHILDREN_FILES:
        return set(_read_children(own_pid, threads=1))
    return set(_children_by_parent().get(own_pid, ()))


def is_dying(pid: int) -> bool:
    """Return whether a process has exited, or is about to: the kernel turns any fatal signal into a pending SIGKILL."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return True
    flags = int(fields[6])
    pending_signals = int(fields[28])
    return bool(flags & (_PF_EXITING | _PF_SIGNALED) or pending_signals & (1 << (signal.SIGKILL - 1)))


def walk(roots: Iterable[int]) -> Iterator[ProcessUsage]:
    """Yield these processes and their descendants. One that starts or exits meanwhile may be left out."""
    all_children = None if _HAS_CHILDREN_FILES else _children_by_parent()
    pending: list[tuple[int, ProcessUsage | None]] = [(pid, None) for pid in roots]
    while pending:
        pid, parent = pending.pop()
        process = _read_usage(pid)
        if not process:
            continue
        children = _read_children(pid, process.threads) if all_children is None else all_children.get(pid, [])
        pending += [(child, process) for child in children]
        if parent and parent.address_space == process.address_space:
            process = process._replace(memory=0)
        yield process


def proportional_memory(process: ProcessUsage) -> int:
    """Return a process's memory with each shared page divided among its users. This is slow for a large process."""
    if not process.memory:
        return 0
    rollup = _read(f"/proc/{process.pid}/smaps_rollup")
    if not rollup:  # It has exited, or it may not be inspected.
        current = _read_usage(process.pid)
        return current.memory if current else 0
    return sum(_number(rollup, name) for name in (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")) << 10


def bytes_written(pid: int) -> int:
    """Return how much a process, and the children that it has waited for, have written to anything."""
    counters = _read(f"/proc/{pid}/io")
    return max(_number(counters, b"wchar"), _number(counters, b"write_bytes"))


def _read_usage(pid: int) -> ProcessUsage | None:
    status = _read(f"/proc/{pid}/status")
    if not status:
        return None
    threads = _number(status, b"Threads")
    anonymous = _number(status, b"RssAnon")
    kibibytes = anonymous + _number(status, b"RssShmem") + _number(status, b"VmSwap")
    return ProcessUsage(
        pid=pid,
        threads=threads,
        is_runnable=b"\nState:\tR" in status,
        memory=kibibytes << 10,
        address_space=(anonymous, _number(status, b"RssFile"), _number(status, b"VmSize")),
    )


def _read_children(pid: int, threads: int) -> list[int]:
    """Return a process's children, which the kernel lists under the thread that forked each."""
    try:
        thread_ids = os.listdir(f"/proc/{pid}/task") if threads > 1 else [str(pid)]
    except OSError:
        return []
    return [int(child) for thread in thread_ids for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid, (parent, _) in list_processes().items():
        children.setdefault(parent, []).append(pid)
    return children


def _number(table: bytes, name: bytes) -> int:
    """Return the number on the line `name: NUMBER`, which is not the first line, or 0 if there is none."""
    _, found, rest = table.partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0]) if found else 0


def _read(path: str) -> bytes:
    """Return a file of /proc, or nothing if its process is gone or may not be inspected."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
