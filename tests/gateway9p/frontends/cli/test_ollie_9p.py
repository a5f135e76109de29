"""`ollie-9p`, the raw client."""

import signal
import subprocess

import pytest

from support.terminal import on_terminal
from support.world import eventually


@pytest.fixture
def ollie_9p(shared):
    def run(*words, status=0, **options):
        done = shared.command("ollie-9p", *words, **options)
        assert done.returncode == status and bool(done.stderr) == bool(status), done.stderr
        return done.stderr or done.stdout

    return run


def test_every_verb(shared, ollie_9p, session):
    id = ollie_9p("rdwr", f"{session}/agent/new", input="name=a\n").strip()
    agent = f"{session}/agent/a"
    assert ollie_9p("ls", f"/{session}//agent/") == "new\nidx\na\n" and "session\n" in ollie_9p("ls")
    assert ollie_9p("ls", "-l", f"{session}/agent").splitlines()[2].startswith("dr-x------")
    assert ollie_9p("write", f"{agent}/plan", input="é" * 200_000) == ""
    assert ollie_9p("read", f"{agent}/plan") + "\n" == ollie_9p("read", "-l", f"{agent}/plan") == "é" * 200_000 + "\n"
    assert " 400000 plan " in ollie_9p("stat", f"{agent}/plan")
    assert ollie_9p("rdwr", f"{agent}/prompt", input="hello") == "ok\n"
    env = shared.env | {"OLLIE_SESSION_ID": shared.read(f"{session}/id").strip(), "OLLIE_UNAME": id}
    ollie_9p("mv", "session/$OLLIE_SESSION_ID/agent/${OLLIE_UNAME}", "b", env=env)
    ollie_9p("mv", f"{session}/agent/b", f"{session}/agent/c")
    follower = shared.spawn("ollie-9p", "-a", shared.address, "rdwrs", f"{session}/agent/c/chat")
    assert follower.stdout.readline() == "[user] hello\n"
    ollie_9p("rm", f"{session}/agent/c")
    assert follower.stdout.read() == "\nok\n\n" and follower.wait() == 0


def test_errors_name_the_path_and_the_cause(shared, ollie_9p, session):
    failures = {
        ("read", "session/nobody/id"): "session/nobody/id: file not found",
        ("read", "sesion/idx"): "file not found; did you mean session? known: version,",
        ("read", "version/x"): "Not a directory",
        ("read", "session"): "Is a directory",
        ("write", "version"): "permission denied",
        ("write", f"{session}/ctl"): "known: kill, ",
        ("rm", "help"): "permission denied",
        ("mv", session, "elsewhere/x"): "in place",
        ("read", "session/$OLLIE_SESSION_ID/id"): "not set",
        ("-a", str(shared.root / "nothing"), "ls"): "cannot reach",
    }
    for words, message in failures.items():
        assert message in ollie_9p(*words, input="dance", status=1)
    for words, message in {
        ("raed", "x"): "did you mean read",
        ("read",): "one path",
        ("-a",): "socket",
        (): "usage",
    }.items():
        assert message in ollie_9p(*words, status=2)
    with open("/dev/full", "w") as full:
        assert ollie_9p("ls", stdout=full, status=1) == "ollie-9p: No space left on device\n"


def test_writes_go_through_at_once_and_an_interrupt_commits_nothing(shared, session, agent):
    writer = shared.spawn("ollie-9p", "write", f"{session}/ctl", stdin=subprocess.PIPE)
    print("pause", file=writer.stdin, flush=True)
    eventually(lambda: shared.read(f"{agent}/state") == "paused\n")
    writer = shared.spawn("ollie-9p", "write", f"{agent}/prompt", stdin=subprocess.PIPE)
    print("x" * 300_000, file=writer.stdin, flush=True)  # More than a pipe holds, so it is being read.
    writer.send_signal(signal.SIGINT)
    assert writer.wait() == 130 and shared.read(f"{agent}/fifo") == ""


def test_a_terminal_obeys_nothing_that_is_read(shared, ollie_9p, session):
    shared.write(f"{session}/plan", "\x1b]0;title\x07\x1b[2Jplan\n")
    assert on_terminal(shared, "ollie-9p", "read", f"{session}/plan") == "plan\r\n"
    assert ollie_9p("read", f"{session}/plan").startswith("\x1b]0;")
