"""code_dependencies: what a file or a folder imports, and what imports it."""

import os
from collections import Counter

from protocol.text import pluralize
from toolhost.tools.code import imports, languages, source
from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports import Link, Project, above
from toolhost.tools.code.index import Entry, Index
from toolhost.tools.code.scope import IGNORED, Scope
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import excerpt, fitting, place, printable, quoted

Links = dict[Link, Import]


def run(arguments: Arguments) -> str:
    scope = Scope(arguments.path("."))
    around = Scope(_top(scope))
    project, inside = Project([*around.files, *scope.files]), set(scope.files)
    with Index() as index:
        entries = scope.usable(index.entries(scope.sources()))
        own = {path: _links(project, path, entry) for path, entry in entries}
        if not own:
            return "\n".join([f"There is no source file in that folder. {IGNORED}", *scope.notes()])
        families = {"data", *map(_family, own)}
        families |= {"script"} if "json" in map(languages.suffix, own) else set()
        others = [path for path in around.sources() if path not in inside and _family(path) in families]
        clue = b"" if scope.is_folder else imports.clue(scope.files[0])
        users = [
            _row(path, link, item)
            for path, entry in around.usable(index.entries(others, lambda text: clue in text.data.lower()))
            for link, item in _links(project, path, entry).items()
            if inside.intersection(link.files)
        ]
    if scope.is_folder:
        rows = _folder(own)
    else:
        ((path, links),) = own.items()
        rows = _section("Imports", [_row(path, link, item) for link, item in links.items()], 14_000)
    if others or not scope.is_folder:
        rows += _section("Imported by", users, 10_000)
    return "\n".join([*rows, *scope.notes(), *around.notes()])


def _top(scope: Scope) -> str:
    """The working directory or, for a place outside it, that place's repository or folder."""
    if not scope.files or not os.path.isabs(scope.files[0]):
        return "."
    folder = os.path.commonpath([os.path.dirname(path) for path in scope.files])
    return next((each for each in (folder, *above(folder)) if os.access(f"{each}/.git", os.R_OK)), folder)


def _family(path: str) -> str:
    return (languages.by_name(path) or source.read(path).language()).family


def _links(project: Project, path: str, entry: Entry) -> Links:
    return imports.resolve(project, path, _family(path), entry.facts().imports)


def _target(link: Link) -> str:
    return quoted(f"{os.path.dirname(link.files[0]) or '.'}/" if link.files[1:] else link.files[0])


def _row(path: str, link: Link, item: Import) -> str:
    target = f" -> {_target(link)}" if link.files else ""
    return f"{place(path, item.line, item.column)} {excerpt(printable(link.name), 200)}{target}"


def _folder(own: dict[str, Links]) -> list[str]:
    outside = Counter(link.name for links in own.values() for link in links if not link.files)
    names = [f"{excerpt(printable(name), 200)} ({count})" for name, count in outside.most_common()]
    shown = fitting(names, 3000)
    more = [f"and {len(names) - len(shown):,} more"] * (len(shown) < len(names))
    rows = []
    for path, links in own.items():
        if targets := dict.fromkeys(_target(link) for link in links if link.files):
            rows.append(excerpt(f"{quoted(path)} -> {' '.join(targets)}", 1500))
    foreign = f"From outside the project (by how many files): {', '.join(shown + more) or 'nothing'}"
    return [*_section("Imports in the project", rows, 14_000), foreign]


def _section(title: str, rows: list[str], budget: int) -> list[str]:
    shown = fitting(rows, budget)
    rest = [f"[{pluralize(len(rows) - len(shown), 'more line')}. Narrow the path, or use file_grep.]"]
    return [f"{title}:" if rows else f"{title}: nothing", *shown, *rest * (len(shown) < len(rows))]
