import pytest

from protocol.messages.toolhost import ForgetSession
from support.hosted import MACHINES, Host, Machine


@pytest.fixture(scope="package")
def hosts():
    """Starting a tool host takes longer than most tests, so they share one for each kind of machine."""
    running = {}
    yield running
    for host in running.values():
        host.close()


@pytest.fixture
def host_on(hosts):
    """A function that returns a freshly reset tool host for a kind of machine."""
    used = []

    def get(machine):
        if machine not in hosts:
            hosts[machine] = Host(machine)
        used.append(hosts[machine])
        used[-1].reset()
        return used[-1]

    yield get
    for host in used:
        host.ask(ForgetSession(host.session))


@pytest.fixture
def host(host_on):
    return host_on(Machine())


@pytest.fixture(params=MACHINES, ids=str)
def anywhere(host_on, request):
    """Runs the test on every kind of machine."""
    return host_on(request.param)


@pytest.fixture(params=[each for each in MACHINES if each.namespaces], ids=str)
def with_namespaces(host_on, request):
    return host_on(request.param)


@pytest.fixture(params=[each for each in MACHINES if not each.namespaces], ids=str)
def without_namespaces(host_on, request):
    return host_on(request.param)
