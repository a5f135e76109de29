"""codebase_overview: a map of a folder that fits a budget, with the most-used code first."""

import contextlib
import math
import os
import re
from collections import Counter, defaultdict

from protocol.text import pluralize
from toolhost.tools.code import imports, languages, source, workers
from toolhost.tools.code.facts import Facts, Symbol
from toolhost.tools.code.imports import Project
from toolhost.tools.code.index import Index
from toolhost.tools.code.scope import IGNORED, Scope
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import fitting, quoted

# Which files and definitions the rest of the code uses most.
#
# A use is a file that mentions a name which it does not define. It counts for the definition that the file
# imports, or else for one in the same folder, or else for the only one, if the name is distinctive.


_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("_") or byte > 127 else 32 for byte in range(256))
_DISTINCTIVE = re.compile(r"[a-z\d][_A-Z]|[A-Z]_[A-Z]")
_OPEN_FAMILIES = ("go", "php")  # A file sees its neighbour's names without naming that file.
_SOURCES = (".c", ".cc", ".cpp")
_GUESS = 0.25
_MOST_RIVALS = 50


class Ranking:
    def __init__(self, project: Project, files: dict[str, Facts]) -> None:
        self.users = Counter[str]()
        self._uses: dict[str, dict[str, float]] = {path: defaultdict(float) for path in files}
        families = {path: each.family for path in files if (each := languages.by_name(path))}
        self._families = {path: family for path, family in families.items() if family != "data"}
        self._anywhere: dict[str, set[str]] = defaultdict(set)
        self._at_top: dict[str, set[str]] = defaultdict(set)
        for path in self._families:
            for symbol in files[path].symbols:
                self._anywhere[symbol.name].add(path)
                if is_top(files[path], symbol):
                    self._at_top[symbol.name].add(path)
        known = {name.encode() for name in self._anywhere}

        def mentions(path: str) -> list[str]:
            words = known.intersection(source.read(path).data.translate(_WORDS).split())
            return sorted(word.decode() for word in words)

        for path, names in workers.each(mentions, list(self._families)):
            links = imports.resolve(project, path, families[path], files[path].imports)
            imported = {target for link in links for target in link.files}
            # Who includes a header uses the code behind it.
            headers = [each for each in imported if each.endswith((".h", ".hpp"))]
            imported |= {each.rpartition(".")[0] + suffix for each in headers for suffix in _SOURCES}
            used = self._credit(path, imported, names if isinstance(names, list) else [])
            # Importing a package of many files says nothing of each.
            self.users.update(used | {link.files[0] for link in links if len(link.files) == 1})

    def uses(self, path: str, symbol: Symbol) -> float:
        return self._uses[path].get(symbol.name, 0)

    def weight(self, path: str) -> float:
        return self.users[path] + math.sqrt(sum(self._uses.get(path, {}).values()))

    def _credit(self, path: str, imported: set[str], names: list[str]) -> set[str]:
        """Returns the files that it surely uses."""
        used: set[str] = set()
        for name in names:
            if path in self._anywhere[name]:
                continue
            homes = imported & self._anywhere[name]
            sure = bool(homes) or self._families[path] in _OPEN_FAMILIES
            homes = homes or self._unimported(path, name)
            for home in homes:
                self._uses[home][name] += (1 if sure else _GUESS) / len(homes)
            if sure and len(homes) == 1:
                used |= homes
        return used

    def _unimported(self, path: str, name: str) -> set[str]:
        if len(self._at_top[name]) > _MOST_RIVALS:
            return set()
        rivals = {each for each in self._at_top[name] if self._families[each] == self._families[path]}
        beside = {each for each in rivals if os.path.dirname(each) == os.path.dirname(path)}
        return beside or (rivals if len(rivals) == 1 and _DISTINCTIVE.search(name) else set())


def is_top(facts: Facts, symbol: Symbol) -> bool:
    return not symbol.owner and (symbol.parent < 0 or facts.symbols[symbol.parent].kind == "module")


_TOKENS, _FEWEST, _MOST = 2000, 100, 8000
_BYTES_PER_TOKEN = 3  # Signatures and paths take more tokens than prose.
_LARGEST = 1 << 20
_MINIFIED = 2000  # A definition in a later column was not put there by a person.
_WIDTH = 120
_LAST_WORDS = 70

Rows = dict[int, str]
"""A file's rows by the index of their symbol. Its own name is at -1."""


def run(arguments: Arguments) -> str:
    tokens = arguments.number("tokens", _TOKENS)
    if not _FEWEST <= tokens <= _MOST:
        raise ToolError(f"tokens must be from {_FEWEST} to {_MOST}; for more detail, narrow the path")
    scope = Scope(arguments.path("."))
    if not scope.files:
        return f"There are no files. {IGNORED}"
    with Index() as index:
        entries = scope.usable(index.entries(list(filter(_is_small, scope.sources()))))
        files = {path: facts for path, entry in entries if _is_written(facts := entry.facts())}
    room = tokens * _BYTES_PER_TOKEN - _LAST_WORDS
    head = [*_census(scope.files, room // 5), *fitting(scope.notes(), room // 10)]
    ranking = Ranking(Project(scope.files), files)
    order = sorted(
        scope.files, key=lambda path: (-ranking.users[path], -ranking.weight(path), _standing(path, files), path)
    )
    chosen = _choose(order, files, ranking, room - _size(head))
    rows = [row for path in order if path in chosen for _, row in sorted(chosen[path].items())]
    if len(chosen) < len(order):
        rows.append(f"[{pluralize(len(order) - len(chosen), 'more file')}. For those, give a folder as path.]")
    return "\n".join([*head, *rows])


def _is_small(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(path) <= _LARGEST
    return True


def _is_written(facts: Facts) -> bool:
    return all(symbol.column < _MINIFIED for symbol in facts.symbols)


def _standing(path: str, files: dict[str, Facts]) -> tuple[int, int]:
    """Among files that nothing uses: code, then documents and data, then the rest; the shallow ones first."""
    language = languages.by_name(path)
    return (2 if not language or path not in files else language.family == "data"), path.count("/")


def _census(paths: list[str], room: int) -> list[str]:
    kinds = Counter(language.name if language else "other" for language in map(languages.by_name, paths))
    top = len(os.path.join(os.path.commonpath(map(os.path.dirname, paths)), ""))
    folders = Counter(path[: path.index("/", top) + 1] for path in paths if "/" in path[top:])
    rows = [f"{pluralize(len(paths), 'file')}: {_tally(kinds, room // 2)}"]
    return rows + [f"Folders: {_tally(folders, room - _size(rows))}"] * bool(folders)


def _tally(counts: Counter[str], room: int) -> str:
    shown = fitting([f"{quoted(name)} {count:,}," for name, count in counts.most_common()], room)
    return " ".join(shown + ["…"] * (len(shown) < len(counts))).removesuffix(",")


def _choose(order: list[str], files: dict[str, Facts], ranking: Ranking, room: int) -> dict[str, Rows]:
    offers = []
    for place, path in enumerate(order[: room // 4]):
        weight = 1 + ranking.weight(path)
        offers.append((-weight, place, -1))
        for rank, (uses, number) in enumerate(_best(path, files[path], ranking) if path in files else ()):
            # Each further definition of a file is worth less, so that no one file takes all the room.
            offers.append((-min(weight, (weight + 4 * uses) / (rank + 1)), place, number))
    chosen: dict[str, Rows] = {}
    for _, place, number in sorted(offers):
        path = order[place]
        users = ranking.users[path]
        rows = {-1: quoted(path) + f" (used by {users:,})" * bool(users)}
        while number >= 0:
            symbol = files[path].symbols[number]
            shown = symbol.signature[:_WIDTH] + "…" * (len(symbol.signature) > _WIDTH)
            rows[number], number = f"{'  ' * (symbol.depth + 1)}{symbol.line}: {shown}", symbol.parent
        room -= _size([row for each, row in rows.items() if each not in chosen.get(path, ())])
        if room < 0:
            break
        chosen.setdefault(path, {}).update(rows)
    return chosen


def _best(path: str, facts: Facts, ranking: Ranking) -> list[tuple[float, int]]:
    """The uses and the index of each definition that is worth showing, the most used first."""
    found = []
    for number, symbol in enumerate(facts.symbols):
        holder = facts.symbols[symbol.parent].kind if symbol.parent >= 0 else ""
        top, hidden = is_top(facts, symbol), symbol.name.startswith("_")
        is_member = holder in ("", "type", "heading") and symbol.kind != "variable" and symbol.depth < 3
        if (top or is_member) and symbol.kind != "module":
            # A method's name is matched without its class, so many of its uses are another's.
            uses = ranking.uses(path, symbol) / (1 if top else 4)
            found.append((-uses, symbol.kind == "variable", hidden, not top, number))
    return [(-each[0], each[-1]) for each in sorted(found)]


def _size(rows: list[str]) -> int:
    return sum(len(row.encode()) + 1 for row in rows)
