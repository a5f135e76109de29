"""Which of an agent's backends are down, when each is to be asked again, and which one stands in meanwhile."""

import math
import random
import time
from dataclasses import dataclass

from actors.backends import errors, known_servers
from actors.backends.types import ErrorKind, ModelError, Outage
from protocol.config.backends import Backend
from protocol.errors import OllieError

MAX_BACKOFF_SECONDS = 60.0
_MAX_JITTER_SECONDS = 5.0


@dataclass(slots=True, kw_only=True)
class DownBackend:
    """A backend whose last request failed. Times are Unix times."""

    error: OllieError
    since: float
    retry_at: float
    is_told: bool = False
    """The server itself named the time to come back."""


class OutageTracker:
    """An agent's knowledge of its backends' outages. It is in memory only: the journal has the wait that follows."""

    def __init__(self) -> None:
        self.down: dict[str, DownBackend] = {}
        self.primary = Backend()
        """The backend that the turn is meant to use."""
        self.fallback = ""
        """The name of the backend that stands in for it, if any."""
        self.announced = ""
        """The value of `fallback` that the owner was last told of."""

    @property
    def is_primary_due(self) -> bool:
        """Whether a fallback stands in, and it is time to try the primary again."""
        return bool(self.fallback) and self.is_due(self.primary.name)

    def is_due(self, name: str) -> bool:
        """Return whether a backend may be asked now."""
        return name not in self.down or self.down[name].retry_at <= time.time()

    def is_in_outage(self, backend: Backend, error: ModelError) -> bool:
        """Return whether an error starts an outage or continues one. A server that is down may answer any 5xx."""
        is_server_error = error.kind is ErrorKind.TRANSIENT and error.status >= 500
        return is_outage(error, backend) or (is_server_error and backend.name in self.down)

    def set_primary(self, primary: Backend) -> None:
        """Note which backend the turn is meant to use. A fallback stands in only for one that names it."""
        if primary.name != self.primary.name or self.fallback not in primary.fallbacks:
            self.fallback = ""
        self.primary = primary

    def record_outage(self, name: str, error: ModelError) -> None:
        """Note that a backend is down, and set the time of its next attempt."""
        now = time.time()
        since = self.down[name].since if name in self.down else now
        told_delay = error.retry_after if error.retry_after is not None else error.reset_after
        delay = outage_delay(now - since, told_delay or 0)
        self.down[name] = DownBackend(error=error, since=since, retry_at=now + delay, is_told=bool(told_delay))

    def record_unusable(self, name: str, error: OllieError) -> None:
        """Note that a fallback failed in a way that waiting cannot fix. It is left out until the next turn."""
        self.down[name] = DownBackend(error=error, since=time.time(), retry_at=math.inf)

    def record_answer(self) -> bool:
        """Note that the backend in use has answered. Return whether the owner still thinks that another is in use."""
        self.down.pop(self.fallback or self.primary.name, None)
        is_news = self.announced != self.fallback
        self.announced = self.fallback
        return is_news

    def start_turn(self) -> None:
        """Give every backend a new chance, except those that asked to be left alone until a later time."""
        self.down = {name: down for name, down in self.down.items() if down.is_told and not self.is_due(name)}
        self.fallback = ""

    def reset(self) -> None:
        """Forget every failure, because the owner has changed something."""
        self.down = {}
        self.fallback = ""


def is_outage(error: BaseException, backend: Backend) -> bool:
    """Return whether an error is a rate limit, an overload, or the loss of a server that has answered before."""
    if not isinstance(error, ModelError) or not backend.url:
        return False
    return error.outage is Outage.BUSY or (
        error.outage is Outage.UNREACHABLE and known_servers.has_answered(backend.url)
    )


def outage_delay(elapsed: float, told_delay: float) -> float:
    """Return the seconds until the next attempt, in an outage that has lasted `elapsed` seconds.

    The back-off follows from the time and not from a count, so it goes on after a restart. It also holds when the
    server names a shorter delay, or `Retry-After: 0` would be a busy loop. The jitter keeps agents apart.
    """
    backoff = min(errors.FIRST_SECONDS + max(elapsed, 0) / 2, MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
    jitter = random.uniform(0, min(told_delay / 10, _MAX_JITTER_SECONDS))
    return max(backoff, told_delay + jitter)
