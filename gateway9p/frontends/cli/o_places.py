"""Resolution of the place that `o` works on, and of file names relative to it.

A place is the optional SESSION or SESSION/AGENT before the verb. Each part is a name or an id.
"""

import os

from gateway9p.client import help_file
from gateway9p.client.help_file import AGENT_DIR, SESSION_DIR
from gateway9p.client.ninep import NinePClient, expand_path
from gateway9p.client.refs import AgentRef
from protocol.errors import ConfigError, NotFound
from protocol.text import truncate_line

_MAX_NAMES_IN_ERROR = 8


def from_environment() -> str:
    """Return the place that $OLLIE_SESSION_ID and $OLLIE_UNAME name, or an empty string."""
    session = os.environ.get("OLLIE_SESSION_ID", "")
    if not session:
        return ""
    return f"{session}/{os.environ.get('OLLIE_UNAME', '')}"


def resolve(tree: NinePClient, place: str) -> AgentRef:
    """Resolve a place. If it is empty, use the environment's, or else the root of the tree."""
    session, _, agent = (place or from_environment()).removesuffix("/").partition("/")
    if not (session or place):
        return AgentRef()
    try:
        return _look_up_ids(tree, session, agent)
    except NotFound:
        if not place:
            raise NotFound("OLLIE_SESSION_ID and OLLIE_UNAME name nothing that exists; unset them") from None
        raise NotFound(
            f"there is no {truncate_line(place)}; "
            "`ollie sessions` lists the sessions, and `o SESSION ls agent` their agents"
        ) from None


def _look_up_ids(tree: NinePClient, session: str, agent: str) -> AgentRef:
    if {session, agent} & {".", ".."} or not session or "/" in agent:
        raise NotFound  # These are not names, and as paths they would lead to some other directory.
    session_id = AgentRef(session).read_value(tree, "id")
    agent_id = AgentRef(session_id, agent).read_value(tree, "id") if agent else ""
    return AgentRef(session_id, agent_id)


def resolve_explicit(tree: NinePClient, place: str) -> AgentRef:
    """Resolve a place, ignoring the environment. An empty place is the root of the tree."""
    return resolve(tree, place) if place else AgentRef()


def resolve_agent(tree: NinePClient, place: str) -> AgentRef:
    """Resolve a place to an agent. A missing session or agent is filled in if there is only one candidate."""
    ref = resolve(tree, place)
    if not ref.session:
        from gateway9p.client.conversation import Conversation  # It imports json, which a named place does not need.

        sessions = [AgentRef(session.id) for session in Conversation().list_sessions_here(tree)]
        if not sessions:
            raise ConfigError("this directory has no conversation; `o open` starts one, or write o SESSION/AGENT")
        ref = _require_single(tree, sessions, "this directory has several conversations")
    if not ref.agent:
        agents = [agent.ref for agent in ref.list_top_agents(tree)]
        if not agents:
            name = ref.read_name(tree)
            raise ConfigError(f"the session {name} has no agent; `o {name} open` makes one")
        ref = _require_single(tree, agents, "the session has several agents")
    return ref


def _require_single(tree: NinePClient, candidates: list[AgentRef], problem: str) -> AgentRef:
    if len(candidates) == 1:
        return candidates[0]
    names = [ref.read_name(tree) for ref in candidates[:_MAX_NAMES_IN_ERROR]]
    if len(candidates) > _MAX_NAMES_IN_ERROR:
        names.append("…")
    raise ConfigError(f"{problem} ({', '.join(names)}); name one before the verb, as in `o {names[0]} VERB`")


def search_path(tree: NinePClient, ref: AgentRef) -> list[AgentRef]:
    """Return the directories in which to look for a file or a ctl verb, nearest first.

    If a session has only one agent, that agent counts as a part of it.
    """
    root = AgentRef()
    if not ref.session:
        return [ref]
    if ref.agent:
        return [ref, ref.session_ref, root]
    agents = ref.list_top_agents(tree)
    if len(agents) == 1:
        return [ref, agents[0].ref, root]
    return [ref, root]


def locate_file(tree: NinePClient, place: str, file: str) -> str:
    """Return the full path of a file, from the first directory of the place's search path that has it."""
    file = expand_path(file)
    if file.startswith("/"):
        return file
    ref = resolve(tree, place)
    name = file.partition("/")[0]
    for directory in search_path(tree, ref):
        existing = [entry.name for entry in tree.entries(directory.path)]
        if name in ("", ".", "..") or name in existing:
            return directory.path + file

    # If the file exists further down the tree, say what kind of place it needs.
    if not ref.agent:
        known = help_file.parse(tree.read("help"))
        if AGENT_DIR + name in known or f"{AGENT_DIR}{name}/" in known:
            raise ConfigError(
                f"{name} belongs to an agent; name one before the verb, as in `o SESSION/AGENT VERB {file}`"
            )
        if not ref.session and SESSION_DIR + name in known:
            raise ConfigError(f"{name} belongs to a session; name one before the verb, as in `o SESSION VERB {file}`")
    raise NotFound(f"there is no file {truncate_line(name, 60)!r} here; `ls` lists them")


def help_directory(ref: AgentRef) -> str:
    """Return the directory of a session, an agent or the root, as the `help` file spells it."""
    if ref.agent:
        return AGENT_DIR
    return SESSION_DIR if ref.session else ""
