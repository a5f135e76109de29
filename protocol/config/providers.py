"""The providers that Ollie knows by name, and how their URLs and APIs are recognised."""

import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from protocol.system import paths

APIS = ("openai", "responses", "anthropic", "gemini", "copilot", "kiro", "ollama", "embedded")
GITHUB = "https://github.com"
ANTHROPIC_TOKEN_ENV = "ANTHROPIC_AUTH_TOKEN"

_API_BY_ENDPOINT = {"/chat/completions": "openai", "/responses": "responses", "/messages": "anthropic"}
_VERSION = r"(?P<major>\d{1,2})(?:[.-](?P<minor>\d{1,2}))?(?:-\d{8})?"
_LOOPBACK_FOR_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Provider(NamedTuple):
    """A hosted service or a kind of local server, with the defaults for a backend that uses it."""

    name: str
    api: str
    url: str = ""
    key_env: str = ""
    """The variable that usually holds its key. A service with a sign-in has none, and nor has a local server."""
    other_key_envs: tuple[str, ...] = ()
    """The other variables from which its own clients take a key. One is used if it is set and `key_env` is not."""
    url_env: str = ""
    """The variable with which the provider's own clients are pointed at another URL."""
    models: tuple[str, ...] = ()
    """With no model configured, the newest of the first of these that the server offers is used.

    `*` matches anything, and `{version}` a number such as 5, 4.6 or 4-5-20250929.
    """
    warning: str = ""
    """What the user must be told before the first request."""

    @property
    def key_envs(self) -> tuple[str, ...]:
        """All the variables that may hold its key, in order of preference."""
        return (self.key_env, *self.other_key_envs) if self.key_env else self.other_key_envs


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            name="openai",
            api="responses",
            url="https://api.openai.com/v1",
            key_env="OPENAI_API_KEY",
            url_env="OPENAI_BASE_URL",
            models=("gpt-{version}-sol", "gpt-{version}"),
        ),
        Provider(
            name="anthropic",
            api="anthropic",
            url="https://api.anthropic.com/v1",
            key_env="ANTHROPIC_API_KEY",
            other_key_envs=(ANTHROPIC_TOKEN_ENV,),
            url_env="ANTHROPIC_BASE_URL",
            models=("claude-sonnet-{version}", "claude-sonnet-*", "claude-*"),
        ),
        Provider(
            name="gemini",
            api="gemini",
            url="https://generativelanguage.googleapis.com/v1beta",
            key_env="GEMINI_API_KEY",
            other_key_envs=("GOOGLE_API_KEY",),
            url_env="GOOGLE_GEMINI_BASE_URL",
            models=("gemini-{version}-flash", "gemini-flash-latest", "gemini-*-flash"),
        ),
        Provider(
            name="openrouter",
            api="openai",
            url="https://openrouter.ai/api/v1",
            key_env="OPENROUTER_API_KEY",
            models=("anthropic/claude-sonnet-{version}", "openrouter/auto"),
        ),
        Provider(
            name="deepseek",
            api="openai",
            url="https://api.deepseek.com",
            key_env="DEEPSEEK_API_KEY",
            models=("deepseek-v{version}-pro", "deepseek-chat"),
        ),
        Provider(
            name="groq",
            api="openai",
            url="https://api.groq.com/openai/v1",
            key_env="GROQ_API_KEY",
            models=("openai/gpt-oss-120b", "llama-{version}-70b-versatile"),
        ),
        Provider(
            name="mistral",
            api="openai",
            url="https://api.mistral.ai/v1",
            key_env="MISTRAL_API_KEY",
            models=("devstral-medium-latest", "mistral-medium-latest", "mistral-large-latest"),
        ),
        Provider(
            name="copilot",
            api="copilot",
            url="https://api.githubcopilot.com",
            other_key_envs=("COPILOT_GITHUB_TOKEN",),
            models=("claude-sonnet-{version}", "claude-sonnet-*", "gpt-{version}-sol", "gpt-{version}", "gpt-*"),
        ),
        Provider(
            name="kiro",
            api="kiro",
            url="https://runtime.us-east-1.kiro.dev",
            models=("auto",),
            warning="Kiro's terms exclude outside clients such as Ollie, so your account could be suspended.",
        ),
        Provider(name="vllm", api="openai", url="http://localhost:8000/v1"),
        Provider(name="llama.cpp", api="openai", url="http://localhost:8080/v1"),
        Provider(name="lmstudio", api="openai", url="http://localhost:1234/v1"),
        Provider(name="ollama", api="ollama", url="http://localhost:11434", url_env="OLLAMA_HOST"),
        Provider(name="embedded", api="embedded"),
    )
}
OPENAI = PROVIDERS["openai"]
GEMINI = PROVIDERS["gemini"]
OLLAMA = PROVIDERS["ollama"]
COPILOT = PROVIDERS["copilot"]
KIRO = PROVIDERS["kiro"]


def find_by_name(name: str) -> Provider | None:
    """Return the provider of this name, however it is spelled: llama.cpp, llamacpp, LM-Studio."""
    normalized = _normalize_name(name)
    for provider in PROVIDERS.values():
        if _normalize_name(provider.name) == normalized:
            return provider
    return None


def find_by_url(url: str) -> Provider | None:
    """Return the provider that a URL belongs to. A hosted service is known by its host, and Ollama by its port."""
    parts = urlsplit(url)
    for provider in PROVIDERS.values():
        if provider.key_env and urlsplit(provider.url).hostname == parts.hostname:
            return provider
    return OLLAMA if parts.port == urlsplit(OLLAMA.url).port else None


def resolve_api(provider: Provider | None, api: str, url: str) -> tuple[str, str]:
    """Return the API to speak at a URL, which is `api` if that is set, and the base path that goes with it."""
    base = urlsplit(url).path.rstrip("/")
    # People paste the URL of an endpoint as often as that of its base.
    for endpoint, endpoint_api in _API_BY_ENDPOINT.items():
        if base.endswith(endpoint):
            base = base.removesuffix(endpoint)
            api = api or endpoint_api
    api = api or _default_api(provider, url, base)

    if api == "ollama":
        return api, re.sub(r"/(?:v1|api|api/chat)$", "", base)
    if provider and not base:
        base = "/v1" if provider is OLLAMA else urlsplit(provider.url).path
    if api == "anthropic":  # Its SDKs take the base without the version.
        base = f"{base.removesuffix('/v1')}/v1"
    elif api == "openai" and provider is GEMINI and base.endswith("/v1beta"):
        base += "/openai"
    return api, base


def default_url(provider: Provider, env: dict[str, str]) -> str:
    """Return a provider's URL, or the one that its `url_env` variable gives instead."""
    override = env.get(provider.url_env, "").strip().strip("\"'")
    if not override:
        return provider.url
    return _ollama_host_to_url(override) if provider is OLLAMA else override


def copilot_url(login_url: str) -> str:
    """Return Copilot's URL for the accounts of a GitHub site. An enterprise's own site has its own."""
    return COPILOT.url if login_url in ("", GITHUB) else f"https://copilot-api.{urlsplit(login_url).netloc}"


def rank_model(provider: Provider | None, model: str) -> tuple[int, int, int]:
    """Return a key that sorts a provider's usual models first, and the newest first among those of one name."""
    patterns = provider.models if provider else ()
    for index, pattern in enumerate(patterns):
        expression = re.escape(pattern).replace(r"\*", ".*").replace(re.escape("{version}"), _VERSION)
        if match := re.fullmatch(expression, model):
            version = match.groupdict()
            return index, -int(version.get("major") or 0), -int(version.get("minor") or 0)
    return len(patterns), 0, 0


def is_usual_model(provider: Provider, model: str) -> bool:
    """Return whether a model is one of the provider's `models`."""
    return rank_model(provider, model)[0] < len(provider.models)


def warning_for(api: str) -> str:
    """Return what the user must be told before using an API, if anything."""
    return PROVIDERS[api].warning if api in PROVIDERS else ""


def github_token_file(login_url: str = "") -> str:
    """Return where the sign-in for a GitHub site is stored, which tools cannot read.

    Each site has a file of its own, so that no token is sent to another site.
    """
    return paths.data("logins", quote(login_url or GITHUB, safe=""))


def _default_api(provider: Provider | None, url: str, base: str) -> str:
    """Return the provider's own API, unless the URL is that of a server or a path that speaks Chat Completions."""
    if not provider:
        return "openai"
    if provider is OPENAI and find_by_url(url) is not OPENAI:  # Few servers that copy OpenAI have Responses.
        return "openai"
    if (provider is OLLAMA and base.endswith("/v1")) or (provider is GEMINI and "/openai" in base):
        return "openai"
    return provider.api


def _ollama_host_to_url(value: str) -> str:
    """Turn OLLAMA_HOST into a URL. Ollama's server reads it too, so it may be a bare host, a port or a wildcard."""
    scheme, _, rest = value.rpartition("://")
    address, slash, path = rest.partition("/")
    if address.count(":") > 1 and "[" not in address:
        address = f"[{address}]"

    if address.endswith("]") or ":" not in address:
        host = address
        port = "" if scheme else str(urlsplit(OLLAMA.url).port)
    else:
        host, _, port = address.rpartition(":")
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    netloc = f"{host}:{port}" if port else host
    return f"{scheme or 'http'}://{netloc}{slash}{path}"


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
