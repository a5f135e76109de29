"""Resolves the modules of JavaScript and TypeScript: relative paths, tsconfig's aliases, and a monorepo's packages.

Each rule gives stems: paths that may still lack a suffix, or an `index` file.
"""

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import (
    Dependency,
    ProjectFiles,
    get_object,
    get_strings,
    parent_folders,
    read_json,
)

_SUFFIXES = (".ts", ".tsx", ".js", ".jsx", ".mts", ".cts", ".mjs", ".cjs", ".d.ts", ".json")
_COMPILED_SUFFIX = re.compile(r"\.[cm]?jsx?$")
_PACKAGE_AND_SUBPATH = re.compile(r"((?:@[^/]*/)?[^/]*)/?(.*)")
_CONFIG_NAMES = ("tsconfig.json", "jsconfig.json")
_MAX_EXTENDS_DEPTH = 5


class _TsConfig(NamedTuple):
    """The `baseUrl` and `paths` of a tsconfig.json, as paths in the project."""

    base_url: str | None
    aliases: dict[str, list[str]]


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the imported module."""
    name = item.module
    if name.startswith("."):
        without_query = name.partition("?")[0]
        stems = [os.path.join(os.path.dirname(path), without_query)]
    else:
        stems = [*_stems_from_tsconfig(project, path, name), *_stems_from_packages(project, name)]
    yield Dependency(name, project.find_first(file for stem in stems for file in _candidate_files(stem)))


def _candidate_files(stem: str) -> Iterator[str]:
    yield stem
    without_suffix = _COMPILED_SUFFIX.sub("", stem)  # TypeScript imports a file by the name that it compiles to.
    yield from (without_suffix + suffix for suffix in _SUFFIXES)
    yield from (os.path.join(stem, f"index{suffix}") for suffix in _SUFFIXES)


def _stems_from_tsconfig(project: ProjectFiles, path: str, name: str) -> Iterator[str]:
    """Yield what the nearest tsconfig.json maps a name to. The alias with the longest prefix comes first."""
    nearest = project.find_first(
        os.path.join(folder, file) for folder in parent_folders(path) for file in _CONFIG_NAMES
    )
    if not nearest:
        return
    config = _read_tsconfig(project, nearest[0], _MAX_EXTENDS_DEPTH)
    for alias in sorted(config.aliases, key=lambda alias: -len(alias.partition("*")[0])):
        prefix, star, suffix = alias.partition("*")
        if name == alias or (star and name.startswith(prefix) and name.endswith(suffix)):
            wildcard = name[len(prefix) : len(name) - len(suffix)]
            yield from (target.replace("*", wildcard) for target in config.aliases[alias])
    if config.base_url is not None:
        yield os.path.join(config.base_url, name)


@functools.cache
def _read_tsconfig(project: ProjectFiles, path: str, max_depth: int) -> _TsConfig:
    """Read a tsconfig.json, following `extends` at most `max_depth` times."""
    folder = os.path.dirname(path)
    values = get_object(read_json(path))
    base_url: str | None = None
    aliases: dict[str, list[str]] = {}

    parents = get_strings(values.get("extends")) if max_depth else []
    for parent in parents:
        if found := project.find_first(os.path.join(folder, parent + suffix) for suffix in ("", ".json")):
            base_url, aliases = _read_tsconfig(project, found[0], max_depth - 1)

    options = get_object(values, "compilerOptions")
    if own_base_urls := get_strings(options.get("baseUrl")):
        base_url = os.path.join(folder, own_base_urls[-1])
    if own_aliases := get_object(options, "paths"):
        root = folder if base_url is None else base_url
        aliases = {
            alias: [os.path.join(root, target) for target in get_strings(targets)]
            for alias, targets in own_aliases.items()
        }
    return _TsConfig(base_url, aliases)


def _stems_from_packages(project: ProjectFiles, name: str) -> Iterator[str]:
    """Yield where a name may lead, if it starts with that of a package in the project."""
    package, subpath = _PACKAGE_AND_SUBPATH.findall(name)[0]
    packages = _find_packages(project)
    if package not in packages:
        return
    folder, entry_points = packages[package]
    stems = [subpath, f"src/{subpath}"] if subpath else [*entry_points, "src/index", "index"]
    yield from (os.path.join(folder, stem) for stem in stems)


@functools.cache
def _find_packages(project: ProjectFiles) -> dict[str, tuple[str, list[str]]]:
    """Return the folder and the entry points of each package, by its name."""
    packages = {}
    for manifest in project.by_name["package.json"]:
        values = get_object(read_json(manifest))
        entry_points = get_strings([values.get("exports"), values.get("main")])
        for name in get_strings(values.get("name")):
            packages[name] = os.path.dirname(manifest), entry_points
    return packages
