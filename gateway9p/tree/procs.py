"""The files of an agent's background processes. Its tool host owns them."""

import signal
from dataclasses import replace
from typing import TypeVar

from gateway9p.tree import session
from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import keyvalue
from protocol.errors import NotFound, OllieError
from protocol.messages import Request, host_address
from protocol.messages.toolhost import AwaitProc, DismissProc, ListProcs, ProcInfo, ReadProc, SignalProc
from protocol.text import truncate_line

R = TypeVar("R")


async def _ask(at: RequestContext, request: Request[R]) -> R:
    return await at.bus.ask(host_address((await session.card(at)).remote), request)


async def _facts(at: RequestContext, id: str) -> ProcInfo:
    for proc in await _ask(at, ListProcs(at.agent)):
        if proc.id == id:
            return proc
    raise NotFound("file not found")


async def members(at: RequestContext) -> list[tuple[str, RequestContext]]:
    return [(proc.id, replace(at, member=proc.id)) for proc in await _ask(at, ListProcs(at.agent))]


async def find(at: RequestContext, id: str) -> RequestContext:
    return replace(at, member=(await _facts(at, id)).id)


async def called(at: RequestContext) -> str:
    return at.member


async def output(at: RequestContext, *_: object) -> Chunks:
    data, offset = await _ask(at, ReadProc(at.agent, at.member, 0))
    while data:
        yield data
        data, offset = await _ask(at, ReadProc(at.agent, at.member, offset))


async def wait(at: RequestContext) -> str:
    proc, _ = await _ask(at, AwaitProc(at.agent, at.member))
    if proc.exit is None:
        raise OllieError("the process was interrupted, and its exit code is unknown")
    return f"{proc.exit}\n"


async def stat(at: RequestContext) -> str:
    proc = await _facts(at, at.member)
    exit = "" if proc.exit is None else proc.exit
    return keyvalue.render(
        {"id": proc.id, "status": proc.status, "exit": exit, "started": int(proc.started), "cmd": proc.command}
    )


async def send(at: RequestContext, name: str) -> None:
    known = {each.name: each.value for each in signal.Signals}
    number = (
        int(name)
        if name.isascii() and name.isdigit() and len(name) < 3
        else known.get("SIG" + name.upper().removeprefix("SIG"))
    )
    if not number or number > signal.SIGRTMAX:
        raise OllieError(
            f"invalid signal {truncate_line(name, 20)!r}; give a number from 1 to 64, or a name such as HUP"
        )
    await _ask(at, SignalProc(at.agent, at.member, number))


async def dismiss(at: RequestContext, _: str = "") -> None:
    await _ask(at, DismissProc(at.agent, at.member))
