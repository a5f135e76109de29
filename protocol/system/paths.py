"""Where Ollie keeps things. Clients import this at start, so it needs nothing but `os`."""

import os

from protocol.errors import ConfigError, OllieError

XDG_DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_SOCKET_PATH_BYTES = 107
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_relocated: dict[str, str] = {}
_also_closed: list[str] = []


def home() -> str:
    return os.path.expanduser("~")


def xdg(variable: str) -> str:
    value = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative path.
    return os.path.normpath(value if value.startswith("/") else os.path.join(home(), XDG_DEFAULTS[variable]))


def _ours(variable: str) -> str:
    return _relocated.get(variable) or os.path.join(xdg(variable), "ollie")


def config(*parts: str) -> str:
    return os.path.join(_ours("XDG_CONFIG_HOME"), *parts)


def data(*parts: str) -> str:
    return os.path.join(_ours("XDG_DATA_HOME"), *parts)


def state(*parts: str) -> str:
    return os.path.join(_ours("XDG_STATE_HOME"), *parts)


def cache(*parts: str) -> str:
    return os.path.join(_ours("XDG_CACHE_HOME"), *parts)


def runtime(*parts: str) -> str:
    if _relocated:
        return os.path.join(_ours("XDG_RUNTIME_DIR"), *parts)
    root = os.environ.get("XDG_RUNTIME_DIR", "")
    return os.path.join(os.path.normpath(root), "ollie", *parts) if root.startswith("/") else state("run", *parts)


def own_directories() -> list[str]:
    """What is closed to tools."""
    return [config(), data(), state(), cache(), runtime(), *_also_closed]


def relocate(directories: dict[str, str], also_closed: str) -> None:
    """For a tool host that is a guest in this account: a directory in place of `ollie` under each XDG variable."""
    _also_closed.extend([*own_directories(), also_closed])
    _relocated.update(directories)


def installation() -> str:
    """The directory that holds Ollie's packages: site-packages, or a checkout."""
    return os.path.dirname(_PACKAGE)


def shipped(*parts: str) -> str:
    """A path under `data/` or `deploy/`. A wheel carries both inside this package."""
    packed = os.path.join(_PACKAGE, "shipped")
    return os.path.join(packed if os.path.isdir(packed) else installation(), *parts)


def make_private_dir(directory: str) -> str:
    """Make a directory, and any missing parents, for this user alone."""
    if directory and not os.path.isdir(directory):
        make_private_dir(os.path.dirname(directory))
        os.makedirs(directory, 0o700, exist_ok=True)
    return directory


def socket(name: str) -> str:
    """A path to a socket in the runtime directory that is short enough to bind and to dial."""
    path = runtime(name)
    return path if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES else os.path.join(_short_link(), name)


def short_link() -> str:
    """Where a link to a runtime directory with too long a path is kept."""
    import zlib

    return f"/tmp/ollie-{os.getuid()}-{zlib.crc32(os.fsencode(runtime())):08x}"


def _short_link() -> str:
    link = short_link()
    try:
        os.symlink(runtime(), link)
    except FileExistsError:
        if os.lstat(link).st_uid != os.getuid() or os.path.realpath(link) != os.path.realpath(runtime()):
            raise ConfigError(
                f"{runtime()} is too long for a socket, and {link} is not Ollie's link to it; "
                "set XDG_RUNTIME_DIR to a shorter path"
            ) from None
    return link


# Working directories.


def resolve_cwd(path: str, start: str = "") -> str:
    """Resolve a `cwd` now, so that a link changed later cannot move the sandbox."""
    if "\0" in path or not os.path.isdir(whole := os.path.join(home(), start, os.path.expanduser(path))):
        raise OllieError(f"invalid cwd: {path[:300]!r} is not a directory; create it, or name another")
    real = os.path.realpath(whole)
    if real.encode("utf-8", "replace").decode() != real:
        raise OllieError(f"invalid cwd: the real name of {path[:300]!r} is not UTF-8; rename it")
    return real
