"""Reads the tree's `help`, so that no front end keeps its own list of files or ctl verbs."""

import re
from collections import namedtuple

Verb = namedtuple("Verb", "name arguments help")
SESSION, AGENT = "session/SESSION/", "session/SESSION/agent/AGENT/"
"""The directories as `help` spells them."""
LISTS = {"agent": "agents", "backend": "backends", "model": "models", "workflow": "workflows", "tool_load": "tools"}
"""The file that lists the values of a verb, or of the option with its name."""


def declared(manual: str) -> dict[str, list[Verb]]:
    """Each path, with its verbs if it is a ctl file."""
    found: dict[str, list[Verb]] = {}
    parents: list[str] = []
    for line in manual.partition("\n\n")[2].splitlines():
        usage, *about = re.split(" {2,}", line.strip())
        parents[(len(line) - len(line.lstrip())) // 2 :] = [usage]
        if (parent := "".join(parents[:-1])) and not parent.endswith("/"):
            name, _, arguments = usage.partition(" ")
            found[parent].append(Verb(name, arguments, " ".join(about)))
        else:
            found[parent + usage] = []
    return found


def of_agents(manual: str) -> dict[str, Verb]:
    return {verb.name: verb for verb in declared(manual)[f"{AGENT}ctl"]}
