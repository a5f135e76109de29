"""The job's own repository. All of this runs in the job's sandbox, because the job may have written any of it."""

import contextlib
import os
import shutil
import subprocess
import tempfile

from protocol.system import worktrees
from toolhost.tools.common.call import ToolError
from toolhost.tools.snapshot.entries import list_parents
from toolhost.tools.worktree.git import GITLINK_MODE, Git, RepositoryLock, join_paths
from toolhost.tools.worktree.mirror import BORROWED_REFS, INFO_FILES, Mirror, Work

_UNFINISHED_COMMANDS = {"rebase-merge": "rebase", "rebase-apply": "rebase", "BISECT_LOG": "bisect"}


def create_repository(top: str, mirror: Mirror, with_files: bool) -> None:
    """Give a worktree a repository that borrows the mirror's objects, and that has the job's saved work."""
    state = mirror.state
    git_dir = f"{top}/.git"
    for folder in (worktrees.DRAFT_MARKER, ".git/hooks", ".git/info"):
        os.makedirs(f"{top}/{folder}")
    object_format = mirror.git.text("rev-parse", "--show-object-format")
    command = [
        "git",
        "init",
        "--template=",
        f"--object-format={object_format}",
        f"--initial-branch={state.branch}",
        top,
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise ToolError(f"git cannot make a repository in {top}: {done.stderr.strip()}")

    with open(f"{git_dir}/objects/info/alternates", "w") as file:
        print(f"{mirror.git.folder}/objects", file=file)
    for name in (*INFO_FILES, "shallow"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(f"{mirror.git.folder}/{name}", f"{git_dir}/{name}")

    git = Git(top)
    # A filter would keep part of the job's work outside its commits, as Git LFS does.
    for key, value in (state.settings | git.disable_drivers(["filter"])).items():
        git.run("config", "--", key, value)
    if state.work.tip:
        git.run("update-ref", "-m", "ollie: start", "HEAD", state.work.tip)
        git.run("read-tree", "--reset", *(["-u", "--no-recurse-submodules"] if with_files else []), "HEAD")
    for name, commit in reversed(state.work.others.items()):
        if not name.startswith("refs/heads/"):
            git.run("update-ref", "--create-reflog", "-m", "ollie: restored", "refs/stash", commit)
        elif name != mirror.branch_ref:
            git.run("update-ref", name, commit)
    os.rmdir(f"{top}/{worktrees.DRAFT_MARKER}")


def update_borrowed_refs(git: Git, mirror: Mirror) -> None:
    """Bring the job's copies of the project's refs up to date, except those that it has moved or is standing on."""
    own = git.list_refs(*BORROWED_REFS)
    in_use = (mirror.branch_ref, git.current_branch())
    changes = {}
    for name, commit in mirror.git.list_refs(*BORROWED_REFS).items():
        old = own.get(name, "")
        if old != commit and name not in in_use and (not old or old in mirror.state.seen):
            changes[name] = (old, commit)

    # Git cannot have both `a` and `a/b`.
    folders = {folder for name in own for folder in list_parents(name)}
    possible = {
        name: change
        for name, change in changes.items()
        if name not in folders and own.keys().isdisjoint(list_parents(name))
    }
    if possible:
        with RepositoryLock(git) as lock:
            lock.update_refs(possible, "ollie: follow the project")


def collect(git: Git, mirror: Mirror, *, message: str, hidden: list[str], pack_path: str, commit: bool) -> Work:
    """Return the job's work, and write the objects that the mirror lacks to a pack.

    The job's HEAD and index stay as they are unless `commit` is set. `hidden` has the paths that the sandbox covers,
    which would otherwise seem to have been emptied.
    """
    head = git.resolve("HEAD")
    work = Work(others=_list_other_commits(git), unfinished=_find_unfinished_command(git))
    with tempfile.TemporaryDirectory() as folder:
        index = f"{folder}/index"
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(f"{git.git_dir}/index", index)  # Git goes by its time to tell which files may have changed.
        work.nested = _add_all(git, index, set(hidden))
        tree = git.text("write-tree", index=index)
        work.tip = _commit_tree(git, tree, head, message, previous=mirror.state.work.tip)
        if commit and not work.unfinished:
            _move_head(git, head, work.tip, index)

    # A job that has only gone to look at another commit still has its work on its branch.
    branch_tip = git.resolve(mirror.branch_ref)
    if work.tip == head and branch_tip and head != branch_tip and not work.unfinished:
        is_borrowed = head in mirror.state.seen and head not in mirror.state.tips
        if not head or is_borrowed or git.is_ancestor(head, branch_tip):
            work.tip = branch_tip

    known = {*mirror.state.work.commits, *mirror.state.seen, mirror.state.base}
    with open(pack_path, "wb") as pack:
        if new_commits := work.commits - known:
            git.write_pack(new_commits, known, pack.fileno())
    return work


def _list_other_commits(git: Git) -> dict[str, str]:
    others = git.list_refs("refs/heads")
    if git.resolve("refs/stash"):
        stashes = git.text("rev-list", "--walk-reflogs", "refs/stash").split()
        others |= {f"stash@{{{number}}}": commit for number, commit in enumerate(stashes)}
    return others


def _find_unfinished_command(git: Git) -> str:
    for name, command in _UNFINISHED_COMMANDS.items():
        if os.path.exists(f"{git.git_dir}/{name}"):
            return command
    return "merge" if git.text("ls-files", "--unmerged") else ""


def _add_all(git: Git, index: str, hidden: set[str]) -> list[str]:
    """Do as `git add -A` does, but leave out hidden paths and inner repositories. Return the latter."""

    def is_visible(path: str) -> bool:
        return hidden.isdisjoint([*list_parents(path), path])

    statuses = git.split("diff-files", "-z", "--name-status", "--ignore-submodules=dirty", index=index)
    changed = {path: status for status, path in zip(statuses[::2], statuses[1::2], strict=True) if is_visible(path)}
    deleted = [path for path, status in changed.items() if status == "D"]
    git.run("update-index", "--force-remove", "-z", "--stdin", stdin=join_paths(deleted), index=index)

    untracked = list(filter(is_visible, git.split("ls-files", "-z", "--others", "--exclude-standard", index=index)))
    added = [path for path in (*(changed.keys() - deleted), *untracked) if not path.endswith("/")]
    git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_paths(added), index=index)

    entries = git.split("ls-files", "-z", "--stage", index=index)
    submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(GITLINK_MODE)]
    nested = [
        path for path in submodules if os.path.isdir(f"{git.folder}/{path}") and os.listdir(f"{git.folder}/{path}")
    ]
    return nested + [path.removesuffix("/") for path in untracked if path.endswith("/")]


def _commit_tree(git: Git, tree: str, head: str, message: str, previous: str) -> str:
    """Return a commit of a tree on top of HEAD. That is HEAD itself, or the `previous` tip, if either will do."""
    merged = git.resolve("MERGE_HEAD")
    if tree == git.tree_of(head) and not merged:
        return head
    parents = [parent for parent in (head, merged) if parent]
    if git.select_commits([previous]):
        previous_tree, *previous_parents = git.text("rev-parse", f"{previous}^{{tree}}", f"{previous}^@").split()
        if (previous_tree, previous_parents) == (tree, parents):
            return previous
    options = [word for parent in parents for word in ("-p", parent)]
    return git.text("commit-tree", "--no-gpg-sign", *options, tree, stdin=f"{message}\n".encode())


def _move_head(git: Git, head: str, tip: str, index: str) -> None:
    """Make a commit of the job's files its HEAD. The index goes first, so that an interruption only stages them."""
    if tip == head:
        return
    with RepositoryLock(git) as lock:
        draft = f"{git.git_dir}/ollie-index"
        shutil.copy2(index, draft)
        os.rename(draft, f"{git.git_dir}/index")
        lock.update_refs({git.current_branch() or "HEAD": (head, tip)}, "ollie: commit what was left")
        git.run("merge", "--quit")
