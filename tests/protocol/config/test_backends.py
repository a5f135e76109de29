import socket
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from protocol.config import backends, files, ini, providers
from protocol.config.headers import Header
from protocol.errors import ConfigError
from protocol.system import paths

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
WORK = "[work]\napi = openai\nurl = http://127.0.0.1:8080/v1\nkey = sk-secret\nmodel = m\ncontext = 9\n"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    paths.make_private_dir(paths.config())
    return lambda text: Path(backends.path()).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def ollama():
    """A port that takes connections once `listen` is called, and an environment that names it."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port, {"OLLAMA_HOST": f"127.0.0.1:{port.getsockname()[1]}"}


def names(env=None):
    return [backend.name for backend in backends.available(env or {})]


@pytest.mark.parametrize(
    "data",
    [
        WORK.encode(),
        WORK.replace("\n", "\r\n\r\n; note\r\n").encode("utf-8-sig"),
        WORK.encode("utf-16"),
        WORK.replace("api = openai", "  API=OpenAI ").replace("sk-secret", '"sk-secret"').encode(),
    ],
)
def test_however_it_was_saved(write, data):
    write(data)
    work = backends.choose("", {})
    assert (work.name, work.api, work.key, work.context, work.default) == ("work", "openai", "sk-secret", 9, True)
    assert "secret" not in repr(work)


def test_the_default_and_names(write):
    write(f"{WORK}[LlamaCpp]\ndefault = yes\nmodel = mine\n")
    assert names() == ["LlamaCpp", "work"] and backends.is_configured()
    assert backends.choose("WORK", {}).name == "work"
    assert backends.choose("llama.cpp", {}).model == "mine"
    assert backends.choose("groq", {}).key_env == "GROQ_API_KEY"
    assert backends.choose("embedded", {}).api == "embedded"
    with pytest.raises(ConfigError, match=r"unknown backend 'wrok'; did you mean work\?"):
        backends.choose("wrok", {})


def test_two_defaults_break_only_the_choice_of_a_default(write):
    write("[groq]\ndefault = true\n[openai]\ndefault = true\n")
    assert backends.choose("openai", {}).name == "openai"
    with pytest.raises(ConfigError, match=r"line 4: \[groq\] and \[openai\] both"):
        backends.choose("", {})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[openai]", "responses https://api.openai.com/v1 openai OPENAI_API_KEY"),
        ("[openai]\napi = openai", "openai https://api.openai.com/v1 openai OPENAI_API_KEY"),
        ("[Anthropic]", "anthropic https://api.anthropic.com/v1 anthropic ANTHROPIC_API_KEY"),
        ("[a]\napi = anthropic\nurl = http://h.test/claude", "anthropic http://h.test/claude/v1 anthropic"),
        ("[a]\nurl = http://h.test/v1/messages", "anthropic http://h.test/v1"),
        ("[a]\nurl = http://h.test/v1/responses", "responses http://h.test/v1"),
        ("[ollama]\napi = anthropic", "anthropic http://localhost:11434/v1 ollama"),
        ("[gemini]", f"gemini {providers.GEMINI.url} gemini GEMINI_API_KEY"),
        ("[gemini]\napi = openai", f"openai {providers.GEMINI.url}/openai gemini GEMINI_API_KEY"),
        (f"[a]\nurl = {providers.GEMINI.url}/openai/", f"openai {providers.GEMINI.url}/openai gemini GEMINI_API_KEY"),
        ("[openai]\nurl = https://other.test/v1/", "openai https://other.test/v1 openai"),
        ("[a]\nurl = https://api.groq.com", "openai https://api.groq.com/openai/v1 groq GROQ_API_KEY"),
        ("[a]\nprovider = DeepSeek\nkey = k", "openai https://api.deepseek.com deepseek"),
        ("[a]\nurl = http://h.test/v1/chat/completions?v=1", "openai http://h.test/v1?v=1"),
        ("[a]\nurl = http://me:pw@h.test/v1", "openai http://h.test/v1"),
        ("[LM Studio]\nurl = http://h.test:1234", "openai http://h.test:1234/v1 lmstudio"),
        ("[a]\napi = ollama", "ollama http://localhost:11434 ollama"),
        ("[a]\napi = ollama\nurl = http://h.test/v1", "ollama http://h.test ollama"),
        ("[a]\nurl = http://h.test:11434/v1", "openai http://h.test:11434/v1 ollama"),
        ("[ollama]\napi = openai", "openai http://localhost:11434/v1 ollama"),
        ("[copilot]", "copilot https://api.githubcopilot.com copilot"),
        ("[Kiro]", "kiro https://runtime.us-east-1.kiro.dev kiro"),
        ("[copilot]\nlogin_url = https://a.ghe.com", "copilot https://copilot-api.a.ghe.com copilot"),
        ("[a]\napi = embedded", "embedded embedded"),
    ],
)
def test_what_a_section_implies(write, text, expected):
    write(text)
    backend = backends.choose("", {})
    assert f"{backend.api} {backend.url} {backend.provider} {backend.key_env}".split() == expected.split()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("api = opnai", "line 2: unknown api 'opnai'; did you mean openai"),
        ("provider = grok", "line 2: unknown provider; did you mean groq"),
        ("modle = m", "line 2: unknown setting modle; did you mean model"),
        ("model = m", r"line 1: \[bad\] has no url"),
        ("url = localhost:8080", "line 2: url must look like"),
        ("url = http://me:secret@h.test:port", "line 2: url must look like"),
        ("login_url = example.ghe.com", "line 2: login_url must look like"),
        ("context = lots", "line 2: context: expected int"),
        ("model = m # the best", "line 2: model: a comment needs a line of its own"),
        ("model = m\u200b", "line 2: model holds an invisible character"),
        ("key = secret\nkey_env = K", "line 3: key and key_env are both set"),
        ("key_env = sk-secret", "line 2: key_env takes the bare name of a variable"),
        ("key = ${MY_KEY}", "line 2: .*`key_env = MY_KEY`"),
        ("header = X-Team: secret", "line 2: write a header as `header.X-Team = blue`"),
        ("header.X Team = a", "line 2: write a header as"),
        ("header.X-Team: secret= = a", "line 2: write a header as"),
        ("headers.X-Team = a", r"line 2: unknown setting headers.\*; did you mean header.NAME"),
        ("ey.secret=", r"line 2: unknown setting ey.\*"),
        ("header.Content-Length = 1", "line 2: Ollie sets the header content-length itself"),
        ("header.A = secret\x0bB: c", "line 2: header.a holds an invisible character"),
        ("header.A = \u201csecret\u201d", "line 2: header.a has a character that is not plain ASCII"),
        ("header.A = Bearer ${TOKEN}", "line 2: variables are not expanded; write `header_env.a"),
        ("header_env.A = sk-secret", "line 2: header_env.a takes the bare name of a variable"),
        ("header.A = b\nheader_env.a = B", "line 3: header.a and header_env.a are both set"),
        ("price_input = 1,500", "line 2: price_input takes only a number"),
        ("price_output = -1", "line 2: price_output takes only a number"),
        ("price_cached = nan", "line 2: price_cached takes only a number"),
        ("price_input = 3\nprovider = groq", "line 2: price_input is set; set price_output too"),
    ],
)
def test_a_wrong_section_breaks_itself_alone(write, lines, words):
    write(f"[bad]\n{lines}\n{WORK}")
    assert names() == ["bad", "work"] and backends.choose("work", {}).model == "m"
    for name in ("bad", ""):
        with pytest.raises(ConfigError, match=f"backends.conf, {words}") as caught:
            backends.choose(name, {})
        assert "secret" not in str(caught.value)


def test_headers_and_prices(write):
    write(f"{WORK}Header.X-Team = a=b; c\nheader_env.x-token = TOKEN\nheader.X-No =\nprice_input = $3\nprice_output=.5")
    work = backends.choose("", {})
    assert work.headers == (Header("X-Team", value="a=b; c"), Header("X-Token", variable="TOKEN"))
    assert (work.price_input, work.price_output, work.price_cached, work.variables) == (3, 0.5, None, {"TOKEN"})


def test_headers_and_prices_can_be_set_one_at_a_time():
    text = "[groq]\n"
    for key, value in (("HEADER.X-Team", "red"), ("header.x-team", "blue"), ("price_input", "3")):
        text = backends.with_setting("f", text, "groq", key, value)
    assert text == "[groq]\nheader.X-Team = blue\nprice_input = 3\n"


@pytest.mark.parametrize(
    ("name", "main", "other"),
    [("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), ("gemini", "GEMINI_API_KEY", "GOOGLE_API_KEY")],
)
def test_a_makers_other_variable(write, ollama, name, main, other):
    env = ollama[1] | {other: "k"}
    found = backends.choose("", env)
    assert (found.name, found.key_env) == (name, other) and {main, other} <= found.variables & backends.key_variables()
    with_both = backends.choose("", env | {main: "k"})
    assert with_both.key_env == main and other not in with_both.variables
    assert names(env | {"GROQ_API_KEY": "k"}) == ["groq", name, "embedded"]
    write(f"[{name}]\nurl = https://other.test\n")
    assert not backends.choose("", env).key_env


def test_keys_stay_known_while_the_file_is_broken(write):
    write("[a]\nHeader_Env.X Y = MY_TOKEN\nKEY_ENV = 'MY_KEY'\n# key_env = OLD\nthis line is wrong\n")
    known = backends.key_variables()
    assert {"MY_KEY", "MY_TOKEN", "OPENAI_API_KEY"} <= known and "OLD" not in known and backends.is_configured()
    with pytest.raises(ConfigError, match="line 5"):
        names()


def test_with_no_file_it_takes_what_it_finds(write, ollama):
    port, env = ollama
    assert names(env | {"GROQ_API_KEY": " "}) == ["embedded"] and not backends.is_configured()
    port.listen()
    write("# nothing yet\n")
    assert names(env | {"GROQ_API_KEY": "k"}) == ["groq", "ollama", "embedded"] and not backends.is_configured()


def test_a_key_meant_for_another_host_goes_there(ollama):
    found = backends.choose("", ollama[1] | {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://h.test/v1"})
    assert (found.url, found.key_env) == ("https://h.test/v1", "OPENAI_API_KEY")


@pytest.mark.parametrize("base", [{}, {"OPENAI_BASE_URL": "https://h.test/v1"}])
def test_the_starter_file_says_what_was_found_and_no_secret(write, ollama, base):
    port, env = ollama
    port.listen()
    env |= {"OPENAI_API_KEY": "sk-secret", **base}
    found, text = backends.available(env), backends.starter_file(env)
    write(text)
    assert "sk-secret" not in text
    for written, detected in zip(backends.available({}), found, strict=True):
        assert written == msgspec.structs.replace(detected, url_env=written.url_env)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ("::", "http://[::1]:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://h.test/ollama", "https://h.test/ollama"),
    ],
)
def test_ollama_host(host, url):
    assert providers.default_url(providers.OLLAMA, {"OLLAMA_HOST": host}) == url


@pytest.mark.parametrize(
    ("before", "section", "value", "after"),
    [
        ("[groq]\r\n MODEL=a \r\n# end\r\n", "GROQ", "b", "[groq]\r\n MODEL=b \r\n# end\r\n"),
        ("[groq]\r\n\r\n# next\r\n[vllm]", "groq", "b", "[groq]\r\nmodel = b\r\n\r\n# next\r\n[vllm]"),
        ("[groq]\nkey_env = K", "groq", r"\1", "[groq]\nkey_env = K\nmodel = \\1"),
        ("[groq]\nmodel = a\n# end", "groq", "", "[groq]\n# end"),
        ("[groq]\nmodel =\n", "groq", "b", "[groq]\nmodel =b\n"),
        ("[groq]\n", "vllm", "b", "[groq]\n\n[vllm]\nmodel = b\n"),
        ("[groq]\n", "vllm", "", "[groq]\n"),
        ("", "vllm", "b", "[vllm]\nmodel = b\n"),
    ],
)
def test_a_setting_changes_and_nothing_else(before, section, value, after):
    assert backends.with_setting("f", before, section, "model", value) == after


@pytest.mark.parametrize(
    ("section", "key", "value", "words"),
    [
        ("work", "key", "sk-new", "key_env .* key_cmd"),
        ("work", "url", "http://me:pw@h.test", "no secret"),
        ("work", "header.Authorization", "Bearer x", "set header_env.Authorization"),
        ("work", "header.A\nkey_cmd", "x", "one line"),
        ("work", "header.A=b", "x", "unknown setting"),
        ("work", "modle", "m", "did you mean model"),
        ("work", "model", "m\n[other]", "one line"),
        ("work", "context", "0", "line 6"),
        ("work", "url", "", "has no url"),
        ("work", "default", "true", "both set default"),
        ("wrok", "model", "m", "did you mean work"),
    ],
)
def test_a_setting_that_is_refused(section, key, value, words):
    with pytest.raises(ConfigError, match=words):
        backends.with_setting("f", f"{WORK}[groq]\ndefault = true\n", section, key, value)


asides = st.lists(st.sampled_from(["", "  ", "# model = x", "; [vllm]", "# é\u2028"]), max_size=2)


@seeded
@given(asides, asides, st.sampled_from(["\n", "\r\n", "\r"]), st.text("ab =\\é[", min_size=1))
def test_a_setting_reads_back_and_can_be_taken_out_again(first, second, newline, value):
    before = newline.join([*first, "[groq]", *second, "context = 1", *first, "[vllm]", ""])
    after = backends.with_setting("f", before, "groq", "model", value)
    read = ini.parse("f", files.decode_config(after.encode()))[0].values.get("model")
    assert (read.text if read else "") == value.strip()
    assert backends.with_setting("f", after, "groq", "model", "") == before


keys = st.sampled_from(backends.BackendSection.__struct_fields__)
values = st.text(max_size=12) | st.text("h:/[]@.1%?", max_size=9).map("http://".__add__)
lines = st.sampled_from(["[a]", "[ollama]", "[openai]"]) | st.builds("{} = {}".format, keys, values)


@seeded
@given(st.lists(lines, max_size=5))
def test_any_file_gives_a_backend_or_its_line(write, lines):
    write("\n".join(["[vllm]", *lines]))
    try:
        assert backends.choose("", {}).api in providers.APIS
    except ConfigError as error:
        assert "backends.conf, line " in str(error)


def test_fallbacks_name_other_sections(write):
    write(WORK + "fallback = Spare ,ollama,\n[spare]\nurl = http://127.0.0.1:1/v1\n[ollama]\n")
    assert backends.choose("", {}).fallbacks == ["Spare", "ollama"]
    for names_given, cause in (("spar", "did you mean spare"), ("spare, WORK", "its own fallback")):
        write(WORK + f"fallback = {names_given}\n[spare]\nurl = http://127.0.0.1:1/v1\n")
        with pytest.raises(ConfigError, match=f"line 7: .*{cause}"):
            backends.choose("", {})
