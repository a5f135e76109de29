"""The faults to inject, and the tables from which a run draws them.

A fault's function takes a random generator and the `Scene`. It returns the processes that it hit, or for a fault that
hits none, whether it took effect.
"""

import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from chaos.surroundings import FlakyServer, SmallDisk, Typist
from support.census import Process

RESULT_HOLDERS = {"toolhost", "launcher", "supervisor"}
"""A tool call's result may be lost when one of these dies or is replaced, and in no other way."""
OTHER_ROLES = {"agent", "session", "gateway", "catalog", "forkserver", "supervisord"}
ALL_ROLES = RESULT_HOLDERS | OTHER_ROLES

KILL = "kill"
FREEZE = "freeze"
"""SIGSTOP for good. The service has to notice it."""
FREEZE_SECONDS = 4


class Scene(NamedTuple):
    """All that a fault can act on."""

    processes: list[Process]
    server: FlakyServer
    disk: SmallDisk | None
    typist: Typist | None
    loss_times: list[float]
    """The moments at which a tool call's result may have been lost."""


class Fault(NamedTuple):
    """One entry in a table of faults."""

    kind: str
    inject: Callable
    weight: float


def _signal(processes, number=signal.SIGKILL):
    return [process for process in processes if process.send(number)]


def _draw(rng, processes, roles, count):
    """Return one process each of some roles. Roles are drawn first, or agents would be hit most."""
    groups = [[process for process in processes if process.role == role] for role in rng.sample(sorted(roles), count)]
    return [rng.choice(group) for group in groups if group]


def kill_one_of(roles):
    return lambda rng, scene: _signal(_draw(rng, scene.processes, roles, 1))


def kill_several_of(roles):
    return lambda rng, scene: _signal(_draw(rng, scene.processes, roles, rng.randint(2, 4)))


def kill_all_of(roles):
    return lambda rng, scene: _signal([process for process in scene.processes if process.role in roles])


def kill_everything(rng, scene):
    """Kill all processes, as a power cut would. They are stopped first, so that none sees another die."""
    return _signal(_signal(scene.processes, signal.SIGSTOP))


def freeze_one_of(roles):
    return lambda rng, scene: _signal(_draw(rng, scene.processes, roles, 1), signal.SIGSTOP)


def _pause(scene, processes, seconds):
    started_at = time.time()
    stopped = _signal(processes, signal.SIGSTOP)

    def resume():
        _signal(stopped, signal.SIGCONT)
        # On a busy machine this timer can be so late that the pause has become a freeze.
        if any(process.role in RESULT_HOLDERS for process in stopped):
            scene.loss_times.extend(range(int(started_at) + FREEZE_SECONDS - 1, int(time.time()) + 1))

    threading.Timer(seconds, resume).start()
    return stopped


def pause_one(rng, scene):
    """Stop a process for a moment, as a busy machine does. This must not pass for a freeze."""
    return _pause(scene, _draw(rng, scene.processes, ALL_ROLES, 1), rng.uniform(0.01, 0.3))


def pause_everything(rng, scene):
    """Stop all processes together for a while, as a laptop that is suspended does."""
    return _pause(scene, scene.processes, rng.uniform(0.1, 2))


def start_outage(rng, scene):
    return scene.server.refuse_for(rng.uniform(0.05, 0.4), rng.choice([502, 503, 504, 529]))


def start_rate_limit(rng, scene):
    return scene.server.refuse_for(rng.uniform(0.05, 0.4), 429)


def fill_disk(rng, scene):
    return scene.disk.fill_for(rng.uniform(0.05, 0.5))


def edit_a_file(rng, scene):
    return scene.typist.edit(rng)


GENTLE_FAULTS = [
    Fault(KILL, kill_one_of(OTHER_ROLES), 4),
    Fault(KILL, kill_one_of({"agent"}), 3),
    Fault(KILL, kill_several_of(OTHER_ROLES), 3),
    Fault(KILL, kill_all_of({"agent"}), 1),
]
HARSH_FAULTS = [
    *GENTLE_FAULTS,
    Fault(KILL, kill_one_of(RESULT_HOLDERS), 5),
    Fault(KILL, kill_several_of(ALL_ROLES), 3),
    Fault(KILL, kill_everything, 0.7),
]
LINK_FAULTS = [
    Fault(KILL, kill_all_of({"ssh"}), 6),
    Fault(FREEZE, freeze_one_of({"ssh"}), 0.5),  # A network that drops every packet, which only heartbeats detect.
    Fault(KILL, kill_one_of({"link"}), 3),
    Fault(KILL, kill_several_of({"ssh", "link", "agent", "gateway"}), 3),
]
"""For remote sessions. None of these may lose a result."""
EVERYDAY_FAULTS = [
    Fault("edit", edit_a_file, 35),
    Fault("pause", pause_one, 30),
    Fault("pause", pause_everything, 0.5),
    Fault("outage", start_outage, 9),
    Fault("rate limit", start_rate_limit, 9),
    Fault("full disk", fill_disk, 6),
    Fault(KILL, kill_one_of(ALL_ROLES), 5),
    Fault(KILL, kill_everything, 0.2),
    Fault(FREEZE, freeze_one_of(ALL_ROLES), 0.3),
]
