"""`agents/NAME.json`: what kind of agent to be."""

from typing import Annotated

import msgspec

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths

Positive = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class Profile(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    description: str = ""
    prompt: list[str] | str = "default.md"
    auto_load: list[str] = []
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
    return list(files.list_folder("agents", ".json"))


def load(name: str) -> Profile:
    path = None if "/" in name or "\0" in name else files.find("agents", f"{name}.json")
    if not path:
        raise ConfigError(f"unknown profile {name!r}; {did_you_mean(name, names())}")
    return files.load(path, parse)


def parse(path: str, text: str) -> Profile:
    try:
        return files.parse_json(path, text, Profile)
    except ConfigError as error:
        if "unknown field" not in str(error):
            raise
        known = [field.encode_name for field in msgspec.structs.fields(Profile)]
        raise ConfigError(f"{error}; {did_you_mean(str(error).split('`')[-2], known)}") from None


def as_list(value: list[str] | str) -> list[str]:
    return [value] if isinstance(value, str) else value


def system_prompt(profile: Profile) -> str:
    parts = []
    for name in as_list(profile.prompt):
        path = files.find("prompts", name) or files.find("prompts", f"{name}.md")
        if not path:
            raise ConfigError(f"the profile's prompt {name!r} does not exist; put it in {paths.config('prompts')}")
        parts.append(files.decode_config(files.read_bytes(path)).strip())
    return "\n\n".join(parts)
