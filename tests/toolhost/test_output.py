import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.text import decode_utf8, strip_ansi, strip_controls
from toolhost.output import SHOWN_BYTES, SPILL_BYTES, SPILL_FILES, Output

PIECES = st.sampled_from([b"line\n", "字".encode(), b"\xff", b"\x1b[31m", b"\0", b"x"]) | st.binary(max_size=5)
CHUNKS = st.lists(st.builds(bytes.__mul__, PIECES, st.sampled_from([1, 3, 5000, 33_000, 131_072])), max_size=5)


def spill_path(text):
    return Path(re.search(r" in (/\S+);", text)[1])


def peak_kib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(CHUNKS, st.sampled_from(["", "[exit code 1]"]))
def test_any_output_is_bounded_and_nothing_is_lost_silently(chunks, note):
    data = b"".join([b"first\n", *chunks, b"\n\nlast\n"])
    with tempfile.TemporaryDirectory() as tmp:
        output = Output(tmp)
        for chunk in (b"first\n", *chunks, b"\n\nlast\n"):
            output.take(chunk)
        text = output.text(note)
        assert len(text.encode()) <= SHOWN_BYTES and text == strip_controls(text)
        assert text.startswith("first\n") and "last\n" in text and text.endswith(note)
        if "output cut" in text:
            assert spill_path(text).read_bytes() == data
        elif b"\r" not in data:
            assert text.startswith(strip_ansi(decode_utf8(data)))
        assert output.whole(b"first") == data


def test_a_line_that_is_rewritten_becomes_several(host):
    assert host.ok(r"printf '\r10\r20\r\r30\r\nend\r\r\n'") == "10\n20\n30\nend"


def test_a_long_output_shows_both_ends_and_keeps_the_rest(host):
    text = host.sh("seq 1000000").text
    assert text.startswith("1\n2\n") and text.endswith("999999\n1000000\n")
    assert host.ok(f"sed -n 500000p {spill_path(text)}") == "500000"


def test_a_flood_takes_no_memory_and_holds_nobody_up(host):
    host.tool("look", cmd="echo seen", scope="read")
    host.sh("seq 1000000")
    before = peak_kib(host.process.pid)
    flood = host.start("echo $$ > pid; until [ -e go ]; do head -c 512M /dev/zero; done; echo end")
    host.pid_in("pid")
    assert host.call("look", agent="other").text == "seen\n"
    host.put("go", "")
    text = flood().text
    assert "end\n[binary output" in text and "\0" not in text
    assert spill_path(text).stat().st_size == SPILL_BYTES
    assert peak_kib(host.process.pid) - before < 16 << 10


def test_old_spill_files_go_and_links_among_them_are_not_followed(tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("mine")
    (tmp_path / "ollie-output-link.txt").symlink_to(victim)
    for _ in range(SPILL_FILES + 5):
        Output(str(tmp_path)).take(bytes(200_000))
    assert len(list(tmp_path.glob("ollie-output-*"))) == SPILL_FILES and victim.read_text() == "mine"


def test_without_room_for_a_spill_file_the_model_is_told_another_way():
    output = Output("/no/such/directory")
    output.take(b"x" * 500_000)
    assert "send it to a file" in output.text()


def test_bytes_that_are_not_text_are_replaced(host):
    assert host.sh(r"printf 'a\377b \033[1mbold\033[0m\a\r\n'").text == "a\ufffdb bold\n"


@pytest.mark.parametrize(
    ("printed", "text", "is_error"),
    [
        ({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b\x07"}]}, "a\nb", False),
        ({"content": [{"type": "text", "text": "no"}], "isError": True}, "no", True),
        ({"content": [{"type": "audio", "data": "AAAA"}]}, "[audio content is not shown]", False),
        ({"content": [], "pages": 0}, '{"content": [], "pages": 0}', False),
        ({"content": [{"type": "text", "text": "no"}], "isError": True, "more": 1}, "no", True),
        ({"content": "other"}, '{"content": "other"}', False),
        ({"content": [{"title": "x"}]}, '{"content": [{"title": "x"}]}', False),
    ],
)
def test_an_envelope_is_opened_and_other_json_is_text(host, printed, text, is_error):
    host.tool("say", cmd=f"printf %s {shlex.quote(json.dumps(printed))}")
    result = host.call("say")
    assert (result.text, result.is_error) == (text, is_error)


def test_a_large_envelope_is_cut_after_it_is_opened(host):
    host.put("big", json.dumps({"content": [{"type": "text", "text": "line\n" * 200_000}]}))
    host.tool("say", cmd="cat big")
    text = host.call("say").text
    assert text.startswith("line\nline\n") and spill_path(text).read_text() == "line\n" * 200_000


def test_a_denial_is_explained_and_a_mention_of_one_is_not(anywhere):
    assert "sandbox" in anywhere.sh("echo x > ~/x; echo on").text
    assert "sandbox" in anywhere.call("file_write", {"path": "~/x", "content": ""}).text
    anywhere.put("log", "cat: x: Permission denied\n")
    assert "sandbox" not in anywhere.call("file_read", {"path": "log"}).text
    assert "sandbox" not in anywhere.sh("cat log; false", yolo=True).text
    assert "sandbox" not in anywhere.sh("echo ollie-9p: ctl: permission denied; false").text
