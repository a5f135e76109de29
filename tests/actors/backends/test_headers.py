"""The headers that backends.conf adds, and the header in which a key goes."""

import pytest

from actors.backends import headers
from actors.backends.types import ModelError
from protocol.config.backends import Backend
from protocol.config.headers import Header
from protocol.errors import ConfigError
from support.apis import APIS, KEY, Answer
from support.model import shell
from support.replies import OK, ask, reply_three_times, with_client
from support.scripted_http import whole
from support.world import eventually

TOKEN = Header("X-Token", variable="TOKEN")
MESSAGES = APIS["anthropic"]


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_every_request_of_every_api_has_the_headers(server, api):
    api.serve(server, Answer("ok"))
    configured = (Header("X-Team", "blue"), Header("User-Agent", "mine"), TOKEN)
    ask(server.url, env={"TOKEN": "t\n"}, headers=configured, **api.settings)
    sent = {tuple(",".join(each.headers.get_all(header.name)) for header in configured) for each in server.asked}
    assert sent == {("blue", "mine", "t")}


def test_a_header_replaces_ollies_own_but_adds_to_its_betas():
    own = {"anthropic-version": "1", "anthropic-beta": "a"}
    merged = headers.merge(own, {"Anthropic-Version": "2", "Anthropic-Beta": "b"})
    assert merged == {"Anthropic-Version": "2", "Anthropic-Beta": "a,b"}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (" ", r"the header X-Token from \$TOKEN, which is not set"),
        ("secret\r\nX-Admin: 1", r"the header X-Token in \$TOKEN has a line break at position 7"),
    ],
)
def test_a_bad_variable_sends_nothing(server, value, message):
    with pytest.raises(ConfigError, match=message) as caught:
        ask(server.url, env={"TOKEN": value}, headers=(TOKEN,))
    assert "secret" not in str(caught.value) and not server.asked


def test_secret_headers_are_struck_out_of_errors(server):
    server.on("", whole({"error": "first-secret and second-secret are not blue's"}, 401))
    configured = (TOKEN, Header("Api-Key", "second-secret"), Header("X-Team", "blue"))
    with pytest.raises(ModelError, match=r"\[key\] and \[key\] are not blue's; check the header X-Token and"):
        ask(server.url, env={"TOKEN": "Bearer first-secret"}, headers=configured)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("anthropic-workspace-id is required when authenticating with this key", "anthropic-workspace-id"),
        ("Missing required header: 'Cost-Center'", "Cost-Center"),
        ("The `Helicone-Auth` header must be set", "Helicone-Auth"),
        ("no X-Team", "X-Team"),
        ("x-api-key header is required", ""),
        ("X-Token is required to be valid", ""),
        ("x-ai/grok-4 requires a paid plan", ""),
        ("Unexpected value for the anthropic-beta header", ""),
    ],
)
def test_the_header_that_a_server_asks_for(words, name):
    assert headers.find_missing(Backend(headers=(TOKEN,)), words) == name


def test_the_error_names_the_setting(server):
    MESSAGES.serve(server, whole({"error": {"message": "anthropic-workspace-id is required"}}, 400))
    with pytest.raises(ModelError, match=r"set `header.anthropic-workspace-id = VALUE`.*backends.conf$"):
        ask(server.url, **MESSAGES.settings)


def key_headers(request):
    return [name for name in ("x-api-key", "Authorization") if KEY in request.headers.get(name, "")]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("wanted", ["x-api-key", "Authorization"])
@pytest.mark.parametrize("source", [{"key": KEY}, {"key_cmd": f"echo {KEY}"}, {"key_env": "ANTHROPIC_AUTH_TOKEN"}])
def test_a_messages_server_gets_the_key_in_the_one_header_that_it_takes(server, source, wanted, status):
    def answer(http):
        is_right = key_headers(http) == [wanted]
        (whole(MESSAGES.wire.build(Answer("ok"))) if is_right else whole(b"who?", status))(http)

    asked = MESSAGES.serve(server, answer)
    env = {"ANTHROPIC_AUTH_TOKEN": KEY}
    assert with_client(reply_three_times, server.url, env, api="anthropic", **source) == ["ok"] * 3
    sent = [key_headers(each) for each in asked]
    assert sent[0] == ["Authorization" if "key_env" in source else "x-api-key"]
    assert sent[-3:] == [[wanted]] * 3 and all(len(names) == 1 for names in sent)


def test_a_key_that_no_header_helps_gets_the_first_error(server):
    asked = MESSAGES.serve(server, whole(b"the key is revoked", 401), whole(b"no key", 401))
    with pytest.raises(ModelError, match="the key is revoked; check the key"):
        ask(server.url, **MESSAGES.settings)
    assert len(asked) == 2


def test_a_configured_header_can_take_the_keys_place(server):
    server.on("", whole(b"no", 401), OK)
    with pytest.raises(ModelError):
        ask(server.url, key="unused", headers=(Header("Authorization", "Token mine"),))
    assert [each.headers.get_all("Authorization") for each in server.asked] == [["Token mine"]]


def test_a_headers_variable_is_kept_like_a_key(world):
    """It reaches the server, but no tool and no file, and a turn does not go on with another value."""
    world.backend(**{"header_env.X-Team": "TEAM"})
    world.put(world.config / "sandbox.yaml", "env: [PATH, TEAM, GOOGLE_API_KEY, SHOWN]\n")
    world.env |= {"TEAM": "the-services", "GOOGLE_API_KEY": "team-google", "SHOWN": "shown"}
    world.start()
    prompt = world.model.script(shell("env"))
    assert world.ollie("run", "--session", "s", prompt, env=world.env | {"TEAM": "team-blue"}).returncode == 0
    (seen,) = world.model.results(prompt)
    assert "SHOWN=shown" in seen and "team-" not in seen

    world.restart()
    (agent,) = (f"session/s/agent/{name}" for name in world.ls("session/s/agent") if name not in ("new", "idx"))
    world.write(f"{agent}/prompt", "again")
    eventually(lambda: "needs the $TEAM" in world.read(f"{agent}/wait"))
    stored = [path for path in (world.home / ".local").rglob("*") if path.is_file()]
    assert stored and not [path for path in stored if b"team-blue" in path.read_bytes()]
