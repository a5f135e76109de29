"""Recognises and describes a lack of processes, memory or descriptors, which keeps an actor from starting for now."""

import errno
import resource
import threading

PROCESS_REMEDY = "the machine is short of processes or memory, so end some programs, or raise `ulimit -u`"
THREADS = f"no thread can be created; {PROCESS_REMEDY}"
DESCRIPTORS = "the service has too many open files; run fewer jobs at once, or raise `ulimit -Hn` and `ollie restart`"

_TASKS_PER_ACTOR = 3
"""The process, and ZeroMQ's two threads."""
_DESCRIPTORS_PER_ACTOR = 2
"""Its lifeline, and its connection to the bus."""
_RESERVED_DESCRIPTORS = 100
"""For the supervisor's own sockets, its observers, its log and its looks at /proc."""


def describe(error: OSError) -> str:
    """Return the cause and the remedy for an error in starting a process."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS):
        return DESCRIPTORS
    return f"{error.strerror or error}; {PROCESS_REMEDY}"


def has_descriptors_for(actors: int) -> bool:
    """Return whether this many actors fit. Checked ahead, because ZeroMQ would only fail to accept, in silence."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return actors * _DESCRIPTORS_PER_ACTOR + _RESERVED_DESCRIPTORS <= limit


def has_room_for_threads() -> bool:
    """Return whether an actor could start its threads now. ZeroMQ aborts a process that cannot, with no report."""
    release = threading.Event()
    started = []
    try:
        for _ in range(_TASKS_PER_ACTOR):
            thread = threading.Thread(target=release.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        return False
    finally:
        release.set()
        for thread in started:
            thread.join()
    return True
