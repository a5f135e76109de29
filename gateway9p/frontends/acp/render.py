"""Conversion of tool calls, results and plans into the JSON shapes that an editor draws. There is no I/O here."""

import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from gateway9p.client import formatting
from gateway9p.client.follow import BlockDict
from gateway9p.frontends.acp.rpc import Json
from protocol.text import strip_ansi

_TOOLS_BY_KIND = {
    "execute": "shell process",
    "edit": "file_write file_edit apply_patch code_rewrite lsp_rename",
    "read": "file_read code_outline codebase_overview lsp_hover lsp_diagnostics skill_load memory_wake memory_zoom",
    "search": "file_grep file_glob code_symbols code_query code_dependencies lsp_definition lsp_references "
    "lsp_symbols lsp_completion skill_list memory_recall",
    "think": "reasoning_think subagent_spawn",
    "fetch": "web_fetch",
}
"""The shipped tools under ACP's kinds of tool call, from which an editor picks an icon."""
_KIND_BY_TOOL = {tool: kind for kind, tools in _TOOLS_BY_KIND.items() for tool in tools.split()}

_MAX_LINE_NUMBER = (1 << 32) - 1
_HUNK_HEADER = re.compile(r"@@ -\d+(?:,(?P<old_count>\d+))? \+(?P<start>\d{1,9})(?:,(?P<new_count>\d+))? @@")
_NO_NEWLINE = "\0"
"""While a diff is parsed, this ends a line that has no newline in the file."""
_TRUNCATED_LINE_LENGTH = 190
"""A diff line that is longer than this, and has an ellipsis, was probably shortened by the tool."""


class _TextChange(NamedTuple):
    """One replacement in a file, which starts at `line`. `old_text` is None if the file is new."""

    path: str
    line: int
    old_text: str | None
    new_text: str


def text_content(text: str) -> Json:
    """Return a content block of Markdown text."""
    return {"type": "text", "text": text}


def fence(text: str, language: str = "") -> str:
    """Wrap text in a code fence that it cannot close. Editors render Markdown, and a tool's output must stay text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    backticks = "`" * max(3, longest_run + 1)
    return f"{backticks}{language}\n{strip_ansi(text).rstrip()}\n{backticks}"


def fenced_output(text: str, language: str = "") -> Json:
    """Return an item of a tool call's content that shows text literally."""
    return {"type": "content", "content": text_content(fence(text, language))}


def plan_entries(plan: str) -> list[Json]:
    """Return the entries of a `plan` update."""
    return [{"content": text, "priority": "medium", "status": status} for status, text in formatting.parse_plan(plan)]


def tool_call(call: BlockDict, cwd: str) -> Json:
    """Return the fields of the `tool_call` update for a call that has started."""
    tool = call["name"]
    arguments = _parse_arguments(call)
    summary = formatting.summarize_arguments(call["content"])
    title = summary if tool == "shell" else f"{tool} {summary}"
    update: Json = {
        "toolCallId": call["id"],
        "title": title.strip() or tool,
        "kind": _KIND_BY_TOOL.get(tool, "other"),
        "status": "in_progress",
        "rawInput": arguments,
    }

    path = arguments.get("path")
    if isinstance(path, str) and tool != "client_9p":  # That tool's path is in the tree, not on disk.
        location: Json = {"path": _absolute_path(path, cwd)}
        line = arguments.get("line", arguments.get("offset"))
        if type(line) is int and 1 <= line <= _MAX_LINE_NUMBER:
            location["line"] = line
        update["locations"] = [location]
    return update


def tool_result(call: BlockDict, result: BlockDict, cwd: str) -> Json:
    """Return the fields of the `tool_call_update` for a finished call. A diff is sent as one only if it is exact."""
    output = result["content"]
    failed = result.get("isError")
    update: Json = {"toolCallId": call["id"], "status": "failed" if failed else "completed"}

    is_diff = result.get("format") == "diff" and not failed
    changes = _find_changes(call, output) if is_diff else []
    if changes:
        update["locations"] = []
        update["content"] = []
        for change in changes:
            path = _absolute_path(change.path, cwd)
            update["locations"].append({"path": path, "line": change.line})
            diff = {"type": "diff", "path": path, "oldText": change.old_text, "newText": change.new_text}
            update["content"].append(diff)
    elif output.strip():
        update["content"] = [fenced_output(output, "diff" if is_diff else "")]
    return update


def _parse_arguments(call: BlockDict) -> Json:
    try:
        return dict(json.loads(call["content"]))
    except (ValueError, TypeError, RecursionError):
        return {}


def _absolute_path(path: str, cwd: str) -> str:
    if path.startswith("~/"):
        path = os.path.expanduser(path)
    return os.path.normpath(os.path.join(cwd, path))


def _find_changes(call: BlockDict, diff: str) -> list[_TextChange]:
    """Return the exact changes that a call made, or an empty list if they cannot be known.

    A tool may shorten its diff, so the call's arguments, which are always whole, are a second source.
    """
    arguments = {key: value for key, value in _parse_arguments(call).items() if isinstance(value, str)}
    if diff.startswith("--- /dev/null\n") and {"path", "content"} <= arguments.keys():
        return [_TextChange(path=arguments["path"], line=1, old_text=None, new_text=arguments["content"])]

    if changes := _parse_diff(diff):
        if "path" in arguments and call["name"] in ("file_edit", "file_write"):
            return [change._replace(path=arguments["path"]) for change in changes]
        return changes

    header = _HUNK_HEADER.search(diff)
    if header and {"path", "old_string", "new_string"} <= arguments.keys():
        change = _TextChange(
            path=arguments["path"],
            line=_first_line(header),
            old_text=arguments["old_string"],
            new_text=arguments["new_string"],
        )
        return [change]
    return []


def _parse_diff(diff: str) -> list[_TextChange]:
    """Return a change for each hunk of a unified diff, or an empty list if any part of the diff was left out."""
    changes = []
    path = ""
    lines = iter(re.sub(r"\n\\ No newline.*", _NO_NEWLINE, diff).split("\n"))
    for line in lines:
        if line.startswith("+++ "):
            path = line.removeprefix("+++ ").partition("\t")[0]
        elif header := _HUNK_HEADER.match(line):
            change = _parse_hunk(path, header, lines)
            if not change:
                return []
            changes.append(change)
        elif line.startswith("[") and "not shown" in line:
            return []
    return changes if path else []


def _parse_hunk(path: str, header: re.Match[str], lines: Iterator[str]) -> _TextChange | None:
    """Consume the lines of one hunk. Return None if it is incomplete."""
    # The counts are compared as text, because `int` refuses a very long number.
    expected_counts = (header["old_count"] or "1", header["new_count"] or "1")
    old_lines: list[str] = []
    new_lines: list[str] = []
    while (str(len(old_lines)), str(len(new_lines))) != expected_counts:
        line = next(lines, "")
        sign = line[:1]
        text = line[1:]
        if sign not in (" ", "-", "+") or (len(text) > _TRUNCATED_LINE_LENGTH and "…" in text):
            return None
        text = text.removesuffix(_NO_NEWLINE) if text.endswith(_NO_NEWLINE) else text + "\n"
        if sign != "+":
            old_lines.append(text)
        if sign != "-":
            new_lines.append(text)
    return _TextChange(path=path, line=_first_line(header), old_text="".join(old_lines), new_text="".join(new_lines))


def _first_line(header: re.Match[str]) -> int:
    return max(int(header["start"]), 1)  # A hunk that empties a file starts at line 0.
