"""Parses `tools/NAME.meta`, the JSON file that says what a tool is and how it runs. docs/tools.md has the keys."""

import re
from typing import Annotated, Any, Literal

import msgspec

from protocol.config import files
from protocol.config.sandbox import PathPattern, parse_path_pattern
from protocol.errors import ConfigError

OneOrMany = str | list[str]


class Requirements(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A variant's `when`: what a host must have for the variant to be used.

    One entry of `os` and one of `arch` must match, no entry of `nenv` may, and every entry of the others must.
    """

    binary: OneOrMany = []
    file: OneOrMany = []
    os: OneOrMany = []
    arch: OneOrMany = []
    env: OneOrMany | dict[str, str] = []
    nenv: OneOrMany | dict[str, str] = []


class OfferConditions(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A tool's `offerWhen`: what it needs to be worth showing to a model. It can be called either way."""

    data_file: str = ""
    """This file in Ollie's data directory is not empty."""
    language_server: bool = False
    """A language server is installed for one of the project's files."""


class PathArgument(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of a tool's `pathArguments`: an argument that names the files which a call works on."""

    name: str
    pattern: str = ""
    """A regular expression whose one group finds each path in the argument. Without it, the argument is the path."""
    use: Literal["", "show", "replace"] = ""
    """Whether the tool shows the file to the model, or replaces it without regard to what it holds."""


class ResidentSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A tool's resident: a process that outlasts its calls. Tools that name the same command share it."""

    cmd: Annotated[str, msgspec.Meta(pattern=r"\A[^\0]+\Z")]
    start: bool = True
    """If false, the tool is connected only to a resident that is running already."""


class ToolMeta(msgspec.Struct, frozen=True, rename="camel"):
    """The content of a `.meta` file, or one of its variants."""

    description: str = ""
    args: dict[str, Any] = {}
    """The JSON Schema of the arguments."""
    prompt: str = ""
    """Text for the instructions of a model that has this tool."""
    output_format: str = "text"
    raw_output: bool | None = None
    """What `cmd` prints is always text, and never a result envelope. `toolhost.registry` works out the default."""
    scope: Literal["read", "ordered", "write", "global"] = "global"
    """Decides which other calls a call of this tool waits for."""
    path_arguments: list[PathArgument] = msgspec.field(default_factory=lambda: [PathArgument("path")])
    cmd: str = ""
    """A shell command. Without one, the executable that has the tool's name runs."""
    timeout: Annotated[float, msgspec.Meta(ge=0, le=1e7)] = 0
    """In seconds. With 0, `tool_seconds` applies."""
    timeout_grace: Annotated[float, msgspec.Meta(ge=0, le=1e7)] = 0
    """Seconds past the timeout before a call is stopped, for a tool that keeps to its timeout by itself."""
    terminal: bool = False
    """A background call with the argument `tty` gets a terminal for its output."""
    asks_owner: bool = False
    """A call runs no program. Its `question` and `options` are put to the owner, whose answer is the result."""
    sudo: bool = False
    local: bool = False
    """The tool runs on the owner's machine, even in a remote session."""
    grants: dict[Literal["ro", "rox", "rw", "rwx"], list[str]] = {}
    """Paths that this tool may reach besides those in sandbox.yaml."""
    resident: ResidentSpec | None = None
    offer_when: OfferConditions = OfferConditions()
    when: Requirements = Requirements()
    variants: list["ToolMeta"] = []

    def parse_grants(self) -> tuple[tuple[str, PathPattern], ...]:
        """Return `grants` as pairs of access and path pattern. Raise ValueError for a malformed path."""
        return tuple((access, parse_path_pattern(path)) for access, paths in self.grants.items() for path in paths)


class _ArgsSchema(msgspec.Struct):
    """The part of JSON Schema that the tool host relies on."""

    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any] | bool] = {}
    required: list[str] = []


def load(path: str) -> list[ToolMeta]:
    """Return the variants in a `.meta` file, as `parse` does. The result is cached while the file is unchanged."""
    return files.load(path, parse)


def parse(path: str, text: str) -> list[ToolMeta]:
    """Return a tool's variants in the order in which to try them, each merged with the file's top-level keys.

    A file without variants gives a list of one. Raise ConfigError, with the line, if the file is wrong.
    """
    meta = files.parse_json(path, text, ToolMeta)
    top_level = files.parse_json(path, text, dict[str, Any])
    overrides = top_level.pop("variants", [])
    variants = [msgspec.convert(top_level | override, ToolMeta) for override in overrides] or [meta]
    for variant in variants:
        _validate(variant, path, text)
    return variants


def _validate(meta: ToolMeta, path: str, text: str) -> None:
    try:
        msgspec.convert(meta.args, _ArgsSchema)
    except msgspec.ValidationError as error:
        raise _error_at_key(path, text, "args", f"must be a JSON Schema for an object: {error}") from None
    try:
        meta.parse_grants()
    except ValueError as error:
        raise _error_at_key(path, text, "grants", f"is wrong: {error}") from None
    for argument in meta.path_arguments:
        if argument.pattern and not _has_one_group(argument.pattern):
            raise _error_at_key(path, text, "pattern", "must be a regular expression with one group")
    if "\0" in meta.cmd:
        raise _error_at_key(path, text, "cmd", "holds a NUL; remove it")


def _has_one_group(pattern: str) -> bool:
    try:
        return re.compile(pattern).groups == 1
    except (re.error, OverflowError, RecursionError):
        return False


def _error_at_key(path: str, text: str, key: str, cause: str) -> ConfigError:
    """Return an error that points to the first line on which `key` appears."""
    offset = max(text.find(f'"{key}"'), 0)
    line = text.count("\n", 0, offset) + 1
    return files.error_at(path, line, f"`{key}` {cause}")
