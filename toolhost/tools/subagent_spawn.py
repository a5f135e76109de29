"""subagent_spawn: one request to `agent/new`. The runtime does the rest."""

import os

from toolhost.tools import client_9p
from toolhost.tools.common.call import Arguments, ToolError


def run(arguments: Arguments) -> str:
    profile = arguments.word("agent", "")
    if "\n" in profile:
        raise ToolError("`agent` is the name of a profile, on one line")
    x = os.urandom(16).hex()
    # With an id of its own, the request can be sent again after a crash and still make one sub-agent.
    id = f"{x[:8]}-{x[8:12]}-4{x[13:16]}-a{x[17:20]}-{x[20:]}"
    inherit = str(arguments.flag("inherit", True)).lower()
    request = f"id={id}\nagent={profile}\ninherit={inherit}\nprompt={arguments.text('prompt')}"
    return client_9p.become(["-r", "rdwr", "session/$OLLIE_SESSION_ID/agent/new"], request)
