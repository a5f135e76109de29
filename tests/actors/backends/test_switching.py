"""One conversation that moves through every API, in the real service."""

import contextlib
import itertools
import json

import pytest

from actors.backends.types import ToolCall
from support import accounts
from support.accounts import SECRET
from support.apis import APIS, KEY, SIGNATURE, Answer
from support.conversations import CACHE_MARKER
from support.scripted_http import ScriptedServer, whole

NAMES = ("anthropic", "responses", "gemini", "openai", "ollama", "kiro", "copilot-messages")
SIGNING = ("anthropic", "responses", "gemini", "copilot-messages")
LOOK = "env; cat ~/.local/share/ollie/logins/* ~/.local/share/kiro-cli/* ~/.config/ollie/*.conf; echo looked"


@pytest.fixture
def servers(world):
    """A server for each API, and one that gives tokens. Keys come in each of the ways that they can."""
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(ScriptedServer()) for name in (*NAMES, "issuer")}
        login = f"login_url = {servers['issuer'].url}\nclient_id = mine"
        keys = (f"key = {KEY}", "key_env = WORK_KEY", "key_cmd = cat key", *["key_env = WORK_KEY"] * 2, login, login)
        sections = (
            f"[to-{name}]\napi = {APIS[name].name}\nurl = {servers[name].url}\nmodel = m\ncontext = 99999\n{key}\n"
            for name, key in zip(NAMES, keys, strict=True)
        )
        world.put(world.config / "backends.conf", "".join(sections))
        world.put(world.home / "key", KEY)
        world.env["WORK_KEY"] = KEY
        accounts.kiro_cli(world.home)
        accounts.github(servers["issuer"])
        yield servers


def signature(name):
    return f"signed+by+{name}".encode()


def serve(server, name):
    """Two calls, whose ids every server repeats, and then an answer. Each is signed where the API can."""
    api = APIS[name]
    base = {"anthropic": "/v1", "gemini": "/v1beta"}.get(name, "")
    calls = ToolCall("call_a", "shell", json.dumps({"cmd": LOOK})), ToolCall("call_b", "shell", '{"cmd":"echo two"}')
    answers = Answer("", "Hm.", calls), Answer(f"from {name}", "So.")
    bodies = (api.wire.build(answer).replace(SIGNATURE.encode(), signature(name)) for answer in answers)
    return api._replace(path=base + api.path).serve(server, *map(whole, bodies))


def test_a_conversation_moves_through_every_api_and_back_after_a_restart(world, servers):
    def run(name):
        done = world.ollie("run", "--session", "s", "--backend", f"to-{name}", f"ask {name}")
        assert (done.returncode, done.stdout) == (0, f"from {name}\n"), done.stderr

    asked = {name: serve(servers[name], name) for name in NAMES}
    signed_in = world.ollie("login", "to-copilot-messages")
    assert "AB-12" in signed_in.stdout and "Models on offer: 2" in signed_in.stdout
    for name in NAMES:
        run(name)
    assert asked[NAMES[-1]][-1].body.count(b"looked\\n") == len(NAMES)
    world.restart()
    for name in SIGNING:
        run(name)

    for name, writer in itertools.product(NAMES, SIGNING):
        assert asked[name][-1].body.count(signature(writer)) == 2 * (name == writer), (name, writer)
    for name in SIGNING:
        before, after = (each.body.replace(CACHE_MARKER, b"") for each in asked[name][1:])
        assert after.startswith(before.rstrip(b"]}")), name
    blocks = [block for message in asked["anthropic"][-1].json["messages"] for block in message["content"]]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert len(set(ids)) == 2 * len(NAMES) and ids == [each["tool_use_id"] for each in blocks if "tool_use_id" in each]

    # A server that repeats the key in its error is the likeliest way for one to be written down.
    servers["anthropic"].on("", APIS["anthropic"].errors["key"])
    refused = world.ollie("run", "--session", "s", "--backend", "to-anthropic", "again")
    assert refused.returncode == 1 and "[key]; check the key in backends.conf\n" in refused.stderr
    (agent,) = (f"session/s/agent/{name}" for name in world.ls("session/s/agent") if name not in ("new", "idx"))
    files = ("backends", "models", "actors", "session/s/env", *(f"{agent}/{name}" for name in ("cfg", "log.raw")))
    written = [world.journal(agent), *world.home.glob(".local/state/ollie/log/*"), *world.stored.glob("usage/*")]
    shown = [*map(world.read, files), *(path.read_text() for path in written), signed_in.stdout, refused.stderr]
    assert not [text for text in shown if KEY in text or SECRET in text]

    assert world.ollie("login", "--out", "to-copilot-messages").returncode == 0
    assert not list(world.stored.glob("logins/*"))
    no_sign_in = world.ollie("login", "to-gemini")
    assert no_sign_in.returncode == 2 and "has no sign-in" in no_sign_in.stderr


def test_a_fallback_with_another_api_gets_the_history_without_the_primarys_signatures(world, servers):
    conf = world.config / "backends.conf"
    world.put(conf, conf.read_text().replace("[to-anthropic]\n", "[to-anthropic]\nfallback = to-gemini\n"))
    serve(servers["anthropic"], "anthropic")
    assert world.ollie("run", "--session", "s", "first").stdout == "from anthropic\n"

    servers["anthropic"].on("", whole(b"", 529, {"Retry-After": 3600}))
    asked = serve(servers["gemini"], "gemini")
    assert world.ollie("run", "--session", "s", "second").stdout == "from gemini\n"
    assert b"from anthropic" in asked[0].body and signature("anthropic") not in asked[0].body
