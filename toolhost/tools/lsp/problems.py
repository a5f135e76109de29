"""Diagnostics: all of a file's, or the errors that an edit has brought. Never those of an older text."""

import asyncio
import collections
import contextlib
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quoted
from toolhost.tools.lsp.client import WAIT_SECONDS
from toolhost.tools.lsp.queries import Inquiry, listing, one_line
from toolhost.tools.lsp.source import Ruler, Source
from toolhost.tools.lsp.workspace import Document, Report, Workspace

_SEVERITIES = {1: "error", 2: "warning", 3: "note", 4: "hint"}
_SHOWN, _SHOWN_AFTER_EDIT = 100, 10
_PATIENCE_SECONDS = 20
_NEIGHBOURS, _NEIGHBOUR_SECONDS = 3, 1.0
"""After an edit so many other files, the last used, are checked too, if they are that quick."""


async def diagnostics(inquiry: Inquiry) -> str:
    workspace, source = inquiry.workspace, inquiry.source
    document = workspace.documents[source.path]
    # What mends an error may lie unwatched, as a new package does.
    if document.told and _new_errors([], document.report):
        document.behind = True
        await workspace.show(source.path, source.text)
    seconds = min(_PATIENCE_SECONDS, workspace.spec.timeout / 2)
    report = await _within(seconds, workspace, document)
    if report is None:
        return f"Diagnostics are pending: {workspace.spec.name} has not reported in {seconds:g} s. Ask again."
    document.told = True
    rows = _rows(inquiry, source, report)
    return listing(rows, _SHOWN) or f"No errors or warnings in {quoted(inquiry.relative(source.path))}."


async def edited(inquiry: Inquiry) -> str:
    """The caller sets the deadline. The server has not been shown the new text yet."""
    workspace, source = inquiry.workspace, inquiry.source
    before, document = source.as_shown(inquiry.question.before), workspace.documents.get(source.path)
    known = document.report_on(before) if document else None
    if known is None and before:
        workspace.outdated.add(source.path)  # Time may run out while it has the old text.
        known = await _within(WAIT_SECONDS / 2, workspace, await workspace.show(source.path, before))
    others = [each for each in workspace.documents.values() if each.path != source.path and each.ever_checked]
    document = await workspace.show(source.path, source.text)
    elsewhere: list[str] = []
    checking = asyncio.create_task(_check_others(inquiry, others[-_NEIGHBOURS:], elsewhere))
    try:
        report = await workspace.check(document)
        await checking
    finally:
        checking.cancel()
    rows = _rows(inquiry, source, _new_errors(known or [], report)) + elsewhere
    if not rows:
        return f"[{workspace.spec.name} finds no new errors in this file.]"
    title = "errors, which may be older than this edit" if known is None and before else "new errors"
    return f"[{workspace.spec.name} finds {title}:]\n{listing(rows, _SHOWN_AFTER_EDIT)}"


async def _check_others(inquiry: Inquiry, documents: list[Document], rows: list[str]) -> None:
    with contextlib.suppress(Exception):  # They are a bonus; trouble with the server shows in the main check.
        async with asyncio.timeout(_NEIGHBOUR_SECONDS):
            known = [document.report for document in documents]
            for document in documents:
                await inquiry.workspace.show(document.path, document.text)
            for document, old in zip(documents, known, strict=True):
                new = _new_errors(old, await inquiry.workspace.check(document))
                with contextlib.suppress(ToolError):
                    rows += _rows(inquiry, Source.read(document.path), new)


async def _within(seconds: float, workspace: Workspace, document: Document) -> Report | None:
    try:
        return await asyncio.wait_for(workspace.check(document), seconds)
    except TimeoutError:
        return None


def _new_errors(old: Report, new: Report) -> Report:
    """By their words, since an edit moves the errors that it does not cause."""
    known = collections.Counter(item["message"] for item in old if _severity(item) == 1)
    found = []
    for item in new:
        if _severity(item) == 1:
            known[item["message"]] -= 1
            if known[item["message"]] < 0:
                found.append(item)
    return found


def _rows(inquiry: Inquiry, source: Source, report: Report) -> list[str]:
    rows = []
    for item in sorted(report, key=lambda item: (_severity(item), item["range"]["start"]["line"])):
        in_bytes = item.get("source") in inquiry.workspace.spec.counts_bytes.split()
        place = inquiry.place(source, item["range"]["start"], Ruler("utf-8") if in_bytes else None)
        rows.append(f"{place}: {_SEVERITIES[_severity(item)]}: {one_line(item['message'], 400)}")
    return rows


def _severity(item: dict[str, Any]) -> int:
    return int(item.get("severity") or 1)
