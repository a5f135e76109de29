"""Resolves Rust's modules in Cargo's usual layout, and the other crates of a Cargo workspace."""

import functools
import os
import re
from collections.abc import Iterator

from toolhost.tools.code.facts import Import
from toolhost.tools.code.imports.project import Dependency, ProjectFiles, parent_folders, read_text

_CRATE_ROOTS = ("lib.rs", "main.rs")
_TARGET_FOLDERS = ("bin", "tests", "examples", "benches")  # Each file in one of these is the root of a crate.
# Comments, renames and `r#` are matched only so that they can be skipped.
_USE_TOKEN = re.compile(r"/\*.*?\*/|\bas\s+\w+|r#|\w+|[{},]")
_PACKAGE_NAME = re.compile(r"""(?m)^[ \t]*\[package\].*(?:\n(?!\[).*)*?\n[ \t]*name\s*=\s*["']([\w-]+)""")


def resolve(project: ProjectFiles, path: str, item: Import) -> Iterator[Dependency]:
    """Yield the module that a `mod` declares, or each module or crate that a `use` names."""
    if item.module == "mod":
        yield Dependency(item.member, _find_module(project, os.path.join(_submodule_folder(path), item.member)))
        return

    is_indented = item.column > len("use ") + 1
    for segments in _expand_use_tree(item.module):
        # An indented `use super::*` is nearly always in a module of the same file, such as its tests.
        if is_indented and segments == ["super"]:
            continue
        if dependency := _resolve_use_path(project, path, segments):
            yield dependency


def _expand_use_tree(tree: str) -> Iterator[list[str]]:
    """Yield the segments of each path in a `use` tree: `a::{b, c::d}` has the paths `a::b` and `a::c::d`."""
    segments: list[str] = []
    prefix_lengths = [0]  # For each open brace, how many segments came before it.
    has_new_path = False
    for token in [*_USE_TOKEN.findall(tree), ","]:
        if token == "{":
            prefix_lengths.append(len(segments))
        elif token in (",", "}"):
            if has_new_path:
                yield list(segments)
            if token == "}" and len(prefix_lengths) > 1:
                prefix_lengths.pop()
            del segments[prefix_lengths[-1] :]
            has_new_path = False
        elif token.isidentifier():
            if token != "self" or not segments:  # `a::{self}` means `a`.
                segments.append(token)
            has_new_path = True


def _resolve_use_path(project: ProjectFiles, path: str, segments: list[str]) -> Dependency | None:
    """Resolve the longest prefix of a path that is a file. The segments after it name items in that file."""
    folder, consumed = _find_start(project, path, segments)
    for length in range(len(segments), max(consumed, 1) - 1, -1):
        if files := _find_module(project, os.path.join(folder, *segments[consumed:length])):
            return Dependency("::".join(segments[:length]), files)

    is_type = segments[0][0].isupper()  # As in `use Colour::*`.
    if consumed or is_type:
        return None
    return Dependency(segments[0], files=())  # An external crate.


def _find_start(project: ProjectFiles, path: str, segments: list[str]) -> tuple[str, int]:
    """Return the folder that a `use` path starts from, and how many of its segments name that folder."""
    folder = _submodule_folder(path)
    first = segments[0]
    if first == "crate":
        for parent in parent_folders(path):
            if project.find_first(os.path.join(parent, root) for root in _CRATE_ROOTS):
                return parent, 1
        return os.path.dirname(path), 1

    if first in ("self", "super"):
        levels_up = segments.count("super")
        ancestors = [folder, *parent_folders(folder)]
        start = ancestors[levels_up] if levels_up < len(ancestors) else ""
        consumed = levels_up + 1 if first == "self" else levels_up
        return start, consumed

    crates = _find_crates(project)
    if first in crates and not _find_module(project, os.path.join(folder, first)):
        return crates[first], 1
    return folder, 0


def _submodule_folder(path: str) -> str:
    """Return the folder that holds the modules which a file declares."""
    folder, name = os.path.split(path)
    owns_folder = name in (*_CRATE_ROOTS, "mod.rs", "build.rs") or os.path.basename(folder) in _TARGET_FOLDERS
    return folder if owns_folder else path.removesuffix(".rs")


def _find_module(project: ProjectFiles, folder: str) -> tuple[str, ...]:
    """Return the file of the module whose submodules would be in `folder`."""
    inside = [os.path.join(folder, name) for name in ("mod.rs", *_CRATE_ROOTS)]
    return project.find_first([f"{folder}.rs", *inside])


@functools.cache
def _find_crates(project: ProjectFiles) -> dict[str, str]:
    """Return the source folder of each crate, by the name that code uses for it."""
    crates = {}
    for manifest in project.by_name["Cargo.toml"]:
        if match := _PACKAGE_NAME.search(read_text(manifest)):
            crates[match[1].replace("-", "_")] = os.path.join(os.path.dirname(manifest), "src")
    return crates
