"""The restart budget: how soon to restart an actor that died, and when to give up on it."""

from collections import deque

MAX_FAILED_STARTS = 10
"""Processes in a row that may die without making progress."""
MAX_CRASHES = 5
CRASH_WINDOW_SECONDS = 60.0

_BACKOFF_WINDOW_SECONDS = 10
_IMMEDIATE_RESTARTS = 2
_FIRST_DELAY = 0.025
_MAX_DELAY = 1


class RestartBudget:
    """Counts the deaths of one actor.

    Only crashes and failed starts use the budget up. An actor that is killed from outside, and works in between, is
    restarted however often that happens.
    """

    def __init__(self) -> None:
        self._death_times: deque[float] = deque(maxlen=16)
        self._crash_times: deque[float] = deque(maxlen=MAX_CRASHES)
        self._failed_starts = 0

    def record_death(self, now: float, crashed: bool, made_progress: bool) -> float | None:
        """Count a death. Return the seconds to wait before the restart, or None to give up."""
        self._death_times.append(now)
        self._failed_starts = 0 if made_progress else self._failed_starts + 1
        if crashed:
            self._crash_times.append(now)

        recent_crashes = sum(now - time < CRASH_WINDOW_SECONDS for time in self._crash_times)
        if self._failed_starts >= MAX_FAILED_STARTS or recent_crashes >= MAX_CRASHES:
            return None

        recent_deaths = sum(now - time < _BACKOFF_WINDOW_SECONDS for time in self._death_times)
        if recent_deaths <= _IMMEDIATE_RESTARTS:
            return 0
        doublings = recent_deaths - _IMMEDIATE_RESTARTS - 1
        return min(_FIRST_DELAY * (1 << doublings), _MAX_DELAY)
