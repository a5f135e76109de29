"""Chooses which of an agent's tools its model is shown. This module does no I/O.

Every loaded tool can be called. But each one that is offered lengthens every request, so some are left out: those that
have nothing to work on, those that are meant for other models, and those that the profile keeps on demand. The model
asks for these last with `tool_load`.
"""

import fnmatch
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from actors.journal.settings import Settings
from protocol.config.profiles import LOADER_TOOL, Profile
from protocol.messages.toolhost import Tool

MAX_SMALL_WINDOW = 32_768
"""A model whose window has up to this many tokens gets only the profile's `smallWindowTools`."""


class ToolOffer(NamedTuple):
    """What the model is told of an agent's tools."""

    offered: list[Tool]
    """Those that a request declares."""
    on_demand: list[Tool]
    """Those that it only names, in the description of `tool_load`."""


def choose_offer(
    tools: dict[str, Tool],
    profile: Profile,
    settings: Settings,
    *,
    irrelevant: Collection[str],
    model: str,
    window: int | None,
) -> ToolOffer:
    """Return the offer of the loaded `tools`. One that the owner has loaded by name is always offered.

    What the model asks for goes at the end, and changes nothing before it, so a server can keep that much of its cache.
    """
    offered: list[Tool] = []
    deferred: list[Tool] = []
    for name, tool in tools.items():
        if name == LOADER_TOOL:
            continue
        if settings.tools.get(name):
            offered.append(tool)
        elif name not in irrelevant and _suits_model(name, profile, model):
            (deferred if _is_deferred(name, profile, window) else offered).append(tool)

    loader = tools.get(LOADER_TOOL)
    if loader and deferred:
        names = " ".join(tool.name for tool in deferred)
        offered.append(replace(loader, description=f"{loader.description} There are: {names}"))

    offered_names = {tool.name for tool in offered}
    offered += [tools[name] for name in settings.requested_tools if name in tools and name not in offered_names]
    on_demand = [tool for tool in deferred if loader and tool.name not in settings.requested_tools]
    return ToolOffer(offered, on_demand)


def _suits_model(name: str, profile: Profile, model: str) -> bool:
    patterns = [pattern for pattern, tools in profile.model_tools.items() if name in tools]
    return not patterns or any(fnmatch.fnmatchcase(model.lower(), pattern.lower()) for pattern in patterns)


def _is_deferred(name: str, profile: Profile, window: int | None) -> bool:
    if profile.small_window_tools is not None and window and window <= MAX_SMALL_WINDOW:
        return name not in profile.small_window_tools
    return name in profile.on_demand
