"""Ties a prompt to the backend, addresses and keys that its caller gave, without storing a key.

A binding covers only what comes from the caller's environment. What backends.conf itself says is the owner's own word,
so a key that is rotated there, a new token from `key_cmd` and a renewed sign-in all apply at once.
"""

import contextlib
import hmac
from collections.abc import Iterable

from actors import discovery
from protocol.config import backends
from protocol.config.providers import PROVIDERS
from protocol.errors import ConfigError
from protocol.messages.agent import Binding

URL_VARIABLES = {provider.url_env for provider in PROVIDERS.values()} - {""}
OTHER_KEY_VARIABLES = {name for provider in PROVIDERS.values() for name in provider.other_key_envs}
"""No Ollie that stored no binding took a key from these unasked."""
_PROVIDER_VARIABLES = URL_VARIABLES | {name for provider in PROVIDERS.values() for name in provider.key_envs}
"""A binding that does not list one of these says that it was not set."""


async def create(environment: dict[str, str], salt: str) -> Binding:
    """Return the binding of an environment."""
    default = await discovery.detect_default(environment)
    names = {name for name in _PROVIDER_VARIABLES if environment.get(name)}
    names |= backends.key_variables() - _PROVIDER_VARIABLES
    if not default:
        with contextlib.suppress(ConfigError):  # The turn reports a broken file.
            for backend in backends.available(environment):
                names |= backend.variables - _PROVIDER_VARIABLES
            default = backends.choose("", environment).name

    urls = {name: environment[name] for name in sorted(names & URL_VARIABLES) if _is_plain_url(environment[name])}
    secrets = {name: fingerprint(salt, environment.get(name, "")) for name in sorted(names - urls.keys())}
    return Binding(backend=default, urls=urls, salt=salt, secrets=secrets)


def restore(
    binding: Binding, environment: dict[str, str], spare_values: Iterable[str]
) -> tuple[dict[str, str], list[str]]:
    """Return an environment with a binding's variables in place of its own, and the names of those that are lost.

    A secret is recognised by its fingerprint, in the environment or among `spare_values`.
    """
    bound_names = _PROVIDER_VARIABLES | binding.secrets.keys()
    restored = {name: value for name, value in environment.items() if name not in bound_names} | binding.urls
    lost = []
    for name, expected in binding.secrets.items():
        if not expected:
            continue
        candidates = (environment.get(name, ""), *spare_values)
        if value := next((each for each in candidates if fingerprint(binding.salt, each) == expected), ""):
            restored[name] = value
        else:
            lost.append(name)
    return restored, lost


def fingerprint(salt: str, value: str) -> str:
    """Return a hash by which a value can be recognised but not found, or "" for an empty value."""
    value = value.strip()
    return hmac.digest(salt.encode(), value.encode(errors="replace"), "sha256")[:12].hex() if value else ""


def _is_plain_url(url: str) -> bool:
    """Return whether a URL has neither a login nor a query, either of which may hold a secret."""
    return "@" not in url and "?" not in url
