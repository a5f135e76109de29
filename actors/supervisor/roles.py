"""The kinds of actor. Each is a module with `async def main(bus)`."""

from typing import NamedTuple


class Role(NamedTuple):
    module: str
    permanent: bool = False
    """Runs from the start. The others start at their first message."""
    common: bool = True
    """Worth importing ahead of time, in the fork server."""


ROLES = {
    "gateway": Role("gateway9p.server.actor", permanent=True),
    "catalog": Role("actors.catalog", permanent=True),
    "toolhost": Role("toolhost.actor", permanent=True),
    "session": Role("actors.session.actor"),
    "agent": Role("actors.agent.actor"),
    "models": Role("actors.models"),
    "link": Role("toolhost.remote.actor", common=False),
    "embedded": Role("actors.embedded.actor", common=False),
    "embedding": Role("actors.skills.actor", common=False),
}


def role_of(address: str) -> str:
    return address.partition("/")[0]
