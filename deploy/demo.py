"""`make demo`: a real model does a small job in a scratch project, and its work is checked.

The demo starts a service of its own, with the user's configuration and downloaded models and nothing
else of theirs. Their conversations, and any service that they have running, are left alone.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from protocol.config.tools import ToolMeta
from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.text import decode_utf8, strip_ansi, truncate_line
from protocol.workspace import Workspace
from toolhost.registry import ResolvedTool
from toolhost.runner import Runner

OLLIE = str(Path(sys.executable).with_name("ollie"))
TASK = "Write a Python file add.py with a function add(a, b) that returns a + b."
CHECK_TIMEOUT = 20
MAX_CHECK_OUTPUT_BYTES = 1000
MAX_SOURCE_BYTES = 2000
CHECK_SCRIPT = """
import runpy, sys
sys.tracebacklimit = 0
add = runpy.run_path("add.py").get("add") or sys.exit("it has no function add")
for a, b in (2, 3), (-7, 49), (0.5, 0.25):
    if add(a, b) != a + b:
        sys.exit(f"add({a}, {b}) gives {add(a, b)!r}, not {a + b}")
print("\\nright")
"""


def print_paragraph(text: str) -> None:
    """Print text after a blank line, without the control sequences that a model may have written."""
    print(f"\n{strip_ansi(text)}", flush=True)


@contextlib.contextmanager
def private_service(scratch: Path) -> Iterator[dict[str, str]]:
    """Run a service whose state is under `scratch`, and yield the environment for its clients.

    That is the user's own environment plus the service's address, because a `key_cmd` may need the user's variables.
    """
    user_environment = dict(os.environ)
    models = paths.make_private_dir(paths.data("models"))
    for variable in ("OLLIE_ADDR", "NAMESPACE"):
        os.environ.pop(variable, None)
    for variable, folder in {"XDG_RUNTIME_DIR": "runtime", "XDG_DATA_HOME": "data", "XDG_CACHE_HOME": "cache"}.items():
        os.environ[variable] = paths.make_private_dir(str(scratch / folder))
    Path(paths.make_private_dir(paths.data()), "models").symlink_to(models)
    try:
        subprocess.run([OLLIE, "start"], check=True)
        yield user_environment | {"OLLIE_ADDR": paths.socket("9p")}
    finally:
        subprocess.run([OLLIE, "stop"])


async def run_check(project: Path) -> str:
    """Test the model's code in the sandbox, as a tool would run. Return what is wrong, or an empty string."""
    runner = Runner()
    output = bytearray()
    caller = Caller(session="demo", agent="demo", workspace=Workspace.at(str(project)), environment={})
    check = ResolvedTool("check", ToolMeta(), [sys.executable, "-I", "-c", CHECK_SCRIPT])

    def keep_tail(data: bytes) -> None:
        output[:] = (output + data)[-MAX_CHECK_OUTPUT_BYTES:]

    try:
        await runner.run_to_completion(caller, check, b"", keep_tail, CHECK_TIMEOUT)
    except TimeoutError:
        return f"it was still running after {CHECK_TIMEOUT} s"
    finally:
        runner.launcher.close()

    last_line = decode_utf8(output).strip().rpartition("\n")[2]
    if last_line == "right":
        return ""
    return truncate_line(last_line, 200) or "it exits when it is imported"


def find_problem(project: Path) -> str:
    """Print the file that the model wrote, and test it. Return what is wrong, or an empty string."""
    source = project / "add.py"
    if source.is_symlink() or not source.is_file():
        return "it wrote no add.py"
    with source.open("rb") as file:
        print_paragraph(f"add.py holds:\n\n{decode_utf8(file.read(MAX_SOURCE_BYTES)).rstrip()}")
    problem = asyncio.run(run_check(project))
    return f"add.py does not work: {problem}" if problem else ""


def run_demo(scratch: Path) -> int:
    """Give the model its task in a new project under `scratch`, report the result, and return the exit code."""
    project = Path(paths.make_private_dir(str(scratch / "project")))
    with private_service(scratch) as environment:
        print_paragraph(f"In an empty scratch project:\n\n$ ollie run '{TASK}'\n")
        subprocess.run([OLLIE, "run", "-n", TASK], cwd=project, env=environment, check=True)
        problem = find_problem(project)
    if problem:
        print_paragraph(
            f"The model got it wrong: {problem}. Another may do better; docs/backends.md says how to choose."
        )
        return 1
    print_paragraph("The model got it right: add() passed its checks, which ran in the sandbox.")
    print(f'Next, in a project of yours: {OLLIE} run "what does this code do?"')
    return 0


def main() -> int:
    """Run the demo in a temporary directory. Signals unwind it, so that its service is always stopped."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="ollie-demo-", ignore_cleanup_errors=True) as scratch:
            return run_demo(Path(scratch).resolve())
    except KeyboardInterrupt:
        return 130
    except subprocess.CalledProcessError as error:
        print_paragraph(f"The job did not finish, for the reason above. `{OLLIE} doctor` checks this machine.")
        return error.returncode
    except (OllieError, OSError) as error:
        print_paragraph(f"The demo cannot go on: {error}. `{OLLIE} doctor` checks this machine.")
        return 2


if __name__ == "__main__":
    sys.exit(main())
