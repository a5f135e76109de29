"""What git needs from the sandbox, and the files through which it would later run code outside it."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from protocol.system import paths
from toolhost.paths import beneath, within
from toolhost.sandbox.fs_view import Survey

_SECTION = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\s*\]')
_SETTING = re.compile(r'\s*([\w-]+)\s*(?:=((?:"(?:[^"\\]|\\.)*"|[^#;"])*))?')
_INCLUDES = ("include.path", "includeif.path")
_NAMED_FILES = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir")
_MAX_FILES = 64
_MAX_MODULE_DEPTH = 8

Settings = list[tuple[str, str]]


class Repository(NamedTuple):
    top: str
    """The work tree."""
    common: str
    """The git directory that holds the objects, and any linked work trees' own directories."""


def find(survey: Survey, cwd: str) -> Repository | None:
    """The repository around `cwd`. A tool can write `.git`, so where that points must point back."""
    top = cwd
    while not survey.kind(f"{top}/.git"):
        if _is_git_directory(survey, top):
            return Repository(top, top)
        top = top.rpartition("/")[0]
        if not top:
            return None
    entry = f"{top}/.git"
    if survey.is_directory(entry):
        return Repository(top, entry)
    pointer = survey.text(entry).removeprefix("gitdir:").strip()
    own = survey.route(os.path.join(top, pointer) if pointer else entry).real
    if beneath(own, top):
        return Repository(top, own) if _is_git_directory(survey, own) else None
    parent, common = os.path.dirname(own), os.path.dirname(os.path.dirname(own))
    if parent.endswith("/worktrees") and _worktree_entry(survey, own) == entry:
        own = common
    elif top not in _work_trees(survey, own):
        return None
    return Repository(top, own) if not within(own, cwd) and _is_git_directory(survey, own) else None


def user_files(survey: Survey, trusted: Callable[[str], bool]) -> tuple[list[str], Settings]:
    """The user's configuration with the files that it names, for git gives up on one that it cannot read."""
    folder = os.path.join(paths.xdg("XDG_CONFIG_HOME"), "git")
    files, settings = _read(survey, [f"{paths.home()}/.gitconfig", f"{folder}/config"], trusted)
    named = [value for key, value in settings if key in _NAMED_FILES and value.startswith("/")]
    return [*files, *named, f"{folder}/ignore", f"{folder}/attributes"], settings


def triggers(survey: Survey, repository: Repository, playground: list[str], user: Settings) -> Iterator[str]:
    """Every path at which a change would make the owner's git run something. Not all of them exist."""
    if not survey.is_directory(f"{repository.top}/.git") and repository.top != repository.common:
        yield f"{repository.top}/.git"
    for directory in _with_modules(survey, repository.common):
        configs = [f"{directory}/config"]
        owns = [directory]
        for name in survey.names(f"{directory}/worktrees"):
            own = f"{directory}/worktrees/{name}"
            # One in the project or a TMPDIR is the agent's own business, and `git worktree remove` should work.
            if not any(beneath(os.path.dirname(_worktree_entry(survey, own)), root) for root in playground):
                owns.append(own)
                yield from (f"{own}/commondir", f"{own}/gitdir")
        if any(key == "extensions.worktreeconfig" for key, _ in _settings(survey.text(configs[0]))):
            configs += [f"{own}/config.worktree" for own in owns]
        files, settings = _read(survey, configs, lambda _: True)
        yield from (*files, f"{directory}/commondir", *_hooks(survey, f"{directory}/hooks"))
        tops = [repository.top] if directory == repository.common else _work_trees(survey, directory)
        for top in tops:
            for key, value in user + settings:
                if key == "core.hookspath":
                    yield from _hooks(survey, os.path.join(top, value))
            if top != repository.top and survey.kind(f"{top}/.git") == stat.S_IFREG:
                yield f"{top}/.git"


def _hooks(survey: Survey, folder: str) -> list[str]:
    """The folder, and those of its hooks that are links, often to a script in the work tree."""
    hooks = [f"{folder}/{name}" for name in survey.names(folder) if not name.endswith(".sample")]
    return [folder, *(hook for hook in hooks if survey.kind(hook) == stat.S_IFLNK)]


def _is_git_directory(survey: Survey, path: str) -> bool:
    return bool(survey.kind(f"{path}/HEAD")) and survey.is_directory(f"{path}/objects")


def _worktree_entry(survey: Survey, own: str) -> str:
    """The `.git` file that a linked work tree's directory says it belongs to."""
    folder, name = os.path.split(os.path.join(own, survey.text(f"{own}/gitdir").strip()))
    return os.path.join(survey.route(folder).real, name)


def _work_trees(survey: Survey, directory: str) -> list[str]:
    settings = _settings(survey.text(f"{directory}/config"))
    return [survey.route(os.path.join(directory, value)).real for key, value in settings if key == "core.worktree"]


def _with_modules(survey: Survey, directory: str) -> Iterator[str]:
    yield directory
    # A submodule's name can hold slashes, so its git directory lies at any depth.
    folders = [(f"{directory}/modules", 0)]
    for folder, depth in folders:
        if not survey.is_directory(folder) or depth > _MAX_MODULE_DEPTH:
            continue
        if depth and survey.kind(f"{folder}/config") == stat.S_IFREG:
            yield folder
            folders.append((f"{folder}/modules", depth + 1))
        else:
            folders += [(f"{folder}/{name}", depth + 1) for name in survey.names(folder)]


def _read(survey: Survey, first: list[str], trusted: Callable[[str], bool]) -> tuple[list[str], Settings]:
    """Configuration files with all that they include under any condition, and their settings."""
    files, settings = list(first), []
    for path in files:
        for key, value in _settings(survey.text(path) if trusted(path) else ""):
            settings.append((key, value))
            included = os.path.join(os.path.dirname(path), value)
            if key in _INCLUDES and included not in files and len(files) < _MAX_FILES:
                files.append(included)
    return files, settings


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """`section.key` in lower case and without any subsection, and the value, with `~` expanded."""
    section = ""
    for line in text.removeprefix("\ufeff").replace("\\\n", "").splitlines():
        if header := _SECTION.match(line):
            section, line = header[1].lower(), line[header.end() :]
        if (setting := _SETTING.match(line)) and "\0" not in line:
            value = re.sub(r'\\(.)|"', r"\1", (setting[2] or "true").strip())
            if value:
                yield f"{section}.{setting[1].lower()}", os.path.expanduser(value)
