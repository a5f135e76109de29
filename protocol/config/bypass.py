"""Bypass policies: which commands may leave the sandbox without asking the owner, and which never may."""

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from protocol.config import files, yaml_nodes
from protocol.system import paths

_SIMPLE_COMMAND = re.compile(r"""(?:[^;&|<>(){}`$\\'"#!\n]++|'[^'\n]*+'|"[^"`$\\!\n]*+")++""")
"""Plain characters and quotes that expand nothing. It excludes all that lets a shell run something else."""
_COMMAND_SEPARATOR = re.compile(r"[;&|(){}`\n]")
_PARENT_DIRECTORY = re.compile(r"(?<![^/\s=])\.(?:\.?[*?[]|\.(?![^/\s]))")
"""`..` in a path, by which the `*` of `dir/*` could leave `dir`. Before bash 5.2, `.*` and `.?` match `..` too."""


class BypassPolicy(NamedTuple):
    """Shell-style patterns for whole commands."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


def path() -> str:
    """Return the path of the owner's policy, which holds in every session."""
    return paths.config("bypass.yaml")


def load() -> BypassPolicy:
    """Return the owner's policy, which is empty if there is no file."""
    return files.load(path(), parse) if os.path.exists(path()) else BypassPolicy()


def parse(path: str, text: str) -> BypassPolicy:
    """Parse the text of a policy."""
    patterns = {}
    for key, node in yaml_nodes.parse(path, text).fields(*BypassPolicy._fields).items():
        patterns[key] = tuple(item.text().strip() for item in node.items())
    return BypassPolicy(**patterns)


def decide(command: str, *policies: BypassPolicy) -> tuple[bool, str] | None:
    """Return whether the policies allow a command, and the pattern that decided. None leaves it to the owner.

    A denial wins, and matches any part of a compound command. Only a simple command can be allowed.
    """
    command = command.strip(" \t\n")
    parts = [_normalize(part) for part in _COMMAND_SEPARATOR.split(command)]
    for policy in policies:
        for pattern in policy.deny:
            if any(fnmatchcase(part, pattern) for part in (command, *parts)):
                return False, pattern

    is_simple = _SIMPLE_COMMAND.fullmatch(command) and command.isprintable()
    if not is_simple or _PARENT_DIRECTORY.search(" ".join(parts)):
        return None
    for policy in policies:
        for pattern in policy.allow:
            if fnmatchcase(command, pattern):
                return True, pattern
    return None


def _normalize(command: str) -> str:
    """Remove the quotes, backslashes and extra spaces with which a command could slip past a pattern."""
    return " ".join(re.sub(r"""['"\\]""", "", command).split())
