import pytest

from toolhost.locks import LockRequest, LockTable

SCHEMA = {"properties": {"path": {"type": "string"}}}


def request(scope, path=None, cwd="/p", batch=None, **grants):
    return LockRequest(scope, cwd, path.split() if path else [], batch or object(), grants.items())


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [
        (request("global"), request("global"), True),
        (request("global"), request("global", cwd="/p/sub"), True),
        (request("global"), request("global", cwd="/p2"), False),
        (request("global"), request("write", "a"), True),
        (request("write", "/p/a", cwd="/q"), request("global"), True),
        (request("global"), request("read", "a"), False),
        (request("read", "a"), request("global"), False),
        (request("write", "a"), request("write", "./b/../a"), True),
        (request("write", "a"), request("write", "b"), False),
        (request("write", "dir"), request("write", "dir/a"), True),
        (request("write"), request("write", "b"), True),
        (request("write", "a b"), request("write", "c b"), True),
        (request("write", "a b"), request("write", "c d"), False),
        (request("write", "a"), request("read", "a"), False),
        (request("write", "a", batch=1), request("read", "a", batch=1), True),
        (request("read", "a", batch=1), request("write", "a", batch=1), True),
        (request("write", "d", batch=1), request("read", "d/a", batch=1), True),
        (request("write", None, batch=1), request("read", "a", batch=1), True),
        (request("write", "d", batch=1), request("read", "a", batch=1), False),
        (request("global", batch=1), request("read", "a", batch=1), False),
        (request("write", "/elsewhere", batch=1), request("global", batch=1), True),
        (request("read", batch=1, rw="/notes"), request("read", batch=1, ro="/notes"), True),
        (request("read", batch=1, ro="/notes"), request("read", batch=1, rw="/notes"), True),
        (request("read", batch=1, ro="/notes"), request("read", batch=1, ro="/notes"), False),
        (request("read", rw="/notes"), request("read", rw="/notes"), False),
    ],
)
def test_what_waits(first, second, waits):
    locks = LockTable()
    locks.enqueue(first)
    locks.enqueue(second)
    assert second.granted.is_set() != waits
    locks.release(first)
    assert second.granted.is_set()


def test_a_writer_does_not_overtake_a_waiting_shell():
    locks, requests = LockTable(), [request("write", "a"), request("global"), request("write", "b")]
    for each in requests:
        locks.enqueue(each)
    locks.release(requests[0])
    assert [each.granted.is_set() for each in requests] == [True, True, False]


def test_only_a_call_that_uses_the_tree_releases_its_lock_and_its_reply_keeps_its_order():
    locks, child = LockTable(), request("global")
    parent, queued, late = (request("global", batch=1) for _ in range(3))
    child.ancestors = {"parent"}
    for each in (parent, queued, child):
        locks.enqueue(each)
    assert not child.granted.is_set()
    parent.waiting_agent = "parent"
    locks.avoid_deadlock()
    assert child.granted.is_set()
    locks.release(child)
    locks.enqueue(late)  # As after an approval.
    assert not queued.granted.is_set() and not late.granted.is_set()
    locks.release(parent)
    assert queued.granted.is_set() and not late.granted.is_set()


def test_writers_of_one_file_take_turns_across_agents(host):
    host.tool("bump", cmd="n=$(cat n); sleep 0.02; echo $((n+1)) > n", scope="write", args=SCHEMA)
    host.put("n", "0")
    (host.project / "link").symlink_to("n")
    paths = ("n", "./n", "link", f"{host.project}/n")
    requests = [host.request("bump", {"path": path}, agent=who, batch="b") for who in "ab" for path in paths]
    assert not any(wait().is_error for wait in list(map(host.send, requests)))
    assert (host.project / "n").read_text() == "8\n"


def test_readers_run_together_and_beside_a_shell(host):
    meet = "touch met.$$; until [ $(ls met.* | wc -l) = 4 ]; do sleep 0.01; done"
    host.tool("meet", cmd=meet, scope="read")
    waits = [host.start(meet, batch="b"), *(host.send(host.request("meet", batch="b")) for _ in range(3))]
    assert not any(wait().is_error for wait in waits)


def test_calls_of_one_reply_keep_their_order(host):
    waits = [host.start(f"echo {number} >> order", batch="b") for number in range(20)]
    waits[-1]()
    assert (host.project / "order").read_text().split() == list(map(str, range(20)))
