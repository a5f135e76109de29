"""Finds and runs workflows. A workflow is an executable that the owner trusts, and that speaks 9P like any client."""

import asyncio
import contextlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator

from protocol.config import backends, files
from protocol.encoding import read_bom
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths
from protocol.text import decode_utf8, truncate_line

# Runs its arguments beside a watcher, which kills the whole process group at EOF on standard input.
# That is a pipe from the session's actor, so a workflow cannot outlive the actor.
_RUN_WITH_LIFELINE = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL -- "-$$") >/dev/null 2>&1 & exec "$@" 3<&-'
_CODE_PATH_VARIABLES = {"PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "LD_LIBRARY_PATH", "BASH_ENV"}
_TAIL_BYTES = 4096


def find(name: str) -> str:
    """Return the path of a workflow. Raise ConfigError if there is none of that name, or it cannot be run."""
    workflows = files.list_folder("workflows", "")
    if name not in workflows or not os.path.isfile(workflows[name]):
        raise ConfigError(f"invalid workflow {name[:60]!r}; {did_you_mean(name, list(workflows))}")
    path = workflows[name]
    if not os.access(path, os.X_OK):
        raise ConfigError(f"the workflow {path} is not executable; run chmod +x on it")

    with contextlib.suppress(OSError), open(path, "rb") as file:
        first_line = file.readline(512)
        bom, _ = read_bom(first_line)
        if bom or (first_line.startswith(b"#!") and first_line.endswith(b"\r\n")):
            raise ConfigError(
                f"the workflow {path} has a BOM or CRLF line ends, which Linux cannot run; save it without"
            )
    return path


async def run(name: str, cwd: str, environment: dict[str, str]) -> tuple[int, str]:
    """Run a workflow. Return its exit code, or minus the signal that killed it, and its last line of output.

    Cancelling this kills the workflow.
    """
    return await _run_program([find(name)], cwd, environment)


async def run_check(session_id: str) -> tuple[int, str]:
    """Run the workflow of a checked job, as `run` does. It takes nothing from the project or the owner's workflows."""
    command = [sys.executable, "-I", "-m", "gateway9p.frontends.check"]
    return await _run_program(command, "", {**os.environ, "OLLIE_SESSION_ID": session_id})


async def _run_program(command: list[str], cwd: str, environment: dict[str, str]) -> tuple[int, str]:
    environment = _build_environment(environment, cwd)
    lifeline_read, lifeline_write = os.pipe()
    output_read, output_write = os.pipe()
    with open(lifeline_write, "wb"), _collect_tail(output_read) as tail:
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _RUN_WITH_LIFELINE, "sh", *command),
                stdin=lifeline_read,
                stdout=output_write,
                stderr=output_write,
                cwd=cwd if os.path.isdir(cwd) else paths.home(),
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(f"cannot start {command[0]}: {error.strerror}") from None
        finally:
            os.close(lifeline_read)
            os.close(output_write)
        exit_code = await process.wait()

    last_line = decode_utf8(bytes(tail)).strip().rpartition("\n")[2]
    # An error from ollie-9p starts with a path. These paths are made of ids, which tell the owner nothing.
    last_line = re.sub(r"^ollie-9p: \S+/(?:new|turn): ", "", last_line)
    return exit_code, truncate_line(last_line, 500)


def _build_environment(variables: dict[str, str], cwd: str) -> dict[str, str]:
    """Return a workflow's environment, which has no keys, and leads to Ollie's commands and to the service."""
    key_names = backends.key_variables()
    environment = {name: value for name, value in variables.items() if name not in key_names}

    # A workflow runs outside the sandbox, so it must load no code from the project, where tools can write.
    for name in environment.keys() & _CODE_PATH_VARIABLES:
        entries = [entry for entry in environment.pop(name).split(":") if _is_outside(entry, cwd)]
        if entries:
            environment[name] = ":".join(entries)

    environment["PATH"] = f"{sysconfig.get_path('scripts')}:{environment.get('PATH', os.defpath)}"
    environment["OLLIE_ADDR"] = paths.socket("9p")
    return environment


def _is_outside(path: str, cwd: str) -> bool:
    """Return whether a path is absolute, and not under `cwd`. A remote session has an empty `cwd` here."""
    if not path.startswith("/"):
        return False
    return not cwd or os.path.commonpath([os.path.realpath(path), cwd]) != cwd


@contextlib.contextmanager
def _collect_tail(pipe: int) -> Iterator[bytearray]:
    """Drain a pipe into a buffer that keeps only the last bytes, and close the pipe afterwards.

    This does not wait for EOF, which a process that the workflow left behind could hold up.
    """
    loop = asyncio.get_running_loop()
    tail = bytearray()

    def read_available() -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(pipe, 1 << 20)
            if not data:
                loop.remove_reader(pipe)
            tail[:] = (tail + data)[-_TAIL_BYTES:]

    os.set_blocking(pipe, False)
    loop.add_reader(pipe, read_available)
    try:
        yield tail
        read_available()
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
