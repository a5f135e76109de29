"""Decides whether a tool has anything to work on, by the `offerWhen` in its `.meta`. This runs before every turn."""

import collections
import functools
import itertools
import os
from collections.abc import Iterator

from protocol.config import files
from protocol.config.tools import OfferConditions
from protocol.errors import ConfigError
from protocol.system import paths
from toolhost.tools.lsp.config import load_server_configs

MAX_FOLDERS = 100
MAX_ENTRIES = 2000
_MAX_FOLDER_ENTRIES = 200
"""So that one folder of data does not use up MAX_ENTRIES."""
_THIRD_PARTY_FOLDERS = {"node_modules", "vendor", "venv", "__pycache__"}


class RelevanceCheck:
    """Tests the conditions of one listing of tools. It looks at the project once, however many tools ask."""

    def __init__(self, project: str, tool_directories: list[str], search_path: str) -> None:
        """`project` is "" for a listing that is about no project. `search_path` is the tools' PATH."""
        self._project = project
        self._tool_directories = tool_directories
        self._search_path = search_path

    def is_met(self, conditions: OfferConditions) -> bool:
        """Return whether every one of a tool's conditions holds."""
        if conditions.data_file and not _has_content(paths.data(conditions.data_file)):
            return False
        return not conditions.language_server or self._has_language_server

    @functools.cached_property
    def _has_language_server(self) -> bool:
        """Whether a server is installed for one of the project's files. No server is started to find out."""
        if not self._project:
            return True
        try:
            configs = load_server_configs(self._tool_directories)
        except ConfigError:
            return True  # The owner means to have a server, and a call will say what is wrong with the file.
        installed = [config for config in configs if config.is_installed(self._search_path)]
        suffixes = tuple(suffix for config in installed for suffix in config.languages)
        if not suffixes:
            return False
        return any(name.endswith(suffixes) for name in itertools.islice(_walk_names(self._project), MAX_ENTRIES))


def _has_content(path: str) -> bool:
    try:
        return os.stat(path).st_size > 0
    except (OSError, ValueError):
        return False


def _walk_names(project: str) -> Iterator[str]:
    """Yield the names in a project's first MAX_FOLDERS folders, nearest the top first, and follow no link."""
    skipped = _THIRD_PARTY_FOLDERS | _read_ignored_names(project)
    folders = collections.deque([project])
    for _ in range(MAX_FOLDERS):
        if not folders:
            return
        for entry in _list_folder(folders.popleft()):
            if entry.name.startswith(".") or entry.name in skipped:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            yield entry.name


def _list_folder(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(itertools.islice(entries, _MAX_FOLDER_ENTRIES), key=lambda entry: entry.name)
    except OSError:
        return []


def _read_ignored_names(project: str) -> set[str]:
    """Return the plain names in a project's `.gitignore`, such as `build`.

    The tools' walker knows all of git's rules, but a pipe in place of that file would block it, and with it the host.
    """
    try:
        text = files.decode_config(files.read_bytes(f"{project}/.gitignore"))
    except ConfigError:
        return set()
    return {line.strip().removeprefix("**/").removesuffix("/*").strip("/") for line in text.split("\n")}
