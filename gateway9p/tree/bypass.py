"""The files through which the owner lets a call out of the sandbox."""

import asyncio
import os

from gateway9p.tree.agent import request_id
from gateway9p.tree.nodes import At
from protocol.config import bypass, files
from protocol.errors import Refusal
from protocol.messages import SUPERVISOR
from protocol.messages.agent import ListBypasses, Resolve
from protocol.messages.session import ReadPolicy, WritePolicy
from protocol.messages.supervisor import ListActors
from protocol.system import disk, paths
from protocol.text import brief, row


async def _awake(at: At, session: str = "") -> list[str]:
    """An agent that waits for an answer stays awake."""
    return [actor.address for actor in await at.bus.ask(SUPERVISOR, ListActors(f"agent/{session}"))]


async def pending(at: At) -> str:
    asks = [at.bus.ask(address, ListBypasses()) for address in await _awake(at, at.session)]
    lists = [found for found in await asyncio.gather(*asks, return_exceptions=True) if isinstance(found, list)]
    return "".join(row(each.id, each.agent, each.cwd, each.command) for found in lists for each in found)


async def resolve(approved: bool, at: At, argument: str) -> None:
    id, _, reason = argument.partition(" ")
    request = Resolve(request_id(), id, approved, reason.strip())
    asks = [at.bus.ask(address, request) for address in await _awake(at)]
    answers = await asyncio.gather(*asks, return_exceptions=True)
    if True not in answers:
        raise next(
            (answer for answer in answers if type(answer) is Refusal),
            Refusal(f"invalid id: no request {brief(id, 40)!r} waits; `o bypass` lists those that do"),
        )


async def policy(at: At) -> str:
    return files.to_text(files.read_bytes(bypass.path())) if os.path.exists(bypass.path()) else ""


async def write_policy(at: At, text: str) -> None:
    bypass.parse("the policy", files.to_text(text.encode()))
    paths.private(paths.config())
    disk.replace(os.path.realpath(bypass.path()), text.encode())


async def session_policy(at: At) -> str:
    return await at.ask(ReadPolicy())


async def write_session_policy(at: At, text: str) -> None:
    bypass.parse("the policy", text := files.to_text(text.encode()))
    await at.ask(WritePolicy(text))
