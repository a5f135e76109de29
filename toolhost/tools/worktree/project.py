"""The project's repository: the job's branch there, and the merge. The caller holds the `RepositoryLock`."""

import itertools
import os
import re
import tempfile

from protocol.messages.worktrees import MergeResult
from protocol.text import pluralize, replace_surrogates
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path
from toolhost.tools.worktree.checkout import CheckoutUpdate, lock_index
from toolhost.tools.worktree.git import Git, RepositoryLock, format_paths, join_lines
from toolhost.tools.worktree.mirror import Mirror

_MAX_NAME_CHARS = 60
_UNFINISHED_COMMANDS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "BISECT_LOG": "bisect",
}


def choose_branch(project: Git, name: str) -> str:
    """Return `ollie/NAME`, changed as little as git needs, and numbered if the project has that branch already."""
    word = re.sub(r"[~^:?*\[\\\s]+|@\{|\.\.+", "-", name[:_MAX_NAME_CHARS]).strip(".-")
    word = re.sub(r"\.lock$", "-lock", word) or "job"
    taken = {ref.removeprefix("refs/heads/") for ref in project.list_refs("refs/heads")}
    taken |= {"/".join(branch.split("/")[:2]) for branch in taken}
    first = f"ollie-{word}" if "ollie" in taken else f"ollie/{word}"  # Git cannot have both `a` and `a/b`.
    candidates = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    return next(branch for branch in candidates if branch not in taken)


def publish(project: Git, lock: RepositoryLock, mirror: Mirror) -> str:
    """Move the job's branch to its work. Return why that was not done, or "" if it was."""
    tip = mirror.state.work.tip
    old = project.resolve(mirror.branch_ref)
    if not tip or old == tip:
        return ""
    _copy_objects(project, mirror, known=[old])
    if objection := _find_objection(project, mirror, old):
        return objection
    lock.update_refs({mirror.branch_ref: (old, tip)}, "ollie: the job's work")
    return ""


def delete_branch(project: Git, lock: RepositoryLock, mirror: Mirror) -> None:
    """Delete the job's branch, unless the user has committed to it or checked it out."""
    old = project.resolve(mirror.branch_ref)
    if old and not _find_objection(project, mirror, old):
        lock.update_refs({mirror.branch_ref: (old, "")}, "ollie: drop")


def merge(project: Git, lock: RepositoryLock, mirror: Mirror) -> MergeResult:
    """Merge the job's work into the checkout's HEAD, wholly or not at all."""
    branch = mirror.state.branch
    tip = mirror.state.work.tip
    _check_job(mirror)
    notes = [f"Not merged, and still in the job's worktree: {thing}." for thing in mirror.describe_other_work()]
    if objection := publish(project, lock, mirror):
        notes.append(f"The branch {branch} was left as it is, since {objection}.")

    with lock_index(project):
        _check_project(project)
        head = project.resolve("HEAD")
        head_ref = project.current_branch()
        target = head_ref.removeprefix("refs/heads/") or "the detached HEAD"
        if not tip or tip == mirror.state.base:
            report = "The job has changed nothing."
        elif head and project.is_ancestor(tip, head):
            report = f"{branch} is already merged into {target}."
        else:
            new, conflicts = _merge_commits(project, head, tip, message=f"Merge branch '{branch}'")
            if not new:
                mirror.state.conflicts = list(map(replace_surrogates, conflicts))
                mirror.save()
                return MergeResult(target=target, commit=head, conflicts=list(map(quote_path, conflicts)) or ["."])

            update = CheckoutUpdate(project, head, new)
            update.apply()
            lock.update_refs({head_ref or "HEAD": (head, new)}, f"ollie: merge {branch}")
            report = (
                f"Merged {branch} into {target} in {project.folder}: {pluralize(len(update.paths), 'file')} changed."
            )
            if filtered := update.find_filtered(update.paths):
                notes.append(f"Git's filters were not run on {format_paths(filtered)}; see to that before you push.")
    return MergeResult(target=target, commit=head, report="\n".join([report, *notes]))


def _merge_commits(project: Git, head: str, tip: str, message: str) -> tuple[str, list[str]]:
    """Return a commit that has both, or else "" and the paths in conflict."""
    if not head or project.is_ancestor(head, tip):
        return tip, []
    tree, conflicts = project.merge_trees(head, tip)
    if conflicts is not None:
        return "", conflicts
    return project.text("commit-tree", "--no-gpg-sign", "-p", head, "-p", tip, tree, stdin=join_lines([message])), []


def _copy_objects(project: Git, mirror: Mirror, known: list[str]) -> None:
    state = mirror.state
    present = project.select_commits([*known, state.base, state.upstream])
    if state.work.tip not in present:
        with tempfile.TemporaryFile() as pack:
            mirror.git.write_pack([state.work.tip], present, pack.fileno())
            pack.seek(0)
            project.run("index-pack", "--stdin", stdin=pack.fileno())


def _find_objection(project: Git, mirror: Mirror, commit: str) -> str:
    """Return why the job's branch, which stands at `commit`, is now the user's to move, or "" if it is not."""
    if commit and commit not in mirror.state.tips:
        return "it has commits of yours"
    if f"branch {mirror.branch_ref}" in project.split("worktree", "list", "--porcelain", "-z"):
        return "you have it checked out"
    return ""


def _check_job(mirror: Mirror) -> None:
    if command := mirror.state.work.unfinished:
        raise ToolError(f"the job is in the middle of a `git {command}`; prompt it to finish that")
    if marked := mirror.find_conflict_markers():
        raise ToolError(f"the job has left conflict markers in {format_paths(marked)}; prompt it to resolve them")


def _check_project(project: Git) -> None:
    for name, command in _UNFINISHED_COMMANDS.items():
        if os.path.exists(f"{project.git_dir}/{name}"):
            raise ToolError(f"{project.folder} is in the middle of a `git {command}`; finish or abort that")
    if project.text("ls-files", "--unmerged"):
        raise ToolError(f"{project.folder} has unresolved conflicts; resolve those")
