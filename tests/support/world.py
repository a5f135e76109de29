"""One throw-away user of the installed commands: a home, a project, a scripted model and a service."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from gateway9p.client.ninep import DisconnectedError, NinePClient
from protocol.text import parse_rows
from support.model import Model

KEY = "sk-test-0123456789"


def eventually(condition, seconds=30):
    """The first true value of `condition`. A service that is restarting counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(DisconnectedError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def meanwhile(function, *arguments):
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class World:
    def __init__(self, model=None):
        self.root = Path(tempfile.mkdtemp(prefix="ot")).resolve()
        self.home, self.project, self.runtime = self.root / "home", self.root / "project", self.root / "run"
        self.config, self.stored = self.home / ".config/ollie", self.home / ".local/share/ollie"
        for folder in (self.config, self.project, self.runtime):
            folder.mkdir(0o700, parents=True)
        self.model = model or Model()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{sysconfig.get_path('scripts')}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "XDG_RUNTIME_DIR": str(self.runtime),
            "OLLAMA_HOST": self.model.url.removesuffix("/v1"),  # So that no Ollama of the user's is found.
        }
        self.address = None
        self._children, self._clients = [], []
        self.backend()

    def put(self, path, content, mode=0o644):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    def backend(self, **settings):
        settings = {"api": "openai", "url": self.model.url, "key": KEY, "model": "m", "context": 10**6, **settings}
        self.put(self.config / "backends.conf", "[mock]\n" + _ini(settings))

    def limits(self, **limits):
        self.put(self.config / "ollie.conf", "[limits]\n" + _ini(limits))

    def profile(self, name, *tools, **more):
        self.put(self.config / f"agents/{name}.json", json.dumps({"autoLoad": tools, **more}))

    def tool(self, name, **meta):
        self.put(self.config / f"tools/{name}.meta", json.dumps({"description": name, **meta}))

    def spawn(self, *argv, **options):
        pipe = subprocess.PIPE
        defaults = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "cwd": self.project, "env": self.env}
        self._children.append(subprocess.Popen(argv, text=True, start_new_session=True, **defaults | options))
        return self._children[-1]

    def command(self, *argv, input=None, **options):
        child = self.spawn(*argv, **({"stdin": subprocess.PIPE} if input is not None else {}), **options)
        out, err = child.communicate(input, timeout=100)
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(argv, child.returncode, out, err)

    def ollie(self, *words, **options):
        return self.command("ollie", *words, **options)

    def start(self):
        started = self.ollie("start")
        assert started.returncode == 0, started.stderr
        self.address = self.address or json.loads(self.ollie("status", "--json").stdout)["address"]

    def stop(self):
        assert self.ollie("stop").returncode == 0

    def restart(self):
        assert self.ollie("restart").returncode == 0

    def connect(self):
        """A connection of the owner's, which lasts until the test ends."""
        self._clients.append(client := self._dial())
        return client

    def _dial(self):
        if not self.address:
            self.start()
        return eventually(lambda: NinePClient(self.address))

    def read(self, path):
        with contextlib.closing(self._dial()) as tree:
            return tree.read(path)

    def write(self, path, text):
        with contextlib.closing(self._dial()) as tree:
            tree.write(path, text)

    def rdwr(self, path, text):
        with contextlib.closing(self._dial()) as tree:
            return tree.rdwr(path, text).removesuffix("\n")

    def ls(self, path):
        with contextlib.closing(self._dial()) as tree:
            return [entry.name for entry in tree.entries(path)]

    def table(self, path):
        return parse_rows(self.read(path))

    def pairs(self, path):
        return dict(line.split("=", 1) for line in self.read(path).splitlines())

    def session(self, name="s", **more):
        self.rdwr("session/new", _lines({"name": name, "cwd": self.project, **more}))
        return f"session/{name}"

    def agent(self, name="a", session="s", **more):
        """Make an agent, and its session if need be. Return its directory."""
        if session not in self.ls("session"):
            self.session(session)
        self.rdwr(f"session/{session}/agent/new", _lines({"name": name, **more}))
        return f"session/{session}/agent/{name}"

    def ask(self, agent, prompt):
        return self.rdwr(f"{agent}/prompt", prompt)

    def results(self, agent, *steps):
        """Play steps as one turn, and return what the model was shown for each call."""
        self.ask(agent, prompt := self.model.script(*steps))
        return self.model.results(prompt)

    def blocks(self, agent, role=None):
        found = map(json.loads, filter(None, self.read(f"{agent}/log.raw").split("\n")))
        return [block for block in found if role in (None, block["role"])]

    def texts(self, agent, role="assistant"):
        return [block["content"] for block in self.blocks(agent, role)]

    def journal(self, agent):
        return next(self.stored.glob(f"sessions/*/{self.read(f'{agent}/id').strip()}.jsonl"))

    def pids(self, role=None):
        return [int(row[2]) for row in self.table("actors") if role in (None, row[0])]

    def processes(self, containing=""):
        """The live processes of this world, known by their HOME."""
        found, home = [], f"HOME={self.root}/".encode()
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = any(pair.startswith(home) for pair in (entry / "environ").read_bytes().split(b"\0"))
                if ours and containing.encode() in (entry / "cmdline").read_bytes().replace(b"\0", b" "):
                    found.append(int(entry.name))
        return found

    def kill(self, *pids, signal=signal.SIGKILL):
        """Only ever this world's own processes. Returns those that were still there."""
        hit = set(pids) & set(self.processes())
        for pid in hit:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal)
        return hit

    def kill_everything(self):
        self.kill(*self.processes(), signal=signal.SIGSTOP)
        eventually(lambda: not self.kill(*self.processes()))

    def close(self):
        for client in self._clients:
            client.close()
        for child in self._children:
            if child.poll() is None:
                child.kill()
            child.__exit__(None, None, None)
        self.kill_everything()
        self.model.close()
        log = self.home / ".local/state/ollie/log/ollie.log"
        written = log.read_text() if log.exists() else ""
        shutil.rmtree(self.root, ignore_errors=True)
        assert not self.model.faults
        assert "Traceback" not in written and KEY not in written, written


def _ini(settings):
    return "".join(f"{key} = {value}\n" for key, value in settings.items() if value is not None)


def _lines(pairs):
    return "".join(f"{key}={value}\n" for key, value in pairs.items())
