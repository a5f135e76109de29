"""The two sources of rules and skills: the owner's config, with the shipped skills, and a project.

Tools can write a project's files, and the tool host reads them outside the sandbox. So they must not lead to anything
that a tool could not read itself.
"""

import os

from protocol.config import embedding, sandbox
from protocol.config.sandbox import SandboxPolicy
from protocol.errors import ConfigError, OllieError
from protocol.messages.instructions import Instructions, Skill
from protocol.system import paths
from protocol.text import replace_surrogates
from protocol.workspace import Workspace
from toolhost.instructions.reader import InstructionReader, find_rules_file, lexists
from toolhost.paths import beneath, within, within_any
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import FsView
from toolhost.sandbox.grants import Grants, SandboxSpec, collect_grants
from toolhost.scratch import ScratchDirs

_PROJECT_SKILL_DIRECTORIES = (".claude/skills", ".agents/skills", ".ollie/skills")
_MAX_CACHED_PROJECTS = 16
_MAX_LEVELS = 32
_UNUSED_SCRATCH = ScratchDirs(tmp=paths.cache("none"), cache=paths.cache("none"), bin=paths.cache("none"))
"""Grants are collected here only to be queried. No sandbox is built from them, so these need not exist."""


def _check_owner_path(path: str, real: str) -> str:
    """Return why one of the owner's files must not be read, or "".

    Links in the config directory may lead anywhere. But a directory in `skill_dirs` may be one that tools can write.
    """
    if (
        beneath(path, paths.config())
        or real.lower().endswith("skill.md")
        or beneath(real, os.path.realpath(os.path.dirname(path)))
    ):
        return ""
    return "it is a link out of its folder, to a file that is no SKILL.md; copy that file here"


OWNER_READER = InstructionReader(_check_owner_path, in_project=False)


def load_owner_instructions() -> Instructions:
    """Return the owner's rules, and the skills that are shipped, named in `skill_dirs`, or in the config directory."""
    try:
        skill_dirs = embedding.load().skill_dirs
    except ConfigError:  # The agent reports a broken embedding.conf.
        skill_dirs = ()
    rules_path = find_rules_file(paths.config())
    rules = [OWNER_READER.read_rules(rules_path)] if rules_path else []
    skills = OWNER_READER.list_skills([paths.shipped("data", "skills"), *skill_dirs, paths.config("skills")])
    return Instructions(rules, skills)


class _ProjectAccess:
    """Decides which files of one project may be read. It is valid for as long as the sandbox would be the same."""

    def __init__(self, root: str, environment: dict[str, str], yolo: bool) -> None:
        self._root = root
        self._yolo = yolo
        self._view = FsView()
        self._policy: SandboxPolicy | None = None
        self._grants: Grants | None = None
        self._sandbox_error = ""
        try:
            self._policy = sandbox.load(root)
            spec = SandboxSpec(root, self._policy, _UNUSED_SCRATCH, variables=tuple(environment.items()))
            self._grants = collect_grants(spec, self._view)
        except (OllieError, OSError) as error:
            self._sandbox_error = str(error)
        self.top = self._grants.top if self._grants else root
        self.reader = InstructionReader(self._check_path, in_project=True)

    def is_current(self) -> bool:
        """Return whether the policy, and every file that went into the grants, are as they were."""
        try:
            return bool(self._grants) and sandbox.load(self._root) == self._policy and self._view.is_unchanged()
        except OllieError:
            return False

    def can_read(self, real: str) -> bool:
        """Return whether tools may read the project's file or directory with this real path."""
        return not self._check_path(real, real)

    def list_skills(self, directories: list[str]) -> list[Skill]:
        """Return the skills in some directories. A refused directory gives one error, and none of the names in it."""
        allowed = []
        refused = []
        for directory in directories:
            if reason := self._check_path(directory, os.path.realpath(directory)):
                name = replace_surrogates(os.path.relpath(directory, self.top))
                refused.append(Skill(name, path="", error=replace_surrogates(f"{directory} is left out: {reason}")))
            else:
                allowed.append(directory)
        return self.reader.list_skills(allowed) + refused

    def _check_path(self, path: str, real: str) -> str:
        # A link may not even lead to something outside that tools can read: /proc/self here is the tool host's.
        if not within(real, self.top) or within_any(real, ["/proc", *paths.own_directories()]):
            return "it leads out of the project; put a copy in its place"
        if self._grants:
            return "" if self._grants.can_read(real) else "the sandbox closes it to tools"
        # Without grants it is not known what is denied. Even a plain file is read only if the sandbox is off.
        return "" if self._yolo and real == path else self._sandbox_error


class ProjectInstructions:
    """Loads projects' rules and skills, and caches what the recent projects' sandboxes allow."""

    def __init__(self) -> None:
        self._cache: dict[object, _ProjectAccess] = {}
        """Least recently used first."""

    def load(self, workspace: Workspace, yolo: bool, environment: dict[str, str]) -> Instructions:
        """Return the rules and skills of each directory from the repository's top down to the working directory."""
        repository = git.find_repository(FsView(), workspace.root)
        rules_paths = []
        skill_directories = []
        for directory in _list_levels(repository.top if repository else workspace.root, workspace.cwd):
            if rules_path := find_rules_file(directory):
                rules_paths.append(rules_path)
            candidates = [f"{directory}/{name}" for name in _PROJECT_SKILL_DIRECTORIES]
            skill_directories += [path for path in candidates if lexists(path)]
        if not rules_paths and not skill_directories:
            return Instructions()

        # The sandbox may disown the repository, as it does one that tracks the whole home directory.
        access = self._get_access(workspace.root, yolo, environment)
        rules = [access.reader.read_rules(path) for path in rules_paths if within(path, access.top)]
        skills = access.list_skills([path for path in skill_directories if within(path, access.top)])
        return Instructions(rules, skills)

    def reader_for(self, workspace: Workspace, yolo: bool, environment: dict[str, str]) -> InstructionReader:
        """Return a reader that reads only what a tool in this workspace could."""
        return self._get_access(workspace.root, yolo, environment).reader

    def can_read_cwd(self, workspace: Workspace, yolo: bool, environment: dict[str, str]) -> bool:
        """Return whether a tool in this workspace could list its working directory."""
        return yolo or self._get_access(workspace.root, yolo, environment).can_read(workspace.cwd)

    def _get_access(self, root: str, yolo: bool, environment: dict[str, str]) -> _ProjectAccess:
        key = (root, yolo, *environment.items())
        access = self._cache.pop(key, None)
        if not access or not access.is_current():
            access = _ProjectAccess(root, environment, yolo)
        self._cache[key] = access
        if len(self._cache) > _MAX_CACHED_PROJECTS:
            del self._cache[next(iter(self._cache))]
        return access


def _list_levels(top: str, cwd: str) -> list[str]:
    """Return the directories from `top` down to `cwd`, both included."""
    levels = [cwd]
    while levels[-1] not in (top, "/"):
        levels.append(os.path.dirname(levels[-1]))
    levels.reverse()
    return levels[:_MAX_LEVELS]
