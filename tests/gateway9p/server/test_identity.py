"""What a tool can do in the file tree, on new kernels and on old ones."""

import re
import subprocess
import sys

import pytest

from support.model import call, shell
from support.world import KEY, eventually, meanwhile

ME = "session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME"
NO_TOOL_SOCKET = (
    "permission denied: a tool reaches the tree through descriptor 100, and only while its call lasts; "
    "have the parent process pass it on, as with Python's pass_fds=[100]\n"
)
CAN_BORROW = """
import ctypes, os
PIDFD_OPEN, PIDFD_GETFD = 434, 438
syscall = ctypes.CDLL(None).syscall
print(syscall(PIDFD_GETFD, syscall(PIDFD_OPEN, os.getsid(0), 0), 1, 0) >= 0)
"""
"""Prints whether a process may copy its session leader's stdout. Where ptrace is restricted, it may not."""


def without_path(output):
    return re.sub(r"^ollie-9p: \S+: ", "", output)


def attempt(verb, path, data="x"):
    return f"echo '{data}' | ollie-9p {verb} '{path}' >/dev/null 2>&1 && echo '{verb} {path}'"


@pytest.mark.parametrize("how", ["newest", "abi 4", "abi 1", "yolo"])
def test_a_tool_has_its_agents_rights_and_no_more(world, how):
    if how.startswith("abi"):
        world.env["OLLIE_LANDLOCK_ABI"] = how[-1]
    world.session(yolo=how == "yolo")
    agent, sibling, unrelated = world.agent(), world.agent("b"), world.agent(session="private")
    allowed = [
        *(("read", path) for path in ("help", f"{sibling}/log.raw", f"{ME}/cfg", "session/s/bypass")),
        *(("write", path) for path in (f"{ME}/plan", "session/s/plan")),
        ("ls", f"{ME}/proc"),
    ]
    unreadable = ("actors", "backends", "bypass/pending/s", "session/s/env", f"{ME}/fifo", f"{unrelated}/id")
    refused = [
        *(("read", path) for path in unreadable),
        *(("write", f"{ME}/{name}") for name in ("prompt", "fifo", "name")),
        *(("write", f"{sibling}/{name}") for name in ("plan", "prompt")),
        *(("write", f"{ME}/ctl", "tool_load client_9p"), ("write", f"{ME}/cfg", "cwd=/usr")),
        *(("write", f"{ME}/turn", '{"yolo": true}\nx'), ("write", "session/s/env", "A=b")),
        *(("write", path, "allow: [x]") for path in ("bypass/policy", "session/s/bypass")),
        *(("write", "ctl", "invalidate"), ("write", "session/s/ctl", "save")),
        *(("rdwr", "session/new", "name=n"), ("rdwr", "session/s/agent/new", "name=n")),
        *(("rm", sibling), ("rm", "session/s"), ("ls", "bypass")),
    ]
    script = [
        *(attempt(*each) for each in allowed + refused),
        f"ollie-9p mv {sibling} c 2>/dev/null && echo moved",
        "ollie-9p ls session; ollie-9p read session/idx | wc -l",
        f"ollie-9p -a {world.address} read version 2>/dev/null; env | grep {KEY}; true",
    ]
    (output,) = world.results(agent, shell("\n".join(script)))
    assert output.splitlines() == [" ".join(each) for each in allowed] + ["new", "idx", "s", "1"]
    assert world.read(f"{agent}/plan") == world.read("session/s/plan") == "x\n"


def test_an_approved_call_is_still_only_its_agent(world):
    agent = world.agent()
    both = [attempt("write", "bypass/policy", "allow: [x]"), attempt("write", f"{ME}/plan")]
    script = "\n".join([*both, both[0].replace("ollie-9p", f"ollie-9p -a {world.address}"), "true"])
    turn = meanwhile(world.results, agent, shell(script, bypass=True))
    eventually(lambda: world.command("o", "approve").returncode == 0)
    assert turn.result(30) == [f"write {ME}/plan\n"]


def test_client_9p_has_its_agents_rights(world):
    world.profile("files", "client_9p", "shell")
    shown = world.results(
        world.agent(agent="files"),
        call("client_9p", op="write", path=f"{ME}/plan", data="é" * 200_000 + "$(id)"),
        call("client_9p", op="write", path=f"{ME}/plan", data="step one"),
        call("client_9p", op="read", path=f"{ME}/plan"),
        call("client_9p", op="write", path=f"{ME}/prompt", data="hello"),
    )
    assert shown[0] == "(no output)" and shown[2] == "step one" and "permission denied" in shown[3]


def test_a_child_without_the_tool_socket_borrows_it_where_the_kernel_allows(world):
    agent = world.agent()
    world.write(f"{agent}/plan", "step one")
    world.put(world.project / "probe.py", CAN_BORROW)
    can_borrow, output = world.results(
        agent, shell(f"{sys.executable} probe.py; true"), shell(f"ollie-9p read '{ME}/plan' 100<&-; true")
    )
    expected = {"True\n": "step one", "False\n": NO_TOOL_SOCKET}
    assert without_path(output) == expected[can_borrow]


def test_a_child_with_nobody_to_borrow_the_tool_socket_from_is_told_what_to_do(world):
    """It leads a session of its own, so this holds on every kernel."""
    (output,) = world.results(world.agent(), shell(f"setsid -w ollie-9p read '{ME}/plan' 100<&-; true"))
    assert without_path(output) == NO_TOOL_SOCKET


def test_the_right_ends_with_the_call(world):
    """Even an unconfined tool that hands its tool socket to a process outside gains nothing lasting."""
    world.session(yolo=True)
    keep = (
        "import socket; s = socket.socket(socket.AF_UNIX); s.bind('relay'); s.listen(); print(flush=True)\n"
        "tool_socket = socket.socket(fileno=socket.recv_fds(s.accept()[0], 1, 1)[1][0]); input()\n"
        "socket.send_fds(tool_socket, [b'9'], [socket.socketpair()[0].detach()])"
    )
    outsider = world.spawn(sys.executable, "-c", keep, stdin=subprocess.PIPE)
    outsider.stdout.readline()
    give = "import socket as k; s = k.socket(k.AF_UNIX); s.connect('relay'); k.send_fds(s, [b'x'], [100])"
    world.results(world.agent(), shell(f'{sys.executable} -c "{give}"'))
    assert "BrokenPipeError" in outsider.communicate("\n", timeout=30)[1]
