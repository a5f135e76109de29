"""Background calls with `tty`, on a real tool host."""

import uuid

import pytest

from protocol.messages.toolhost import AwaitProc, PollProc, WriteProc

RIGHTS = {"read-only": {"read_only": True}, "plain": {}, "yolo": {"yolo": True}}


def start(host, command, tty=True, **options):
    return host.call("shell", {"cmd": command, "background": True, "tty": tty}, **options).proc.id


def typing(host, proc, data, request=None, call=""):
    return WriteProc(agent=host.agent, id=proc, request=request or uuid.uuid4().hex, data=data, call=call)


def poll(host, proc, until="answer", request=None):
    return host.ask(PollProc(agent=host.agent, id=proc, request=request or uuid.uuid4().hex, until=until, timeout=60))[
        1
    ]


def test_the_terminal_is_a_whole_one_in_every_sandbox(anywhere):
    for _ in range(3):  # So that a process is forked ahead.
        anywhere.ok("true")
    proc = start(anywhere, "read -p '? ' word </dev/tty; echo $word >/dev/stderr; stty size </dev/tty; tty")
    assert poll(anywhere, proc) == "? "
    anywhere.ask(typing(anywhere, proc, "é\r".encode()))
    assert poll(anywhere, proc, "ended").startswith("é\né\n50 200\n/dev/pts/")


def test_a_tool_cannot_open_the_terminal_of_an_unconfined_process(anywhere):
    name = poll(anywhere, start(anywhere, "printf $(tty); sleep 600", yolo=True))
    assert name.startswith("/dev/pts/") and anywhere.possible(f"true < {name}", f"true >> {name}") == []


def test_a_command_too_long_for_an_argument_has_the_terminal_too(host):
    assert poll(host, start(host, "[ -t 0 ] && echo yes #".ljust(140_000, "x")), "ended") == "yes\n"


def test_a_repeated_request_types_once_and_gets_the_same_output(host):
    proc = start(host, 'stty -echo; printf ready; while read line; do printf "<$line>"; done')
    assert poll(host, proc) == "ready"
    for _ in range(2):
        host.ask(typing(host, proc, b"a\r", request="same"))
    assert poll(host, proc, request="first") == "<a>"
    host.ask(typing(host, proc, b"b\r\x04"))
    assert poll(host, proc, "ended", request="first") == "<a><b>"


def test_much_input_arrives_whole_and_what_would_be_lost_is_refused(host):
    proc = start(host, "stty -echo; printf ready; until [ -e go ]; do sleep 0.01; done; wc -c")
    poll(host, proc)
    with pytest.raises(AssertionError, match="cuts a line at 4095"):
        host.ask(typing(host, proc, b"x" * 4096 + b"\r"))
    lines = (b"x" * 99 + b"\r") * 1000
    for _ in range(10):
        host.ask(typing(host, proc, lines))
    with pytest.raises(AssertionError, match="more than 1 MiB"):
        host.ask(typing(host, proc, lines))
    host.put("go", "")
    host.ask(typing(host, proc, b"\x04"))
    assert poll(host, proc, "ended") == "1000000\n"


def test_a_flood_is_cut_and_its_end_arrives(host):
    _, text = host.ask(AwaitProc(host.agent, start(host, "seq 300000")))
    assert text.startswith("1\n2\n") and text.endswith("\n300000\n") and len(text) < 33_000


def test_a_call_cannot_type_into_a_process_with_more_rights(host):
    processes = {name: start(host, "cat", **rights) for name, rights in RIGHTS.items()}
    allowed = set()
    for name, rights in RIGHTS.items():
        typist = start(host, "sleep 600", tty=False, **rights)
        for target, proc in processes.items():
            try:
                host.ask(typing(host, proc, b"x", call=typist))
                allowed.add((name, target))
            except AssertionError as error:
                assert "more rights" in str(error)
    order = list(RIGHTS)
    assert allowed == {(a, b) for a in order for b in order if order.index(a) >= order.index(b)}


def test_tty_needs_background(host):
    result = host.call("shell", {"cmd": "touch ran", "tty": True})
    assert result.rejected and "`background`" in result.text and not (host.project / "ran").exists()
