"""Runs on the remote machine before anything is installed, so it imports the standard library alone.

Its text arrives over ssh. It installs the bundle if that is missing, starts the outpost unless it runs,
says how to reach it, and then stays to hold the ssh session open. `installer` is the other end.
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

MARK = "@ollie "
ROOT = ".ollie-remote"
_KEEP_SECONDS = 30 * 86400
_PROFILE_SECONDS = 5
_FLOCK = struct.Struct("hhqqi4x")


def say(**word: object) -> None:
    print("\n" + MARK + json.dumps(word), flush=True)


def hear() -> Any:
    return json.loads(sys.stdin.buffer.readline() or sys.exit())


def command(bundle: str, module: str, *arguments: str) -> list[str]:
    code = f"import sys; sys.path.append({bundle!a}); from {module} import main; sys.exit(main())"
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", code, *arguments]


def install(bundle: str) -> None:
    import compileall
    import io
    import shutil
    import tempfile
    import zipfile

    say(missing=True)
    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(hear())))
    shelf = os.path.dirname(bundle)
    for entry in os.scandir(shelf):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - entry.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(entry.path, ignore_errors=True)
    draft = tempfile.mkdtemp(dir=shelf)
    try:
        for member in archive.infolist():
            os.chmod(archive.extract(member, draft), member.external_attr >> 16)
        # These are imported in the sandbox, where they could not save their bytecode.
        for package in ("gateway9p", "protocol", "toolhost/tools"):
            compileall.compile_dir(f"{draft}/{package}", ddir=f"{bundle}/{package}", quiet=2)
        os.rename(draft, bundle)
    except OSError:
        if not os.path.isdir(bundle):  # Otherwise another link was quicker.
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def offer_trust(root: str, bundle: str) -> None:
    script = shlex.join(command(bundle, "toolhost.remote.trust", root))
    with open(os.open(draft := f"{root}/trust.{os.getpid()}", os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {script} "$@"\n'))
    os.replace(draft, f"{root}/trust")


def login_environment() -> dict[str, str]:
    """ssh runs a command without the user's profile, which is where toolchains get onto PATH."""
    import subprocess
    import tempfile

    shell = os.environ.get("SHELL", "/bin/sh")
    dump = f"import json, os; print({MARK!r} + json.dumps(dict(os.environ)))".replace("'", '"')
    with (
        contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired),
        tempfile.TemporaryFile() as output,  # What a profile leaves running would hold a pipe open.
    ):
        subprocess.run(
            [f"-{os.path.basename(shell)}", "-c", shlex.join([sys.executable, "-I", "-S", "-c", dump])],
            executable=shell,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            timeout=_PROFILE_SECONDS,
        )
        output.seek(0)
        found = json.loads(output.read().rpartition(MARK.encode())[2].partition(b"\n")[0])
        return {**found, "HOME": os.path.expanduser("~")}
    return dict(os.environ)


def holder(lock: str) -> int:
    """The pid of the outpost that runs, or 0."""
    with open(lock, "ab") as file:
        asked = _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)
        kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, asked))
    return max(int(pid), 0) if kind != fcntl.F_UNLCK else 0


def start(root: str, name: str, bundle: str, limits: str) -> None:
    import subprocess

    offer_trust(root, bundle)
    with open(f"{root}/hosts/{name}/run/stderr", "w+", errors="replace") as stderr:
        outpost = subprocess.Popen(
            command(bundle, "toolhost.remote.server", root, name, limits),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd="/",
            env=login_environment(),
            start_new_session=True,
        )
        assert outpost.stdout
        if not outpost.stdout.readline():
            status = outpost.wait()
            stderr.seek(0)
            raise ChildProcessError(stderr.read().strip().rpartition("\n")[2] or f"status {status}")


def attend(bundle_name: str, link: str, limits: str) -> None:
    root = os.path.abspath(os.path.expanduser(f"~/{ROOT}"))  # As the outpost will spell it on its card.
    # Machines can share a home directory.
    name = hashlib.sha256(os.fsencode(link + os.uname().nodename)).hexdigest()[:10]
    run, bundle = f"{root}/hosts/{name}/run", f"{root}/bundles/{bundle_name}"
    for folder in (root, f"{root}/bundles", f"{root}/hosts", os.path.dirname(run), run):
        os.makedirs(folder, 0o700, exist_ok=True)
    if not os.path.isdir(bundle):
        install(bundle)
    os.utime(bundle)
    with open(f"{run}/start.lock", "ab") as turn:
        fcntl.lockf(turn, fcntl.LOCK_EX)
        while (pid := holder(f"{run}/lock")) and read_card(run).get("bundle") != bundle:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)  # It is of another version of Ollie, or never got going.
            time.sleep(0.05)
        if not pid:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{run}/card")
            start(root, name, bundle, limits)
        say(card=read_card(run))


def read_card(run: str) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError), open(f"{run}/card", "rb") as file:
        return dict(json.load(file))
    return {}


def describe() -> dict[str, object]:
    try:
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(".")[2]
    except (OSError, ValueError):
        glibc = ""
    return {
        "system": os.uname().sysname,
        "machine": os.uname().machine if struct.calcsize("P") == 8 else "a 32-bit Python",
        "implementation": sys.implementation.name,
        "minor": sys.version_info.minor,
        "flags": sys.abiflags,
        "glibc": int(glibc) if glibc.isdecimal() else 0,
    }


def main() -> None:
    say(platform=describe())
    try:
        attend(*hear())
    except ChildProcessError as error:
        say(fault=f"the tool host does not start ({error}); remove ~/{ROOT} there to have it installed anew")
    except Exception as error:
        say(fault=f"cannot install the tool host ({error}); make room in ~/{ROOT} there, or make it writable")
    sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
