"""The files through which the owner lets a call out of the sandbox."""

import asyncio
import os

from gateway9p.tree.nodes import RequestContext, request_id
from protocol.config import bypass, files
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR
from protocol.messages.agent import ListBypasses, ResolveBypass
from protocol.messages.session import ReadPolicy, WritePolicy
from protocol.messages.supervisor import ListActors
from protocol.system import disk, paths
from protocol.text import format_row, truncate_line


async def _awake(at: RequestContext, session: str = "") -> list[str]:
    """An agent that waits for an answer stays awake."""
    return [actor.address for actor in await at.bus.ask(SUPERVISOR, ListActors(f"agent/{session}"))]


async def pending(at: RequestContext) -> str:
    asks = [at.bus.ask(address, ListBypasses()) for address in await _awake(at, at.session)]
    lists = [found for found in await asyncio.gather(*asks, return_exceptions=True) if isinstance(found, list)]
    return "".join(format_row(each.id, each.agent, each.cwd, each.command) for found in lists for each in found)


async def resolve(approved: bool, at: RequestContext, argument: str) -> None:
    id, _, reason = argument.partition(" ")
    request = ResolveBypass(request_id(), id, approved, reason.strip())
    asks = [at.bus.ask(address, request) for address in await _awake(at)]
    answers = await asyncio.gather(*asks, return_exceptions=True)
    if True not in answers:
        raise next(
            (answer for answer in answers if type(answer) is OllieError),
            OllieError(f"invalid id: no request {truncate_line(id, 40)!r} waits; `o bypass` lists those that do"),
        )


async def policy(at: RequestContext) -> str:
    return files.decode_config(files.read_bytes(bypass.path())) if os.path.exists(bypass.path()) else ""


async def write_policy(at: RequestContext, text: str) -> None:
    bypass.parse("the policy", files.decode_config(text.encode()))
    paths.make_private_dir(paths.config())
    disk.write_atomic(os.path.realpath(bypass.path()), text.encode())


async def session_policy(at: RequestContext) -> str:
    return await at.ask(ReadPolicy())


async def write_session_policy(at: RequestContext, text: str) -> None:
    bypass.parse("the policy", text := files.decode_config(text.encode()))
    await at.ask(WritePolicy(text))
