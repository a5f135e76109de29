"""When a write takes effect, and what an offset means, for each kind of file."""

import json

import py9p
import pytest
from py9p import OWRITE

from support.model import Held
from support.ninep import IOUNIT, changing, refused
from support.world import eventually


def test_a_document_commits_at_clunk_and_only_if_written(shared, nine, agent):
    fid = nine.opened(f"{agent}/plan", OWRITE)
    for piece in (b"one\n\xc3", b"\xa9 \xff\n"):
        nine.write(fid, piece)
    assert shared.read(f"{agent}/plan") == ""
    nine.clunk(fid)
    for name in ("plan", "prompt", "name", "ctl"):
        nine.clunk(nine.opened(f"{agent}/{name}", OWRITE | py9p.OTRUNC))
    assert shared.read(f"{agent}/plan") == "one\né \ufffd\n" and not shared.blocks(agent)


def test_a_prompt_is_on_disk_at_its_clunk_which_does_not_wait_for_the_turn(shared, nine, agent):
    prompt = shared.model.script(held := Held("done"))
    nine.write(fid := nine.opened(f"{agent}/prompt", OWRITE), prompt.encode())
    nine.clunk(fid)
    assert prompt in shared.journal(agent).read_text()
    held.release()


def test_a_late_failure_is_also_recorded(shared, nine, agent):
    nine.write(fid := nine.opened(f"{agent}/cfg", OWRITE), b"temperature=warm")
    with refused("invalid temperature"):
        nine.clunk(fid)
    _, path, cause = shared.table("errors")[-1]
    assert path.endswith("/cfg") and "warm" in cause and shared.read(f"{path}")


def test_ctl_lines_run_as_they_arrive(shared, nine, agent):
    fid, directory = nine.opened(f"{agent}/ctl"), nine.at(agent)
    nine.write(fid, b"name b\r\nname ")
    assert nine.stat(directory).name == "b"
    nine.write(fid, b"c")
    assert nine.read(fid) == b"b\nc\n"
    with refused("did you mean stop"):
        nine.write(fid, b"stpo\nname never\n")
    nine.write(fid, b"name d")
    assert nine.stat(directory).name == "c"
    nine.clunk(fid)
    assert nine.stat(directory).name == "d"


def test_a_bom_is_dropped_by_every_kind_of_file_but_a_verbatim_one(shared, nine, session, agent):
    shared.write(f"{agent}/cfg", "\ufeffmodel=other\n")
    assert shared.rdwr(f"{agent}/ctl", "\ufeffmodel\n\ufeffname\n\ufeffbackend") == "other\na\nmock"
    shared.rdwr(f"{session}/agent/new", "\ufeffname=b")
    assert "b" in shared.ls(f"{session}/agent")
    shared.ask(agent, "hello")
    nine.write(fid := nine.opened(f"{agent}/chat.raw"), "\ufefflast=1".encode())
    assert json.loads(next(nine.lines(fid)))["content"] == "ok"
    shared.write(f"{agent}/plan", "\ufeffkept")
    assert nine.read(nine.reading(f"{agent}/plan")) == "\ufeffkept".encode()


def test_the_second_half_of_a_dropped_line_is_no_command(shared, nine, agent):
    fid = nine.opened(f"{agent}/ctl")
    with refused("invalid verb"):
        nine.write(fid, b"wrong\ninject do not ")
    with refused("a write failed"):
        nine.write(fid, b"kill\n")
    assert shared.read(f"{agent}/name") == "a\n"


def test_rdwr_commits_at_the_first_read_or_the_clunk(shared, nine, session):
    fid = nine.opened(f"{session}/agent/new")
    assert nine.read(fid) == b""
    nine.write(fid, b"name=", 500)
    nine.write(fid, b"x", 7)
    assert "x" not in shared.ls(f"{session}/agent")
    start = nine.read(fid, 5, 77)
    assert (start + nine.read(fid, offset=82)).decode() == shared.read(f"{session}/agent/x/id")
    assert nine.read(fid, offset=77 + 37) == b"" and nine.read(fid, 5, 77) == start
    nine.write(fid, b"name=y")
    assert nine.read(fid).decode() == shared.read(f"{session}/agent/y/id")
    nine.write(fid, b"name=y")
    with refused("already exists"):
        nine.read(fid)
    nine.write(fid, b"name=z")
    nine.clunk(fid)
    assert shared.ls(f"{session}/agent") == ["new", "idx", "x", "y", "z"]


def test_a_plan_can_be_appended_to_and_emptied(shared, nine, session):
    shared.write(path := f"{session}/plan", "é\n")
    fid = nine.opened(path, OWRITE)
    nine.write(fid, b"more\n", nine.stat(fid).length)
    nine.clunk(fid)
    assert shared.read(path) == "é\nmore\n"
    shared.write(path, "")
    assert shared.read(path) == ""


def test_a_stream_can_be_read_again_from_a_little_way_back(shared, nine, agent):
    shared.ask(agent, "hello")
    fid = nine.reading(f"{agent}/chat.raw")
    *earlier, last, _ = nine.read(fid, offset=1000).split(b"\n")
    assert nine.read(fid, offset=1000 + len(b"\n".join(earlier)) + 1) == last + b"\n"
    assert json.loads(last)["content"] == "ok"


@pytest.mark.parametrize("ending", ["disconnect", "version", "remove", "oversize", "malformed"])
def test_a_prompt_that_is_cut_off_is_discarded(shared, nine, agent, ending):
    nine.write(fid := nine.opened(f"{agent}/prompt"), b"half a")
    if ending == "disconnect":
        nine.transport.shutdown(1)
        assert nine.transport.recv(1) == b""
    elif ending == "version":
        nine.negotiate()
    elif ending == "remove":
        with refused("permission denied"):
            nine.remove(fid)
    else:
        message = bytearray(py9p.Twrite(fid, bytes(9000 if ending == "oversize" else 9)).to_bytes())
        message[19] += 1  # Its count is no longer that of its data.
        nine.transport.sendall(message)
        assert "invalid 9P message" in nine.reply().ename
        for request in (lambda: nine.write(fid, b"prompt"), lambda: nine.read(fid)):
            with refused("a write failed"):
                request()
        nine.clunk(fid)
    shared.ask(agent, "whole")
    assert shared.texts(agent, "user") == ["whole"]


def test_truncating_and_touching_do_nothing(shared, nine, agent):
    before = shared.read(f"{agent}/cfg")
    for name in ("cfg", "ctl", "prompt", "name", "state"):
        for stat in (changing(), changing(length=0), changing(length=0, mtime=5, atime=5)):
            nine.wstat(nine.at(f"{agent}/{name}"), stat)
    assert shared.read(f"{agent}/cfg") == before and not shared.blocks(agent)


def test_a_flush_ends_the_wait_and_keeps_the_answer(shared, nine, agent):
    prompt = shared.model.script(held := Held("the answer"))
    nine.write(fid := nine.opened(f"{agent}/prompt"), prompt.encode())
    nine.flush(nine.blocked(fid))
    assert nine.rpc(py9p.Tflush(77), tag=77) == py9p.Rflush(tag=77)
    held.release()
    eventually(lambda: shared.texts(agent))
    assert nine.read(fid) == b"the answer\n" and shared.model.count(prompt) == 1


def test_an_idle_read_on_a_mount_is_interrupted_and_loses_nothing(shared, dial, agent):
    mount = dial(shared, aname="fuse")
    fid = mount.reading(f"{agent}/chat")
    with refused("^Interrupted system call$"):
        mount.read(fid)
    shared.ask(agent, "hello")
    for _ in range(30):
        (reply,) = mount.replies(mount.send((py9p.Tread, fid, 0, IOUNIT)))
        if isinstance(reply, py9p.Rread):
            break
    assert reply.data.startswith(b"[user] hello")


def test_a_count_is_clamped_to_the_iounit(shared, nine, session):
    shared.write(f"{session}/plan", "x" * 20_000)
    assert nine.open(fid := nine.at(f"{session}/plan"))[1] == IOUNIT == len(nine.read(fid, 2**32 - 1))
