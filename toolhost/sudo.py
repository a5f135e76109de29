"""Runs a tool as root. sudo gets the password from the owner's askpass program, so Ollie never holds it.

The launcher may not signal root's processes. So the job's first process is an ordinary shell, which it can kill, and
a watchdog on root's side kills the tool when that shell is gone.
"""

import os
import shutil

from protocol.errors import OllieError
from toolhost import registry
from toolhost.paths import overlap
from toolhost.registry import ResolvedTool

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PASSED_VARIABLES = ("OLLIE_SESSION_ID", "OLLIE_UNAME")

# The final `exit` keeps the shell from replacing itself with sudo.
_USER_SCRIPT = 'sudo=$1 watch=$2; shift 2; "$sudo" -A -k -- /bin/sh -c "$watch" sh "$$" "$@"; exit'
# Its arguments are the pid of the user's shell, and then those of `env`: variables and the tool's command.
_ROOT_SCRIPT = """top=$1; shift; exec 3<&0
setsid env "$@" <&3 3<&- & job=$!
(while kill -0 "$top"; do sleep 0.1; done; kill -s KILL -- "-$job") >/dev/null 2>&1 &
wait "$job"; status=$?; kill -s KILL -- "$!" "-$job" 2>/dev/null; exit "$status\""""


def wrap_command(tool: ResolvedTool, environment: dict[str, str], root: str) -> ResolvedTool:
    """Return the tool with its command wrapped in sudo. Raise OllieError if sudo is not installed.

    Tools can write the project at `root`, so neither sudo nor anything that it runs is looked for there.
    """
    directories = [os.path.realpath(entry) for entry in environment["PATH"].split(":") if entry.startswith("/")]
    outside_project = [directory for directory in directories if not overlap(directory, root)]
    sudo = shutil.which("sudo", path=":".join([*outside_project, _SYSTEM_PATH]))
    if not sudo:
        raise OllieError(f"{tool.name} needs sudo, which is not installed; install the package sudo")

    variables = ["PATH=" + ":".join([*registry.directories(), _SYSTEM_PATH])]
    variables += [f"{name}={environment[name]}" for name in _PASSED_VARIABLES]
    argv = ["/bin/sh", "-c", _USER_SCRIPT, "sh", sudo, _ROOT_SCRIPT, *variables, *tool.argv]
    return tool._replace(argv=argv, shipped_tool="")
