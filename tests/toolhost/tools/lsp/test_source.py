"""Converting positions and edits between a server's units and a file's own text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolhost.tools.common.call import ToolError
from toolhost.tools.lsp.source import ColumnMetric, LspSource, to_path, to_uri

PIECES = [b"hop", b" ", b"(", b"\n", b"\r\n", b" \r ", "😀".encode(), " é ".encode(), b"\xff", b"\x0c"]
METRICS = st.builds(ColumnMetric, st.sampled_from(["utf-8", "utf-16", "utf-32"]), st.booleans())


def edit(start, end, text):
    return {"range": {"start": start, "end": end}, "newText": text}


def apply_edits(data, edits, metric):
    bom = b"\xef\xbb\xbf" if data.startswith(b"\xef\xbb\xbf") else b""
    text = data.removeprefix(bom).decode(errors="surrogateescape")
    for start, end, new in reversed(LspSource("f", data).to_splices(edits, metric)):
        text = text[:start] + new + text[end:]
    return bom + text.encode(errors="surrogateescape")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([b"", b"\xef\xbb\xbf"]), METRICS)
def test_a_rename_keeps_every_other_byte_however_it_is_put(pieces, bom, metric):
    data = bom + b"".join(pieces)
    source = LspSource("f", data)
    narrow = [
        edit(source.to_position(n, at + 1, metric), source.to_position(n, at + 4, metric), "skip")
        for n, line in enumerate(source.lines, 1)
        for at in range(len(line))
        if line.startswith("hop", at)
    ]
    ends = {"line": 0, "character": 0}, {"line": 999, "character": 0}
    whole = [edit(*ends, source.text.replace("hop", "skip"))]
    assert apply_edits(data, narrow, metric) == apply_edits(data, whole, metric) == data.replace(b"hop", b"skip")


def test_columns_in_each_encoding():
    source = LspSource("f", "\ufeffé😀x\r\n".encode("utf-16-le"))
    for encoding, units in {"utf-8": 6, "utf-16": 3, "utf-32": 2}.items():
        assert source.to_position(1, 3, ColumnMetric(encoding)) == {"line": 0, "character": units}
        assert source.from_position({"line": 0, "character": units}, ColumnMetric(encoding)) == (0, 2)


def test_added_lines_get_the_files_ending_and_overlaps_are_refused():
    start, end = {"line": 0, "character": 0}, {"line": 1, "character": 1}
    assert apply_edits(b"a\xff\r\nb", [edit(start, end, "c\na\ufffd\nb")], ColumnMetric()) == b"c\r\na\xff\r\nb"
    with pytest.raises(ToolError, match="overlap"):
        apply_edits(b"a\nb", [edit(start, end, "x"), edit(start, end, "y")], ColumnMetric())


def test_odd_paths_survive_a_uri():
    assert to_path(to_uri("/a b/#?%41\udcff.c")) == "/a b/#?%41\udcff.c"
