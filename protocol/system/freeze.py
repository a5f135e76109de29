"""Tells a frozen process from a slow one, by what /proc says of it while it fails to answer.

A watcher probes at every tick, and reports each probe that went unanswered. Ticks are counted, not seconds, so time in
which the watcher did not run either, as in a suspended laptop, is no evidence.
"""

import os

DEFAULT_SECONDS = 20
"""The default of `freeze_seconds`, for the processes that do not read ollie.conf."""
TICKS = 5
"""How many times a watcher probes in `freeze_seconds`."""
STOPPED = "stopped by a signal"
BLOCKED = "blocked"
SPINNING = "computing without a pause"

_SPIN_PERIODS = 3
"""A process may compute for this many times `freeze_seconds` without answering, as when it loads a huge journal."""
_WAITING_FOR_MACHINE = frozenset("RDt")
"""The states of a thread that waits for a processor, a disk or a debugger. A new process would be no quicker."""
_FUSE_WAITS = (b"request_wait_answer", b"fuse_", b"__fuse_")
_CLOCK_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class FreezeDetector:
    """Weighs the probes that one process has missed in a row."""

    def __init__(self, freeze_seconds: float) -> None:
        self._max_cpu_seconds = _SPIN_PERIODS * freeze_seconds
        self.reset()

    def reset(self) -> None:
        """Forget the missed probes, because the process has answered."""
        self._pid = 0
        self._still_ticks = 0
        self._first_cpu_seconds = 0.0
        self._last_cpu_seconds = 0.0

    def record_miss(self, pid: int) -> str:
        """Count a missed probe. Return STOPPED, BLOCKED or SPINNING if the process is frozen, and otherwise ""."""
        try:
            states = {_read_thread_state(f"{pid}/task/{thread}") for thread in os.listdir(f"/proc/{pid}/task")}
            _, cpu_seconds = _read_stat(str(pid))
        except OSError:  # It has just ended, or one of its threads has.
            return ""
        if pid != self._pid:
            self.reset()
            self._pid = pid
            self._first_cpu_seconds = cpu_seconds
            self._last_cpu_seconds = cpu_seconds

        # ZeroMQ's threads go on receiving for a blocked process, so a single clock tick is no sign of progress.
        has_computed = (cpu_seconds - self._last_cpu_seconds) * _CLOCK_TICKS_PER_SECOND > 1.5
        self._last_cpu_seconds = cpu_seconds
        if has_computed or states & _WAITING_FOR_MACHINE:
            self._still_ticks = 0
        else:
            self._still_ticks += 1

        if self._still_ticks >= TICKS:
            return STOPPED if "T" in states else BLOCKED
        if cpu_seconds - self._first_cpu_seconds > self._max_cpu_seconds:
            return SPINNING
        return ""


def is_stopped(pid: int) -> bool:
    """Return whether a process is stopped by a signal, such as SIGSTOP or a terminal's Ctrl-Z."""
    try:
        state, _ = _read_stat(str(pid))
    except OSError:
        return False
    return state == "T"


def send_signal(pid: int, number: int) -> None:
    """Signal a process, unless it has ended."""
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def _read_thread_state(task: str) -> str:
    """Return a thread's state. A wait for a FUSE mount, such as sshfs, counts as D, although the kernel says S."""
    state, _ = _read_stat(task)
    try:
        with open(f"/proc/{task}/wchan", "rb", buffering=0) as file:
            kernel_function = file.readall()
    except OSError:  # The kernel was built without its symbols.
        return state
    return "D" if kernel_function.startswith(_FUSE_WAITS) else state


def _read_stat(task: str) -> tuple[str, float]:
    """Return the state of a process or a thread, and the seconds of processor time that it has used."""
    with open(f"/proc/{task}/stat", "rb", buffering=0) as file:
        fields = file.readall().rpartition(b")")[2].split()  # The name may itself hold a parenthesis.
    if not fields:
        raise ProcessLookupError(task)
    user_ticks, system_ticks = fields[11:13]
    return fields[0].decode(), (int(user_ticks) + int(system_ticks)) / _CLOCK_TICKS_PER_SECOND
