"""Loads tree-sitter, and each language's grammar and query when it is first needed.

The other modules import `tree_sitter` from here, so that on a host without it the model gets a useful error.
"""

import functools
import importlib

from protocol.system import paths
from toolhost.tools.code.languages import Language
from toolhost.tools.common.call import ToolError


def _missing_package_error(package: str) -> ToolError:
    return ToolError(
        f"the library {package} is not installed on this host; use file_grep and file_edit instead. "
        "(Reinstall Ollie. For a remote host, see wheels/*.failed in Ollie's local cache, and delete it.)"
    )


try:
    import tree_sitter as tree_sitter
except ImportError:
    raise _missing_package_error("tree-sitter") from None

Captures = dict[str, list[tree_sitter.Node]]
"""The nodes of one match of a query, by the name of their capture."""


@functools.cache
def load_grammar(language: Language) -> tree_sitter.Language:
    """Import a language's grammar. Raise ToolError if its package is not installed."""
    function = language.grammar.partition(".")[2] or "language"
    try:
        module = importlib.import_module(language.module)
    except ImportError:
        raise _missing_package_error(language.module.replace("_", "-")) from None
    return tree_sitter.Language(getattr(module, function)())


@functools.cache
def load_facts_query(language: Language) -> tree_sitter.Query:
    """Compile the query that captures a language's definitions and imports."""
    parts = []
    for name in language.queries.split():
        with open(paths.shipped("data", "code", f"{name}.scm"), encoding="utf-8") as file:
            parts.append(file.read())
    return tree_sitter.Query(load_grammar(language), "".join(parts))


def parse(language: Language, data: bytes) -> tree_sitter.Node:
    """Parse UTF-8 text, and return the root of its syntax tree."""
    if not data.endswith(b"\n"):  # Some grammars take a last line without an ending for an error.
        data += b"\n"
    return tree_sitter.Parser(load_grammar(language)).parse(data).root_node
