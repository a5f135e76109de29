"""What the caller's environment says about reaching a URL: through which proxy, and trusting whom."""

import contextlib
import functools
import ipaddress
import os
import re
import ssl

import httpx

from protocol.errors import ConfigError

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_FULL_SET = 50
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
VARIABLES = (*_PROXIES, *map(str.lower, _PROXIES), *_BUNDLES, "SSL_CERT_DIR")


def proxy_for(url: httpx.URL, env: dict[str, str]) -> httpx.URL | None:
    if is_loopback(url.host) or _exempt(url, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    for name in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if value := env.get(name, "").strip():
            with contextlib.suppress(httpx.InvalidURL, UnicodeError):
                found = httpx.URL(value if "://" in value else f"http://{value}")
                known = found.scheme in ("http", "https", "socks5", "socks5h")
                if known and found.host and (found.port or 0) < 1 << 16:
                    return found
            raise ConfigError(f"${name} must look like http://host:port, https://… or socks5://…; correct it")
    return None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _exempt(url: httpx.URL, no_proxy: str) -> bool:
    port = url.port or (443 if url.scheme == "https" else 80)
    for entry in no_proxy.lower().replace(",", " ").split():
        name = re.sub(r"^\w+://|[\[\]]", "", entry.removesuffix(f":{port}"))
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(name, strict=False):
                return True
        if name == "*" or f".{url.host}".endswith(f".{name.lstrip('*.')}"):
            return True
    return False


def ssl_context(env: dict[str, str]) -> ssl.SSLContext:
    """The authorities that the variables name; with none set, the system's."""
    bundles = {env[name]: name for name in reversed(_BUNDLES) if env.get(name)}
    return _context(tuple(bundles.items()), env.get("SSL_CERT_DIR", ""))


@functools.lru_cache(8)
def _context(bundles: tuple[tuple[str, str], ...], folders: str) -> ssl.SSLContext:
    # Not create_default_context, which reads this process's environment.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path, variable in bundles:
        try:
            context.load_verify_locations(path)
        except (OSError, ValueError) as error:
            cause = "it holds no PEM certificate" if os.path.isfile(path) else "there is no such file"
            cause = "it cannot be read" if isinstance(error, PermissionError) else cause
            raise ConfigError(f"${variable} names {path}, but {cause}; correct it or unset it") from None
    if not bundles and not folders:
        system = ssl.get_default_verify_paths()
        folders = f"{system.openssl_capath}:/etc/ssl/certs"
        # An indexed folder is read as needed. A bundle is loaded whole, which takes 2 MB and 30 ms.
        if not any(map(_is_indexed, folders.split(":"))):
            import certifi

            context.load_verify_locations(certifi.where())
            with contextlib.suppress(OSError):
                context.load_verify_locations(system.openssl_cafile)
    for folder in filter(os.path.isdir, folders.split(":")):
        context.load_verify_locations(capath=folder)
    return context


def _is_indexed(folder: str) -> bool:
    """Whether it names a full set of authorities by their hashes, and not just a few that were added."""
    try:
        return sum(name.endswith(".0") for name in os.listdir(folder)) >= _FULL_SET
    except OSError:
        return False
