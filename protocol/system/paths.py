"""The directories in which Ollie keeps its files. The commands import this module at start, so it needs only `os`."""

import os

from protocol.errors import ConfigError, OllieError

XDG_DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_MAX_SOCKET_PATH_BYTES = 107
_PROTOCOL_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# Both are filled by `relocate`, on a remote host only.
_relocated: dict[str, str] = {}
_other_hidden: list[str] = []


def home() -> str:
    """Return the user's home directory."""
    return os.path.expanduser("~")


def xdg(variable: str) -> str:
    """Return the base directory that an XDG variable names. As the specification says, a relative one is ignored."""
    value = os.environ.get(variable, "")
    if not value.startswith("/"):
        value = os.path.join(home(), XDG_DEFAULTS[variable])
    return os.path.normpath(value)


def config(*parts: str) -> str:
    """Return a path in the directory of files that the user writes."""
    return os.path.join(_ollie_dir("XDG_CONFIG_HOME"), *parts)


def data(*parts: str) -> str:
    """Return a path in the directory of stored data: sessions, usage, sign-ins and models."""
    return os.path.join(_ollie_dir("XDG_DATA_HOME"), *parts)


def state(*parts: str) -> str:
    """Return a path in the directory of logs and snapshots."""
    return os.path.join(_ollie_dir("XDG_STATE_HOME"), *parts)


def cache(*parts: str) -> str:
    """Return a path in the directory of files that can be made again."""
    return os.path.join(_ollie_dir("XDG_CACHE_HOME"), *parts)


def runtime(*parts: str) -> str:
    """Return a path in the directory of sockets and locks. Without XDG_RUNTIME_DIR, it is in the state directory."""
    if _relocated:
        return os.path.join(_ollie_dir("XDG_RUNTIME_DIR"), *parts)
    root = os.environ.get("XDG_RUNTIME_DIR", "")
    if root.startswith("/"):
        return os.path.join(os.path.normpath(root), "ollie", *parts)
    return state("run", *parts)


def own_directories() -> list[str]:
    """Return all of Ollie's directories. The sandbox hides them from tools."""
    return [config(), data(), state(), cache(), runtime(), *_other_hidden]


def relocate(directories: dict[str, str], also_hidden: str) -> None:
    """Use these directories, by XDG variable, in place of the usual ones.

    A remote tool host does this to keep apart from any Ollie that the remote user runs. The usual directories stay
    hidden from tools, and so does `also_hidden`.
    """
    _other_hidden.extend([*own_directories(), also_hidden])
    _relocated.update(directories)


def installation() -> str:
    """Return the directory that holds Ollie's packages: site-packages, or a checkout."""
    return os.path.dirname(_PROTOCOL_PACKAGE)


def shipped(*parts: str) -> str:
    """Return a path under `data/` or `deploy/`. A wheel carries both in `protocol/shipped/`."""
    in_wheel = os.path.join(_PROTOCOL_PACKAGE, "shipped")
    root = in_wheel if os.path.isdir(in_wheel) else installation()
    return os.path.join(root, *parts)


def make_private_dir(directory: str) -> str:
    """Create a directory and any missing parents, for this user alone, and return its path."""
    if directory and not os.path.isdir(directory):
        make_private_dir(os.path.dirname(directory))
        os.makedirs(directory, 0o700, exist_ok=True)
    return directory


def socket(name: str) -> str:
    """Return a path to a socket in the runtime directory that is short enough for `bind` and `connect`."""
    path = runtime(name)
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    return os.path.join(_make_short_link(), name)


def short_link() -> str:
    """Return the path of the symbolic link that stands in for a runtime directory whose own path is too long."""
    import zlib

    return f"/tmp/ollie-{os.getuid()}-{zlib.crc32(os.fsencode(runtime())):08x}"


def resolve_cwd(path: str, start: str = "") -> str:
    """Return the real path of a working directory, which is relative to `start` and that to the home directory.

    It is resolved once, so that a link that changes later cannot move the sandbox.
    """
    absolute = "" if "\0" in path else os.path.join(home(), start, os.path.expanduser(path))
    if not os.path.isdir(absolute):
        raise OllieError(f"invalid cwd: {path[:300]!r} is not a directory; create it, or name another")
    real = os.path.realpath(absolute)
    if real.encode("utf-8", "replace").decode() != real:
        raise OllieError(f"invalid cwd: the real name of {path[:300]!r} is not UTF-8; rename it")
    return real


def rebase(path: str, old_root: str, new_root: str) -> str:
    """Return where a path is after the directory `old_root` has moved to `new_root`. A path outside it is unchanged."""
    if os.path.commonpath([path, old_root]) != old_root:
        return path
    return os.path.normpath(os.path.join(new_root, os.path.relpath(path, old_root)))


def _ollie_dir(variable: str) -> str:
    return _relocated.get(variable) or os.path.join(xdg(variable), "ollie")


def _make_short_link() -> str:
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
