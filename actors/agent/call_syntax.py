"""Finds the places in a text that have the form of a tool call. No I/O.

Each family of models has its own syntax, which reaches Ollie as text when a server fails to parse it, and weak models
invent more. Patterns are used and not parsers, since such a call is often cut short or malformed, and is never run.
"""

import bisect
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from protocol.messages.toolhost import Tool

_MAX_SCANNED_CHARS = 100_000
"""Of a longer text, only so much of the start and of the end is searched."""
_NEARBY_CHARS = 300

_NAME = r"(?:functions?\.|default_api\.|tools?\.)?(?P<name>[A-Za-z_][\w-]{0,63})"
_QUOTE = r"""\\?["']?"""
_ARGUMENTS_KEY = r"(?:(?:tool|action|function)[_ ])?(?:arguments|args|parameters|params|input)"

_MARKER = re.compile(
    r"""
    (?: <(?:\w{1,20}:)? (?:tool|function)[_-]?(?:calls?|use|code|request) (?:\ [^<>\n]{0,100})? >
      | <[|｜] [^<>\n]{0,20}? (?:tool[_▁]?call|python_tag|action) [^<>\n]{0,30} >
      | <start_function_call> | \[TOOL_(?:CALLS?|REQUEST)\] | \bfunctools(?=\[) | ✿FUNCTION✿:?
    )
    (?= \s{0,40} (?: [{\[<] | ``` | [\w.:-]{1,80} (?:[({\[<]|\s{1,40}[{<]|\Z) | \Z ) )
    | <(?:\w{1,20}:)? (?:function|invoke|tool) (?:=|\ name=) ["']? [\w.-]{1,64} ["']? \s{0,4} (?:>|\{|\Z)
    | <[|｜]DSML[|｜] \w
    | (?: <\|channel\|>\w{1,20}\ to=\w | (?:^\w{1,30}\ )?to=functions\.\w )
    | ^\*\*\*\ Begin\ Patch$
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
"""The special tokens and tags with which models open a call, where something follows that could be one."""
_CLOSING_MARKER = re.compile(r"(?:^|(?<=[}>]))</[^<>\n]{0,10}(?:(?:tool|function)_calls?|invoke)>\s*\Z", re.MULTILINE)
"""All that is left of the markup if the server has swallowed the start of a call."""

_NAME_FIELD = re.compile(
    rf"\b(?:(?:tool|function|recipient)_)?(?:name|tool|function|action|call|command|type){_QUOTE}\s?[:>]\s{{0,8}}"
    rf"{_QUOTE}{_NAME}(?={_QUOTE}(?:[,}}<\r\n]|\Z))",
    re.IGNORECASE,
)
"""A field of JSON, YAML or XML that may name a tool."""
_ARGUMENTS_FIELD = re.compile(rf"\b{_ARGUMENTS_KEY}{_QUOTE}\s?[:>]", re.IGNORECASE)
_NEXT_FIELD = re.compile(rf"{_QUOTE},?\s{{0,40}}{_QUOTE}(?P<argument>\w+){_QUOTE}:")
_SCHEMA_FIELD = re.compile(rf"\bproperties{_QUOTE}:|\btype{_QUOTE}: ?{_QUOTE}object")

_NAME_WITH_ARGUMENT = [
    # shell {"cmd": ...}, with a few words or a fence between them.
    re.compile(
        rf"""(?<![\w.]){_NAME}(?=["'`*\]>]{{0,2}}(?: tool)?(?: with(?: \w+){{0,3}})?[:(]?\s{{0,8}}"""
        rf"(?:```\w*\s{{1,8}})?\{{\s{{0,40}}{_QUOTE}(?P<argument>\w+){_QUOTE}:)"
    ),
    # shell(cmd=...), at the start of a line, of a list or of code.
    re.compile(
        rf"(?:^[ \t]{{0,8}}(?:print\(|await )?|(?<=[\[`])|(?<=: )){_NAME}"
        r"""\(\s{0,40}(?:(?P<argument>\w+) ?[=:] ?["'\d\[{TF]|["']|\)\])""",
        re.MULTILINE,
    ),
    # <shell><cmd>..., <shell cmd="..."> and <shell>ls</shell>.
    re.compile(rf"<{_NAME}(?:(?:>\s{{0,40}}<| )(?P<argument>\w+)[>=]|>[^<>]{{1,300}}</(?P=name)>)"),
]
_COMMAND_FENCE = re.compile(r"(?<=```)(?:bash|sh|shell)\n")

_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})[^`\n]*$", re.MULTILINE)
_FENCE_PREAMBLE = re.compile(r"\s*(?:(?:#|//).*\n\s*)*(?:[{\[<]|(?:- )?\Z|tool_calls?:)")
"""What may come before a call in a block of code that is the call, and not a program that contains one."""


class CallForm(NamedTuple):
    """A piece of text with the form of a call."""

    start: int
    kind: Literal["markup", "call", "unknown tool", "command"]
    """A model's special markup; a call of a tool on offer, or of another; or a block of shell commands."""
    name: str = ""


class CallSite(NamedTuple):
    """A `CallForm`, with the place that it has in the Markdown around it."""

    form: CallForm
    setting: Literal["plain", "fenced", "inline"]
    """`inline` is between backquotes, or in a quotation or a table."""
    start: int
    end: int
    """These two enclose its fence, if it has one."""


class _Fence(NamedTuple):
    """The offsets of a fenced block of code."""

    start: int
    content_start: int
    end: int


def find_calls(text: str, tools: Mapping[str, Tool]) -> Iterator[CallSite]:
    """Yield each call in a text, in order. Calls with no blank line between them count as one."""
    forms = sorted(_find_forms(text, tools), key=lambda form: (form.start, form.kind != "markup"))
    if not forms and (closing := _CLOSING_MARKER.search(text, max(len(text) - _NEARBY_CHARS, 0))):
        forms = [CallForm(closing.start(), "markup")]
    fences = list(_find_fences(text)) if forms else []

    end = 0
    for form in forms:
        if form.start >= end and (site := _locate(text, form, fences)):
            if form.kind != "unknown tool":  # It may be only the wrapper of a call, as in {"type": "function", ...}.
                end = site.end
            yield site


def _find_forms(text: str, tools: Mapping[str, Tool]) -> Iterator[CallForm]:
    for match in _search(_MARKER, text):
        yield CallForm(match.start(), "markup")

    for match in _search(_NAME_FIELD, text):
        tool = tools.get(match["name"])
        if _has_arguments(text, match, tool):
            yield CallForm(match.start(), "call" if tool else "unknown tool", match["name"])

    for pattern in _NAME_WITH_ARGUMENT:
        for match in _search(pattern, text):
            tool = tools.get(match["name"])
            if tool and (match["argument"] is None or _takes(tool, match["argument"])):
                yield CallForm(match.start(), "call", tool.name)

    for match in _search(_COMMAND_FENCE, text):
        yield CallForm(match.end(), "command")


def _search(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    if len(text) <= 2 * _MAX_SCANNED_CHARS:
        yield from pattern.finditer(text)
    else:
        yield from pattern.finditer(text, 0, _MAX_SCANNED_CHARS)
        yield from pattern.finditer(text, len(text) - _MAX_SCANNED_CHARS)


def _has_arguments(text: str, name_field: re.Match[str], tool: Tool | None) -> bool:
    """Return whether a field that names a tool has arguments beside it. A tool's definition has a schema instead."""
    after = text[name_field.end() : name_field.end() + _NEARBY_CHARS]
    before = text[max(name_field.start() - _NEARBY_CHARS, 0) : name_field.start()]
    next_field = _NEXT_FIELD.match(after)
    if tool and (
        not after.partition("```")[0].strip("\"', \n") or (next_field and _takes(tool, next_field["argument"]))
    ):
        return True  # It was cut short, or its arguments are not nested.
    if _SCHEMA_FIELD.search(after) or (next_field and next_field["argument"] == "description"):
        return False
    return bool(_ARGUMENTS_FIELD.search(after) or _ARGUMENTS_FIELD.search(before))


def _takes(tool: Tool, argument: str) -> bool:
    return argument in tool.args.get("properties", {})


def _find_fences(text: str) -> Iterator[_Fence]:
    """Yield each block of code. One that is never closed runs to the end."""
    opening = None
    for line in _FENCE.finditer(text):
        if not opening:
            opening = line
        elif line[1].startswith(opening[1]):
            yield _Fence(opening.start(), opening.end(), line.end())
            opening = None
    if opening:
        yield _Fence(opening.start(), opening.end(), len(text))


def _locate(text: str, form: CallForm, fences: list[_Fence]) -> CallSite | None:
    """Return where a form stands, or None if it is a part of some program."""
    index = bisect.bisect_right(fences, form.start, key=lambda fence: fence.start)
    if index and form.start < fences[index - 1].end:
        fence = fences[index - 1]
        is_whole_block = _FENCE_PREAMBLE.match(text, fence.content_start, form.start)
        return CallSite(form, "fenced", fence.start, fence.end) if is_whole_block else None

    line_before = text[max(form.start - _NEARBY_CHARS, 0) : form.start].rpartition("\n")[2]
    if line_before.count("`") % 2 and "`" in (rest_of_line := _rest_of_line(text, form.start)):
        return CallSite(form, "inline", form.start, form.start + rest_of_line.index("`"))
    if line_before.lstrip().startswith(("> ", "| ")):
        return CallSite(form, "inline", form.start, form.start + len(_rest_of_line(text, form.start)))

    paragraph_end = text.find("\n\n", form.start)
    return CallSite(form, "plain", form.start, len(text) if paragraph_end < 0 else paragraph_end)


def _rest_of_line(text: str, start: int) -> str:
    return text[start : start + 10 * _NEARBY_CHARS].partition("\n")[0]
