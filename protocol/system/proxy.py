"""The proxy and the certificate authorities for a URL, as a caller's environment sets them.

Every function takes that environment as an argument: the service's own is not the caller's.
"""

import contextlib
import functools
import ipaddress
import os
import re
import ssl

import httpx

from protocol.errors import ConfigError

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
VARIABLES = (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *_BUNDLE_VARIABLES, "SSL_CERT_DIR")
"""Every variable that this module reads."""

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_MIN_SYSTEM_AUTHORITIES = 50
"""A folder with fewer certificates than this holds only additions, and not the system's whole set."""


def proxy_for(url: httpx.URL, env: dict[str, str]) -> httpx.URL | None:
    """Return the proxy through which to reach a URL, or None for a direct connection."""
    no_proxy = env.get("no_proxy") or env.get("NO_PROXY", "")
    if is_loopback(url.host) or _is_exempt(url, no_proxy):
        return None
    for name in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if value := env.get(name, "").strip():
            return _parse_proxy(name, value)
    return None


def is_loopback(host: str) -> bool:
    """Return whether a host name or address means this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def ssl_context(env: dict[str, str]) -> ssl.SSLContext:
    """Return a TLS context that trusts the authorities that the variables name, or the system's if none is set."""
    bundles = {env[name]: name for name in reversed(_BUNDLE_VARIABLES) if env.get(name)}
    return _build_context(tuple(bundles.items()), env.get("SSL_CERT_DIR", ""))


def _parse_proxy(variable: str, value: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(value if "://" in value else f"http://{value}")
        if url.scheme in _PROXY_SCHEMES and url.host and (url.port or 0) < 1 << 16:
            return url
    raise ConfigError(f"${variable} must look like http://host:port, https://… or socks5://…; correct it")


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    """Return whether NO_PROXY covers a URL, by its network, its domain or `*`."""
    port = url.port or (443 if url.scheme == "https" else 80)
    for entry in no_proxy.lower().replace(",", " ").split():
        name = re.sub(r"^\w+://|[\[\]]", "", entry.removesuffix(f":{port}"))
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(name, strict=False):
                return True
        if name == "*" or f".{url.host}".endswith(f".{name.lstrip('*.')}"):
            return True
    return False


@functools.lru_cache(8)
def _build_context(bundles: tuple[tuple[str, str], ...], folders: str) -> ssl.SSLContext:
    """Build a context from bundles, each a path with the variable that named it, and colon-separated folders."""
    # Not create_default_context, which reads this process's environment.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path, variable in bundles:
        _load_bundle(context, path, variable)
    if not bundles and not folders:
        system = ssl.get_default_verify_paths()
        folders = f"{system.openssl_capath}:/etc/ssl/certs"
        # Prefer a hashed folder, which is read as needed. A bundle is loaded whole, which takes 2 MB and 30 ms.
        if not any(map(_holds_system_authorities, folders.split(":"))):
            import certifi

            context.load_verify_locations(certifi.where())
            with contextlib.suppress(OSError):
                context.load_verify_locations(system.openssl_cafile)
    for folder in folders.split(":"):
        if os.path.isdir(folder):
            context.load_verify_locations(capath=folder)
    return context


def _load_bundle(context: ssl.SSLContext, path: str, variable: str) -> None:
    try:
        context.load_verify_locations(path)
    except (OSError, ValueError) as error:
        if isinstance(error, PermissionError):
            cause = "it cannot be read"
        elif os.path.isfile(path):
            cause = "it holds no PEM certificate"
        else:
            cause = "there is no such file"
        raise ConfigError(f"${variable} names {path}, but {cause}; correct it or unset it") from None


def _holds_system_authorities(folder: str) -> bool:
    """Return whether a folder has a full set of certificates under their hashed names, which end in `.0`."""
    try:
        return sum(name.endswith(".0") for name in os.listdir(folder)) >= _MIN_SYSTEM_AUTHORITIES
    except OSError:
        return False
