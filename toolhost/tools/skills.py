"""The tools `skill_list` and `skill_load`.

Both use the agent's `skills` file in the tree, which has the owner's skills and the project's.
"""

from toolhost.tools.client_9p import exec_ollie_9p
from toolhost.tools.common.call import Arguments

_SKILLS_FILE = "session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/skills"


def list_all(arguments: Arguments) -> str:
    """Print the skills that the agent can load."""
    return exec_ollie_9p(["-r", "read", _SKILLS_FILE])


def load(arguments: Arguments) -> str:
    """Print the skill called `name`."""
    return exec_ollie_9p(["-r", "rdwr", _SKILLS_FILE], arguments.nonempty_text("name"))
