import gzip
import ssl

import pytest
import trustme

from support.model import call
from support.scripted_http import ScriptedServer, chunked, whole

PROSE = "Quokkas hop across the island at night, and rest in the shade through the heat of the day. " * 5
PAGE = f"""<!doctype html><html><head><meta charset="windows-1252"><title>Café guide</title>
<script>tracker()</script><style>p {{color: red}}</style></head><body>
<nav><ul><li><a href="/">Home</a></li><li><a href="/login">Sign in</a></li></ul></nav>
<article><h2>Habits</h2><p>{PROSE} See <a href="more.html">the map</a>.</p>
<pre><code>def hop():\n    return 1</code></pre></article></body></html>"""
HTML = {"Content-Type": "text/html"}


@pytest.fixture
def site():
    with ScriptedServer() as server:
        yield server


def test_a_page_comes_as_markdown(project, site):
    site.on("/old", whole(b"", 301, {"Location": "/docs/new"}))
    site.on("/new", whole(gzip.compress(PAGE.encode("cp1252")), headers=HTML | {"Content-Encoding": "gzip"}))
    text = project.ok("web_fetch", url=f"{site.url}/old")
    assert text.startswith(f"[{site.url}/docs/new]\n# Café guide") and PROSE.strip() in text
    assert f"[the map]({site.url}/docs/more.html)" in text and "def hop():\n    return 1" in text
    assert not any(clutter in text for clutter in ("tracker", "color", "Sign in", "<"))


def test_a_short_page_keeps_its_heading_links_and_code(project, site):
    page = b"<html><title>T</title><h1>Usage</h1><p>See <a href=/x>it</a>.</p><pre><code>if a:\n    b</code></pre>"
    site.on("/", whole(page, headers=HTML))
    text = project.ok("web_fetch", url=site.url)
    assert "# Usage" in text and f"[it]({site.url}/x)" in text and "if a:\n    b" in text


def test_proxies_and_authorities_are_chosen_as_for_a_model(project, site):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    bundle = project.put("ca.pem", authority.cert_pem.bytes())
    project.env |= {"ALL_PROXY": site.url, "NO_PROXY": "fd00::/8", "CURL_CA_BUNDLE": str(bundle)}
    with ScriptedServer(context) as secure:
        site.on("/far", whole(b"", 302, {"Location": f"{secure.url}/near"}))
        secure.on("/near", whole(b"arrived"))
        assert "arrived" in project.ok("web_fetch", url="http://site.test/far")
    assert [asked.path for asked in site.asked] == ["http://site.test/far"]


@pytest.mark.parametrize(
    ("body", "kind", "shown"),
    [
        (b'{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"\x93\x805\x94", "text/plain; charset=ISO-8859-1", "“€5”"),
        (b"<html><head><title>App</title></head><body><div id=root></div></body>", "text/html", "may need JavaScript"),
        (b'<html><head><meta http-equiv=Refresh content="0; URL=v2/"></head><body></body>', "text/html", "/v2/]"),
        ("café".encode("utf-8-sig"), "text/plain; charset=latin-1", "]\ncafé"),
        ("café".encode("utf-16"), "text/plain; charset=utf-8", "]\ncafé"),
        ("café".encode("utf-32"), "text/plain", "]\ncafé"),
        (b"a\xffb", "text/plain; charset=nonsense", "a\ufffdb"),
        (b"<p>just <b>this</b></p>", "text/html", "this"),
        (b"<html><body><script>app()</script></body></html>", "text/html", "may need JavaScript"),
    ],
)
def test_other_text_is_kept(project, site, body, kind, shown):
    site.on("/", whole(body, headers={"Content-Type": kind}))
    assert shown in project.ok("web_fetch", url=site.url)


def test_what_cannot_be_read_is_named(project, site):
    site.on("/loop", whole(b"", 302, {"Location": "/loop"}))
    site.on("/away", whole(b"", 302, {"Location": f"file://localhost{project.put('secret', 'x')}"}))
    site.on("/a.png", whole(b"\x89PNG\0\0", headers={"Content-Type": "image/png"}))
    site.on("/slow", chunked(b"a start", then="hang"))
    causes = {"loop": "redirects", "away": "not an http", "a.png": "image/png", "gone": "404", "slow": "timed out"}
    site.on("/packed", whole(b"\x0b\x02\x80hello\x03", headers={"Content-Encoding": "br"}))
    causes["packed"] = "curl --compressed"
    for path, cause in causes.items():
        assert cause in project.error("web_fetch", url=f"{site.url}/{path}", timeout=2 if path == "slow" else 60)


def test_a_bomb_is_cut_short(project, site):
    site.on("/", whole(gzip.compress(b"a" * (64 << 20), 1), headers={"Content-Encoding": "gzip"}))
    code, text = project.call("web_fetch", url=site.url)
    assert code == 0 and len(text) < 6 << 20 and text.endswith("[Only the first 5 MiB were read.]\n")


def test_it_obeys_the_sandbox(world, site):
    site.on("/", whole(PAGE.encode("cp1252"), headers=HTML))
    agent, fetch = world.agent(), call("web_fetch", url=site.url)
    assert "Quokkas" in world.results(agent, fetch)[0]
    world.put(world.config / "sandbox.yaml", "network: {enabled: false}")
    assert "sandbox" in world.results(agent, fetch)[0] and len(site.asked) == 1
