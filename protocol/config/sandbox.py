"""The policy that holds in a directory: the shipped one, the user's, and as much of a project's as is trusted."""

import functools
import hashlib
import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from protocol.config import files, yaml_nodes
from protocol.config.yaml_nodes import YamlNode
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.system import disk, paths
from protocol.text import escape_controls, replace_surrogates

# The form of `sandbox.yaml`: what tools may touch.


PROJECT_FILE = ".ollie-sandbox.yaml"
ACCESS = {"ro": "read", "rox": "read and run", "rw": "read and write", "rwx": "read, write and run"}
PLACEHOLDERS = ("CWD", "HOME", "TMPDIR", "CACHE", "XDG_RUNTIME_DIR", *paths.XDG_DEFAULTS)

_ROOT = re.compile(r"(?:(~)|\{(\w+)\}|\$(\w+)|\$\{(\w+)\}|)(/.*|)", re.DOTALL)


class PathPattern(NamedTuple):
    """A path as a policy writes it."""

    root: str
    """A `{PLACEHOLDER}`, a caller's `$VARIABLE`, or a directory, which is empty for `/`."""
    rest: str
    """Empty, or from a slash on. It may hold `*`."""

    def __str__(self) -> str:
        return self.root + self.rest


class NetworkPolicy(msgspec.Struct, frozen=True):
    """None leaves a switch as the file before had it."""

    enabled: bool | None = None
    unrestricted: bool | None = None
    connect_tcp: tuple[int, ...] = ()
    bind_tcp: tuple[int, ...] = ()
    unix: tuple[PathPattern, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.enabled is not False and self.unrestricted is not False


class SandboxPolicy(msgspec.Struct, frozen=True):
    grants: tuple[tuple[str, PathPattern], ...] = ()
    """Each with its key of ACCESS."""
    deny: tuple[PathPattern, ...] = ()
    env: tuple[str, ...] = ()
    setenv: tuple[tuple[str, str], ...] = ()
    network: NetworkPolicy = NetworkPolicy()
    replace: bool = False
    digest: str = ""
    """Of the text that this was read from, so that what is trusted is what was read."""


def parse_path_pattern(text: str) -> PathPattern:
    """Raises ValueError, with the cause and the cure."""
    match = _ROOT.fullmatch(text)
    if not match or not text or "\0" in text:
        raise ValueError(f"{text[:80]!r} is not a full path; start it with /, {{CWD}}/ or {{HOME}}/")
    tilde, braced, bare, both, rest = match.groups()
    if braced and braced not in PLACEHOLDERS:
        raise ValueError(f"unknown placeholder {{{braced}}}; {did_you_mean(braced, list(PLACEHOLDERS))}")
    if "**" in rest or re.search(r"\{[A-Z_]+\}", rest):
        raise ValueError(f"in {text[:80]!r}: a placeholder must come first, and `*` stands for one name only")
    name = "HOME" if tilde else braced or bare or both
    return PathPattern(f"{{{name}}}" if name in PLACEHOLDERS else f"${name}" if name else "", rest)


def parse(path: str, text: str) -> SandboxPolicy:
    top = yaml_nodes.parse(path, text).fields("filesystem", "env", "setenv", "network", "replace")
    absent = YamlNode(path, 1, None)
    lists = top.get("filesystem", absent).fields(*ACCESS, "deny")
    return SandboxPolicy(
        grants=tuple((key, each) for key in ACCESS for each in _places(lists.get(key, absent))),
        deny=_places(lists.get("deny", absent)),
        env=tuple(_name(node, node.text(), r"[\w*?\[\]!.-]+") for node in top.get("env", absent).items()),
        setenv=tuple(
            (_name(node, name, r"[\w.-]+"), node.text()) for name, node in top.get("setenv", absent).fields().items()
        ),
        network=_network(top.get("network", absent)),
        replace="replace" in top and top["replace"].boolean(),
        digest=hashlib.sha256(replace_surrogates(text).encode()).hexdigest(),
    )


def _places(node: YamlNode) -> tuple[PathPattern, ...]:
    found = []
    for item in node.items():
        try:
            found.append(parse_path_pattern(item.text()))
        except ValueError as error:
            raise item.error(str(error)) from None
    # A project's paths are relative to its file, also for work in a subdirectory.
    home = os.path.dirname(node.path) if os.path.basename(node.path) == PROJECT_FILE else "{CWD}"
    return tuple(each._replace(root=home) if each.root == "{CWD}" else each for each in found)


def _name(node: YamlNode, name: str, form: str) -> str:
    if not re.fullmatch(form, name):
        shown = name.partition("=")[0][:40]
        raise node.error(f"expected a variable's name at {shown!r}; `env:` lists names, `setenv:` gives values")
    return name


def _network(node: YamlNode) -> NetworkPolicy:
    fields = node.fields("enabled", "unrestricted", "connect_tcp", "bind_tcp", "unix")
    absent = node._replace(value=None)
    connect, bind = (tuple(map(_port, fields.get(key, absent).items())) for key in ("connect_tcp", "bind_tcp"))
    enabled, unrestricted = (fields[key].boolean() if key in fields else None for key in ("enabled", "unrestricted"))
    if unrestricted is None and (connect or bind):
        unrestricted = False  # Whoever lists ports means those alone.
    return NetworkPolicy(enabled, unrestricted, connect, bind, _places(fields.get("unix", absent)))


def _port(node: YamlNode) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", node.text()) or int(node.text()) > 65535:
        raise node.error(f"expected a port from 0 to 65535, not {node.text()[:40]!r}; hosts cannot be named")
    return int(node.text())


def describe(policy: SandboxPolicy) -> list[str]:
    network = policy.network
    return [
        *(f"{ACCESS[access]} {where}" for access, where in policy.grants),
        *(f"see the variable {name}" for name in policy.env),
        *(f"set {name}={value}" for name, value in policy.setenv),
        *(["use the network"] if network.enabled else []),
        *(["use every port"] if network.unrestricted else []),
        *(f"connect to TCP port {port}" for port in network.connect_tcp),
        *(f"listen on TCP port {port}" for port in network.bind_tcp),
        *(f"connect to the socket {where}" for where in network.unix),
    ]


T = TypeVar("T")

_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")


def shipped() -> SandboxPolicy:
    return files.load(paths.shipped("data", "sandbox.yaml"), parse)


def load(directory: str | None = None) -> SandboxPolicy:
    """The policy for work in a directory: the shipped one, then the user's, then each project's."""
    policy, own = shipped(), paths.config("sandbox.yaml")
    if os.path.lexists(own):
        policy = _widen(policy, files.load(own, parse))
    for path in project_files(directory) if directory else ():
        project = _load_project(path)
        policy = _widen(policy, project) if _is_trusted(path, project) else _narrow(policy, project)
    return policy


def project_files(directory: str) -> list[str]:
    """Outermost first. Those above count too, or going into a subdirectory would lift their limits."""
    found, above = [], directory.rstrip("/")
    while above:
        path = f"{above}/{PROJECT_FILE}"
        if os.access(path, os.F_OK, follow_symlinks=False) and not _is_strangers(path):
            found.append(path)
        above = above.rpartition("/")[0]
    return found[::-1]


def tool_environment(env: dict[str, str], directory: str | None = None) -> dict[str, str]:
    """What `env:` lets through. Given a directory, what its trusted project file lets through as well."""
    patterns = load(directory).env
    wanted, usual = matching_names(env, patterns), shipped().env
    # A package index's address can hold a password. That passes only where the owner has named it.
    by_owner = matching_names(env, patterns[len(usual) :] if patterns[: len(usual)] == usual else patterns)
    return {
        name: value
        for name, value in env.items()
        if name in wanted and (name in by_owner or name.lower().endswith("_proxy") or not _LOGIN_IN_URL.search(value))
    }


def trust(directory: str) -> list[str]:
    """Let a project's file widen the sandbox until it changes. Returns what it grants, a line each."""
    path = os.path.join(os.path.realpath(directory), PROJECT_FILE)
    if not os.path.lexists(path):
        raise OllieError(f"there is no {PROJECT_FILE} in {directory}; write one in the form of sandbox.yaml")
    project = _load_project(path)
    paths.make_private_dir(paths.data("trusted"))
    disk.write_atomic(_trust_record(path), project.digest.encode())
    return [escape_controls(line).replace("\n", "\\n") for line in describe(project)] or ["nothing: it only narrows"]


def untrusted_files(directory: str) -> list[str]:
    """The project files that would grant something, if they were trusted."""
    projects = {path: _load_project(path) for path in project_files(directory)}
    return [path for path, each in projects.items() if describe(each) and not _is_trusted(path, each)]


@functools.lru_cache(64)
def _widen(under: SandboxPolicy, over: SandboxPolicy) -> SandboxPolicy:
    if over.replace:
        return over
    old, new = under.network, over.network
    return SandboxPolicy(
        grants=under.grants + over.grants,
        deny=under.deny + over.deny,
        env=under.env + over.env,
        setenv=under.setenv + over.setenv,
        network=NetworkPolicy(
            old.enabled if new.enabled is None else new.enabled,
            old.unrestricted if new.unrestricted is None else new.unrestricted,
            old.connect_tcp + new.connect_tcp,
            old.bind_tcp + new.bind_tcp,
            old.unix + new.unix,
        ),
    )


@functools.lru_cache(64)
def _narrow(under: SandboxPolicy, over: SandboxPolicy) -> SandboxPolicy:
    """Only the limits that `over` sets."""
    network, limit = under.network, over.network
    if limit.unrestricted is False:
        connect, bind = limit.connect_tcp, limit.bind_tcp
        if not network.is_open:
            connect, bind = _common(connect, network.connect_tcp), _common(bind, network.bind_tcp)
        network = replace(network, unrestricted=False, connect_tcp=connect, bind_tcp=bind)
    if limit.enabled is False:
        network = replace(network, enabled=False)
    return replace(under, deny=under.deny + over.deny, network=network)


def _common(these: tuple[T, ...], those: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(each for each in these if each in those)


def matching_names(names: Collection[str], patterns: tuple[str, ...]) -> set[str]:
    # Most patterns are plain names, and compiling them all would cost each new session milliseconds.
    globs = [pattern for pattern in patterns if not pattern.isidentifier()]
    return {*names} & {*patterns} | {name for name in names for glob in globs if fnmatchcase(name, glob)}


def _is_strangers(path: str) -> bool:
    """Whether someone else left it in a directory that is open to all, such as /tmp."""
    try:
        return os.lstat(path).st_uid != os.getuid() and bool(os.stat(os.path.dirname(path)).st_mode & 0o1000)
    except OSError:
        return False


def _load_project(path: str) -> SandboxPolicy:
    if os.path.islink(path):  # An error could quote from whatever it leads to.
        raise ConfigError(f"{path} is a symbolic link; make it a plain file")
    project = files.load(path, parse)
    if project.replace:
        raise ConfigError(f"{path}: a project cannot replace your policy; remove `replace`, and narrow with `deny`")
    return project


def _trust_record(path: str) -> str:
    return paths.data("trusted", hashlib.sha256(os.fsencode(path)).hexdigest())


def _is_trusted(path: str, project: SandboxPolicy) -> bool:
    record = _trust_record(path)
    return os.path.exists(record) and files.read_bytes(record) == project.digest.encode()
