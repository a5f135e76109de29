"""An agent's conversation as streams. Each reader pulls pages at its own pace."""

import re
from collections.abc import AsyncIterator

import msgspec

from gateway9p.tree.nodes import At, Chunks
from protocol import blocks, keyvalue
from protocol.errors import Gone, Refusal
from protocol.messages.agent import Page, ReadChat, ReadLog
from protocol.text import plain
from protocol.wire import Kind

_json_lines = msgspec.json.Encoder().encode_lines


async def _pages(at: At, request: ReadChat) -> AsyncIterator[Page]:
    """Until the agent is removed. A reader that only waits lets the agent sleep."""
    while True:
        try:
            page = await at.bus.ask(at.address, request, Kind.WATCH if request.wait else Kind.ASK)
        except Gone:
            if request.since or request.prompt:
                raise
            return
        request.cursor, request.since, request.last, request.wait = page.cursor, "", None, True
        request.seen |= {piece.block.id: piece.seen for piece in page.pieces}
        for block in page.blocks:
            request.seen.pop(block.id, None)
        yield page


async def text(at: At, written: str, _: int) -> Chunks:
    request = _start(written)
    arriving, shown = "", list[str]()
    async for page in _pages(at, request):
        out = []
        for block in page.blocks:
            if block.id == arriving and block.content.startswith(start := "".join(shown)):
                out.append(plain(block.content[len(start) :]) + blocks.ending(block.content))
            elif rendered := blocks.render(block):
                out.append("\n\n" * bool(shown) + rendered)
            else:
                continue
            arriving, shown = "", []
        for block in (piece.block for piece in page.pieces if piece.block.role == "assistant"):
            if block.id != arriving:  # Any text before it was of an attempt that failed.
                out.append("\n\n" * bool(shown))
                arriving, shown = block.id, []
            shown.append(block.content)
            out.append(plain(block.content))
        request.hold = 0.01 if page.pieces else 0
        yield "".join(out).encode()


def raw(at: At, written: str, _: int) -> Chunks:
    return lines(at, _start(written))


async def lines(at: At, request: ReadChat) -> Chunks:
    so_far: dict[str, str] = {}
    async for page in _pages(at, request):
        if page.blocks:
            so_far = {id: content for id, content in so_far.items() if id in request.seen}
        for piece in page.pieces:
            block = piece.block
            so_far[block.id] = block.content = ("" if piece.whole else so_far.get(block.id, "")) + block.content
        arriving = [piece.block for piece in page.pieces]
        # Each partial repeats all the text so far, so the longer it gets, the rarer they must be.
        request.hold = 0.05 + sum(len(block.content) for block in arriving) / 200_000 if arriving else 0
        yield _json_lines([*page.blocks, *arriving, *([page.outcome] if page.outcome else [])])
        if page.outcome:
            return


async def finished(at: At, *_: object) -> Chunks:
    page = Page([], 0, more=True)
    while page.more:
        page = await at.ask(ReadChat(page.cursor))
        yield _json_lines(page.blocks)


async def log_and_version(at: At) -> tuple[str, int]:
    return await at.ask(ReadLog())


async def log(at: At) -> str:
    return (await log_and_version(at))[0]


def _start(written: str) -> ReadChat:
    given = keyvalue.parse(written, ["since", "last"])
    if "last" not in given:
        return ReadChat(since=given.get("since", ""))
    if "since" in given or not re.fullmatch(r"[0-9]{1,9}", given["last"]):
        raise Refusal("invalid request: write last=NUMBER or since=ID, and not both")
    return ReadChat(last=int(given["last"]))
