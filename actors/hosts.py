"""Requests to a session's tool host that differ with whether it is local or remote.

In each, `remote` is the session's SSH destination, and is empty for a local session.
"""

import asyncio
import logging

from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import Request, host_address
from protocol.messages.remote import SSH_VARIABLES, Connect
from protocol.messages.toolhost import ResolveCwd
from protocol.system import paths

log = logging.getLogger(__name__)

_REMOTE_NOTIFY_TIMEOUT = 3


async def connect(bus: Bus, remote: str, environment: dict[str, str]) -> str:
    """Return the tool host's address. For a remote one, first wait until its link is connected."""
    address = host_address(remote)
    if remote:
        ssh_variables = {name: environment[name] for name in SSH_VARIABLES if name in environment}
        await bus.ask(address, Connect(ssh_variables))
    return address


async def resolve_cwd_setting(
    bus: Bus, remote: str, environment: dict[str, str], settings: dict[str, str], base: str
) -> dict[str, str]:
    """Return the settings with their `cwd`, if they have one, resolved against `base` on the tool host's machine."""
    if "cwd" not in settings:
        return settings
    if remote:
        address = await connect(bus, remote, environment)
        cwd = await bus.ask(address, ResolveCwd(settings["cwd"], base))
    else:
        cwd = paths.resolve_cwd(settings["cwd"], base)
    return settings | {"cwd": cwd}


async def notify(bus: Bus, remote: str, request: Request[None]) -> None:
    """Ask the tool host to clean something up, and only log a failure. A remote host is waited for briefly."""

    async def deliver() -> None:
        address = host_address(remote)
        try:
            await bus.ask(address, request)
        except OllieError as error:
            log.warning("%s to %s failed: %s", type(request).__name__, address, error)

    await asyncio.wait([bus.spawn(deliver())], timeout=_REMOTE_NOTIFY_TIMEOUT if remote else None)
