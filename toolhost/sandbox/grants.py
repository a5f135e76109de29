"""What a call may reach and what it must not, as resolved paths, and the tests that a path has to pass.

One rule runs through it: nothing that a tool can write may widen the next call's sandbox.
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
from protocol.system import paths
from toolhost import installation
from toolhost.paths import beneath, overlap, within, within_any
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import Route, Survey
from toolhost.scratch import Scratch


class Needs(NamedTuple):
    """All that a sandbox depends on, but for the state of the file system."""

    cwd: str
    policy: SandboxPolicy
    scratch: Scratch
    variables: tuple[tuple[str, str], ...] = ()
    """The caller's environment, for the policy's `$NAME`."""
    read_only: bool = False
    tool_grants: tuple[tuple[str, PathPattern], ...] = ()
    other_projects: frozenset[str] = frozenset()
    """Where the session's other agents write."""


class Grants:
    """It starts with nothing allowed. `gather` fills it."""

    def __init__(self, needs: Needs, survey: Survey) -> None:
        self.needs, self.survey = needs, survey
        self.home = survey.route(paths.home()).real
        self._vital = [survey.route(path).real for path in ("/tmp", *map(paths.xdg, paths.XDG_DEFAULTS))]
        self._roots = _placeholders(needs)
        self.allowed: set[tuple[str, str]] = set()
        """Real paths, each with a key of `policy.ACCESS`, or `unix` for sockets."""
        self.closed: list[Route] = []
        """To be neither read nor written."""
        self.sealed: list[Route] = []
        """Not to be written, or no tool runs."""
        self.guarded: list[Route] = []
        """Not to be written, where the kernel can see to that."""

        self._own = [survey.route(path) for path in paths.own_directories()]
        self.repository = git.find(survey, needs.cwd)
        if self.repository and self.repository.top != needs.cwd and self.is_wide(self.repository.top):
            self.repository = None  # One that keeps the whole home directory is not this project's.
        self._denied = [route for route in self._denials() if route.exists]
        self.closed += self._own + self._denied
        self._check_cwd()
        self.exposed = [needs.cwd, *needs.other_projects, paths.cache("tmp"), paths.cache("projects")]
        self.exposed = [survey.route(path).real for path in self.exposed]
        writes = [place for access, place in needs.policy.grants + needs.tool_grants if "w" in access]
        self.exposed += [r.real for place in writes for r in self.routes(place) if self._is_honest(r)]
        """Where some tool can write."""

    @property
    def top(self) -> str:
        """The root of the project's repository, or else the project."""
        return self.repository.top if self.repository else self.needs.cwd

    def can_read(self, path: str) -> bool:
        return self.is_open(path) and any(within(path, root) for root, how in self.allowed if how != "unix")

    def _denials(self) -> Iterator[Route]:
        """Work in a subdirectory can read the repository around it, so {CWD} stands for that as well."""
        needs = self.needs
        projects = {needs.cwd, *needs.other_projects, *([self.repository.top] if self.repository else [])}
        for place in needs.policy.deny:
            for root in sorted(projects) if place.root == "{CWD}" else [place.root]:
                yield from self.routes(place._replace(root=root))

    def _check_cwd(self) -> None:
        cwd = self.needs.cwd
        for what, path in (("your home directory", self.home), ("/tmp", self._vital[0])):
            if within(path, cwd):
                raise OllieError(
                    f"{cwd} {'is' if path == cwd else 'contains'} {what}, which the sandbox keeps closed; "
                    "work in a project's own directory, or pass --yolo to do without the sandbox"
                )
        for why, routes in (("is Ollie's own", self._own), ("the sandbox policy denies", self._denied)):
            for route in routes:
                if within(cwd, route.real):
                    raise OllieError(
                        f"{cwd} lies in {route.real}, which {why} and is closed to tools; "
                        "work in another directory, or pass --yolo to do without the sandbox"
                    )

    def routes(self, place: PathPattern) -> Iterator[Route]:
        if not place.root.startswith("$"):
            root = self._roots.get(place.root, place.root)
            paths = self.survey.matches(root, place.rest) if root is not None else []
            yield from map(self.survey.route, paths)
            return
        for root in dict(self.needs.variables).get(place.root[1:], "").split(":"):
            if root.startswith("/"):
                routes = map(self.survey.route, self.survey.matches(root, place.rest))
                yield from (route for route in routes if not self.is_wide(route.real))

    def infer(self, path: str, access: str = "rox") -> None:
        """Grant a path that the owner never named."""
        route = self.survey.route(path)
        if not self.is_wide(route.real):
            self.allow(route, access)

    def allow(self, route: Route, access: str, inside_own: bool = False) -> None:
        if route.exists and self._is_honest(route) and self.is_open(route.real, inside_own):
            self.allowed.add((route.real, access))

    def is_open(self, path: str, inside_own: bool = False) -> bool:
        return not any(
            within(path, route.real) and not (inside_own and route in self._own and path != route.real)
            for route in self.closed
        )

    def _is_honest(self, route: Route) -> bool:
        """Whether no tool can have laid a link on the way."""
        return not any(beneath(link, root) for link in route.links for root in self.exposed)

    def is_beyond_reach(self, path: str) -> bool:
        route = self.survey.route(path)
        return self._is_honest(route) and not within_any(route.real, self.exposed)

    def is_wide(self, path: str) -> bool:
        return any(within(vital, path) for vital in (self.home, *self._vital))


def _placeholders(needs: Needs) -> dict[str, str | None]:
    return {
        "{CWD}": needs.cwd,
        "{HOME}": paths.home(),
        "{TMPDIR}": needs.scratch.tmp,
        "{CACHE}": needs.scratch.cache,
        "{XDG_RUNTIME_DIR}": os.environ.get("XDG_RUNTIME_DIR") or None,
        **{f"{{{name}}}": paths.xdg(name) for name in paths.XDG_DEFAULTS},
    }


# Where a call's grants come from: the policy, and what git, toolchains and Ollie itself need.


_LIBRARIES = ("lib", "lib64", "libexec", "include")


def gather(needs: Needs, survey: Survey) -> Grants:
    """The order counts: what is closed comes first, and git and toolchains follow what the policy allows."""
    grants = Grants(needs, survey)
    _add_configuration(grants)
    _add_policy(grants)
    _add_git(grants)
    _add_toolchains(grants)
    _add_own(grants)
    _add_skills(grants)
    grants.guarded += map(survey.route, sandbox.project_files(needs.cwd))
    return grants


def _add_configuration(grants: Grants) -> None:
    """Dotfile managers link configuration files into a repository, which may well be the project."""
    survey = grants.survey
    for name in survey.names(paths.config()):
        route = survey.route(paths.config(name))
        if not survey.is_directory(route.real):
            (grants.sealed if name.endswith(".yaml") else grants.closed).append(route)
            continue
        inner = [survey.route(f"{route.real}/{each}") for each in survey.names(route.real)]
        routes = [route, *(each for each in inner if each.links)]
        grants.sealed += routes
        if name in ("tools", "skills"):
            grants.allowed |= {(each.real, "rox") for each in routes if _is_fair(grants, each.real, route.real)}


def _is_fair(grants: Grants, path: str, folder: str) -> bool:
    return bool(grants.survey.kind(path)) and not grants.is_wide(path) and (path == folder or grants.is_open(path))


def _add_policy(grants: Grants) -> None:
    needs, shipped = grants.needs, sandbox.shipped().grants
    for access, place in needs.policy.grants:
        routes = grants.routes(place)
        if not place.root and (access, place) in shipped:
            routes = (part for route in routes for part in _beside_home(grants, route))
        for route in routes:
            # Whatever a read-only agent could write, it could poison for those who write the project.
            is_device = grants.survey.kind(route.real) == stat.S_IFCHR
            grants.allow(route, access.replace("w", "o") if needs.read_only and not is_device else access)
    for place in needs.policy.network.unix:
        for route in grants.routes(place):
            grants.allow(route, "unix")
    for access, place in needs.tool_grants:
        for route in grants.routes(place):
            barred = needs.read_only and overlap(route.real, needs.cwd)
            grants.allow(route, access.replace("w", "o") if barred else access, inside_own=True)


def _beside_home(grants: Grants, route: Route) -> Iterator[Route]:
    """A home such as /usr/home/me or /opt/builder is no part of the system around it."""
    survey = grants.survey
    if not beneath(grants.home, route.real):
        yield route
        return
    for name in survey.names(route.real):
        inner = survey.route(f"{route.real}/{name}")
        if inner.real != grants.home and not inner.links:
            yield from _beside_home(grants, inner)


def _add_git(grants: Grants) -> None:
    survey, cwd = grants.survey, grants.needs.cwd
    files, settings = git.user_files(survey, grants.is_beyond_reach)
    for path in files:
        grants.infer(path)
    if not (repository := grants.repository):
        return
    access = {access for path, access in grants.allowed if within(cwd, path) and access != "unix"}
    if access:
        grants.infer(repository.top)
        if repository.common != cwd and not beneath(repository.common, cwd):
            grants.infer(repository.common, "rwx" if access & {"rw", "rwx"} else "rox")
            grants.exposed.append(repository.common)
    playground = [cwd, survey.route(paths.cache("tmp")).real]
    grants.guarded += map(survey.route, git.triggers(survey, repository, playground, settings))


def _add_toolchains(grants: Grants) -> None:
    """A program on PATH is of no use without its libraries, nor a virtualenv without its interpreter."""
    survey, variables = grants.survey, dict(grants.needs.variables)
    prefixes = [f"{grants.needs.cwd}/.venv"]
    for entry in variables.get("PATH", "").split(":"):
        if entry.startswith("/") and (survey.route(entry).real, "rox") in grants.allowed:
            prefix, name = os.path.split(os.path.normpath(entry))
            if name == "bin" and prefix != "/":
                prefixes.append(prefix)
                for part in (*_LIBRARIES, "pyvenv.cfg") if prefix != paths.home() else ():
                    grants.infer(f"{prefix}/{part}")
    for prefix in prefixes:
        home = re.search(r"(?m)^home *= *(/.*)/bin\s*$", survey.text(f"{prefix}/pyvenv.cfg"))
        # A tool may have written that line, so it must name a real Python, and only that is opened.
        if home and any(map(survey.kind, survey.matches(home[1], "/lib/python3*/os.py"))):
            for part in ("bin", *_LIBRARIES):
                grants.infer(f"{home[1]}/{part}")


def _add_own(grants: Grants) -> None:
    scratch = grants.needs.scratch
    for path in installation.directories():
        grants.infer(path)
    for path, access in ((scratch.bin, "rox"), (scratch.tmp, "rwx"), (scratch.tmp, "unix"), (scratch.cache, "rwx")):
        grants.allowed.add((grants.survey.route(path).real, access))
    grants.sealed.append(grants.survey.route(scratch.bin))


def _add_skills(grants: Grants) -> None:
    """A skill's instructions may send the model to the scripts and notes beside them."""
    with contextlib.suppress(ConfigError):
        text = files.decode_config(os.fsencode(grants.survey.text(embedding.path())))
        for folder in embedding.parse(embedding.path(), text).skill_dirs:
            grants.infer(folder)
