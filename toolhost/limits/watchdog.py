"""The watchdog, which measures running calls at intervals and kills one that is over a limit.

The tool host hands it a call only once that has run for a moment, so short calls and an idle service cost nothing.
"""

import contextlib
import os
import signal
import time
from typing import NamedTuple

from toolhost.limits import process_tree
from toolhost.limits.cgroup import ExecutionCgroup
from toolhost.limits.process_tree import ProcessUsage
from toolhost.limits.tmp_usage import TmpMeter

# The limits, by their names in sandbox.yaml.
MEMORY = "memory"
PROCESSES = "processes"
TMP = "tmp"

_INTERVAL_SECONDS = 0.1
_MAX_INTERVAL_SECONDS = 1
_QUIET_SECONDS = 10
"""A call whose use has not changed for this long, such as an idle server, is checked at the longest interval."""
_MAX_CPU_SHARE = 0.05
"""Checks that would take more of a processor than this are spaced further apart."""
_MAX_RUNNABLE = 32 * (os.cpu_count() or 1)
"""A call with more runnable processes gets the lowest priority, or a fork bomb would starve the watchdog itself."""
_LOWEST_PRIORITY = 19


class WatchRequest(NamedTuple):
    """One call's limits, and what is needed to tell which temporary files are its own."""

    memory: int
    processes: int
    tmp: int
    tmp_directory: str
    started_ns: int
    """On the clock that stamps files."""
    shares_tmp: bool = False
    """Whether another call has run in the same TMPDIR meanwhile."""


class Watchdog:
    """Watches one execution."""

    def __init__(self, request: WatchRequest, cgroup: ExecutionCgroup | None) -> None:
        self.request = request
        self.next_check = 0.0
        """The monotonic time at which `check` is due."""
        self.met_process_limit = False
        """Whether a check has found too many processes. The call is killed only when a second one does."""
        self._cgroup = cgroup
        self._tmp_meter = TmpMeter(request.tmp_directory, request.started_ns, request.tmp)
        self._last_usage = (0, 0)
        self._last_change = time.monotonic()

    def check(self, roots: list[int]) -> str:
        """Measure these processes and their descendants. Return the limit for which they must be killed, or ""."""
        cpu_before = time.process_time()
        exceeded = self._find_exceeded(roots)

        now = time.monotonic()
        interval = max(_INTERVAL_SECONDS, (time.process_time() - cpu_before) / _MAX_CPU_SHARE)
        if now > self._last_change + _QUIET_SECONDS:
            interval = _MAX_INTERVAL_SECONDS
        self.next_check = now + min(interval, _MAX_INTERVAL_SECONDS)
        return exceeded

    def _find_exceeded(self, roots: list[int]) -> str:
        limits = self.request
        processes = []
        threads = 0
        runnable = 0
        for process in process_tree.walk(roots):
            processes.append(process)
            threads += process.threads
            runnable += process.is_runnable
            if runnable > _MAX_RUNNABLE:
                _lower_priority(process.pid)
            if threads > 2 * limits.processes:
                return PROCESSES

        # A short burst is forgiven once, and a program whose fork was refused gets a moment to say so.
        if threads > limits.processes or (self._cgroup and self._cgroup.refused_fork()):
            if self.met_process_limit:
                return PROCESSES
            self.met_process_limit = True

        # Pages change hands while they are counted, as processes fork and exit, so only a second count convicts.
        if self._is_over_memory(processes) and self._is_over_memory(list(process_tree.walk(roots))):
            return MEMORY
        if self._is_over_tmp([process.pid for process in processes]):
            return TMP

        usage = (threads, sum(process.memory for process in processes))
        if usage != self._last_usage:
            self._last_usage = usage
            self._last_change = time.monotonic()
        return ""

    def _is_over_memory(self, processes: list[ProcessUsage]) -> bool:
        limit = self.request.memory
        if sum(process.memory for process in processes) <= limit:  # This is cheap, and never too low.
            return False
        return sum(map(process_tree.proportional_memory, processes)) > limit

    def _is_over_tmp(self, pids: list[int]) -> bool:
        limit = self.request.tmp
        if self._tmp_meter.measure(pids) <= limit:
            return False
        # A file does not say who wrote it, but a call that has written less than its limit is not to blame.
        return not self.request.shares_tmp or sum(map(process_tree.bytes_written, pids)) > limit


def kill_tree(roots: list[int]) -> None:
    """Kill these processes and their descendants, each as soon as it is found, since they may be forking."""
    for process in process_tree.walk(roots):
        with contextlib.suppress(OSError):
            os.kill(process.pid, signal.SIGKILL)


def _lower_priority(pid: int) -> None:
    with contextlib.suppress(OSError):
        if os.getpriority(os.PRIO_PROCESS, pid) < _LOWEST_PRIORITY:
            group = os.getpgid(pid)
            if group != os.getpgrp():  # A fork that has not left the launcher's group yet.
                os.setpriority(os.PRIO_PGRP, group, _LOWEST_PRIORITY)
