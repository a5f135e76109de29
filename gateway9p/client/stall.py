"""What a client does when a reply is slow to come.

An idle service probes nothing, so the client asks it to look for frozen processes. The service then replaces them
itself, and the client sees a lost connection. The client gives up only if no process is left to do that.
"""

import os

from protocol.system import freeze, heartbeat, service, tool_socket

_SUSPENDED_SECONDS = 30
"""How long a client waits for a service that is suspended as a whole, in case somebody continues it."""
SUSPENDED_ADVICE = "it was stopped by a signal, so continue its processes with `kill -CONT`, or run `ollie restart`"


class StallWatch:
    """Watches the service during one wait for a reply."""

    def __init__(self, socket_path: str) -> None:
        self._runtime_dir = ""
        """Empty for a tool, which cannot see the service's processes. They are watched while its call runs."""
        self._suspended_seconds = 0.0
        if socket_path != tool_socket.ADDRESS:
            self._runtime_dir = os.path.dirname(os.path.realpath(socket_path))
            heartbeat.request_check(self._runtime_dir)

    def should_give_up(self, seconds: float) -> bool:
        """Count some more seconds of waiting, and return whether the service has been suspended for too long."""
        self._suspended_seconds = self._suspended_seconds + seconds if is_suspended(self._runtime_dir) else 0
        return self._suspended_seconds > _SUSPENDED_SECONDS

    def advise(self) -> str:
        """Return what is known of why the service does not answer, and what to do."""
        if is_suspended(self._runtime_dir):
            return SUSPENDED_ADVICE
        return "it is overloaded, or frozen and about to be replaced, so try again shortly, or run `ollie restart`"


def is_suspended(runtime_dir: str) -> bool:
    """Return whether a service's supervisor is stopped, and supervisord cannot replace it."""
    if not runtime_dir:
        return False
    supervisor = service.lock_holder(service.SUPERVISOR, runtime_dir)
    if not supervisor or not freeze.is_stopped(supervisor):
        return False
    supervisord = service.lock_holder(service.SUPERVISORD, runtime_dir)
    return not supervisord or freeze.is_stopped(supervisord)
