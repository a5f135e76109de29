"""Copilot's and Kiro's tokens: getting them, renewing them, and doing without."""

import asyncio
import re
import time
from pathlib import Path

import pytest

from actors.backends.providers import copilot_auth, kiro_auth
from actors.backends.providers.copilot_auth import CopilotSignIn
from actors.backends.providers.kiro_auth import KiroSignIn
from actors.backends.types import ErrorKind, ModelError
from protocol.config import backends, providers
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from support.accounts import ARN, PAST, SECRET, TOKEN_EXCHANGE, copilot_token, github, kiro_cli
from support.apis import APIS, Answer
from support.replies import HELLO, RecordingListener, ask, with_client
from support.scripted_http import ScriptedServer, whole
from support.world import meanwhile

COPILOT, KIRO, OK = APIS["copilot-chat"], APIS["kiro"], Answer("ok")
RENEWED = whole({"accessToken": f"{SECRET}new", "refreshToken": f"{SECRET}next", "expiresIn": 3600})


@pytest.fixture
def issuer():
    with ScriptedServer() as issuer:
        yield issuer


def log_in(issuer, *error_codes):
    github(issuer, *error_codes)
    backend = Backend(name="copilot", login_url=issuer.url, client_id="mine")
    asyncio.run(copilot_auth.log_in(backend, {}, (shown := []).append))
    return shown


def bearers(asked):
    return [each.headers["Authorization"].removeprefix(f"Bearer {SECRET}") for each in asked]


def test_the_device_flow_waits_for_the_user(issuer, monkeypatch):
    monkeypatch.setattr(copilot_auth, "SLOW_DOWN_SECONDS", 0.001)
    shown = log_in(issuer, "authorization_pending", "slow_down")
    assert shown == ["Open https://site.test/device and enter the code AB-12"]
    assert [each.json.get("device_code") for each in issuer.asked] == [None, *[f"{SECRET}device"] * 3]
    assert {each.json["client_id"] for each in issuer.asked} == {"mine"}
    stored = Path(providers.github_token_file(issuer.url))
    assert (stored.read_text(), stored.stat().st_mode & 0o777) == (f"{SECRET}github", 0o600)


@pytest.mark.parametrize(("error_code", "message"), [("access_denied", "declined"), ("expired_token", "ran out")])
def test_a_sign_in_that_fails_keeps_the_earlier_one(issuer, error_code, message):
    log_in(issuer)
    with pytest.raises(OllieError, match=f"{message}; run `ollie login copilot` again"):
        log_in(issuer, error_code)
    assert Path(providers.github_token_file(issuer.url)).read_text() == f"{SECRET}github"


def test_a_site_that_has_no_sign_in(issuer):
    with pytest.raises(OllieError, match=r"refused the sign-in \(HTTP 404: not found\); check login_url"):
        asyncio.run(copilot_auth.log_in(Backend(login_url=issuer.url), {}, print))


def test_copilot_renews_early_and_when_refused(server, issuer):
    async def reply_three_times(client):
        for _ in range(3):
            await client.reply(HELLO, RecordingListener())

    log_in(issuer)
    issuer.asked.clear()
    issuer.on(TOKEN_EXCHANGE, copilot_token("nearly-out", time.time() + 200), copilot_token("a"), copilot_token("b"))
    asked = COPILOT.serve(server, OK, whole(b"token expired", 401), OK)
    with_client(reply_three_times, server.url, api="copilot", login_url=issuer.url)
    assert bearers(asked) == ["a", "a", "b", "b"] and bearers(issuer.asked) == ["github"] * 3


@pytest.mark.parametrize(
    ("status", "kind", "remedy"),
    [(401, ErrorKind.PERMANENT, "`ollie login test`"), (503, ErrorKind.TRANSIENT, "later")],
)
def test_a_token_exchange_that_fails_has_a_remedy_and_no_token(server, issuer, status, kind, remedy):
    log_in(issuer)
    issuer.on(TOKEN_EXCHANGE, whole({"message": f"Bad credentials {SECRET}github"}, status))
    with pytest.raises(ModelError, match=rf"Bad credentials \[key\].*{remedy}$") as caught:
        ask(server.url, api="copilot", login_url=issuer.url)
    assert caught.value.kind is kind and not server.asked


@pytest.mark.parametrize("status", [403, 404])
def test_a_token_that_github_does_not_exchange_is_sent_as_it_is(server, issuer, status):
    log_in(issuer)
    issuer.on(TOKEN_EXCHANGE, whole({"message": "Not Found"}, status))
    asked = COPILOT.serve(server, OK)
    assert ask(server.url, api="copilot", login_url=issuer.url).text == "ok" and bearers(asked) == ["github"]


def test_a_site_cannot_store_a_command(issuer):
    github(issuer)
    issuer.on("/login/oauth/access_token", whole({"access_token": "run echo token"}))
    with pytest.raises(OllieError, match="is not a token"):
        asyncio.run(copilot_auth.log_in(Backend(login_url=issuer.url, client_id="mine"), {}, print))
    assert not Path(providers.github_token_file(issuer.url)).exists()


@pytest.mark.parametrize("name", ["copilot-chat", "copilot-responses", "copilot-messages", "kiro"])
def test_no_request_names_another_program(server, issuer, tmp_path, name):
    log_in(issuer)
    kiro_cli(tmp_path)
    APIS[name].serve(server, OK)
    ask(server.url, api=APIS[name].name, login_url=issuer.url)
    for request in server.asked + issuer.asked:
        assert not re.search(r"(?i)vscode|integration-id|kiro.cli|Iv1\.", f"{request.headers}{request.body}")
        assert request.headers["User-Agent"].startswith("ollie/")
        assert request.headers.get("Editor-Version", "ollie/").startswith("ollie/")


def test_a_token_goes_to_its_own_site_alone(server, issuer):
    log_in(issuer)
    with pytest.raises(ConfigError, match="not signed in; run `ollie login test`"):
        ask(server.url, api="copilot", login_url=server.url)
    assert not server.asked


def test_the_sign_in_names_the_host_unless_the_user_has(issuer, tmp_path):
    def host(kind, url):
        account = kind(Backend(url=url, login_url=issuer.url), {})
        asyncio.run(account.headers())
        return account.url

    log_in(issuer)
    issuer.on(TOKEN_EXCHANGE, copilot_token("x;proxy-ep=proxy.business.example.test;y"))
    kiro_cli(tmp_path, "kirocli:odic")
    assert host(CopilotSignIn, providers.copilot_url(issuer.url)) == "https://api.business.example.test"
    assert host(KiroSignIn, providers.KIRO.url) == "https://runtime.eu-central-1.kiro.dev"
    assert host(CopilotSignIn, issuer.url) == host(KiroSignIn, issuer.url) == issuer.url


def test_a_stored_sign_in_is_found_with_no_configuration(refusing):
    path = Path(providers.github_token_file())
    path.parent.mkdir(parents=True)
    path.write_text("token")
    assert backends.choose("", {"OLLAMA_HOST": refusing}).api == "copilot"


@pytest.mark.parametrize("way", ["kirocli:social", "kirocli:odic", "codewhisperer:odic"])
def test_kiro_renews_for_the_cli_too(server, issuer, tmp_path, way):
    stored, personal = kiro_cli(tmp_path, way, PAST), "social" in way
    issuer.on("/refreshToken" if personal else "/token", RENEWED)
    asked = KIRO.serve(server, OK)
    for _ in range(2):
        ask(server.url, api="kiro", login_url=issuer.url)
    client = {} if personal else {"clientId": "id", "clientSecret": f"{SECRET}client", "grantType": "refresh_token"}
    assert [each.json for each in issuer.asked] == [{"refreshToken": f"{SECRET}refresh", **client}]
    assert bearers(asked) == ["new", "new"] and asked[0].json["profileArn"] == ARN
    assert (stored()["refresh_token"], stored()["scopes"]) == (f"{SECRET}next", ["kept"])


def test_agents_that_need_a_token_together_renew_once(server, issuer, tmp_path):
    kiro_cli(tmp_path, expires_at=PAST)
    issuer.on("", RENEWED)
    accounts = [KiroSignIn(Backend(url=server.url, login_url=issuer.url), {}) for _ in range(4)]
    waiting = [meanwhile(asyncio.run, account.headers()) for account in accounts]
    assert {each.result(30)["Authorization"] for each in waiting} == {f"Bearer {SECRET}new"}
    assert len(issuer.asked) == 1


def test_kiro_renews_a_refused_token_once(server, issuer, tmp_path):
    kiro_cli(tmp_path)
    issuer.on("", RENEWED)
    asked = KIRO.serve(server, whole({"message": f"{SECRET}old and {SECRET}new are invalid"}, 403))
    with pytest.raises(ModelError, match=r"\[key\] and \[key\] are invalid; run `kiro-cli login`$"):
        ask(server.url, api="kiro", login_url=issuer.url)
    assert bearers(asked) == ["old", "new"]


def test_kiro_without_a_usable_sign_in(server, issuer, tmp_path):
    def refused(message):
        with pytest.raises(OllieError, match=f"{message}.*`kiro-cli login`$"):
            ask(server.url, api="kiro", login_url=issuer.url)

    refused("install the Kiro CLI")
    stored = kiro_cli(tmp_path, "unknown")
    refused("is not signed in")
    Path(kiro_auth.database_path()).write_text("not a database, " * 9)
    refused("file is not a database")
    Path(kiro_auth.database_path()).unlink()
    kiro_cli(tmp_path, expires_at=PAST)
    issuer.on("", whole({"error": "invalid_grant"}, 400))
    refused("cannot be renewed .HTTP 400: invalid_grant")
    assert stored()["refresh_token"] == f"{SECRET}refresh" and not server.asked
