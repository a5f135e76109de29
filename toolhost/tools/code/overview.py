"""The tool `codebase_overview`: maps a folder within a budget of tokens, with the most-used code first."""

import contextlib
import os
from collections import Counter

from protocol.text import pluralize
from toolhost.tools.code import languages
from toolhost.tools.code.facts import NO_PARENT, FileFacts, Symbol
from toolhost.tools.code.imports.project import ProjectFiles
from toolhost.tools.code.index import FactsIndex
from toolhost.tools.code.ranking import UsageRanking, is_top_level
from toolhost.tools.code.scope import IGNORED_NOTE, FileScope
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import fit_rows, quote_path

_DEFAULT_TOKENS = 2000
_MIN_TOKENS = 100
_MAX_TOKENS = 8000
_BYTES_PER_TOKEN = 3  # Signatures and paths take more tokens than prose.
_CLOSING_NOTE_BYTES = 70
_MIN_ROW_BYTES = 4

_MAX_FILE_BYTES = 1 << 20
_MINIFIED_COLUMN = 2000  # A definition this far to the right was not put there by a person.
_MAX_SIGNATURE_WIDTH = 120
_MAX_MEMBER_DEPTH = 2

_FileRows = dict[int, str]  # The rows for one file, by the index of their symbol.
_PATH_ROW = NO_PARENT  # The index of the row with the file's path, which is the parent of its top-level symbols.


def run(arguments: Arguments) -> str:
    """Return counts of the folder's files, and then its most important files with their most important definitions."""
    tokens = arguments.integer("tokens", _DEFAULT_TOKENS)
    if not _MIN_TOKENS <= tokens <= _MAX_TOKENS:
        raise ToolError(f"tokens must be from {_MIN_TOKENS} to {_MAX_TOKENS}; for more detail, narrow the path")
    scope = FileScope(arguments.path("."))
    if not scope.files:
        return f"There are no files. {IGNORED_NOTE}"

    facts_by_path = _load_facts(scope)
    budget = tokens * _BYTES_PER_TOKEN - _CLOSING_NOTE_BYTES
    header = [*_format_file_counts(scope.files, budget // 5), *fit_rows(scope.notes(), budget // 10)]
    ranking = UsageRanking(ProjectFiles(scope.files), facts_by_path)
    paths = _sort_by_importance(scope.files, facts_by_path, ranking)
    selected = _select_rows(paths, facts_by_path, ranking, budget - _count_bytes(header))

    rows = [row for path in paths if path in selected for _, row in sorted(selected[path].items())]
    if len(selected) < len(paths):
        rows.append(f"[{pluralize(len(paths) - len(selected), 'more file')}. For those, give a folder as path.]")
    return "\n".join([*header, *rows])


def _load_facts(scope: FileScope) -> dict[str, FileFacts]:
    """Return the facts of the source files that are neither huge nor minified."""
    paths = [path for path in scope.source_files() if not _is_huge(path)]
    facts_by_path = {}
    with FactsIndex() as index:
        for path, entry in scope.skip_errors(index.entries(paths)):
            facts = entry.decode_facts()
            if all(symbol.column < _MINIFIED_COLUMN for symbol in facts.symbols):
                facts_by_path[path] = facts
    return facts_by_path


def _is_huge(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(path) > _MAX_FILE_BYTES
    return False


def _format_file_counts(paths: list[str], budget: int) -> list[str]:
    """Return a row that counts the files by language, and one that counts them by top-level folder."""
    by_language = Counter(language.name if language else "other" for language in map(languages.by_path, paths))
    rows = [f"{pluralize(len(paths), 'file')}: {_format_counts(by_language, budget // 2)}"]

    common_folder = os.path.commonpath(map(os.path.dirname, paths))
    start = len(os.path.join(common_folder, ""))
    by_folder = Counter(path[: path.index("/", start) + 1] for path in paths if "/" in path[start:])
    if by_folder:
        rows.append(f"Folders: {_format_counts(by_folder, budget - _count_bytes(rows))}")
    return rows


def _format_counts(counts: Counter[str], budget: int) -> str:
    items = fit_rows([f"{quote_path(name)} {count:,}," for name, count in counts.most_common()], budget)
    if len(items) < len(counts):
        items.append("…")
    return " ".join(items).removesuffix(",")


def _sort_by_importance(paths: list[str], facts_by_path: dict[str, FileFacts], ranking: UsageRanking) -> list[str]:
    """Sort the most-used files first. Among equals come code, then documents and data, then the rest, shallow first."""

    def sort_key(path: str) -> tuple[int, float, int, int, str]:
        language = languages.by_path(path)
        if not language or path not in facts_by_path:
            category = 2
        elif language.family == "data":
            category = 1
        else:
            category = 0
        return -ranking.user_counts[path], -ranking.file_weight(path), category, path.count("/"), path

    return sorted(paths, key=sort_key)


def _select_rows(
    paths: list[str], facts_by_path: dict[str, FileFacts], ranking: UsageRanking, budget: int
) -> dict[str, _FileRows]:
    """Score every file and definition, and take the best until the budget is spent."""
    candidates = []
    for path_index, path in enumerate(paths[: budget // _MIN_ROW_BYTES]):
        weight = 1 + ranking.file_weight(path)
        candidates.append((-weight, path_index, _PATH_ROW))
        if path not in facts_by_path:
            continue
        for rank, (uses, symbol_index) in enumerate(_rank_symbols(path, facts_by_path[path], ranking), 1):
            # Each further definition of a file is worth less, so that no one file takes the whole budget.
            score = min(weight, (weight + 4 * uses) / rank)
            candidates.append((-score, path_index, symbol_index))

    selected: dict[str, _FileRows] = {}
    for _, path_index, symbol_index in sorted(candidates):
        # A definition needs the rows of its file and of the definitions around it.
        path = paths[path_index]
        rows = {_PATH_ROW: _format_path(path, ranking.user_counts[path])}
        while symbol_index != _PATH_ROW:
            symbol = facts_by_path[path].symbols[symbol_index]
            rows[symbol_index] = _format_symbol(symbol)
            symbol_index = symbol.parent

        budget -= _count_bytes([row for index, row in rows.items() if index not in selected.get(path, ())])
        if budget < 0:
            break
        selected.setdefault(path, {}).update(rows)
    return selected


def _rank_symbols(path: str, facts: FileFacts, ranking: UsageRanking) -> list[tuple[float, int]]:
    """Return the uses and the index of each definition that is worth showing, the most used first."""
    sort_keys = []
    for index, symbol in enumerate(facts.symbols):
        is_variable = symbol.kind == "variable"
        parent_kind = "" if symbol.parent == NO_PARENT else facts.symbols[symbol.parent].kind
        is_member = parent_kind in ("", "type", "heading") and not is_variable and symbol.depth <= _MAX_MEMBER_DEPTH
        is_top = is_top_level(facts, symbol)
        if symbol.kind == "module" or not (is_top or is_member):
            continue
        uses = ranking.symbol_uses(path, symbol)
        if not is_top:
            uses /= 4  # A method's name is matched without its class, so many of its uses are another method's.
        is_private = symbol.name.startswith("_")
        sort_keys.append((-uses, is_variable, is_private, not is_top, index))
    return [(-negated_uses, index) for negated_uses, *_, index in sorted(sort_keys)]


def _format_path(path: str, user_count: int) -> str:
    return f"{quote_path(path)} (used by {user_count:,})" if user_count else quote_path(path)


def _format_symbol(symbol: Symbol) -> str:
    signature = symbol.signature
    if len(signature) > _MAX_SIGNATURE_WIDTH:
        signature = signature[:_MAX_SIGNATURE_WIDTH] + "…"
    return f"{'  ' * (symbol.depth + 1)}{symbol.line}: {signature}"


def _count_bytes(rows: list[str]) -> int:
    return sum(len(row.encode()) + 1 for row in rows)
