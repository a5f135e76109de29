"""The agents that can be given the tasks. Each keeps its state in a scratch folder."""

import json
import os
import signal
import subprocess
import sysconfig
from typing import NamedTuple

from bench.peers import install
from protocol.system import paths

KEY_VARIABLE = "EVAL_API_KEY"


class Outcome(NamedTuple):
    """What an agent's run reported."""

    succeeded: bool
    answer: str
    input_tokens: int
    output_tokens: int


class Harness:
    """An agent's program. A subclass's `run` takes a prompt and a project, and returns an `Outcome`."""

    def __init__(self, scratch, options):
        self._scratch = scratch
        self._options = options
        self._environment = {KEY_VARIABLE: os.environ[options.key_env] if options.key_env else "none"}

    def close(self):
        """End whatever the agent has left running."""

    def _execute(self, command, project):
        """Run a command until it ends or its time is up. Return whether it exited with 0, and its stdout."""
        with open(project.with_suffix(".jsonl"), "w+") as stdout, open(project.with_suffix(".log"), "w") as stderr:
            child = subprocess.Popen(
                command,
                cwd=project,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            try:
                child.wait(self._options.minutes * 60)
                succeeded = child.returncode == 0
            except subprocess.TimeoutExpired:
                succeeded = False
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGTERM)
                    child.wait()
            stdout.seek(0)
            return succeeded, [json.loads(line) for line in stdout if line.startswith("{") and line.endswith("\n")]

    def _write(self, name, text):
        path = self._scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Ollie(Harness):
    """A service of its own. Without `--url` it has the user's configuration, sign-ins and models."""

    def __init__(self, scratch, options):
        super().__init__(scratch, options)
        inherited = {name: value for name, value in os.environ.items() if name not in ("OLLIE_ADDR", "NAMESPACE")}
        self._environment |= inherited | {
            "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
            "XDG_DATA_HOME": str(scratch / "data"),
            "XDG_STATE_HOME": str(scratch / "state"),
            "XDG_RUNTIME_DIR": paths.make_private_dir(str(scratch / "run")),
        }
        data = scratch / "data/ollie"
        data.mkdir(0o700, parents=True)
        for name in ("logins", "models"):
            if os.path.isdir(paths.data(name)):
                (data / name).symlink_to(paths.data(name))
        if options.url:
            self._environment["XDG_CONFIG_HOME"] = str(scratch / "config")
            settings = f"url = {options.url}\nkey_env = {KEY_VARIABLE}\ncontext = {options.context}\n"
            self._write("config/ollie/backends.conf", f"[eval]\n{settings}")
        self._call("ollie", "start")

    def run(self, prompt, project):
        chosen = {"agent": self._options.agent, "backend": self._options.backend, "model": self._options.model}
        flags = [f"--{name}={value}" for name, value in chosen.items() if value]
        before = self._read_metrics()
        succeeded, blocks = self._execute(["ollie", "run", "--json", *flags, prompt], project)
        after = self._read_metrics()
        answers = [block["content"] for block in blocks if block["role"] == "assistant"]
        return Outcome(
            succeeded=succeeded,
            answer=answers[-1] if answers else "",
            input_tokens=int(after["input_tokens"]) - int(before["input_tokens"]),
            output_tokens=int(after["output_tokens"]) - int(before["output_tokens"]),
        )

    def close(self):
        self._call("ollie", "stop")

    def _read_metrics(self):
        return dict(line.split("=", 1) for line in self._call("ollie-9p", "read", "metrics").splitlines())

    def _call(self, *command):
        return subprocess.check_output(command, env=self._environment, text=True)


class Pi(Harness):
    """pi, which speaks Chat Completions, and has no sandbox."""

    def __init__(self, scratch, options):
        super().__init__(scratch, options)
        self._environment |= {
            "HOME": str(scratch),
            "PATH": install.path("pi"),
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "PI_TELEMETRY": "0",
        }
        provider = {
            "baseUrl": options.url,
            "api": "openai-completions",
            "apiKey": f"${KEY_VARIABLE}",
            "models": [{"id": options.model, "contextWindow": options.context}],
        }
        self._write(".pi/agent/models.json", json.dumps({"providers": {"eval": provider}}))

    def run(self, prompt, project):
        command = ["pi", "--model", f"eval/{self._options.model}", "--mode", "json", "-p", prompt]
        succeeded, events = self._execute(command, project)
        messages = [event["message"] for event in events if event["type"] == "message_end"]
        replies = [message for message in messages if message["role"] == "assistant"]
        last = replies[-1] if replies else {"content": [], "stopReason": "error"}
        return Outcome(
            succeeded=succeeded and last["stopReason"] not in ("error", "aborted"),
            answer="".join(part["text"] for part in last["content"] if part["type"] == "text"),
            input_tokens=sum(reply["usage"]["totalTokens"] - reply["usage"]["output"] for reply in replies),
            output_tokens=sum(reply["usage"]["output"] for reply in replies),
        )


class Codex(Harness):
    """codex, which needs a server with the Responses API."""

    def __init__(self, scratch, options):
        super().__init__(scratch, options)
        self._environment |= {"HOME": str(scratch), "PATH": install.path("codex")}
        settings = {
            "model": options.model,
            "model_provider": "eval",
            "model_context_window": options.context,
            "model_providers.eval.name": "eval",
            "model_providers.eval.base_url": options.url,
            "model_providers.eval.env_key": KEY_VARIABLE,
            "model_providers.eval.wire_api": "responses",
            "sandbox_mode": "workspace-write",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "features.plugins": False,
        }
        self._write(".codex/config.toml", "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))

    def run(self, prompt, project):
        succeeded, events = self._execute(["codex", "exec", "--json", prompt], project)
        items = [event["item"] for event in events if event["type"] == "item.completed"]
        answers = [item["text"] for item in items if item["type"] == "agent_message"]
        usages = [event["usage"] for event in events if event["type"] == "turn.completed"]
        return Outcome(
            succeeded=succeeded,
            answer=answers[-1] if answers else "",
            input_tokens=sum(usage["input_tokens"] for usage in usages),
            output_tokens=sum(usage["output_tokens"] for usage in usages),
        )


HARNESSES = {"ollie": Ollie, "pi": Pi, "codex": Codex}
