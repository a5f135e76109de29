"""`agents/NAME.json`: a profile, which gives an agent its prompt, its tools, its model and its limits."""

from typing import Annotated

import msgspec

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths

Positive = Annotated[int, msgspec.Meta(ge=1, le=10**9)]

LOADER_TOOL = "tool_load"
"""The tool with which a model asks for others. A profile that keeps any on demand has it without naming it."""


class Profile(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """The contents of one profile. docs/configuration.md describes each key."""

    description: str = ""
    prompt: list[str] | str = "default.md"
    auto_load: list[str] = []
    on_demand: list[str] = []
    small_window_tools: list[str] | None = None
    model_tools: dict[str, list[str]] = {}
    backend: str = ""
    model: str = ""
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    max_tokens: Positive | None = None
    reasoning_effort: str = ""
    stop: list[str] | str = []
    max_steps: Positive = 1000
    max_cost: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    read_only: bool = False
    spawn: list[str] | None = None


def names() -> list[str]:
    """Return the names of all profiles, the user's and the shipped ones."""
    return list(files.list_folder("agents", ".json"))


def load(name: str) -> Profile:
    """Return the profile of this name."""
    is_file_name = "/" not in name and "\0" not in name
    path = files.find("agents", f"{name}.json") if is_file_name else None
    if not path:
        raise ConfigError(f"unknown profile {name!r}; {did_you_mean(name, names())}")
    return files.load(path, parse)


def parse(path: str, text: str) -> Profile:
    """Parse the text of a profile."""
    known = list(Profile.__struct_encode_fields__)
    for key in files.parse_json(path, text, dict[str, object]):
        if key not in known:
            line, _ = files.key_lines(text, key)
            raise files.error_at(path, line, f"Object contains unknown field `{key}`; {did_you_mean(key, known)}")
    return files.parse_json(path, text, Profile)


def as_list(value: list[str] | str) -> list[str]:
    """Return the value of a key that takes one string or several, as a list."""
    return [value] if isinstance(value, str) else value


def system_prompt(profile: Profile) -> str:
    """Return the text of a profile's prompt files, joined."""
    parts = []
    for name in as_list(profile.prompt):
        path = files.find("prompts", name) or files.find("prompts", f"{name}.md")
        if not path:
            raise ConfigError(f"the profile's prompt {name!r} does not exist; put it in {paths.config('prompts')}")
        parts.append(files.decode_config(files.read_bytes(path)).strip())
    return "\n\n".join(parts)
