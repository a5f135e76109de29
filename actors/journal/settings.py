"""What the owner has chosen for one agent, laid over its profile."""

from typing import Any

import msgspec

from protocol.config import backends, profiles
from protocol.config.profiles import Profile
from protocol.errors import ConfigError, OllieError
from protocol.messages.agent import SETTINGS
from protocol.text import truncate_line
from protocol.workspace import Workspace

_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(Profile)}


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    cwd: str = ""
    profile: str = "default"
    overrides: dict[str, Any] = {}
    """Under the profile's own keys."""
    tools: dict[str, bool] = {}
    """Loaded or unloaded since."""
    system: str = ""
    parent: str = ""
    depth: int = 0
    project: str = ""
    """For a sub-agent, the `cwd` at the top of its tree."""
    call: str = ""
    """The parent's call that waits for it."""
    checkpoint: str = ""
    """For a sub-agent, the key of the turn at the top of its tree, whose undo covers it."""

    @property
    def workspace(self) -> Workspace:
        return Workspace(root=self.project or self.cwd, cwd=self.cwd)


def effective(settings: Settings) -> Profile:
    profile = profiles.load(settings.profile)
    values = {_FIELDS[key].name: value for key, value in settings.overrides.items() if key in _FIELDS}
    if values.get("backend", profile.backend) != profile.backend and profile.backend:
        values.setdefault("model", "")  # The profile's model belongs to the profile's backend.
    tools = dict.fromkeys(profile.auto_load, True) | settings.tools
    return msgspec.structs.replace(profile, auto_load=[name for name in tools if tools[name]], **values)


def shown(settings: Settings, environment: dict[str, str]) -> dict[str, str]:
    """The lines of `cfg`. It stays readable while a configuration file is broken."""
    values: dict[str, Any] = {"agent": settings.profile, "cwd": settings.cwd, **settings.overrides}
    try:
        profile = effective(settings)
        values |= {key: getattr(profile, field.name) for key, field in _FIELDS.items()}
        backend = backends.choose(profile.backend, environment)
        values |= {"backend": backend.name, "model": profile.model or backend.model}
    except ConfigError:
        pass
    return {key: _text(values.get(key)) for key in SETTINGS}


def _text(value: object) -> str:
    if isinstance(value, list):
        return msgspec.json.encode(value).decode() if value else ""
    return "" if value is None else str(value)


def changed(settings: Settings, wanted: dict[str, str], environment: dict[str, str]) -> Settings:
    """Apply lines of `cfg`, all or none. An empty value goes back to the profile's."""
    wanted = {key: text.strip() if key != "cwd" else text for key, text in wanted.items()}
    if len(wanted) == len(SETTINGS):  # The whole file, edited: what was left alone is not pinned.
        before = shown(settings, environment)
        wanted = {key: text for key, text in wanted.items() if text != before[key]}
    name = wanted.pop("agent", settings.profile) or "default"
    profiles.load(name)
    cwd = wanted.pop("cwd", settings.cwd)
    overrides = dict(settings.overrides)
    if wanted.get("backend"):
        wanted["backend"] = backends.choose(wanted["backend"], environment).name
    if "backend" in wanted and wanted["backend"] != shown(settings, environment)["backend"]:
        overrides.pop("model", None)
    overrides |= {key: _value(key, text) if text else None for key, text in wanted.items()}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if name != settings.profile:
        settings = msgspec.structs.replace(settings, profile=name, tools={}, system="")
    return msgspec.structs.replace(settings, cwd=cwd, overrides=overrides)


def _value(key: str, text: str) -> Any:
    try:
        given = msgspec.json.decode(text) if key == "stop" and text.startswith("[") else text
        return msgspec.convert(given, _FIELDS[key].type, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        wanted = str(error).partition(", got")[0].replace("`", "").replace(" | null", "")
        raise OllieError(f"invalid {key} {truncate_line(text, 40)!r}: {wanted[0].lower()}{wanted[1:]}") from None
