"""The table of roles, which are the kinds of actor. No other module of the supervisor names a role."""

from typing import NamedTuple

from protocol.messages import Request
from protocol.messages.remote import Disconnect


class Role(NamedTuple):
    """How the supervisor and the fork server treat one kind of actor."""

    module: str
    """The module whose `async def main(bus)` is the actor."""
    permanent: bool = False
    """Whether it runs from the start of the service. Other actors start at their first message."""
    preload: bool = True
    """Whether the fork server imports the module. That pays only for a role that most users run."""
    warm_up: tuple[str, ...] = ()
    """Modules whose `warm_up()` the fork server calls, once it has imported all the preloaded roles."""
    carries_work: bool = False
    """Whether a running actor may have unfinished work, for which a service that has lost its sockets stays up."""
    outlasts_shortages: bool = False
    """Whether its requests wait for as long as their receiver cannot be forked. Others fail, since a person waits."""
    shutdown_request: Request[None] | None = None
    """What a running actor is asked before the service stops. Most need nothing: they can be killed at any moment."""


# The fork server imports the modules in this order.
ROLES = {
    "gateway": Role("gateway9p.server.actor", permanent=True),
    "catalog": Role("actors.catalog", permanent=True),
    "toolhost": Role("toolhost.actor", permanent=True),
    "session": Role("actors.session.actor", carries_work=True),
    "agent": Role("actors.agent.actor", carries_work=True, outlasts_shortages=True, warm_up=("actors.backends",)),
    "models": Role("actors.models"),
    # Without the request, a remote tool host would take its link's death for a cut connection, and run on.
    "link": Role("toolhost.remote.actor", preload=False, shutdown_request=Disconnect()),
    "embedded": Role("actors.embedded.actor", preload=False),
    "embedding": Role("actors.skills.actor", preload=False),
}


def role_name(address: str) -> str:
    """Return the first segment of an address, such as `agent` for `agent/SESSION/AGENT`."""
    return address.partition("/")[0]


def role_of(address: str) -> Role:
    """Return the role of the actor at an address."""
    return ROLES[role_name(address)]
