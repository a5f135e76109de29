"""The steps of the worktree program. Any of them can be killed at any moment, and repeated.

In the job's sandbox:

    checkout    make the job's repository if it has none, and update its copies of the project's refs
    collect     describe the job's work, and write its new objects to a pack

Outside it or, for a sub-agent, in its parent's:

    fetch       make or update the mirror, and copy the included files into a new worktree
    save        take collected work into the mirror, and move the job's branch in the project to it
    diff        show the saved work as a patch
    recognize   say whether a checkout is of the job's repository
    merge       merge the saved work into a checkout
    unmerged    say which of the saved work the project does not have
    delete      delete the job's branch
"""

import contextlib
import fcntl
import os

import msgspec

from protocol.errors import OllieError
from protocol.messages.worktrees import MergeResult
from protocol.system import worktrees
from protocol.text import replace_surrogates
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.worktree import git, include, job, project
from toolhost.tools.worktree.git import Git, RepositoryLock
from toolhost.tools.worktree.mirror import Mirror, Work, empty_folder


class StepRequest(msgspec.Struct, kw_only=True):
    """A step, and what it works on."""

    step: str
    origin: worktrees.Origin
    top: str
    """The worktree."""
    pack: str
    """The file through which the job's objects leave its sandbox."""
    hidden: list[str] = []
    """The paths in the worktree that the sandbox covers."""
    work: Work | None = None
    checkout: str = ""
    commit: bool = False
    binary: bool = False

    @property
    def mirror(self) -> str:
        """The mirror's folder."""
        return worktrees.mirror_of(self.top)


def run(arguments: Arguments) -> str:
    """Run one step, and return its answer as the only item of a JSON array."""
    request = msgspec.json.decode(arguments.text("request"), type=StepRequest)
    # A run that an earlier tool host began may not be dead yet. The lock ends with this process.
    fcntl.flock(os.open(request.mirror, os.O_RDONLY), fcntl.LOCK_EX)
    try:
        return msgspec.json.encode([_STEPS[request.step](request)]).decode()
    except OllieError as error:
        raise ToolError(str(error)) from None
    except OSError as error:
        raise ToolError(f"cannot use {error.filename or request.top}: {error.strerror or error}") from None


def _checkout(request: StepRequest) -> None:
    mirror = Mirror(request.mirror)
    if not worktrees.has_repository(request.top):
        job.create_repository(request.top, mirror, with_files=not request.origin.is_checked_out)
    with contextlib.suppress(ToolError):  # A job that has broken its repository needs a turn in which to repair it.
        job.update_borrowed_refs(Git(request.top), mirror)
    os.makedirs(request.top + request.origin.folder, exist_ok=True)


def _collect(request: StepRequest) -> Work:
    spec = request.origin.spec
    message = spec.title or f"Work of the job {spec.name}"
    work = job.collect(
        Git(request.top),
        Mirror(request.mirror),
        message=message,
        hidden=request.hidden,
        pack_path=request.pack,
        commit=request.commit,
    )
    work.others = {replace_surrogates(name): commit for name, commit in work.others.items()}
    work.nested = list(map(replace_surrogates, work.nested))
    return work


def _fetch(request: StepRequest) -> str:
    """Return the job's branch."""
    origin = request.origin
    mirror = Mirror(request.mirror) if Mirror.exists(request.mirror) else _create_mirror(request)
    with contextlib.suppress(ToolError):  # The job can work on without its project.
        mirror.fetch(_open_project(origin.project))
    if not origin.is_checked_out:
        empty_folder(request.top)
        if os.path.lexists(f"{origin.project}/.git"):
            include.copy_included(Git(origin.project), request.top, exclude_path=f"{request.mirror}/info/exclude")
    return mirror.state.branch


def _create_mirror(request: StepRequest) -> Mirror:
    """Make the mirror and the branch. If the job has had a mirror before, its branch is all that is left of it."""
    git.check_version()
    spec = request.origin.spec
    repository = _open_project(request.origin.project)
    with RepositoryLock(repository) as lock:
        branch = spec.branch or project.choose_branch(repository, spec.name)
        start = repository.resolve(f"refs/heads/{branch}") or repository.resolve("HEAD")
        mirror = Mirror.create(request.mirror, repository, branch, start)
        project.publish(repository, lock, mirror)
    return mirror


def _save(request: StepRequest) -> tuple[str, int, str]:
    """Return the branch, the number of changed files, and why the branch lacks the work, if it does."""
    assert request.work
    mirror = Mirror(request.mirror)
    mirror.accept(request.work, request.pack)
    try:
        repository = _open_project(request.origin.project)
        with RepositoryLock(repository) as lock:
            unpublished = project.publish(repository, lock, mirror)
    except (ToolError, OSError) as error:
        unpublished = replace_surrogates(str(error))
    return mirror.state.branch, mirror.count_changed_files(), unpublished


def _diff(request: StepRequest) -> str:
    return Mirror(request.mirror).format_patch(request.binary)


def _recognize(request: StepRequest) -> bool:
    candidate = Git(request.checkout)
    if os.path.lexists(f"{request.origin.project}/.git"):
        return os.path.samefile(candidate.common_dir, Git(request.origin.project).common_dir)
    if not Mirror.exists(request.mirror):
        return bool(candidate.resolve(f"refs/heads/{request.origin.spec.branch}"))
    state = Mirror(request.mirror).state
    return bool(candidate.select_commits([state.base, *state.tips]))


def _merge(request: StepRequest) -> MergeResult:
    mirror = Mirror(request.mirror)
    repository = _open_project(request.checkout)
    with RepositoryLock(repository) as lock:
        result = project.merge(repository, lock, mirror)
    mirror.fetch(repository)
    target = replace_surrogates(result.target)
    return msgspec.structs.replace(result, target=target, report=replace_surrogates(result.report))


def _list_unmerged(request: StepRequest) -> tuple[bool, list[str]]:
    """Return whether the job's tip is unmerged, and the words for its other work."""
    mirror = Mirror(request.mirror)
    if os.path.lexists(f"{request.origin.project}/.git"):
        mirror.fetch(Git(request.origin.project))
    return mirror.has_unmerged_tip(), mirror.describe_other_work()


def _delete(request: StepRequest) -> None:
    if Mirror.exists(request.mirror):
        repository = _open_project(request.origin.project)
        with RepositoryLock(repository) as lock:
            project.delete_branch(repository, lock, Mirror(request.mirror))


def _open_project(top: str) -> Git:
    if not os.path.lexists(f"{top}/.git"):
        raise ToolError(f"the repository in {top} is gone; if it was moved, run `ollie merge` or `ollie drop` there")
    return Git(top)


_STEPS = {
    "checkout": _checkout,
    "collect": _collect,
    "fetch": _fetch,
    "save": _save,
    "diff": _diff,
    "recognize": _recognize,
    "merge": _merge,
    "unmerged": _list_unmerged,
    "delete": _delete,
}
