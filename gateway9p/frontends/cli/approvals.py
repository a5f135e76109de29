"""Lists and answers the requests to leave the sandbox."""

from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef, BypassRow, awake
from protocol.errors import NotFound, OllieError
from protocol.text import strip_controls


def waiting(tree: NinePClient, at: AgentRef) -> dict[str, str]:
    """Each request's description, by its id. An agent's sub-agents count as a part of it."""
    found: dict[str, str] = {}
    for session in [at.whole] if at.session else map(AgentRef, awake(tree)):
        try:
            if not (requests := session.bypasses(tree)):
                continue
            askers: dict[str, str] = {}
            for member in session.members(tree):  # A parent is listed before its children.
                if at.agent in ("", member.at.agent) or member.parent in askers:
                    askers[member.at.agent] = member.name
            name = session.name(tree)
        except NotFound:
            continue  # It was removed just now.
        found |= {each.id: _describe(each, f"{name}/{askers[each.agent]}") for each in requests if each.agent in askers}
    return found


def _describe(request: BypassRow, asker: str) -> str:
    command = "".join(f"\n    {line}" for line in request.command.split("\n"))
    return strip_controls(f"{request.id}  {asker}  in {request.cwd}{command}")


def answer(verb: str, tree: NinePClient, at: AgentRef, words: list[str]) -> None:
    requests = waiting(tree, at)
    if words and (verb == "approve" or (len(words[0]) == 8 and not words[0].strip("0123456789abcdef"))):
        id, *words = words
        if id not in requests:
            raise OllieError(f"no request {id[:40]!r} waits; `o bypass` lists those that do")
    elif len(requests) > 1:
        raise OllieError(f"several requests wait; write `o {verb} ID`\n" + "\n".join(requests.values()))
    elif not (id := next(iter(requests), "")):
        raise OllieError("no request waits")
    tree.write("bypass/resolve", " ".join([verb, id, *" ".join(words).split()]) + "\n")
    print({"approve": "approved", "deny": "denied"}[verb], requests[id])
