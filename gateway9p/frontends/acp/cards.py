"""Calls, results and plans, in the shapes that an editor draws. There is no I/O here."""

import json
import os
import re

from gateway9p.client.follow import Block
from gateway9p.client.formatting import gist, steps
from gateway9p.frontends.acp.rpc import Json
from protocol.text import strip_ansi

KINDS = {
    "execute": "shell",
    "edit": "file_write file_edit code_rewrite lsp_rename",
    "read": "file_read code_outline codebase_overview lsp_hover lsp_diagnostics skill_load memory_wake memory_zoom",
    "search": "file_grep file_glob code_symbols code_query code_dependencies lsp_definition lsp_references "
    "lsp_symbols lsp_completion skill_list memory_recall",
    "think": "reasoning_think subagent_spawn",
    "fetch": "web_fetch",
}
_KIND = {tool: kind for kind, tools in KINDS.items() for tool in tools.split()}
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d{1,9})(?:,(\d+))? @@")


def text(content: str) -> Json:
    return {"type": "text", "text": content}


def fenced(content: str, language: str = "") -> str:
    """Editors render Markdown, and output must stay text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{strip_ansi(content).rstrip()}\n{fence}"


def shown(markdown: str) -> Json:
    return {"type": "content", "content": text(markdown)}


def _arguments(call: Block) -> Json:
    try:
        return dict(json.loads(call["content"]))
    except (ValueError, TypeError, RecursionError):
        return {}


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(path) if path[:2] == "~/" else path))


def started(call: Block, cwd: str) -> Json:
    given, name = _arguments(call), call["name"]
    card: Json = {
        "toolCallId": call["id"],
        "title": f"{name * (name != 'shell')} {gist(call['content'])}".strip() or name,
        "kind": _KIND.get(name, "other"),
        "status": "in_progress",
        "rawInput": given,
    }
    if isinstance(path := given.get("path"), str) and name != "client_9p":
        line = given.get("line", given.get("offset"))
        at = {"line": line} if type(line) is int and 0 < line < 1 << 32 else {}
        card["locations"] = [{"path": _absolute(path, cwd), **at}]
    return card


def finished(call: Block, result: Block, cwd: str) -> Json:
    output, failed = result["content"], result.get("isError")
    card: Json = {"toolCallId": call["id"], "status": "failed" if failed else "completed"}
    is_diff = result.get("format") == "diff" and not failed
    if is_diff and (changes := _changes(call, output)):
        places = [{"path": _absolute(path, cwd), "line": line} for path, line, _, _ in changes]
        card["locations"] = places
        card["content"] = [
            {"type": "diff", "path": place["path"], "oldText": old, "newText": new}
            for place, (_, _, old, new) in zip(places, changes, strict=True)
        ]
    elif output.strip():
        card["content"] = [shown(fenced(output, "diff" * is_diff))]
    return card


def _changes(call: Block, diff: str) -> list[tuple[str, int, str | None, str]]:
    """The path, line, old text and new text of each. A tool's diff may be cut short, while its arguments are whole."""
    given = {key: value for key, value in _arguments(call).items() if isinstance(value, str)}
    if diff.startswith("--- /dev/null\n") and {"path", "content"} <= set(given):
        return [(given["path"], 1, None, given["content"])]
    if hunks := _hunks(diff):
        one_file = "path" in given and call["name"] in ("file_edit", "file_write")
        return [(given["path"] if one_file else path, *rest) for path, *rest in hunks]  # type: ignore[misc]
    if {"path", "old_string", "new_string"} <= set(given) and (first := _HUNK.search(diff)):
        return [(given["path"], max(int(first[2]), 1), given["old_string"], given["new_string"])]
    return []


def _hunks(diff: str) -> list[tuple[str, int, str | None, str]]:
    """None at all, unless each is whole."""
    found: list[tuple[str, int, str | None, str]] = []
    path, lines = "", iter(re.sub(r"\n\\ No newline.*", "\0", diff).split("\n"))
    for line in lines:
        if line.startswith("+++ "):
            path = line[4:].partition("\t")[0]
        elif head := _HUNK.match(line):
            old: list[str] = []
            new: list[str] = []
            while (str(len(old)), str(len(new))) != (head[1] or "1", head[3] or "1"):
                sign, body = (row := next(lines, ""))[:1], row[1:]
                if sign not in (" ", "-", "+") or (len(body) > 190 and "…" in body):
                    return []
                body = body[:-1] if body.endswith("\0") else body + "\n"
                old += [body] * (sign != "+")
                new += [body] * (sign != "-")
            found.append((path, max(int(head[2]), 1), "".join(old), "".join(new)))
        elif line.startswith("[") and "not shown" in line:
            return []
    return found if path else []


def plan(written: str) -> list[Json]:
    return [{"content": content, "priority": "medium", "status": status} for status, content in steps(written)]
