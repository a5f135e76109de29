"""Reads AGENTS.md and SKILL.md files. Such a path may lead to anything: a link, a pipe, a device or gigabytes."""

import itertools
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from protocol.config import files
from protocol.config.skills import SkillFile, parse
from protocol.errors import ConfigError
from protocol.messages.instructions import Rules, Skill
from protocol.text import replace_surrogates, strip_ansi

MAX_SKILLS = 1000
_MAX_RULES_BYTES = 32 << 10
_MAX_SKILL_BYTES = 64 << 10
_MIN_CACHE_AGE_SECONDS = 2
"""A younger file is not cached. Timestamps are coarse, so it could change again and keep the same ones."""

PathCheck = Callable[[str, str], str]
"""Takes a path and its real path. Returns the reason why the file must not be read, or "" if it may be."""


class _CachedSkill(NamedTuple):
    """A parsed skill, with the inode, size and change time that its file had."""

    signature: tuple[int, ...]
    skill: Skill


class InstructionReader:
    """Reads the rules and skills of one source, either the owner or a project, where `check_path` allows it."""

    def __init__(self, check_path: PathCheck, in_project: bool) -> None:
        self._check_path = check_path
        self._in_project = in_project
        self._skill_cache: dict[str, _CachedSkill] = {}

    def read_rules(self, path: str) -> Rules:
        """Return a rules file. If it cannot be read, or is too long, its `error` says so."""
        try:
            data = self._read_file(path, _MAX_RULES_BYTES + 1)
        except ConfigError as read_error:
            return Rules(replace_surrogates(path), error=replace_surrogates(str(read_error)))
        text = strip_ansi(files.decode_config(data[:_MAX_RULES_BYTES])).strip()
        error = ""
        if len(data) > _MAX_RULES_BYTES:
            text += "\n[The rest of this file is left out, because it is too long.]"
            error = f"only the first {_MAX_RULES_BYTES >> 10} KiB of {path} are sent; move the details to skills"
        return Rules(replace_surrogates(path), text, replace_surrogates(error))

    def list_skills(self, directories: Iterable[str]) -> list[Skill]:
        """Return the skills in some directories. One that cannot be read is listed with an `error`."""
        old_cache = self._skill_cache
        self._skill_cache = {}
        skills = []
        for name, path, info in itertools.islice(_find_skill_files(directories), MAX_SKILLS + 1):
            signature = (info.st_ino, info.st_size, info.st_ctime_ns)
            cached = old_cache.get(path)
            skill = cached.skill if cached and cached.signature == signature else self._load_skill(name, path)
            if time.time() - info.st_ctime > _MIN_CACHE_AGE_SECONDS and not skill.error:
                self._skill_cache[path] = _CachedSkill(signature, skill)
            skills.append(skill)
        if len(skills) > MAX_SKILLS:
            error = f"{path}: there are over {MAX_SKILLS} skills, and the rest are left out; remove some"
            skills[-1] = Skill(name, path, error=error)
        return skills

    def read_skill(self, path: str) -> SkillFile:
        """Read and parse a SKILL.md. Raise ConfigError if that fails."""
        data = self._read_file(path, _MAX_SKILL_BYTES + 1)
        if len(data) > _MAX_SKILL_BYTES:
            raise ConfigError(f"{path} is over {_MAX_SKILL_BYTES >> 10} KiB; move the details to files beside it")
        return parse(path, files.decode_config(data))

    def _load_skill(self, name: str, path: str) -> Skill:
        try:
            title, description, manual, _ = self.read_skill(path)
        except ConfigError as error:
            return Skill(name, path, error=replace_surrogates(str(error)), in_project=self._in_project)
        return Skill(
            name=name, path=path, title=title, description=description, manual=manual, in_project=self._in_project
        )

    def _read_file(self, path: str, limit: int) -> bytes:
        """Return up to `limit` bytes of a regular file. Raise ConfigError if it must not or cannot be read."""
        try:
            # O_PATH holds the file without opening it for I/O, so the file that is checked is the one that is read.
            path_fd = os.open(path, os.O_PATH)
            try:
                held_path = f"/proc/self/fd/{path_fd}"
                if reason := self._check_path(path, os.readlink(held_path)):
                    raise ConfigError(f"{path} is left out: {reason}")
                info = os.fstat(path_fd)
                if not stat.S_ISREG(info.st_mode) or not info.st_nlink:
                    raise ConfigError(f"{path} is left out: it is not a regular file; make it one")
                with open(os.open(held_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    return file.read(limit)
            finally:
                os.close(path_fd)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; mend or remove it") from None


def find_rules_file(directory: str) -> str | None:
    """Return the path of a directory's AGENTS.md, if it has one."""
    return next((path for path in _spellings(directory, "AGENTS") if lexists(path)), None)


def lexists(path: str) -> bool:
    """Return what `os.path.lexists` does, without the cost of an exception for each path that is absent."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def _spellings(directory: str, stem: str) -> Iterator[str]:
    """Yield the paths that STEM.md may have, since files come from machines on which letter case does not matter."""
    for name in (f"{stem}.md", f"{stem.lower()}.md", f"{stem.title()}.md", f"{stem}.MD"):
        yield f"{directory.rstrip('/')}/{name}"


def _find_skill_files(directories: Iterable[str]) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield the name, the path and the status of each DIRECTORY/NAME/SKILL.md."""
    for directory in directories:
        try:
            with os.scandir(directory) as entries:
                names = sorted(entry.name for entry in itertools.islice(entries, 4 * MAX_SKILLS))
        except OSError:
            continue
        for name in names:
            if name.startswith(".") or not f"{directory}{name}".isprintable():
                continue
            for path in _spellings(f"{directory}/{name}", "SKILL"):
                if info := _stat_file_or_link(path):
                    yield name, path, info
                    break


def _stat_file_or_link(path: str) -> os.stat_result | None:
    """Return a file's status. For a dangling link, return that of the link, so that it is reported as an error."""
    for stat_function in (os.stat, os.lstat):
        try:
            return stat_function(path)
        except OSError:
            continue
    return None
