import json
import re
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.text import decode_utf8, strip_ansi, strip_controls
from toolhost.output import MAX_RESULT_BYTES, MAX_SPILL_BYTES, MAX_SPILL_FILES, OutputBuffer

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
        output = OutputBuffer(tmp)
        for chunk in (b"first\n", *chunks, b"\n\nlast\n"):
            output.append(chunk)
        text = output.render(note)
        assert len(text.encode()) <= MAX_RESULT_BYTES and text == strip_controls(text)
        assert text.startswith("first\n") and "last\n" in text and text.endswith(note)
        if "output cut" in text:
            assert spill_path(text).read_bytes() == data
        elif b"\r" not in data:
            assert text.startswith(strip_ansi(decode_utf8(data)))
        assert output.starts_with(b"first") and output.read_all() == data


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
    assert spill_path(text).stat().st_size == MAX_SPILL_BYTES
    assert peak_kib(host.process.pid) - before < 16 << 10


def test_old_spill_files_go_and_links_among_them_are_not_followed(tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("mine")
    (tmp_path / "ollie-output-link.txt").symlink_to(victim)
    for _ in range(MAX_SPILL_FILES + 5):
        OutputBuffer(str(tmp_path)).append(bytes(200_000))
    assert len(list(tmp_path.glob("ollie-output-*"))) == MAX_SPILL_FILES and victim.read_text() == "mine"


def test_without_room_for_a_spill_file_the_model_is_told_another_way():
    output = OutputBuffer("/no/such/directory")
    output.append(b"x" * 500_000)
    assert "send it to a file" in output.render()


def test_bytes_that_are_not_text_are_replaced(host):
    assert host.sh(r"printf 'a\377b \033[1mbold\033[0m\a\r\n'").text == "a\ufffdb bold\n"


def test_a_large_envelope_is_cut_after_it_is_opened(host):
    host.put("big", json.dumps({"content": [{"type": "text", "text": "line\n" * 200_000}]}))
    host.tool("say", cmd="cat big")
    text = host.call("say").text
    assert text.startswith("line\nline\n") and spill_path(text).read_text() == "line\n" * 200_000
