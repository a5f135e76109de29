"""An agent's conversation as streams. Each reader pulls pages at its own pace."""

import re
from collections.abc import AsyncIterator

import msgspec

from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import blocks, keyvalue
from protocol.errors import NotFound, OllieError
from protocol.messages.agent import ChatPage, ReadChat, ReadLog
from protocol.text import strip_ansi
from protocol.wire import EnvelopeKind

_json_lines = msgspec.json.Encoder().encode_lines


async def _pages(at: RequestContext, request: ReadChat) -> AsyncIterator[ChatPage]:
    """Until the agent is removed. A reader that only waits lets the agent sleep."""
    while True:
        try:
            page = await at.bus.ask(at.address, request, EnvelopeKind.WATCH if request.wait else EnvelopeKind.ASK)
        except NotFound:
            if request.since or request.prompt:
                raise
            return
        request.cursor, request.since, request.last, request.wait = page.cursor, "", None, True
        request.seen |= {piece.block.id: piece.seen for piece in page.deltas}
        for block in page.blocks:
            request.seen.pop(block.id, None)
        yield page


async def text(at: RequestContext, written: str, _: int) -> Chunks:
    request = _start(written)
    arriving, shown = "", list[str]()
    async for page in _pages(at, request):
        out = []
        for block in page.blocks:
            if block.id == arriving and block.content.startswith(start := "".join(shown)):
                out.append(strip_ansi(block.content[len(start) :]) + blocks.separator(block.content))
            elif rendered := blocks.render(block):
                out.append("\n\n" * bool(shown) + rendered)
            else:
                continue
            arriving, shown = "", []
        for block in (piece.block for piece in page.deltas if piece.block.role == "assistant"):
            if block.id != arriving:  # Any text before it was of an attempt that failed.
                out.append("\n\n" * bool(shown))
                arriving, shown = block.id, []
            shown.append(block.content)
            out.append(strip_ansi(block.content))
        request.hold = 0.01 if page.deltas else 0
        yield "".join(out).encode()


def raw(at: RequestContext, written: str, _: int) -> Chunks:
    return lines(at, _start(written))


async def lines(at: RequestContext, request: ReadChat) -> Chunks:
    so_far: dict[str, str] = {}
    async for page in _pages(at, request):
        if page.blocks:
            so_far = {id: content for id, content in so_far.items() if id in request.seen}
        for piece in page.deltas:
            block = piece.block
            so_far[block.id] = block.content = ("" if piece.whole else so_far.get(block.id, "")) + block.content
        arriving = [piece.block for piece in page.deltas]
        # Each partial repeats all the text so far, so the longer it gets, the rarer they must be.
        request.hold = 0.05 + sum(len(block.content) for block in arriving) / 200_000 if arriving else 0
        yield _json_lines([*page.blocks, *arriving, *([page.outcome] if page.outcome else [])])
        if page.outcome:
            return


async def finished(at: RequestContext, *_: object) -> Chunks:
    page = ChatPage([], 0, more=True)
    while page.more:
        page = await at.ask(ReadChat(page.cursor))
        yield _json_lines(page.blocks)


async def log_and_version(at: RequestContext) -> tuple[str, int]:
    return await at.ask(ReadLog())


async def log(at: RequestContext) -> str:
    return (await log_and_version(at))[0]


def _start(written: str) -> ReadChat:
    given = keyvalue.parse(written, ["since", "last"])
    if "last" not in given:
        return ReadChat(since=given.get("since", ""))
    if "since" in given or not re.fullmatch(r"[0-9]{1,9}", given["last"]):
        raise OllieError("invalid request: write last=NUMBER or since=ID, and not both")
    return ReadChat(last=int(given["last"]))
