"""The table of languages, and how a file's language is recognised.

What counts as a definition or an import in each language is a tree-sitter query in `data/code/`.
"""

import re
from typing import NamedTuple

from toolhost.tools.common.call import ToolError


class Language(NamedTuple):
    """A language that the code tools can parse."""

    name: str
    suffixes: str
    """Its file suffixes, separated by spaces."""
    family: str
    """Files of one family can import each other."""
    queries: str
    """The names of its query files in `data/code/`, separated by spaces."""
    grammar: str = ""
    """The `MODULE.FUNCTION` that returns its grammar, where that is not `tree_sitter_NAME.language`."""
    alias: str = ""
    """Another name for it, or that of its interpreter."""
    definition_patterns: tuple[str, ...] = ("NAME",)
    """Regexes for lower-case text. Every definition of NAME matches one, so a file with no match need not be parsed."""

    @property
    def module(self) -> str:
        """The name of the Python module that has its grammar."""
        return self.grammar.partition(".")[0] or f"tree_sitter_{self.name}"


_PYTHON_DEFINITIONS = (
    *(rf"{keyword}[\s\\]+NAME" for keyword in ("def", "class", "type")),
    # The target of an assignment, unless it is an attribute or a call's first argument.
    r"NAME(?<!\.NAME)(?<!\w\(NAME)(?:\s*,[^=()]{0,1000})?\)?[\s\\]*(?::|=(?!=))",
)
_TABLE = (
    Language("c", suffixes="c h", family="c", queries="c"),
    Language("cpp", suffixes="cc cpp cxx c++ hh hpp hxx h++ ipp tcc h", family="c", queries="c cpp", alias="c++"),
    Language("go", suffixes="go", family="go", queries="go", alias="golang"),
    Language("javascript", suffixes="js jsx mjs cjs", family="script", queries="ecmascript javascript", alias="node"),
    Language("json", suffixes="json jsonc", family="data", queries="json"),
    Language("markdown", suffixes="md markdown", family="data", queries="markdown"),
    Language("php", suffixes="php phtml", family="php", queries="php", grammar="tree_sitter_php.language_php"),
    Language(
        "python", suffixes="py pyi pyw", family="python", queries="python", definition_patterns=_PYTHON_DEFINITIONS
    ),
    Language("rust", suffixes="rs", family="rust", queries="rust"),
    Language(
        "tsx",
        suffixes="tsx",
        family="script",
        queries="ecmascript typescript",
        grammar="tree_sitter_typescript.language_tsx",
    ),
    Language(
        "typescript",
        suffixes="ts mts cts",
        family="script",
        queries="ecmascript typescript",
        grammar="tree_sitter_typescript.language_typescript",
    ),
    Language("yaml", suffixes="yaml yml", family="data", queries="yaml"),
)

LANGUAGES = {language.name: language for language in _TABLE}
GRAMMAR_MODULES = sorted({language.module for language in _TABLE})
NAME_LIST = ", ".join(LANGUAGES)

# Reversed, so that a suffix that two languages share goes to the first.
_BY_SUFFIX = {suffix: language for language in reversed(_TABLE) for suffix in language.suffixes.split()}
_BY_NAME = _BY_SUFFIX | LANGUAGES | {language.alias: language for language in _TABLE if language.alias}
_SHEBANG = re.compile(rb"#![^\n]*?\b(python|node|php)[\d.]*\b")
_CPP_ONLY_SYNTAX = re.compile(rb"\n[ \t]*(?:class \w|namespace\b|template ?<|using \w|public:)|\w::\w")


def by_name(name: str) -> Language:
    """Return the language with this name, alias or suffix. Raise ToolError if there is none."""
    if language := _BY_NAME.get(name.strip().lower().removeprefix(".")):
        return language
    raise ToolError(f"there is no language {name!r:.60}; use one of {NAME_LIST}")


def by_path(path: str) -> Language | None:
    """Return the language that a file's suffix stands for."""
    return _BY_SUFFIX.get(suffix_of(path))


def by_content(path: str, data: bytes) -> Language | None:
    """Return a file's language. Unlike `by_path`, this recognises a script's first line, and a C++ `.h` file."""
    if suffix_of(path) == "h" and _CPP_ONLY_SYNTAX.search(b"\n" + data):
        return LANGUAGES["cpp"]
    if language := by_path(path):
        return language
    shebang = _SHEBANG.match(data[:200])
    return by_name(shebang[1].decode()) if shebang else None


def suffix_of(path: str) -> str:
    """Return a file's suffix in lower case, without the dot."""
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""
