"""Lists and answers the requests to leave the sandbox."""

from gateway9p.client.ninep import Client
from gateway9p.client.rows import Bypass, Place, awake
from protocol.errors import Gone, Refusal
from protocol.text import inert


def waiting(tree: Client, at: Place) -> dict[str, str]:
    """Each request's description, by its id. An agent's sub-agents count as a part of it."""
    found: dict[str, str] = {}
    for session in [at.whole] if at.session else map(Place, awake(tree)):
        try:
            if not (requests := session.bypasses(tree)):
                continue
            askers: dict[str, str] = {}
            for member in session.members(tree):  # A parent is listed before its children.
                if at.agent in ("", member.at.agent) or member.parent in askers:
                    askers[member.at.agent] = member.name
            name = session.name(tree)
        except Gone:
            continue  # It was removed just now.
        found |= {each.id: _describe(each, f"{name}/{askers[each.agent]}") for each in requests if each.agent in askers}
    return found


def _describe(request: Bypass, asker: str) -> str:
    command = "".join(f"\n    {line}" for line in request.command.split("\n"))
    return inert(f"{request.id}  {asker}  in {request.cwd}{command}")


def answer(verb: str, tree: Client, at: Place, words: list[str]) -> None:
    requests = waiting(tree, at)
    if words and (verb == "approve" or (len(words[0]) == 8 and not words[0].strip("0123456789abcdef"))):
        id, *words = words
        if id not in requests:
            raise Refusal(f"no request {id[:40]!r} waits; `o bypass` lists those that do")
    elif len(requests) > 1:
        raise Refusal(f"several requests wait; write `o {verb} ID`\n" + "\n".join(requests.values()))
    elif not (id := next(iter(requests), "")):
        raise Refusal("no request waits")
    tree.write("bypass/resolve", " ".join([verb, id, *" ".join(words).split()]) + "\n")
    print({"approve": "approved", "deny": "denied"}[verb], requests[id])
