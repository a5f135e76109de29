"""Decides how to enforce a call's grants with what this kernel offers, or refuses if they cannot be enforced."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from protocol.config import tool_limits
from protocol.config.sandbox import NetworkPolicy
from protocol.errors import OllieError
from toolhost.launcher.messages import HIDDEN, READ_ONLY, WRITABLE
from toolhost.paths import beneath, overlap, within, within_any
from toolhost.sandbox.fs_view import MISSING, FsView, ResolvedPath
from toolhost.sandbox.grants import Grants, SandboxSpec, collect_grants

_SHM = "/dev/shm"


class SandboxPlan(NamedTuple):
    """The Landlock rules and the mounts from which a sandbox is built."""

    rules: tuple[tuple[str, str], ...]
    """Paths, each with a key of `landlock_rules.RIGHTS`."""
    network: NetworkPolicy
    mounts: tuple[tuple[str, str], ...] = ()
    """Paths, outermost first, each with WRITABLE, READ_ONLY or HIDDEN."""
    pins: tuple[str, ...] = ()
    """Paths that cannot be renamed or removed."""
    forbidden: tuple[str, ...] = ()
    """Paths that must not come to exist. No mount can cover those, so they are checked after each call."""
    shm_bytes: int = 0
    """The most that the sandbox's own /dev/shm may hold. Its files take memory that the watchdog cannot see."""


def make_plan(spec: SandboxSpec, view: FsView, use_namespaces: bool) -> SandboxPlan:
    """Plan a sandbox. Raise OllieError if no tool may run with this spec."""
    grants = collect_grants(spec, view)

    # A tool could make a directory unreadable to hide what must be protected in it, and reopen it in its next call.
    for directory in sorted(view.unreadable):
        real = os.path.realpath(directory)
        if any(within(real, root) for root, _ in grants.allowed) and os.stat(real).st_uid == os.getuid():
            raise OllieError(f"the sandbox cannot see what it must protect in {real}; run chmod u+rx on that")

    if use_namespaces:
        plan = _plan_with_mounts(grants, view, spec.policy.network)
        return plan._replace(shm_bytes=spec.policy.limits.lowered_to(tool_limits.defaults()).memory)
    return _plan_without_mounts(grants, view, spec.policy.network)


def _plan_with_mounts(grants: Grants, view: FsView, network: NetworkPolicy) -> SandboxPlan:
    """Plan a sandbox in which Landlock grants whole directories, and mounts take rights away inside them."""
    writable = _writable_paths(grants, view)
    hidden = set(_paths_to_hide(grants, view))
    for path in grants.hidden + grants.read_only:
        if not path.exists and path.links and within_any(path.real, writable):
            raise OllieError(
                f"{path.links[0]} is a link to {path.real}, which does not exist and which a tool could "
                "create; remove the link"
            )

    # The owner can lift a path's protection by naming that very path as writable.
    protected = [path for path in grants.protected if path.real not in writable]
    forbidden = {path for path in protected if not path.exists or _is_planted_commondir(path, view)}
    read_only = {path.real for path in grants.read_only + protected if path.exists and path not in forbidden}
    readable = {path for path, _ in grants.allowed}
    mounts = _choose_mounts(writable=writable, readable=readable, read_only=read_only, hidden=hidden)

    # A restricted path must not be moved away either, nor may any directory or link that leads to it.
    restricted = [path for path in grants.hidden if path.exists] + grants.read_only + protected
    steps = {step for path in restricted if path not in forbidden for step in path.steps}
    steps |= {step for path in forbidden for step in path.steps if step != path.real}
    pins = [step for step in steps - mounts.keys() if _enclosing_mount_kind(step, mounts) == WRITABLE]

    rules = set(grants.allowed)
    if view.file_type("/dev/ptmx") == stat.S_IFCHR:
        # This device opens a pty in the /dev/pts beside it, which here is the namespace's own.
        rules.add(("/dev/ptmx", "rw"))

    creatable = [path for path in forbidden if _enclosing_mount_kind(path.real, mounts) == WRITABLE]
    return SandboxPlan(
        rules=tuple(sorted(rules)),
        network=network,
        mounts=tuple(mounts.items()),
        pins=tuple(sorted(pins)),
        forbidden=tuple(sorted({_first_missing_step(path, view) for path in creatable})),
    )


def _choose_mounts(writable: set[str], readable: set[str], read_only: set[str], hidden: set[str]) -> dict[str, str]:
    """Return the fewest mounts that give each path its access, outermost first."""
    mounts: dict[str, str] = {}
    for path in sorted(writable | readable | read_only | hidden):
        inherited = _enclosing_mount_kind(path, mounts)
        # The namespace's own /dev/shm covers the real one, just as a hidden directory is covered.
        is_covered = inherited == HIDDEN or (not inherited and within(path, _SHM))
        if path in hidden:
            kind = HIDDEN
        elif path in writable:
            kind = READ_ONLY if path in read_only else WRITABLE
        elif (path in read_only and inherited == WRITABLE) or (path in readable and is_covered):
            kind = READ_ONLY
        else:
            kind = inherited
        if kind != inherited:
            mounts[path] = kind
    return mounts


def _plan_without_mounts(grants: Grants, view: FsView, network: NetworkPolicy) -> SandboxPlan:
    """Plan a sandbox of Landlock rules alone, which can restrict nothing inside a writable directory."""
    writable = _writable_paths(grants, view)
    for path in grants.hidden + grants.read_only:
        for root in writable:
            if any(within(step, root) for step in (path.real, *path.links)):
                raise OllieError(
                    f"tools must be kept from {path.real}, but may write {root}, which leads to it. Without "
                    "user namespaces that cannot be enforced (`ollie doctor` says how to allow them); move "
                    "one of the two, or pass --yolo to do without the sandbox"
                )

    hidden = _paths_to_hide(grants, view)
    rules = {rule for path, access in grants.allowed for rule in _rules_excluding(path, access, hidden, view)}

    # Process pools need semaphores, which are files in /dev/shm. Allow them only if nothing else that the policy
    # names lies there, because the rule would open that too.
    shm = view.resolve(_SHM)
    named = [path.real for path in grants.hidden] + [path for path, _ in grants.allowed if path != "/"]
    if shm.exists and not any(overlap(path, shm.real) for path in named):
        rules.add((shm.real, "semaphores"))
    return SandboxPlan(rules=tuple(sorted(rules)), network=network)


def _rules_excluding(path: str, access: str, hidden: list[str], view: FsView) -> Iterator[tuple[str, str]]:
    """Yield rules that grant `path` without the hidden paths in it.

    Landlock can only allow. So to leave an entry out of a directory, every entry beside it gets a rule of its own.
    """
    hidden_inside = [other for other in hidden if beneath(other, path)]
    if not hidden_inside:
        yield path, access
        return
    if access != "unix":
        yield path, "list"
    for name in view.list_directory(path):
        entry = os.path.join(path, name)
        if entry not in hidden_inside and view.file_type(entry) not in (MISSING, stat.S_IFLNK):
            yield from _rules_excluding(entry, access, hidden_inside, view)


def _writable_paths(grants: Grants, view: FsView) -> set[str]:
    """Return the writable files and directories. Devices and pipes can be written on a read-only mount anyway."""
    granted = {path for path, access in grants.allowed if "w" in access}
    return {path for path in granted if view.file_type(path) in (stat.S_IFDIR, stat.S_IFREG)}


def _paths_to_hide(grants: Grants, view: FsView) -> list[str]:
    """Return the hidden paths that a tool could reach unless the plan prevents it."""
    return [path.real for path in grants.hidden if path.exists and _is_reachable(path.real, grants, view)]


def _is_reachable(path: str, grants: Grants, view: FsView) -> bool:
    """Return whether a grant covers a path, and its mode does not close it already, as that of /etc/shadow does."""
    covering = {access for root, access in grants.allowed if beneath(path, root)}
    needed_mode = os.X_OK if view.is_directory(path) else os.R_OK
    if not covering:
        return False
    is_read_only = covering <= {"ro", "rox"}
    return not is_read_only or os.access(path, needed_mode)


def _is_planted_commondir(path: ResolvedPath, view: FsView) -> bool:
    """Return whether this is a `commondir` in a main git directory.

    Only a linked work tree has that file. Beside `objects`, it sends git to another repository's configuration.
    """
    directory, name = os.path.split(path.real)
    return name == "commondir" and view.is_directory(f"{directory}/objects") and not view.exists(f"{directory}/gitdir")


def _first_missing_step(path: ResolvedPath, view: FsView) -> str:
    """Return the outermost path that a tool would have to create in order to create this one."""
    step = path.real
    while not view.exists(os.path.dirname(step)):
        step = os.path.dirname(step)
    return step


def _enclosing_mount_kind(path: str, mounts: dict[str, str]) -> str:
    """Return the kind of the innermost mount above a path, or "" if there is none."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        if path in mounts:
            return mounts[path]
    return ""
