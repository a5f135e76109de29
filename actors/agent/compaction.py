"""Keeps the model's context inside its window. The stored transcript never changes."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Sequence

from actors.agent import model as asking
from actors.agent.store import Ledger
from actors.agent.turn_config import Kit
from actors.backends.types import (
    AssistantMessage,
    ErrorKind,
    Message,
    ModelError,
    ModelRequest,
    ToolMessage,
    UserMessage,
)
from actors.journal import records
from actors.journal.context import CHARS_PER_TOKEN, shorten, shortened, tokens
from protocol.bus import Bus
from protocol.config import profiles
from protocol.errors import OllieError
from protocol.messages import session_address
from protocol.messages.agent import ReadPlan
from protocol.text import truncate_line

# Boils old messages down: with a model where that works, and without one where it does not.


MOST_PIECES = 12
LEAST_CHARS = 1500


def as_text(message: Message, chars: int) -> str:
    if isinstance(message, ToolMessage):
        return f"RESULT: {shorten(message.text, min(chars, 2000))}"
    if isinstance(message, AssistantMessage):
        calls = [f"CALL {call.name}: {shorten(call.arguments, min(chars, 1000))}" for call in message.calls]
        return "\n".join([f"AGENT: {shorten(message.text, chars)}"] * bool(message.text) + calls)
    return f"USER: {shorten(message.text, chars)}"


async def by_model(messages: Sequence[Message], ask: Callable[[str], Awaitable[str]], room: int, most: int) -> str:
    """Fold the messages into a summary of at most `most` characters, in requests of about `room`.

    The request for a summary can be too long as well. Then the pieces get smaller.
    """
    rest, summary = "\n".join(as_text(message, room) for message in messages), ""
    rest = shorten(rest, room * MOST_PIECES)
    while rest:
        earlier = f"<summary-so-far>\n{shorten(summary, room // 2)}\n</summary-so-far>\n\n" if summary else ""
        try:
            summary = await ask(f"{earlier}<transcript>\n{rest[:room]}\n</transcript>\n\nWrite the summary.")
            rest = rest[room:]
        except ModelError as error:
            room = min(room, len(rest)) // 2
            if error.kind is not ErrorKind.OVERFLOW or room < LEAST_CHARS:
                raise
            rest = shorten(rest, room * MOST_PIECES)
    return shorten(summary.strip(), most)


def without_model(messages: Sequence[Message], most: int) -> str:
    """The opening, which holds any earlier summary, then a line for each of the latest messages that fit."""
    opening = as_text(messages[0], most // 2)
    lines, left = [], most - len(opening)
    for message in reversed(messages[1:]):
        line = truncate_line(as_text(message, 150), 100 if isinstance(message, ToolMessage) else 400)
        if (left := left - len(line) - 1) < 0:
            break
        lines.append(line)
    return "\n".join([opening, *reversed(lines)])


# Shares of the window.
CROWDED = 0.95
FULL = 0.8
ENOUGH = 0.55
TAIL = 0.2
SUMMARY = 0.1
KEPT_TEXT = 0.25
LEAST_ROOM = 0.03

GAIN = 0.9
"""A request that was refused is sent again only if it has shrunk to this share."""
UNKNOWN_WINDOW = 1_000_000
OLD_OUTPUT_CHARS = 500
SUMMARY_CHARS = 16_000


class Compactor:
    def __init__(self, bus: Bus, ledger: Ledger) -> None:
        self._bus, self._ledger, self._context = bus, ledger, ledger.state.context
        self.lock = asyncio.Lock()
        self._learned: dict[tuple[str, str], int] = {}
        self._stuck_at = self._stuck_turn = 0
        self.window: int | None = None

    async def usable(self, kit: Kit) -> int:
        """The window, less what the reply needs."""
        self.window = kit.backend.context or await kit.client.window(kit.model)
        window = self.window or UNKNOWN_WINDOW
        window = max(window - (kit.sampling.max_tokens or 0), window // 2)
        return min(window, self._learned.get((kit.backend.name, kit.model), window))

    async def make_room(self, kit: Kit) -> None:
        window, size = await self.usable(kit), self._context.size
        # What could not be made smaller is left alone until there is more to work with.
        stuck = self._stuck_at <= size <= self._stuck_at + window * 0.1
        if size > window and self._stuck_turn != self._ledger.state.turns:
            stuck = False  # A prompt that had to stay whole is history now.
        if size > window * FULL and not stuck:
            await self._compact(kit, window)
            self._stuck_at, self._stuck_turn = self._context.size, self._ledger.state.turns

    async def overflowed(self, kit: Kit) -> bool:
        """The provider says that the context is too long. Return whether it is now enough smaller to try again."""
        before = self._context.estimate
        window = min(await self.usable(kit), max(int(self._context.size * GAIN), 1))
        await self._compact(kit, window)
        if gained := self._context.estimate < before * GAIN:
            self._learned[kit.backend.name, kit.model] = window
        return gained

    async def on_request(self, kit: Kit) -> str:
        before = self._context.size
        async with self.lock:
            await self._summarise(kit, await self.usable(kit), int(min(before, await self.usable(kit)) * TAIL))
        return f"{before} -> {self._context.size} tokens"

    async def _compact(self, kit: Kit, window: int) -> None:
        async with self.lock:
            await self._shorten(self._tail(int(window * TAIL)), OLD_OUTPUT_CHARS)
            if self._context.size > window * ENOUGH:
                await self._summarise(kit, window, int(window * TAIL))
            if self._context.size > window * FULL:  # The newest results alone are too long.
                outputs = sum(isinstance(message, ToolMessage) for message in self._context.messages)
                await self._shorten(0, max(int(window * TAIL * CHARS_PER_TOKEN) // max(outputs, 1), 200))
            if plan := self._ledger.plan_news():
                await self._ledger.commit(records.Nudged(blocks=plan))

    def _tail(self, budget: int) -> int:
        """How many of the last messages to keep: whole exchanges, and at least the newest."""
        keep = 0
        for count, message in enumerate(reversed(self._context.messages), 1):
            budget -= tokens(message)
            if budget < 0 and keep:
                break
            if not isinstance(message, ToolMessage):
                keep = count
        return keep

    async def _shorten(self, keep: int, chars: int) -> None:
        old = self._context.messages[: len(self._context.messages) - keep]
        if any(shortened(message, chars) is not message for message in old):
            note = self._ledger.block("info", "Shortened tool output in the model's context to make room.")
            await self._ledger.commit(records.Shortened(keep, chars, blocks=[note]))

    async def _summarise(self, kit: Kit, window: int, tail: int) -> None:
        messages, request = self._context.messages, self._ledger.request()
        # The request and the plans come first. They are cut only if they leave no room to work in.
        room = window * CROWDED - max(self._context.size - self._context.estimate, 0)
        chars = sys.maxsize
        if room - tokens(UserMessage(await self._kept_texts(request, chars))) < window * LEAST_ROOM:
            chars = int(window * KEPT_TEXT * CHARS_PER_TOKEN)
        room = max(room - tokens(UserMessage(await self._kept_texts(request, chars))), window * LEAST_ROOM)
        head = messages[: len(messages) - self._tail(int(min(tail, room / 2)))]
        if any(isinstance(each, UserMessage) and each.text.endswith(request) for each in messages[len(head) :]):
            request = ""
        replaced = sum(map(tokens, head))
        if replaced <= tokens(UserMessage(await self._kept_texts(request, chars))):
            return
        text = await self._summary(kit, head, window, int(min(window * SUMMARY, room / 2) * CHARS_PER_TOKEN))
        text += await self._kept_texts(request, chars)  # A plan may have changed while the model wrote.
        if tokens(UserMessage(text)) < replaced:
            note = self._ledger.block(
                "info", f"Compacted: a summary replaces {len(head)} messages in the model's context."
            )
            # The context may have grown meanwhile, but only at its end.
            await self._ledger.commit(records.Compacted(len(self._context.messages) - len(head), text, blocks=[note]))

    async def _summary(self, kit: Kit, head: list[Message], window: int, most: int) -> str:
        most, room = min(most, SUMMARY_CHARS), max(int(window * CHARS_PER_TOKEN / 2), LEAST_CHARS)
        try:
            text = await by_model(head, lambda question: self._ask(kit, question), room, most)
        except OllieError as error:
            await self._ledger.note("info", f"The model wrote no summary, so an outline stands in: {error}")
            text = without_model(head, most)
        return f"<summary-of-earlier-conversation>\n{text}\n</summary-of-earlier-conversation>"

    async def _kept_texts(self, request: str, chars: int) -> str:
        """What no summary is trusted with."""
        shared = ""
        with contextlib.suppress(OllieError):
            shared = await self._bus.ask(session_address(self._ledger.session), ReadPlan())
        texts = {"plan": self._ledger.state.plan, "session-plan": shared, "current-request": request}
        return "".join(f"\n\n<{tag}>\n{shorten(text, chars)}\n</{tag}>" for tag, text in texts.items() if text.strip())

    async def _ask(self, kit: Kit, question: str) -> str:
        model = kit.backend.compaction_model or kit.model
        query = ModelRequest(
            model, profiles.system_prompt(profiles.Profile(prompt="compaction.md")), [UserMessage(question)]
        )
        reply = await asking.ask(self._ledger, kit, query, min(self._bus.limits.retries, 2), aloud=False)
        await self._ledger.commit(records.Spent(kit.backend.name, model, reply.usage))
        if not reply.text.strip():
            raise OllieError(f"{model} answered with a tool call")
        return reply.text
