"""Renders the `help` file from the tree's table. Clients parse this text to learn the files and the verbs."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway9p.tree.nodes import Collection, CtlFile, Directory, InputFile, Node, PlainFile, RdwrFile, StreamFile

_LEGEND = """\
read     gives the whole value and never blocks
doc      also takes a write, which has its effect when the file is closed
rdwr     write a request, then read the answer from the same fid
ctl      each written line is a command, run as it arrives; read the answers from the same fid
stream   a read waits for more
input    write only; each write is passed on as it arrives
"""
_INDENT = "  "


class _HelpRow(NamedTuple):
    """One line of `help`."""

    name: str
    """Indented by its depth in the tree."""
    kind: str
    """A word from the legend, or empty for a directory or a verb."""
    description: str


def render_help(root: Directory) -> str:
    """Return the legend, a blank line, and a line for each file, directory and verb under `root`."""
    rows = [row for child in root.children for row in _describe(child, indent="")]
    width = max(len(row.name) for row in rows)
    lines = [f"{row.name:{width}}  {row.kind:6}  {row.description}".rstrip() + "\n" for row in rows]
    return _LEGEND + "\n" + "".join(lines)


def _describe(declared: Node, indent: str) -> Iterator[_HelpRow]:
    node = declared.template if isinstance(declared, Collection) else declared
    name = indent + declared.name
    match node:
        case Directory():
            yield _HelpRow(name + "/", kind="", description=declared.help)
            for child in node.children:
                yield from _describe(child, indent + _INDENT)
        case CtlFile():
            yield _HelpRow(name, "ctl", declared.help)
            for verb in node.verbs:
                yield _HelpRow(indent + _INDENT + verb.usage, kind="", description=verb.help)
        case PlainFile():
            yield _HelpRow(name, "doc" if node.write else "read", declared.help)
        case RdwrFile():
            yield _HelpRow(name, "rdwr", declared.help)
        case InputFile():
            yield _HelpRow(name, "input", declared.help)
        case StreamFile():
            yield _HelpRow(name, "read" if node.seekable else "stream", declared.help)
