"""The mirror: a bare copy of the project's repository, to which the job's work is added.

Its objects are hard links to the project's where that is possible, and it is never pruned. So nothing that happens to
the project costs the job its history or its saved work.
"""

import glob
import os
import re
import shutil
import tempfile
from typing import Annotated

import msgspec

from protocol.system import disk, worktrees
from protocol.text import pluralize
from toolhost.tools.common.call import ToolError
from toolhost.tools.worktree.git import FALLBACK_IDENTITY, Git, format_paths, join_lines

CommitId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]
"""It is empty where there is no commit."""

BORROWED_REFS = ("refs/heads", "refs/remotes", "refs/tags")
INFO_FILES = ("info/exclude", "info/attributes")
_COPIED_SETTINGS = ("user.name", "user.email", "core.autocrlf", "core.eol")
_MAX_PATCH_BYTES = 32 << 20
_FILE_HEADER = re.compile(rb"^(?=diff --git )", re.MULTILINE)


class Work(msgspec.Struct, kw_only=True):
    """What a job has in its worktree. It comes out of the job's sandbox, so none of it is trusted."""

    tip: CommitId = ""
    """Its HEAD, or a commit on top of that with what it has not committed."""
    others: dict[str, CommitId] = {}
    """Its branches and its stashes, by their full names."""
    nested: list[str] = []
    """The folders that are repositories of their own, or submodules with files in them."""
    unfinished: str = ""
    """The git command that it has stopped in the middle of."""

    @property
    def commits(self) -> set[str]:
        """All the commits that it names."""
        return {self.tip, *self.others.values()} - {""}


class MirrorState(msgspec.Struct, kw_only=True):
    """What the mirror knows beside its objects. A mirror without this file is incomplete."""

    branch: str
    base: str
    """The project's newest commit that the job has built on, from which its changes are measured."""
    work: Work
    tips: set[str]
    """Every tip that the work has had. A branch that stands at any other commit was moved by the user."""
    upstream: str = ""
    """The project's HEAD when it was last seen."""
    seen: set[str] = set()
    """Every commit at which a branch of the project has been seen."""
    conflicts: list[str] = []
    """The paths that were in conflict at the last attempt to merge."""
    settings: dict[str, str] = {}
    """Those of the project's configuration that the job's repository gets."""


class Mirror:
    """A complete mirror."""

    def __init__(self, folder: str) -> None:
        self.git = Git(folder, bare=True)
        with open(_state_path(folder), "rb") as file:
            self.state = msgspec.json.decode(file.read(), type=MirrorState)

    @staticmethod
    def exists(folder: str) -> bool:
        """Return whether a folder holds a complete mirror."""
        return os.path.exists(_state_path(folder))

    @classmethod
    def create(cls, folder: str, project: Git, branch: str, start: str) -> "Mirror":
        """Make the mirror, in a folder that may hold an earlier attempt. The job's work starts at `start`."""
        empty_folder(folder)
        source = Git(project.common_dir, bare=True)
        source.run("clone", "--quiet", "--mirror", "--dissociate", "--template=", "--", source.folder, folder)
        os.makedirs(f"{folder}/info", exist_ok=True)
        for name in INFO_FILES:
            if project.has_file(f"{project.common_dir}/{name}"):
                shutil.copyfile(f"{project.common_dir}/{name}", f"{folder}/{name}")

        head = project.resolve("HEAD")
        base = project.text("merge-base", head, start, may_exit=[1]) if head and start else ""
        settings = FALLBACK_IDENTITY | {key: project.config[key] for key in _COPIED_SETTINGS if project.config.get(key)}
        state = MirrorState(branch=branch, base=base, work=Work(tip=start), tips={start}, settings=settings)
        disk.write_atomic(_state_path(folder), msgspec.json.encode(state))
        return cls(folder)

    @property
    def branch_ref(self) -> str:
        """The full name of the job's branch."""
        return f"refs/heads/{self.state.branch}"

    def save(self) -> None:
        """Store the state."""
        disk.write_atomic(_state_path(self.git.folder), msgspec.json.encode(self.state))

    def fetch(self, project: Git) -> None:
        """Bring the copies of the project's branches, tags and HEAD up to date."""
        for pattern in ("refs/**/*.lock", "*.lock", "*.new"):  # Only a run that was killed can have left these.
            for leftover in glob.glob(pattern, root_dir=self.git.folder, recursive=True):
                os.unlink(f"{self.git.folder}/{leftover}")

        has_head = bool(project.resolve("HEAD"))
        refspecs = [f"+{prefix}/*:{prefix}/*" for prefix in BORROWED_REFS]
        if has_head:
            refspecs.append("+HEAD:refs/upstream")
        options = ("--quiet", "--prune", "--update-shallow", "--no-tags", "--no-recurse-submodules")
        self.git.run("fetch", *options, "--no-write-fetch-head", "--", project.folder, *refspecs)

        self.state.upstream = self.git.resolve("refs/upstream") if has_head else ""
        self.state.seen |= set(self._list_project_commits("refs/heads", "refs/remotes"))
        self.save()

    def accept(self, work: Work, pack_path: str) -> None:
        """Check a job's work and the pack with its new objects, and store both."""
        with open(pack_path, "rb") as pack:
            if os.fstat(pack.fileno()).st_size:
                self.git.run("index-pack", "--stdin", "--strict", stdin=pack.fileno())
        if set(self.git.select_commits(work.commits)) != work.commits:
            raise ToolError("the job's repository names commits that it does not have; run `git fsck` in its worktree")

        state = self.state
        state.work = work
        if work.tip and state.upstream:
            # The base moves when the job takes in the project's commits, but not when the project takes in the job's.
            candidates = filter(None, (state.base, state.upstream))
            base = self.git.text("merge-base", work.tip, *candidates, may_exit=[1])
            if base and base not in state.tips:
                state.base = base
        state.tips.add(work.tip)
        self.save()

    def count_changed_files(self) -> int:
        """Return how many files the job has changed."""
        return len(self.git.split("diff-tree", "-r", "-z", "-M", "--name-only", *self._compared_trees()))

    def format_patch(self, binary: bool) -> str:
        """Return the job's changes as a patch, followed by a line for each thing that it leaves out."""
        parts, is_cut = self._diff_files(binary)
        if binary and not all(map(_is_utf8, parts)):
            # A patch travels as UTF-8, so text in any other encoding has to be sent as binary data.
            with tempfile.NamedTemporaryFile("w") as attributes:
                print("* -diff", file=attributes, flush=True)
                encoded, is_also_cut = self._diff_files(binary, "-c", f"core.attributesFile={attributes.name}")
            parts = [part if _is_utf8(part) else other for part, other in zip(parts, encoded, strict=False)]
            is_cut |= is_also_cut

        notes = [f"[Not shown: {thing}.]\n" for thing in self.describe_other_work()]
        if is_cut:
            notes.append(f"[The rest did not fit. It is on the branch {self.state.branch}.]\n")
        return b"".join(parts).decode(errors="replace") + "".join(notes)

    def has_unmerged_tip(self) -> bool:
        """Return whether the job's tip has changes that the project, as last seen, has only on the job's branch."""
        state = self.state
        if not self._has_own_commits(state.work.tip, [state.base, *self._list_project_commits(*BORROWED_REFS)]):
            return False
        if not state.upstream:
            return True
        tree, conflicts = self.git.merge_trees(state.upstream, state.work.tip)  # The user may have squashed it.
        return conflicts is not None or tree != self.git.tree_of(state.upstream)

    def describe_other_work(self) -> list[str]:
        """Return the words for each piece of the job's work that its tip does not have."""
        work = self.state.work
        known = [work.tip, self.state.base, *self.state.seen]
        names = [name for name, commit in work.others.items() if self._has_own_commits(commit, known)]
        found = [re.sub("^refs/heads/", "the branch ", name) for name in names]
        if work.nested:
            found.append(f"{pluralize(len(work.nested), 'inner git folder')} ({format_paths(work.nested)})")
        return found

    def find_conflict_markers(self) -> list[str]:
        """Return the paths that were in conflict, and in which the job has left markers."""
        tip = self.state.work.tip
        if not self.state.conflicts or not tip:
            return []
        options = ("-z", "-l", "-G", "--no-textconv", "-e", "^<<<<<<< ")
        found = self.git.split("grep", *options, tip, "--", *self.state.conflicts, may_exit=[1])
        return [name.removeprefix(f"{tip}:") for name in found]

    def _list_project_commits(self, *prefixes: str) -> list[str]:
        """Return the project's HEAD and the ids of its refs, without the job's own branch."""
        refs = self.git.list_refs(*prefixes)
        refs.pop(self.branch_ref, None)
        return [commit for commit in (self.state.upstream, *refs.values()) if commit]

    def _has_own_commits(self, commit: str, known: list[str]) -> bool:
        if not commit or commit in known:
            return False
        revisions = [commit, *(f"^{other}" for other in known if other)]
        return bool(self.git.text("rev-list", "--max-count=1", "--stdin", stdin=join_lines(revisions)))

    def _compared_trees(self) -> tuple[str, str]:
        base = self.state.base or self.git.empty_tree
        return base, self.state.work.tip or base

    def _diff_files(self, binary: bool, *settings: str) -> tuple[list[bytes], bool]:
        """Return the patch of each file that fits in the size limit, and whether there are more."""
        options = ["-r", "-p", "-M", "--no-ext-diff", "--no-textconv", *(["--binary"] if binary else [])]
        with tempfile.TemporaryFile() as output:
            self.git.run(*settings, "diff-tree", *options, *self._compared_trees(), stdout=output.fileno())
            output.seek(0)
            patch = output.read(_MAX_PATCH_BYTES)
        parts = _FILE_HEADER.split(patch)[1:]
        is_cut = len(patch) == _MAX_PATCH_BYTES
        return parts[:-1] if is_cut else parts, is_cut


def empty_folder(folder: str) -> None:
    """Delete all that is in a folder. The folder stays, since a sandbox's grant is tied to it."""
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry)
        else:
            os.unlink(entry)


def _state_path(folder: str) -> str:
    return f"{folder}/{worktrees.MIRROR_STATE_FILE}"


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data
