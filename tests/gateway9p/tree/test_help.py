"""Keeps the manual in step with the tree and the commands."""

import re
from pathlib import Path

import pytest

from gateway9p.frontends.cli import ollie, ollie_9p
from gateway9p.tree.help import render_help
from gateway9p.tree.root import ROOT

DOCS = Path(__file__).parents[3] / "docs"
KINDS = ("read", "doc", "rdwr", "ctl", "stream", "input")


def declared():
    """The directory, name and kind of each file in `help`. A verb has its usage for a name, and no kind."""
    parents = []
    for line in render_help(ROOT).partition("\n\n")[2].splitlines():
        name, kind, *_ = *re.split(" {2,}", line.strip()), ""
        parents[(len(line) - len(line.lstrip())) // 2 :] = [name]
        if not name.endswith("/"):
            yield "".join(parent for parent in parents if parent.endswith("/")), name, kind if kind in KINDS else ""


def documented():
    """The same, from the tables under each heading that is a directory."""
    directory = None
    for line in (DOCS / "tree.md").read_text().splitlines():
        if line.startswith("#"):
            directory = line.split()[-1].lstrip("/") if line.endswith("/") else None
        elif directory is not None and line.startswith("| `"):
            _, names, kind, *_ = map(str.strip, line.split("|"))
            for name in re.findall("`(.+?)`", names):
                yield directory, name, kind if kind in KINDS else ""


def test_the_tree_page_has_the_files_and_verbs_of_help_and_no_others():
    assert set(documented()) == set(declared())


@pytest.mark.parametrize("command", ollie.COMMANDS)
def test_the_commands_page_has_every_command_and_option(command, capsys):
    page = (DOCS / "commands.md").read_text()
    with pytest.raises(SystemExit):
        ollie.dispatch([command, "--help"])
    options = set(re.findall(r"(?:^  |, )(--?[a-z]+)", capsys.readouterr().out, re.MULTILINE))
    assert f"ollie {command}" in page
    assert options - {"-h", "--help"} <= set(re.findall(r"[` ](--?[a-z]+)", page))


def test_the_commands_page_has_every_verb_of_the_raw_client():
    assert set(ollie_9p.OPERAND_COUNTS) <= set(
        re.findall(r"^\| `(\w+) ", (DOCS / "commands.md").read_text(), re.MULTILINE)
    )
