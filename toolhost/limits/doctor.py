"""The findings of `ollie doctor` about tools' limits: their values, and what enforces them."""

import os
from collections.abc import Iterator

from protocol.config import tool_limits
from protocol.config.tool_limits import UNLIMITED, ToolLimits
from protocol.system import service
from toolhost.limits import delegation
from toolhost.limits.watchdog import MEMORY, PROCESSES, TMP

_WATCHDOG = "a watchdog, which looks about ten times a second"
_CGROUP = "the kernel, in a cgroup for each call"


def examine(configured: ToolLimits) -> Iterator[tuple[str, str, str]]:
    """Yield a finding for each limit. They describe the running service, or else one that was started from here."""
    pid = service.lock_holder(service.SUPERVISOR) or os.getpid()
    try:
        limits = configured.over(tool_limits.defaults(pid))
    except OSError:  # The service has just stopped.
        limits = configured.over(tool_limits.defaults())

    if delegation.is_in_use(pid):
        means = {MEMORY: _CGROUP, PROCESSES: _CGROUP, TMP: _WATCHDOG}
    else:
        remedy = "; under its systemd unit, Ollie has the kernel do it"
        means = {MEMORY: _WATCHDOG + remedy, PROCESSES: _WATCHDOG, TMP: _WATCHDOG}

    for name in tool_limits.NAMES:
        if getattr(limits, name) == UNLIMITED:
            yield "ok", f"{name} limit", "none, as sandbox.yaml says"
        else:
            source = "set in sandbox.yaml" if getattr(configured, name) else "the default here"
            yield "ok", f"{name} limit", f"{limits.format(name)} for each call ({source}), held by {means[name]}"
