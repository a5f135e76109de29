"""Reads `tools/language-servers.conf`, which says which program serves which files, and what its quirks are."""

import functools
import json
import os
import re
import shlex
from typing import Annotated, Any, Literal

import msgspec

from protocol.config import files, ini
from protocol.text import replace_surrogates
from toolhost.tools.common.call import ToolError, which
from toolhost.tools.common.display import quote_path

CONFIG_FILE = "language-servers.conf"
PositionEncoding = Literal["utf-8", "utf-16", "utf-32"]


class LspServerConfig(msgspec.Struct, frozen=True, dict=True):
    """One section of the file. The fields are its keys, which docs/language-servers.md explains."""

    name: str = ""
    command: str = ""
    files: str = ""
    watch: str = ""
    install: str = ""
    settings: str = "{}"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e5)] = 60
    encoding: PositionEncoding = "utf-16"
    counts_mark: bool = False
    counts_bytes: str = ""
    open_mentions: bool = False
    misses_uses: bool = False
    reopen: bool = False
    indexes_first: bool = False
    indexed_when: str = ""
    litter: str = ""
    settle: Annotated[float, msgspec.Meta(ge=0, le=60)] = 0.25

    @functools.cached_property
    def argv(self) -> list[str]:
        """`command`, split into words."""
        return [os.path.expanduser(word) for word in shlex.split(_clean_value(self.command))] or [""]

    @functools.cached_property
    def parsed_settings(self) -> dict[str, Any]:
        """`settings`, decoded from JSON, with the project's directory for `{CWD}`."""
        project = json.dumps(replace_surrogates(os.getcwd()))[1:-1]
        return msgspec.json.decode(self.settings.replace("{CWD}", project), type=dict)

    @functools.cached_property
    def languages(self) -> dict[str, str]:
        """The protocol's language id for each file-name suffix in `files`."""
        languages = {}
        for word in _split_suffixes(self.files):
            suffix, _, language = word.partition(":")
            languages[suffix] = language or suffix.lstrip(".")
        return languages

    @property
    def watched_suffixes(self) -> tuple[str, ...]:
        """The suffixes of the source files and build files whose changes the server is told of."""
        return (*self.languages, *_split_suffixes(self.watch))

    def language_of(self, path: str) -> str:
        """Return the file's language id, or "" if this server does not serve it."""
        return next((language for suffix, language in self.languages.items() if path.endswith(suffix)), "")

    def is_installed(self, search_path: str = "") -> bool:
        """Return whether the server's program can be found, by default on this process's PATH."""
        program = self.argv[0]
        return os.access(program, os.X_OK) if "/" in program else bool(which(program, search_path))


def load_server_configs(directories: list[str]) -> list[LspServerConfig]:
    """Return the servers in order of preference. A section in an earlier directory overrides, key by key."""
    sections: dict[str, dict[str, Any]] = {}
    origins: dict[str, tuple[str, int]] = {}
    for directory in directories:
        path = os.path.join(directory, CONFIG_FILE)
        if not os.path.exists(path):
            continue
        for section in files.load(path, ini.parse):
            name = section.name.lower()
            sections[name] = _parse_section(path, section) | sections.get(name, {})
            origins.setdefault(name, (path, section.line))

    for name, values in sections.items():
        if not values.get("command") or not _split_suffixes(values.get("files", "")):
            raise files.error_at(*origins[name], f"[{name}] needs both `command` and `files`")
    return [msgspec.structs.replace(LspServerConfig(**values), name=name) for name, values in sections.items()]


def choose_server(configs: list[LspServerConfig], path: str) -> LspServerConfig:
    """Return the first installed server for a file."""
    if os.path.isdir(path):
        raise ToolError(f"{quote_path(path)} is a directory; name a file in it")

    file_name = os.path.basename(path)
    candidates = [config for config in configs if config.language_of(path)]
    if not candidates:
        raise ToolError(
            f"no language server is listed for {quote_path(file_name)}; use file_grep, "
            f"or have the user add one to tools/{CONFIG_FILE} in Ollie's configuration"
        )
    for config in candidates:
        if config.is_installed():
            return config
    raise ToolError(f"no language server for {quote_path(file_name)} is on PATH; {install_remedy(candidates)}")


def install_remedy(configs: list[LspServerConfig]) -> str:
    """Return the advice to install one of these servers, with the command for each."""
    names = [f"{config.name} ({config.install})" if config.install else config.name for config in configs]
    return "install " + " or ".join(names)


def _parse_section(path: str, section: ini.Section) -> dict[str, Any]:
    """Check a section, and return the values that it sets."""
    config = ini.convert(path, section, LspServerConfig)
    for key, parse, problem in (
        ("command", lambda: config.argv, "has a quote that is not closed"),
        ("settings", lambda: config.parsed_settings, "must be a JSON object"),
    ):
        try:
            parse()
        except (ValueError, msgspec.DecodeError):
            raise files.error_at(path, section.values[key].line, f"{key} {problem}") from None
    return {key: getattr(config, key) for key, value in section.values.items() if value.text}


def _split_suffixes(text: str) -> list[str]:
    """Split a list such as `.c .h` or `*.c, *.h`."""
    return [word.lstrip("*") for word in _clean_value(text).replace(",", " ").split()]


def _clean_value(text: str) -> str:
    """Drop a trailing comment, and replace the no-break spaces that come with text from a web page."""
    return re.split(r"\s[#;]\s", text)[0].replace("\xa0", " ")
