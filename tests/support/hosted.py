"""A real tool host in a process of its own, with a throw-away home, driven without a supervisor."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest

from protocol import wire
from protocol.bus import answer_decoder
from protocol.messages.toolhost import Caller, RunTool
from protocol.wire import Envelope, EnvelopeKind
from protocol.workspace import Workspace
from toolhost import installation

NOBODY = 65534
_VERSION_ARGUMENTS = {"desktop-file-validate": "--help", "go": "version", "gopls": "version", "tmux": "-V"}
"""For the programs that do not take `--version`, an argument with which they do nothing and succeed."""
_SERVE = """
import asyncio, socket, uvloop
from protocol import wire
from protocol.bus import Bus
from protocol.config.limits import Limits
from toolhost import actor

async def serve():
    connection = socket.socket(fileno=0)
    bus = Bus("toolhost", Limits(), lambda envelope: connection.send(wire.encode(envelope)))
    def receive():
        try:
            bus.receive(wire.decode_envelope(connection.recv(1 << 18) or sys.exit()))
        except Exception as error:  # The loop would call this again at once, for ever.
            sys.exit(repr(error))
    asyncio.get_running_loop().add_reader(0, receive)
    await actor.main(bus)

uvloop.run(serve())
"""


class Machine(NamedTuple):
    """The kernel and the user that a tool host is made to run with."""

    abi: int = 99
    namespaces: bool = True
    nobody: bool = False
    """Run as an ordinary user. Tests that are not root's do so in any case."""

    def __str__(self):
        abi = "newest" if self.abi == 99 else f"abi{self.abi}"
        return f"{abi}-{'userns' if self.namespaces else 'plain'}-{'nobody' if self.nobody else 'self'}"


USERS = (False, True) if os.getuid() == 0 else (False,)
MACHINES = [Machine(*each) for each in itertools.product((1, 4, 6, 99), (True, False), USERS)]


def until(condition):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def alive(pid):
    """Return whether a process exists and is no zombie."""
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def need(program, package):
    """Return the path of a program that the test runs. Skip the test, with the cause, if it is missing or a stub."""
    path = shutil.which(program)
    if not path:
        pytest.skip(f"{program} is missing; install the package {package}")
    if cause := _why_it_cannot_run(path):
        pytest.skip(f"{path} cannot run ({cause}); install the package {package}")
    return path


@functools.cache
def _why_it_cannot_run(path):
    """Return "" if a program prints its version. The shims of rustup, pyenv and asdf fail if the real one is absent."""
    argv = [path, _VERSION_ARGUMENTS.get(os.path.basename(path), "--version")]
    environment = os.environ | {"RUSTUP_AUTO_INSTALL": "0"}
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=60)
    except OSError as error:
        return error.strerror
    if not done.returncode:
        return ""
    message = (done.stderr or done.stdout).decode(errors="replace").strip()
    return message.partition("\n")[0] or f"exit code {done.returncode}"


def _python_for_nobody():
    """Return a Python that `nobody` can run. Ours may be in root's home, and the system's will do if it matches."""
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        code = f"import sys; sys.path += {installation.import_path()}; import msgspec, toolhost"
        with contextlib.suppress(OSError):
            if not subprocess.run([python, "-ISc", code], user=NOBODY, capture_output=True).returncode:
                return python
    pytest.skip("an ordinary user can run no Python of this version, or cannot read this checkout")


class Host:
    """A running tool host, with a home and a project of its own."""

    def __init__(self, machine):
        self.machine = machine
        self.python = _python_for_nobody() if machine.nobody else sys.executable
        self._as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if machine.nobody else {}
        self.root = Path(tempfile.mkdtemp(prefix="oh", dir="/tmp")).resolve()
        self.home = self.root / "home"
        self.config = self.home / ".config/ollie"
        self.own_environment = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "OLLIE_LANDLOCK_ABI": str(machine.abi),
            "OLLIE_USERNS": str(int(machine.namespaces)),
            "HOSTS_OWN": "host-secret",
        }
        self._refs = itertools.count(1)
        self._answers = {}
        self.reset()
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                self.python_command(_SERVE), stdin=theirs, env=self.own_environment, cwd="/", **self._as_user
            )
        assert wire.decode_envelope(self._socket.recv(1 << 18)).kind is EnvelopeKind.READY

    def python_command(self, code):
        return [self.python, "-IB", "-c", f"import sys; sys.path += {installation.import_path()}\n{code}"]

    def reset(self):
        """Start a new session, in an empty project with an empty home."""
        for entry in self.root.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self.session = str(uuid.uuid4())
        self.agent = str(uuid.uuid4())
        self.project = self.root / "project"
        self.environment = {"PATH": self.own_environment["PATH"]}
        self.project.mkdir()
        self.config.mkdir(parents=True)
        self.put(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")

    def close(self):
        self._socket.close()
        self.process.wait()
        shutil.rmtree(self.root)

    def put(self, path, text, mode=0o644):
        """Write a file, relative to the project, and return its path."""
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        self._chown_files()
        return path

    def policy(self, text):
        """Write the owner's sandbox.yaml."""
        self.put(self.config / "sandbox.yaml", text)

    def tool(self, name, **meta):
        """Write a `.meta` file of the owner's."""
        self.put(self.config / f"tools/{name}.meta", json.dumps({"description": name, **meta}))

    def outside(self, command):
        """Run a command as the host's user, with no sandbox."""
        self._chown_files()
        argv = ["/bin/sh", "-ec", command] if isinstance(command, str) else command
        options = {"cwd": self.project, "env": self.own_environment, "capture_output": True, "text": True}
        done = subprocess.run(argv, **options, **self._as_user)
        assert done.returncode == 0, done
        return done.stdout

    def spawn_outside(self, *argv):
        return subprocess.Popen(argv, **self._as_user)

    def request(self, name, arguments=None, *, batch=None, epoch=None, cwd=None, **caller):
        """Build a RunTool. The remaining keywords are fields of its Caller."""
        fields = {"session": self.session, "agent": self.agent, "environment": self.environment} | caller
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        id = uuid.uuid4().hex
        caller = Caller(workspace=Workspace.at(str(cwd or self.project)), **fields)
        return RunTool(caller=caller, id=id, batch=batch or id, name=name, arguments=text, epoch=epoch)

    def send(self, request):
        """Send a request, and return a function that waits for the answer. Its `cancel` withdraws the request."""
        self._chown_files()
        ref = next(self._refs)
        body = msgspec.Raw(wire.encode(request))
        self._socket.send(wire.encode(Envelope(EnvelopeKind.ASK, "agent", ref, type(request).__name__, body)))

        def wait():
            while ref not in self._answers:
                envelope = wire.decode_envelope(self._socket.recv(1 << 18))
                self._answers[envelope.ref] = envelope
            assert self._answers[ref].kind is EnvelopeKind.ANSWER, bytes(self._answers[ref].body)
            return answer_decoder(type(request))(self._answers.pop(ref).body)

        wait.cancel = lambda: self._socket.send(wire.encode(Envelope(EnvelopeKind.CANCEL, "agent", ref)))
        return wait

    def ask(self, request):
        return self.send(request)()

    def call(self, name, arguments=None, **options):
        return self.ask(self.request(name, arguments, **options))

    def start(self, command, **options):
        """Start a shell call, and return a function that waits for its result."""
        return self.send(self.request("shell", {"cmd": command}, **options))

    def sh(self, command, **options):
        return self.start(command, **options)()

    def ok(self, command, **options):
        """Run a shell call that must succeed, and return its stripped output."""
        result = self.sh(f"set -e; {command}", **options)
        assert not result.is_error, result.text
        return result.text.strip()

    def possible(self, *commands, **options):
        """Run shell commands in one call, and return those that succeed."""
        script = "".join(f"if ({each}) >/dev/null 2>&1; then echo {n}; fi\n" for n, each in enumerate(commands))
        result = self.sh(script, **options)
        assert not result.is_error, result.text
        return [commands[int(n)] for n in result.text.split()]

    def possible_in_python(self, *statements, **options):
        """Run Python statements in one call, and return those that raise no OSError."""
        lines = ["import ctypes, fcntl, os, resource, signal, termios", "from socket import *"]
        lines += [f"try: {each}; print({n})\nexcept OSError: pass" for n, each in enumerate(statements)]
        self.put("attempts.py", "\n".join(lines))
        return [statements[int(n)] for n in self.ok(f"{self.python} -IS attempts.py", **options).split()]

    def pid_in(self, name):
        """Wait for a tool to write its pid to a file of the project."""
        path = self.project / name
        return int(until(lambda: path.exists() and path.read_text()))

    def _chown_files(self):
        """Give the files that the test has made to the user that the host runs as."""
        if self.machine.nobody:
            for folder, directories, files in os.walk(self.root):
                for name in (".", *directories, *files):
                    with contextlib.suppress(FileNotFoundError):
                        os.lchown(f"{folder}/{name}", NOBODY, NOBODY)
