import pytest

from support.sshd import Sshd


@pytest.fixture
def sshd(world):
    """The remote machine."""
    return Sshd(world)
