import contextlib
import itertools

import pytest

from support.ninep import Py9pClient
from support.world import World

_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared():
    """One service for the tests that change nothing outside a session of their own."""
    world = World()
    world.start()
    yield world
    world.close()


@pytest.fixture
def session(shared):
    """The path of a new session in that service."""
    id = shared.rdwr("session/new", f"name=s{next(_numbers)} cwd={shared.project}")
    yield "session/" + shared.read(f"session/{id}/name").strip()
    if id in shared.read("session/idx"):
        shared.write(f"session/{id}/ctl", "kill\n")


@pytest.fixture
def agent(shared, session):
    """The path of a new agent in that session."""
    return shared.agent(session=session.removeprefix("session/"))


@pytest.fixture
def dial():
    """A function that connects python-9p to a world, until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda world, **options: stack.enter_context(Py9pClient(world.address, **options))


@pytest.fixture
def nine(shared, dial):
    """A python-9p connection to that service."""
    return dial(shared)
