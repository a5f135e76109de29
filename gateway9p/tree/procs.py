"""The files of an agent's background processes. Its tool host owns them."""

import signal
from dataclasses import replace
from typing import TypeVar

from gateway9p.tree import session
from gateway9p.tree.nodes import At, Chunks
from protocol import keyvalue
from protocol.errors import Gone, Refusal
from protocol.messages import Request, host_address
from protocol.messages.toolhost import AwaitProc, DismissProc, ListProcs, Proc, ReadProc, SignalProc
from protocol.text import brief

R = TypeVar("R")


async def _ask(at: At, request: Request[R]) -> R:
    return await at.bus.ask(host_address((await session.card(at)).remote), request)


async def _facts(at: At, id: str) -> Proc:
    for proc in await _ask(at, ListProcs(at.agent)):
        if proc.id == id:
            return proc
    raise Gone("file not found")


async def members(at: At) -> list[tuple[str, At]]:
    return [(proc.id, replace(at, member=proc.id)) for proc in await _ask(at, ListProcs(at.agent))]


async def find(at: At, id: str) -> At:
    return replace(at, member=(await _facts(at, id)).id)


async def called(at: At) -> str:
    return at.member


async def output(at: At, *_: object) -> Chunks:
    data, offset = await _ask(at, ReadProc(at.agent, at.member, 0))
    while data:
        yield data
        data, offset = await _ask(at, ReadProc(at.agent, at.member, offset))


async def wait(at: At) -> str:
    proc, _ = await _ask(at, AwaitProc(at.agent, at.member))
    if proc.exit is None:
        raise Refusal("the process was interrupted, and its exit code is unknown")
    return f"{proc.exit}\n"


async def stat(at: At) -> str:
    proc = await _facts(at, at.member)
    exit = "" if proc.exit is None else proc.exit
    return keyvalue.show(
        {"id": proc.id, "status": proc.status, "exit": exit, "started": int(proc.started), "cmd": proc.command}
    )


async def send(at: At, name: str) -> None:
    known = {each.name: each.value for each in signal.Signals}
    number = (
        int(name)
        if name.isascii() and name.isdigit() and len(name) < 3
        else known.get("SIG" + name.upper().removeprefix("SIG"))
    )
    if not number or number > signal.SIGRTMAX:
        raise Refusal(f"invalid signal {brief(name, 20)!r}; give a number from 1 to 64, or a name such as HUP")
    await _ask(at, SignalProc(at.agent, at.member, number))


async def dismiss(at: At, _: str = "") -> None:
    await _ask(at, DismissProc(at.agent, at.member))
