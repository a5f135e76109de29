"""Describes which files a search covers: a folder, its ignore rules, and a glob that filters its paths."""

import os
import re

from toolhost.tools.common import lookalike
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
# `**` as a whole component, other stars, a character class, an escape, or any one character.
_GLOB_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|$)|\*+|\[[!^]?+\]?+[^\]/]*\]|\\.|.", re.DOTALL)
_CLASS_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)
_SIMPLE_NAME = re.compile(r"[\w.*-]+", re.ASCII)
_MAX_ALTERNATIVES = 1000


class Glob:
    """A shell pattern for paths, with `**`, braces and a leading `!`. One without a slash matches at any depth.

    `name_patterns` and `max_depth` let a walk skip files that cannot match. A glob that is `loose` also matches names
    that only look the same, or differ in case.
    """

    def __init__(self, pattern: str, loose: bool = False) -> None:
        if loose:
            pattern = lookalike.fold(pattern)
        self._loose = loose
        self._negated = pattern.startswith("!")
        alternatives = [
            alternative + "**" if alternative.endswith("/") else alternative
            for alternative in _expand_braces(pattern.removeprefix("!"))
        ]
        self._regex = re.compile("|".join(map(_translate, alternatives)), re.DOTALL)
        self.name_patterns = [] if self._negated or loose else _name_patterns(alternatives)
        self.max_depth = None if self._negated else _max_depth(alternatives)

    def select(self, paths: list[str], prefix: str) -> list[str]:
        """Return the paths that match, either as they are or after `prefix`.

        Models write a pattern relative to the folder that is searched, or relative to the working directory.
        """
        match = self._match_loosely if self._loose else self._regex.fullmatch
        return [path for path in paths if bool(match(path) or (prefix and match(prefix + path))) != self._negated]

    def _match_loosely(self, path: str) -> re.Match[str] | None:
        return self._regex.fullmatch(lookalike.fold(path))


class SearchTree:
    """A folder to search.

    Creating one changes the working directory to that folder, because only from there do both ripgrep and rignore
    apply the ignore rules of its parents correctly.
    """

    def __init__(self, path: str, glob: Glob | None) -> None:
        old_cwd = os.path.join(os.getcwd(), "")
        try:
            os.scandir(path).close()  # A walk would skip an unreadable folder without an error.
            os.chdir(path)
        except NotADirectoryError:
            raise ToolError(f"{quote_path(path)} is not a directory; give a directory as path") from None
        except OSError as error:
            raise wrap_os_error(f"search {quote_path(path)}", error) from None
        top = os.path.join(os.getcwd(), "")

        self.glob = glob
        self.prefix = top.removeprefix(old_cwd)
        """What to put before a path in the tree, so that it is valid in the call's working directory."""
        self.is_explicit = not old_cwd.startswith(top)
        """Whether the call named this folder, as against searching the working directory or one above it."""
        self.uses_ignore_rules = True
        self.in_repository = in_repository(top)
        """In a repository, ignore files above its top do not count. Outside one, all of them do."""

    def select(self, paths: list[str]) -> list[str]:
        """Return the paths that match the glob, or all of them if there is none."""
        return self.glob.select(paths, self.prefix) if self.glob else paths


def in_repository(folder: str) -> bool:
    """Return whether a folder above this absolute path has a `.git`. With a final slash, the path itself counts too."""
    while folder:
        folder = folder.rpartition("/")[0]
        if os.path.exists(folder + "/.git"):
            return True
    return False


def _expand_braces(pattern: str) -> list[str]:
    expanded = []
    pending = [pattern]
    while pending:
        current = pending.pop()
        if braces := _BRACES.search(current):
            pending += (current[: braces.start()] + part + current[braces.end() :] for part in braces[1].split(","))
        else:
            expanded.append(current)
        if len(expanded) > _MAX_ALTERNATIVES:
            raise ToolError(f"the glob's braces make over {_MAX_ALTERNATIVES} patterns; use * for some of them")
    return expanded


def _name_patterns(alternatives: list[str]) -> list[str]:
    """Return the patterns for a match's file name, if all are simple enough for ripgrep to read them as we do."""
    names = {alternative.rpartition("/")[2] for alternative in alternatives}
    if all(_SIMPLE_NAME.fullmatch(name) and "**" not in name for name in names):
        return sorted(names)
    return []


def _max_depth(alternatives: list[str]) -> int | None:
    """Return how deep a match can lie, if there is a limit, so that `/etc/*.conf` does not walk all of /etc."""
    if all("/" in alternative and "**" not in alternative for alternative in alternatives):
        return max(alternative.removeprefix("./").count("/") + 1 for alternative in alternatives)
    return None


def _translate(pattern: str) -> str:
    """Return the regular expression for a glob that has no braces."""
    if "/" not in pattern:
        pattern = "**/" + pattern
    tokens = _GLOB_TOKEN.findall(pattern.removeprefix("./").lstrip("/"))
    return "".join(map(_translate_token, tokens))


def _translate_token(token: str) -> str:
    if token == "**/":
        return "(?:.*/)?"
    if token == "**":
        return ".*"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 2:
        return _translate_class(token)
    return re.escape(token[-1])


def _translate_class(token: str) -> str:
    """Translate `[...]`. It also matches its own text, because web frameworks have names such as `[id].tsx`."""
    negation = "^" if token[1] in "!^" else ""
    body = token[2:-1] if negation else token[1:-1]
    ranges = [(first, last or first) for first, last in _CLASS_MEMBER.findall(body)]
    if not ranges or any(first > last for first, last in ranges):  # As in `[post-id]`, which can only be a name.
        return re.escape(token)
    members = "".join(f"{re.escape(first)}-{re.escape(last)}" for first, last in ranges)
    return f"(?:(?!/)[{negation}{members}]|{re.escape(token)})"
