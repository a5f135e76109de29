"""Resolves imports to the project's files, by each family's own rules, without running a build tool."""

import functools
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from toolhost.tools.code import source
from toolhost.tools.code.facts import Import

# The files that an import can lead to.


# tsconfig.json may have comments and trailing commas.
_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_COMMENTS = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_COMMAS = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


class Link(NamedTuple):
    name: str
    files: tuple[str, ...]
    """Empty for what lies outside the project. A Go package has several."""


class Project:
    def __init__(self, files: Iterable[str]) -> None:
        self.files = set(files)
        self.named: dict[str, list[str]] = defaultdict(list)
        self.within: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self.files):
            folder, name = os.path.split(path)
            self.named[name].append(path)
            self.within[folder].append(path)

    def first(self, candidates: Iterable[str]) -> tuple[str, ...]:
        return next(((path,) for path in map(os.path.normpath, candidates) if path in self.files), ())

    def ending_in(self, tail: str, near: str) -> list[str]:
        """The nearest come first."""
        found = [path for path in self.named[os.path.basename(tail)] if f"/{path}".endswith(f"/{tail}")]
        holders = set(above(near))
        return sorted(found, key=lambda path: (-len(holders.intersection(above(path))), len(path)))


def above(path: str) -> Iterator[str]:
    """The folders that hold a path, from the inside out."""
    while (folder := os.path.dirname(path)) != path:
        yield folder
        path = folder


def text(path: str) -> str:
    try:
        return source.read(path).data.decode()
    except source.Unfit:
        return ""


def settings(path: str) -> Any:
    """A JSON file's value. A broken one resolves nothing, and stops nothing."""
    try:
        return json.loads(_COMMAS.sub(r"\1", _COMMENTS.sub(r"\1", text(path))))
    except (ValueError, RecursionError):
        return None


def table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def strings(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


# Go's packages, found through the project's go.mod files.


def links(project: Project, path: str, item: Import) -> Iterator[Link]:
    name, files = item.module.strip("`"), []
    for module, root in _modules(project):
        if f"{name}/".startswith(f"{module}/"):
            folder = os.path.join(root, name[len(module) + 1 :]).removesuffix("/")
            files = [each for each in project.within[folder] if re.search(r"(?<!_test)\.go$", each)]
            break
    yield Link(name, tuple(files))


@functools.cache
def _modules(project: Project) -> list[tuple[str, str]]:
    """Each name and its folder, the longest name first."""
    found = [
        (name[1], os.path.dirname(path))
        for path in project.named["go.mod"]
        if (name := re.search(r'(?m)^[ \t]*module\s+"?([^\s"]+)', text(path)))
    ]
    return sorted(found, key=lambda each: -len(each[0]))


# Imports that are paths: C's headers, and links between documents.


def headers(project: Project, path: str, item: Import) -> Iterator[Link]:
    """The include path is not known, so the nearest file with that ending is taken."""
    name = item.module.strip("<>")
    found = project.ending_in(name, path)
    if item.module.startswith("<"):
        # Or <time.h> would be any time.h of the project's.
        public = (each for each in found if re.search(r"(^|(^|/)inc(lude)?/)$", each.removesuffix(name)))
        yield Link(item.module, project.first(public))
    else:
        yield Link(name, project.first([os.path.join(os.path.dirname(path), name), *found]))


def documents(project: Project, path: str, item: Import) -> Iterator[Link]:
    name = item.module.strip("<>").partition("#")[0]
    if name and not re.match(r"[\w+.-]+:|//", name):
        target = os.path.join(os.path.dirname(path), unquote(name))
        target = target.lstrip("/") if name.startswith("/") else target
        yield Link(name, project.first([target, f"{target}.json", f"{target}/README.md"]))


# PHP's included files, and its classes by composer.json's PSR-4 rules or else by their paths.


def links_php(project: Project, path: str, item: Import) -> Iterator[Link]:
    if "." in item.module:
        tail = item.module.lstrip("/")  # after __DIR__
        yield Link(item.module, project.first([os.path.join(os.path.dirname(path), tail), tail]))
        return
    name = f"{item.module}\\{item.member}".strip("\\")
    file = name.replace("\\", "/") + ".php"
    if rules := _prefixes(project):
        candidates = [os.path.join(root, file[len(top) :]) for top, root in rules if name.startswith(top)]
    else:  # The vendor's name is often no folder.
        candidates = project.ending_in(file, path) + project.ending_in(file.partition("/")[2], path)
    yield Link(name, project.first(candidates))


@functools.cache
def _prefixes(project: Project) -> list[tuple[str, str]]:
    return [
        (prefix, os.path.join(os.path.dirname(path), folder))
        for path in project.named["composer.json"]
        for section in ("autoload", "autoload-dev")
        for prefix, folders in table(settings(path), section, "psr-4").items()
        for folder in strings(folders)
    ]


# Python's modules, found from the folders that are likely to be on `sys.path`.


_FORMS = ("/__init__.py", ".py", "/__init__.pyi", ".pyi")


def links_python(project: Project, path: str, item: Import) -> Iterator[Link]:
    # `from a import b` can mean the module a.b, or a name in a.
    member = item.module + "." * (not item.module.endswith(".")) + item.member
    for name in (member, item.module) if item.member else (item.module,):
        if found := _find(project, os.path.dirname(path), name):
            yield Link(name, found)
            return
    yield Link(item.module, ())


@functools.cache
def _find(project: Project, folder: str, name: str) -> tuple[str, ...]:
    dots = len(name) - len(name.lstrip("."))
    stem, holders = name[dots:].replace(".", "/"), [folder, *above(folder)]
    if dots:
        roots = holders[dots - 1 : dots]
    else:
        outside = [each for each in holders if not _is_package(project, each)]
        roots = [*outside, *(os.path.join(each, "src") for each in outside)]
        if (top := name.partition(".")[0]) not in sys.stdlib_module_names:
            roots += [*_roots(project).get(top, ()), *holders]
    tails = [stem + form for form in _FORMS] if stem else ["__init__.py"]
    return project.first(os.path.join(root, tail) for root in roots for tail in tails)


def _is_package(project: Project, folder: str) -> bool:
    return os.path.join(folder, "__init__.py") in project.files


@functools.cache
def _roots(project: Project) -> dict[str, list[str]]:
    """Where each top-level package lies, for a repository that has several projects."""
    found: dict[str, list[str]] = {}
    for marker in project.named["__init__.py"]:
        root, name = os.path.split(os.path.dirname(marker))
        if not _is_package(project, root):
            found.setdefault(name, []).append(root)
    return found


# Rust's modules, in Cargo's usual layout, and the other crates of a workspace.


_ROOTS = ("lib.rs", "main.rs")
_TARGET_FOLDERS = ("bin", "tests", "examples", "benches")
_TOKEN = re.compile(r"/\*.*?\*/|\bas\s+\w+|r#|\w+|[{},]")
_PACKAGE_NAME = re.compile(r"""(?m)^[ \t]*\[package\].*(?:\n(?!\[).*)*?\n[ \t]*name\s*=\s*["']([\w-]+)""")


def links_rust(project: Project, path: str, item: Import) -> Iterator[Link]:
    if item.module == "mod":
        yield Link(item.member, _module(project, os.path.join(_folder(path), item.member)))
        return
    # An indented `use super::*` is nearly always that of a module in the same file, such as its tests.
    indented = item.column > len("use ") + 1
    for parts in _paths(item.module):
        if not (indented and parts == ["super"]) and (link := _follow(project, path, parts)):
            yield link


def _paths(tree: str) -> Iterator[list[str]]:
    """`a::{b, c::d}` is a::b and a::c::d."""
    parts: list[str] = []
    groups, fresh = [0], False
    for token in [*_TOKEN.findall(tree), ","]:
        if token == "{":
            groups.append(len(parts))
        elif token in ",}":
            if fresh:
                yield list(parts)
            if token == "}" and len(groups) > 1:
                groups.pop()
            del parts[groups[-1] :]
            fresh = False
        elif token.isidentifier():
            parts += [token] * (token != "self" or not parts)
            fresh = True


def _follow(project: Project, path: str, parts: list[str]) -> Link | None:
    """A path ends in items, so its longest start that is a file counts."""
    folder, taken = _start(project, path, parts)
    for length in range(len(parts), max(taken, 1) - 1, -1):
        if found := _module(project, os.path.join(folder, *parts[taken:length])):
            return Link("::".join(parts[:length]), found)
    # A type's name is no crate's: `use Colour::*`.
    return None if taken or parts[0][0].isupper() else Link(parts[0], ())


def _start(project: Project, path: str, parts: list[str]) -> tuple[str, int]:
    """The folder that a path starts from, and how many of its parts say so."""
    folder = _folder(path)
    if parts[0] == "crate":
        rooted = (each for each in above(path) if project.first(os.path.join(each, root) for root in _ROOTS))
        return next(rooted, os.path.dirname(path)), 1
    if parts[0] in ("self", "super"):
        climbs = parts.count("super")
        return [folder, *above(folder), *[""] * climbs][climbs], climbs + (parts[0] == "self")
    if parts[0] in _crates(project) and not _module(project, os.path.join(folder, parts[0])):
        return _crates(project)[parts[0]], 1
    return folder, 0


def _folder(path: str) -> str:
    """Where the modules that a file declares lie."""
    folder, name = os.path.split(path)
    is_head = name in (*_ROOTS, "mod.rs", "build.rs") or os.path.basename(folder) in _TARGET_FOLDERS
    return folder if is_head else path.removesuffix(".rs")


def _module(project: Project, folder: str) -> tuple[str, ...]:
    return project.first([f"{folder}.rs", *(os.path.join(folder, name) for name in ("mod.rs", *_ROOTS))])


@functools.cache
def _crates(project: Project) -> dict[str, str]:
    return {
        name[1].replace("-", "_"): os.path.join(os.path.dirname(path), "src")
        for path in project.named["Cargo.toml"]
        if (name := _PACKAGE_NAME.search(text(path)))
    }


# The modules of JavaScript and TypeScript: relative paths, tsconfig's aliases, and a workspace's packages.


_SUFFIXES = (".ts", ".tsx", ".js", ".jsx", ".mts", ".cts", ".mjs", ".cjs", ".d.ts", ".json")
_PACKAGE = re.compile(r"((?:@[^/]*/)?[^/]*)/?(.*)")
_LONGEST_CHAIN = 5


class _Aliases(NamedTuple):
    base: str | None
    paths: dict[str, list[str]]


def links_script(project: Project, path: str, item: Import) -> Iterator[Link]:
    name = item.module
    if name.startswith("."):
        stems = [os.path.join(os.path.dirname(path), name.partition("?")[0])]
    else:
        stems = [*_aliased(project, path, name), *_in_workspace(project, name)]
    yield Link(name, project.first(form for stem in stems for form in _forms(stem)))


def _forms(stem: str) -> Iterator[str]:
    yield stem
    bare = re.sub(r"\.[cm]?jsx?$", "", stem)  # TypeScript names the file that it will compile to.
    yield from (bare + suffix for suffix in _SUFFIXES)
    yield from (os.path.join(stem, f"index{suffix}") for suffix in _SUFFIXES)


def _aliased(project: Project, path: str, name: str) -> Iterator[str]:
    names = ("tsconfig.json", "jsconfig.json")
    for config in project.first(os.path.join(folder, each) for folder in above(path) for each in names):
        base, paths = _aliases(project, config, _LONGEST_CHAIN)
        for alias, targets in sorted(paths.items(), key=lambda each: -len(each[0].partition("*")[0])):
            start, star, end = alias.partition("*")
            if name == alias or (star and name.startswith(start) and name.endswith(end)):
                yield from (each.replace("*", name[len(start) : len(name) - len(end)]) for each in targets)
        if base is not None:
            yield os.path.join(base, name)


@functools.cache
def _aliases(project: Project, config: str, chain: int) -> _Aliases:
    folder, values = os.path.dirname(config), table(settings(config))
    base: str | None = None
    paths: dict[str, list[str]] = {}
    for parent in strings(values.get("extends")) if chain else ():
        for found in project.first(os.path.join(folder, parent + suffix) for suffix in ("", ".json")):
            base, paths = _aliases(project, found, chain - 1)
    for own in strings(table(values, "compilerOptions").get("baseUrl")):
        base = os.path.join(folder, own)
    if given := table(values, "compilerOptions", "paths"):
        start = folder if base is None else base
        paths = {alias: [os.path.join(start, each) for each in strings(to)] for alias, to in given.items()}
    return _Aliases(base, paths)


def _in_workspace(project: Project, name: str) -> Iterator[str]:
    package, rest = _PACKAGE.findall(name)[0]
    if package in _packages(project):
        folder, entries = _packages(project)[package]
        inside = [rest, f"src/{rest}"] if rest else [*entries, "src/index", "index"]
        yield from (os.path.join(folder, each) for each in inside)


@functools.cache
def _packages(project: Project) -> dict[str, tuple[str, list[str]]]:
    found = {}
    for path in project.named["package.json"]:
        values = table(settings(path))
        for name in strings(values.get("name")):
            found[name] = os.path.dirname(path), strings([values.get("exports"), values.get("main")])
    return found


_RULES: dict[str, Callable[[Project, str, Import], Iterator[Link]]] = {
    "c": headers,
    "data": documents,
    "go": links,
    "php": links_php,
    "python": links_python,
    "rust": links_rust,
    "script": links_script,
}
_STANDS_FOR_FOLDER = re.compile(r"(?:__init__|index|lib|main|mod|readme)\..*|.*\.go")


def resolve(project: Project, path: str, family: str, imports: list[Import]) -> dict[Link, Import]:
    """Each link, with the first import that makes it."""
    found: dict[Link, Import] = {}
    for each in imports:
        for link in _RULES[family](project, path, each):
            if link.files != (path,):
                found.setdefault(link, each)
    return found


def clue(path: str) -> bytes:
    """What a file mentions, in lower case, if it imports this one. Empty if there is no telling."""
    name = os.path.basename(path).lower()
    start = re.match(r"\w+", name, re.ASCII)
    return start[0].encode() if start and not _STANDS_FOR_FOLDER.fullmatch(name) else b""
