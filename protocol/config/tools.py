"""`tools/NAME.meta`: what a tool is, and how it runs."""

from typing import Annotated, Any, Literal

import msgspec

from protocol.config import files
from protocol.config.sandbox import PathPattern, parse_path_pattern
from protocol.errors import ConfigError

Words = str | list[str]


class Requirements(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a host must have. Of `os` and `arch` any one word must fit, and of the others all."""

    binary: Words = []
    file: Words = []
    os: Words = []
    arch: Words = []
    env: Words | dict[str, str] = []
    nenv: Words | dict[str, str] = []


class ResidentSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A process that outlasts calls. Tools that name the same command share it."""

    cmd: Annotated[str, msgspec.Meta(pattern=r"\A[^\0]+\Z")]
    start: bool = True
    """If false, the tool is connected only to one that is running already."""


class ToolMeta(msgspec.Struct, frozen=True, rename="camel"):
    description: str = ""
    args: dict[str, Any] = {}
    prompt: str = ""
    output_format: str = "text"
    scope: Literal["read", "write", "global"] = "global"
    cmd: str = ""
    timeout: Annotated[float, msgspec.Meta(ge=0, le=1e7)] = 0
    sudo: bool = False
    local: bool = False
    grants: dict[Literal["ro", "rox", "rw", "rwx"], list[str]] = {}
    resident: ResidentSpec | None = None
    when: Requirements = Requirements()
    variants: list["ToolMeta"] = []

    def granted(self) -> tuple[tuple[str, PathPattern], ...]:
        return tuple((access, parse_path_pattern(path)) for access, paths in self.grants.items() for path in paths)


class _Schema(msgspec.Struct):
    """As much of JSON Schema as the tool host relies on."""

    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any] | bool] = {}
    required: list[str] = []


def load(path: str) -> list[ToolMeta]:
    """The forms that a tool can take, each whole, in the order in which to try them."""
    return files.load(path, parse)


def parse(path: str, text: str) -> list[ToolMeta]:
    meta = files.parse_json(path, text, ToolMeta)
    tree = files.parse_json(path, text, dict[str, Any])
    variants = tree.pop("variants", [])
    forms = [msgspec.convert(tree | variant, ToolMeta) for variant in variants] or [meta]
    for form in forms:
        try:
            msgspec.convert(form.args, _Schema)
        except msgspec.ValidationError as error:
            raise _fault(path, text, "args", f"must be a JSON Schema for an object: {error}") from None
        try:
            form.granted()
        except ValueError as error:
            raise _fault(path, text, "grants", f"is wrong: {error}") from None
        if "\0" in form.cmd:
            raise _fault(path, text, "cmd", "holds a NUL; remove it")
    return forms


def _fault(path: str, text: str, key: str, cause: str) -> ConfigError:
    return files.error_at(path, text.count("\n", 0, max(text.find(f'"{key}"'), 0)) + 1, f"`{key}` {cause}")
