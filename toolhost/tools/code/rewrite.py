"""code_rewrite: replaces the nodes that a query captures, in every file or in none."""

import ast
import bisect
import json
import warnings
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from protocol.text import pluralize
from toolhost.tools.code import source, workers
from toolhost.tools.code.languages import Language
from toolhost.tools.code.patterns import Search
from toolhost.tools.code.scope import IGNORED
from toolhost.tools.code.source import Source, tree_sitter
from toolhost.tools.common import changeset, diff
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.changeset import Change
from toolhost.tools.common.display import excerpt, place, printable, quoted
from toolhost.tools.common.encoding import as_legacy
from toolhost.tools.common.splice import advance
from toolhost.tools.lsp.client import with_new_errors

# One file with some nodes replaced: every other byte as it was, and no new syntax error.


Span = tuple[int, int]

# Their grammars let much through, such as wrong indentation, or a second value after the first.
_STRICT: dict[str, Callable[[str], object]] = {"python": ast.parse, "json": json.loads}


def outermost(spans: set[Span]) -> list[Span]:
    """A node inside another goes with it."""
    kept: list[Span] = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not kept or start >= kept[-1][1]:
            kept.append((start, end))
    return kept


def replaced(source: Source, spans: list[Span], replacement: str) -> Source:
    """The spans count bytes of what was parsed; `replacement` has LF endings."""
    text, layout = source.text, source.layout
    new = as_legacy(replacement) if layout.is_legacy(text) else replacement
    if new is None:
        raise ToolError(
            f"{quoted(source.path)} is not UTF-8, and the replacement has characters that Windows-1252 "
            "lacks; nothing was changed, so write them as escapes, or convert the file with iconv first"
        )
    new = new.replace("\n", layout.ending(text))
    pieces: list[str] = []
    parsed = saved = 0
    for start, end in spans:
        kept = advance(text, saved, len(source.data[parsed:start].decode()))
        # So that a node which is its own replacement keeps even mixed line endings.
        parsed, after = end, advance(text, kept, len(old := source.data[start:end].decode()))
        pieces += text[saved:kept], text[kept:after] if old == replacement else new
        saved = after
    return Source(source.path, layout.encode("".join([*pieces, text[saved:]])))


def check(
    language: Language, before: Source, root: tree_sitter.Node, after: Source, spans: list[Span], size: int
) -> None:
    """Each span has become `size` bytes. An error that was there may stay, but not grow or multiply."""
    starts = [start for start, _ in spans]
    shifts = [0, *accumulate(size - (end - start) for start, end in spans)]

    def moved(offset: int, is_end: bool) -> int:
        passed = bisect.bisect_left(starts, offset)
        if passed and offset < spans[passed - 1][1]:
            return starts[passed - 1] + shifts[passed - 1] + size * is_end
        return offset + shifts[passed]

    old = [(moved(each.start, False), moved(each.end, True)) for each in source.faults(before, root)]
    areas = outermost(set(old))
    new = source.faults(after, source.parse(language, after.data))
    for fault in new:
        at = bisect.bisect_right(areas, fault.start, key=lambda area: area[0])
        if not at or areas[at - 1][1] < fault.end:
            raise _refusal(after, fault.line, fault.column)
    if len(new) > len(old):
        raise _refusal(after, new[-1].line, new[-1].column)
    strict = _STRICT.get(language.name)
    if strict and (spot := _objection(strict, after)) and not _objection(strict, before):
        raise _refusal(after, *spot)


def _objection(strict: Callable[[str], object], source: Source) -> tuple[int, int] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            strict(source.data.decode())
    except SyntaxError as error:
        return error.lineno or 1, error.offset or 1
    except json.JSONDecodeError as error:
        return error.lineno, error.colno
    except (ValueError, RecursionError, MemoryError):
        return 1, 1
    return None


def _refusal(after: Source, line: int, column: int) -> ToolError:
    text = after.data.split(b"\n", line)[:line][-1].decode()
    return ToolError(
        f"nothing was changed, because the result would not parse at {place(after.path, line, column)}:\n"
        f"{printable(excerpt(text, 200, column - 1))}\n"
        "The replacement is literal text, in place of the whole captured node; mend it, or capture another."
    )


_DIFFS = 16_000


class _Edit(NamedTuple):
    change: Change
    places: int
    nested: int


def run(arguments: Arguments) -> str:
    capture = arguments.word("capture").strip().removeprefix("@")
    replacement = arguments.text("replacement").replace("\r\n", "\n")
    search = Search(arguments)
    if capture not in search.captures:
        raise ToolError(f"the query has no capture {capture!r:.60}; it has {', '.join(search.captures):.500}")

    def revise(path: str) -> _Edit | None:
        before = source.read(path)
        root, matches = search.matches(before)
        nodes = {node.byte_range for each in matches for node in each.get(capture, ()) if not node.is_missing}
        if not nodes:
            return None
        spans = outermost(nodes)
        after = replaced(before, spans, replacement)
        if after.saved == before.saved:
            return _Edit(Change(b"", b"", ""), 0, 0)
        check(search.language, before, root, after, spans, len(replacement.encode()))
        shown = diff.unified(path, before.layout.unix(before.text), after.layout.unix(after.text))
        return _Edit(Change(before.saved, after.saved, shown), len(spans), len(nodes) - len(spans))

    results = search.scope.usable(workers.each(revise, search.paths))
    matched = {path: edit for path, edit in results if edit}
    edits = {path: edit for path, edit in matched.items() if edit.places}
    if lost := [each for each in search.scope.skipped if isinstance(each, workers.Lost)]:
        raise ToolError(f"nothing was changed, because {lost[0]}")
    if not edits:
        cause = "every capture reads like the replacement already" if matched else "the query captures nothing"
        cure = "" if matched else f" Try it with code_query. {IGNORED}"
        raise ToolError("\n".join([f"nothing was changed: {cause} in {search.covered()}.{cure}", *search.notes()]))
    changes = {path: edit.change for path, edit in edits.items()}
    # Before saving, so that nothing can fail once the files have changed.
    report = "\n".join([*changeset.shown(changes, _DIFFS), _total(edits), *search.notes()])
    try:
        changeset.apply(changes)
    except ToolError as failure:
        raise ToolError(f"nothing was changed: {failure}") from None
    path, change = next(iter(changes.items()))
    return report if len(edits) > 1 else with_new_errors(report, path, source.Source(path, change.before).text)


def _total(edits: dict[str, _Edit]) -> str:
    places, nested = sum(edit.places for edit in edits.values()), sum(edit.nested for edit in edits.values())
    inside = f", with {pluralize(nested, 'more capture')} inside them" * bool(nested)
    return f"[Replaced {pluralize(places, 'node')} in {pluralize(len(edits), 'file')}{inside}.]"
