"""The providers that Ollie knows by name."""

import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from protocol.system import paths

APIS = ("openai", "responses", "anthropic", "gemini", "copilot", "kiro", "ollama", "embedded")
GITHUB = "https://github.com"


class Provider(NamedTuple):
    name: str
    api: str
    url: str = ""
    key_env: str = ""
    """The usual variable of a hosted service. One with a sign-in, or a server of the user's own, has none."""
    url_env: str = ""
    """The variable with which the provider's own clients are pointed elsewhere."""
    models: tuple[str, ...] = ()
    """With no model configured, the first of these that is on offer is used. `*` stands for anything."""


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "openai",
            "responses",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            ("gpt-6.2-sol", "gpt-5.6-sol", "gpt-5.5", "gpt-5.4", "gpt-5.2", "gpt-5", "gpt-4.1"),
        ),
        Provider(
            "anthropic",
            "anthropic",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            ("claude-sonnet-5-6", "claude-sonnet-*", "claude-*"),
        ),
        Provider(
            "gemini",
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta",
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
            ("gemini-3.8-flash", "gemini-flash-latest", "gemini-*-flash"),
        ),
        Provider(
            "openrouter",
            "openai",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            models=("anthropic/claude-sonnet-4.6", "anthropic/claude-sonnet-4.5", "openrouter/auto"),
        ),
        Provider(
            "deepseek",
            "openai",
            "https://api.deepseek.com",
            "DEEPSEEK_API_KEY",
            models=("deepseek-v4-pro", "deepseek-chat"),
        ),
        Provider(
            "groq",
            "openai",
            "https://api.groq.com/openai/v1",
            "GROQ_API_KEY",
            models=("openai/gpt-oss-120b", "llama-3.3-70b-versatile"),
        ),
        Provider(
            "mistral",
            "openai",
            "https://api.mistral.ai/v1",
            "MISTRAL_API_KEY",
            models=("devstral-medium-latest", "mistral-medium-latest", "mistral-large-latest"),
        ),
        Provider("copilot", "copilot", "https://api.githubcopilot.com", models=("claude-sonnet-*", "gpt-*")),
        Provider("kiro", "kiro", "https://q.us-east-1.amazonaws.com", models=("auto",)),
        Provider("vllm", "openai", "http://localhost:8000/v1"),
        Provider("llama.cpp", "openai", "http://localhost:8080/v1"),
        Provider("lmstudio", "openai", "http://localhost:1234/v1"),
        Provider("ollama", "ollama", "http://localhost:11434", url_env="OLLAMA_HOST"),
        Provider("embedded", "embedded"),
    )
}
OPENAI, GEMINI, OLLAMA = PROVIDERS["openai"], PROVIDERS["gemini"], PROVIDERS["ollama"]
COPILOT, KIRO = PROVIDERS["copilot"], PROVIDERS["kiro"]
_ENDPOINTS = {"/chat/completions": "openai", "/responses": "responses", "/messages": "anthropic"}


def find_by_name(name: str) -> Provider | None:
    """However it is spelled: llama.cpp, llamacpp, LM-Studio."""
    wanted = _letters(name)
    return next((known for known in PROVIDERS.values() if _letters(known.name) == wanted), None)


def find_by_url(url: str) -> Provider | None:
    """The provider that a URL gives away: a hosted service by its host, and Ollama by its port."""
    parts = urlsplit(url)
    for known in PROVIDERS.values():
        if known.key_env and urlsplit(known.url).hostname == parts.hostname:
            return known
    return OLLAMA if parts.port == urlsplit(OLLAMA.url).port else None


def resolve_api(provider: Provider | None, api: str, url: str) -> tuple[str, str]:
    """The API to speak, if none is named, and the base path that goes with it."""
    base = urlsplit(url).path.rstrip("/")
    # People paste the address of the endpoint as often as that of its base.
    for endpoint, its_api in _ENDPOINTS.items():
        if base.endswith(endpoint):
            base, api = base.removesuffix(endpoint), api or its_api
    if not api:
        copy = provider is OPENAI and find_by_url(url) is not OPENAI  # Few of those have Responses.
        compatible = (provider is OLLAMA and base.endswith("/v1")) or (provider is GEMINI and "/openai" in base)
        api = provider.api if provider and not (copy or compatible) else "openai"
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
    given = env.get(provider.url_env, "").strip().strip("\"'")
    if not given or provider is not OLLAMA:
        return given or provider.url
    # Ollama's server reads OLLAMA_HOST too, so it may be a bare host, a bare port or a wildcard.
    scheme, _, rest = given.rpartition("://")
    address, slash, path = rest.partition("/")
    if address.count(":") > 1 and "[" not in address:
        address = f"[{address}]"
    if address.endswith("]") or ":" not in address:
        host, port = address, "" if scheme else str(urlsplit(OLLAMA.url).port)
    else:
        host, _, port = address.rpartition(":")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    return f"{scheme or 'http'}://{host}{port and ':'}{port}{slash}{path}"


def github_token_file(login_url: str = "") -> str:
    """One for each site, so that no token goes to another than its own. Stored data is closed to tools."""
    return paths.data("logins", quote(login_url or GITHUB, ""))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
