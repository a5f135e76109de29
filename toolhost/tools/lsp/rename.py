"""Works out a rename. Nothing is written here."""

import contextlib
import keyword
import os
import re
from codecs import BOM_UTF8
from typing import Any

from toolhost.paths import beneath
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quoted
from toolhost.tools.common.search.tree import in_repository
from toolhost.tools.lsp.queries import MENTIONS, Inquiry, Items, locations
from toolhost.tools.lsp.rpc import Declined
from toolhost.tools.lsp.source import Source, peek, to_path

_NAMED = 10
_MOVES = "it would move files; do that with the shell"
Origins = dict[str, tuple[int, int] | None]
"""The files that declare or define a name, each with the line and column if the word stands at that place."""


async def rename(inquiry: Inquiry) -> tuple[list[object], str]:
    """For each file its path, the checksum of what it holds now and the splices to make; and a note."""
    workspace = inquiry.workspace
    if not await inquiry.read_mentions():
        raise _refusal(f"over {MENTIONS} files have this word, and some might be missed; use code_rewrite")
    origins = await _origins(inquiry)
    found = await _ask(inquiry)
    if _imports_as(inquiry.word, found):
        found = await _ask_at_origin(inquiry, origins) or found
    if workspace.spec.language(inquiry.source.path) == "python":
        _refuse_if_unsound(inquiry, origins, found)
    changes: dict[str, object] = {}
    for path, edits in sorted(found.items()):
        if not beneath(real := os.path.realpath(path), os.getcwd()):
            raise _refusal(f"it would change {quoted(real)}, which is outside the project")
        file, document = Source.read(real), workspace.documents.get(path)
        if document and document.text != file.text:
            raise _refusal(f"{quoted(inquiry.relative(path))} has just changed; try again")
        if splices := file.splices(edits, workspace.server.ruler):
            changes[real] = inquiry.relative(real), file.checksum, splices
    if not changes:
        raise ToolError(inquiry.nothing("There is nothing to rename"))
    missed = [path for path, named in origins.items() if named and os.path.realpath(path) not in changes]
    is_alias = _imports_as(inquiry.word, found) or _inserts(found)
    if missed and not is_alias:
        raise _refusal(
            f"the server would leave the declaration in {quoted(inquiry.relative(missed[0]))} as it is; if that "
            "is the project's, use code_rewrite, or add build files such as compile_commands.json"
        )
    # A server can be blind to a file, for one that the build leaves out.
    left = [path for path in inquiry.mentions() if os.path.realpath(path) not in changes]
    if not is_alias:
        await _refuse_if_skipped(inquiry, left)
    names = ", ".join(quoted(inquiry.relative(path)) for path in left[:_NAMED]) + ", …" * (len(left) > _NAMED)
    note = f"[Unchanged, though the word `{inquiry.word}` is there: {names}]" if left else ""
    if not os.path.exists(".git") and in_repository(os.getcwd()):
        note += "\n[Uses above the working directory may have been missed; search the rest of the repository.]"
    return list(changes.values()), note.lstrip()


async def _ask(inquiry: Inquiry) -> Items:
    return await inquiry.ask_across_files("rename", _edits, newName=inquiry.question.new_name)


async def _ask_at_origin(inquiry: Inquiry, origins: Origins) -> Items | None:
    """Asked at a use, TypeScript renames in that file alone. That is right only for a name from a library."""
    for path in inquiry.mentions():
        if (place := origins.get(path)) and "node_modules" not in inquiry.relative(path).split("/"):
            await inquiry.workspace.introduce([path])
            there = inquiry.question._replace(path=path, line=place[0], column=place[1])
            found = await _ask(Inquiry(inquiry.workspace, there))
            return found if inquiry.source.path in found else None  # A re-export may keep the old name.
    return None


async def _origins(inquiry: Inquiry) -> Origins:
    server, origins = inquiry.workspace.server, Origins()
    for feature in filter(server.offers, ("definition", "declaration") if inquiry.word else ()):
        with contextlib.suppress(Declined, ToolError):
            for path, positions in locations(await inquiry.ask(feature)).items():
                source = Source.read(path)
                places = (source.locate(position, server.ruler) for position in positions)
                named = ((n + 1, c + 1) for n, c in places if source.word_at(n + 1, c + 1) == inquiry.word)
                origins[path] = origins.get(path) or next(named, None)
    return origins


def _imports_as(word: str, found: Items) -> bool:
    """Whether an import gets a name of its own, as in `{old as new}`."""
    return any(edit["newText"].startswith(f"{word} as ") for edits in found.values() for edit in edits)


def _inserts(found: Items) -> bool:
    """The same in Go's manner, `import new "old"`."""
    return any(edit["range"]["start"] == edit["range"]["end"] for edits in found.values() for edit in edits)


def _refuse_if_unsound(inquiry: Inquiry, origins: Origins, found: Items) -> None:
    """Servers built on jedi take any text for a name, rename a module but not its file, and botch aliases."""
    name, word = inquiry.question.new_name, inquiry.word
    if not name.isidentifier() or keyword.iskeyword(name):
        raise _refusal(f"{name[:80]!r} cannot be a name in Python; choose another")
    if not word or any(origins.values()):
        return
    # A package without an __init__.py has no definition.
    paths = map(inquiry.relative, origins or inquiry.workspace.watch.files)
    if any(word in re.split(r"[/.]", path)[:-1] for path in paths):
        raise _refusal(f"`{word}` is a module, so {_MOVES}")
    if origins.keys() & found.keys():
        raise _refusal(f"`{word}` is an alias, and the server would rename the original too; use file_edit")


async def _refuse_if_skipped(inquiry: Inquiry, left: list[str]) -> None:
    """jedi-language-server drops its edits to a file with a byte-order mark, and says nothing."""
    marked = [path for path in left if peek(path, 3) == BOM_UTF8]
    if marked and inquiry.workspace.server.offers("references"):
        uses = locations(await inquiry.ask("references", context={"includeDeclaration": True}))
        if skipped := [quoted(inquiry.relative(path)) for path in marked if path in uses]:
            raise _refusal(f"the server would leave out {skipped[0]}; remove its byte-order mark first")


def _edits(answer: Any) -> Items:
    answer = answer or {}
    if not answer.get("documentChanges"):
        return {to_path(uri): edits for uri, edits in (answer.get("changes") or {}).items()}
    found: Items = {}
    for change in answer["documentChanges"]:
        if "kind" in change:
            raise _refusal(_MOVES)
        found.setdefault(to_path(change["textDocument"]["uri"]), []).extend(change["edits"])
    return found


def _refusal(why: str) -> ToolError:
    return ToolError(f"nothing was renamed: {why}")
