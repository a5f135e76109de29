"""`ollie login`: each way into Copilot, as a user meets it."""

import shutil
import sysconfig

import pytest

from support import accounts
from support.accounts import SECRET
from support.apis import APIS, Answer
from support.scripted_http import hang, whole

COPILOT = APIS["copilot-chat"]


@pytest.fixture
def copilot(world, server):
    """A user with a Copilot section, whose PATH has no GitHub CLI but one that a test puts in ~/bin."""
    world.put(world.config / "backends.conf", f"[copilot]\nurl = {server.url}\nlogin_url = {server.url}\nmodel = m\n")
    world.env["PATH"] = f"{world.home}/bin:{sysconfig.get_path('scripts')}"
    return COPILOT.serve(server, Answer("ok"))


def install_gh(world, script, folder="bin"):
    world.put(world.home / folder / "gh", f"#!{shutil.which('sh')}\n{script}\n", 0o755)


def test_with_nothing_to_sign_in_with_it_lists_the_ways(world, server, copilot):
    without_gh = world.ollie("login")
    install_gh(world, "echo no oauth token found >&2; exit 1")
    signed_out = world.ollie("login")
    assert "no oauth token found" in signed_out.stdout
    for done in (without_gh, signed_out):
        assert done.returncode == 2
        assert all(way in done.stderr for way in ("gh auth login", "COPILOT_GITHUB_TOKEN", "copilot client_id ID"))
    assert not server.asked and not list(world.stored.glob("logins/*"))


def test_the_github_clis_token_is_used_and_not_copied(world, server, copilot):
    install_gh(world, f'[ "$*" = "auth token --hostname 127.0.0.1:{server.server_port}" ] && echo {SECRET}gh')
    assert "Signed in" in world.ollie("login").stdout

    install_gh(world, "echo planted", folder="venv")
    done = world.ollie("run", "hello", env=world.env | {"PATH": f"{world.home}/venv:{world.env['PATH']}:/usr/bin"})
    assert done.stdout == "ok\n" and copilot[0].headers["Authorization"] == f"Bearer {SECRET}gh"
    stored = [path for path in (world.home / ".local").rglob("*") if path.is_file()]
    assert stored and not [path for path in stored if SECRET.encode() in path.read_bytes()]


def test_the_variable_needs_no_sign_in(world, server, copilot):
    done = world.ollie("login", env=world.env | {"COPILOT_GITHUB_TOKEN": "mine"})
    assert done.returncode == 0 and "the key in $COPILOT_GITHUB_TOKEN" in done.stdout
    assert [(each.path, each.headers["Authorization"]) for each in server.asked] == [("/models", "Bearer mine")]
    assert not list(world.stored.glob("logins/*"))


def test_a_stored_sign_in_is_replaced_only_when_it_is_refused_and_another_works(world, server, copilot):
    stored = world.put(world.stored / f"logins/http%3A%2F%2F127.0.0.1%3A{server.server_port}", "old-token")
    install_gh(world, "echo new-token")
    server.routes.clear()
    server.on("/models", whole(COPILOT.listing), whole(b"no seat", 403), whole(COPILOT.listing))
    refused = whole({"message": "Bad credentials"}, 401)
    server.on(accounts.TOKEN_EXCHANGE, accounts.copilot_token("a"), whole(b"", 503), refused)

    for exit_code in (0, 1, 2):  # It works; GitHub is down; both sign-ins are refused.
        assert world.ollie("login").returncode == exit_code and stored.read_text() == "old-token"
    assert world.ollie("login").returncode == 0 and "gh auth token" in stored.read_text()


def test_kiros_terms_are_told_at_the_login_and_before_the_first_request(world, server):
    world.put(world.config / "backends.conf", f"[kiro]\nurl = {server.url}\n")
    accounts.kiro_cli(world.home)
    terms = "Kiro's terms exclude outside clients"
    assert world.ollie("login", "kiro").stdout.startswith(terms)

    server.on("", hang)
    agent = world.agent()
    world.write(f"{agent}/prompt", "hello")
    assert server.hanging.wait(30) and terms in world.texts(agent, "info")[0]
