"""A conversation as its readers see it."""

import msgspec

from protocol.text import strip_ansi


class Block(msgspec.Struct, omit_defaults=True, gc=False):
    role: str
    id: str
    content: str
    time: float
    turn: int
    name: str = ""
    call: str = ""
    format: str = ""
    is_error: bool | None = msgspec.field(default=None, name="isError")
    sender: str = msgspec.field(default="", name="from")
    partial: bool = False


def render(block: Block) -> str:
    """A finished block as text that is safe on a terminal, with a blank line after it."""
    if block.role in ("context", "reasoning"):
        return ""
    text = block.content if block.role == "assistant" else f"[{_label(block)}] {block.content.rstrip()}"
    return strip_ansi(text) + separator(text)


def separator(text: str) -> str:
    return "\n" if text.endswith("\n") else "\n\n"


def _label(block: Block) -> str:
    words = (block.role, block.name, block.sender and f"from {block.sender}", "failed" if block.is_error else "")
    return " ".join(filter(None, words))
