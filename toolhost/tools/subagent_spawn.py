"""The tool `subagent_spawn`: sends one request to `agent/new` in the tree. The runtime does the rest."""

import os

from toolhost.tools.client_9p import exec_ollie_9p
from toolhost.tools.common.call import Arguments, ToolError


def run(arguments: Arguments) -> str:
    """Run a sub-agent with a prompt, and print its reply."""
    profile = arguments.nonempty_text("agent", "")
    if "\n" in profile:
        raise ToolError("`agent` is the name of a profile, on one line")
    inherit = "true" if arguments.flag("inherit", default=True) else "false"
    worktree = "true" if arguments.flag("worktree") else "false"
    prompt = arguments.text("prompt")

    # With an id of its own, the request can be sent again after a crash and still create only one sub-agent.
    request = f"id={_random_uuid()}\nagent={profile}\ninherit={inherit}\nworktree={worktree}\nprompt={prompt}"
    return exec_ollie_9p(["-r", "rdwr", "session/$OLLIE_SESSION_ID/agent/new"], request)


def _random_uuid() -> str:
    """Return a version 4 UUID, without importing `uuid` into the launcher."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
