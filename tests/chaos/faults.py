"""The faults to inject. Each is a function of a random generator and the live processes, and returns those it hit."""

import signal

RESULT_HOLDERS = {"toolhost", "launcher", "supervisor"}
"""A tool call's result may be lost when one of these dies, and in no other way."""
OTHER_ROLES = {"agent", "session", "gateway", "catalog", "forkserver", "supervisord"}


def _kill(processes):
    return [process for process in processes if process.send()]


def kill_one_of(roles):
    """Make a fault that kills one process."""
    return kill_several_of(roles, min_roles=1, max_roles=1)


def kill_several_of(roles, min_roles=2, max_roles=4):
    """Make a fault that kills one process each of some roles. Roles are drawn first, or agents would be hit most."""

    def fault(rng, processes):
        drawn_roles = rng.sample(sorted(roles), rng.randint(min_roles, max_roles))
        groups = [[process for process in processes if process.role == role] for role in drawn_roles]
        return _kill([rng.choice(group) for group in groups if group])

    return fault


def kill_all_of(roles):
    """Make a fault that kills every process of some roles."""
    return lambda rng, processes: _kill([process for process in processes if process.role in roles])


def kill_everything(rng, processes):
    """Kill all processes, as a power cut would. They are stopped first, so that none sees another die."""
    return _kill([process for process in processes if process.send(signal.SIGSTOP)])


def freeze_ssh(rng, processes):
    """Act as a network that drops every packet, which only the heartbeats can detect."""
    return [process for process in processes if process.role == "ssh" and process.send(signal.SIGSTOP)]


# Each table maps a fault to its weight.
GENTLE_FAULTS = {
    kill_one_of(OTHER_ROLES): 4,
    kill_one_of({"agent"}): 3,
    kill_several_of(OTHER_ROLES): 3,
    kill_all_of({"agent"}): 1,
}
HARSH_FAULTS = GENTLE_FAULTS | {
    kill_one_of(RESULT_HOLDERS): 5,
    kill_several_of(OTHER_ROLES | RESULT_HOLDERS): 3,
    kill_everything: 0.7,
}
LINK_FAULTS = {
    kill_all_of({"ssh"}): 6,
    freeze_ssh: 0.5,
    kill_one_of({"link"}): 3,
    kill_several_of({"ssh", "link", "agent", "gateway"}): 3,
}
"""For remote sessions. None of these may lose a result."""
