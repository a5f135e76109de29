import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def edit(project, before, old, new, **more):
    path = project.put("f", before)
    output = project.ok("file_edit", path="f", old_string=old, new_string=new, **more)
    return path.read_bytes(), output


def edit_error(project, before, old, new="new"):
    path = project.put("f", before)
    original = path.read_bytes()
    output = project.error("file_edit", path="f", old_string=old, new_string=new)
    assert path.read_bytes() == original
    return output


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\n", "", b"b\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "a\r\nx\r\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nx\r\nb", b"a\nx\nb\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nx\nc\nD", b"A\r\nb\nx\nc\r\nD\n"),
        (b"a\nb\nc\r\nd\r\ne\n", "c", "c\nx", b"a\nb\nc\r\nx\r\nd\r\ne\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\rb\nc\n", "a␍b", "a␍B", b"a\rB\nc\n"),
        (b"\xef\xbb\xbfa\nb", "a", "c", b"\xef\xbb\xbfc\nb"),
        (b"\xef\xbb\xbfa\nb", "\ufeffa", "\ufeffc", b"\xef\xbb\xbfc\nb"),
        ("\ufeffa\r\nb".encode("utf-16-le"), "a\nb", "é\n😀", "\ufeffé\r\n😀".encode("utf-16-le")),
        ("\ufeffa\nb".encode("utf-16-be"), "b", "c", "\ufeffa\nc".encode("utf-16-be")),
        (b"caf\xe9 = 1\n", "café = 1", "thé = 2", b"th\xe9 = 2\n"),
        (b"\xf6 \xdf\nx\n", "x", "Größe", b"\xf6 \xdf\nGr\xf6\xdfe\n"),
        ("мир = 1\nx".encode("cp1251"), "x", "ìèð", "мир = 1\nмир".encode("cp1251")),
        ("// 設定\nint a;".encode("cp932"), "a;", "b;", "// 設定\nint b;".encode("cp932")),
        (b"\xc3\xa9" * 10 + b"\xff a", "a", "ü", b"\xc3\xa9" * 10 + b"\xff \xc3\xbc"),
        (b"\x81\x8d = 1\n", "Ɓƍ = 1", "ƍƁ = 2", b"\x8d\x81 = 2\n"),
        ("\u202e\u202c 1".encode(), "\ufffd\ufffd 1", "\ufffd\ufffd 2", "\u202e\u202c 2".encode()),
        (b"\x1b[1m a\n", "␛[1m a", "␛[2m b ␛[0m", b"\x1b[2m b \x1b[0m\n"),
        (b"\x1b[1m a\n", "\x1b[1m", "\x1b[2m", b"\x1b[2m a\n"),
        (b"a.*\n", ".*", r"\1$&", b"a\\1$&\n"),
        (b"a", "a", "", b""),
    ],
)
def test_every_other_byte_stays(forked, before, old, new, after):
    assert edit(forked, before, old, new)[0] == after


def test_the_result_is_a_diff(forked):
    _, output = edit(forked, "1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n7", "4", "four")
    assert output == "--- f\n+++ f\n@@ -2,5 +2,5 @@\n 2\n 3\n-4\n+four\n 5\n 6\n"


def test_a_huge_change_has_a_short_diff(forked):
    after, output = edit(forked, "a\r\n-\r\n" * 100_000, "a", "b", replace_all=True)
    assert after == b"b\r\n-\r\n" * 100_000
    assert len(output) < 7000 and "not shown" in output and "100,000 places" in output


def test_the_diff_shows_the_changed_part_of_a_long_line(forked):
    _, output = edit(forked, "x" * 2_000_000 + "old" + "y" * 3_000_000, "old", "new")
    assert "xoldy" in output and "xnewy" in output and len(output) < 1000


def test_ambiguity_gives_the_count_and_lines(forked):
    assert "3 times in f (lines 1, 3)" in edit_error(forked, "a a\nb\na\n", "a")
    assert "2 times" in edit_error(forked, "aaa", "aa")
    assert "5,000 times" in edit_error(forked, "a\n" * 5000, "a")


def test_a_miss_shows_the_nearest_text_in_a_huge_file(forked):
    text = "".join(f"def f{n}(a, b):\n    return a - {n}\n" for n in range(200_000))
    output = edit_error(forked, text, "def f150000(a, c):\n    return a + 150000")
    assert output.endswith("\n300001\tdef f150000(a, b):\n300002\t    return a - 150000\n")


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("if ready:\n    launch(rocket)", "x", "white space; copy it exactly:\n2\tif ready:\n3\t\tlaunch"),
        ("2\tif ready:", "x", "line numbers"),
        ("launch(rockets)", "launch(rocket)", "made already"),
        ("lunch(rockit)", "x", "3\t\tlaunch(rocket)"),
        ("zzz", "x", "Nothing in the file"),
        ("\n\n\n", "x", "Nothing in the file"),
        ("", "x", "file_write"),
        ("ready", "ready", "the same"),
    ],
)
def test_an_error_says_what_to_do(forked, old, new, advice):
    assert advice in edit_error(forked, "import os\nif ready:\n\tlaunch(rocket)\n", old, new)


def test_what_cannot_be_written_faithfully_is_refused(forked):
    assert "iconv" in edit_error(forked, b"caf\xe9\n", "caf", "日本")
    assert "several characters" in edit_error(forked, "\u202e\u202c", "\ufffd\ufffd", "\ufffd")
    assert "damaged UTF-16" in edit_error(forked, b"\xff\xfea\0b", "a")
    assert "binary" in edit_error(forked, b"\x7fELF\0\0\0", "ELF")


@pytest.mark.parametrize(
    ("codec", "comment", "new"),
    [
        ("cp932", "設定ファイルを読み込む", "初期値"),
        ("cp932", "利用 を読み込む", "—"),  # The file has the byte that Windows-1252 gives to this dash.
        ("gbk", "读取配置文件目录", "初始值"),
        ("euc_kr", "설정 파일", "°"),
        ("koi8_r", "настройки", "©"),
        ("cp850", "café", "é"),
        ("iso8859_15", "café", "€"),
        ("iso2022_jp", "設定", "初期値"),
    ],
)
def test_two_encodings_are_never_mixed(forked, codec, comment, new):
    before = f"// {comment}\nint a;\n".encode(codec)
    assert "mix two encodings" in edit_error(forked, before, "int a;", f"int a; // {new}")
    if codec != "iso2022_jp":
        shown = forked.ok("file_read", path="f").split("\n")[0].removeprefix("1\t")
        assert "mix two encodings" in forked.error("file_write", path="f", content=f"{shown}\nint a; // {new}\n")
        forked.ok("file_write", path="f", content=f"{shown}\nint b;\n")
        assert (forked.root / "f").read_bytes() == before.replace(b"int a", b"int b")


ODD_LINES = st.lists(
    st.tuples(
        st.lists(st.sampled_from([b"a", b" ", b"\xff", b"\x81", b"\xc3\xa9", b"\x0c", b"\ra"]), max_size=4),
        st.sampled_from([b"\n", b"\r\n"]),
    ).map(lambda line: b"".join(line[0]) + line[1]),
    max_size=5,
).map(b"".join)


@seeded
@given(st.sampled_from([b"", b"\xef\xbb\xbf"]), ODD_LINES, ODD_LINES, ODD_LINES)
def test_what_was_read_can_be_edited_and_no_other_byte_moves(forked, bom, above, inside, below):
    before = bom + above + b"<" + inside + b">\n" + below
    forked.put("f", before)
    seen = "\n".join(re.findall(r"(?m)^\d+\t(.*)$", forked.ok("file_read", path="f")))
    old = seen[seen.index("<") : seen.index(">") + 1]
    after, _ = edit(forked, before, old, f"[{old[1:-1]}]")
    assert after == before.replace(b"<", b"[").replace(b">", b"]")


TEXT = st.text("abé \n", max_size=40)


@seeded
@given(TEXT, TEXT, TEXT, TEXT, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8", "utf-16"]))
def test_an_edit_is_a_replacement_in_any_format(forked, above, old, below, new, ending, codec):
    assume(old and old != new)
    text = above + old + below + "\n"
    before, after = (each.replace("\n", ending).encode(codec) for each in (text, text.replace(old, new)))
    assert edit(forked, before, old, new, replace_all=True)[0] == after


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "d"]), min_size=1, max_size=25).map("".join)


@seeded
@given(LINES, LINES, LINES, LINES)
def test_the_diff_applies(forked, above, old, new, below):
    assume(old != new)
    before, after = above + old + below, above + new + below
    forked.put("f", before)
    diff = forked.ok("file_write", path="f", content=after).replace("\n\\ No newline at end of file\n", "\0")
    lines, shift = before.splitlines(keepends=True), 0
    for a, b, c, d, body in re.findall(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@\n([^@]*)", diff):
        rows = [row.removesuffix("\0") for row in re.findall(r"[^\n\0]*[\n\0]", body)]
        removed, added = ([row[1:] for row in rows if row[0] != other] for other in "+-")
        start = int(a) - 1 + shift
        assert (lines[start : start + int(b)], start + 1, len(added)) == (removed, int(c), int(d))
        lines[start : start + int(b)] = added
        shift += len(added) - len(removed)
    assert "".join(lines) == after
