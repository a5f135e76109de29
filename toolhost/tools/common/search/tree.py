"""The folder that a search covers, and which ignore rules hold in it."""

import os
import re

from toolhost.tools.common.call import ToolError, explain
from toolhost.tools.common.display import quoted

# Shell patterns for paths, with `**` and braces. One without a slash matches at any depth.


_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|$)|\*+|\[[!^]?+\]?+[^\]/]*\]|\\.|.", re.DOTALL)
_SIMPLE_NAME = re.compile(r"[\w.*-]+", re.ASCII)
_MOST_CHOICES = 1000


class Glob:
    def __init__(self, pattern: str) -> None:
        self._negated = pattern.startswith("!")
        choices = [each + "**" if each.endswith("/") else each for each in _expand(pattern[self._negated :])]
        try:
            self._regex = re.compile("|".join(map(_translate, choices)), re.DOTALL)
        except re.error as error:
            raise ToolError(f"bad glob {pattern!r:.200}: {error.msg}; escape a literal [ as \\[") from None
        # What every match is called, where that is simple enough for ripgrep to read as we do.
        names = [choice.rpartition("/")[2] for choice in choices]
        simple = all(_SIMPLE_NAME.fullmatch(name) and "**" not in name for name in names)
        self.names = sorted(set(names)) if simple and not self._negated else []
        # How deep a match can lie, so that `/etc/*.conf` does not walk all of /etc.
        bounded = not self._negated and all("/" in choice and "**" not in choice for choice in choices)
        self.depth = max(choice.removeprefix("./").count("/") + 1 for choice in choices) if bounded else None

    def select(self, paths: list[str], prefix: str) -> list[str]:
        """Models write a pattern from the folder searched or, with `prefix`, from the working directory."""
        match = self._regex.fullmatch
        return [path for path in paths if bool(match(path) or (prefix and match(prefix + path))) != self._negated]


def _expand(pattern: str) -> list[str]:
    done, waiting = [], [pattern]
    while waiting:
        each = waiting.pop()
        if braces := _BRACES.search(each):
            waiting += (each[: braces.start()] + part + each[braces.end() :] for part in braces[1].split(","))
        else:
            done.append(each)
        if len(done) > _MOST_CHOICES:
            raise ToolError(f"the glob's braces make over {_MOST_CHOICES} patterns; use * for some of them")
    return done


def _translate(pattern: str) -> str:
    if "/" not in pattern:
        pattern = "**/" + pattern
    return "".join(map(_piece, _TOKEN.findall(pattern.removeprefix("./").lstrip("/"))))


def _piece(token: str) -> str:
    if token == "**/":
        return "(?:.*/)?"
    if token == "**":
        return ".*"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 2:
        negated = token[1] in "!^"
        members = "-".join(map(re.escape, token[1 + negated : -1].split("-")))
        # Or itself: web frameworks have files such as `[id].tsx`.
        return f"(?:(?!/)[{'^' * negated}{members}]|{re.escape(token)})"
    return re.escape(token[-1])


class Tree:
    """Making one enters the folder: only from there do both walkers apply its parents' rules rightly."""

    def __init__(self, path: str, glob: Glob | None) -> None:
        origin = os.getcwd()
        try:
            os.scandir(path).close()  # a walker would pass over a closed folder in silence
            os.chdir(path)
        except NotADirectoryError:
            raise ToolError(f"{quoted(path)} is not a directory; give a directory as path") from None
        except OSError as error:
            raise explain(f"search {quoted(path)}", error) from None
        here, start = os.path.join(os.getcwd(), ""), os.path.join(origin, "")
        self.glob = glob
        self.prefix = here.removeprefix(start)  # leads from the working directory to the paths found
        self.named = not start.startswith(here)
        self.ignoring = True
        # In a repository, rules from above its top do not count; outside one, all of them do.
        self.in_repository = in_repository(here)

    def select(self, paths: list[str]) -> list[str]:
        return self.glob.select(paths, self.prefix) if self.glob else paths


def in_repository(folder: str) -> bool:
    while folder:
        folder = folder.rpartition("/")[0]
        if os.path.exists(folder + "/.git"):
            return True
    return False
