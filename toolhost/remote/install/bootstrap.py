"""The remote side of the installation. `installer` sends this file's text over ssh, and is its other end.

It installs the bundle if that is missing, starts the remote server unless one is running, reports how to reach it,
and then waits, to hold the ssh login open. It runs before anything is installed, so it imports only the standard
library. Most connections find the server running, so what is needed to install or start one is imported late.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import signal
import struct
import sys
import time
from typing import Any

REPORT_PREFIX = "@ollie "
"""Starts each line that is meant for the link, to tell it from what the shell's start-up files print."""
ROOT = ".ollie-remote"
"""The directory, in the remote user's home, that holds all that Ollie puts there."""
_UNUSED_BUNDLE_SECONDS = 30 * 24 * 60 * 60
_LOGIN_SHELL_SECONDS = 5
_FLOCK = struct.Struct("hhqqi4x")
"""Linux's `struct flock`: type, whence, start, length and pid."""


def main() -> None:
    """Talk to the link over stdin and stdout."""
    send_report(platform=describe_platform())
    try:
        bundle_name, link_id, limits_json = read_message()
        ensure_server(bundle_name, link_id, limits_json)
    except ChildProcessError as error:
        send_report(error=f"the tool host does not start ({error}); remove ~/{ROOT} there to have it installed anew")
    except Exception as error:
        send_report(error=f"cannot install the tool host ({error}); make room in ~/{ROOT} there, or make it writable")
    sys.stdin.buffer.read()


def send_report(**fields: object) -> None:
    """Send the link a JSON object, on a line of its own."""
    print("\n" + REPORT_PREFIX + json.dumps(fields), flush=True)


def read_message() -> Any:
    """Return the next JSON line from the link, or exit if the link has gone."""
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    return json.loads(line)


def describe_platform() -> dict[str, object]:
    """Return the fields of `bundle.Platform` for this Python."""
    try:
        libc_version = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        libc_version = ""
    _, _, glibc_minor = libc_version.rpartition(".")
    is_64_bit = struct.calcsize("P") == 8
    return {
        "system": os.uname().sysname,
        "machine": os.uname().machine if is_64_bit else "a 32-bit Python",
        "implementation": sys.implementation.name,
        "minor": sys.version_info.minor,
        "flags": sys.abiflags,
        "glibc": int(glibc_minor) if glibc_minor.isdecimal() else 0,
    }


def ensure_server(bundle_name: str, link_id: str, limits_json: str) -> None:
    """Make sure that the link's server runs from the named bundle, and report how to reach it."""
    # Normalized, because the bundle's path is compared with the one that the server reports.
    root = os.path.abspath(os.path.expanduser(f"~/{ROOT}"))
    # The machine's name is included, because machines can share a home directory.
    name = hashlib.sha256(os.fsencode(link_id + os.uname().nodename)).hexdigest()[:10]
    run_dir = f"{root}/hosts/{name}/run"
    bundle = f"{root}/bundles/{bundle_name}"
    for folder in (root, f"{root}/bundles", f"{root}/hosts", os.path.dirname(run_dir), run_dir):
        os.makedirs(folder, 0o700, exist_ok=True)

    if not os.path.isdir(bundle):
        install_bundle(bundle)
    os.utime(bundle)  # Marks it as in use.

    with open(f"{run_dir}/start.lock", "ab") as start_lock:
        fcntl.lockf(start_lock, fcntl.LOCK_EX)
        pid = get_server_pid(run_dir)
        while pid and read_server_info(run_dir).get("bundle") != bundle:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)  # It is of another version of Ollie, or never finished starting.
            time.sleep(0.05)
            pid = get_server_pid(run_dir)
        if not pid:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{run_dir}/card")
            start_server(root, name, bundle, limits_json)
        send_report(server=read_server_info(run_dir))


def install_bundle(bundle: str) -> None:
    """Ask the link for the bundle's archive, and unpack it so that the directory `bundle` appears complete."""
    import compileall
    import io
    import shutil
    import tempfile
    import zipfile

    send_report(bundle_missing=True)
    size = read_message()
    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(size)))

    bundles_dir = os.path.dirname(bundle)
    for entry in os.scandir(bundles_dir):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - entry.stat().st_mtime > _UNUSED_BUNDLE_SECONDS:
                shutil.rmtree(entry.path, ignore_errors=True)

    staging = tempfile.mkdtemp(dir=bundles_dir)
    try:
        for member in archive.infolist():
            path = archive.extract(member, staging)
            os.chmod(path, member.external_attr >> 16)
        # These are imported in the sandbox, where they could not save their bytecode.
        for package in ("gateway9p", "protocol", "toolhost/tools"):
            compileall.compile_dir(f"{staging}/{package}", ddir=f"{bundle}/{package}", quiet=2)
        os.rename(staging, bundle)
    except OSError:
        if not os.path.isdir(bundle):  # Otherwise another link has installed it meanwhile.
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def get_server_pid(run_dir: str) -> int:
    """Return the pid of the server that holds the lock, or 0 if there is none."""
    with open(f"{run_dir}/lock", "ab") as file:
        query = _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)
        lock_type, *_, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))
    if lock_type == fcntl.F_UNLCK:
        return 0
    return max(int(pid), 0)  # The kernel gives -1 if it cannot name the holder, and that must never be signalled.


def read_server_info(run_dir: str) -> dict[str, str]:
    """Return what the server wrote about itself when it started, or nothing if it has not."""
    with contextlib.suppress(OSError, ValueError), open(f"{run_dir}/card", "rb") as file:
        return dict(json.load(file))
    return {}


def start_server(root: str, name: str, bundle: str, limits_json: str) -> None:
    """Start the server, detached from this login, and wait until it is ready. Raises ChildProcessError if it exits."""
    import subprocess

    write_trust_script(root, bundle)
    with open(f"{root}/hosts/{name}/run/stderr", "w+", errors="replace") as stderr:
        server = subprocess.Popen(
            build_command(bundle, "toolhost.remote.server", root, name, limits_json),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd="/",
            env=read_login_environment(),
            start_new_session=True,
        )
        assert server.stdout
        if not server.stdout.readline():
            status = server.wait()
            stderr.seek(0)
            _, _, last_line = stderr.read().strip().rpartition("\n")
            raise ChildProcessError(last_line or f"status {status}")


def write_trust_script(root: str, bundle: str) -> None:
    """Write the script `trust`, which the user runs on this machine in place of `ollie trust`."""
    command = shlex.join(build_command(bundle, "toolhost.remote.trust", root))
    staging = f"{root}/trust.{os.getpid()}"
    with open(os.open(staging, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    os.replace(staging, f"{root}/trust")


def build_command(bundle: str, module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module's `main` from the bundle, with none of this machine's Python packages."""
    code = f"import sys; sys.path.append({bundle!a}); from {module} import main; sys.exit(main())"
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", code, *arguments]


def read_login_environment() -> dict[str, str]:
    """Return the environment of the user's login shell, or this process's if that fails.

    ssh runs a command without the user's profile, which is where toolchains are added to PATH.
    """
    import subprocess
    import tempfile

    shell = os.environ.get("SHELL", "/bin/sh")
    # The code holds no single quote, so that every kind of shell reads its quoting alike.
    code = f'import json, os; print("{REPORT_PREFIX}" + json.dumps(dict(os.environ)))'
    with (
        contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired),
        tempfile.TemporaryFile() as output,  # Not a pipe: a process that the profile leaves running would hold it open.
    ):
        subprocess.run(
            # A dash before its name makes a shell a login shell.
            [f"-{os.path.basename(shell)}", "-c", shlex.join([sys.executable, "-I", "-S", "-c", code])],
            executable=shell,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            timeout=_LOGIN_SHELL_SECONDS,
        )
        output.seek(0)
        _, _, after_prefix = output.read().rpartition(REPORT_PREFIX.encode())
        line, _, _ = after_prefix.partition(b"\n")
        return {**json.loads(line), "HOME": os.path.expanduser("~")}
    return dict(os.environ)


if __name__ == "__main__":
    main()
