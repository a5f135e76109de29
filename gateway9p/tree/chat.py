"""The files that show an agent's conversation: `chat`, `chat.raw`, `log`, `log.raw`, `block` and `outcomes`.

Each reader fetches pages from the agent at its own pace, so a slow one holds up neither the agent nor other readers.
"""

import re
from collections.abc import AsyncIterator

import msgspec

from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import blocks, keyvalue
from protocol.blocks import Block
from protocol.errors import NotFound, OllieError
from protocol.messages.agent import ChatPage, ReadBlock, ReadChat, ReadLog, ReadOutcomes
from protocol.text import strip_ansi
from protocol.wire import EnvelopeKind

# While a block is arriving, the agent holds each page back for a moment, to gather several deltas into it.
_TEXT_HOLD_SECONDS = 0.01
_RAW_HOLD_SECONDS = 0.05
_RAW_CHARACTERS_PER_SECOND = 200_000
"""Each partial block in `chat.raw` repeats all its text so far, so the hold grows with the text, at this rate."""

_encode_json_lines = msgspec.json.Encoder().encode_lines


class _ChatTextRenderer:
    """Renders pages as plain text. It shows a reply as it arrives, and does not repeat it when it is finished."""

    def __init__(self) -> None:
        self._partial_id = ""
        """The id of the block that is partly shown."""
        self._partial_pieces: list[str] = []

    def render(self, page: ChatPage) -> str:
        """Return the text that a page adds."""
        parts = [self._render_finished(block) for block in page.blocks]
        parts += [self._render_delta(delta.block) for delta in page.deltas if delta.block.role == "assistant"]
        return "".join(parts)

    def _render_finished(self, block: Block) -> str:
        if block.id == self._partial_id:
            shown = "".join(self._partial_pieces)
            if block.content.startswith(shown):
                self._end_partial()
                return strip_ansi(block.content[len(shown) :]) + blocks.separator(block.content)

        text = blocks.render(block)
        return self._end_partial() + text if text else ""

    def _render_delta(self, block: Block) -> str:
        gap = ""
        if block.id != self._partial_id:  # Any partial text before it was of an attempt that failed.
            gap = self._end_partial()
            self._partial_id = block.id
        self._partial_pieces.append(block.content)
        return gap + strip_ansi(block.content)

    def _end_partial(self) -> str:
        """Forget the partly shown block. Return the blank line that sets other text apart from it, if there was one."""
        gap = "\n\n" if self._partial_pieces else ""
        self._partial_id = ""
        self._partial_pieces = []
        return gap


async def follow_text(context: RequestContext, start: str, _: int) -> Chunks:
    """Yield the conversation as plain text, and then more as it arrives."""
    request = _parse_start(start)
    renderer = _ChatTextRenderer()
    async for page in follow_pages(context, request):
        request.hold = _TEXT_HOLD_SECONDS if page.deltas else 0
        yield renderer.render(page).encode()


def follow_raw(context: RequestContext, start: str, _: int) -> Chunks:
    """Return the conversation as a stream of JSON lines."""
    return follow_blocks(context, _parse_start(start))


def follow_blocks(context: RequestContext, request: ReadChat) -> Chunks:
    """Return finished and partial blocks as JSON lines. If `request` names a prompt, end with its turn's outcome."""
    return encode_pages(follow_pages(context, request), request)


async def encode_pages(pages: AsyncIterator[ChatPage], request: ReadChat) -> Chunks:
    """Yield the pages that answer a request as JSON lines, up to the first that has an outcome."""
    partial_texts: dict[str, str] = {}
    async for page in pages:
        if page.blocks:  # Forget the blocks that are finished now.
            partial_texts = {block_id: text for block_id, text in partial_texts.items() if block_id in request.seen}

        partial_blocks = []
        for delta in page.deltas:
            block = delta.block
            if not delta.whole:
                block.content = partial_texts.get(block.id, "") + block.content
                partial_texts[block.id] = block.content
            partial_blocks.append(block)

        request.hold = 0
        if partial_blocks:
            length = sum(len(block.content) for block in partial_blocks)
            request.hold = _RAW_HOLD_SECONDS + length / _RAW_CHARACTERS_PER_SECOND

        if page.outcome:
            yield _encode_json_lines([*page.blocks, *partial_blocks, page.outcome])
            return
        yield _encode_json_lines([*page.blocks, *partial_blocks])


async def read_finished_blocks(context: RequestContext, *_: object) -> Chunks:
    """Yield every finished block as a JSON line, and do not wait for more."""
    cursor = 0
    while True:
        page = await context.ask(ReadChat(cursor))
        yield _encode_json_lines(page.blocks)
        if not page.more:
            return
        cursor = page.cursor


async def read_outcomes(context: RequestContext) -> str:
    """Return the outcome of each finished prompt as a JSON line."""
    return _encode_json_lines(await context.ask(ReadOutcomes())).decode()


async def wait_for_outcomes(context: RequestContext, text: str) -> Chunks:
    """Answer with the outcomes that a JSON object of the fields of `ReadOutcomes` asks for."""
    try:
        request = msgspec.json.decode(text, type=ReadOutcomes)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(f'invalid request: write JSON such as {{"since": ID, "wait": true}} ({error})') from None

    async def answer() -> Chunks:
        # A WATCH, so that a paused agent can sleep while the reader waits.
        yield _encode_json_lines(await context.bus.ask(context.address, request, EnvelopeKind.WATCH))

    return answer()


async def read_block(context: RequestContext, block_id: str) -> str:
    """Return one block as a JSON line."""
    block = await context.ask(ReadBlock(block_id.strip()))
    return msgspec.json.encode(block).decode() + "\n"


async def read_log(context: RequestContext) -> str:
    """Return the end of the conversation as plain text."""
    text, _ = await read_versioned_log(context)
    return text


async def read_versioned_log(context: RequestContext) -> tuple[str, int]:
    """Return the text of `log`, and a number that changes with it."""
    return await context.ask(ReadLog())


def _parse_start(text: str) -> ReadChat:
    """Return the first request of a reader that wrote `since=ID`, `last=N` or nothing."""
    pairs = keyvalue.parse(text, ["since", "last"])
    if "last" not in pairs:
        return ReadChat(since=pairs.get("since", ""))
    if "since" in pairs or not re.fullmatch(r"[0-9]{1,9}", pairs["last"]):
        raise OllieError("invalid request: write last=NUMBER or since=ID, and not both")
    return ReadChat(last=int(pairs["last"]))


async def follow_pages(context: RequestContext, request: ReadChat) -> AsyncIterator[ChatPage]:
    """Yield pages until the agent is removed. `request` is advanced in place, and the caller may set its `hold`."""
    while True:
        # A reader that only waits lets the agent sleep.
        kind = EnvelopeKind.WATCH if request.wait else EnvelopeKind.ASK
        try:
            page = await context.bus.ask(context.address, request, kind)
        except NotFound:
            if request.since or request.prompt:  # The reader asked for a block or a turn, and cannot have it.
                raise
            return

        request.cursor = page.cursor
        request.since = ""
        request.last = None
        request.wait = True
        request.seen |= {delta.block.id: delta.seen for delta in page.deltas}
        for block in page.blocks:
            request.seen.pop(block.id, None)
        yield page
