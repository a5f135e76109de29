"""Decides how to enforce a call's grants with what this kernel offers, or refuses."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from protocol.config.sandbox import NetworkPolicy
from protocol.errors import OllieError
from toolhost.launcher.messages import HIDDEN, READ_ONLY, WRITABLE
from toolhost.paths import beneath, overlap, within, within_any
from toolhost.sandbox.fs_view import Route, Survey
from toolhost.sandbox.grants import Grants, Needs, gather

_SHM = "/dev/shm"


class Plan(NamedTuple):
    rules: tuple[tuple[str, str], ...]
    """Paths, each with a key of `ruleset.RIGHTS`."""
    network: NetworkPolicy
    mounts: tuple[tuple[str, str], ...] = ()
    pins: tuple[str, ...] = ()
    unwanted: tuple[str, ...] = ()
    """Paths that must not come to exist. No mount can cover those, so they are checked after each call."""


def make(needs: Needs, survey: Survey, namespaces: bool) -> Plan:
    grants = gather(needs, survey)
    # A tool could shut a directory to hide from the survey what is to be protected, and open it next call.
    for directory in sorted(survey.blind):
        real = os.path.realpath(directory)
        if any(within(real, root) for root, _ in grants.allowed) and os.stat(real).st_uid == os.getuid():
            raise OllieError(f"the sandbox cannot see what it must protect in {real}; run chmod u+rx on that")
    return (_with_mounts if namespaces else _with_rules_alone)(grants, survey, needs.policy.network)


def _with_mounts(grants: Grants, survey: Survey, network: NetworkPolicy) -> Plan:
    writable = _writable(grants, survey)
    closed = {route.real for route in grants.closed if route.exists and _is_reachable(route.real, grants, survey)}
    for route in grants.closed + grants.sealed:
        if not route.exists and route.links and within_any(route.real, writable):
            raise OllieError(
                f"{route.links[0]} is a link to {route.real}, which does not exist and which a tool could "
                "create; remove the link"
            )
    # An owner who names a guarded path as writable means it.
    guarded = [route for route in grants.guarded if route.real not in writable]
    unwanted = {r for r in guarded if not r.exists or _is_planted(r, survey)}
    kept = {route.real for route in grants.sealed + guarded if route.exists and route not in unwanted}
    mounts = _mounts(writable, readable={path for path, _ in grants.allowed}, kept=kept, closed=closed)

    # What is protected must not be moved away either, nor any directory or link that leads to it.
    routes = [route for route in grants.closed if route.exists] + grants.sealed + guarded
    steps = {step for route in routes if route not in unwanted for step in route.steps}
    steps |= {step for route in unwanted for step in route.steps if step != route.real}
    # It opens a pty in whichever /dev/pts lies beside it, which here is the namespace's own.
    ptmx = {("/dev/ptmx", "rw")} if survey.kind("/dev/ptmx") == stat.S_IFCHR else set()
    return Plan(
        rules=tuple(sorted(grants.allowed | ptmx)),
        network=network,
        mounts=tuple(mounts.items()),
        pins=tuple(sorted(s for s in steps - mounts.keys() if _innermost(s, mounts) == WRITABLE)),
        unwanted=tuple(sorted({_first_gap(r, survey) for r in unwanted if _innermost(r.real, mounts) == WRITABLE})),
    )


def _mounts(writable: set[str], readable: set[str], kept: set[str], closed: set[str]) -> dict[str, str]:
    """The fewest mounts that give each path its due, outermost first."""
    mounts: dict[str, str] = {}
    for path in sorted(writable | readable | kept | closed):
        kind = outer = _innermost(path, mounts)
        covered = outer == HIDDEN or (not outer and within(path, _SHM))
        if path in closed:
            kind = HIDDEN
        elif path in writable:
            kind = READ_ONLY if path in kept else WRITABLE
        elif (path in kept and outer == WRITABLE) or (path in readable and covered):
            kind = READ_ONLY
        if kind != outer:
            mounts[path] = kind
    return mounts


def _with_rules_alone(grants: Grants, survey: Survey, network: NetworkPolicy) -> Plan:
    writable = _writable(grants, survey)
    for route in grants.closed + grants.sealed:
        for root in writable:
            if any(within(step, root) for step in (route.real, *route.links)):
                raise OllieError(
                    f"tools must be kept from {route.real}, but may write {root}, which leads to it. Without "
                    "user namespaces that cannot be enforced (`ollie doctor` says how to allow them); move "
                    "one of the two, or pass --yolo to do without the sandbox"
                )
    closed = [route.real for route in grants.closed if route.exists and _is_reachable(route.real, grants, survey)]
    rules = {rule for path, access in grants.allowed for rule in _around(path, access, closed, survey)}
    # Process pools need semaphores, which are files here. Not if that would open more than other semaphores.
    shm = survey.route(_SHM)
    named = [route.real for route in grants.closed] + [path for path, _ in grants.allowed if path != "/"]
    if shm.exists and not any(overlap(path, shm.real) for path in named):
        rules.add((shm.real, "semaphores"))
    return Plan(tuple(sorted(rules)), network)


def _around(path: str, access: str, closed: list[str], survey: Survey) -> Iterator[tuple[str, str]]:
    """Landlock can only allow. To leave something out of a directory, allow everything beside it."""
    inside = [each for each in closed if beneath(each, path)]
    if not inside:
        yield path, access
        return
    if access != "unix":
        yield path, "list"
    for name in survey.names(path):
        entry = os.path.join(path, name)
        if entry not in inside and survey.kind(entry) not in (0, stat.S_IFLNK):
            yield from _around(entry, access, inside, survey)


def _writable(grants: Grants, survey: Survey) -> set[str]:
    """Devices and pipes are left out: a read-only mount does not stop writes to them."""
    paths = {path for path, access in grants.allowed if "w" in access}
    return {path for path in paths if survey.kind(path) in (stat.S_IFDIR, stat.S_IFREG)}


def _is_reachable(path: str, grants: Grants, survey: Survey) -> bool:
    """Whether closing a path takes any work. An ordinary user cannot read /etc/shadow in any case."""
    covering = {access for root, access in grants.allowed if beneath(path, root)}
    needed = os.X_OK if survey.is_directory(path) else os.R_OK
    return bool(covering) and (not covering <= {"ro", "rox"} or os.access(path, needed))


def _is_planted(route: Route, survey: Survey) -> bool:
    """Only a linked work tree has a `commondir`. Beside objects it sends git to another's configuration."""
    folder, name = os.path.split(route.real)
    return name == "commondir" and survey.is_directory(f"{folder}/objects") and not survey.kind(f"{folder}/gitdir")


def _first_gap(route: Route, survey: Survey) -> str:
    path = route.real
    while not survey.kind(os.path.dirname(path)):
        path = os.path.dirname(path)
    return path


def _innermost(path: str, mounts: dict[str, str]) -> str:
    """The kind of the mount that holds a path, or nothing."""
    while path != "/":
        if (path := path.rpartition("/")[0] or "/") in mounts:
            return mounts[path]
    return ""
