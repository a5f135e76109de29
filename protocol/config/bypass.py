"""Bypass policies: which commands may leave the sandbox unasked, and which never."""

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from protocol.config import files, yaml_nodes
from protocol.system import paths

# Words of plain characters and inert quotes. All that lets a shell run something else is left out.
_SIMPLE = re.compile(r"""(?:[^;&|<>(){}`$\\'"#!\n]++|'[^'\n]*+'|"[^"`$\\!\n]*+")++""")
_BETWEEN_COMMANDS = re.compile(r"[;&|(){}`\n]")
# A `*` that follows a directory must not climb out of it. Before bash 5.2, `.*` and `.?` match `..` as well.
_CLIMBS = re.compile(r"(?<![^/\s=])\.(?:\.?[*?[]|\.(?![^/\s]))")


class BypassPolicy(NamedTuple):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


def path() -> str:
    return paths.config("bypass.yaml")


def load() -> BypassPolicy:
    return files.load(path(), parse) if os.path.exists(path()) else BypassPolicy()


def parse(path: str, text: str) -> BypassPolicy:
    fields = yaml_nodes.parse(path, text).fields(*BypassPolicy._fields)
    return BypassPolicy(**{key: tuple(item.text().strip() for item in node.items()) for key, node in fields.items()})


def decide(command: str, *policies: BypassPolicy) -> tuple[bool, str] | None:
    """Whether the command is allowed, and by which pattern. None leaves it to the owner."""
    command = command.strip(" \t\n")
    parts = [" ".join(re.sub(r"""['"\\]""", "", part).split()) for part in _BETWEEN_COMMANDS.split(command)]
    for pattern in (pattern for policy in policies for pattern in policy.deny):
        if any(fnmatchcase(part, pattern) for part in (command, *parts)):
            return False, pattern
    if _SIMPLE.fullmatch(command) and command.isprintable() and not _CLIMBS.search(" ".join(parts)):
        for pattern in (pattern for policy in policies for pattern in policy.allow):
            if fnmatchcase(command, pattern):
                return True, pattern
    return None
