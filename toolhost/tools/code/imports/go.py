"""Resolves Go's packages, through the project's go.mod files."""

import functools
import os
import re
from collections.abc import Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles, read_text

_MODULE_LINE = re.compile(r'(?m)^[ \t]*module\s+"?([^\s"]+)')
_NON_TEST_FILE = re.compile(r"(?<!_test)\.go$")


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the imported package, with all its files except the tests."""
    name = item.module.strip("`")
    files = []
    for module, root in _find_modules(project):
        if f"{name}/".startswith(f"{module}/"):
            folder = os.path.join(root, name[len(module) + 1 :]).removesuffix("/")
            files = [file for file in project.by_folder[folder] if _NON_TEST_FILE.search(file)]
            break
    yield Dependency(name, tuple(files))


@functools.cache
def _find_modules(project: ProjectFiles) -> list[tuple[str, str]]:
    """Return the name and the folder of each module, the longest name first."""
    modules = []
    for manifest in project.by_name["go.mod"]:
        if match := _MODULE_LINE.search(read_text(manifest)):
            modules.append((match[1], os.path.dirname(manifest)))
    return sorted(modules, key=lambda module: -len(module[0]))
