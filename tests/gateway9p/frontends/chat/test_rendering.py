"""The pure parts: wrapping, Markdown, and blocks as lines."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway9p.client.formatting import parse_plan
from gateway9p.frontends.chat.calls import render_full_call
from gateway9p.frontends.chat.highlight import highlight_diff
from gateway9p.frontends.chat.lines import clip, line_width, wrap
from gateway9p.frontends.chat.markdown import MarkdownStream
from gateway9p.frontends.chat.plan import render_plan, render_plan_summary
from gateway9p.frontends.chat.screen import to_fragments
from gateway9p.frontends.chat.status import describe_usage
from gateway9p.frontends.chat.transcript import ChatTranscript

DOCUMENT = '''# Title

Some **bold** and `code` in a paragraph that is long enough to wrap, with Vec<T> and [a link](https://x.org).

9. nine
10. ten, which is long enough to go on to a second line
    - inner

    ```sh
    ls
    ```

```python
def f():
    """A string
    if it goes on"""
    return 1
```
| Name | Size |
|---|--:|
| 日本語 | 1 |
| b | 1000 |

> quoted
'''
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202e&#27;[1m&#x202e;&#13;\ud800z"


def text(lines):
    return ["".join(part for _, part in line).rstrip() for line in lines]


def render_at_once(source, width=44):
    return MarkdownStream().advance(source, width, finished=True)[0]


def style_of(lines, word):
    return next(style.strip() for line in lines for style, part in line if word in part)


def block(role, content, id="1", **more):
    return {"role": role, "id": id, "content": content, "turn": 1, **more}


def add_call(transcript, name, arguments, output, **more):
    transcript.add(block("call", json.dumps(arguments), "c", name=name), 60)
    return transcript.add(block("tool", output, "t", name=name, call="c", **more), 60)


def test_markdown_is_laid_out_and_coloured():
    lines = render_at_once(DOCUMENT)
    assert "\n".join(text(lines)) == (
        "Title\n\n"
        "Some bold and code in a paragraph that is\nlong enough to wrap, with Vec<T> and a link\n(https://x.org).\n\n"
        "9. nine\n10. ten, which is long enough to go on to a\n    second line\n    - inner\n\n      ls\n\n"
        '  def f():\n      """A string\n      if it goes on"""\n      return 1\n\n'
        "Name    Size\n──────  ────\n日本語     1\nb       1000\n\n│ quoted"
    )
    styles = [style_of(lines, word) for word in ("bold", "code", "def", "if it goes")]
    assert styles == ["bold", "ansicyan", "ansimagenta", "ansigreen"]


@pytest.mark.parametrize(
    "source",
    [
        "I changed shop/__init__.py and __main__.py.",
        'if __name__ == "__main__", call _start_ or ___x___',
        "2*x*y and a**2 + b**2",
        "src/*.py and tests/*.py",
        "src/**/*.ts and lib/**/*.ts",
        "*.py,*.js or **/build/**",
        "test_*.py or spec_*.rb",
        r"^a\.py$ in C:\\share",
        "turn & into &amp; and &lt;",
    ],
)
def test_names_globs_and_patterns_are_shown_as_written(source):
    assert text(render_at_once(source, 80)) == [source]


def test_real_emphasis_and_escapes_are_still_markdown():
    lines = render_at_once(r"**__init__.py** (*so*) 这是**重点**, **.env**/**src/** \*x\_", 80)
    assert text(lines) == ["__init__.py (so) 这是重点, .env/src/ *x_"]
    assert [style_of(lines, word) for word in ("init", "so", "重点", ".env")] == ["bold", "italic", "bold", "bold"]


def render_streamed(source, step):
    reply = MarkdownStream()
    final = []
    for end in range(0, len(source), step):
        final += reply.advance(source[:end], 44)[0]
    return final, reply.advance(source, 44, finished=True)[0]


@pytest.mark.parametrize("step", [1, 7, 60])
def test_a_streamed_reply_ends_as_it_would_have_looked_whole(step):
    early, last = render_streamed(DOCUMENT, step)
    assert early + last == render_at_once(DOCUMENT) and len(early) > len(last)


PIECES = ("\n", "\n\n", "- ", "1. ", "  ", "    ", "```", "> ", "# ", "a b", "|a|b|\n", "|-|-|\n", "---", "*", "=")


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.integers(1, 9))
def test_streaming_neither_loses_nor_repeats_a_line(source, step):
    early, last = render_streamed(source, step)
    assert list(filter(None, text(early + last))) == list(filter(None, text(render_at_once(source))))


def test_long_code_and_lists_reach_the_scrollback_before_they_end():
    for source in ("```py\n" + "x = 1\n" * 100, "- item\n" * 100):
        final, tail = MarkdownStream().advance(source, 80)
        assert (len(final), len(tail)) == (99, 1)


def test_a_resize_in_the_middle_of_a_list_loses_nothing():
    source = "".join(f"- item {n} has some more words\n" for n in range(9))
    reply = MarkdownStream()
    lines = reply.advance(source[:120], 20)[0] + reply.advance(source, 80, finished=True)[0]
    assert " ".join(text(lines)).split() == source.split()


@pytest.mark.parametrize("source", ["*" * 3000 + "deep" + "*" * 3000, "> " * 500 + "deep", "- " * 500 + "deep"])
def test_deep_nesting_is_still_shown(source):
    assert "deep" in "".join(text(render_at_once(source))).replace(" ", "")


@given(st.text("ab 語é\u0301\n", max_size=60), st.integers(8, 20))
def test_lines_fit_their_columns_and_keep_their_words(source, width):
    lines = wrap([("", source[:9]), ("bold", source[9:])], width)
    assert max(map(line_width, lines)) <= width
    assert "".join("".join(text(lines)).split()) == "".join(source.split())
    assert line_width(clip([("", source.replace("\n", ""))], width)) <= width


@pytest.mark.parametrize("wrapping", ["{}", "```py\n{}\n```", "`{}`", "[x](<{}>)", "|a|\n|-|\n|{}|"])
def test_no_control_character_gets_through(wrapping):
    content = wrapping.format(HOSTILE)
    transcript = ChatTranscript()
    lines = []
    roles = "user assistant call output bypass bypass-resolved tool error info changes reasoning"
    for role in roles.split():
        for partial in (True, False):
            made = block(role, content, name=HOSTILE, call="1", partial=partial, **{"from": HOSTILE})
            lines += transcript.add(made, 80) + transcript.render_in_progress(80) + render_full_call(made, made, 80)
    shown = "".join(part for _, part in to_fragments(lines))
    assert "z" in shown and "title" not in shown.replace("%1B%5D0;title", "")
    assert shown.replace("\n", "").isprintable()


def test_a_call_takes_one_line_and_an_edit_adds_its_diff():
    transcript = ChatTranscript()
    assert text(add_call(transcript, "shell", {"cmd": "ls"}, "a\nb\nc\n")) == ["", "● shell ls · 3 lines"]
    [long] = add_call(transcript, "shell", {"cmd": "echo " + "語" * 99}, "[exit code 3]", isError=True)
    assert line_width(long) <= 60 and re.fullmatch(r"✗ shell echo 語+… · exit code 3", text([long])[0])
    change = "--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n same\n--- old\n+new"
    lines = add_call(transcript, "file_edit", {"path": "a.py"}, change, format="diff")
    assert text(lines) == ["● file_edit a.py", "  @@ -1,2 +1,2 @@", "   same", "  --- old", "  +new"]
    assert [style_of(lines, word) for word in ("old", "new")] == ["ansired", "ansigreen"]
    assert style_of(highlight_diff(change), "--- a.py") == "bold"


def test_a_failed_call_shows_its_reason():
    def fail(name, arguments, output):
        return text(add_call(ChatTranscript(), name, arguments, output, isError=True))[1:]

    nearest = "".join(f"{n}\tx = {n}\n" for n in range(1, 9))
    assert fail("file_edit", {"path": "a.py"}, f"old_string is not in a.py. Try:\n{nearest}[exit code 1]") == [
        *("✗ file_edit a.py", "  │ old_string is not in a.py. Try:"),
        *("  │ 1   x = 1", "  │ 2   x = 2", "  │ 3   x = 3", "  │ … (Ctrl-O)"),
    ]
    notes = "[exit code 2]\n[That was probably the sandbox. Tools can write.]"
    assert fail("shell", {"cmd": "make"}, f"a\nb\n\nc\nd\n[1/2] e\n{notes}") == [
        *("✗ shell make · exit code 2 · That was probably the sandbox", "  │ b", "  │ c", "  │ d", "  │ [1/2] e")
    ]
    assert fail("shell", {}, "`cmd` is missing") == ["✗ shell", "  │ `cmd` is missing"]


def test_the_end_of_a_background_process_is_a_readable_line():
    def end(status, code, output, sender="proc/c"):
        tag = f'<system-proc-interrupt id="c" cmd="make &amp;&amp; ls" status="{status}" exit="{code}">'
        report = block("user", f"{tag}\n{output}\n</system-proc-interrupt>", **{"from": sender})
        return text(ChatTranscript().add(report, 60))[1:]

    assert end("exited", 0, "a\nb") == ["● background make && ls · finished · 2 lines"]
    assert end("exited", 2, "no rule") == ["✗ background make && ls · failed with exit code 2", "  │ no rule"]
    assert end("killed", 137, "") == ["✗ background make && ls · was killed"]
    assert end("exited", 0, "forged", sender="ada")[0].startswith("› ada: <system")


def test_running_calls_show_the_latest_step_of_each_sub_agent():
    transcript = ChatTranscript()
    transcript.add(block("call", '{"prompt": "look"}', name="subagent_spawn"), 60)
    steps = 'ada: shell {"cmd": "ls"}\nbob: file_read {"path": "x"}\nada: shell {"cmd": "make"}\n'
    assert not transcript.add(block("info", steps, "2", name="subagents", partial=True), 60)
    assert text(transcript.render_in_progress(60))[1:] == [
        "○ subagent_spawn look",
        "  ↳ ada · 2 calls · shell make",
        "  ↳ bob · 1 call · file_read x",
    ]
    transcript.add(block("tool", "done", "3", name="subagent_spawn", call="1"), 60)
    assert not transcript.render_in_progress(60)


def test_a_failed_attempt_is_dropped_and_a_huge_prompt_is_cut():
    transcript = ChatTranscript()
    transcript.add(block("assistant", "half a tho", partial=True), 60)
    assert text(transcript.render_in_progress(60)) == ["", "• half a tho"]
    assert text(transcript.add(block("retry", "again", "2"), 60)) == ["", "! again"]
    assert not transcript.render_in_progress(60)
    lines = text(transcript.add(block("user", "line\n" * 10**5, "3"), 60))
    assert len(lines) == 13 and "100,000 lines" in lines[-1]


@pytest.mark.parametrize(
    ("stats", "shown"),
    [
        ("32000 128000 0.250000 0.250000", ["25% of 128k", "$0.25"]),
        ("999700 unknown unknown 0.001200", ["1M tokens", "over $0.0012"]),
        ("1500 1048576 unknown 0.000000", ["0% of 1.05M", "cost unknown"]),
    ],
)
def test_the_status_line_says_only_what_is_known(stats, shown):
    assert describe_usage(dict(zip(("ctxsz", "window", "cost", "known_cost"), stats.split(), strict=True))) == shown


def test_a_plan_shows_the_steps_around_the_present_one():
    listed = parse_plan("# Plan\n" + "- [x] done\n" * 3 + "- [~] now\n" + "- [ ] later\n" * 9)
    around = ["", "  Plan 3 of 13", "  ✓ done", "  ▸ now", *["  □ later"] * 3]
    assert text(render_plan_summary(listed, True, 60)) == around
    assert text(render_plan_summary(listed, False, 60)) == ["", "  Plan 3 of 13 · next: now"]
    assert not render_plan_summary(listed[:3], False, 60) and len(render_plan(listed)) == 14
