"""The files through which the owner lets a tool call out of the sandbox: the policies, and the pending requests."""

import asyncio
import os

from gateway9p.tree import service
from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import RequestContext
from protocol.config import bypass, files
from protocol.errors import OllieError
from protocol.messages.agent import ListBypasses, ResolveBypass
from protocol.messages.session import ReadPolicy, WritePolicy
from protocol.system import disk, paths
from protocol.text import format_row, truncate_line


async def read_pending(context: RequestContext) -> str:
    """Return a row for each of a session's requests. An agent that waits for an approval stays awake."""
    addresses = await service.list_awake(context, f"agent/{context.session}")
    requests = [context.bus.ask(address, ListBypasses()) for address in addresses]
    rows = []
    for answer in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(answer, list):
            rows += [format_row(pending.id, pending.agent, pending.cwd, pending.command) for pending in answer]
    return "".join(rows)


async def resolve(context: RequestContext, argument: str, *, approved: bool) -> None:
    """Approve or deny a request. Its id does not say whose it is, so every awake agent is asked."""
    bypass_id, _, reason = argument.partition(" ")
    decision = ResolveBypass(id=new_request_id(), bypass=bypass_id, approved=approved, reason=reason.strip())
    requests = [context.bus.ask(address, decision) for address in await service.list_awake(context, "agent/")]
    answers = await asyncio.gather(*requests, return_exceptions=True)
    if True in answers:
        return

    for answer in answers:
        if type(answer) is OllieError:  # Not a subclass: NotFound only means that some agent has just been removed.
            raise answer
    raise OllieError(f"invalid id: no request {truncate_line(bypass_id, 40)!r} waits; `o bypass` lists those that do")


async def read_policy(context: RequestContext) -> str:
    """Return the service's policy file, or nothing if there is none."""
    if not os.path.exists(bypass.path()):
        return ""
    return files.decode_config(files.read_bytes(bypass.path()))


async def write_policy(context: RequestContext, text: str) -> None:
    """Check the service's new policy, and save it exactly as it was written."""
    _validate_policy(text)
    paths.make_private_dir(paths.config())
    disk.write_atomic(os.path.realpath(bypass.path()), text.encode())


async def read_session_policy(context: RequestContext) -> str:
    """Return the session's own policy."""
    return await context.ask(ReadPolicy())


async def write_session_policy(context: RequestContext, text: str) -> None:
    """Check the session's new policy, and give it to the session."""
    await context.ask(WritePolicy(_validate_policy(text)))


def _validate_policy(text: str) -> str:
    """Return a policy as it would be read from a configuration file, or raise if it is not valid."""
    normalized = files.decode_config(text.encode())
    bypass.parse("the policy", normalized)
    return normalized
