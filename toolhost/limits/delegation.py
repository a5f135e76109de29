"""Prepares a cgroup (version 2) that systemd has delegated to the service.

A cgroup that shares out memory cannot hold processes itself. So Ollie's move to the child `ollie`, and each execution
gets a cgroup inside the child `tools`.
"""

import contextlib
import logging
import os
from pathlib import Path

from protocol.system import capacity
from toolhost.limits import kernel, process_tree

log = logging.getLogger(__name__)

_SERVICE = "ollie"
_TOOLS = "tools"
_NEEDED_CONTROLLERS = {"memory", "pids"}
_USED_CONTROLLERS = {*_NEEDED_CONTROLLERS, "cpu"}
"""With `cpu`, a call gets the same share of the processors however many processes it has."""
_MOVE_ATTEMPTS = 5
_SYSTEMCTL_SECONDS = 5


def prepare() -> str:
    """Return the directory in which to make executions' cgroups, or "" if the service has none to itself."""
    try:
        top = _find_delegated()
        if not top:
            return ""
        _move_processes(top, top / _SERVICE)
        tools = top / _TOOLS
        tools.mkdir(exist_ok=True)
        enable = " ".join(f"+{name}" for name in _USED_CONTROLLERS & _read_words(top / "cgroup.controllers"))
        for group in (top, tools):
            (group / "cgroup.subtree_control").write_text(enable)
        (tools / "pids.max").write_text(str(kernel.without_reserve(capacity.processes(os.getpid()))))
    except OSError as error:
        log.warning("cannot use the delegated cgroup, so only the watchdog limits tools: %s", error)
        return ""

    for leftover in filter(Path.is_dir, tools.iterdir()):
        with contextlib.suppress(OSError):  # It still holds a process that cannot be killed.
            leftover.rmdir()
    return str(tools)


def is_in_use(pid: int) -> bool:
    """Return whether the service that a process belongs to gives its tools cgroups."""
    groups = capacity.cgroups(pid, "memory")
    if not groups or groups[0].name != _SERVICE:
        return False
    try:
        return _read_words(groups[0].parent / _TOOLS / "cgroup.subtree_control") >= _NEEDED_CONTROLLERS
    except OSError:
        return False


def _find_delegated() -> Path | None:
    """Return the cgroup that is delegated to this service alone and has the controllers, if there is one."""
    groups = capacity.cgroups(os.getpid(), "memory")
    if is_in_use(os.getpid()):
        return groups[0].parent
    if not groups or not os.access(groups[0] / "cgroup.subtree_control", os.W_OK):  # Version 1 has no such file.
        return None
    group = groups[0]
    has_controllers = _read_words(group / "cgroup.controllers") >= _NEEDED_CONTROLLERS
    return group if has_controllers and _holds_only_this_service(group) and _is_delegated(group) else None


def _is_delegated(group: Path) -> bool:
    """Return whether systemd says that a cgroup is that of a unit with `Delegate=`.

    It is not enough that the cgroup can be written, as those of all a user's units can: systemd stops a unit that is
    not delegated when the kernel kills any process in it for memory.
    """
    if group.suffix not in (".service", ".scope"):
        return False
    import subprocess  # Late, because most machines never get here.

    manager = "--user" if f"user@{os.getuid()}.service" in group.parts else "--system"
    command = ["systemctl", manager, "show", "--property=Delegate", "--value", "--", group.name]
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", "PATH": os.environ.get("PATH", os.defpath)}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=_SYSTEMCTL_SECONDS, check=False)
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() == b"yes"


def _holds_only_this_service(group: Path) -> bool:
    """Return whether a cgroup's processes are one tree, so that none is a terminal's or another program's."""
    members = set(map(int, _read_words(group / "cgroup.procs")))
    processes = process_tree.list_processes()
    roots = [pid for pid, (parent, _) in processes.items() if pid in members and parent not in members]
    return len(roots) <= 1


def _move_processes(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for _ in range(_MOVE_ATTEMPTS):  # A process may fork before it has been moved.
        for pid in _read_words(source / "cgroup.procs"):
            with contextlib.suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)


def _read_words(file: Path) -> set[str]:
    return set(file.read_text().split())
