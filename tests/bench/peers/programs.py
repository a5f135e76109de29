"""Each agent as a throw-away user would set it up, in an empty git repository."""

import json
import subprocess
import threading
import time

from bench.peers import install, isolation
from bench.peers.model import ANSWER, Model
from support.model import Call
from support.world import World, eventually

CONTEXT = 10**6
PATIENCE_SECONDS = 600


class Program(World):
    """A subclass gives the `name`, the `words` before the prompt, the `shell_tool` and `configure`."""

    def __init__(self):
        super().__init__(Model())
        self.env |= {"PATH": install.path(self.name), "DO_NOT_TRACK": "1"}
        subprocess.run(["git", "init", "-q", self.project], env=self.env, check=True)
        self.configure()

    def shell(self, command):
        tool, argument = self.shell_tool
        return Call(tool, {argument: command})

    def begin(self, job, *options):
        with open(self.root / "stderr", "a") as errors:
            return self.spawn(*self.words, *options, job.prompt, stderr=errors)

    def finish(self, job, child):
        """The moment at which it exited."""
        # A wait with a timeout polls, which would blur that moment.
        (limit := threading.Timer(PATIENCE_SECONDS, child.kill)).start()
        try:
            said, status, ended = child.stdout.read(), child.wait(), time.perf_counter()
        finally:
            limit.cancel()
        assert status == 0 and ANSWER in said and len(job.arrivals) == len(job.calls) + 1, (
            f"{self.name} exited with {status} after {len(job.arrivals)} of {len(job.calls) + 1} requests:\n"
            f"{said}{self.error_output()}"
        )
        return ended

    def error_output(self):
        return (self.root / "stderr").read_text(errors="replace")[-2000:]

    def run(self, job, *options):
        """Milliseconds from start to exit."""
        began = time.perf_counter()
        return (self.finish(job, self.begin(job, *options)) - began) * 1000

    def rest(self):
        """Leaves no process behind."""


class Ollie(Program):
    name, words, shell_tool = "ollie", ("ollie", "run"), ("shell", "cmd")

    def configure(self):
        """A world comes with backends.conf. This shows that nothing else has switched the sandbox off."""
        outside = self.home / "outside"
        self.run(self.model.job([self.shell(f"touch inside {outside}")]))
        assert (self.project / "inside").exists() and not outside.exists(), "Ollie's sandbox is not at work"

    def rest(self):
        self.stop()


class Pi(Program):
    name, words, shell_tool = "pi", ("pi", "--model", "mock/m", "-p"), ("bash", "command")

    def configure(self):
        self.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        models = [{"id": "m", "contextWindow": CONTEXT}]
        mock = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": "x", "models": models}
        self.put(self.home / ".pi/agent/models.json", json.dumps({"providers": {"mock": mock}}))


class Codex(Program):
    name, words, shell_tool = "codex", ("codex", "exec"), ("exec_command", "cmd")

    def configure(self):
        settings = f"""
            model = "m"
            model_provider = "mock"
            model_context_window = {CONTEXT}
            model_providers.mock = {{name = "mock", base_url = "{self.model.url}", wire_api = "responses"}}
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
        """
        self.put(self.home / ".codex/config.toml", settings)


class Opencode(Program):
    name, words, shell_tool = "opencode", ("opencode", "run"), ("bash", "command")

    def configure(self):
        self.env |= {f"OPENCODE_DISABLE_{it}": "1" for it in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
        self.env["npm_config_offline"] = "true"
        mock = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.model.url, "apiKey": "x"},
            "models": {"m": {"limit": {"context": CONTEXT, "output": 8000}}},
        }
        settings = {"model": "mock/m", "autoupdate": False, "share": "disabled", "provider": {"mock": mock}}
        self.put(self.home / ".config/opencode/opencode.json", json.dumps(settings))


PROGRAMS = {each.name: each for each in (Ollie, Pi, Codex, Opencode)}


def rest_all(programs):
    for program in programs:
        program.rest()
    eventually(lambda: not isolation.others())
