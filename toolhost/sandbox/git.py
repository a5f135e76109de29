"""Finds the files that git needs in the sandbox, and those through which it would later run code outside it.

Git itself is never run for this: it would obey a configuration that a tool may have written.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from protocol.encoding import read_bom
from protocol.system import paths
from toolhost.paths import beneath, within
from toolhost.sandbox.fs_view import FsView

_SECTION_HEADER = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\s*\]')
_SETTING = re.compile(r'\s*([\w-]+)\s*(?:=((?:"(?:[^"\\]|\\.)*"|[^#;"])*))?')
_INCLUDE_KEYS = ("include.path", "includeif.path")
_PATH_KEYS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir")
_MAX_CONFIG_FILES = 64
_MAX_SUBMODULE_DEPTH = 8

GitSettings = list[tuple[str, str]]
"""Pairs of `section.key` and value."""


class Repository(NamedTuple):
    """Where a git repository is."""

    top: str
    """The top of the work tree. For a bare repository, it is the git directory."""
    common_dir: str
    """The git directory that holds the objects, and the git directories of any linked work trees."""


def find_repository(view: FsView, root: str) -> Repository | None:
    """Return the repository that contains a project's root, if there is one."""
    top = root
    while not view.exists(f"{top}/.git"):
        if _is_git_directory(view, top):
            return Repository(top=top, common_dir=top)
        top = top.rpartition("/")[0]
        if not top:
            return None

    if view.is_directory(f"{top}/.git"):
        return Repository(top=top, common_dir=f"{top}/.git")
    common_dir = _follow_git_pointer(view, top, root)
    if common_dir and _is_git_directory(view, common_dir):
        return Repository(top=top, common_dir=common_dir)
    return None


def read_user_config(view: FsView, is_trusted: Callable[[str], bool]) -> tuple[list[str], GitSettings]:
    """Return the user's config files with the files that they name, and their settings.

    Tools must be able to read all of these, because git gives up when it cannot read one.
    """
    xdg_directory = os.path.join(paths.xdg("XDG_CONFIG_HOME"), "git")
    files, settings = _read_configs(view, [f"{paths.home()}/.gitconfig", f"{xdg_directory}/config"], is_trusted)
    named_files = [value for key, value in settings if key in _PATH_KEYS and value.startswith("/")]
    return [*files, *named_files, f"{xdg_directory}/ignore", f"{xdg_directory}/attributes"], settings


def paths_that_run_code(
    view: FsView, repository: Repository, agent_directories: list[str], user_settings: GitSettings
) -> Iterator[str]:
    """Yield every path at which a change would make the owner's git run something. Not all of them exist.

    Work trees inside `agent_directories` are left out: they are the agent's own, and `git worktree remove` should work.
    """
    if not view.is_directory(f"{repository.top}/.git") and repository.top != repository.common_dir:
        yield f"{repository.top}/.git"

    for git_dir in walk_git_directories(view, repository.common_dir):
        worktree_git_dirs = _list_owners_worktrees(view, git_dir, agent_directories)
        for worktree_git_dir in worktree_git_dirs:
            yield f"{worktree_git_dir}/commondir"
            yield f"{worktree_git_dir}/gitdir"

        configs = [f"{git_dir}/config"]
        if any(key == "extensions.worktreeconfig" for key, _ in _read_settings(view, configs[0])):
            configs += [f"{directory}/config.worktree" for directory in (git_dir, *worktree_git_dirs)]
        files, settings = _read_configs(view, configs, is_trusted=lambda _: True)
        yield from files
        yield f"{git_dir}/commondir"
        yield from _list_hook_paths(view, f"{git_dir}/hooks")

        tops = [repository.top] if git_dir == repository.common_dir else _read_configured_worktrees(view, git_dir)
        for top in tops:
            for key, value in user_settings + settings:
                if key == "core.hookspath":
                    yield from _list_hook_paths(view, os.path.join(top, value))
            if top != repository.top and view.file_type(f"{top}/.git") == stat.S_IFREG:
                yield f"{top}/.git"


def _follow_git_pointer(view: FsView, top: str, root: str) -> str | None:
    """Return the common directory to which a `.git` file or link leads, or None if it may be forged.

    A tool can write `.git`. So a git directory outside the work tree counts only if it points back to that work tree,
    and lies outside the project, where no tool can have written it.
    """
    dot_git = f"{top}/.git"
    pointer = view.read_text(dot_git).removeprefix("gitdir:").strip()
    git_dir = view.resolve(os.path.join(top, pointer) if pointer else dot_git).real
    if beneath(git_dir, top):
        return git_dir

    parent = os.path.dirname(git_dir)
    if parent.endswith("/worktrees") and _read_back_pointer(view, git_dir) == dot_git:  # A linked work tree.
        common_dir = os.path.dirname(parent)
    elif top in _read_configured_worktrees(view, git_dir):  # A submodule.
        common_dir = git_dir
    else:
        return None
    return None if within(common_dir, root) else common_dir


def _is_git_directory(view: FsView, path: str) -> bool:
    return view.exists(f"{path}/HEAD") and view.is_directory(f"{path}/objects")


def walk_git_directories(view: FsView, common_dir: str) -> Iterator[str]:
    """Yield a repository's git directory, and those of all its submodules."""
    yield common_dir
    # A submodule's name can hold slashes, so its git directory may lie at any depth. The loop extends this queue.
    queue = [(f"{common_dir}/modules", 0)]
    for directory, depth in queue:
        if not view.is_directory(directory) or depth > _MAX_SUBMODULE_DEPTH:
            continue
        if depth and view.file_type(f"{directory}/config") == stat.S_IFREG:
            yield directory
            queue.append((f"{directory}/modules", depth + 1))
        else:
            queue += [(f"{directory}/{name}", depth + 1) for name in view.list_directory(directory)]


def _list_owners_worktrees(view: FsView, git_dir: str, agent_directories: list[str]) -> list[str]:
    """Return the git directories of the linked work trees that lie outside `agent_directories`."""
    found = []
    for name in view.list_directory(f"{git_dir}/worktrees"):
        worktree_git_dir = f"{git_dir}/worktrees/{name}"
        top = os.path.dirname(_read_back_pointer(view, worktree_git_dir))
        if not any(beneath(top, directory) for directory in agent_directories):
            found.append(worktree_git_dir)
    return found


def _list_hook_paths(view: FsView, directory: str) -> list[str]:
    """Return a hooks directory, and the hooks in it that are links, which often lead to a script in the work tree."""
    hooks = [f"{directory}/{name}" for name in view.list_directory(directory) if not name.endswith(".sample")]
    return [directory, *(hook for hook in hooks if view.file_type(hook) == stat.S_IFLNK)]


def _read_back_pointer(view: FsView, worktree_git_dir: str) -> str:
    """Return the `.git` file to which a linked work tree's git directory says that it belongs."""
    pointer = view.read_text(f"{worktree_git_dir}/gitdir").strip()
    directory, name = os.path.split(os.path.join(worktree_git_dir, pointer))
    return os.path.join(view.resolve(directory).real, name)


def _read_configured_worktrees(view: FsView, git_dir: str) -> list[str]:
    """Return the real paths that a git directory's `core.worktree` settings name."""
    settings = _read_settings(view, f"{git_dir}/config")
    return [view.resolve(os.path.join(git_dir, value)).real for key, value in settings if key == "core.worktree"]


def _read_configs(view: FsView, configs: list[str], is_trusted: Callable[[str], bool]) -> tuple[list[str], GitSettings]:
    """Return config files with all that they include under any condition, and the settings of the trusted ones."""
    files = list(configs)
    settings = []
    for path in files:  # The loop extends this list.
        if not is_trusted(path):
            continue
        for key, value in _read_settings(view, path):
            settings.append((key, value))
            included = os.path.join(os.path.dirname(path), value)
            if key in _INCLUDE_KEYS and included not in files and len(files) < _MAX_CONFIG_FILES:
                files.append(included)
    return files, settings


def _read_settings(view: FsView, path: str) -> Iterator[tuple[str, str]]:
    """Yield a config file's settings: `section.key` in lower case and with no subsection, and the value.

    A `~` at the start of a value is expanded.
    """
    # Git skips a UTF-8 byte-order mark, and knows no other. Values are file names, so they are decoded as such.
    data = os.fsencode(view.read_text(path))
    bom, codec = read_bom(data)
    text = os.fsdecode(data[len(bom) :] if codec == "utf-8" else data)
    section = ""
    for line in text.replace("\\\n", "").splitlines():
        if header := _SECTION_HEADER.match(line):
            section = header[1].lower()
            line = line[header.end() :]
        setting = _SETTING.match(line)
        if not setting or "\0" in line:
            continue
        quoted_value = (setting[2] or "true").strip()
        value = re.sub(r'\\(.)|"', r"\1", quoted_value)
        if value:
            yield f"{section}.{setting[1].lower()}", os.path.expanduser(value)
