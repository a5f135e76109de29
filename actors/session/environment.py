"""Decides which of a session's environment variables tools get, and which may be written to disk."""

import re

from protocol.config import backends, sandbox
from protocol.errors import ConfigError, OllieError

MAX_VARIABLE_BYTES = 128 << 10
"""Linux starts no program with a longer variable."""
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(^|://)[^/@\s:]*:[^/@\s]*@")


def validate(variables: dict[str, str]) -> None:
    """Raise OllieError if a variable could not be passed to a program."""
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value or len(name + value) >= MAX_VARIABLE_BYTES:
            raise OllieError(f"invalid variable {name[:40]!r}: it must be under 128 KiB and hold no NUL")


def for_tools(environment: dict[str, str], overrides: dict[str, str], cwd: str | None = None) -> dict[str, str]:
    """Return what sandbox.yaml passes of an environment, with the owner's overrides, and without backends' keys.

    An empty override removes the variable.
    """
    key_names = backends.key_variables()
    variables = sandbox.tool_environment(environment, cwd) | overrides
    return {name: value for name, value in variables.items() if name not in key_names and overrides.get(name) != ""}


def storable(environment: dict[str, str]) -> dict[str, str]:
    """Return the tools' variables that do not look secret. With these, work keeps its caller's PATH after a restart."""
    try:
        variables = for_tools(environment, overrides={})
    except ConfigError:
        return {}  # No tool runs until sandbox.yaml is fixed, and the turn says so.
    return {
        name: value
        for name, value in variables.items()
        if not _SECRET_NAME.search(name) and not _PASSWORD_IN_URL.search(value)
    }
