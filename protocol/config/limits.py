"""`ollie.conf`: the service's limits and timeouts. It is read once, when the service starts."""

import os
from typing import Annotated

import msgspec

from protocol.config import files, ini
from protocol.system import paths

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e7)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class Limits(msgspec.Struct, frozen=True):
    """The `[limits]` section. docs/configuration.md describes each setting."""

    idle_seconds: Seconds = 300
    resume_minutes: Annotated[float, msgspec.Meta(ge=0)] = 60
    subagent_depth: CountOrZero = 3
    subagents: CountOrZero = 100
    peer_messages: Count = 50
    background_turns: Count = 100
    tool_seconds: Seconds = 300
    model_seconds: Seconds = 1800
    outage_seconds: Seconds = 3600
    freeze_seconds: Annotated[float, msgspec.Meta(ge=1, le=1e7)] = 20
    retries: CountOrZero = 5
    wait_minutes: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 360
    queued_prompts: Count = 1000
    sessions: Count = 100_000
    agents: Count = 2000
    connections: Count = 2048
    fids: Count = 4096


def load() -> Limits:
    """Return the limits, which are the defaults if there is no file."""
    path = paths.config("ollie.conf")
    return files.load(path, parse) if os.path.exists(path) else Limits()


def parse(path: str, text: str) -> Limits:
    """Parse the text of `ollie.conf`."""
    limits = Limits()
    for section in ini.parse(path, text):
        if section.name.lower() != "limits":
            raise files.error_at(path, section.line, f"unknown section [{section.name}]; the only one is [limits]")
        limits = ini.convert(path, section, Limits)
        given = {key for key, value in section.values.items() if value.text}
        if "retries" in given and "wait_minutes" not in given:  # That user has said how soon to give up.
            limits = msgspec.structs.replace(limits, wait_minutes=0)
    return limits
