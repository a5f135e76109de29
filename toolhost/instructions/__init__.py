"""Finds the rules and skills on this host: the owner's, and a project's."""

import itertools
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from protocol.config import embedding, files, sandbox
from protocol.config.sandbox import SandboxPolicy
from protocol.config.skills import SkillFile, parse
from protocol.errors import ConfigError, OllieError
from protocol.messages.instructions import Instructions, Rules, Skill
from protocol.system import paths
from protocol.text import replace_surrogates, strip_ansi
from protocol.workspace import Workspace
from toolhost.paths import beneath, within, within_any
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import Survey
from toolhost.sandbox.grants import Grants, Needs, gather
from toolhost.scratch import Scratch

# Reads AGENTS.md and SKILL.md files that may be anything: links, pipes, devices or gigabytes.


RULES_BYTES = 32 << 10
SKILL_BYTES = 64 << 10
MOST_SKILLS = 1000
_SETTLED_SECONDS = 2
"""Timestamps are coarse: a file that is younger could change again and keep them."""

Vet = Callable[[str, str], str]
"""Takes a path and where it really leads. Answers why it must not be read, or nothing."""


class Shelf:
    def __init__(self, vet: Vet, in_project: bool) -> None:
        self._vet, self._in_project = vet, in_project
        self._known: dict[str, tuple[tuple[int, int, int], Skill]] = {}

    def rules(self, path: str) -> Rules:
        try:
            data = self._read(path, RULES_BYTES + 1)
        except ConfigError as error:
            return Rules(replace_surrogates(path), error=replace_surrogates(str(error)))
        text, fault = strip_ansi(files.decode_config(data[:RULES_BYTES])).strip(), ""
        if len(data) > RULES_BYTES:
            text += "\n[The rest of this file is left out, because it is too long.]"
            fault = f"only the first {RULES_BYTES >> 10} KiB of {path} are sent; move the details to skills"
        return Rules(replace_surrogates(path), text, replace_surrogates(fault))

    def skills(self, folders: Iterable[str]) -> list[Skill]:
        known, self._known = self._known, {}
        found = []
        for name, path, info in itertools.islice(_skill_files(folders), MOST_SKILLS + 1):
            stamp = info.st_ino, info.st_size, info.st_ctime_ns
            seen = known.get(path)
            skill = seen[1] if seen and seen[0] == stamp else self._skill(name, path)
            if time.time() - info.st_ctime > _SETTLED_SECONDS and not skill.error:
                self._known[path] = stamp, skill
            found.append(skill)
        if len(found) > MOST_SKILLS:
            fault = f"{path}: there are over {MOST_SKILLS} skills, and the rest are left out; remove some"
            found[-1] = Skill(name, path, error=fault)
        return found

    def document(self, path: str) -> SkillFile:
        if len(data := self._read(path, SKILL_BYTES + 1)) > SKILL_BYTES:
            raise ConfigError(f"{path} is over {SKILL_BYTES >> 10} KiB; move the details to files beside it")
        return parse(path, files.decode_config(data))

    def _skill(self, name: str, path: str) -> Skill:
        try:
            title, description, manual, _ = self.document(path)
        except ConfigError as error:
            return Skill(name, path, error=replace_surrogates(str(error)), in_project=self._in_project)
        return Skill(name, path, title, description, manual, in_project=self._in_project)

    def _read(self, path: str, most: int) -> bytes:
        """The file is pinned first, unopened, so that what is judged is what is read."""
        try:
            pinned = os.open(path, os.O_PATH)
            try:
                if why := self._vet(path, os.readlink(f"/proc/self/fd/{pinned}")):
                    raise ConfigError(f"{path} is left out: {why}")
                info = os.fstat(pinned)
                if not stat.S_ISREG(info.st_mode) or not info.st_nlink:
                    raise ConfigError(f"{path} is left out: it is not a regular file; make it one")
                with open(os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    return file.read(most)
            finally:
                os.close(pinned)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; mend or remove it") from None


def rules_file(directory: str) -> str | None:
    return next((path for path in _spellings(directory, "AGENTS") if exists(path)), None)


def exists(path: str) -> bool:
    return os.access(path, os.F_OK, follow_symlinks=False)


def _spellings(directory: str, stem: str) -> Iterator[str]:
    """Files come from machines on which letter case makes no difference."""
    for name in (f"{stem}.md", f"{stem.lower()}.md", f"{stem.title()}.md", f"{stem}.MD"):
        yield f"{directory.rstrip('/')}/{name}"


def _skill_files(folders: Iterable[str]) -> Iterator[tuple[str, str, os.stat_result]]:
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in itertools.islice(entries, 4 * MOST_SKILLS))
        except OSError:
            continue
        for name in names:
            if not name.startswith(".") and f"{folder}{name}".isprintable():
                for path in _spellings(f"{folder}/{name}", "SKILL"):
                    if info := _look(path):
                        yield name, path, info
                        break


def _look(path: str) -> os.stat_result | None:
    """A link that leads nowhere counts too, so that somebody is told."""
    for look in (os.stat, os.lstat):
        try:
            return look(path)
        except OSError:
            continue
    return None


# The owner's rules and skills, with the shipped ones.


def _vet(path: str, real: str) -> str:
    """The owner's links may lead anywhere. But a folder in `skill_dirs` may be one that tools can write."""
    if (
        beneath(path, paths.config())
        or real.lower().endswith("skill.md")
        or beneath(real, os.path.realpath(os.path.dirname(path)))
    ):
        return ""
    return "it is a link out of its folder, to a file that is no SKILL.md; copy that file here"


SHELF = Shelf(_vet, in_project=False)


def guidance() -> Instructions:
    try:
        named = embedding.load().skill_dirs
    except ConfigError:  # The agent says so.
        named = ()
    rules = rules_file(paths.config())
    folders = paths.shipped("data", "skills"), *named, paths.config("skills")
    return Instructions([SHELF.rules(rules)] if rules else [], SHELF.skills(folders))


# A project's rules and skills. Tools write these files, so they must lead nowhere that a tool cannot go.


SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".ollie/skills")
_MOST_PROJECTS = 16
_MOST_LEVELS = 32
_NO_SCRATCH = Scratch(*[paths.cache("none")] * 3)


class Project:
    """What may be read of one project, for as long as its sandbox would be the same."""

    def __init__(self, root: str, environment: dict[str, str], yolo: bool) -> None:
        self._root, self._survey, self._yolo = root, Survey(), yolo
        self._policy: SandboxPolicy | None = None
        self._grants: Grants | None = None
        self._obstacle = ""
        try:
            self._policy = sandbox.load(root)
            self._grants = gather(Needs(root, self._policy, _NO_SCRATCH, (*environment.items(),)), self._survey)
        except (OllieError, OSError) as error:
            self._obstacle = str(error)
        self.top = self._grants.top if self._grants else root
        self.shelf = Shelf(self._vet, in_project=True)

    def still_true(self) -> bool:
        try:
            return bool(self._grants) and sandbox.load(self._root) == self._policy and self._survey.still_true()
        except OllieError:
            return False

    def skills(self, folders: list[str]) -> list[Skill]:
        """Not even the names in a closed folder are given away."""
        faults = {path: why for path in folders if (why := self._vet(path, os.path.realpath(path)))}
        return self.shelf.skills(path for path in folders if path not in faults) + [
            Skill(
                replace_surrogates(os.path.relpath(path, self.top)),
                "",
                error=replace_surrogates(f"{path} is left out: {why}"),
            )
            for path, why in faults.items()
        ]

    def _vet(self, path: str, real: str) -> str:
        # Not even to what tools may read elsewhere: /proc/self here is the tool host's.
        if not within(real, self.top) or within_any(real, ["/proc", *paths.own_directories()]):
            return "it leads out of the project; put a copy in its place"
        if self._grants:
            return "" if self._grants.can_read(real) else "the sandbox closes it to tools"
        # Nobody knows what is denied, so only an owner who does without the sandbox gets even a plain file.
        return "" if self._yolo and real == path else self._obstacle


class Projects:
    def __init__(self) -> None:
        self._recent: dict[object, Project] = {}

    def guidance(self, workspace: Workspace, yolo: bool, environment: dict[str, str]) -> Instructions:
        repository = git.find(Survey(), workspace.root)
        levels = _levels(repository.top if repository else workspace.root, workspace.cwd)
        rules = [path for level in levels if (path := rules_file(level))]
        folders = [path for level in levels for name in SKILL_FOLDERS if exists(path := f"{level}/{name}")]
        if not rules and not folders:
            return Instructions()
        project = self.find(workspace, yolo, environment)
        return Instructions(
            [project.shelf.rules(path) for path in rules if within(path, project.top)],
            project.skills([path for path in folders if within(path, project.top)]),
        )

    def find(self, workspace: Workspace, yolo: bool, environment: dict[str, str]) -> Project:
        key = workspace.root, yolo, *environment.items()
        project = self._recent.pop(key, None)
        if not project or not project.still_true():
            project = Project(workspace.root, environment, yolo)
        self._recent[key] = project
        if len(self._recent) > _MOST_PROJECTS:
            del self._recent[next(iter(self._recent))]
        return project


def _levels(top: str, cwd: str) -> list[str]:
    """The directories from one down to the other."""
    levels = [cwd]
    while levels[-1] not in (top, "/"):
        levels.append(os.path.dirname(levels[-1]))
    return levels[::-1][:_MOST_LEVELS]
