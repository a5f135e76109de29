"""Proxies and certificates. Names under .test are only ever given to the test's own proxy."""

import select
import socket
import ssl

import httpcore
import httpx
import pytest
import trustme

from actors.backends.types import ErrorKind, ModelError
from protocol.errors import ConfigError
from protocol.system.proxy import proxy_for
from support.replies import OK, ask
from support.scripted_http import ScriptedServer, whole


@pytest.fixture
def secure(tmp_path):
    """A TLS server, and the file of the authority that signed its certificate."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ScriptedServer(context) as server:
        server.on("", OK)
        yield server, str(tmp_path / "ca.pem")


def tunnel(target):
    def answer(http):
        http.begin(200, {})
        with socket.create_connection(target.server_address) as far:
            other = {http.connection: far, far: http.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        http.close_connection = True

    return answer


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_an_authority_of_ones_own(secure, variable):
    server, authority = secure
    assert ask(server.url, env={variable: authority}).text == "ok"


def test_the_services_own_authorities_do_not_count(secure, monkeypatch):
    server, authority = secure
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    with pytest.raises(ModelError, match=r"cannot trust .*SSL_CERT_FILE") as caught:
        ask(server.url)
    assert caught.value.kind is ErrorKind.PERMANENT


def test_a_bundle_that_is_missing(secure):
    with pytest.raises(ConfigError, match=r"\$SSL_CERT_FILE names /none.pem, but there is no such file"):
        ask(secure[0].url, env={"SSL_CERT_FILE": "/none.pem"})


def test_plain_http_through_a_proxy(server):
    server.on("", OK)
    ask("http://model.test/v1", env={"http_proxy": server.url.replace("//", "//me:pw@")})
    (asked,) = server.asked
    assert asked.path == "http://model.test/v1/chat/completions"
    assert asked.headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_tls_through_a_proxy_which_never_sees_the_key(server, secure):
    target, authority = secure
    server.on("model.test:443", tunnel(target))
    ask("https://model.test/v1", env={"HTTPS_PROXY": server.url, "SSL_CERT_FILE": authority}, key="sk-1")
    assert [each.asked[0].headers["Authorization"] for each in (server, target)] == [None, "Bearer sk-1"]


def test_a_proxy_that_fails_is_named_without_its_password(server, refusing):
    server.on("", whole(b"", 407))
    for proxy in (server.url, refusing, refusing.replace("http", "socks5")):
        with pytest.raises(ModelError, match=r"through the proxy 127\.0\.0\.1.*proxy variables") as caught:
            ask("https://model.test", env={"ALL_PROXY": proxy.replace("//", "//me:secret@")})
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("status", "kind"), [(503, ErrorKind.TRANSIENT), (403, ErrorKind.PERMANENT)])
def test_a_failed_tunnel_is_judged_by_its_status_however_the_library_words_it(server, monkeypatch, status, kind):
    monkeypatch.setattr(httpcore.ProxyError, "__str__", lambda error: "no tunnel")
    server.on("", whole(b"", status))
    with pytest.raises(ModelError, match="no tunnel") as caught:
        ask("https://model.test", env={"HTTPS_PROXY": server.url})
    assert caught.value.kind is kind


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("http://localhost:1", "", True),
        ("http://127.0.0.2", "", True),
        ("http://[::1]:1", "", True),
        ("https://api.model.test", "", False),
        ("https://api.model.test", "*", True),
        ("https://api.model.test", "other.test, MODEL.test", True),
        ("https://api.model.test", "*.model.test", True),
        ("https://api.model.test", "del.test", False),
        ("https://api.model.test", "model.test:443", True),
        ("https://api.model.test", "model.test:80", False),
        ("http://192.0.2.7", "192.0.2.0/24", True),
        ("http://192.0.2.7", "198.51.100.0/24", False),
        ("http://[2001:db8::1]", "[2001:db8::1]", True),
    ],
)
def test_what_goes_round_the_proxy(url, no_proxy, direct):
    proxy = proxy_for(httpx.URL(url), {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert proxy == (None if direct else "http://proxy.test:3128")


@pytest.mark.parametrize("value", ["ftp://me:secret@proxy.test", "http://", "proxy.test:port"])
def test_a_proxy_variable_that_is_wrong(value):
    with pytest.raises(ConfigError, match=r"^\$https_proxy must look like http://host:port"):
        proxy_for(httpx.URL("https://model.test"), {"https_proxy": value})
