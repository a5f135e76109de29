"""A model cannot replace a file that has changed since it saw it."""

import os
import uuid

import pytest

from protocol.messages.toolhost import ForgetSession, ReleaseCalls
from support.hosted import until
from support.model import call

REFUSAL = "changed after you last read"


@pytest.fixture
def file(host):
    """A file that the agent has read."""
    path = host.put("a b/f.txt", "one\n")
    assert not host.call("file_read", {"path": "a b/f.txt"}).is_error
    return path


def can_write(host, path="a b/f.txt", **options):
    file = host.project / path
    before = file.exists() and file.read_text()
    text = uuid.uuid4().hex
    result = host.call("file_write", {"path": path, "content": text}, **options)
    assert result.is_error == (REFUSAL in result.text)
    assert file.read_text() == (before if result.is_error else text)
    return not result.is_error


def edit(host, old, new):
    assert not host.call("file_edit", {"path": "a b/f.txt", "old_string": old, "new_string": new}).is_error


def test_a_change_blocks_each_write_until_the_file_is_read_again(host, file):
    times = file.stat()
    file.write_text("two\n")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    (host.project / "link").symlink_to(file)
    assert not can_write(host) and not can_write(host, "link")
    for section in ("*** Delete File: a b/f.txt", "*** Add File: a b/f.txt\n+x"):
        assert REFUSAL in host.call("apply_patch", {"patch": f"*** Begin Patch\n{section}\n*** End Patch"}).text

    # None of these shows the model the change.
    edit(host, "two", "three")
    host.ok("echo four >> 'a b/f.txt'")
    assert host.call("file_read", {"path": "link", "offset": 9}).is_error
    host.call("file_read", {"path": "link"}, agent=str(uuid.uuid4()))
    assert not can_write(host)

    host.call("file_read", {"path": "A B/f.txt"}, batch="one reply")
    assert not can_write(host, batch="one reply")
    assert can_write(host)
    file.write_text("by hand\n")
    assert not can_write(host)


def test_the_agents_own_changes_block_nothing(host, file):
    edit(host, "one", "two")
    assert can_write(host) and can_write(host)
    for command in ("echo x >> a\\ b/f.txt; false", "cd 'a b'; sed -i s/^/x/ *.txt", "rm -r a*"):
        host.sh(command)
        assert can_write(host)
    host.call("apply_patch", {"patch": "*** Begin Patch\n*** Update File: a b/f.txt\n+more\n*** End Patch"})
    assert file.read_text().endswith("more") and can_write(host)

    host.call("file_write", {"path": "g.py", "content": "x = 1\n"})
    rewrite = {"language": "python", "query": "(integer) @n", "capture": "n", "replacement": "2"}
    assert not host.call("code_rewrite", rewrite).is_error
    assert can_write(host, "g.py")


def test_a_file_that_is_unread_or_was_only_saved_again_can_be_written(host, file):
    file.unlink()
    file.write_text("one\n")
    host.put("unread", "x")
    assert can_write(host) and can_write(host, "unread")


def test_a_save_during_a_command_and_another_agents_write_count_as_changes(host, file):
    finish = host.start("touch began; until test -e saved; do sleep 0.01; done; echo 2 \\* 3")
    until((host.project / "began").exists)
    file.write_text("by hand\n")
    host.put("saved", "")
    finish()
    assert not can_write(host)

    host.call("file_read", {"path": "a b/f.txt"})
    assert can_write(host, agent=str(uuid.uuid4()))
    assert not can_write(host)


def test_the_record_survives_a_cut_line_and_goes_with_its_session(host):
    file = host.put("f", "one")
    host.call("file_read", {"path": "f"}, checkpoint=f"{host.agent}.1")
    host.ask(ReleaseCalls(host.agent))
    (record,) = (host.home / ".local/state/ollie/seen").iterdir()
    record.write_bytes(record.read_bytes() + b'\n{"pa')
    file.write_text("two")
    assert not can_write(host, "f", checkpoint=f"{host.agent}.2")
    host.ask(ForgetSession(host.session))
    assert not record.exists()


def test_a_restart_forgets_nothing(world):
    file = world.put(world.project / "f", "one\n")
    agent = world.agent()
    world.results(agent, call("file_read", path="f"))
    world.stop()
    file.write_text("by hand\n")
    world.start()
    write = call("file_write", path="f", content="new\n")
    refused, shown, _ = world.results(agent, write, call("file_read", path="f"), write)
    assert REFUSAL in refused and "by hand" in shown and file.read_text() == "new\n"
