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
from toolhost.launcher import messages
from toolhost.limits import process_tree, watchdog
from toolhost.limits.cgroup import ExecutionCgroup
from toolhost.limits.watchdog import Watchdog, WatchRequest

_GRACE_SECONDS = 0.5
"""From SIGTERM to SIGKILL: long enough for git to remove its lock files."""
_KILL_TIMEOUT_SECONDS = 5
"""After this, a process that survives SIGKILL, as on a hung network mount, no longer holds up its execution."""
_REAP_INTERVAL_SECONDS = 0.02
"""How often executions are checked while one of them is being killed."""
_MAX_REAPED_AT_ONCE = 256
"""A fork bomb can make zombies faster than they are reaped, and must not keep the launcher from killing it."""
_SHUTDOWN_POLL_SECONDS = 0.002
_NEVER = float("inf")


class _TrackedExecution:
    """The launcher's record of one execution."""

    def __init__(self, pid: int, cgroup: ExecutionCgroup | None) -> None:
        self.pid = pid
        """The leader: the process that the launcher forked, whose pid is also the id of its process group."""
        self.status: int | None = None
        """The leader's exit code, or minus its signal, once it has been reaped."""
        self.kill_at = _NEVER
        """The monotonic time from which the execution's processes get SIGKILL."""
        self.cgroup = cgroup
        self.watchdog: Watchdog | None = None
        self.is_over_limit = False
        """Whether the watchdog has had it killed."""

    def limit_behind_failure(self) -> str:
        """Return the limit that an execution which has ended by itself has met, or ""."""
        if self.cgroup and self.cgroup.ran_out_of_memory():
            return watchdog.MEMORY
        if self.cgroup and self.cgroup.refused_fork():
            return watchdog.PROCESSES
        if self.status and self.watchdog and self.watchdog.met_process_limit:
            return watchdog.PROCESSES
        return ""


class ExecutionTable:
    """The executions that have not been reported as ended. `report` sends the tool host a message."""

    def __init__(self, report: Callable[[str, int, object], None]) -> None:
        self._report = report
        self._has_zombies = False
        self._executions: dict[int, _TrackedExecution] = {}

    @property
    def must_reap(self) -> bool:
        """Whether `reap` must be called even without a SIGCHLD, as it must while an execution is being killed."""
        return self._has_zombies or any(execution.kill_at != _NEVER for execution in self._executions.values())

    def seconds_until_due(self) -> float | None:
        """Return how soon `reap` or `enforce_limits` must be called, or None if only an event can make that so."""
        if self.must_reap:
            return _REAP_INTERVAL_SECONDS
        checks = [execution.watchdog.next_check for execution in self._executions.values() if execution.watchdog]
        return max(0, min(checks) - time.monotonic()) if checks else None

    def add(self, marker: int, pid: int, cgroup: ExecutionCgroup | None) -> None:
        """Track an execution whose leader has just been forked."""
        self._executions[marker] = _TrackedExecution(pid, cgroup)

    def watch(self, marker: int, request: WatchRequest) -> None:
        """Hold an execution to its limits from now on."""
        execution = self._executions.get(marker)
        if execution and execution.watchdog:
            execution.watchdog.request = request
        elif execution:
            execution.watchdog = Watchdog(request, execution.cgroup)

    def enforce_limits(self) -> None:
        """Make the watchdogs' checks that are due, and kill each execution that is over a limit, with no grace."""
        now = time.monotonic()
        orphans = None
        for marker, execution in self._executions.items():
            if not execution.watchdog or execution.watchdog.next_check > now or execution.is_over_limit:
                continue
            if orphans is None:
                orphans = self._list_orphans()
            roots = [pid for pid, orphan_marker in orphans.items() if orphan_marker == marker]
            if execution.status is None:
                roots.append(execution.pid)
            if limit := execution.watchdog.check(roots):
                execution.is_over_limit = True
                execution.kill_at = now
                self.signal(marker, signal.SIGKILL)
                watchdog.kill_tree(roots)
                self._report(messages.LIMIT_MET, marker, limit)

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
        self._report = lambda kind, marker, value: None
        for execution in self._executions.values():
            execution.kill_at = time.monotonic()
        while self._executions:
            self.reap()
            time.sleep(_SHUTDOWN_POLL_SECONDS)

    def reap(self) -> None:
        """Reap the children that have exited, kill those that should have, and report the executions that ended."""
        has_children = self._wait_children()
        now = time.monotonic()
        orphans = self._list_orphans() if has_children else {}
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
                self._end(marker)

    def _end(self, marker: int) -> None:
        execution = self._executions.pop(marker)
        if not execution.is_over_limit and (limit := execution.limit_behind_failure()):
            self._report(messages.LIMIT_MET, marker, limit)
        self._report(messages.ENDED, marker, -signal.SIGKILL if execution.status is None else execution.status)
        if execution.cgroup:
            execution.cgroup.remove()

    def _list_orphans(self) -> dict[int, int]:
        """Return the marker of each child that is no execution's leader."""
        leaders = {execution.pid for execution in self._executions.values() if execution.status is None}
        return _read_markers(process_tree.own_children() - leaders)

    def _has_running_orphan(self, marker: int) -> bool:
        orphans = self._list_orphans()
        return any(orphans[pid] == marker and not process_tree.is_dying(pid) for pid in orphans)

    def _wait_children(self) -> bool:
        """Collect the status of each child that has exited, and return whether any child is left."""
        markers_by_leader = {
            execution.pid: marker for marker, execution in self._executions.items() if execution.status is None
        }
        self._has_zombies = False
        try:
            for _ in range(_MAX_REAPED_AT_ONCE):
                exited = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if not exited:
                    return True
                marker = markers_by_leader.get(exited.si_pid, 0)
                execution = self._executions.get(marker)
                if execution and execution.kill_at == _NEVER:
                    if exited.si_code == os.CLD_EXITED and self._has_running_orphan(marker):
                        self._report(messages.LEFTOVERS, marker, None)
                    execution.kill_at = time.monotonic()
                    # Kill the group before reaping its leader, while the zombie keeps the id from being reused.
                    _signal_group(execution.pid, signal.SIGKILL)
                _, wait_status = os.waitpid(exited.si_pid, 0)
                if execution:
                    execution.status = os.waitstatus_to_exitcode(wait_status)
        except ChildProcessError:
            return False
        self._has_zombies = True
        return True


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
