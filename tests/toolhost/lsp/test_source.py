"""Places and edits, from a server's reckoning to a file's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolhost.tools.common.call import ToolError
from toolhost.tools.lsp.source import Ruler, Source, to_path, to_uri

PIECES = [b"hop", b" ", b"(", b"\n", b"\r\n", b" \r ", "😀".encode(), " é ".encode(), b"\xff", b"\x0c"]
RULERS = st.builds(Ruler, st.sampled_from(["utf-8", "utf-16", "utf-32"]), st.booleans())


def edit(start, end, text):
    return {"range": {"start": start, "end": end}, "newText": text}


def applied(data, edits, ruler):
    mark = b"\xef\xbb\xbf" if data.startswith(b"\xef\xbb\xbf") else b""
    text = data.removeprefix(mark).decode(errors="surrogateescape")
    for start, end, new in reversed(Source("f", data).splices(edits, ruler)):
        text = text[:start] + new + text[end:]
    return mark + text.encode(errors="surrogateescape")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([b"", b"\xef\xbb\xbf"]), RULERS)
def test_a_rename_keeps_every_other_byte_however_it_is_put(pieces, mark, ruler):
    data = mark + b"".join(pieces)
    source = Source("f", data)
    narrow = [
        edit(source.position(n, at + 1, ruler), source.position(n, at + 4, ruler), "skip")
        for n, line in enumerate(source.lines, 1)
        for at in range(len(line))
        if line.startswith("hop", at)
    ]
    ends = {"line": 0, "character": 0}, {"line": 999, "character": 0}
    whole = [edit(*ends, source.text.replace("hop", "skip"))]
    assert applied(data, narrow, ruler) == applied(data, whole, ruler) == data.replace(b"hop", b"skip")


def test_columns_in_each_encoding():
    source = Source("f", "\ufeffé😀x\r\n".encode("utf-16-le"))
    for encoding, units in {"utf-8": 6, "utf-16": 3, "utf-32": 2}.items():
        assert source.position(1, 3, Ruler(encoding)) == {"line": 0, "character": units}
        assert source.locate({"line": 0, "character": units}, Ruler(encoding)) == (0, 2)


def test_added_lines_get_the_files_ending_and_overlaps_are_refused():
    start, end = {"line": 0, "character": 0}, {"line": 1, "character": 1}
    assert applied(b"a\xff\r\nb", [edit(start, end, "c\na\ufffd\nb")], Ruler()) == b"c\r\na\xff\r\nb"
    with pytest.raises(ToolError, match="overlap"):
        applied(b"a\nb", [edit(start, end, "x"), edit(start, end, "y")], Ruler())


def test_odd_paths_survive_a_uri():
    assert to_path(to_uri("/a b/#?%41\udcff.c")) == "/a b/#?%41\udcff.c"
