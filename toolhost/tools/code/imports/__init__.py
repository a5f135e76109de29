"""Resolves imports to the project's files, without running a build tool.

Each family of languages has a module here. Its `resolve(project, path, item)` yields the dependencies that one import
in the file at `path` creates.
"""

import os
import re
from collections.abc import Callable, Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports import c, documents, go, javascript, php, python, rust
from toolhost.tools.code.imports.project import Dependency, ProjectFiles

_RESOLVERS: dict[str, Callable[[ProjectFiles, str, Import], Iterator[Dependency]]] = {
    "c": c.resolve,
    "data": documents.resolve,
    "go": go.resolve,
    "php": php.resolve,
    "python": python.resolve,
    "rust": rust.resolve,
    "script": javascript.resolve,
}
_IMPORTED_BY_FOLDER_NAME = re.compile(r"(?:__init__|index|lib|main|mod|readme)\..*|.*\.go")


def resolve(project: ProjectFiles, path: str, family: str, imports: list[Import]) -> dict[Dependency, Import]:
    """Return the dependencies of the file at `path`, each with the first import that creates it."""
    dependencies: dict[Dependency, Import] = {}
    for item in imports:
        for dependency in _RESOLVERS[family](project, path, item):
            if dependency.files != (path,):
                dependencies.setdefault(dependency, item)
    return dependencies


def required_keyword(path: str) -> bytes:
    """Return lower-case text that every file which imports `path` contains. It is empty if there is none."""
    name = os.path.basename(path).lower()
    first_word = re.match(r"\w+", name, re.ASCII)
    if not first_word or _IMPORTED_BY_FOLDER_NAME.fullmatch(name):
        return b""
    return first_word[0].encode()
