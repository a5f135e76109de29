"""The session or agent that `o` works on."""

import os

from gateway9p.client.help_file import AGENT, SESSION
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef
from protocol.errors import ConfigError, NotFound
from protocol.text import truncate_line


def shape(place: AgentRef) -> str:
    """Its directory as `help` spells it."""
    return AGENT if place.agent else SESSION if place.session else ""


def from_environment() -> str:
    session = os.environ.get("OLLIE_SESSION_ID", "")
    return session and f"{session}/{os.environ.get('OLLIE_UNAME', '')}"


def find(tree: NinePClient, written: str) -> AgentRef:
    """What the command line names, or else the environment."""
    session, _, agent = (written or from_environment()).removesuffix("/").partition("/")
    if not (session or written):
        return AgentRef()
    try:
        if {session, agent} & {".", ".."} or not session or "/" in agent:
            raise NotFound
        place = AgentRef(AgentRef(session).value(tree, "id"))
        return AgentRef(place.session, AgentRef(place.session, agent).value(tree, "id")) if agent else place
    except NotFound:
        if not written:
            raise NotFound("OLLIE_SESSION_ID and OLLIE_UNAME name nothing that exists; unset them") from None
        raise NotFound(
            f"there is no {truncate_line(written)}; "
            "`ollie sessions` lists the sessions, and `o SESSION ls agent` their agents"
        ) from None


def named(tree: NinePClient, written: str) -> AgentRef:
    """What the command line names, whatever the environment says."""
    return find(tree, written) if written else AgentRef()


def agent(tree: NinePClient, written: str) -> AgentRef:
    """The agent that is named, or else the only one that can be meant."""
    place = find(tree, written)
    if not place.session:
        from gateway9p.client.conversation import Conversation  # With json, which a named place does without.

        if not (found := [AgentRef(session.id) for session in Conversation().stored_here(tree)]):
            raise ConfigError("this directory has no conversation; `o open` starts one, or write o SESSION/AGENT")
        place = _only(tree, found, "this directory has several conversations")
    if not place.agent:
        if not (found := [member.at for member in place.agents(tree)]):
            name = place.name(tree)
            raise ConfigError(f"the session {name} has no agent; `o {name} open` makes one")
        place = _only(tree, found, "the session has several agents")
    return place


def _only(tree: NinePClient, found: list[AgentRef], trouble: str) -> AgentRef:
    if found[1:]:
        names = [place.name(tree) for place in found[:8]] + ["…"] * bool(found[8:])
        raise ConfigError(f"{trouble} ({', '.join(names)}); name one before the verb, as in `o {names[0]} VERB`")
    return found[0]


def around(tree: NinePClient, place: AgentRef) -> list[AgentRef]:
    """Where a file or a ctl verb is looked for, nearest first. A session's only agent counts as a part of it."""
    if not place.session:
        return [place]
    near = [place.whole] if place.agent else [member.at for member in place.agents(tree)]
    return [place, *near * (len(near) == 1), AgentRef()]
