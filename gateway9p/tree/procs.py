"""The files in `proc/`, for an agent's background processes. The session's tool host owns the processes."""

import signal
from dataclasses import replace
from typing import TypeVar

from gateway9p.tree import session
from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import FILE_NOT_FOUND, Chunks, Members, RequestContext
from protocol import keyvalue
from protocol.errors import NotFound, OllieError
from protocol.messages import Request, host_address
from protocol.messages.toolhost import (
    AwaitProc,
    DismissProc,
    ListProcs,
    ProcInfo,
    ReadProc,
    ReadProcTail,
    SignalProc,
    WriteProc,
)
from protocol.text import truncate_line

R = TypeVar("R")


async def list_members(context: RequestContext) -> Members:
    """Return the agent's background processes."""
    procs = await _ask_host(context, ListProcs(context.agent))
    return [(proc.id, replace(context, member=proc.id)) for proc in procs]


async def find(context: RequestContext, proc_id: str) -> RequestContext:
    """Return the context for the files of one process."""
    proc = await _get_info(context, proc_id)
    return replace(context, member=proc.id)


async def name_of(context: RequestContext) -> str:
    """Return the process's id, which is also the name of its directory."""
    return context.member


async def follow_output(context: RequestContext, *_: object) -> Chunks:
    """Yield the process's output until the process has ended."""
    offset = 0
    while True:
        data, offset = await _ask_host(context, ReadProc(context.agent, context.member, offset))
        if not data:
            return
        yield data


async def read_tail(context: RequestContext) -> str:
    """Return the last lines of the process's output, as text."""
    tail = await _ask_host(context, ReadProcTail(context.agent, context.member))
    return tail.text + "\n" if tail.text else ""


async def write_input(context: RequestContext, data: bytes, request_id: str = "") -> None:
    """Type into the process's terminal."""
    request = WriteProc(
        agent=context.agent,
        id=context.member,
        request=request_id or new_request_id(),
        data=data,
        call=context.caller.call if context.caller else "",
    )
    await _ask_host(context, request)


async def wait_for_exit(context: RequestContext) -> str:
    """Wait until the process has ended, and return its exit code."""
    proc, _ = await _ask_host(context, AwaitProc(context.agent, context.member))
    if proc.exit is None:
        raise OllieError("the process was interrupted, and its exit code is unknown")
    return f"{proc.exit}\n"


async def read_stat(context: RequestContext) -> str:
    """Return what is known about the process, as key=value pairs."""
    proc = await _get_info(context, context.member)
    exit_code = "" if proc.exit is None else proc.exit
    return keyvalue.render(
        {"id": proc.id, "status": proc.status, "exit": exit_code, "started": int(proc.started), "cmd": proc.command}
    )


async def send_signal(context: RequestContext, name_or_number: str) -> None:
    """Send the process a signal."""
    await _ask_host(context, SignalProc(context.agent, context.member, _parse_signal(name_or_number)))


async def dismiss(context: RequestContext, _: str = "") -> None:
    """End the process and forget it. This is both a verb and the removal of its directory."""
    await _ask_host(context, DismissProc(context.agent, context.member))


def _parse_signal(text: str) -> int:
    """Return the number of a signal that is written as `1`, `HUP` or `SIGHUP`, in either case."""
    if text.isascii() and text.isdigit() and len(text) <= 2:
        number = int(text)
    else:
        numbers = {known.name: known.value for known in signal.Signals}
        number = numbers.get("SIG" + text.upper().removeprefix("SIG"), 0)
    if not 1 <= number <= signal.SIGRTMAX:
        raise OllieError(
            f"invalid signal {truncate_line(text, 20)!r}; give a number from 1 to 64, or a name such as HUP"
        )
    return number


async def _get_info(context: RequestContext, proc_id: str) -> ProcInfo:
    for proc in await _ask_host(context, ListProcs(context.agent)):
        if proc.id == proc_id:
            return proc
    raise NotFound(FILE_NOT_FOUND)


async def _ask_host(context: RequestContext, request: Request[R]) -> R:
    """Ask the tool host that runs the session's tools, on this machine or through a link."""
    info = await session.get_info(context)
    return await context.bus.ask(host_address(info.remote), request)
