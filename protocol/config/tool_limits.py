"""The `limits:` part of `sandbox.yaml`: how much one tool call may use, with all its descendants."""

import functools
import os
import re

import msgspec
from msgspec.structs import astuple

from protocol.config.yaml_nodes import YamlNode
from protocol.system import paths

UNLIMITED = 1 << 62

_UNITS = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10}
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\s*(?:([KMGT])I?)?B?")
_COUNT = re.compile(r"[0-9]{1,9}|[1-9][0-9]{0,2}(?:[,_][0-9]{3}){1,2}")
_UNLIMITED_WORDS = ("unlimited", "none", "off", "max", "infinity")
_MIN_MEMORY = 32 << 20
"""A shipped tool needs about half of this to start."""
_MIN_TMP = 1 << 20

_SMALL_MACHINE_MEMORY = 4 << 30
"""Up to this much, a call may have three quarters of the memory instead of half."""
_MIN_DEFAULT_TMP = 2 << 30
_DEFAULT_PROCESSES = 4096
_DEFAULT_PROCESSES_PER_CPU = 256


class ToolLimits(msgspec.Struct, frozen=True):
    """The limits that a policy sets. One that is 0 is not set, and keeps the value of the policy under it."""

    memory: int = 0
    """In bytes."""
    processes: int = 0
    """Threads count too, as they do for the kernel."""
    tmp: int = 0
    """The bytes that a call may write to its TMPDIR."""

    def over(self, base: "ToolLimits") -> "ToolLimits":
        """Return these limits, with those of `base` for the ones that are not set."""
        return ToolLimits(self.memory or base.memory, self.processes or base.processes, self.tmp or base.tmp)

    def lowered_to(self, other: "ToolLimits") -> "ToolLimits":
        """Return these limits, with each one that `other` sets lower. What is not set here counts as its default."""
        if other == ToolLimits():
            return self
        own = self.over(defaults())
        other = other.over(own)
        return ToolLimits(*map(min, astuple(own), astuple(other)))

    def at_least(self, other: "ToolLimits") -> "ToolLimits":
        """Return these limits, with each one that `other` sets higher."""
        return ToolLimits(*map(max, astuple(self), astuple(other)))

    def above(self, base: "ToolLimits") -> list[str]:
        """Return the names of the limits that are set higher here than in `base`, or than their defaults."""
        base = base.over(defaults())
        return [name for name in NAMES if getattr(self, name) > getattr(base, name)]

    def format(self, name: str) -> str:
        """Return one limit's value as `sandbox.yaml` would have it."""
        value: int = getattr(self, name)
        if value == UNLIMITED:
            return "unlimited"
        return str(value) if name == "processes" else _format_size(value)


NAMES = ToolLimits.__struct_fields__


@functools.cache
def defaults(pid: int = 0) -> ToolLimits:
    """Return the limits that follow from the machine's size, for the tools of this process or of another."""
    from protocol.system import capacity  # Late, because most readers of a policy never need it.

    pid = pid or os.getpid()
    memory = capacity.memory(pid)
    enough_processes = max(_DEFAULT_PROCESSES, _DEFAULT_PROCESSES_PER_CPU * len(os.sched_getaffinity(pid)))
    return ToolLimits(
        memory=max(memory // 2, min(memory * 3 // 4, _SMALL_MACHINE_MEMORY)),
        processes=min(capacity.processes(pid) // 2, enough_processes),
        tmp=max(capacity.disk(paths.cache("tmp")) // 10, _MIN_DEFAULT_TMP),
    )


def parse(node: YamlNode) -> ToolLimits:
    """Parse the mapping under `limits:`."""
    values = {}
    for name, field in node.fields(*NAMES).items():
        if field.text().strip().lower() in _UNLIMITED_WORDS:
            values[name] = UNLIMITED
        elif name == "processes":
            values[name] = _parse_count(field)
        else:
            values[name] = _parse_size(field, name, minimum=_MIN_MEMORY if name == "memory" else _MIN_TMP)
    return ToolLimits(**values)


def _parse_count(node: YamlNode) -> int:
    text = node.text().strip()
    count = int(text.replace(",", "")) if _COUNT.fullmatch(text) else 0
    if not count:
        raise node.error(f"expected a number of processes, such as 500, or `unlimited`, not {text[:40]!r}")
    return count


def _parse_size(node: YamlNode, name: str, minimum: int) -> int:
    text = node.text().strip()
    match = _SIZE.fullmatch(text.upper())
    if not match:
        raise node.error(f"expected a size for `{name}`, such as 512M or 1.5G, or `unlimited`, not {text[:40]!r}")
    number, unit = match.groups()
    size = int(float(number) * _UNITS.get(unit, 1))
    if size < minimum:
        remedy = "raise it" if unit else "a number alone is bytes, so add a unit, as in 512M or 4G"
        raise node.error(
            f"`{name}: {text}` is below the least, {_format_size(minimum)}; {remedy}, or write `unlimited`"
        )
    return min(size, UNLIMITED)


def _format_size(size: int) -> str:
    for unit, factor in _UNITS.items():
        if size >= factor:
            return f"{round(size / factor, 2):g}{unit}"
    return str(size)
