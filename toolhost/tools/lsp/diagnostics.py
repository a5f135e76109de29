"""Reports all of a file's diagnostics, or the errors that an edit has caused. It never reports an older text's."""

import asyncio
import collections
import contextlib
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path
from toolhost.tools.lsp.client import EDIT_CHECK_SECONDS
from toolhost.tools.lsp.document import Diagnostics, OpenDocument
from toolhost.tools.lsp.query import LspQuery, format_rows, to_one_line
from toolhost.tools.lsp.source import ColumnMetric, LspSource
from toolhost.tools.lsp.workspace import LspWorkspace

_ERROR = 1
_SEVERITY_NAMES = {_ERROR: "error", 2: "warning", 3: "note", 4: "hint"}
_MAX_ROWS = 100
_MAX_ROWS_AFTER_EDIT = 10
_TIMEOUT_SECONDS = 20

# After an edit, the most recently used other files are checked too, if that is quick.
_MAX_OTHER_FILES = 3
_OTHER_FILES_SECONDS = 1.0


async def check_file(query: LspQuery) -> str:
    """List the file's diagnostics, or say that the server has not reported yet."""
    workspace = query.workspace
    source = query.source
    document = workspace.documents[source.path]

    # Errors that were reported before are checked afresh: their fix may be unwatched, as a newly installed package is.
    if document.reported and _new_errors([], document.diagnostics):
        document.needs_reopen = True
        await workspace.send_text(source.path, source.text)

    timeout = min(_TIMEOUT_SECONDS, workspace.config.timeout / 2)
    diagnostics = await _diagnostics_within(timeout, workspace, document)
    if diagnostics is None:
        return f"Diagnostics are pending: {workspace.config.name} has not reported in {timeout:g} s. Ask again."

    document.reported = True
    rows = _format_diagnostics(query, source, diagnostics)
    return format_rows(rows, _MAX_ROWS) or f"No errors or warnings in {quote_path(query.relative_path(source.path))}."


async def check_edit(query: LspQuery) -> str:
    """List the errors that an edit has caused. The caller sets the timeout, and has not sent the new text yet."""
    workspace = query.workspace
    source = query.source
    old_text = source.clean(query.request.before)

    # Get the old text's diagnostics, to compare with. A new file has none.
    document = workspace.documents.get(source.path)
    baseline = document.diagnostics_for(old_text) if document else None
    if baseline is None and old_text:
        workspace.outdated.add(source.path)  # Time may run out while the server holds the old text.
        document = await workspace.send_text(source.path, old_text)
        baseline = await _diagnostics_within(EDIT_CHECK_SECONDS / 2, workspace, document)
    lacks_baseline = baseline is None and bool(old_text)

    others = [other for other in workspace.documents.values() if other.path != source.path and other.ever_checked]
    document = await workspace.send_text(source.path, source.text, is_saved=True)
    other_files_check = asyncio.create_task(_check_other_files(query, others[-_MAX_OTHER_FILES:]))
    try:
        diagnostics = await workspace.wait_for_diagnostics(document)
        other_rows = await other_files_check
    finally:
        other_files_check.cancel()

    rows = _format_diagnostics(query, source, _new_errors(baseline or [], diagnostics)) + other_rows
    if not rows:
        return f"[{workspace.config.name} finds no new errors in this file.]"
    title = "errors, which may be older than this edit" if lacks_baseline else "new errors"
    return f"[{workspace.config.name} finds {title}:]\n{format_rows(rows, _MAX_ROWS_AFTER_EDIT)}"


async def _check_other_files(query: LspQuery, documents: list[OpenDocument]) -> list[str]:
    """Return rows for the new errors in other files, as far as they can be had in time."""
    rows: list[str] = []
    with contextlib.suppress(Exception):  # These are a bonus, and a broken server shows in the edited file's check.
        async with asyncio.timeout(_OTHER_FILES_SECONDS):
            baselines = [document.diagnostics for document in documents]
            for document in documents:
                await query.workspace.send_text(document.path, document.text)
            for document, baseline in zip(documents, baselines, strict=True):
                errors = _new_errors(baseline, await query.workspace.wait_for_diagnostics(document))
                with contextlib.suppress(ToolError):
                    rows += _format_diagnostics(query, LspSource.read(document.path), errors)
    return rows


async def _diagnostics_within(timeout: float, workspace: LspWorkspace, document: OpenDocument) -> Diagnostics | None:
    try:
        return await asyncio.wait_for(workspace.wait_for_diagnostics(document), timeout)
    except TimeoutError:
        return None


def _new_errors(old: Diagnostics, new: Diagnostics) -> Diagnostics:
    """Return the errors that `old` lacks. Only messages are compared, because an edit moves the errors below it."""
    unmatched = collections.Counter(item["message"] for item in old if _severity(item) == _ERROR)
    errors = []
    for item in new:
        if _severity(item) != _ERROR:
            continue
        if unmatched[item["message"]]:
            unmatched[item["message"]] -= 1
        else:
            errors.append(item)
    return errors


def _format_diagnostics(query: LspQuery, source: LspSource, diagnostics: Diagnostics) -> list[str]:
    """Format a row for each diagnostic, the most severe first."""
    byte_counting_linters = query.workspace.config.counts_bytes.split()
    rows = []
    for item in sorted(diagnostics, key=lambda item: (_severity(item), item["range"]["start"]["line"])):
        metric = ColumnMetric("utf-8") if item.get("source") in byte_counting_linters else None
        location = query.format_position(source, item["range"]["start"], metric)
        rows.append(f"{location}: {_SEVERITY_NAMES[_severity(item)]}: {to_one_line(item['message'], 400)}")
    return rows


def _severity(item: dict[str, Any]) -> int:
    return int(item.get("severity") or _ERROR)
