"""usage: ~/.ollie-remote/trust [DIR]

`ollie trust` for a project on this machine, whose tools an Ollie elsewhere runs.
It lets the .ollie-sandbox.yaml in DIR widen the sandbox, until that file changes."""

import sys

from protocol.config import sandbox
from protocol.errors import OllieError
from toolhost.remote import server


def main() -> int:
    root, *words = sys.argv[1:]
    if len(words) > 1 or {"-h", "--help"} & set(words):
        print(__doc__)
        return 2 if len(words) > 1 else 0
    server.move_in(root, "shared")
    try:
        grants = sandbox.trust(words[0] if words else ".")
    except (OllieError, OSError) as error:
        print(f"trust: {error}", file=sys.stderr)
        return 1
    print("Trusted until the file changes. Tools may now:", *grants, sep="\n  ")
    return 0
