"""The tool `code_dependencies`: shows what a file or a folder imports, and what imports it."""

import os
from collections import Counter

from protocol.text import pluralize
from toolhost.tools.code import imports, languages
from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles, parent_folders
from toolhost.tools.code.index import FactsIndex, IndexEntry
from toolhost.tools.code.scope import IGNORED_NOTE, FileScope
from toolhost.tools.code.source import read_source
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import excerpt, fit_rows, format_location, printable, quote_path

# Bytes for each part of the result.
_IMPORTS_BUDGET = 14_000
_EXTERNAL_BUDGET = 3000
_IMPORTERS_BUDGET = 10_000

_MAX_NAME_WIDTH = 200
_MAX_ROW_WIDTH = 1500

_Dependencies = dict[Dependency, Import]


def run(arguments: Arguments) -> str:
    """Return the imports of the file or folder, and then the places in the rest of the project that import it."""
    scope = FileScope(arguments.path("."))
    project_scope = FileScope(_project_root(scope))
    project = ProjectFiles([*project_scope.files, *scope.files])
    targets = set(scope.files)

    with FactsIndex() as index:
        entries = scope.skip_errors(index.entries(scope.source_files()))
        imported = {path: _resolve(project, path, entry) for path, entry in entries}
        if not imported:
            return "\n".join([f"There is no source file in that folder. {IGNORED_NOTE}", *scope.notes()])

        families = _importing_families(list(imported))
        candidates = [
            path for path in project_scope.source_files() if path not in targets and _family(path) in families
        ]
        keyword = b"" if scope.is_folder else imports.required_keyword(scope.files[0])
        results = index.entries(candidates, should_parse=lambda source: keyword in source.data.lower())
        importer_rows = []
        for path, entry in project_scope.skip_errors(results):
            for dependency, item in _resolve(project, path, entry).items():
                if targets.intersection(dependency.files):
                    importer_rows.append(_format_import(path, dependency, item))

    if scope.is_folder:
        rows = _format_folder(imported)
    else:
        ((path, dependencies),) = imported.items()
        import_rows = [_format_import(path, dependency, item) for dependency, item in dependencies.items()]
        rows = _format_section("Imports", import_rows, _IMPORTS_BUDGET)
    if candidates or not scope.is_folder:
        rows += _format_section("Imported by", importer_rows, _IMPORTERS_BUDGET)
    return "\n".join([*rows, *scope.notes(), *project_scope.notes()])


def _project_root(scope: FileScope) -> str:
    """Return the working directory or, for files outside it, their repository or else their folder."""
    if not scope.files or not os.path.isabs(scope.files[0]):
        return "."
    folder = os.path.commonpath([os.path.dirname(path) for path in scope.files])
    for candidate in (folder, *parent_folders(folder)):
        if os.access(f"{candidate}/.git", os.R_OK):
            return candidate
    return folder


def _family(path: str) -> str:
    language = languages.by_path(path) or read_source(path).detect_language()
    return language.family


def _importing_families(paths: list[str]) -> set[str]:
    """Return the language families that can import any of these files."""
    families = {_family(path) for path in paths}
    families.add("data")  # A document can link to any file.
    if any(languages.suffix_of(path) == "json" for path in paths):
        families.add("script")
    return families


def _resolve(project: ProjectFiles, path: str, entry: IndexEntry) -> _Dependencies:
    return imports.resolve(project, path, _family(path), entry.decode_facts().imports)


def _format_name(name: str) -> str:
    return excerpt(printable(name), _MAX_NAME_WIDTH)


def _format_target(dependency: Dependency) -> str:
    """Return the file that a dependency leads to, or the folder if it leads to several."""
    if len(dependency.files) == 1:
        return quote_path(dependency.files[0])
    folder = os.path.dirname(dependency.files[0]) or "."
    return quote_path(f"{folder}/")


def _format_import(path: str, dependency: Dependency, item: Import) -> str:
    row = f"{format_location(path, item.line, item.column)} {_format_name(dependency.name)}"
    return f"{row} -> {_format_target(dependency)}" if dependency.files else row


def _format_folder(imported: dict[str, _Dependencies]) -> list[str]:
    """Return a row for each file that imports others in the project, and one row that counts the external imports."""
    rows = []
    external = Counter[str]()
    for path, dependencies in imported.items():
        external.update(dependency.name for dependency in dependencies if not dependency.files)
        targets = dict.fromkeys(_format_target(dependency) for dependency in dependencies if dependency.files)
        if targets:
            rows.append(excerpt(f"{quote_path(path)} -> {' '.join(targets)}", _MAX_ROW_WIDTH))

    names = fit_rows([f"{_format_name(name)} ({count})" for name, count in external.most_common()], _EXTERNAL_BUDGET)
    if len(names) < len(external):
        names.append(f"and {len(external) - len(names):,} more")
    external_row = f"From outside the project (by how many files): {', '.join(names) or 'nothing'}"
    return [*_format_section("Imports in the project", rows, _IMPORTS_BUDGET), external_row]


def _format_section(title: str, rows: list[str], budget: int) -> list[str]:
    if not rows:
        return [f"{title}: nothing"]
    fitted = fit_rows(rows, budget)
    section = [f"{title}:", *fitted]
    if len(fitted) < len(rows):
        section.append(f"[{pluralize(len(rows) - len(fitted), 'more line')}. Narrow the path, or use file_grep.]")
    return section
