"""Compiles the model's query, and says what is wrong with it in terms that lead to the right one."""

import difflib
import re
from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.code import languages
from toolhost.tools.code import source as grammars
from toolhost.tools.code.languages import Language
from toolhost.tools.code.scope import Scope
from toolhost.tools.code.source import Source, tree_sitter
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import excerpt, printable, quoted

_LONGEST = 20_000
_DEEPEST = 100
_PREDICATES = (
    *("eq?", "not-eq?", "any-eq?", "any-not-eq?", "any-of?", "not-any-of?"),
    *("match?", "not-match?", "any-match?", "any-not-match?"),
)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|;.*|\(\s*[#.]([\w.-]*[?!]?)|[][()]')
_WHERE = re.compile(r" at row (\d+)(?:, column (\d+))?")
_EXAMPLE = 'A query looks like ((identifier) @x (#eq? @x "name")).'


class Search:
    """The arguments that code_query and code_rewrite share."""

    def __init__(self, arguments: Arguments) -> None:
        language, query = arguments.word("language"), arguments.word("query")
        self.language = languages.called(language)
        self._query = _compile(self.language, query)
        self.captures = [self._query.capture_name(each) for each in range(self._query.capture_count)]
        self.scope = Scope(arguments.path("."))
        self.paths, self._kin = self._select()

    def matches(self, source: Source) -> tuple[tree_sitter.Node, list[dict[str, list[tree_sitter.Node]]]]:
        root = grammars.parse(self.language, source.data)
        return root, [captures for _, captures in tree_sitter.QueryCursor(self._query).matches(root)]

    def notes(self) -> list[str]:
        kin = [f"[The {name} files here are a language of their own, and were left out.]" for name in self._kin]
        return [*self.scope.notes(), *kin]

    def covered(self) -> str:
        return pluralize(len(self.paths), f"{self.language.name} file")

    def _select(self) -> tuple[list[str], list[str]]:
        files, suffixes = self.scope.files, self.language.suffixes.split()
        if not self.scope.is_folder:
            other = languages.by_name(files[0])
            if other and other.family != self.language.family:
                raise ToolError(f"{quoted(files[0])} is {other.name}; give that as language")
            return files, []
        others = {languages.by_name(path) for path in files if languages.suffix(path) not in suffixes}
        kin = [each.name for each in others if each and each.family == self.language.family != "data"]
        return [path for path in files if languages.suffix(path) in suffixes], sorted(kin)


def _compile(language: Language, text: str) -> tree_sitter.Query:
    if len(text) > _LONGEST:
        raise ToolError(f"the query has over {_LONGEST:,} characters; split it up")
    _vet(text)
    grammar = grammars.grammar(language)
    try:
        query = tree_sitter.Query(grammar, text)
    except tree_sitter.QueryError as error:
        raise ToolError(_complaint(language, text, str(error))) from None
    except UnicodeDecodeError:  # of the message, which is cut in the middle of a character
        raise ToolError(f"the query has a name that is not in the grammar. {_EXAMPLE}") from None
    if not query.pattern_count:
        raise ToolError(f"the query is empty. {_EXAMPLE}")
    patterns = list(_patterns(query, text.encode()))
    if len(patterns) == query.pattern_count and query.capture_count:
        return query
    capture = "" if query.capture_count else " @match"
    return tree_sitter.Query(grammar, "".join(f"({each}\n){capture}\n" for each in patterns))


def _vet(text: str) -> None:
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0][0] in "([") - (token[0] in ")]")
        if depth > _DEEPEST:
            raise ToolError(f"the query is nested over {_DEEPEST} deep; match a smaller part")
        # tree-sitter would pass over it, and a rewrite would take every node for a match.
        if token[1] and token[1] not in _PREDICATES:
            raise ToolError(f"there is no predicate #{token[1]:.60}; there are #{', #'.join(_PREDICATES)}")


def _patterns(query: tree_sitter.Query, text: bytes) -> Iterator[str]:
    """A predicate after a pattern's last bracket is a pattern to tree-sitter, but is meant for that one."""
    starts = [query.start_byte_for_pattern(each) for each in range(query.pattern_count)]
    starts = [start for start in starts if not re.match(rb"\(\s*[#.]", text[start:])]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield text[start:end].decode()


def _complaint(language: Language, text: str, error: str) -> str:
    lines = text.split("\n")
    if where := _WHERE.search(error):
        number = min(int(where[1]), len(lines) - 1)
        column = len(lines[number].encode()[: int(where[2] or 0)].decode(errors="ignore"))
    else:
        number, column = len(lines) - 1, len(lines[-1])
    cause = _WHERE.sub("", error)
    rest = lines[number][column:]
    place = f"line {number + 1}, column {column + 1}" + f", at `{excerpt(rest, 60)}`" * bool(rest)
    advice = _advice(language, cause, cause.rpartition(": ")[2])
    return printable(f"the query is wrong ({place}): {excerpt(cause, 200)}. {advice}")


def _advice(language: Language, cause: str, word: str) -> str:
    grammar = grammars.grammar(language)
    if cause.startswith(("Invalid field", "Impossible")):
        noun, names = "field", {grammar.field_name_for_id(each + 1) for each in range(grammar.field_count)}
    elif cause.startswith("Invalid node"):
        kinds = filter(grammar.node_kind_is_named, range(grammar.node_kind_count))
        noun, names = "node", {grammar.node_kind_for_id(each) for each in kinds}
    else:
        return _EXAMPLE
    known = sorted(name for name in names if name and not name.startswith("_"))
    if cause.startswith("Impossible"):
        lead = "No such node has that child or field; a query for the outer node alone shows what it has. "
    else:
        close = difflib.get_close_matches(word, known, 3, 0.5)
        lead = f"Did you mean {' or '.join(close)}? " if close else ""
    return f"{lead}The {noun} names of {language.name}: {' '.join(known)}"
