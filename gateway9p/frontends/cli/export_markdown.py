"""Renders blocks as CommonMark in which no block's text can reach outside its own part, or bring HTML. No I/O."""

import json
import re

from markdown_it import MarkdownIt

from gateway9p.client.follow import BlockDict
from protocol.text import strip_ansi, truncate_line

_HIDDEN_ROLES = ("context", "reasoning")
_LABELS = {
    "error": "Error",
    "bypass": "Request to leave the sandbox",
    "bypass-resolved": "Answer to that request",
    "question": "Question",
    "answer": "Answer to that question",
}
_ACTIVE_TOKENS = ("html_block", "html_inline", "image")
"""What makes a viewer run or fetch something."""
_MARKUP = re.compile(r"[\\`*\[\]<>&~#!|$]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word is no markup."""
_MAX_TITLE_CHARS = 400

_parser = MarkdownIt("commonmark").enable("table")


def format_heading(level: int, title: str) -> str:
    """Return a heading, with a blank line after it."""
    return f"{'#' * level} {_escape(title)}\n\n"


def format_block(block: BlockDict) -> str:
    """Return a block's part of the document. It is empty for what only the model is meant to read."""
    role = block["role"]
    text = block["content"]
    sender = f" from {block['from']}" if "from" in block else ""
    if role in _HIDDEN_ROLES:
        return ""
    if role == "user":
        return format_heading(2, f"Prompt{sender}") + _fence(text)
    if role == "assistant":
        return _label("Model") + _quote(text)
    if role == "call":
        return _label(f"Call of {block['name']}") + _format_arguments(text)
    if role == "tool":
        label = "Error" if block.get("isError") else "Result"
        language = "diff" if block.get("format") == "diff" else "text"
        return _label(f"{label} of {block['name']}") + _fence(text, language)
    return _label(_LABELS.get(role, "Notice") + sender) + _fence(text)


def _format_arguments(arguments: str) -> str:
    """Show a lone command as it would be typed, and any other arguments as their JSON."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, dict) and list(parsed) == ["cmd"] and isinstance(parsed["cmd"], str):
        return _fence(parsed["cmd"], "sh")
    return _fence(arguments, "json")


def _quote(markdown: str) -> str:
    """Return a model's Markdown as a quotation, which ends any fence that it left open.

    Text with HTML, an image or a link definition, which would apply to the whole document, is fenced instead.
    """
    lines = strip_ansi(markdown).strip("\n").split("\n")
    quoted = "".join(f"> {line}\n" if line else ">\n" for line in lines)
    definitions: dict[str, object] = {}
    tokens = _parser.parse(quoted, definitions)
    tokens += [child for token in tokens for child in token.children or ()]
    # The parser passes over what is nested deeper than its limit, so that counts as unsafe too.
    is_too_deep = any(token.level + 1 >= _parser.options["maxNesting"] for token in tokens)
    if definitions or is_too_deep or any(token.type in _ACTIVE_TOKENS for token in tokens):
        return _fence(markdown, "markdown")
    return quoted + "\n"


def _fence(text: str, language: str = "text") -> str:
    """Return text in a code fence that is longer than any run of backticks in it."""
    text = strip_ansi(text).removesuffix("\n")
    longest = max(map(len, re.findall(r"`{2,}", text)), default=2)
    fence = "`" * (longest + 1)
    return f"{fence}{language}\n{text}\n{fence}\n\n"


def _label(title: str) -> str:
    return f"**{_escape(title)}:**\n\n"


def _escape(title: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", truncate_line(title, _MAX_TITLE_CHARS))
