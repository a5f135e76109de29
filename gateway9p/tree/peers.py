"""An agent's peers: the verbs that link two agents, and the files in `peer/` through which they send messages."""

from dataclasses import replace

from gateway9p.tree.common import new_request_id, validate_prompt
from gateway9p.tree.nodes import FILE_NOT_FOUND, Members, RequestContext
from protocol.errors import NotFound
from protocol.messages.session import FindAgent, LinkPeers, ListPeers, TellPeer


async def list_members(context: RequestContext) -> Members:
    """Return the agent's peers. In each one's context, `agent` is still the sender, and `member` is the peer."""
    peers = await context.ask_session(ListPeers(context.agent))
    return [(peer.name, replace(context, member=peer.id)) for peer in peers]


async def find(context: RequestContext, name_or_id: str) -> RequestContext:
    """Return the context for one peer's file."""
    for peer in await context.ask_session(ListPeers(context.agent)):
        if name_or_id in (peer.name, peer.id):
            return replace(context, member=peer.id)
    raise NotFound(FILE_NOT_FOUND)


async def name_of(context: RequestContext) -> str:
    """Return the peer's name."""
    peer = await context.ask_session(FindAgent(context.member))
    return peer.name


async def send_message(context: RequestContext, text: str) -> str:
    """Queue `text` as a prompt for the peer. The answer is empty."""
    message = TellPeer(
        id=new_request_id(),
        sender=context.agent,
        peer=context.member,
        text=validate_prompt(text),
        call=context.caller.call if context.caller else "",
    )
    await context.ask_session(message)
    return ""


async def add(context: RequestContext, peer: str) -> None:
    """Link the agent and `peer`, in both directions."""
    await context.ask_session(LinkPeers(context.agent, peer, linked=True))


async def remove(context: RequestContext, peer: str) -> None:
    """End the link between the agent and `peer`."""
    await context.ask_session(LinkPeers(context.agent, peer, linked=False))


async def list_names(context: RequestContext, _: str) -> str | None:
    """Return each peer's name on a line, if there are any."""
    return "".join(f"{name}\n" for name, _ in await list_members(context)) or None
