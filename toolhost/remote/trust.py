"""usage: ~/.ollie-remote/trust [DIR]

`ollie trust` for a project on this machine, whose tools an Ollie elsewhere runs.
It lets the .ollie-sandbox.yaml in DIR widen the sandbox, until that file changes."""

import sys

from protocol.config import sandbox
from protocol.errors import OllieError
from toolhost.remote import server


def main() -> int:
    """Trust a project's sandbox policy. The script that `bootstrap` writes passes Ollie's directory first."""
    root, *arguments = sys.argv[1:]
    if len(arguments) > 1:
        print(__doc__)
        return 2
    if "-h" in arguments or "--help" in arguments:
        print(__doc__)
        return 0

    server.relocate_paths(root, "shared")
    try:
        grants = sandbox.trust(arguments[0] if arguments else ".")
    except (OllieError, OSError) as error:
        print(f"trust: {error}", file=sys.stderr)
        return 1
    print("Trusted until the file changes. Tools may now:", *grants, sep="\n  ")
    return 0
