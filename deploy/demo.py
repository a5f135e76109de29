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
from toolhost.registry import Runnable
from toolhost.runner import Runner

OLLIE = str(Path(sys.executable).with_name("ollie"))
TASK = "Write a Python file add.py with a function add(a, b) that returns a + b."
CHECK_SECONDS = 20
CHECK = """
import runpy, sys
sys.tracebacklimit = 0
add = runpy.run_path("add.py").get("add") or sys.exit("it has no function add")
for a, b in (2, 3), (-7, 49), (0.5, 0.25):
    if add(a, b) != a + b:
        sys.exit(f"add({a}, {b}) gives {add(a, b)!r}, not {a + b}")
print("\\nright")
"""


def say(text: str) -> None:
    print(f"\n{strip_ansi(text)}", flush=True)


@contextlib.contextmanager
def own_service(scratch: Path) -> Iterator[dict[str, str]]:
    """Gives the environment for its clients. That stays the user's own, which a `key_cmd` may need."""
    users, models = dict(os.environ), paths.make_private_dir(paths.data("models"))
    for variable in ("OLLIE_ADDR", "NAMESPACE"):
        os.environ.pop(variable, None)
    for variable in ("XDG_RUNTIME_DIR", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        os.environ[variable] = paths.make_private_dir(str(scratch / variable.split("_")[1].lower()))
    Path(paths.make_private_dir(paths.data()), "models").symlink_to(models)
    try:
        subprocess.run([OLLIE, "start"], check=True)
        yield users | {"OLLIE_ADDR": paths.socket("9p")}
    finally:
        subprocess.run([OLLIE, "stop"])


async def fault_in(project: Path) -> str:
    """What is wrong with the model's code, or nothing. It is run as a tool is: in the sandbox."""
    runner, output = Runner(), bytearray()
    check = Runnable("check", ToolMeta(), [sys.executable, "-I", "-c", CHECK])

    def keep_tail(data: bytes) -> None:
        output[:] = (output + data)[-1000:]

    try:
        await runner.complete(
            Caller("demo", "demo", Workspace.at(str(project)), {}), check, b"", keep_tail, CHECK_SECONDS
        )
    except TimeoutError:
        return f"it was still running after {CHECK_SECONDS} s"
    finally:
        runner.launcher.close()
    last = decode_utf8(output).strip().rpartition("\n")[2]
    return "" if last == "right" else truncate_line(last, 200) or "it exits when it is imported"


def judge(project: Path) -> str:
    written = project / "add.py"
    if written.is_symlink() or not written.is_file():
        return "it wrote no add.py"
    with written.open("rb") as file:
        say(f"add.py holds:\n\n{decode_utf8(file.read(2000)).rstrip()}")
    fault = asyncio.run(fault_in(project))
    return fault and f"add.py does not work: {fault}"


def demonstrate(scratch: Path) -> int:
    project = Path(paths.make_private_dir(str(scratch / "project")))
    with own_service(scratch) as environment:
        say(f"In an empty scratch project:\n\n$ ollie run '{TASK}'\n")
        subprocess.run([OLLIE, "run", "-n", TASK], cwd=project, env=environment, check=True)
        fault = judge(project)
    if fault:
        say(f"The model got it wrong: {fault}. Another may do better; docs/backends.md says how to choose.")
        return 1
    say("The model got it right: add() passed its checks, which ran in the sandbox.")
    print(f'Next, in a project of yours: {OLLIE} run "what does this code do?"')
    return 0


def main() -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="ollie-demo-", ignore_cleanup_errors=True) as scratch:
            return demonstrate(Path(scratch).resolve())
    except KeyboardInterrupt:
        return 130
    except subprocess.CalledProcessError as error:
        say(f"The job did not finish, for the reason above. `{OLLIE} doctor` checks this machine.")
        return error.returncode
    except (OllieError, OSError) as error:
        say(f"The demo cannot go on: {error}. `{OLLIE} doctor` checks this machine.")
        return 2


if __name__ == "__main__":
    sys.exit(main())
