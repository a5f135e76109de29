"""What a client does when a reply is slow to come.

An idle service probes nothing, so the client asks it to look for frozen processes. The service then replaces them
itself, and the client sees a lost connection. The client gives up only if no process is left to do that.
"""

import os

from protocol.errors import OllieError
from protocol.system import freeze, heartbeat, service, tool_socket

_SUSPENDED_SECONDS = 30
"""How long a client waits for a service that is suspended as a whole, in case somebody continues it."""
_SUSPENDED_REMEDY = "continue its processes with `kill -CONT`, or run `ollie restart`, which loses no work"


class StallWatch:
    """Watches the service during one wait for a reply."""

    def __init__(self, socket_path: str) -> None:
        self._runtime_dir = ""
        """Empty for a tool, which cannot see the service's processes. They are watched while its call runs."""
        self._suspended_seconds = 0.0
        if socket_path != tool_socket.ADDRESS:
            self._runtime_dir = os.path.dirname(os.path.realpath(socket_path))
            heartbeat.request_check(self._runtime_dir)

    def check(self, seconds: float) -> None:
        """Count some more seconds of waiting. Raise OllieError if the service has been suspended for too long."""
        self._suspended_seconds = self._suspended_seconds + seconds if self._is_suspended() else 0
        if self._suspended_seconds > _SUSPENDED_SECONDS:
            raise OllieError(f"the service has not answered for {_SUSPENDED_SECONDS} s; {self.advise()}")

    def advise(self) -> str:
        """Return what is known of why the service does not answer, and what to do."""
        if self._is_suspended():
            return f"it was stopped by a signal, so {_SUSPENDED_REMEDY}"
        return "it is overloaded, or frozen and about to be replaced, so try again shortly, or run `ollie restart`"

    def _is_suspended(self) -> bool:
        """Return whether the supervisor is stopped, and supervisord cannot replace it."""
        if not self._runtime_dir:
            return False
        supervisor = service.lock_holder(service.SUPERVISOR, self._runtime_dir)
        if not supervisor or not freeze.is_stopped(supervisor):
            return False
        supervisord = service.lock_holder(service.SUPERVISORD, self._runtime_dir)
        return not supervisord or freeze.is_stopped(supervisord)
