"""Finds tools. The files are looked at anew for each call, so an edit needs no restart."""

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

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # What every provider accepts.
_WARM = re.compile(r"ollie-tool (\w+)")
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_TIMEOUT = {"type": "number", "description": "Seconds"}


class Runnable(NamedTuple):
    """A tool in the form that it takes on this host."""

    name: str
    meta: ToolMeta
    argv: list[str]
    warm: str = ""

    @property
    def verbatim(self) -> bool:
        """These become another program, so what they print is never an envelope of their own."""
        return self.warm in ("shell", "client_9p", "subagent_spawn")

    def describe(self) -> Tool:
        properties = {**self.meta.args.get("properties", {})}
        properties.setdefault("timeout", _TIMEOUT)
        args: dict[str, Any] = {"type": "object", **self.meta.args, "properties": properties}
        return Tool(self.name, self.meta.description, args, self.meta.prompt, self.meta.sudo, self.meta.local)


def directories() -> list[str]:
    return [paths.config("tools"), paths.shipped("data", "tools")]


def survey(environment: dict[str, str]) -> tuple[dict[str, Tool], dict[str, str]]:
    """The tools that can be used, and for each of the others, why not."""
    usable, broken = {}, {}
    for name, path in _listing().items():
        try:
            usable[name] = _load(name, path, environment).describe()
        except OllieError as error:
            broken[name] = str(error)
    return usable, broken


def find(name: str, environment: dict[str, str]) -> Runnable:
    path = files.find("tools", f"{name}.meta") if _NAME.fullmatch(name) else None
    if not path:
        raise OllieError(f"there is no tool called {name[:80]!r}; {did_you_mean(name, list(_listing()))}")
    return _load(name, path, environment)


def command(name: str, meta: ToolMeta, cmd: str) -> Runnable:
    warm = _WARM.fullmatch(cmd)
    shell = ["/bin/bash", "--norc"] if os.access("/bin/bash", os.X_OK) else ["/bin/sh"]
    return Runnable(name, meta, [*shell, "-c", cmd, name], warm[1] if warm else "")


def _listing() -> dict[str, str]:
    try:
        return files.list_folder("tools", ".meta")
    except OSError as error:
        raise ConfigError(f"cannot list {error.filename}: {error.strerror}; make it readable") from None


def _load(name: str, path: str, environment: dict[str, str]) -> Runnable:
    if not _NAME.fullmatch(name):
        raise ConfigError(f"{path}: a tool's name is up to 64 letters, digits, _ and -; rename the file")
    meta = next((form for form in tools.load(path) if _fits(form.when, environment)), None)
    if not meta:
        raise OllieError(f"{path}: no variant's `when` fits this machine")
    own = paths.config("tools", name)
    overridden = os.path.dirname(path) != os.path.dirname(own) and os.access(own, os.X_OK)
    if meta.cmd and not overridden:
        return command(name, meta, meta.cmd)
    program = files.find("tools", name)
    if not program:
        raise ConfigError(f"{path}: there is nothing to run; add `cmd`, or an executable {name} beside it")
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        raise ConfigError(f"{program} is not an executable file; run chmod +x on it")
    return Runnable(name, meta, [program])


def _fits(when: Requirements, environment: dict[str, str]) -> bool:
    machine = os.uname().machine
    return (
        all(
            shutil.which(binary, path=":".join([*directories(), environment.get("PATH", os.defpath)]))
            for binary in as_list(when.binary)
            if "\0" not in binary
        )
        and all(os.path.exists(_expand(path)) for path in as_list(when.file))
        and (not when.os or "linux" in map(str.lower, as_list(when.os)))
        and (not when.arch or machine in [_ARCHITECTURES.get(word, word) for word in as_list(when.arch)])
        and all(_are_set(when.env, environment))
        and not any(_are_set(when.nenv, environment))
    )


def _expand(path: str) -> str:
    return re.sub(r"^(~|\{HOME\})(?=/|$)", lambda _: paths.home(), path)


def _are_set(wanted: str | list[str] | dict[str, str], environment: dict[str, str]) -> list[bool]:
    """For each `NAME`, whether it has a value, and for each `NAME=value`, whether it has that one."""
    pairs = wanted.items() if isinstance(wanted, dict) else [word.partition("=")[::2] for word in as_list(wanted)]
    return [environment.get(name) == value if value else bool(environment.get(name)) for name, value in pairs]
