"""`backends.conf`: the servers that run models, and which to use when there is no such file."""

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator, Sequence
from typing import Annotated
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace

from protocol.config import files, headers, ini, providers
from protocol.config.headers import VARIABLE, Header
from protocol.config.providers import APIS, COPILOT, OLLAMA, PROVIDERS, Provider
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths

_KEY_SOURCES = ("key", "key_env", "key_cmd")
_HEADER_KEYS = ("header.NAME", "header_env.NAME")
_SECRET_VARIABLE_LINE = re.compile(rf"(?im)^[^\S\n]*(?:key[_-]env|headers?[_-]env[^=:\n]*+)[^\w\n]+({VARIABLE})")
_PRICE_KEYS = ("price_input", "price_output", "price_cached", "price_cache_write")
_Price = Annotated[float, msgspec.Meta(ge=0, le=10**6)]
_COMMAND_VARIABLE = re.compile(rf"\$\{{?({VARIABLE})|\b([A-Z][A-Z0-9_]+)\b")
"""A variable in a shell command: after a dollar, or a word in capitals, as in `printenv WORK_KEY`."""
_PROBE_SECONDS = 0.25
_STARTER_PREAMBLE = """\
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


class BackendSection(msgspec.Struct, frozen=True):
    """The settings of one section, as the file writes them. docs/backends.md describes each."""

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
    """The known provider that the server behaves like."""
    login_url: str = ""
    """Where Copilot or Kiro signs in, if not at the usual place."""
    client_id: str = ""
    """The user's own GitHub application, through which `ollie login` signs in to Copilot."""
    fallback: str = ""
    """The names of the backends that take over in an outage, separated by commas."""
    price_input: _Price | None = None
    """In dollars a million tokens, like the other prices."""
    price_output: _Price | None = None
    price_cached: _Price | None = None
    price_cache_write: _Price | None = None


class Backend(BackendSection, frozen=True):
    """A server that runs models: a section, with its provider's defaults filled in."""

    name: str = ""
    login: str = ""
    """`user:password`, which is taken out of the URL so that the URL can be shown."""
    error: str = ""
    """Why this backend cannot be used, if it cannot."""
    url_env: str = ""
    """The variable that can change its URL, if the file gives none."""
    headers: tuple[Header, ...] = ()
    unset_key_envs: tuple[str, ...] = ()
    """The provider's usual variables that would have given its key, had they been set."""

    @property
    def fallbacks(self) -> list[str]:
        """The names in `fallback`, in order."""
        return [name.strip() for name in self.fallback.split(",") if name.strip()]

    @property
    def variables(self) -> set[str]:
        """The names of the environment variables on which its address, its key and its headers depend."""
        in_command = {after_dollar or word for after_dollar, word in _COMMAND_VARIABLE.findall(self.key_cmd)}
        in_headers = {header.variable for header in self.headers}
        return {self.url_env, self.key_env, *self.unset_key_envs, *in_command, *in_headers} - {""}

    def __repr__(self) -> str:
        """Leave out the key, the password and the headers, so that no log or traceback shows them."""
        return f"Backend(name={self.name!r}, api={self.api!r}, url={self.url!r}, model={self.model!r})"


def path() -> str:
    """Return the path of `backends.conf`."""
    return paths.config("backends.conf")


def is_configured() -> bool:
    """Return whether the file has any section. A broken file counts, since no backend may be chosen in its place."""
    try:
        return bool(_load_sections())
    except ConfigError:
        return True


def available(env: dict[str, str]) -> list[Backend]:
    """Return every backend, with the default first. One whose section is wrong is listed too, with its `error`."""
    sections = _load_sections()
    backends = [read(path(), section, env, sections) for section in sections] or list(_discover(env))
    first, *rest = sorted(backends, key=lambda backend: not backend.default)
    return [replace(first, default=True), *(replace(backend, default=False) for backend in rest)]


def choose(name: str, env: dict[str, str]) -> Backend:
    """Return the backend of this name, or the default one if the name is empty.

    With an empty name and no file, this may block while it looks for Ollama.
    """
    sections = _load_sections()
    if name:
        backend = _find_backend(name, sections, env)
    else:
        _check_one_default(path(), sections)
        backend = available(env)[0]
    if backend.error:
        raise ConfigError(backend.error)
    return backend


def detect_default(env: dict[str, str]) -> str:
    """Return the name of the default backend when there is no file. This may block while it looks for Ollama."""
    return next(_discover(env)).name


def key_variables() -> set[str]:
    """Return the names of the variables that may hold a key, or the value of a header.

    The file is searched, not parsed, so that they stay secret even while it is broken.
    """
    names = {name for provider in PROVIDERS.values() for name in provider.key_envs}
    with contextlib.suppress(ConfigError):
        text = files.decode_config(files.read_bytes(path()))
        names.update(_SECRET_VARIABLE_LINE.findall(text))
    return names


def starter_file(env: dict[str, str]) -> str:
    """Return the text of a commented `backends.conf`, with the backends that are found without one."""
    lines = [_STARTER_PREAMBLE.format(known=", ".join(PROVIDERS))]
    for backend in _discover(env):
        if backend.error:
            continue
        provider = PROVIDERS[backend.name]
        lines.append(f"[{backend.name}]")
        if backend.url != provider.url and not backend.login:
            lines.append(f"url = {backend.url}")
        if backend.key_env:
            lines.append(f"key_env = {backend.key_env}")
        example_model = next((name for name in provider.models if not re.search("[*{]", name)), "NAME")
        lines.append(f"# model = {example_model}\n")
    return "\n".join(lines)


def with_setting(path: str, text: str, section_name: str, key: str, value: str) -> str:
    """Return a file's text with one setting changed, added or (by an empty value) removed, and all else kept.

    A change that would leave the section invalid is a ConfigError.
    """
    prefix, dot, header_name = key.strip().partition(".")
    key = prefix.lower() + dot + header_name
    value = value.strip()
    _check_writable(section_name, key, value)

    old_sections = _parse_raw_text(path, text)
    old_section = _find_section(section_name, old_sections)
    if not old_section and not providers.find_by_name(section_name):
        names = [section.name for section in old_sections]
        raise ConfigError(f"{path} has no [{section_name}]; {did_you_mean(section_name, names)}")
    new_text = ini.with_value(text, old_section or section_name, key, value)

    new_sections = _parse_raw_text(path, new_text)
    if new_section := _find_section(section_name, new_sections):
        _check_fallbacks(path, new_section, _build_backend(path, new_section, {}), new_sections)
    if key == "default":
        _check_one_default(path, new_sections)
    return new_text


def read(path: str, section: ini.Section, env: dict[str, str], sections: Sequence[ini.Section] = ()) -> Backend:
    """Return a section's backend. If the section is wrong, the backend has only its name and an `error`.

    `sections` are all those of the file, which its `fallback` may name.
    """
    try:
        backend = _build_backend(path, section, env)
        _check_fallbacks(path, section, backend, sections)
        _check_prices(path, section, backend)
        return backend
    except ConfigError as error:
        # It stays the default, so that a typing error sends no prompt to another provider.
        return Backend(name=section.name, default=_claims_default(section), error=str(error))


def _check_writable(section_name: str, key: str, value: str) -> None:
    """Raise ConfigError unless a setting is known, is no secret, and makes one line."""
    known_keys = [*BackendSection.__struct_fields__, *_HEADER_KEYS]
    if "=" in key or not (key in known_keys or headers.is_setting(key)):
        raise ConfigError(f"unknown setting {key[:40]!r}; {did_you_mean(key, known_keys)}")
    if not (section_name + key + value).replace("\t", " ").isprintable():
        raise ConfigError(f"{key[:40]!r} must be one line of plain text")
    if value and (key == "key" or (key == "url" and re.match(r"[^/]*//[^/]*@", value))):
        raise ConfigError("Ollie writes no secret to a file; set key_env to a variable or key_cmd to a command")
    if value and headers.holds_secret(key):
        raise ConfigError(f"Ollie writes no secret to a file; set header_env.{key.partition('.')[2]} to a variable")


def _load_sections() -> list[ini.Section]:
    return files.load(path(), ini.parse) if os.path.lexists(path()) else []


def _parse_raw_text(path: str, text: str) -> list[ini.Section]:
    """Parse text that still has the file's own line endings, and surrogates for its invalid bytes."""
    return ini.parse(path, files.decode_config(text.encode(errors="replace")))


def _find_section(name: str, sections: Sequence[ini.Section]) -> ini.Section | None:
    """Return the section of this name, or else one that spells the same provider's name another way."""
    for section in sections:
        if section.name.lower() == name.lower():
            return section
    provider = providers.find_by_name(name)
    for section in sections:
        if provider and providers.find_by_name(section.name) is provider:
            return section
    return None


def _find_backend(name: str, sections: list[ini.Section], env: dict[str, str]) -> Backend:
    if section := _find_section(name, sections):
        return read(path(), section, env, sections)
    if provider := providers.find_by_name(name):
        return _from_provider(provider, env)
    known = list(dict.fromkeys([*(section.name for section in sections), *PROVIDERS]))
    raise ConfigError(f"unknown backend {name[:100]!r}; {did_you_mean(name, known)}. Add others to {path()}")


def _claims_default(section: ini.Section) -> bool:
    value = section.values.get("default")
    return value is not None and value.text.lower() not in ("", "false", "no", "off", "0")


def _check_one_default(path: str, sections: list[ini.Section]) -> None:
    defaults = [section for section in sections if _claims_default(section)]
    if len(defaults) > 1:
        first, second = defaults[:2]
        cause = f"[{first.name}] and [{second.name}] both set default; keep one"
        raise files.error_at(path, second.values["default"].line, cause)


def _check_fallbacks(path: str, section: ini.Section, backend: Backend, sections: Sequence[ini.Section]) -> None:
    """Raise ConfigError unless each fallback is another section. An outage is too late to find a typing error."""
    for name in backend.fallbacks:
        found = _find_section(name, sections)
        if found is section:
            raise _error_at_key(path, section, "fallback", f"[{section.name}] cannot be its own fallback; name another")
        if not found:
            others = [other.name for other in sections if other is not section]
            cause = f"fallback: there is no section [{name[:100]}]; {did_you_mean(name, others)}"
            raise _error_at_key(path, section, "fallback", cause)


def _check_prices(path: str, section: ini.Section, backend: Backend) -> None:
    """Raise ConfigError if only some prices are set. `with_setting` allows that, since it sets one at a time."""
    given = [key for key in _PRICE_KEYS if getattr(backend, key) is not None]
    missing = [key for key in ("price_input", "price_output") if key not in given]
    if given and missing:
        raise _error_at_key(path, section, given[0], f"{given[0]} is set; set {' and '.join(missing)} too")


def _error_at_key(path: str, section: ini.Section, key: str, cause: str) -> ConfigError:
    """Return an error about a setting's line, or about the section's own if it lacks that setting."""
    return files.error_at(path, section.values.get(key, section).line, cause)


def _parse_settings(path: str, section: ini.Section) -> BackendSection:
    """Return a section's settings, checked for the mistakes that people make."""
    error = functools.partial(_error_at_key, path, section)
    values = {key: value for key, value in section.values.items() if not headers.is_setting(key)}
    for key in _PRICE_KEYS:
        if key in values and values[key].text:
            values[key] = _normalize_price(path, key, values[key])
    settings = ini.convert(path, section._replace(values=values), BackendSection, _HEADER_KEYS)
    for key, (text, _) in section.values.items():
        if key != "key_cmd" and re.search(r"(?:^|\s)[#;]", text):
            raise error(key, f"{key}: a comment needs a line of its own")
        if not text.replace("\t", " ").isprintable() or "\ufffd" in text:
            raise error(key, f"{key} holds an invisible character, or one that is not UTF-8; type it again")

    key_sources = [key for key in _KEY_SOURCES if getattr(settings, key)]
    if len(key_sources) > 1:
        raise error(key_sources[1], f"{key_sources[0]} and {key_sources[1]} are both set; keep one")
    if settings.key_env and not re.fullmatch(VARIABLE, settings.key_env):
        raise error("key_env", "key_env takes the bare name of a variable, such as WORK_API_KEY")
    if variable := re.fullmatch(rf"\$\{{?({VARIABLE})\}}?", settings.key):
        raise error("key", f"variables are not expanded; write `key_env = {variable[1]}`")
    if settings.api and settings.api.lower() not in APIS:
        raise error("api", f"unknown api {settings.api[:40]!r}; {did_you_mean(settings.api, list(APIS))}")
    if settings.login_url and not re.fullmatch(r"https?://[A-Za-z0-9.-]+(:\d{1,5})?/?", settings.login_url):
        raise error("login_url", "login_url must look like https://example.ghe.com")
    if settings.client_id and not re.fullmatch(r"[!-~]+", settings.client_id):
        raise error("client_id", "client_id must be one word, as the application's page at GitHub shows it")
    if settings.provider and not providers.find_by_name(settings.provider):
        raise error("provider", f"unknown provider; {did_you_mean(settings.provider, list(PROVIDERS))}")
    return replace(settings, api=settings.api.lower(), login_url=settings.login_url.rstrip("/"))


def _normalize_price(path: str, key: str, value: ini.IniValue) -> ini.IniValue:
    """Return a price such as `$.50` as a plain number. A comma is refused, since it may mean thousands or decimals."""
    number = re.fullmatch(r"\$? ?([0-9]{1,9}\.?[0-9]*|\.[0-9]+)", value.text)
    if not number:
        raise files.error_at(path, value.line, f"{key} takes only a number of dollars a million tokens, such as 2.50")
    return value._replace(text=str(float(number[1])))


def _build_backend(path: str, section: ini.Section, env: dict[str, str]) -> Backend:
    settings = _parse_settings(path, section)
    backend = Backend(**msgspec.structs.asdict(settings), name=section.name, headers=headers.parse(path, section))

    provider = providers.find_by_name(settings.provider or section.name)
    api = settings.api or (provider.api if provider else "")
    if api == "embedded":
        return replace(backend, api="embedded", provider="embedded", url="")
    if not provider and settings.api != "openai":  # Many providers speak that API, but the others name their own.
        provider = providers.find_by_name(settings.api)

    if not settings.url and not (provider and provider.url):
        remedy = f"add one, or name the section after a provider; {did_you_mean(section.name, list(PROVIDERS))}"
        raise _error_at_key(path, section, "url", f"[{section.name}] has no url; {remedy}")
    try:
        return _resolve_url(backend, provider, env)
    except ValueError:
        source = "url" if settings.url or not provider else f"${provider.url_env}"
        cause = f"{source} must look like http://127.0.0.1:8080/v1 or https://host/v1"
        raise _error_at_key(path, section, "url", cause) from None


def _resolve_url(backend: Backend, provider: Provider | None, env: dict[str, str]) -> Backend:
    """Fill in a backend's URL, and the API, provider and key that follow from it. A bad URL is a ValueError."""
    url = backend.url or (providers.default_url(provider, env) if provider else "")
    if provider is COPILOT and not backend.url:
        url = providers.copilot_url(backend.login_url)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError(url)

    url_env = provider.url_env if provider and not backend.url else ""
    provider_at_url = providers.find_by_url(url)
    if provider_at_url and not backend.provider:
        provider = provider_at_url
    api, base_path = providers.resolve_api(provider, backend.api, url)
    login, _, address = parts.netloc.rpartition("@")

    # A provider's usual key goes to its own host, and never to another one that the file names.
    key_provider = provider_at_url if backend.url else provider
    if api == "copilot":  # It has many hosts, and only Copilot speaks its API.
        key_provider = None if backend.client_id else COPILOT
    if key_provider and not (backend.key_env or backend.key or backend.key_cmd or login):
        backend = _with_usual_key(backend, key_provider, env)
    return replace(
        backend,
        api=api,
        url=parts._replace(netloc=address, path=base_path, fragment="").geturl(),
        login=unquote(login),
        url_env=url_env,
        provider=provider.name if provider else "",
    )


def _with_usual_key(backend: Backend, provider: Provider, env: dict[str, str]) -> Backend:
    """Give a backend the first of its provider's key variables that is set, or else the main one."""
    for index, name in enumerate(provider.key_envs):
        if env.get(name, "").strip():
            return replace(backend, key_env=name, unset_key_envs=provider.key_envs[:index])
    return replace(backend, key_env=provider.key_env, unset_key_envs=provider.key_envs)


def _from_provider(provider: Provider, env: dict[str, str]) -> Backend:
    """Return the backend that a known provider's name stands for when it has no section."""
    backend = Backend(name=provider.name, provider=provider.name)
    if not provider.url:
        return replace(backend, api=provider.api)
    try:
        return _resolve_url(backend, provider, env)
    except ValueError:
        return replace(backend, error=f"${provider.url_env} is not an address; correct it or unset it")


def _discover(env: dict[str, str]) -> Iterator[Backend]:
    """Yield the backends that work with no file: those with a key or a sign-in, a running Ollama, the embedded one."""
    found = [provider for provider in PROVIDERS.values() if env.get(provider.key_env, "").strip()]
    if os.path.exists(providers.github_token_file()):
        found.append(COPILOT)
    # These come later, since a variable such as GOOGLE_API_KEY may have been set for something else.
    for provider in PROVIDERS.values():
        if any(env.get(name, "").strip() for name in provider.other_key_envs):
            found.append(provider)
    for provider in dict.fromkeys(found):
        yield _from_provider(provider, env)
    ollama = _from_provider(OLLAMA, env)
    if ollama.error or _accepts_connections(ollama.url):
        yield ollama
    yield _from_provider(PROVIDERS["embedded"], env)


def _accepts_connections(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), _PROBE_SECONDS).close()
    except (OSError, UnicodeError):
        return False
    return True
