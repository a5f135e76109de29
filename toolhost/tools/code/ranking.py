"""Estimates which files and definitions the rest of the code uses most.

A file uses a name if it mentions the name and does not define it. The use counts for the definition that the file
imports, or else for one in the same folder, or else for the only one in the project, if the name is distinctive.
"""

import math
import os
import re
from collections import Counter, defaultdict

from toolhost.tools.code import imports, languages, workers
from toolhost.tools.code.facts import NO_PARENT, FileFacts, Symbol
from toolhost.tools.code.imports.project import ProjectFiles
from toolhost.tools.code.source import read_source

# A table for `bytes.translate` that turns every byte which cannot be part of a name into a space.
_KEEP_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("_") or byte > 127 else ord(" ") for byte in range(256))
_DISTINCTIVE_NAME = re.compile(r"[a-z\d][_A-Z]|[A-Z]_[A-Z]")  # It has more than one word.
_IMPLICIT_IMPORT_FAMILIES = ("go", "php")  # A file sees its neighbours' names without importing those files.
_HEADER_SUFFIXES = (".h", ".hpp")
_IMPLEMENTATION_SUFFIXES = (".c", ".cc", ".cpp")
_GUESS_WEIGHT = 0.25  # What a use counts for when no import confirms it.
_MAX_CANDIDATES = 50


class UsageRanking:
    """The use counts of a project's files and definitions. Creating it reads every source file."""

    def __init__(self, project: ProjectFiles, facts_by_path: dict[str, FileFacts]) -> None:
        self.user_counts = Counter[str]()
        """For each file, how many other files use it."""
        self._uses: dict[str, dict[str, float]] = {path: defaultdict(float) for path in facts_by_path}  # Then by name.
        self._families: dict[str, str] = {}
        # For each name, the files that define it at all, and those that define it at their top level.
        self._definers: dict[str, set[str]] = defaultdict(set)
        self._top_level_definers: dict[str, set[str]] = defaultdict(set)

        for path, facts in facts_by_path.items():
            language = languages.by_path(path)
            if language and language.family != "data":
                self._families[path] = language.family
                self._add_definitions(path, facts)
        self._count_uses(project, facts_by_path)

    def symbol_uses(self, path: str, symbol: Symbol) -> float:
        """Return about how many other files use a definition."""
        return self._uses[path].get(symbol.name, 0)

    def file_weight(self, path: str) -> float:
        """Return a file's importance, from the number of its users and the uses of its definitions."""
        return self.user_counts[path] + math.sqrt(sum(self._uses.get(path, {}).values()))

    def _add_definitions(self, path: str, facts: FileFacts) -> None:
        for symbol in facts.symbols:
            self._definers[symbol.name].add(path)
            if is_top_level(facts, symbol):
                self._top_level_definers[symbol.name].add(path)

    def _count_uses(self, project: ProjectFiles, facts_by_path: dict[str, FileFacts]) -> None:
        defined_names = {name.encode() for name in self._definers}

        def find_mentions(path: str) -> list[str]:
            words = read_source(path).data.translate(_KEEP_WORDS).split()
            return sorted(word.decode() for word in defined_names.intersection(words))

        for path, mentions in workers.map_files(find_mentions, list(self._families)):
            dependencies = imports.resolve(project, path, self._families[path], facts_by_path[path].imports)
            imported = {file for dependency in dependencies for file in dependency.files}
            # A file that includes a header uses the code behind it.
            stems = [file.rpartition(".")[0] for file in imported if file.endswith(_HEADER_SUFFIXES)]
            imported |= {stem + suffix for stem in stems for suffix in _IMPLEMENTATION_SUFFIXES}

            used = self._credit_mentions(path, imported, mentions if isinstance(mentions, list) else [])
            # Importing a package of many files says nothing about any one of them.
            used |= {dependency.files[0] for dependency in dependencies if len(dependency.files) == 1}
            self.user_counts.update(used)

    def _credit_mentions(self, path: str, imported: set[str], names: list[str]) -> set[str]:
        """Count a file's uses of some names. Return the files that it certainly uses."""
        used: set[str] = set()
        for name in names:
            if path in self._definers[name]:
                continue
            definers = imported & self._definers[name]
            is_certain = bool(definers) or self._families[path] in _IMPLICIT_IMPORT_FAMILIES
            definers = definers or self._guess_definers(path, name)
            weight = 1 if is_certain else _GUESS_WEIGHT
            for definer in definers:
                self._uses[definer][name] += weight / len(definers)
            if is_certain and len(definers) == 1:
                used |= definers
        return used

    def _guess_definers(self, path: str, name: str) -> set[str]:
        """Return the files whose definition `path` may mean by a name that none of its imports defines."""
        if len(self._top_level_definers[name]) > _MAX_CANDIDATES:
            return set()
        candidates = {file for file in self._top_level_definers[name] if self._families[file] == self._families[path]}
        neighbours = {file for file in candidates if os.path.dirname(file) == os.path.dirname(path)}
        if neighbours:
            return neighbours
        return candidates if len(candidates) == 1 and _DISTINCTIVE_NAME.search(name) else set()


def is_top_level(facts: FileFacts, symbol: Symbol) -> bool:
    """Return whether a symbol belongs directly to its file or to a module, rather than to a type or a function."""
    return not symbol.owner and (symbol.parent == NO_PARENT or facts.symbols[symbol.parent].kind == "module")
