"""The tool `code_rewrite`: replaces the nodes that a query captures, in every file or in none.

Every other byte stays as it was, and a rewrite that would add a syntax error is refused.
"""

import ast
import bisect
import functools
import json
import warnings
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from protocol.text import pluralize
from toolhost.tools.code import grammars, workers
from toolhost.tools.code.grammars import tree_sitter
from toolhost.tools.code.languages import Language
from toolhost.tools.code.patterns import QuerySearch
from toolhost.tools.code.scope import IGNORED_NOTE
from toolhost.tools.code.source import CodeFile, read_source
from toolhost.tools.common import changeset, diff, placeholder
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.changeset import FileUpdate
from toolhost.tools.common.display import excerpt, format_location, printable
from toolhost.tools.common.encoding import TextEncoder
from toolhost.tools.common.splice import skip_shown
from toolhost.tools.lsp.client import append_new_errors

_DIFF_BUDGET = 16_000  # Bytes.
# The tree-sitter grammars of these languages accept too much, such as wrong indentation or a second top-level value.
_STRICT_PARSERS: dict[str, Callable[[str], object]] = {"python": ast.parse, "json": json.loads}

_ByteRange = tuple[int, int]  # A start and an end in `CodeFile.data`.


class _FileRewrite(NamedTuple):
    """The rewrite of one file. If `replaced` is 0, every captured node equals the replacement already."""

    change: FileUpdate
    replaced: int
    nested: int
    """How many more captured nodes lay inside the replaced ones."""


def run(arguments: Arguments) -> str:
    """Rewrite the files, and return their diffs."""
    capture = arguments.nonempty_text("capture").strip().removeprefix("@")
    replacement = arguments.text("replacement").replace("\r\n", "\n")
    search = QuerySearch(arguments)
    if capture not in search.capture_names:
        raise ToolError(f"the query has no capture {capture!r:.60}; it has {', '.join(search.capture_names):.500}")

    rewrites = _plan_rewrites(search, capture, replacement)
    changes = {path: rewrite.change for path, rewrite in rewrites.items()}
    # Make the report before saving, so that nothing can fail once the files have changed.
    report = "\n".join([*changeset.format_diffs(changes, _DIFF_BUDGET), _format_totals(rewrites), *search.notes()])
    try:
        changeset.apply(changes)
    except ToolError as error:
        raise ToolError(f"nothing was changed: {error}") from None

    if len(changes) > 1:
        return report
    ((path, change),) = changes.items()
    return append_new_errors(report, path, CodeFile(path, change.before or b"").text)


def _plan_rewrites(search: QuerySearch, capture: str, replacement: str) -> dict[str, _FileRewrite]:
    """Return the rewrite of each file that will change. Raise ToolError if none will, or one could not be checked."""
    plan_file = functools.partial(_plan_file, search, capture, replacement)
    results = search.scope.skip_errors(workers.map_files(plan_file, search.paths))
    matched = {path: rewrite for path, rewrite in results if rewrite}
    for error in search.scope.skipped:
        if isinstance(error, workers.WorkerFailedError):
            raise ToolError(f"nothing was changed, because {error}")

    rewrites = {path: rewrite for path, rewrite in matched.items() if rewrite.replaced}
    if rewrites:
        return rewrites
    if matched:
        cause = f"every capture reads like the replacement already in {search.describe_files()}."
    else:
        cause = f"the query captures nothing in {search.describe_files()}. Try it with code_query. {IGNORED_NOTE}"
    raise ToolError("\n".join([f"nothing was changed: {cause}", *search.notes()]))


def _plan_file(search: QuerySearch, capture: str, replacement: str, path: str) -> _FileRewrite | None:
    """Return one file's rewrite without saving it, or None if the query captures nothing there."""
    before = read_source(path)
    root, matches = search.run(before)
    captured = {node.byte_range for captures in matches for node in captures.get(capture, ()) if not node.is_missing}
    if not captured:
        return None

    ranges = _outermost(captured)
    after = _replace_ranges(before, ranges, replacement)
    if after.stored == before.stored:
        return _FileRewrite(FileUpdate(before=b"", after=b"", diff=""), replaced=0, nested=0)
    placeholder.check(path, before.data.decode(), after.data.decode())
    old_errors = _move_old_errors(before, root, ranges, len(replacement.encode()))
    _check_syntax(search.language, before, after, old_errors)

    file_diff = diff.format_unified(path, before.format.to_lf(before.text), after.format.to_lf(after.text))
    change = FileUpdate(before=before.stored, after=after.stored, diff=file_diff)
    return _FileRewrite(change, replaced=len(ranges), nested=len(captured) - len(ranges))


def _outermost(ranges: set[_ByteRange]) -> list[_ByteRange]:
    """Return the ranges that do not start inside another, in order."""
    kept: list[_ByteRange] = []
    for start, end in sorted(ranges, key=lambda pair: (pair[0], -pair[1])):
        if not kept or start >= kept[-1][1]:
            kept.append((start, end))
    return kept


def _replace_ranges(source: CodeFile, ranges: list[_ByteRange], replacement: str) -> CodeFile:
    """Return the file with each range replaced. `replacement` has LF endings, and is converted to the file's format."""
    text = source.text
    new = TextEncoder(source.path, source.format, text).convert(replacement)
    new = new.replace("\n", source.format.line_ending(text))

    # Step through the parsed data and the stored text together.
    pieces: list[str] = []
    data_position = 0
    text_position = 0
    for start, end in ranges:
        gap = source.data[data_position:start].decode()
        old = source.data[start:end].decode()
        text_start = skip_shown(text, text_position, len(gap))
        text_end = skip_shown(text, text_start, len(old))
        pieces.append(text[text_position:text_start])
        # A node that equals the replacement keeps its stored text, even if that has mixed line endings.
        pieces.append(text[text_start:text_end] if old == replacement else new)
        data_position = end
        text_position = text_end
    pieces.append(text[text_position:])
    return CodeFile(source.path, source.format.encode("".join(pieces)))


def _move_old_errors(
    before: CodeFile, root: tree_sitter.Node, ranges: list[_ByteRange], new_size: int
) -> list[_ByteRange]:
    """Return where the file's existing syntax errors lie once each of `ranges` has become `new_size` bytes."""
    starts = [start for start, _ in ranges]
    # shifts[n] is how far the text moves that comes after n replacements.
    shifts = [0, *accumulate(new_size - (end - start) for start, end in ranges)]

    def move(offset: int, is_end: bool) -> int:
        passed = bisect.bisect_left(starts, offset)
        if passed and offset < ranges[passed - 1][1]:  # It is inside a replaced range, so widen it to that range.
            new_start = starts[passed - 1] + shifts[passed - 1]
            return new_start + new_size if is_end else new_start
        return offset + shifts[passed]

    return [
        (move(error.start, is_end=False), move(error.end, is_end=True)) for error in before.find_syntax_errors(root)
    ]


def _check_syntax(language: Language, before: CodeFile, after: CodeFile, old_errors: list[_ByteRange]) -> None:
    """Raise ToolError if the rewrite adds a syntax error. Existing errors may stay, but not grow or multiply."""
    allowed = _outermost(set(old_errors))
    errors = after.find_syntax_errors(grammars.parse(language, after.data))
    for error in errors:
        preceding = bisect.bisect_right(allowed, error.start, key=lambda pair: pair[0])
        if not preceding or allowed[preceding - 1][1] < error.end:
            raise _syntax_error(after, error.line, error.column)
    if len(errors) > len(old_errors):
        raise _syntax_error(after, errors[-1].line, errors[-1].column)

    if parse := _STRICT_PARSERS.get(language.name):
        position = _find_strict_error(parse, after)
        if position and not _find_strict_error(parse, before):
            raise _syntax_error(after, *position)


def _find_strict_error(parse: Callable[[str], object], source: CodeFile) -> tuple[int, int] | None:
    """Return the line and column at which a strict parser rejects the file, or None if it accepts it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(source.data.decode())
    except SyntaxError as error:
        return error.lineno or 1, error.offset or 1
    except json.JSONDecodeError as error:
        return error.lineno, error.colno
    except (ValueError, RecursionError, MemoryError):
        return 1, 1
    return None


def _syntax_error(after: CodeFile, line: int, column: int) -> ToolError:
    lines_so_far = after.data.split(b"\n", line)[:line]
    text = lines_so_far[-1].decode()
    return ToolError(
        f"nothing was changed, because the result would not parse at {format_location(after.path, line, column)}:\n"
        f"{printable(excerpt(text, 200, column - 1))}\n"
        "The replacement is literal text, in place of the whole captured node; mend it, or capture another."
    )


def _format_totals(rewrites: dict[str, _FileRewrite]) -> str:
    replaced = sum(rewrite.replaced for rewrite in rewrites.values())
    nested = sum(rewrite.nested for rewrite in rewrites.values())
    inside = f", with {pluralize(nested, 'more capture')} inside them" if nested else ""
    return f"[Replaced {pluralize(replaced, 'node')} in {pluralize(len(rewrites), 'file')}{inside}.]"
