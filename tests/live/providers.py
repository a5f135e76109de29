"""Real servers, for `make test-live`: an Ollama that is started here, and each provider that the user can use.

The name keeps `make test` from collecting this file.
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import msgspec
import pytest

from actors.backends.providers import kiro_auth
from actors.backends.types import (
    AssistantMessage,
    ErrorKind,
    ModelError,
    ModelRequest,
    Sampling,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from protocol.config import backends, providers
from protocol.messages.toolhost import Tool
from protocol.system import paths
from support.conversations import IMAGE
from support.replies import RecordingListener, ask, with_client
from support.small_model import small_model  # noqa: F401
from support.world import eventually

pytestmark = pytest.mark.timeout(1800)

FEW_SHOT = json.loads(Path(paths.installation(), "data/models/smollm2.json").read_text())
MODEL = "small"
PATHS = {"ollama": "", "openai": "/v1", "responses": "/v1", "anthropic": "/v1"}
PROMPT = "Create a file named hello.txt that contains: Hello from Ollie"
_TEXT = {"type": "string"}
WRITE = Tool(
    "file_write",
    FEW_SHOT["tools"]["file_write"],
    {"properties": {"path": _TEXT, "content": _TEXT}, "required": ["path", "content"]},
)
every_api = pytest.mark.parametrize("api", PATHS)


def modelfile(gguf):
    """The model makes calls only if it has a template with tools, and examples among its own messages."""
    template = Path(__file__).with_name("smollm2.template").read_text()
    lines = [f"FROM {gguf}", f'TEMPLATE """{template}"""', "PARAMETER stop <|im_end|>", "PARAMETER num_thread 1"]
    for example in FEW_SHOT["examples"]:
        call = json.dumps({"name": example["tool"], "arguments": example["arguments"]})
        lines += [
            f'MESSAGE user """{example["prompt"]}"""',
            f'MESSAGE assistant """<tool_call>\n{call}\n</tool_call>"""',
            f'MESSAGE user """<tool_response>\n{example["result"]}\n</tool_response>"""',
            f'MESSAGE assistant """{example["answer"]}"""',
        ]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def ollama(request, tmp_path_factory):
    """The URL of a server with a home of its own, which has the small model."""
    if not (program := shutil.which("ollama")):
        pytest.fail("there is no ollama on PATH; install it, or leave it out with TESTS='-k yours'", pytrace=False)
    home = tmp_path_factory.mktemp("ollama")
    (home / "Modelfile").write_text(modelfile(request.getfixturevalue("small_model")))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"HOME": str(home), "PATH": os.defpath, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    log = home / "log"
    with log.open("w") as out, subprocess.Popen([program, "serve"], env=env, stdout=out, stderr=out) as server:
        try:
            eventually(lambda: "Listening on" in log.read_text())
            subprocess.run([program, "create", MODEL], cwd=home, env=env, stderr=out, check=True)
            yield f"http://{address}"
        finally:
            server.terminate()
    shutil.rmtree(home / ".ollama")


async def call_and_answer(client, sampling):
    """The model makes a call, and then takes its own message back with a result. No tool runs."""
    model, history = await client.default_model(), [UserMessage(PROMPT)]
    query = ModelRequest(model, FEW_SHOT["system"], history, [WRITE], sampling, "live")
    first = await client.reply(query, RecordingListener())
    (made,) = first.calls
    arguments = json.loads(made.arguments)
    assert (made.name, arguments["path"]) == ("file_write", "hello.txt")
    assert "Hello from Ollie" in arguments["content"]

    made = ToolCall(made.id or "call_1", made.name, made.arguments)
    history += (
        AssistantMessage(first.text, (made,), first.reasoning, first.provider_state),
        ToolMessage(made, "+++ hello.txt"),
    )
    second = await client.reply(query, listener := RecordingListener())
    assert second.text.strip() and listener.of("assistant") == second.text
    assert await client.models()
    return first.usage, second.usage


def reach(ollama, api):
    return {"url": ollama + PATHS[api], "api": api, "provider": "ollama", "model": MODEL, "context": 4096}


@every_api
def test_ollama_makes_a_call_and_reads_its_result(ollama, api):
    sampling = Sampling(temperature=0, max_tokens=100)
    first, second = with_client(lambda client: call_and_answer(client, sampling), **reach(ollama, api))
    assert 0 < first.output_tokens < first.input_tokens < second.input_tokens


@every_api
def test_ollama_cuts_an_answer_off(ollama, api):
    query = ModelRequest(MODEL, FEW_SHOT["system"], [UserMessage("Tell a long story.")], (), Sampling(0, max_tokens=3))
    assert ask(request=query, **reach(ollama, api)).cut_off


@every_api
def test_ollama_has_a_model_that_cannot_see(ollama, api):
    query = ModelRequest(MODEL, FEW_SHOT["system"], [UserMessage("Look.", (IMAGE,))], (), Sampling(0, max_tokens=3))
    ask(request=query, listener=(listener := RecordingListener()), **reach(ollama, api))
    assert f"{MODEL} cannot see images" in listener.of("info")


@every_api
def test_ollama_lacks_a_model(ollama, api):
    with pytest.raises(ModelError, match=f"ollama pull smal`. It offers: {MODEL}") as caught:
        ask(request=ModelRequest("smal", "", [UserMessage("hello")]), **reach(ollama, api))
    assert caught.value.kind is ErrorKind.PERMANENT


def test_ollama_through_the_service_with_another_api_each_turn(ollama, world):
    sections = (f"[{api}]\napi = {api}\nprovider = ollama\nurl = {ollama}{path}\n" for api, path in PATHS.items())
    world.put(world.config / "backends.conf", "".join(f"{each}model = {MODEL}\n" for each in sections))
    world.put(world.config / "prompts/small.md", FEW_SHOT["system"])
    world.profile("small", "file_write", prompt=["small.md"], temperature=0, maxTokens=100, maxSteps=3)
    for api, word in zip(PATHS, ("apple", "bread", "cheese", "dates"), strict=True):
        prompt = f"Create a file named {word}.txt that contains: buy {word}"
        run = world.spawn("ollie", "run", "--session", "s", "--agent", "small", "--backend", api, prompt)
        answer, activity = run.communicate()
        assert run.returncode == 0 and answer.strip(), activity
        assert f"buy {word}" in (world.project / f"{word}.txt").read_text()
    by_model = world.rdwr("metrics", "by=model")
    assert all(f"{api}/{MODEL}\t" in by_model for api in PATHS)


def yours():
    """The sections of backends.conf, and each provider with a key in the environment or a sign-in."""
    env = dict(os.environ)
    names = [known.name for known in providers.PROVIDERS.values() if any(map(env.get, known.key_envs))]
    names += ["copilot"] * os.path.exists(providers.github_token_file()) + ["kiro"] * os.path.exists(
        kiro_auth.database_path()
    )
    if backends.is_configured():
        names += [backend.name for backend in backends.available(env) if backend.api != "embedded"]
    return list(dict.fromkeys(names))


@pytest.mark.parametrize("name", yours())
def test_yours(name):
    env = dict(os.environ)
    settings = msgspec.structs.asdict(backends.choose(name, env))
    with_client(lambda client: call_and_answer(client, Sampling()), env=env, **settings)
