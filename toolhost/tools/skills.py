"""skill_list and skill_load: the agent's `skills` file, which joins the owner's skills and the project's."""

from toolhost.tools import client_9p
from toolhost.tools.common.call import Arguments

_FILE = "session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/skills"


def list_all(arguments: Arguments) -> str:
    return client_9p.become(["-r", "read", _FILE], "")


def load(arguments: Arguments) -> str:
    return client_9p.become(["-r", "rdwr", _FILE], arguments.word("name"))
