"""A parser of the tree's `help` file, so that no front end keeps its own list of files or ctl verbs."""

import re
from collections import namedtuple

# The directories of a session and of an agent, as `help` spells them.
SESSION_DIR = "session/SESSION/"
AGENT_DIR = "session/SESSION/agent/AGENT/"

CHOICE_FILES = {
    "agent": "agents",
    "backend": "backends",
    "model": "models",
    "workflow": "workflows",
    "tool_load": "tools",
}
"""For a ctl verb, or a command-line option of the same name, the root file that lists its possible values."""

VerbHelp = namedtuple("VerbHelp", "name arguments help")
"""A ctl verb as `help` describes it. `arguments` is its usage text, such as `[NAME]`."""

_INDENT = 2


def parse(help_text: str) -> dict[str, list[VerbHelp]]:
    """Return every path that `help` lists, with its verbs if it is a ctl file. A directory's path ends with `/`.

    After an opening paragraph, `help` is an indented outline: files under their directory, verbs under their file.
    """
    verbs_by_path: dict[str, list[VerbHelp]] = {}
    ancestors: list[str] = []
    outline = help_text.partition("\n\n")[2]
    for line in outline.splitlines():
        usage, *description = re.split(" {2,}", line.strip())
        depth = (len(line) - len(line.lstrip())) // _INDENT
        del ancestors[depth:]
        parent = "".join(ancestors)
        ancestors.append(usage)

        if parent and not parent.endswith("/"):
            name, _, arguments = usage.partition(" ")
            verbs_by_path[parent].append(VerbHelp(name, arguments, " ".join(description)))
        else:
            verbs_by_path[parent + usage] = []
    return verbs_by_path


def parse_agent_verbs(help_text: str) -> dict[str, VerbHelp]:
    """Return the verbs of an agent's ctl file, by name. They are also its slash commands."""
    return {verb.name: verb for verb in parse(help_text)[f"{AGENT_DIR}ctl"]}
