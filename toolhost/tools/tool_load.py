"""The tool `tool_load`: asks for a tool that the agent keeps on demand, through its `tools` file in the tree."""

from toolhost.tools.client_9p import exec_ollie_9p
from toolhost.tools.common.call import Arguments


def run(arguments: Arguments) -> str:
    """Ask for the tool called `name`, and print the agent's answer."""
    name = arguments.nonempty_text("name")
    return exec_ollie_9p(["-r", "rdwr", "session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/tools"], name)
