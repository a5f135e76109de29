"""Where a key comes from, and keeping it out of errors."""

import pytest

from actors.backends import auth
from actors.backends.http import endpoint
from actors.backends.types import ModelError
from protocol.errors import ConfigError, MissingKeyError
from support.replies import HELLO, OK, RecordingListener, ask, reply_three_times, with_client
from support.scripted_http import whole


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ({"key": "sk-1"}, "Bearer sk-1"),
        ({"key_env": "KEY"}, "Bearer sk-2"),
        ({"key_cmd": "echo $KEY; echo notes"}, "Bearer sk-2"),
        ({"login": "me:pw"}, "Basic bWU6cHc="),
        ({}, None),
    ],
)
def test_keys_come_from_the_callers_environment(server, monkeypatch, settings, header):
    monkeypatch.setenv("KEY", "the service's")
    server.on("", OK)
    ask(server.url, env={"KEY": "sk-2\n"}, **settings)
    assert server.asked[0].headers["Authorization"] == header


def test_an_unset_variable_is_a_missing_key(server, monkeypatch):
    monkeypatch.setenv("KEY", "the service's")
    for work in (reply_three_times, lambda client: client.models()):
        with pytest.raises(MissingKeyError, match=r"\$KEY, which is not set"):
            with_client(work, server.url, key_env="KEY")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key_env": "BROKEN"}, r"in \$BROKEN has a line break at position 7"),
        ({"key": "secret\u201d"}, "not plain ASCII at position 7"),
        ({"key_cmd": "echo secret; echo locked >&2; exit 3"}, r"exited with 3 \(locked\)"),
        ({"key_cmd": "true"}, "printed nothing"),
    ],
)
def test_a_bad_key_is_explained_and_not_shown(server, settings, message):
    with pytest.raises(ConfigError, match=message) as caught:
        ask(server.url, env={"BROKEN": "secret\nmore"}, **settings)
    assert "secret" not in str(caught.value) and not server.asked


def test_a_key_command_that_hangs_is_ended(server, monkeypatch):
    monkeypatch.setattr(auth, "KEY_COMMAND_SECONDS", 0.05)
    with pytest.raises(ConfigError, match="did not end"):
        ask(server.url, key_cmd="sleep 600")


def test_a_slow_key_command_is_not_cut_short_by_the_lookup_of_the_window(server, monkeypatch, tmp_path):
    monkeypatch.setattr(endpoint, "BEST_EFFORT_SECONDS", 0.01)
    server.on("", OK)

    async def work(client):
        await client.window("m")
        return await client.reply(HELLO, RecordingListener())

    with_client(work, server.url, key_cmd=f"cd {tmp_path}; echo >> begun; sleep 0.3; echo >> ended; echo key")
    assert (tmp_path / "ended").read_text() == (tmp_path / "begun").read_text() == "\n"


def test_a_key_command_runs_again_only_when_its_key_is_refused(server, tmp_path):
    server.on("", OK, whole(b"expired", 401), OK)
    with_client(reply_three_times, server.url, key_cmd=f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs")
    assert [asked.headers["Authorization"][-1] for asked in server.asked] == list("1122")


@pytest.mark.parametrize("status", [200, 401])
def test_a_key_that_the_server_repeats_is_redacted(server, status):
    server.on("", whole({"error": f"{'x' * 380} sk-very-secret-key-indeed is wrong"}, status))
    with pytest.raises(ModelError, match=r"\[key\]") as caught:
        ask(server.url, key="sk-very-secret-key-indeed")
    assert "sk-" not in str(caught.value)


def test_a_key_that_has_been_replaced_is_still_redacted(server, tmp_path):
    server.on("", whole(b"sk-secret-1 has expired", 401))
    with pytest.raises(ModelError, match=r"\[key\] has expired"):
        ask(server.url, key_cmd=f"echo >> {tmp_path}/runs; echo sk-secret-$(wc -l < {tmp_path}/runs)")
