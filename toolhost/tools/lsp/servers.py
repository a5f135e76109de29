"""`tools/language-servers.conf`: which program serves which files."""

import functools
import os
import re
import shlex
from typing import Annotated, Any, Literal

import msgspec

from protocol.config import files, ini
from toolhost.tools.common.call import ToolError, which
from toolhost.tools.common.display import quoted

FILE = "language-servers.conf"
Encoding = Literal["utf-8", "utf-16", "utf-32"]


class Spec(msgspec.Struct, frozen=True, dict=True):
    """A section. docs/language-servers.md explains the keys."""

    name: str = ""
    command: str = ""
    files: str = ""
    watch: str = ""
    install: str = ""
    settings: str = "{}"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e5)] = 60
    encoding: Encoding = "utf-16"
    counts_mark: bool = False
    counts_bytes: str = ""
    open_mentions: bool = False
    reopen: bool = False
    indexes_first: bool = False
    indexed_when: str = ""
    litter: str = ""
    settle: Annotated[float, msgspec.Meta(ge=0, le=60)] = 0.25

    @functools.cached_property
    def argv(self) -> list[str]:
        return [os.path.expanduser(word) for word in shlex.split(_bare(self.command))] or [""]

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        return msgspec.json.decode(self.settings, type=dict)

    @functools.cached_property
    def languages(self) -> dict[str, str]:
        """The protocol's name for the language, by the end of a file's name."""
        pairs = (word.partition(":") for word in _words(self.files))
        return {end: language or end.lstrip(".") for end, _, language in pairs}

    @property
    def watched(self) -> tuple[str, ...]:
        return (*self.languages, *_words(self.watch))

    def language(self, path: str) -> str:
        return next((name for end, name in self.languages.items() if path.endswith(end)), "")

    def installed(self) -> bool:
        program = self.argv[0]
        return os.access(program, os.X_OK) if "/" in program else bool(which(program))


def load(directories: list[str]) -> list[Spec]:
    """In order of preference. A section of the user's is laid over the shipped one of its name."""
    merged: dict[str, dict[str, Any]] = {}
    origins: dict[str, tuple[str, int]] = {}
    for path in filter(os.path.exists, (os.path.join(directory, FILE) for directory in directories)):
        for section in files.load(path, ini.parse):
            name = section.name.lower()
            merged[name] = _values(path, section) | merged.get(name, {})
            origins.setdefault(name, (path, section.line))
    for name, values in merged.items():
        if not values.get("command") or not _words(values.get("files", "")):
            raise files.error_at(*origins[name], f"[{name}] needs both `command` and `files`")
    return [msgspec.structs.replace(Spec(**values), name=name) for name, values in merged.items()]


def choose(specs: list[Spec], path: str) -> Spec:
    fitting = [spec for spec in specs if spec.language(path)]
    if os.path.isdir(path):
        raise ToolError(f"{quoted(path)} is a directory; name a file in it")
    if not fitting:
        raise ToolError(
            f"no language server is listed for {quoted(os.path.basename(path))}; use file_grep, "
            f"or have the user add one to tools/{FILE} in Ollie's configuration"
        )
    if not (spec := next(filter(Spec.installed, fitting), None)):
        raise ToolError(f"no language server for {quoted(os.path.basename(path))} is on PATH; {cure(fitting)}")
    return spec


def cure(specs: list[Spec]) -> str:
    return "install " + " or ".join(spec.name + (spec.install and f" ({spec.install})") for spec in specs)


def _values(path: str, section: ini.Section) -> dict[str, Any]:
    given = ini.convert(path, section, Spec)
    for key, check, wanted in (
        ("command", lambda: given.argv, "has a quote that is not closed"),
        ("settings", lambda: given.options, "must be a JSON object"),
    ):
        try:
            check()
        except (ValueError, msgspec.DecodeError):
            raise files.error_at(path, section.values[key].line, f"{key} {wanted}") from None
    return {key: getattr(given, key) for key, value in section.values.items() if value.text}


def _words(text: str) -> list[str]:
    return [word.lstrip("*") for word in _bare(text).replace(",", " ").split()]


def _bare(text: str) -> str:
    """Without a comment at the end, and with plain spaces for those pasted from a web page."""
    return re.split(r"\s[#;]\s", text)[0].replace("\xa0", " ")
