"""`backends.conf`: where models are, and what to use when there is no such file."""

import contextlib
import os
import re
import socket
from typing import Annotated
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace

from protocol.config import files, ini, providers
from protocol.config.providers import APIS, OLLAMA, PROVIDERS, Provider
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths

# One section of `backends.conf`: checked, and filled in with what its provider implies.


_KEY_SOURCES = ("key", "key_env", "key_cmd")
VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"


class BackendSection(msgspec.Struct, frozen=True):
    """What a section may say."""

    api: str = ""
    url: str = ""
    key: str = ""
    key_env: str = ""
    key_cmd: str = ""
    model: str = ""
    compaction_model: str = ""
    context: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    default: bool = False
    provider: str = ""
    """Whose habits the server has."""
    login_url: str = ""
    """Where Copilot or Kiro signs in, if not at the usual place."""


class Backend(BackendSection, frozen=True):
    """A section, with all that its provider implies filled in."""

    name: str = ""
    login: str = ""
    """`user:password`, taken out of the url so that the url can be shown."""
    error: str = ""
    """Why this backend cannot be used, if it cannot."""

    def __repr__(self) -> str:
        return f"Backend(name={self.name!r}, api={self.api!r}, url={self.url!r}, model={self.model!r})"


def read(path: str, section: ini.Section, env: dict[str, str]) -> Backend:
    try:
        return build(path, section, env)
    except ConfigError as error:
        # It stays the default, so that no prompt goes to another provider because of a typing error.
        return Backend(name=section.name, default=claims_default(section), error=str(error))


def build(path: str, section: ini.Section, env: dict[str, str]) -> Backend:
    def wrong(key: str, cause: str) -> ConfigError:
        return files.error_at(path, section.values.get(key, section).line, cause)

    said = ini.convert(path, section, BackendSection)
    for key, (text, _) in section.values.items():
        if key != "key_cmd" and re.search(r"(?:^|\s)[#;]", text):
            raise wrong(key, f"{key}: a comment needs a line of its own")
        if not text.replace("\t", " ").isprintable() or "\ufffd" in text:
            raise wrong(key, f"{key} holds an invisible character, or one that is not UTF-8; type it again")
    sources = [key for key in _KEY_SOURCES if getattr(said, key)]
    if len(sources) > 1:
        raise wrong(sources[1], f"{sources[0]} and {sources[1]} are both set; keep one")
    if said.key_env and not re.fullmatch(VARIABLE, said.key_env):
        raise wrong("key_env", "key_env takes the bare name of a variable, such as WORK_API_KEY")
    if named := re.fullmatch(rf"\$\{{?({VARIABLE})\}}?", said.key):
        raise wrong("key", f"variables are not expanded; write `key_env = {named[1]}`")
    if said.api and said.api.lower() not in APIS:
        raise wrong("api", f"unknown api {said.api[:40]!r}; {did_you_mean(said.api, list(APIS))}")
    if said.login_url and not re.fullmatch(r"https?://[A-Za-z0-9.-]+(:\d{1,5})?/?", said.login_url):
        raise wrong("login_url", "login_url must look like https://example.ghe.com")
    provider = providers.find_by_name(said.provider or section.name)
    if said.provider and not provider:
        raise wrong("provider", f"unknown provider; {did_you_mean(said.provider, list(PROVIDERS))}")
    backend = Backend(**msgspec.structs.asdict(said), name=section.name)
    backend = replace(backend, api=said.api.lower(), login_url=said.login_url.rstrip("/"))
    if (backend.api or (provider and provider.api)) == "embedded":
        return replace(backend, api="embedded", provider="embedded", url="")
    provider = provider or providers.find_by_name(backend.api if backend.api != "openai" else "")
    if not said.url and not (provider and provider.url):
        cure = f"add one, or name the section after a provider; {did_you_mean(section.name, list(PROVIDERS))}"
        raise wrong("url", f"[{section.name}] has no url; {cure}")
    try:
        return _locate(backend, provider, env)
    except ValueError:
        what = "url" if said.url or not provider else f"${provider.url_env}"
        raise wrong("url", f"{what} must look like http://127.0.0.1:8080/v1 or https://host/v1") from None


def _locate(backend: Backend, provider: Provider | None, env: dict[str, str]) -> Backend:
    """Settle the url, and what follows from it. A bad one is a ValueError."""
    url = backend.url or (providers.default_url(provider, env) if provider else "")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError
    host = providers.find_by_url(url)
    provider = provider if backend.provider else host or provider
    api, base = providers.resolve_api(provider, backend.api, url)
    login, _, address = parts.netloc.rpartition("@")
    # A provider's usual key goes to its own host, and never to another that the file names.
    owner = host if backend.url else provider
    keyless = not (backend.key or backend.key_cmd or login)
    return replace(
        backend,
        api=api,
        url=parts._replace(netloc=address, path=base, fragment="").geturl(),
        login=unquote(login),
        key_env=backend.key_env or (owner.key_env if owner and keyless else ""),
        provider=provider.name if provider else "",
    )


def from_provider(provider: Provider, env: dict[str, str]) -> Backend:
    backend = Backend(name=provider.name, provider=provider.name)
    try:
        return _locate(backend, provider, env) if provider.url else replace(backend, api=provider.api)
    except ValueError:
        return replace(backend, error=f"${provider.url_env} is not an address; correct it or unset it")


def claims_default(section: ini.Section) -> bool:
    claim = section.values.get("default")
    return claim is not None and claim.text.lower() not in ("", "false", "no", "off", "0")


_KEY_ENV = re.compile(rf"(?im)^[^\S\n]*key[_-]env[^\w\n]+({VARIABLE})")
_PROBE_SECONDS = 0.25
_PREAMBLE = """\
# Ollie's backends, a section each. The first is the default, unless another says `default = true`.
# An edit takes effect at the next turn. A comment needs a line of its own.
#
# A section named after a known provider needs no api or url. Those are:
#   {known}
# Any other server looks like this:
#
# [work]
# api = openai
# url = http://127.0.0.1:8080/v1
# model = some-model
## The variable that holds the key; or key_cmd, a command that prints it.
# key_env = WORK_API_KEY
## The window in tokens, where the server does not tell.
# context = 128000
"""


def path() -> str:
    return paths.config("backends.conf")


def is_configured() -> bool:
    """A file that cannot be read counts, since nothing may be chosen in its place."""
    try:
        return bool(_sections())
    except ConfigError:
        return True


def available(env: dict[str, str]) -> list[Backend]:
    """Every backend, the default first. One whose section is wrong is there too, with its `fault`."""
    backends = [read(path(), section, env) for section in _sections()] or _discover(env)
    first, *rest = sorted(backends, key=lambda backend: not backend.default)
    return [replace(first, default=True), *(replace(backend, default=False) for backend in rest)]


def choose(name: str, env: dict[str, str]) -> Backend:
    """The backend of this name, or the default for the empty name."""
    sections = _sections()
    if name:
        backend = _by_name(name, sections, env)
    else:
        _one_default(path(), sections)
        backend = available(env)[0]
    if backend.error:
        raise ConfigError(backend.error)
    return backend


def key_variables() -> set[str]:
    """The variables that may hold a key. They stay secret while the file is broken, so it is not parsed."""
    names = {provider.key_env for provider in PROVIDERS.values() if provider.key_env}
    with contextlib.suppress(ConfigError):
        text = files.decode_config(files.read_bytes(path()))
        names.update(_KEY_ENV.findall(text))
    return names


def starter_file(env: dict[str, str]) -> str:
    """A commented file that says what would be found without it."""
    lines = [_PREAMBLE.format(known=", ".join(PROVIDERS))]
    for backend in _discover(env):
        if backend.error:
            continue
        provider = PROVIDERS[backend.name]
        lines.append(f"[{backend.name}]")
        if backend.url != provider.url and not backend.login:
            lines.append(f"url = {backend.url}")
        if backend.key_env:
            lines.append(f"key_env = {backend.key_env}")
        lines.append(f"# model = {next((name for name in provider.models if '*' not in name), 'NAME')}\n")
    return "\n".join(lines)


def with_setting(path: str, text: str, section: str, key: str, value: str) -> str:
    """A file's text with one setting changed, added or (by an empty value) removed, and all else kept."""
    key, value = key.strip().lower(), value.strip()
    if key not in BackendSection.__struct_fields__:
        raise ConfigError(f"unknown setting {key[:40]!r}; {did_you_mean(key, list(BackendSection.__struct_fields__))}")
    if value and (key == "key" or (key == "url" and re.match(r"[^/]*//[^/]*@", value))):
        raise ConfigError("Ollie writes no secret to a file; set key_env to a variable or key_cmd to a command")
    if not (section + value).replace("\t", " ").isprintable():
        raise ConfigError(f"{key} must be one line of plain text")
    sections = ini.parse(path, files.decode_config(text.encode(errors="replace")))
    old = _find(section, sections)
    if not old and not providers.find_by_name(section):
        raise ConfigError(f"{path} has no [{section}]; {did_you_mean(section, [known.name for known in sections])}")
    edited = ini.with_value(text, old or section, key, value)
    sections = ini.parse(path, files.decode_config(edited.encode(errors="replace")))
    if new := _find(section, sections):
        build(path, new, {})
    if key == "default":
        _one_default(path, sections)
    return edited


def _sections() -> list[ini.Section]:
    return files.load(path(), ini.parse) if os.path.lexists(path()) else []


def _find(name: str, sections: list[ini.Section]) -> ini.Section | None:
    provider = providers.find_by_name(name)
    exact = [section for section in sections if section.name.lower() == name.lower()]
    alike = [section for section in sections if provider and providers.find_by_name(section.name) is provider]
    return next(iter(exact + alike), None)


def _by_name(name: str, sections: list[ini.Section], env: dict[str, str]) -> Backend:
    if section := _find(name, sections):
        return read(path(), section, env)
    if provider := providers.find_by_name(name):
        return from_provider(provider, env)
    known = list(dict.fromkeys([*(section.name for section in sections), *PROVIDERS]))
    raise ConfigError(f"unknown backend {name[:100]!r}; {did_you_mean(name, known)}. Add others to {path()}")


def _one_default(path: str, sections: list[ini.Section]) -> None:
    claims = list(filter(claims_default, sections))
    if len(claims) > 1:
        cause = f"[{claims[0].name}] and [{claims[1].name}] both set default; keep one"
        raise files.error_at(path, claims[1].values["default"].line, cause)


def _discover(env: dict[str, str]) -> list[Backend]:
    found = [from_provider(known, env) for known in PROVIDERS.values() if env.get(known.key_env, "").strip()]
    if os.path.exists(providers.github_token_file()):
        found.append(from_provider(providers.COPILOT, env))
    ollama = from_provider(OLLAMA, env)
    if ollama.error or _listens(ollama.url):
        found.append(ollama)
    return [*found, from_provider(PROVIDERS["embedded"], env)]


def _listens(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), _PROBE_SECONDS).close()
    except (OSError, UnicodeError):
        return False
    return True
