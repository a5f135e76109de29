"""Works out which real paths a call may reach and which it must not.

The grants come from the policy, the tool's `.meta`, and what git, toolchains and Ollie itself need. One rule holds
throughout: nothing that a tool can write may widen the next call's sandbox.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from protocol.config import embedding, files, sandbox
from protocol.config.sandbox import PathPattern, SandboxPolicy
from protocol.errors import ConfigError, OllieError
from protocol.system import paths, worktrees
from toolhost import installation
from toolhost.paths import beneath, overlap, within, within_any
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import FsView, ResolvedPath
from toolhost.scratch import ScratchDirs

_LIBRARY_DIRECTORIES = ("lib", "lib64", "libexec", "include")
_VENV_BASE_PREFIX = r"(?m)^home *= *(/.*)/bin\s*$"
"""Matches the line of a pyvenv.cfg that says where the virtualenv's interpreter is installed."""


class SandboxSpec(NamedTuple):
    """Everything that a sandbox depends on, apart from the state of the file system. It is the cache's key."""

    root: str
    """The project's directory, which the policy calls `{CWD}`."""
    policy: SandboxPolicy
    scratch: ScratchDirs
    variables: tuple[tuple[str, str], ...] = ()
    """The caller's environment, for the policy's `$NAME`."""
    read_only: bool = False
    tool_grants: tuple[tuple[str, PathPattern], ...] = ()
    session_roots: frozenset[str] = frozenset()
    """The projects in which the session's agents write."""


class Grants:
    """The access that one sandbox gives. It starts with nothing allowed, and `collect_grants` fills it in."""

    def __init__(self, spec: SandboxSpec, view: FsView) -> None:
        """Resolve what is hidden. Raise OllieError if the project is not a directory in which tools may work."""
        self.spec = spec
        self.view = view
        self.allowed: set[tuple[str, str]] = set()
        """Real paths, each with `ro`, `rox`, `rw` or `rwx`, or with `unix` for sockets."""
        self.hidden: list[ResolvedPath] = []
        """Paths that must be neither read nor written."""
        self.read_only: list[ResolvedPath] = []
        """Paths that must not be written. If that cannot be enforced, no tool runs."""
        self.protected: list[ResolvedPath] = []
        """Paths that are made read-only if the kernel can do that. Tools run even if it cannot."""

        self.home = view.resolve(paths.home()).real
        self._tmp = view.resolve("/tmp").real
        xdg_directories = [view.resolve(paths.xdg(name)).real for name in paths.XDG_DEFAULTS]
        self._private_directories = [self.home, self._tmp, *xdg_directories]
        self._placeholders = _placeholder_values(spec)
        self._own_directories = [view.resolve(path) for path in paths.own_directories()]

        self.repository = git.find_repository(view, spec.root)
        if self.repository and self.repository.top != spec.root and self.is_too_broad(self.repository.top):
            self.repository = None  # A repository that tracks the whole home directory is not this project's.
        self._denied = [path for path in self._expand_denials() if path.exists]
        self.hidden += self._own_directories + self._denied
        self._check_root()

        always_writable = [spec.root, *spec.session_roots, paths.cache("tmp"), paths.cache("projects")]
        self.tool_writable = [view.resolve(path).real for path in always_writable]
        """The real paths that some tool can write, in this sandbox or in another."""
        write_patterns = [pattern for access, pattern in spec.policy.grants + spec.tool_grants if "w" in access]
        write_paths = [path for pattern in write_patterns for path in self.expand(pattern)]
        self.tool_writable += [path.real for path in write_paths if not self._has_tool_writable_link(path)]

    @property
    def top(self) -> str:
        """The top of the project's repository, or the project's root if it has none."""
        return self.repository.top if self.repository else self.spec.root

    def expand(self, pattern: PathPattern) -> Iterator[ResolvedPath]:
        """Yield the paths that a pattern names, whether or not they exist."""
        if pattern.root.startswith("$"):
            yield from self._expand_variable(pattern)
            return
        root = self._placeholders.get(pattern.root, pattern.root)
        if root is not None:
            yield from map(self.view.resolve, self.view.glob(root, pattern.rest))

    def allow(self, path: ResolvedPath, access: str, allow_inside_own: bool = False) -> None:
        """Grant a path, unless it is missing, hidden, or reached through a link that a tool could have made."""
        if path.exists and not self._has_tool_writable_link(path) and not self.is_hidden(path.real, allow_inside_own):
            self.allowed.add((path.real, access))

    def allow_inferred(self, path: str, access: str = "rox") -> None:
        """Grant a path that the owner never named, unless it is too broad."""
        resolved = self.view.resolve(path)
        if not self.is_too_broad(resolved.real):
            self.allow(resolved, access)

    def can_read(self, path: str) -> bool:
        """Return whether a tool could read a real path."""
        if self.is_hidden(path):
            return False
        return any(within(path, root) for root, access in self.allowed if access != "unix")

    def is_hidden(self, path: str, allow_inside_own: bool = False) -> bool:
        """Return whether a real path is hidden. `allow_inside_own` exempts what is inside Ollie's own directories."""
        for hidden in self.hidden:
            if within(path, hidden.real):
                is_exempt = allow_inside_own and hidden in self._own_directories and path != hidden.real
                if not is_exempt:
                    return True
        return False

    def is_trusted(self, path: str) -> bool:
        """Return whether no tool can have written a file, or changed where its path leads."""
        resolved = self.view.resolve(path)
        return not self._has_tool_writable_link(resolved) and not within_any(resolved.real, self.tool_writable)

    def is_too_broad(self, path: str) -> bool:
        """Return whether granting a real path would open all of the home directory, /tmp or an XDG directory."""
        return any(within(private, path) for private in self._private_directories)

    def _has_tool_writable_link(self, path: ResolvedPath) -> bool:
        return any(beneath(link, root) for link in path.links for root in self.tool_writable)

    def _expand_variable(self, pattern: PathPattern) -> Iterator[ResolvedPath]:
        """Expand a pattern that starts with `$NAME`, whose value may be a list like PATH."""
        value = dict(self.spec.variables).get(pattern.root.removeprefix("$"), "")
        for root in value.split(":"):
            if root.startswith("/"):
                matches = map(self.view.resolve, self.view.glob(root, pattern.rest))
                yield from (path for path in matches if not self.is_too_broad(path.real))

    def _expand_denials(self) -> Iterator[ResolvedPath]:
        """Expand the policy's `deny`. A tool can read the repository around its project, so {CWD} means that too."""
        project_roots = {self.spec.root, *self.spec.session_roots, self.top}
        for pattern in self.spec.policy.deny:
            roots = sorted(project_roots) if pattern.root == "{CWD}" else [pattern.root]
            for root in roots:
                yield from self.expand(pattern._replace(root=root))

    def _check_root(self) -> None:
        root = self.spec.root
        for description, directory in (("your home directory", self.home), ("/tmp", self._tmp)):
            if within(directory, root):
                verb = "is" if directory == root else "contains"
                raise OllieError(
                    f"{root} {verb} {description}, which the sandbox keeps closed; "
                    "work in a project's own directory, or pass --yolo to do without the sandbox"
                )
        for reason, hidden in (("is Ollie's own", self._own_directories), ("the sandbox policy denies", self._denied)):
            for path in hidden:
                if within(root, path.real):
                    raise OllieError(
                        f"{root} lies in {path.real}, which {reason} and is closed to tools; "
                        "work in another directory, or pass --yolo to do without the sandbox"
                    )


def collect_grants(spec: SandboxSpec, view: FsView) -> Grants:
    """Return all the grants of a sandbox. Raise OllieError if tools may not work in the project."""
    grants = Grants(spec, view)
    # The order matters: hidden paths come first, and git and toolchains build on what the policy allows.
    _add_config(grants)
    _add_policy(grants)
    _add_git(grants)
    _add_toolchains(grants)
    _add_installation_and_scratch(grants)
    _add_skills(grants)
    grants.protected += map(view.resolve, sandbox.project_files(spec.root))
    return grants


def _placeholder_values(spec: SandboxSpec) -> dict[str, str | None]:
    """Return the directory for each placeholder in a path pattern, or None for one that has no value here."""
    return {
        "{CWD}": spec.root,
        "{HOME}": paths.home(),
        "{TMPDIR}": spec.scratch.tmp,
        "{CACHE}": spec.scratch.cache,
        "{XDG_RUNTIME_DIR}": os.environ.get("XDG_RUNTIME_DIR") or None,
        **{f"{{{name}}}": paths.xdg(name) for name in paths.XDG_DEFAULTS},
    }


def _add_config(grants: Grants) -> None:
    """Restrict Ollie's config files wherever they really are, and open the owner's tools and skills.

    Dotfile managers link config files into a repository, which may well be the project.
    """
    view = grants.view
    for name in view.list_directory(paths.config()):
        entry = view.resolve(paths.config(name))
        if not view.is_directory(entry.real):
            if name.endswith(".yaml"):
                grants.read_only.append(entry)
            else:
                grants.hidden.append(entry)
            continue

        children = [view.resolve(f"{entry.real}/{child}") for child in view.list_directory(entry.real)]
        directory_and_links = [entry, *(child for child in children if child.links)]
        grants.read_only += directory_and_links
        if name in ("tools", "skills"):
            for path in directory_and_links:
                if _may_open_config_path(grants, path.real, entry.real):
                    grants.allowed.add((path.real, "rox"))


def _may_open_config_path(grants: Grants, path: str, directory: str) -> bool:
    """Return whether tools may read `path`, which is a config directory or the target of a link in it."""
    if not grants.view.exists(path) or grants.is_too_broad(path):
        return False
    return path == directory or not grants.is_hidden(path)


def _add_policy(grants: Grants) -> None:
    """Add what sandbox.yaml and the tool's `.meta` name."""
    spec = grants.spec
    shipped_grants = sandbox.shipped().grants
    for access, pattern in spec.policy.grants:
        matches = grants.expand(pattern)
        is_system_directory = not pattern.root and (access, pattern) in shipped_grants
        if is_system_directory:
            matches = (part for path in matches for part in _split_around_home(grants, path))
        for path in matches:
            # Whatever a read-only agent could write, it could poison for the agents that write the project.
            is_device = grants.view.file_type(path.real) == stat.S_IFCHR
            grants.allow(path, _without_write(access) if spec.read_only and not is_device else access)

    for pattern in spec.policy.network.unix:
        for path in grants.expand(pattern):
            grants.allow(path, "unix")

    for access, pattern in spec.tool_grants:
        for path in grants.expand(pattern):
            must_not_write = spec.read_only and overlap(path.real, spec.root)
            grants.allow(path, _without_write(access) if must_not_write else access, allow_inside_own=True)


def _without_write(access: str) -> str:
    """Turn `rw` into `ro`, and `rwx` into `rox`."""
    return access.replace("w", "o")


def _split_around_home(grants: Grants, path: ResolvedPath) -> Iterator[ResolvedPath]:
    """Yield paths that cover a system directory but leave out a home inside it, such as /usr/home/me."""
    if not beneath(grants.home, path.real):
        yield path
        return
    for name in grants.view.list_directory(path.real):
        child = grants.view.resolve(f"{path.real}/{name}")
        if child.real != grants.home and not child.links:
            yield from _split_around_home(grants, child)


def _add_git(grants: Grants) -> None:
    """Open the user's git config and the project's repository, and protect the files that make git run code."""
    view = grants.view
    root = grants.spec.root
    user_files, user_settings = git.read_user_config(view, grants.is_trusted)
    for path in user_files:
        grants.allow_inferred(path)

    if worktree := worktrees.top_of(root):
        grants.allow_inferred(worktrees.mirror_of(worktree), "ro")

    repository = grants.repository
    if not repository:
        return
    project_access = {access for path, access in grants.allowed if within(root, path) and access != "unix"}
    if project_access:
        grants.allow_inferred(repository.top)
        if not within(repository.common_dir, root):
            grants.allow_inferred(repository.common_dir, "rwx" if project_access & {"rw", "rwx"} else "rox")
            grants.tool_writable.append(repository.common_dir)

    agent_directories = [root, view.resolve(paths.cache("tmp")).real]
    grants.protected += map(view.resolve, git.paths_that_run_code(view, repository, agent_directories, user_settings))


def _add_toolchains(grants: Grants) -> None:
    """Open the libraries of the programs on PATH, and the interpreters of virtualenvs. Neither works without."""
    view = grants.view
    prefixes = [f"{grants.spec.root}/.venv"]
    for entry in dict(grants.spec.variables).get("PATH", "").split(":"):
        if not entry.startswith("/") or (view.resolve(entry).real, "rox") not in grants.allowed:
            continue
        prefix, name = os.path.split(os.path.normpath(entry))
        if name != "bin" or prefix == "/":
            continue
        prefixes.append(prefix)
        if prefix != paths.home():
            for part in (*_LIBRARY_DIRECTORIES, "pyvenv.cfg"):
                grants.allow_inferred(f"{prefix}/{part}")

    for prefix in prefixes:
        match = re.search(_VENV_BASE_PREFIX, view.read_text(f"{prefix}/pyvenv.cfg"))
        if not match:
            continue
        # A tool may have written that line, so it must name a real Python, and only that installation is opened.
        base_prefix = match[1]
        if any(map(view.exists, view.glob(base_prefix, "/lib/python3*/os.py"))):
            for part in ("bin", *_LIBRARY_DIRECTORIES):
                grants.allow_inferred(f"{base_prefix}/{part}")


def _add_installation_and_scratch(grants: Grants) -> None:
    scratch = grants.spec.scratch
    for path in installation.directories():
        grants.allow_inferred(path)
    # These lie inside Ollie's hidden cache directory, so `allow` would refuse them.
    for path, access in ((scratch.bin, "rox"), (scratch.tmp, "rwx"), (scratch.tmp, "unix"), (scratch.cache, "rwx")):
        grants.allowed.add((grants.view.resolve(path).real, access))
    grants.read_only.append(grants.view.resolve(scratch.bin))


def _add_skills(grants: Grants) -> None:
    """Open the owner's `skill_dirs`, because a skill may send the model to the scripts and notes beside it."""
    with contextlib.suppress(ConfigError):  # The agent reports a broken embedding.conf.
        data = os.fsencode(grants.view.read_text(embedding.path()))
        config = embedding.parse(embedding.path(), files.decode_config(data))
        for directory in config.skill_dirs:
            grants.allow_inferred(directory)
