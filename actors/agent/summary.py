"""Summarizes old messages for compaction: with a model where that works, and as a plain outline where it does not."""

from collections.abc import Awaitable, Callable, Sequence

from actors.backends.types import AssistantMessage, ErrorKind, Message, ModelError, ToolMessage
from actors.journal.context import cut_middle
from protocol.text import truncate_line

MIN_CHUNK_CHARS = 1500

_MAX_CHUNKS = 12
_MAX_RESULT_CHARS = 2000
_MAX_ARGUMENT_CHARS = 1000


async def summarize_with_model(
    messages: Sequence[Message], ask_model: Callable[[str], Awaitable[str]], chunk_chars: int, max_chars: int
) -> str:
    """Return a summary of about `max_chars` at most. Each request has one chunk of the text, and the summary so far.

    A request for a summary can overflow the window too. The chunks are then halved.
    """
    transcript = "\n".join(_format_message(message, chunk_chars) for message in messages)
    remaining = cut_middle(transcript, chunk_chars * _MAX_CHUNKS)
    summary = ""
    while remaining:
        prompt = f"<transcript>\n{remaining[:chunk_chars]}\n</transcript>\n\nWrite the summary."
        if summary:
            prompt = f"<summary-so-far>\n{cut_middle(summary, chunk_chars // 2)}\n</summary-so-far>\n\n{prompt}"
        try:
            summary = await ask_model(prompt)
        except ModelError as error:
            chunk_chars = min(chunk_chars, len(remaining)) // 2
            if error.kind is not ErrorKind.OVERFLOW or chunk_chars < MIN_CHUNK_CHARS:
                raise
            remaining = cut_middle(remaining, chunk_chars * _MAX_CHUNKS)
        else:
            remaining = remaining[chunk_chars:]
    return cut_middle(summary.strip(), max_chars)


def summarize_as_outline(messages: Sequence[Message], max_chars: int) -> str:
    """Return the first message, which holds any earlier summary, and a line for each of the latest that fit."""
    first = _format_message(messages[0], max_chars // 2)
    chars_left = max_chars - len(first)
    lines = []
    for message in reversed(messages[1:]):
        width = 100 if isinstance(message, ToolMessage) else 400
        line = truncate_line(_format_message(message, max_chars=150), width)
        chars_left -= len(line) + 1
        if chars_left < 0:
            break
        lines.append(line)
    return "\n".join([first, *reversed(lines)])


def _format_message(message: Message, max_chars: int) -> str:
    """Return a message as labelled text, with each of its parts cut to `max_chars`."""
    if isinstance(message, ToolMessage):
        return f"RESULT: {cut_middle(message.text, min(max_chars, _MAX_RESULT_CHARS))}"
    if isinstance(message, AssistantMessage):
        lines = [f"AGENT: {cut_middle(message.text, max_chars)}"] if message.text else []
        for call in message.calls:
            lines.append(f"CALL {call.name}: {cut_middle(call.arguments, min(max_chars, _MAX_ARGUMENT_CHARS))}")
        return "\n".join(lines)
    return f"USER: {cut_middle(message.text, max_chars)}"
