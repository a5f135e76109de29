"""Dealings with a session's tool host that depend on whether it is remote."""

import asyncio
import contextlib

from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import Request, host_address
from protocol.messages.remote import SSH_VARIABLES, Connect
from protocol.messages.toolhost import ResolveCwd
from protocol.system import paths


async def reach(bus: Bus, remote: str, environment: dict[str, str]) -> str:
    """The host's address, once it answers."""
    if remote:
        await bus.ask(host_address(remote), Connect({n: environment[n] for n in SSH_VARIABLES if n in environment}))
    return host_address(remote)


async def with_real_cwd(
    bus: Bus, remote: str, environment: dict[str, str], wanted: dict[str, str], start: str
) -> dict[str, str]:
    """Settings, with their `cwd` as the machine that it is on resolves it."""
    if "cwd" not in wanted:
        return wanted
    if not remote:
        return wanted | {"cwd": paths.resolve_cwd(wanted["cwd"], start)}
    return wanted | {"cwd": await bus.ask(await reach(bus, remote, environment), ResolveCwd(wanted["cwd"], start))}


async def notify(bus: Bus, remote: str, request: Request[None]) -> None:
    """Have the host clear something away. One that is far off and slow to answer is not waited for."""

    async def deliver() -> None:
        with contextlib.suppress(OllieError):
            await bus.ask(host_address(remote), request)

    await asyncio.wait([bus.spawn(deliver())], timeout=3 if remote else None)
