"""The rules of 9P2000 itself."""

import contextlib
import random

import py9p
import pytest
from py9p import OREAD, OWRITE, Rerror, Tclunk, Tflush, Tread, Tstat, Tversion, Twrite

from gateway9p import codec
from support.ninep import IOUNIT, changing, refused


def test_version(shared, dial):
    nine = dial(shared, attach=False)
    with refused("Tversion first"):
        nine.attach(0, uname="u")
    answers = {"9P2000": "9P2000", "9P2000.L": "9P2000", "9P2000.u": "9P2000", "9P1": "unknown", "": "unknown"}
    for offered, answer in answers.items():
        assert nine.rpc(Tversion(4096, offered)) == py9p.Rversion(4096, answer)
    assert nine.rpc(Tversion(1 << 30)).msize == (128 << 10) + 24
    with refused("at least 256"):
        nine.rpc(Tversion(24))


def test_a_new_version_drops_fids_and_waiting_reads(nine):
    nine.write(fid := nine.opened("event"), b"never")
    nine.blocked(fid)
    nine.negotiate()
    with refused("fid unknown"):
        nine.stat(0)


def test_there_is_no_authentication(nine):
    with refused("not required"):
        nine.rpc(py9p.Tauth(5, "u"))
    with refused("not required"):
        nine.attach(6, uname="u", afid=5)
    with refused("in use"):
        nine.attach(0, uname="u")


def test_walk(nine, agent):
    with refused("^file not found$"):
        nine.walk(0, 90, "nothing/more")
    assert len(nine.walk(0, 90, "session/nothing/more")) == len(nine.walk(0, 90, "version/x")) == 1
    with refused("fid unknown"):
        nine.stat(90)
    root = nine.stat(0).qid
    assert nine.walk(0, 90, []) == () and nine.walk(90, 90, [".."] * 16) == (root,) * 16
    assert nine.walk(90, 90, f"{agent}/../../../..")[-1] == root
    with refused("in use"):
        nine.walk(0, 90, "session")
    with refused("Not a directory"):
        nine.walk(nine.at("version"), 91, "x")
    with refused("open"):
        nine.walk(nine.reading("session"), 91, "idx")
    nine.transport.sendall(codec.encode(codec.WALK, 1, 0, 91, [".."] * 17))
    assert "at most 16" in nine.reply().ename


def test_open_and_create(nine, session):
    for path, mode, error in [
        ("version", OWRITE, "permission denied"),
        ("version", OREAD | py9p.OTRUNC, "permission denied"),
        ("version", py9p.OEXEC, "permission denied"),
        (f"{session}/plan", OREAD | py9p.ORCLOSE, "permission denied"),
        ("session", OWRITE, "Is a directory"),
    ]:
        with refused(f"^{error}$"):
            nine.opened(path, mode)
    fid = nine.opened(f"{session}/plan", OWRITE | py9p.OTRUNC)
    with refused("already open"):
        nine.open(fid, OREAD)
    with refused("not open for reading"):
        nine.read(fid)
    with refused("not open for writing"):
        nine.write(nine.reading(f"{session}/plan"), b"x")
    with refused("not open"):
        nine.read(nine.at("version"))
    for name, error in {"version": "file already exists", "other": "permission denied"}.items():
        with refused(f"^{error}$"):
            nine.create(nine.at(""), name, 0o600)


def test_a_directory_is_read_in_whole_entries_from_a_snapshot(shared, nine, session, agent):
    fid, names, offset = nine.reading(f"{session}/agent"), [], 0
    while data := nine.read(fid, 100, offset):
        names.append(py9p.decode_dir(data).name)
        shared.rdwr(f"{session}/agent/new", f"name=late{offset}")
        offset += len(data)
    assert names == ["new", "idx", "a"]
    with refused("invalid offset"):
        nine.read(fid, offset=1)
    with refused("too small"):
        nine.read(fid, 10)
    assert b"late0" in nine.read(fid)


def test_every_stat_agrees_with_its_walk_and_its_directory(shared, nine, session, agent):
    assert nine.stat(0).name == "/"
    qids = []
    for directory in ("", session, f"{session}/agent", agent):
        for entry in shared.connect().entries(directory):
            stat = nine.stat(nine.at(f"{directory}/{entry.name}"))
            assert (stat.name, stat.mode, stat.qid.path) == (entry.name, entry.mode, entry.qid.path)
            assert stat.qid.type == stat.mode >> 24
            qids.append(stat.qid.path)
    assert len(set(qids)) == len(qids) > 30


def test_wstat_changes_all_or_nothing(nine, agent):
    fid = nine.at(agent)
    for more in ({"mode": 0o777}, {"length": 5}, {"gid": "someone-else"}):
        with refused("permission denied"):
            nine.wstat(fid, changing(name="b", **more))
    assert nine.stat(fid).name == "a"
    nine.wstat(fid, changing(name="b"))
    assert nine.stat(fid).name == "b"
    with refused("permission denied"):
        nine.wstat(nine.at("version"), changing(name="b"))


def test_a_fid_is_gone_even_if_its_clunk_or_remove_fails(nine, agent):
    nine.write(written := nine.opened(f"{agent}/cfg"), b"colour=red")
    for request, fid in ((nine.clunk, written), (nine.remove, nine.at("version"))):
        with refused("invalid key|permission denied"):
            request(fid)
        with refused("fid unknown"):
            nine.stat(fid)


def test_blocked_reads_hold_up_nothing_and_a_flushed_one_takes_no_data(shared, nine, session):
    fids = [nine.opened("event") for _ in range(20)]
    for fid in fids:
        nine.write(fid, b"session.*.pause")
    flushed, *tags = [nine.blocked(fid) for fid in fids]
    nine.flush(flushed)
    nine.flush(12345)
    shared.write(f"{session}/ctl", "pause\n")
    (line,) = {reply.data for reply in nine.replies(tags)}
    assert line.endswith(b".pause\t\n") and nine.read(fids[0]) == line


def test_a_flushed_write_is_answered_before_the_flush(nine, agent):
    fid = nine.opened(f"{agent}/ctl")
    nine.transport.sendall(Twrite(fid, b"name b\n", tag=1).to_bytes() + Tflush(1, tag=2).to_bytes())
    assert [nine.reply(), nine.reply()] == [py9p.Rwrite(7, tag=1), py9p.Rflush(tag=2)]


def test_a_clunk_ends_every_read_that_waits_on_its_fid(nine):
    nine.write(fid := nine.opened("event"), b"never")
    tags = [nine.blocked(fid), nine.blocked(fid), *nine.send((Tclunk, fid))]
    assert [type(reply) for reply in nine.replies(tags)] == [Rerror, Rerror, py9p.Rclunk]


def test_a_tag_in_use_is_refused(nine):
    nine.write(fid := nine.opened("event"), b"never")
    nine.transport.sendall(Tstat(0, tag=nine.blocked(fid)).to_bytes())
    assert "in use" in nine.reply().ename


def test_writes_and_their_clunk_can_be_sent_at_once(shared, nine, agent):
    fid, pieces = nine.opened(f"{agent}/plan", OWRITE), [b"%d " % number for number in range(9000)]
    tags = nine.send(*((Twrite, fid, piece) for piece in pieces), (Tclunk, fid))
    assert not [reply for reply in nine.replies(tags) if isinstance(reply, Rerror)]
    assert shared.read(f"{agent}/plan").encode() == b"".join(pieces)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (b"\x07\0\0\0\x0c\x01\0", "not part of 9P2000"),
        (b"\x09\0\0\0\x78\x01\0ab", "middle of a field"),
        (py9p.Rclunk(tag=1).to_bytes(), "not a request"),
        (Twrite(0, bytes(100_000), tag=1).to_bytes(), "longer than msize"),
    ],
    ids=["unknown", "short", "reply", "oversize"],
)
def test_a_wrong_message_is_refused_and_the_connection_goes_on(nine, message, error):
    nine.transport.sendall(message)
    assert error in nine.reply().ename and nine.stat(0).name == "/"


def test_what_is_not_9p_is_told_so_and_cut_off(shared, dial):
    nine = dial(shared, attach=False)
    nine.transport.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert "invalid 9P message" in nine.reply().ename and nine.transport.recv(1) == b""


def test_a_long_error_fits_a_small_msize(shared, dial):
    nine = dial(shared, msize=256)
    nine.write(fid := nine.opened("session/new"), b"cwd=/")
    for _ in range(3):
        nine.write(fid, "é".encode() * 100)
    with refused("invalid cwd"):
        nine.read(fid)


def test_random_requests_cause_no_internal_error(shared, nine, agent):
    rng = random.Random(9)
    paths = [f"{agent}/{name}" for name in ("", "cfg", "plan", "ctl", "block", "log", "log.raw", "turn", "state")]
    texts = [b"", b"\n", b"\xff\0", b"a=b", b"cwd=~\0", b"cwd ~\0\n", b"model", b"{}\n", b"stop x\n", b"stop=["]
    for _ in range(150):
        fid = nine.at(rng.choice(paths))
        with contextlib.suppress(py9p.RemoteError):
            nine.open(fid, rng.choice([OREAD, OWRITE, py9p.ORDWR, py9p.ORDWR]))
        requests = []
        for _ in range(rng.randrange(5)):
            offset, count = rng.choice([0, 0, 3, 2**63 - 1]), rng.choice([0, 1, IOUNIT, 2**32 - 1])
            write = Twrite, fid, rng.choice(texts), offset
            requests.append(rng.choice([write, write, (Tread, fid, offset, count), (Tstat, fid)]))
        replies = nine.replies(nine.send(*requests)) + nine.replies(nine.send((Tclunk, fid)))
        assert not [reply for reply in replies if "fault in Ollie" in getattr(reply, "ename", "")], requests
