"""Compiles the model's tree-sitter query, and explains a wrong one in terms that lead to the right one."""

import difflib
import re
from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.code import grammars, languages
from toolhost.tools.code.grammars import Captures, tree_sitter
from toolhost.tools.code.languages import Language
from toolhost.tools.code.scope import FileScope
from toolhost.tools.code.source import CodeFile
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import excerpt, printable, quote_path

_MAX_QUERY_LENGTH = 20_000
_MAX_NESTING = 100
_PREDICATES = (
    *("eq?", "not-eq?", "any-eq?", "any-not-eq?", "any-of?", "not-any-of?"),
    *("match?", "not-match?", "any-match?", "any-not-match?"),
)
# A string, a comment, the start of a predicate, or a bracket.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|;.*|\(\s*[#.](?P<predicate>[\w.-]*[?!]?)|[][()]')
_PREDICATE_START = re.compile(rb"\(\s*[#.]")
_ERROR_POSITION = re.compile(r" at row (?P<row>\d+)(?:, column (?P<column>\d+))?")
_EXAMPLE = 'A query looks like ((identifier) @x (#eq? @x "name")).'


class QuerySearch:
    """A compiled query and the files to run it on, from the arguments that `code_query` and `code_rewrite` share."""

    def __init__(self, arguments: Arguments) -> None:
        language_name = arguments.nonempty_text("language")
        query_text = arguments.nonempty_text("query")
        self.language = languages.by_name(language_name)
        self._query = _compile(self.language, query_text)
        self.capture_names = [self._query.capture_name(index) for index in range(self._query.capture_count)]
        self.scope = FileScope(arguments.path("."))
        self.paths, self._omitted_languages = self._select_files()

    def run(self, source: CodeFile) -> tuple[tree_sitter.Node, list[Captures]]:
        """Parse a file. Return the root of its tree, and the captures of each match."""
        root = grammars.parse(self.language, source.data)
        return root, [captures for _, captures in tree_sitter.QueryCursor(self._query).matches(root)]

    def notes(self) -> list[str]:
        """Return the lines that tell the model which files were not searched."""
        notes = self.scope.notes()
        for name in self._omitted_languages:
            notes.append(f"[The {name} files here are a language of their own, and were left out.]")
        return notes

    def describe_files(self) -> str:
        """Return a phrase such as "3 python files"."""
        return pluralize(len(self.paths), f"{self.language.name} file")

    def _select_files(self) -> tuple[list[str], list[str]]:
        """Return the paths to search, and the names of the related languages, such as tsx, whose files are left out."""
        files = self.scope.files
        family = self.language.family
        if not self.scope.is_folder:
            actual = languages.by_path(files[0])
            if actual and actual.family != family:
                raise ToolError(f"{quote_path(files[0])} is {actual.name}; give that as language")
            return files, []

        suffixes = self.language.suffixes.split()
        paths = [path for path in files if languages.suffix_of(path) in suffixes]
        if family == "data":  # Nobody would expect a query for JSON to cover Markdown.
            return paths, []
        others = {languages.by_path(path) for path in files if languages.suffix_of(path) not in suffixes}
        return paths, sorted(other.name for other in others if other and other.family == family)


def _compile(language: Language, text: str) -> tree_sitter.Query:
    """Compile a query, and fix the two mistakes that have only one meaning: a misplaced predicate, and no capture."""
    _validate(text)
    grammar = grammars.load_grammar(language)
    try:
        query = tree_sitter.Query(grammar, text)
    except tree_sitter.QueryError as error:
        raise ToolError(_describe_error(language, text, str(error))) from None
    except UnicodeDecodeError:  # tree-sitter cut its own error message in the middle of a character.
        raise ToolError(f"the query has a name that is not in the grammar. {_EXAMPLE}") from None
    if not query.pattern_count:
        raise ToolError(f"the query is empty. {_EXAMPLE}")

    patterns = list(_split_patterns(query, text.encode()))
    if len(patterns) == query.pattern_count and query.capture_count:
        return query
    capture = "" if query.capture_count else " @match"
    return tree_sitter.Query(grammar, "".join(f"({pattern}\n){capture}\n" for pattern in patterns))


def _validate(text: str) -> None:
    """Raise ToolError for a query that is not safe to give to tree-sitter."""
    if len(text) > _MAX_QUERY_LENGTH:
        raise ToolError(f"the query has over {_MAX_QUERY_LENGTH:,} characters; split it up")
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0].startswith(("(", "[")):
            depth += 1
        elif token[0] in (")", "]"):
            depth -= 1
        if depth > _MAX_NESTING:
            raise ToolError(f"the query is nested over {_MAX_NESTING} deep; match a smaller part")

        # tree-sitter ignores an unknown predicate, so a rewrite would take every node for a match.
        predicate = token["predicate"]
        if predicate and predicate not in _PREDICATES:
            raise ToolError(f"there is no predicate #{predicate:.60}; there are #{', #'.join(_PREDICATES)}")


def _split_patterns(query: tree_sitter.Query, text: bytes) -> Iterator[str]:
    """Yield the text of each pattern, together with any predicates after its last bracket.

    tree-sitter takes such a predicate for a pattern of its own.
    """
    starts = [query.start_byte_for_pattern(index) for index in range(query.pattern_count)]
    starts = [start for start in starts if not _PREDICATE_START.match(text, start)]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield text[start:end].decode()


def _describe_error(language: Language, text: str, message: str) -> str:
    """Rewrite tree-sitter's error message with a position in characters, the text there, and advice."""
    lines = text.split("\n")
    row = len(lines) - 1
    column = len(lines[row])
    if position := _ERROR_POSITION.search(message):
        row = min(int(position["row"]), row)
        byte_column = int(position["column"] or 0)
        column = len(lines[row].encode()[:byte_column].decode(errors="ignore"))

    location = f"line {row + 1}, column {column + 1}"
    if rest := lines[row][column:]:
        location += f", at `{excerpt(rest, 60)}`"
    cause = _ERROR_POSITION.sub("", message)
    return printable(f"the query is wrong ({location}): {excerpt(cause, 200)}. {_advice(language, cause)}")


def _advice(language: Language, cause: str) -> str:
    """Return the grammar's names of the kind that the query got wrong, or else an example of a query."""
    grammar = grammars.load_grammar(language)
    if cause.startswith(("Invalid field", "Impossible")):
        noun = "field"
        names = {grammar.field_name_for_id(field_id) for field_id in range(1, grammar.field_count + 1)}
    elif cause.startswith("Invalid node"):
        noun = "node"
        kind_ids = filter(grammar.node_kind_is_named, range(grammar.node_kind_count))
        names = {grammar.node_kind_for_id(kind_id) for kind_id in kind_ids}
    else:
        return _EXAMPLE
    public_names = sorted(name for name in names if name and not name.startswith("_"))

    if cause.startswith("Impossible"):
        hint = "No such node has that child or field; a query for the outer node alone shows what it has. "
    else:
        wrong_name = cause.rpartition(": ")[2]
        similar = difflib.get_close_matches(wrong_name, public_names, n=3, cutoff=0.5)
        hint = f"Did you mean {' or '.join(similar)}? " if similar else ""
    return f"{hint}The {noun} names of {language.name}: {' '.join(public_names)}"
