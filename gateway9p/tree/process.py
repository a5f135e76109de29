"""An agent's `process` file, through which its model drives a background process and learns what that has printed."""

import time
from typing import Annotated, Literal

import msgspec

from gateway9p.tree import procs
from gateway9p.tree.common import ensure_newline, new_request_id
from gateway9p.tree.nodes import Chunks, RequestContext
from protocol.errors import NotFound, OllieError
from protocol.messages.toolhost import PollProc, ProcInfo
from protocol.text import truncate_line

_WAIT_SECONDS = 300
_ANSWER_SECONDS = 5
_MAX_SECONDS = 1e7
_MAX_LISTED = 10
_UNTIL: dict[str, Literal["answer", "ended", "killed"]] = {
    "read": "answer",
    "write": "answer",
    "wait": "ended",
    "kill": "killed",
}


class _ProcessRequest(msgspec.Struct, forbid_unknown_fields=True):
    """What is written to the file."""

    id: str
    op: Literal["read", "wait", "write", "kill"]
    data: str = ""
    timeout: Annotated[float, msgspec.Meta(ge=0)] | None = None
    request: Annotated[str, msgspec.Meta(min_length=1, max_length=64)] = msgspec.field(default_factory=new_request_id)


async def submit(context: RequestContext, text: str) -> str | Chunks:
    """Type into the process or kill it, if the request says so, and return the answer.

    Any wait is in the answer's chunks, so that it ends with its reader, and takes no output that nobody would get.
    """
    request = _parse(text)
    try:
        context = await procs.find(context, request.id)
    except NotFound:
        raise OllieError(await _describe_unknown(context, request.id)) from None

    if request.op == "kill":
        return await _poll(context, request)
    if request.op == "write":
        keys = request.data.replace("\r\n", "\r").replace("\n", "\r")  # Enter sends CR, as a program may insist.
        await procs.write_input(context, keys.encode(), request.request)

    async def answer() -> Chunks:
        yield (await _poll(context, request)).encode()

    return answer()


def _parse(text: str) -> _ProcessRequest:
    try:
        request = msgspec.json.decode(text, type=_ProcessRequest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(
            f'invalid request: {truncate_line(str(error))}; send JSON such as {{"id": ID, "op": "read"}}'
        ) from None
    if request.op == "write" and not request.data:
        raise OllieError('invalid request: `write` needs `data`; "\\n" presses Enter')
    if request.op != "write" and request.data:
        raise OllieError(f"invalid request: `{request.op}` takes no `data`; use `write` to type it")
    return request


async def _poll(context: RequestContext, request: _ProcessRequest) -> str:
    """Return the process's new output, and a last line that says how it stands."""
    timeout = request.timeout
    if timeout is None:
        timeout = _WAIT_SECONDS if request.op == "wait" else _ANSWER_SECONDS
    poll = PollProc(
        agent=context.agent,
        id=request.id,
        request=request.request,
        until=_UNTIL[request.op],
        timeout=min(timeout, _MAX_SECONDS),
    )
    proc, output = await context.ask(poll)
    status = _describe_status(proc, request, has_output=bool(output))
    return f"{output and ensure_newline(output)}[{status}]\n"


def _describe_status(proc: ProcInfo, request: _ProcessRequest, has_output: bool) -> str:
    if proc.status != "running":
        return proc.status if proc.exit is None else f"{proc.status}, with exit code {proc.exit}"
    if request.op == "wait":  # With the age, a series of long waits is not taken for a model that repeats itself.
        return f"still running after {max(time.time() - proc.started, 0):.0f} s"
    if request.op == "write" and request.data[-1].isprintable():
        return "still running; Enter was not pressed, since `data` does not end with a line break"
    return "still running" if has_output else "still running, with no new output; `wait` waits for its end"


async def _describe_unknown(context: RequestContext, proc_id: str) -> str:
    known = [name for name, _ in await procs.list_members(context)]
    remedy = f"yours are {', '.join(known[-_MAX_LISTED:])}" if known else "start one with `background`"
    return (
        f"invalid id: you have no background process {truncate_line(proc_id, 40)!r} "
        f"(one is forgotten at a restart, and some minutes after its end); {remedy}"
    )
