"""Runs. A run is one prompt or goal with all that follows from it, and holds the limits that were asked for with it.

Every prompt that belongs to a run carries a copy of it: those of its sub-agents, its workflow and its background
processes. So a run needs no owner, outlasts any crash, and ends when its prompts do.
"""

import math
import time
from typing import Annotated

import msgspec

from protocol.errors import OllieError
from protocol.text import pluralize

_MAX_LIMIT = 10**9
_CLOCK_CHECK_SECONDS = 60

_Count = Annotated[int, msgspec.Meta(gt=0, le=_MAX_LIMIT)]
_Amount = Annotated[float, msgspec.Meta(gt=0, le=_MAX_LIMIT)]


class RunLimitError(OllieError):
    """A run has reached one of its limits."""


class RunOptions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The option `run` of a prompt or of a workflow, as a client writes it."""

    max_steps: _Count | None = None
    max_cost: _Amount | None = None
    """In dollars."""
    time_limit: _Amount | None = None
    """In seconds."""
    wait: bool = False
    """Background processes count as unfinished work."""
    notify: bool = False
    """Tell the owner's desktop when the job ends or needs them."""


class Run(RunOptions, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """A run that has started. It is stored."""

    id: str
    started: float
    is_shared: bool = False
    """Several top-level agents may work on it, so their session adds up what they use."""

    @classmethod
    def start(cls, id: str, options: RunOptions, is_shared: bool = False) -> "Run":
        """Return a run whose time counts from now."""
        return cls(id=id, started=time.time(), is_shared=is_shared, **msgspec.structs.asdict(options))

    @property
    def seconds_left(self) -> float:
        """The time until its limit, which is infinite if it has none."""
        return self.started + (self.time_limit or math.inf) - time.time()

    @property
    def is_overdue(self) -> bool:
        """Whether its time limit has passed."""
        return self.seconds_left <= 0

    @property
    def seconds_to_sleep(self) -> float:
        """How long to sleep before asking `is_overdue` again. Timers stand still while the machine is suspended."""
        return min(max(self.seconds_left, 0), _CLOCK_CHECK_SECONDS)

    def check_limits(self, steps: int, cost: float) -> None:
        """Raise RunLimitError if a run that has used this much may ask the model no more."""
        if self.is_overdue:
            raise self.overdue_error()
        if self.max_steps and steps >= self.max_steps:
            raise RunLimitError(f"the job reached its limit of {pluralize(self.max_steps, 'step')} (--max-steps)")
        if self.max_cost and cost >= self.max_cost:
            raise RunLimitError(f"the job reached its cost limit of ${self.max_cost:g} (--max-cost), at ${cost:.4f}")

    def overdue_error(self) -> RunLimitError:
        """Return the error for work that the time limit has ended."""
        return RunLimitError(f"the job reached its time limit of {format_seconds(self.time_limit or 0)} (--time-limit)")


def format_seconds(seconds: float) -> str:
    """Return a length of time in minutes if it is a whole number of them, and else in seconds."""
    return f"{seconds:g} s" if seconds % 60 else f"{seconds / 60:g} min"
