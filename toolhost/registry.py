"""Finds tools by their `.meta` files. The files are read for each call, so an edit needs no restart."""

import contextlib
import functools
import glob
import os
import re
import shutil
from typing import Any, NamedTuple

from protocol.config import files, tools
from protocol.config.profiles import as_list
from protocol.config.tools import Requirements, ToolMeta
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.messages.toolhost import Tool
from protocol.system import paths
from toolhost.relevance import RelevanceCheck

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The tool names that every provider accepts."""
_SHIPPED_TOOL_COMMAND = re.compile(r"ollie-tool (\w+)")
_DATA_GRANT = "{XDG_DATA_HOME}/ollie/"
_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_TIMEOUT_SCHEMA = {"type": "number", "description": "Seconds"}


class ResolvedTool(NamedTuple):
    """A tool in the form that it takes on this host: the variant that fits, and the command to run."""

    name: str
    meta: ToolMeta
    argv: list[str]
    shipped_tool: str = ""
    """NAME, if the command is just `ollie-tool NAME`. The launcher's fork then calls that code, without an exec."""
    raw_output: bool = False
    """What the command prints is always text, even if it looks like a result envelope."""
    is_shipped: bool = False
    """Both its `.meta` and its program are Ollie's, so its schema has every argument that it reads."""
    asks_owner: bool = False
    """It has no program, and the agent puts its calls to the owner."""

    def describe(self, is_relevant: bool) -> Tool:
        """Return what a model is told about the tool.

        Every tool takes `timeout`. A shipped one declares it if a call can take long. Of any other, that is not known.
        """
        properties = {**self.meta.args.get("properties", {})}
        if not (self.shipped_tool or self.asks_owner):
            properties.setdefault("timeout", _TIMEOUT_SCHEMA)
        args: dict[str, Any] = {"type": "object", **self.meta.args, "properties": properties}
        return Tool(
            name=self.name,
            description=self.meta.description,
            args=args,
            prompt=self.meta.prompt,
            sudo=self.meta.sudo,
            local=self.meta.local,
            terminal=self.meta.terminal,
            asks_owner=self.asks_owner,
            is_relevant=is_relevant,
        )


def directories() -> list[str]:
    """Return the directories that hold tools: the owner's, and then the shipped one."""
    return [paths.config("tools"), paths.shipped("data", "tools")]


def list_tools(environment: dict[str, str], project: str = "") -> tuple[dict[str, Tool], dict[str, str]]:
    """Return the tools that can be used, and the reason why each of the others cannot."""
    relevance = RelevanceCheck(project, directories(), _search_path(environment))
    usable = {}
    broken = {}
    for name, path in _list_meta_files().items():
        try:
            tool = _load(name, path, environment)
            usable[name] = tool.describe(relevance.is_met(tool.meta.offer_when))
        except OllieError as error:
            broken[name] = str(error)
    return usable, broken


def find(name: str, environment: dict[str, str]) -> ResolvedTool:
    """Return the tool of this name. Raise OllieError if there is none, or if it cannot be used."""
    path = files.find("tools", f"{name}.meta") if _VALID_NAME.fullmatch(name) else None
    if not path:
        raise OllieError(f"there is no tool called {name[:80]!r}; {did_you_mean(name, list(_list_meta_files()))}")
    return _load(name, path, environment)


def find_shipped(name: str) -> ResolvedTool:
    """Return one of Ollie's own tools as it is shipped, whatever the owner has put in its place."""
    (meta,) = tools.load(paths.shipped("data", "tools", f"{name}.meta"))
    return from_command(name, meta, meta.cmd)._replace(raw_output=bool(meta.raw_output), is_shipped=True)


def from_command(name: str, meta: ToolMeta, cmd: str) -> ResolvedTool:
    """Return a tool that runs a shell command."""
    match = _SHIPPED_TOOL_COMMAND.fullmatch(cmd)
    shell = ["/bin/bash", "--norc"] if os.access("/bin/bash", os.X_OK) else ["/bin/sh"]
    return ResolvedTool(name=name, meta=meta, argv=[*shell, "-c", cmd, name], shipped_tool=match[1] if match else "")


@functools.cache
def shipped_data_directories() -> list[str]:
    """Return the names of the directories in Ollie's data directory that shipped tools are granted to write."""
    names = set()
    for path in glob.glob(os.path.join(glob.escape(paths.shipped("data", "tools")), "*.meta")):
        with contextlib.suppress(ConfigError):  # A broken file disables that tool alone, and `list_tools` reports it.
            for variant in tools.load(path):
                writable = [str(pattern) for access, pattern in variant.parse_grants() if "w" in access]
                names |= {grant.removeprefix(_DATA_GRANT) for grant in writable if grant.startswith(_DATA_GRANT)}
    return sorted(names)


def _list_meta_files() -> dict[str, str]:
    try:
        return files.list_folder("tools", ".meta")
    except OSError as error:
        raise ConfigError(f"cannot list {error.filename}: {error.strerror}; make it readable") from None


def _load(name: str, path: str, environment: dict[str, str]) -> ResolvedTool:
    """Load a `.meta` file, choose the variant for this host, and find what it runs."""
    if not _VALID_NAME.fullmatch(name):
        raise ConfigError(f"{path}: a tool's name is up to 64 letters, digits, _ and -; rename the file")
    meta = next((variant for variant in tools.load(path) if _is_met(variant.when, environment)), None)
    if not meta:
        raise OllieError(f"{path}: no variant's `when` fits this machine")

    # An executable of the owner's replaces the `cmd` of a shipped `.meta`, but not that of the owner's own.
    owners_program = paths.config("tools", name)
    is_shipped = os.path.dirname(path) != os.path.dirname(owners_program)
    is_overridden = is_shipped and os.access(owners_program, os.X_OK)
    if meta.asks_owner and not is_overridden:
        return ResolvedTool(name=name, meta=meta, argv=[], asks_owner=True)
    if meta.cmd and not is_overridden:
        tool = from_command(name, meta, meta.cmd)
        if meta.raw_output is None and tool.shipped_tool and not is_shipped:
            return tool._replace(raw_output=_shipped_tool_has_raw_output(tool.shipped_tool))
        return tool._replace(raw_output=bool(meta.raw_output), is_shipped=is_shipped)

    program = files.find("tools", name)
    if not program:
        raise ConfigError(f"{path}: there is nothing to run; add `cmd`, or an executable {name} beside it")
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        raise ConfigError(f"{program} is not an executable file; run chmod +x on it")
    return ResolvedTool(name, meta, [program])


def _shipped_tool_has_raw_output(name: str) -> bool:
    """Return the `rawOutput` of a shipped tool, which is the default for any `.meta` whose `cmd` runs that tool."""
    path = paths.shipped("data", "tools", f"{name}.meta")
    return os.path.exists(path) and any(variant.raw_output for variant in tools.load(path))


def _is_met(when: Requirements, environment: dict[str, str]) -> bool:
    """Return whether this host meets a variant's requirements."""
    systems = [name.lower() for name in as_list(when.os)]
    architectures = [_ARCHITECTURE_ALIASES.get(name, name) for name in as_list(when.arch)]
    return (
        all(_is_on_path(binary, environment) for binary in as_list(when.binary) if "\0" not in binary)
        and all(os.path.exists(_expand_home(path)) for path in as_list(when.file))
        and (not when.os or "linux" in systems)
        and (not when.arch or os.uname().machine in architectures)
        and all(_test_variables(when.env, environment))
        and not any(_test_variables(when.nenv, environment))
    )


def _is_on_path(binary: str, environment: dict[str, str]) -> bool:
    return shutil.which(binary, path=_search_path(environment)) is not None


def _search_path(environment: dict[str, str]) -> str:
    return ":".join([*directories(), environment.get("PATH", os.defpath)])


def _expand_home(path: str) -> str:
    return re.sub(r"^(~|\{HOME\})(?=/|$)", lambda _: paths.home(), path)


def _test_variables(conditions: str | list[str] | dict[str, str], environment: dict[str, str]) -> list[bool]:
    """Return, for each `NAME`, whether it has a value, and for each `NAME=value`, whether it has that value."""
    if isinstance(conditions, dict):
        pairs = list(conditions.items())
    else:
        parts = [condition.partition("=") for condition in as_list(conditions)]
        pairs = [(name, value) for name, _, value in parts]
    return [environment.get(name) == value if value else bool(environment.get(name)) for name, value in pairs]
