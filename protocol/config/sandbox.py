"""`sandbox.yaml`: the policy that says what tools may touch, and how much they may use.

The policy in a directory is the shipped one, widened by the user's, and then by each project's. A project's file can
always narrow it, but widens it only after `ollie trust`.
"""

import functools
import hashlib
import os
import re
import stat
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from protocol.config import files, tool_limits, yaml_nodes
from protocol.config.tool_limits import ToolLimits
from protocol.config.yaml_nodes import YamlNode
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.system import disk, paths, worktrees
from protocol.text import escape_controls, replace_surrogates

PROJECT_FILE = ".ollie-sandbox.yaml"
ACCESS = {"ro": "read", "rox": "read and run", "rw": "read and write", "rwx": "read, write and run"}
PLACEHOLDERS = ("CWD", "HOME", "TMPDIR", "CACHE", "XDG_RUNTIME_DIR", *paths.XDG_DEFAULTS)

_PATH_PATTERN = re.compile(r"(?:(~)|\{(\w+)\}|\$(\w+)|\$\{(\w+)\}|)(/.*|)", re.DOTALL)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")
_VARIABLE_NAME = r"[\w.-]+"
_VARIABLE_PATTERN = r"[\w*?\[\]!.-]+"


class PathPattern(NamedTuple):
    """A path as a policy writes it."""

    root: str
    """A `{PLACEHOLDER}`, a `$VARIABLE` of the caller's, or a directory. It is empty for `/`."""
    rest: str
    """The remainder, which is empty or starts with a slash. It may hold `*`."""

    def __str__(self) -> str:
        return self.root + self.rest


class NetworkPolicy(msgspec.Struct, frozen=True):
    """The `network:` part of a policy. A switch that is None keeps the value of the policy under it."""

    enabled: bool | None = None
    unrestricted: bool | None = None
    connect_tcp: tuple[int, ...] = ()
    bind_tcp: tuple[int, ...] = ()
    unix: tuple[PathPattern, ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether tools may use every port."""
        return self.enabled is not False and self.unrestricted is not False


class SandboxPolicy(msgspec.Struct, frozen=True):
    """One policy file, or several that have been merged."""

    grants: tuple[tuple[str, PathPattern], ...] = ()
    """Each path, after its key of ACCESS."""
    deny: tuple[PathPattern, ...] = ()
    env: tuple[str, ...] = ()
    """Patterns for the names of the caller's variables that tools get."""
    setenv: tuple[tuple[str, str], ...] = ()
    network: NetworkPolicy = NetworkPolicy()
    limits: ToolLimits = ToolLimits()
    replace: bool = False
    """It replaces the shipped policy, instead of adding to it."""
    digest: str = ""
    """The hash of the text that it was parsed from, so that what is trusted is exactly what was read."""


def shipped() -> SandboxPolicy:
    """Return the policy that comes with Ollie."""
    return files.load(paths.shipped("data", "sandbox.yaml"), parse)


def load(directory: str | None = None) -> SandboxPolicy:
    """Return the policy for work in a directory. With no directory, no project's file counts."""
    policy = _load_for_worktree(directory or "") or _load_for_user()
    for path in project_files(directory or ""):
        project_policy = _load_project_file(path)
        merge = _widen if _is_trusted(path, project_policy) else _narrow
        policy = merge(policy, project_policy)
    return policy


def project_files(directory: str) -> list[str]:
    """Return the project policy files in a directory and above it, outermost first.

    Those above count too, or starting in a subdirectory would lift their limits.
    """
    found = []
    directory = directory.rstrip("/")
    while directory:
        path = f"{directory}/{PROJECT_FILE}"
        if os.access(path, os.F_OK, follow_symlinks=False) and not _is_planted(path):
            found.append(path)
        directory = directory.rpartition("/")[0]
    return found[::-1]


def tool_environment(env: dict[str, str], directory: str | None = None) -> dict[str, str]:
    """Return the variables that the policy in a directory lets through to tools."""
    patterns = load(directory).env
    allowed = matching_names(env, patterns)

    # A URL with a password in it, such as a package index's, passes only if the owner named its variable.
    shipped_patterns = shipped().env
    extends_shipped = patterns[: len(shipped_patterns)] == shipped_patterns
    owner_patterns = patterns[len(shipped_patterns) :] if extends_shipped else patterns
    named_by_owner = matching_names(env, owner_patterns)

    def may_pass(name: str, value: str) -> bool:
        return name in named_by_owner or name.lower().endswith("_proxy") or not _PASSWORD_IN_URL.search(value)

    return {name: value for name, value in env.items() if name in allowed and may_pass(name, value)}


def matching_names(names: Collection[str], patterns: tuple[str, ...]) -> set[str]:
    """Return the names that match any of the shell-style patterns."""
    # Most patterns are plain names, and compiling them all would cost each new session milliseconds.
    exact = set(names) & set(patterns)
    globs = [pattern for pattern in patterns if not pattern.isidentifier()]
    return exact | {name for name in names for glob in globs if fnmatchcase(name, glob)}


def trust(directory: str) -> list[str]:
    """Let a project's file widen the sandbox until that file changes. Return what it grants, a line for each."""
    path = os.path.join(os.path.realpath(directory), PROJECT_FILE)
    if not os.path.lexists(path):
        raise OllieError(f"there is no {PROJECT_FILE} in {directory}; write one in the form of sandbox.yaml")
    policy = _load_project_file(path)
    paths.make_private_dir(paths.data("trusted"))
    disk.write_atomic(_trust_record(path), policy.digest.encode())
    lines = [escape_controls(line).replace("\n", "\\n") for line in _describe_grants(path, policy)]
    return lines or ["nothing: it only narrows"]


def untrusted_files(directory: str) -> list[str]:
    """Return the project files that would grant something if they were trusted."""
    policies = {path: _load_project_file(path) for path in project_files(directory)}
    untrusted = {path: policy for path, policy in policies.items() if not _is_trusted(path, policy)}
    return [path for path, policy in untrusted.items() if _describe_grants(path, policy)]


def parse(path: str, text: str) -> SandboxPolicy:
    """Parse the text of one policy file."""
    top = yaml_nodes.parse(path, text).fields("filesystem", "env", "setenv", "network", "limits", "replace")
    absent = YamlNode(path, 1, None)
    filesystem = top.get("filesystem", absent).fields(*ACCESS, "deny")

    grants = [(access, pattern) for access in ACCESS for pattern in _parse_paths(filesystem.get(access, absent))]
    deny = _parse_paths(filesystem.get("deny", absent))
    env = [_check_variable(node, node.text(), _VARIABLE_PATTERN) for node in top.get("env", absent).items()]
    setenv = [
        (_check_variable(node, name, _VARIABLE_NAME), node.text())
        for name, node in top.get("setenv", absent).fields().items()
    ]
    return SandboxPolicy(
        grants=tuple(grants),
        deny=deny,
        env=tuple(env),
        setenv=tuple(setenv),
        network=_parse_network(top.get("network", absent)),
        limits=tool_limits.parse(top.get("limits", absent)),
        replace="replace" in top and top["replace"].boolean(),
        digest=hashlib.sha256(replace_surrogates(text).encode()).hexdigest(),
    )


def parse_path_pattern(text: str) -> PathPattern:
    """Parse a path of a policy. A ValueError gives the cause and the remedy."""
    match = _PATH_PATTERN.fullmatch(text)
    if not match or not text or "\0" in text:
        raise ValueError(f"{text[:80]!r} is not a full path; start it with /, {{CWD}}/ or {{HOME}}/")
    tilde, placeholder, variable, braced_variable, rest = match.groups()
    if placeholder and placeholder not in PLACEHOLDERS:
        raise ValueError(f"unknown placeholder {{{placeholder}}}; {did_you_mean(placeholder, list(PLACEHOLDERS))}")
    if "**" in rest or re.search(r"\{[A-Z_]+\}", rest):
        raise ValueError(f"in {text[:80]!r}: a placeholder must come first, and `*` stands for one name only")

    name = "HOME" if tilde else (placeholder or variable or braced_variable)
    if not name:
        return PathPattern("", rest)
    root = f"{{{name}}}" if name in PLACEHOLDERS else f"${name}"
    return PathPattern(root, rest)


def _load_for_user() -> SandboxPolicy:
    user_file = paths.config("sandbox.yaml")
    return _widen(shipped(), files.load(user_file, parse)) if os.path.lexists(user_file) else shipped()


def _load_for_worktree(directory: str) -> SandboxPolicy | None:
    """Return the policy of the place that a job's worktree was made from, or None if the directory is in none.

    The project's files need not be committed, and the job can edit its copies of those that are.
    """
    top = worktrees.top_of(directory)
    origin = worktrees.read_origin(os.path.dirname(top)) if top else None
    if not origin:
        return None
    source = origin.spec.parent_root or origin.project + origin.folder
    return _move_policy(load(source), source, origin.project, top)


@functools.lru_cache(64)
def _move_policy(policy: SandboxPolicy, source: str, project: str, top: str) -> SandboxPolicy:
    """Return the policy of the directory `source` for a copy of its project at `top`.

    What it denies in the project is denied in the copy too. What the project's own files grant there moves to the copy.
    """

    def move(pattern: PathPattern, root: str) -> PathPattern | None:
        path = os.path.normpath(root + pattern.rest) + "/"
        return PathPattern(top, path[len(project) : -1]) if path.startswith(project + "/") else None

    roots = {"{CWD}": source, "{HOME}": os.path.realpath(paths.home())}
    denied = [move(pattern, roots.get(pattern.root, pattern.root)) for pattern in policy.deny]
    grants = [(access, (pattern.root and move(pattern, pattern.root)) or pattern) for access, pattern in policy.grants]
    return replace(policy, grants=tuple(grants), deny=(*policy.deny, *filter(None, denied)))


def _parse_paths(node: YamlNode) -> tuple[PathPattern, ...]:
    patterns = []
    for item in node.items():
        try:
            pattern = parse_path_pattern(item.text())
        except ValueError as error:
            raise item.error(str(error)) from None
        # In a project's file, {CWD} is that file's directory, also for work in a subdirectory.
        if pattern.root == "{CWD}" and os.path.basename(node.path) == PROJECT_FILE:
            pattern = pattern._replace(root=os.path.dirname(node.path))
        patterns.append(pattern)
    return tuple(patterns)


def _check_variable(node: YamlNode, name: str, syntax: str) -> str:
    if not re.fullmatch(syntax, name):
        without_value = name.partition("=")[0][:40]
        raise node.error(f"expected a variable's name at {without_value!r}; `env:` lists names, `setenv:` gives values")
    return name


def _parse_network(node: YamlNode) -> NetworkPolicy:
    fields = node.fields("enabled", "unrestricted", "connect_tcp", "bind_tcp", "unix")
    absent = node._replace(value=None)
    connect_tcp = tuple(map(_parse_port, fields.get("connect_tcp", absent).items()))
    bind_tcp = tuple(map(_parse_port, fields.get("bind_tcp", absent).items()))
    enabled = fields["enabled"].boolean() if "enabled" in fields else None
    unrestricted = fields["unrestricted"].boolean() if "unrestricted" in fields else None
    if unrestricted is None and (connect_tcp or bind_tcp):
        unrestricted = False  # Listing ports means only those ports.
    return NetworkPolicy(
        enabled=enabled,
        unrestricted=unrestricted,
        connect_tcp=connect_tcp,
        bind_tcp=bind_tcp,
        unix=_parse_paths(fields.get("unix", absent)),
    )


def _parse_port(node: YamlNode) -> int:
    text = node.text()
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise node.error(f"expected a port from 0 to 65535, not {text[:40]!r}; hosts cannot be named")
    return int(text)


@functools.lru_cache(64)
def _widen(base: SandboxPolicy, extra: SandboxPolicy) -> SandboxPolicy:
    """Return `base` with all of `extra`: its grants and its limits."""
    if extra.replace:
        return extra
    old = base.network
    new = extra.network
    network = NetworkPolicy(
        enabled=old.enabled if new.enabled is None else new.enabled,
        unrestricted=old.unrestricted if new.unrestricted is None else new.unrestricted,
        connect_tcp=old.connect_tcp + new.connect_tcp,
        bind_tcp=old.bind_tcp + new.bind_tcp,
        unix=old.unix + new.unix,
    )
    return SandboxPolicy(
        grants=base.grants + extra.grants,
        deny=base.deny + extra.deny,
        env=base.env + extra.env,
        setenv=base.setenv + extra.setenv,
        network=network,
        limits=extra.limits.over(base.limits),
    )


@functools.lru_cache(64)
def _narrow(base: SandboxPolicy, extra: SandboxPolicy) -> SandboxPolicy:
    """Return `base` with the limits of `extra`, and none of its grants."""
    network = base.network
    if extra.network.unrestricted is False:
        connect_tcp = extra.network.connect_tcp
        bind_tcp = extra.network.bind_tcp
        if not network.is_open:
            connect_tcp = tuple(port for port in connect_tcp if port in network.connect_tcp)
            bind_tcp = tuple(port for port in bind_tcp if port in network.bind_tcp)
        network = replace(network, unrestricted=False, connect_tcp=connect_tcp, bind_tcp=bind_tcp)
    if extra.network.enabled is False:
        network = replace(network, enabled=False)
    return replace(base, deny=base.deny + extra.deny, network=network, limits=base.limits.lowered_to(extra.limits))


def _describe_grants(path: str, policy: SandboxPolicy) -> list[str]:
    """Return a line for each thing that a project's file lets tools do."""
    network = policy.network
    lines = [f"{ACCESS[access]} {pattern}" for access, pattern in policy.grants]
    lines += [f"see the variable {name}" for name in policy.env]
    lines += [f"set {name}={value}" for name, value in policy.setenv]
    if network.enabled:
        lines.append("use the network")
    if network.unrestricted:
        lines.append("use every port")
    lines += [f"connect to TCP port {port}" for port in network.connect_tcp]
    lines += [f"listen on TCP port {port}" for port in network.bind_tcp]
    lines += [f"connect to the socket {pattern}" for pattern in network.unix]
    if policy.limits != ToolLimits():
        outer_limits = load(os.path.dirname(os.path.dirname(path))).limits
        lines += [f"raise limits.{name} to {policy.limits.format(name)}" for name in policy.limits.above(outer_limits)]
    return lines


def _is_planted(path: str) -> bool:
    """Return whether another user left this file in a sticky directory, such as /tmp."""
    try:
        return os.lstat(path).st_uid != os.getuid() and bool(os.stat(os.path.dirname(path)).st_mode & stat.S_ISVTX)
    except OSError:
        return False


def _load_project_file(path: str) -> SandboxPolicy:
    if os.path.islink(path):  # A parse error could quote from whatever file it leads to.
        raise ConfigError(f"{path} is a symbolic link; make it a plain file")
    policy = files.load(path, parse)
    if policy.replace:
        raise ConfigError(f"{path}: a project cannot replace your policy; remove `replace`, and narrow with `deny`")
    return policy


def _trust_record(path: str) -> str:
    """Return the file that holds the digest of a project's policy as it was when the owner trusted it."""
    return paths.data("trusted", hashlib.sha256(os.fsencode(path)).hexdigest())


def _is_trusted(path: str, policy: SandboxPolicy) -> bool:
    record = _trust_record(path)
    return os.path.exists(record) and files.read_bytes(record) == policy.digest.encode()
