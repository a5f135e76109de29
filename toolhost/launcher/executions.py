"""The launcher's table of executions, which tracks each execution until all its processes are gone.

The launcher is a subreaper, so a process that an execution leaves behind becomes the launcher's child, however it
daemonised. Such an orphan may live only while it carries the marker of an execution that is still running.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from protocol.system import tool_marker

_GRACE_SECONDS = 0.5
"""From SIGTERM to SIGKILL: long enough for git to remove its lock files."""
_KILL_TIMEOUT_SECONDS = 5
"""After this, a process that survives SIGKILL, as on a hung network mount, no longer holds up its execution."""
_SHUTDOWN_POLL_SECONDS = 0.002
_NEVER = float("inf")


class _TrackedExecution:
    """The launcher's record of one execution."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        """The leader: the process that the launcher forked, whose pid is also the id of its process group."""
        self.status: int | None = None
        """The leader's exit code, or minus its signal, once it has been reaped."""
        self.kill_at = _NEVER
        """The monotonic time from which the execution's processes get SIGKILL."""


class ExecutionTable:
    """The executions that have not been reported as ended. `on_ended` is called with one's marker and status."""

    def __init__(self, on_ended: Callable[[int, int], None]) -> None:
        self._on_ended = on_ended
        self._executions: dict[int, _TrackedExecution] = {}

    @property
    def has_ending_executions(self) -> bool:
        """Whether some execution is being killed, so that `reap` must be called even without a SIGCHLD."""
        return any(execution.kill_at != _NEVER for execution in self._executions.values())

    def add(self, marker: int, pid: int) -> None:
        """Track an execution whose leader has just been forked."""
        self._executions[marker] = _TrackedExecution(pid)

    def signal(self, marker: int, number: int) -> None:
        """Signal an execution's process group, unless its leader has been reaped and the id may have been reused."""
        execution = self._executions.get(marker)
        if execution and execution.status is None:
            _signal_group(execution.pid, number)

    def stop(self, marker: int) -> None:
        """Send SIGTERM, and schedule SIGKILL for the end of the grace period."""
        if execution := self._executions.get(marker):
            execution.kill_at = min(execution.kill_at, time.monotonic() + _GRACE_SECONDS)
            self.signal(marker, signal.SIGTERM)

    def kill_all(self) -> None:
        """Kill every execution and wait until it is gone. Nothing is reported, because the tool host has hung up."""
        self._on_ended = lambda marker, status: None
        for execution in self._executions.values():
            execution.kill_at = time.monotonic()
        while self._executions:
            self.reap()
            time.sleep(_SHUTDOWN_POLL_SECONDS)

    def reap(self) -> None:
        """Reap the children that have exited, kill those that should have, and report the executions that ended."""
        has_children = self._wait_children()
        now = time.monotonic()
        leaders = {execution.pid for execution in self._executions.values() if execution.status is None}
        orphans = _read_markers(_list_children() - leaders) if has_children else {}
        spared_markers = {marker for marker, execution in self._executions.items() if execution.kill_at > now}

        killed_any = False
        for pid, marker in orphans.items():
            if marker not in spared_markers and _kill(pid):
                killed_any = True

        for marker, execution in list(self._executions.items()):
            if execution.status is None and execution.kill_at <= now:
                _signal_group(execution.pid, signal.SIGKILL)
            has_spared_orphans = marker in spared_markers and marker in orphans.values()
            # An orphan may have lowered its marker, so any that was just killed could be this execution's.
            is_gone = execution.status is not None and not killed_any and not has_spared_orphans
            if is_gone or now > execution.kill_at + _KILL_TIMEOUT_SECONDS:
                del self._executions[marker]
                self._on_ended(marker, -signal.SIGKILL if execution.status is None else execution.status)

    def _wait_children(self) -> bool:
        """Collect the status of each child that has exited, and return whether any child is left."""
        executions_by_leader = {
            execution.pid: execution for execution in self._executions.values() if execution.status is None
        }
        try:
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                execution = executions_by_leader.get(exited.si_pid)
                if execution and execution.kill_at == _NEVER:
                    execution.kill_at = time.monotonic()
                    # Kill the group before reaping its leader, while the zombie keeps the id from being reused.
                    _signal_group(execution.pid, signal.SIGKILL)
                _, wait_status = os.waitpid(exited.si_pid, 0)
                if execution:
                    execution.status = os.waitstatus_to_exitcode(wait_status)
        except ChildProcessError:
            return False
        return True


def list_processes() -> dict[int, tuple[int, int]]:
    """Return the parent and the process group of every process, by pid."""
    processes = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            after_name = file.readall().rpartition(b")")[2]
            _state, parent, group, _rest = after_name.split(None, 3)
            processes[int(pid)] = int(parent), int(group)
    return processes


def _list_children() -> set[int]:
    own_pid = os.getpid()
    try:
        with open(f"/proc/self/task/{own_pid}/children", "rb", buffering=0) as file:
            return set(map(int, file.readall().split()))
    except FileNotFoundError:  # The kernel was built without CONFIG_PROC_CHILDREN.
        return {pid for pid, (parent, _) in list_processes().items() if parent == own_pid}


def _read_markers(pids: set[int]) -> dict[int, int]:
    """Return each process's marker, or 0 if it cannot be read."""
    markers = dict.fromkeys(pids, 0)
    for pid in pids:
        with contextlib.suppress(OSError):
            markers[pid] = tool_marker.read(pid)
    return markers


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        try:
            os.killpg(leader, number)
        except ProcessLookupError:  # The leader has not made its group yet.
            os.kill(leader, number)


def _kill(pid: int) -> bool:
    """Send SIGKILL, and return whether that was possible."""
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:  # An unconfined call can leave a process that belongs to root.
        return False
    return True
