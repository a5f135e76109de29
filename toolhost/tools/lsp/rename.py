"""Plans a rename, and refuses one that the server would get wrong. Nothing is written here."""

import contextlib
import keyword
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.jsonrpc import PeerResponseError
from toolhost.tools.common.search.tree import in_repository
from toolhost.tools.lsp import python_uses
from toolhost.tools.lsp.navigation import group_locations
from toolhost.tools.lsp.query import MAX_MENTIONS, ItemsByFile, LspQuery
from toolhost.tools.lsp.source import LspSource, Position, TextSplice, has_utf8_bom, is_below, to_path

_MAX_NAMED_FILES = 10
_WOULD_MOVE_FILES = "it would move files; do that with the shell"

Declarations = dict[str, tuple[int, int] | None]
"""The files that declare or define a name. Each has the line and column, from 1, if the word itself stands there."""


class RenamedFile(NamedTuple):
    """The splices to make in one file, with the checksum of the contents that they apply to."""

    path: str
    checksum: int
    splices: list[TextSplice]


async def plan_rename(query: LspQuery) -> tuple[list[RenamedFile], str]:
    """Return the changes to make, and a note on what they may have missed."""
    if not await query.load_mentions():
        raise _rename_error(f"over {MAX_MENTIONS} files have this word, and some might be missed; use code_rewrite")

    declarations = await _find_declarations(query)
    edits = await _request_edits(query)
    if _adds_import_alias(query.word, edits):
        edits = await _request_edits_at_declaration(query, declarations) or edits
    if query.workspace.config.language_of(query.source.path) == "python":
        _check_python_rename(query, declarations, edits)
        if query.word and not _adds_import_alias(query.word, edits):
            places = [python_uses.Place(path, *start) for path, start in declarations.items() if start]
            edits = await python_uses.complete_edits(query, places, edits)

    files = _convert_edits(query, edits)
    if not files:
        raise ToolError(query.describe_no_result("There is nothing to rename"))

    # An alias rightly leaves the declaration and the other files alone.
    makes_alias = _adds_import_alias(query.word, edits) or _adds_go_import_alias(edits)
    if not makes_alias:
        _check_declarations_renamed(query, declarations, files)
    # A server can be blind to a file, such as one that the build leaves out.
    unchanged = [path for path in query.find_mentions() if os.path.realpath(path) not in files]
    if not makes_alias:
        await _check_no_bom_file_skipped(query, unchanged)
    return list(files.values()), _describe_omissions(query, unchanged)


async def _find_declarations(query: LspQuery) -> Declarations:
    declarations: Declarations = {}
    for feature in ("definition", "declaration"):
        if not query.word or not query.server.supports(feature):
            continue
        with contextlib.suppress(PeerResponseError, ToolError):
            for path, positions in group_locations(await query.ask(feature)).items():
                source = LspSource.read(path)
                declarations[path] = declarations.get(path) or _find_word(query, source, positions)
    return declarations


def _find_word(query: LspQuery, source: LspSource, positions: list[Position]) -> tuple[int, int] | None:
    """Return the line and column, from 1, of the first position at which the query's word stands."""
    for position in positions:
        line, character = source.from_position(position, query.server.metric)
        if source.word_at(line + 1, character + 1) == query.word:
            return line + 1, character + 1
    return None


async def _request_edits(query: LspQuery) -> ItemsByFile:
    return await query.ask_across_files("rename", _group_edits, newName=query.request.new_name)


async def _request_edits_at_declaration(query: LspQuery, declarations: Declarations) -> ItemsByFile | None:
    """Ask for the rename again where the name is declared, if that is in the project's own code.

    Asked at a use, TypeScript renames in that file alone, with an alias. That is right only for a library's name.
    """
    for path in query.find_mentions():
        declared_at = declarations.get(path)
        if declared_at and "node_modules" not in query.relative_path(path).split("/"):
            await query.workspace.sync_files([path])
            line, column = declared_at
            request = query.request._replace(path=path, line=line, column=column)
            edits = await _request_edits(LspQuery(query.workspace, request))
            return edits if query.source.path in edits else None  # A re-export may keep the old name for this file.
    return None


def _group_edits(result: Any) -> ItemsByFile:
    """Return the text edits, by file, in either form of the protocol's `WorkspaceEdit`."""
    result = result or {}
    if not result.get("documentChanges"):
        return {to_path(uri): edits for uri, edits in (result.get("changes") or {}).items()}

    edits_by_file: ItemsByFile = {}
    for change in result["documentChanges"]:
        if "kind" in change:  # It creates, renames or deletes a file.
            raise _rename_error(_WOULD_MOVE_FILES)
        edits_by_file.setdefault(to_path(change["textDocument"]["uri"]), []).extend(change["edits"])
    return edits_by_file


def _convert_edits(query: LspQuery, edits: ItemsByFile) -> dict[str, RenamedFile]:
    """Convert the server's edits into splices. Return the files that change, by real path."""
    files = {}
    for path, file_edits in sorted(edits.items()):
        real_path = os.path.realpath(path)
        if not is_below(real_path, os.getcwd()):
            raise _rename_error(f"it would change {quote_path(real_path)}, which is outside the project")

        source = LspSource.read(real_path)
        document = query.workspace.documents.get(path)
        if document and document.text != source.text:
            raise _rename_error(f"{quote_path(query.relative_path(path))} has just changed; try again")

        if splices := source.to_splices(file_edits, query.server.metric):
            files[real_path] = RenamedFile(query.relative_path(real_path), source.checksum, splices)
    return files


def _all_edits(edits: ItemsByFile) -> Iterator[Any]:
    for file_edits in edits.values():
        yield from file_edits


def _adds_import_alias(word: str, edits: ItemsByFile) -> bool:
    """Return whether an edit gives an import a local name, as in `{old as new}`."""
    return any(edit["newText"].startswith(f"{word} as ") for edit in _all_edits(edits))


def _adds_go_import_alias(edits: ItemsByFile) -> bool:
    """Return whether an edit only inserts text, as Go's `import new "old"` does."""
    return any(edit["range"]["start"] == edit["range"]["end"] for edit in _all_edits(edits))


def _check_python_rename(query: LspQuery, declarations: Declarations, edits: ItemsByFile) -> None:
    """Refuse what servers built on jedi get wrong.

    They take any text for a name, rename a module but not its file, and rename the original along with an alias.
    """
    new_name = query.request.new_name
    if not new_name.isidentifier() or keyword.iskeyword(new_name):
        raise _rename_error(f"{new_name[:80]!r} cannot be a name in Python; choose another")

    word = query.word
    if not word or any(declarations.values()):
        return
    # The word does not stand where it is declared, so it names a module or is an alias. A package without an
    # __init__.py has no declaration at all, and is looked for among the project's paths.
    for path in declarations or query.workspace.watcher.files:
        if word in re.split(r"[/.]", query.relative_path(path))[:-1]:
            raise _rename_error(f"`{word}` is a module, so {_WOULD_MOVE_FILES}")
    if declarations.keys() & edits.keys():
        raise _rename_error(f"`{word}` is an alias, and the server would rename the original too; use file_edit")


def _check_declarations_renamed(query: LspQuery, declarations: Declarations, files: dict[str, RenamedFile]) -> None:
    for path, declared_at in declarations.items():
        if declared_at and os.path.realpath(path) not in files:
            raise _rename_error(
                f"the server would leave the declaration in {quote_path(query.relative_path(path))} as it is; if that "
                "is the project's, use code_rewrite, or add build files such as compile_commands.json"
            )


async def _check_no_bom_file_skipped(query: LspQuery, unchanged: list[str]) -> None:
    """Refuse if a file with a BOM uses the name and has no edit. jedi-language-server drops such edits silently."""
    with_bom = [path for path in unchanged if has_utf8_bom(path)]
    if not with_bom or not query.server.supports("references"):
        return
    uses = group_locations(await query.ask("references", context={"includeDeclaration": True}))
    for path in with_bom:
        if path in uses:
            skipped = quote_path(query.relative_path(path))
            raise _rename_error(f"the server would leave out {skipped}; remove its byte-order mark first")


def _describe_omissions(query: LspQuery, unchanged: list[str]) -> str:
    notes = []
    if unchanged:
        names = [quote_path(query.relative_path(path)) for path in unchanged[:_MAX_NAMED_FILES]]
        if len(unchanged) > _MAX_NAMED_FILES:
            names.append("…")
        notes.append(f"[Unchanged, though the word `{query.word}` is there: {', '.join(names)}]")
    if not os.path.exists(".git") and in_repository(os.getcwd()):
        notes.append("[Uses above the working directory may have been missed; search the rest of the repository.]")
    return "\n".join(notes)


def _rename_error(reason: str) -> ToolError:
    return ToolError(f"nothing was renamed: {reason}")
