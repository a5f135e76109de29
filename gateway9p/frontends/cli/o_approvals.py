"""`o bypass`, `o approve` and `o deny`: listing and answering the requests to leave the sandbox."""

from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef, BypassRow, list_awake_sessions
from protocol.errors import NotFound, OllieError
from protocol.text import strip_controls

_ID_LENGTH = 8
_PAST_TENSE = {"approve": "approved", "deny": "denied"}


def describe_pending(tree: NinePClient, scope: AgentRef) -> dict[str, str]:
    """Describe each waiting request, by id. The scope is the root, a session, or an agent with its sub-agents."""
    session_ids = [scope.session] if scope.session else list_awake_sessions(tree)
    descriptions = {}
    for session in map(AgentRef, session_ids):
        try:
            requests = session.list_bypasses(tree)
            if not requests:
                continue
            agent_names = list_agent_names(tree, session, scope.agent)
            session_name = session.read_name(tree)
        except NotFound:
            continue  # The session has just been removed.
        for request in requests:
            if request.agent in agent_names:
                descriptions[request.id] = _describe(request, f"{session_name}/{agent_names[request.agent]}")
    return descriptions


def list_agent_names(tree: NinePClient, session: AgentRef, top_agent_id: str) -> dict[str, str]:
    """Return the names of an agent and its descendants by id, or those of all agents if `top_agent_id` is empty."""
    names: dict[str, str] = {}
    for row in session.list_all_agents(tree):  # A parent is listed before its children.
        if top_agent_id in ("", row.ref.agent) or row.parent in names:
            names[row.ref.agent] = row.name
    return names


def _describe(request: BypassRow, requester: str) -> str:
    command = "".join(f"\n    {line}" for line in request.command.split("\n"))
    return strip_controls(f"{request.id}  {requester}  in {request.cwd}{command}")


def answer(verb: str, tree: NinePClient, scope: AgentRef, words: list[str]) -> None:
    """Approve or deny a request, and print it. `words` are an id, optional if only one waits, and then a reason."""
    pending = describe_pending(tree, scope)
    # The first word after `deny` may also be the start of the reason.
    if words and (verb == "approve" or looks_like_id(words[0])):
        request_id, *words = words
        if request_id not in pending:
            raise OllieError(f"no request {request_id[:40]!r} waits; `o bypass` lists those that do")
    elif len(pending) > 1:
        raise OllieError(f"several requests wait; write `o {verb} ID`\n" + "\n".join(pending.values()))
    elif pending:
        (request_id,) = pending
    else:
        raise OllieError("no request waits")

    reason_words = " ".join(words).split()  # A line break in the reason would start another command.
    tree.write("bypass/resolve", " ".join([verb, request_id, *reason_words]) + "\n")
    print(_PAST_TENSE[verb], pending[request_id])


def looks_like_id(word: str) -> bool:
    """Return whether a word has the form of a block's id."""
    return len(word) == _ID_LENGTH and all(char in "0123456789abcdef" for char in word)
