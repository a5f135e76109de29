"""An agent's settings: what the owner has chosen on top of its profile, and their text form in the `cfg` file."""

from typing import Any

import msgspec

from protocol.config import backends, ini, profiles
from protocol.config.profiles import Profile
from protocol.errors import ConfigError, OllieError
from protocol.messages.agent import SETTINGS
from protocol.system import worktrees
from protocol.text import truncate_line
from protocol.workspace import Workspace

_PROFILE_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(Profile)}
"""A profile's fields by the key that the owner writes, such as `maxSteps`."""


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """One agent's settings, as its journal stores them."""

    cwd: str = ""
    profile: str = "default"
    overrides: dict[str, Any] = {}
    """Values that replace the profile's, under the same keys as in a profile's file."""
    tools: dict[str, bool] = {}
    """Tools that were loaded (True) or unloaded (False) on top of the profile's."""
    requested_tools: list[str] = []
    """Loaded tools that the model has asked to be offered, oldest first."""
    system: str = ""
    """A system prompt that replaces the profile's."""
    parent: str = ""
    """For a sub-agent, the id of its parent."""
    depth: int = 0
    """How many ancestors the agent has."""
    project: str = ""
    """For a sub-agent, the `cwd` of its top-level ancestor."""
    call: str = ""
    """For a sub-agent, the parent's tool call that waits for it."""
    checkpoint: str = ""
    """For a sub-agent, the checkpoint key of its top-level ancestor's turn, whose undo covers its changes."""
    is_apart: bool = False
    """For a sub-agent, whether it or an ancestor was given a worktree of its own, which no undo covers."""

    @property
    def workspace(self) -> Workspace:
        """The directories in which the agent works. A job's worktree is all its own, whichever folder it starts in."""
        return Workspace(root=self.project or worktrees.top_of(self.cwd) or self.cwd, cwd=self.cwd)


def effective_profile(settings: Settings) -> Profile:
    """Load the agent's profile, and apply its overrides. `auto_load` then has every tool that it can call."""
    profile = profiles.load(settings.profile)
    values = {_PROFILE_FIELDS[key].name: value for key, value in settings.overrides.items() if key in _PROFILE_FIELDS}
    if profile.backend and values.get("backend", profile.backend) != profile.backend:
        values.setdefault("model", "")  # The profile's model belongs to the profile's backend.

    names = [*profile.auto_load, *profile.on_demand]
    names += [name for tools in profile.model_tools.values() for name in tools]
    if profile.on_demand or profile.small_window_tools is not None:
        names.append(profiles.LOADER_TOOL)
    tools = dict.fromkeys(names, True) | settings.tools
    loaded_tools = [name for name, is_loaded in tools.items() if is_loaded]
    return msgspec.structs.replace(profile, auto_load=loaded_tools, **values)


def to_cfg(settings: Settings, environment: dict[str, str], detected_backend: str) -> dict[str, str]:
    """Return the keys and values of the `cfg` file. This works even while a configuration file is broken.

    `detected_backend` is the answer of `discovery.detect_default`.
    """
    values: dict[str, Any] = {"agent": settings.profile, "cwd": settings.cwd, **settings.overrides}
    try:
        profile = effective_profile(settings)
        values |= {key: getattr(profile, field.name) for key, field in _PROFILE_FIELDS.items()}
        backend = backends.choose(profile.backend or detected_backend, environment)
        values |= {"backend": backend.name, "model": profile.model or backend.model}
    except ConfigError:
        pass
    return {key: _format_value(values.get(key)) for key in SETTINGS}


def apply_cfg(
    settings: Settings, changes: dict[str, str], environment: dict[str, str], detected_backend: str
) -> Settings:
    """Return the settings with keys of `cfg` changed, or raise OllieError if any change is invalid.

    An empty value removes the override, so that the profile's value applies again.
    """
    changes = {key: text if key == "cwd" else text.strip() for key, text in changes.items()}
    if len(changes) == len(SETTINGS):
        # The whole file was edited and written back. The lines that were left alone must not become overrides.
        before = to_cfg(settings, environment, detected_backend)
        changes = {key: text for key, text in changes.items() if text != before[key]}

    profile_name = changes.pop("agent", settings.profile) or "default"
    profiles.load(profile_name)  # Fail now if it is missing or broken.
    cwd = changes.pop("cwd", settings.cwd)

    overrides = dict(settings.overrides)
    if changes.get("backend"):
        changes["backend"] = backends.choose(changes["backend"], environment).name
    if "backend" in changes and changes["backend"] != to_cfg(settings, environment, detected_backend)["backend"]:
        overrides.pop("model", None)  # It belonged to the previous backend.
    overrides |= {key: _parse_value(key, text) if text else None for key, text in changes.items()}
    overrides = {key: value for key, value in overrides.items() if value is not None}

    if profile_name != settings.profile:
        settings = msgspec.structs.replace(settings, profile=profile_name, tools={}, requested_tools=[], system="")
    return msgspec.structs.replace(settings, cwd=cwd, overrides=overrides)


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return msgspec.json.encode(value).decode() if value else ""
    return "" if value is None else str(value)


def _parse_value(key: str, text: str) -> Any:
    """Convert the text of a `cfg` value to the type of the profile's field."""
    try:
        is_list = key == "stop" and text.startswith("[")
        value = msgspec.json.decode(text) if is_list else text
        return msgspec.convert(value, _PROFILE_FIELDS[key].type, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(f"invalid {key} {truncate_line(text, 40)!r}: {ini.expected_value(error)}") from None
