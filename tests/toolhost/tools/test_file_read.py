import os
import re

import pytest


@pytest.mark.parametrize(
    "data",
    [
        "a\né\n".encode(),
        "a\né".encode(),
        "a\r\né\r\n".encode(),
        "a\ré\r".encode(),
        "a\r\né\n".encode("utf-8-sig"),
        *("\ufeffa\r\né".encode(f"utf-{bits}-{order}") for bits in (16, 32) for order in ("le", "be")),
    ],
)
def test_every_format_reads_the_same(forked, data):
    forked.put("f", data)
    assert forked.ok("file_read", path="f") == "1\ta\n2\té\n"


def test_bytes_that_are_not_text_get_stand_ins(project):
    project.put("f", b"caf\xe9 \x80\x81\n\x1b[0m\x0c a\rb\xe2\x80\xae\n")
    lines = project.ok("file_read", path="f").splitlines()
    assert lines[:2] == ["1\tcafé €Ɓ", "2\t␛[0m␌ a␍b\ufffd"] and "not UTF-8" in lines[2]


def test_offset_and_limit(forked):
    forked.put("f", "a\nb\nc\nd")
    assert forked.ok("file_read", path="f", offset=3, limit=2) == "3\tc\n4\td\n"
    page = forked.ok("file_read", path="f", offset=2, limit=1)
    assert page.startswith("2\tb\n[") and "offset=3" in page
    for offset in (5, 99):
        assert "only 4 lines" in forked.error("file_read", path="f", offset=offset)


def test_following_the_offsets_gives_every_line_once(forked):
    # Five bytes a line, so that the reads end at every place in a character and in a CRLF.
    lines = [f"é{number % 10}" for number in range(70_000)]
    forked.put("f", "\r\n".join(lines) + "\r\n")
    rows, offset = [], 1
    while offset:
        page = forked.ok("file_read", path="f", offset=offset, limit=10**9)
        rows += [row for row in page.splitlines() if not row.startswith("[")]
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", page)) else 0
    assert rows == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


@pytest.mark.parametrize("char", ["x", "😀", "\x1b"])
def test_long_lines_are_cut_and_say_so(forked, char):
    forked.put("f", char * 5_000_000 + "\nnext\n" + (char * 5000 + "\n") * 20)
    page = forked.ok("file_read", path="f")
    assert "[4,996,000 more characters]\n2\tnext\n" in page and "sed -n 1p" in page and "offset=" in page


def test_memory_is_flat(project):
    with project.put("f", "x" * 70_000).open("r+b") as file:
        file.seek(400 << 20)
        file.write(b"\nlast\n")
    project.under("prlimit", f"--data={64 << 20}")
    assert "\n2\tlast\n" in project.ok("file_read", path="f")
    assert project.ok("file_read", path="f", offset=2) == "2\tlast\n"


def test_binary_is_refused_but_one_nul_is_not(project):
    project.put("binary", bytes(range(256)) * 4)
    project.put("source", "line\n" * 100 + "'\0'\n")
    assert "binary file of 1,024 bytes" in project.error("file_read", path="binary")
    assert project.ok("file_read", path="source", offset=101) == "101\t'␀'\n"


@pytest.mark.parametrize("tool", ["file_read", "file_write", "file_edit", "file_grep"])
def test_pipes_and_devices_never_block(project, tool):
    os.mkfifo(project.root / "pipe")
    rest = {"content": "x", "old_string": "a", "new_string": "b", "pattern": "a"}
    assert "named pipe" in project.error(tool, path="pipe", **rest)
    assert "device" in project.error(tool, path="/dev/zero", **rest)


def test_a_directory_is_listed(project):
    project.put("d/sub/x")
    project.put("d/a")
    assert project.ok("file_read", path="d") == "[d is a directory.]\na\nsub/\n"


def test_empty_missing_closed_and_home(project):
    project.put("empty")
    project.put("closed").chmod(0)
    (project.home / "note").write_text("hi")
    project.unprivileged()
    assert "empty" in project.ok("file_read", path="empty")
    assert "No such file" in project.error("file_read", path="absent")
    assert "Permission denied" in project.error("file_read", path="closed")
    assert project.ok("file_read", path="~/note") == "1\thi\n"
