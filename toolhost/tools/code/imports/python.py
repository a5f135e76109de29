"""Resolves Python's modules, from the folders that are likely to be on `sys.path`."""

import functools
import os
import sys
from collections.abc import Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles, parent_folders

_MODULE_SUFFIXES = ("/__init__.py", ".py", "/__init__.pyi", ".pyi")


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the imported module. For `from a import b`, that is `a.b` if there is such a module, and otherwise `a`."""
    folder = os.path.dirname(path)
    if item.member:
        separator = "" if item.module.endswith(".") else "."
        submodule = item.module + separator + item.member
        if files := _find_module(project, folder, submodule):
            yield Dependency(submodule, files)
            return
    yield Dependency(item.module, _find_module(project, folder, item.module))


@functools.cache
def _find_module(project: ProjectFiles, folder: str, name: str) -> tuple[str, ...]:
    """Return the file of the module that a file in `folder` imports as `name`."""
    absolute_name = name.lstrip(".")
    dots = len(name) - len(absolute_name)
    ancestors = [folder, *parent_folders(folder)]
    if dots:
        roots = ancestors[dots - 1 : dots]
    else:
        non_packages = [ancestor for ancestor in ancestors if not _is_package(project, ancestor)]
        roots = [*non_packages, *(os.path.join(root, "src") for root in non_packages)]
        top_package = name.partition(".")[0]
        if top_package not in sys.stdlib_module_names:  # The less likely folders must not shadow the standard library.
            roots += [*_find_package_roots(project).get(top_package, ()), *ancestors]

    stem = absolute_name.replace(".", "/")
    files = [stem + suffix for suffix in _MODULE_SUFFIXES] if stem else ["__init__.py"]
    return project.find_first(os.path.join(root, file) for root in roots for file in files)


def _is_package(project: ProjectFiles, folder: str) -> bool:
    return os.path.join(folder, "__init__.py") in project.paths


@functools.cache
def _find_package_roots(project: ProjectFiles) -> dict[str, list[str]]:
    """Return the folders that hold each top-level package, for a repository with several projects."""
    roots: dict[str, list[str]] = {}
    for init_file in project.by_name["__init__.py"]:
        root, package = os.path.split(os.path.dirname(init_file))
        if not _is_package(project, root):
            roots.setdefault(package, []).append(root)
    return roots
