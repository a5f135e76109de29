"""The table of languages. What counts as a definition or an import in each is a query in `data/code/`."""

import re
from typing import NamedTuple

from toolhost.tools.common.call import ToolError


class Language(NamedTuple):
    name: str
    suffixes: str
    family: str
    """Files of one family can import each other."""
    queries: str
    grammar: str = ""
    """`MODULE.FUNCTION`, where that is not `tree_sitter_NAME.language`."""
    aliases: str = ""
    """Other names for it, and its interpreters."""
    definitions: tuple[str, ...] = ("NAME",)
    """Regexes for lower-case text. Every definition of NAME matches one, so other files need no parsing."""

    @property
    def module(self) -> str:
        return self.grammar.partition(".")[0] or f"tree_sitter_{self.name}"


_PYTHON = (
    *(rf"{keyword}[\s\\]+NAME" for keyword in ("def", "class", "type")),
    # The target of an assignment, which is no attribute and no first argument.
    r"NAME(?<!\.NAME)(?<!\w\(NAME)(?:\s*,[^=()]{0,1000})?\)?[\s\\]*(?::|=(?!=))",
)

LANGUAGES = {
    each.name: each
    for each in (
        Language("c", "c h", "c", "c"),
        Language("cpp", "cc cpp cxx c++ hh hpp hxx h++ ipp tcc h", "c", "c cpp", aliases="c++"),
        Language("go", "go", "go", "go", aliases="golang"),
        Language("javascript", "js jsx mjs cjs", "script", "ecmascript javascript", aliases="node"),
        Language("json", "json jsonc", "data", "json"),
        Language("markdown", "md markdown", "data", "markdown"),
        Language("php", "php phtml", "php", "php", "tree_sitter_php.language_php"),
        Language("python", "py pyi pyw", "python", "python", definitions=_PYTHON),
        Language("rust", "rs", "rust", "rust"),
        Language("tsx", "tsx", "script", "ecmascript typescript", "tree_sitter_typescript.language_tsx"),
        Language(
            "typescript", "ts mts cts", "script", "ecmascript typescript", "tree_sitter_typescript.language_typescript"
        ),
        Language("yaml", "yaml yml", "data", "yaml"),
    )
}
MODULES = sorted({each.module for each in LANGUAGES.values()})
KNOWN = ", ".join(LANGUAGES)

_BY_SUFFIX = {suffix: each for each in reversed(LANGUAGES.values()) for suffix in each.suffixes.split()}
_BY_WORD = _BY_SUFFIX | {word: each for each in LANGUAGES.values() for word in (each.name, each.aliases) if word}
_INTERPRETER = re.compile(rb"#![^\n]*?\b(python|node|php)[\d.]*\b")
_ONLY_CPP = re.compile(rb"\n[ \t]*(?:class \w|namespace\b|template ?<|using \w|public:)|\w::\w")


def called(word: str) -> Language:
    if language := _BY_WORD.get(word.strip().lower().removeprefix(".")):
        return language
    raise ToolError(f"there is no language {word!r:.60}; use one of {KNOWN}")


def suffix(path: str) -> str:
    _, dot, end = path.rpartition(".")
    return end.lower() if dot and "/" not in end else ""


def by_name(path: str) -> Language | None:
    return _BY_SUFFIX.get(suffix(path))


def by_content(path: str, data: bytes) -> Language | None:
    """Like `by_name`, but it also knows a script by its first line, and a C++ header from one in C."""
    if suffix(path) == "h" and _ONLY_CPP.search(b"\n" + data):
        return LANGUAGES["cpp"]
    script = _INTERPRETER.match(data[:200])
    return by_name(path) or (called(script[1].decode()) if script else None)
