"""Blocks: the units of a conversation as users and front ends see it."""

import msgspec

from protocol.text import strip_ansi


class Block(msgspec.Struct, omit_defaults=True, gc=False):
    """One entry of a transcript, such as a prompt, an answer, a tool call or its result.

    Its JSON form is public (see `chat.raw` in docs/tree.md) and is stored in journals.
    """

    role: str
    id: str
    content: str
    time: float
    turn: int
    name: str = ""
    """The tool's name, for a call or a result."""
    call: str = ""
    """The id of the call block that this block belongs to."""
    question: str = ""
    """For an answer, the id of its question's block."""
    format: str = ""
    is_error: bool | None = msgspec.field(default=None, name="isError")
    sender: str = msgspec.field(default="", name="from")
    """Who sent a prompt, if it was not the owner."""
    partial: bool = False
    """The block is still arriving from the model, or from a tool."""


def render(block: Block) -> str:
    """Return a finished block as text that is safe on a terminal, with a blank line after it."""
    if block.role in ("context", "reasoning", "changes"):
        return ""
    if block.role == "assistant":
        text = block.content
    else:
        text = f"[{_label(block)}] {block.content.rstrip()}"
    return strip_ansi(text) + separator(text)


def separator(text: str) -> str:
    """Return the newlines that leave one blank line after `text`."""
    return "\n" if text.endswith("\n") else "\n\n"


def _label(block: Block) -> str:
    words = [block.role]
    if block.name:
        words.append(block.name)
    if block.sender and block.sender != block.name:
        words.append(f"from {block.sender}")
    if block.is_error:
        words.append("failed")
    return " ".join(words)
