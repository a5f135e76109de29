"""Parsing Chat Completions replies, and Ollama's where the same rules hold."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors.backends.errors import ProviderError
from actors.backends.http import sse
from actors.backends.providers.ollama import OllamaParser
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.types import ErrorKind, ToolCall, Usage
from support.replies import DONE, RecordingListener, delta, event, line, saying

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
END = delta("stop") + DONE


def parse(*pieces, listener=None, kind=ChatParser):
    stream = kind("test", "m", RecordingListener() if listener is None else listener)
    for piece in pieces:
        stream.feed(piece)
    return stream.end()


def cut(data, places):
    edges = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


places = st.lists(st.integers(0, 5000), max_size=12)


@seeded
@given(st.text(), places, places, st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_text_survives_any_cuts_even_inside_a_surrogate_pair(text, deltas, reads, newline):
    text = f"a{text}"
    units = text.encode("utf-16-le")
    parts = cut(units, [2 * at % len(units) for at in deltas])
    pieces = [part.decode("utf-16-le", "surrogatepass") for part in parts]
    listener = RecordingListener()
    reply = parse(*cut(saying(*pieces).replace(b"\n", newline), reads), listener=listener)
    assert reply.text == listener.of("assistant") == text


FIELDS = (
    "choices delta message content tool_calls function name arguments id index usage prompt_tokens cost "
    "finish_reason error code reasoning reasoning_details type text thinking done eval_count extra_content"
)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "\ud83d", "{"])
trees = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS.split()), inner)
)
noise = st.one_of(
    st.binary(max_size=30),
    trees.map(event),
    trees.map(lambda tree: event({"choices": [{"delta": tree}]})),
    trees.map(lambda tree: delta(tool_calls=[tree], reasoning_details=[tree])),
    trees.map(lambda tree: json.dumps({"message": tree}).encode() + b"\n"),
)


@seeded
@given(st.lists(noise, max_size=4), st.sampled_from([(ChatParser, END), (OllamaParser, line(True))]))
def test_noise_gives_an_error_or_a_reply_that_can_be_stored(pieces, kind):
    try:
        reply = parse(*pieces, kind[1], kind=kind[0])
    except ProviderError as error:
        assert error.remedy
    else:
        strings = [reply.text, reply.reasoning, *(c.id + c.name + c.arguments for c in reply.calls)]
        assert not any("\ud800" <= character <= "\udfff" for character in "".join(strings))


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ('data: {"choices":[{"delta":{"content":"a\u2028b\u0085"}}]}\n\n'.encode() + END, "a\u2028b\u0085"),
        (b'data: {"choices":[{"delta":{"content":"a\xffb"}}]}\n\n' + END, "a\ufffdb"),
        (saying("a\udc00b", "c\ud83d"), "a\ufffdbc\ufffd"),
        (b"\xef\xbb\xbf" + saying("a"), "a"),
        (b": keep-alive\n\nevent: ping\ndata: ping\n\nid: 1\nretry: 5\ndata:\n\n" + saying("a"), "a"),
        (b'data:{"choices":\ndata: [{"delta":{"content":"a"}}]}\n\n' + END, "a"),
        (saying("a", "b").replace(b"\n\n", b"\n"), "ab"),
        (delta(content="a") + b"data: [DONE]", "a"),
        (delta(content="a") + delta("stop"), "a"),
        (saying("a") + delta(content="late"), "a"),
        (event({"choices": None}) + delta(content=None, tool_calls=None, refusal="no") + END, "no"),
        (delta(content=[{"type": "text", "text": "a"}]) + END, "a"),
        (b"\n \n" + json.dumps({"choices": [{"message": {"content": "a"}}]}, indent=2).encode(), "a"),
        (saying("use <think> tags"), "use <think> tags"),
        (saying("<th", "ing>"), "<thing>"),
        (saying(" ", "<"), " <"),
        (saying("[", "1]"), "[1]"),
    ],
)
def test_text(body, text):
    assert parse(body).text == text


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<think></think>\n<Thinking>", "</Thinking>"),
        ("<reasoning>", "</reasoning>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_inline_thinking_is_reasoning_wherever_it_is_cut(opening, closing):
    said = f"\n{opening}is 1 < 2?{closing}\n\nYes </think>"
    for at in range(len(said)):
        listener = RecordingListener()
        reply = parse(saying(said[:at], said[at:]), listener=listener)
        assert (reply.reasoning, reply.text) == ("is 1 < 2?", "Yes </think>")
        assert (listener.of("reasoning"), listener.of("assistant")) == (reply.reasoning, reply.text)


@pytest.mark.parametrize(
    ("said", "reasoning", "text"),
    [
        ("Hm, `x` is 2.\n</think>\n\n4", "Hm, `x` is 2.\n", "4"),
        ("So four.</think>4", "So four.", "4"),
        ('I say "4"[/THINK]4', 'I say "4"', "4"),
        ("So four. </thinking> 4", "So four. ", "4"),
        ("</think>\n4", "", "4"),
        ("Hm.\n</think>", "Hm.\n", ""),
    ],
)
def test_reasoning_may_lack_its_opening_tag(said, reasoning, text):
    reply = parse(saying(*said))
    assert (reply.reasoning, reply.text) == (reasoning, text)


@pytest.mark.parametrize(
    "said",
    [
        "It ends at </think> and the answer follows.",
        "It ends at `</think>`.",
        'Split at "</think>".',
        "The closing tag (</think>) is kept.",
        "Write this:\n</think>\nThat ends it.",
        "See\n```\nHm.\n</think>\n```\nabove.",
        "<case>\n<reasoning lang='en'>Because.</reasoning>\n</case>",
    ],
)
def test_an_answer_may_mention_a_closing_tag(said):
    assert parse(saying(said)).text == said


@pytest.mark.parametrize(
    "reason", ["length", "model_length", "MAX_TOKENS", "max_output_tokens", "token_limit_exceeded"]
)
def test_words_for_an_answer_that_was_cut_off(reason):
    assert parse(delta(content="half"), delta(reason), END).cut_off


@pytest.mark.parametrize("reason", ["end", "eos_token", "STOP", "end_turn", "stop_sequence", "tool_use", "default"])
def test_words_for_a_normal_end(reason):
    reply = parse(delta(content="whole"), delta(reason))
    assert (reply.text, reply.cut_off) == ("whole", False)


def test_reasoning_in_two_fields_counts_once():
    assert parse(delta(reasoning_content="hm", reasoning="hm"), END).reasoning == "hm"


A, B = ToolCall("a", "f", '{"x":1}'), ToolCall("b", "g", "{}")


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        pytest.param(
            [
                fragment("f", '{"x"', index=0, id="a"),
                fragment("g", "{", index=1, id="b"),
                fragment(None, ":1}", index=0),
                fragment(None, "}", index=1, id=""),
            ],
            [A, B],
            id="interleaved",
        ),
        pytest.param(
            [fragment("f", '{"x":1}', index=0, id="a"), fragment("g", "{}", index=0, id="b")], [A, B], id="one index"
        ),
        pytest.param(
            [fragment("f", '{"x"', id="a"), fragment(None, ":1}"), fragment("g", "{}", id="b")], [A, B], id="no index"
        ),
        pytest.param(
            [fragment("f", '{"x"', index=0, id="a"), fragment("f", ":1}", index=0, id="a")],
            [A],
            id="id and name repeated",
        ),
        pytest.param(
            [fragment("f", "{}", index=0), fragment("f", '{"x":', index=0), fragment("f", "{}}", index=0)],
            [ToolCall("", "f", "{}"), ToolCall("", "f", '{"x":{}}')],
            id="no id",
        ),
        pytest.param([fragment("f", {"x": 1}, index=0, id="a")], [A], id="arguments as an object"),
        pytest.param(
            [fragment("f", '"\ud83d', index=0, id="a"), fragment(None, '\ude00"', index=0)],
            [ToolCall("a", "f", '"😀"')],
            id="split pair",
        ),
        pytest.param([delta(function_call={"name": "f", "arguments": "{}"})], [ToolCall("", "f", "{}")], id="legacy"),
    ],
)
def test_calls(fragments, calls):
    assert list(parse(*fragments, END).calls) == calls


WHOLE = '{"x": "a b", "y": 1}'


@pytest.mark.parametrize("repeated", [{}, {"name": "f"}, {"name": "f", "id": "a"}], ids=str)
@pytest.mark.parametrize(
    "pieces",
    [
        [WHOLE, WHOLE],
        [WHOLE[:9], WHOLE[9:], WHOLE],
        [WHOLE[:9], WHOLE[9:], WHOLE[:4], WHOLE[4:]],
        [WHOLE, '{"y":1,"x":"a b"}'],
        [WHOLE + "\n" + WHOLE],
        [WHOLE[:end] for end in range(len(WHOLE) + 1)],
        ["{}", WHOLE[:3], WHOLE],
        [WHOLE, "{}"],
    ],
    ids=["twice", "pieces, whole", "pieces twice", "reordered", "one piece", "cumulative", "placeholder", "empty last"],
)
def test_arguments_that_are_sent_again_count_once(pieces, repeated):
    later = (fragment(arguments=piece, index=0, **repeated) for piece in pieces[1:])
    (call,) = parse(fragment("f", pieces[0], index=0, id="a"), *later, END).calls
    assert json.loads(call.arguments) == json.loads(WHOLE)


@pytest.mark.parametrize(
    "pieces", [['{"x":', '{"x":1}', "}"], ['{"x":"a', "{}", 'b"}'], ['{"x":1}', '{"x":2}'], ['{"x":1}', '{"y":']]
)
def test_arguments_that_only_resemble_a_repeat_stay_as_they_came(pieces):
    (call,) = parse(*(fragment("f", piece, index=0, id="a") for piece in pieces), END).calls
    assert call.arguments == "".join(pieces)


def test_cumulative_arguments_count_once_towards_the_size_limit(monkeypatch):
    monkeypatch.setattr(sse, "MAX_BYTES", 10_000)
    whole = json.dumps({"x": "a" * 2000})
    pieces = (fragment(None, whole[:end], index=0) for end in range(1, len(whole) + 9, 9))
    assert parse(fragment("f", index=0), *pieces, END).calls[0].arguments == whole


def test_a_call_is_made_twice_only_under_two_ids():
    first = fragment("f", "{}", index=0, id="a")
    assert len(parse(first, fragment("f", "{}", index=1, id="a"), END).calls) == 1
    assert len(parse(first, fragment("f", "{}", index=0, id="b"), END).calls) == 2


@pytest.mark.parametrize(
    ("chunk", "usage"),
    [
        ({"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}}, Usage(9, 0, 4)),
        ({"usage": {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4, "cost": 0.5}}, Usage(9, 0, 4, 0.5)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 15}}, Usage(9, 6)),
        ({"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": None}}}, Usage(9)),
    ],
)
def test_the_last_usage_counts(chunk, usage):
    assert parse(event({"usage": {"prompt_tokens": 1}}), delta("stop"), event(chunk), DONE).usage == usage


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b"", ErrorKind.TRANSIENT),
        (b'data: {"choices": [{"del\n\n' + END, ErrorKind.TRANSIENT),
        (event({"error": {"message": "overloaded", "code": 502}}) + DONE, ErrorKind.TRANSIENT),
        (event({"error": {"message": "no money", "code": 402}}) + DONE, ErrorKind.PERMANENT),
        (event({"error": {"code": "context_length_exceeded"}}), ErrorKind.OVERFLOW),
        (b'error: {"message": "it exceeds the available context size"}\n\n', ErrorKind.OVERFLOW),
        (b"event: error\ndata: upstream fell over\n\n" + DONE, ErrorKind.TRANSIENT),
        (b'{"error": {"code": "insufficient_quota"}}', ErrorKind.PERMANENT),
        (b'{"error": {"message": "fell over"}}\n' + DONE, ErrorKind.TRANSIENT),
        (delta("error") + DONE, ErrorKind.TRANSIENT),
        (delta("insufficient_system_resource") + DONE, ErrorKind.TRANSIENT),
        *((delta(word) + DONE, ErrorKind.TRANSIENT) for word in ("error_finish", "NetworkError", "FAILED", "timeout")),
        (event({"choices": [{"finish_reason": "stop", "native_finish_reason": "network_error"}]}), ErrorKind.TRANSIENT),
        (delta("sensitive") + DONE, ErrorKind.PERMANENT),
        (delta("content_filter") + DONE, ErrorKind.PERMANENT),
        (delta("model_context_window_exceeded") + DONE, ErrorKind.OVERFLOW),
    ],
)
def test_half_an_answer_is_no_answer(ending, kind):
    with pytest.raises(ProviderError) as caught:
        parse(delta(content="half"), ending)
    assert caught.value.kind is kind


@pytest.mark.parametrize("kind", [ChatParser, OllamaParser])
def test_a_web_page_is_a_permanent_error(kind):
    with pytest.raises(ProviderError, match="Sign in") as caught:
        parse(b"<html><title>Sign in</title></html>\n", kind=kind)
    assert caught.value.kind is ErrorKind.PERMANENT


@pytest.mark.parametrize(
    "piece",
    [b"x" * 100, b"data: x\n", delta(content="x" * 100), fragment("f", "x" * 100, index=0), fragment("f", "{}")],
    ids=["line", "event", "text", "arguments", "calls"],
)
def test_nothing_grows_without_bound(monkeypatch, piece):
    monkeypatch.setattr(sse, "MAX_BYTES", 10_000)
    with pytest.raises(ProviderError, match="the answer passed"):
        parse(*[piece] * 10_000)


def test_ollama_gives_calls_over_several_lines_and_errors_in_the_middle():
    calls = [line(tool_calls=[{"function": {"name": name, "arguments": None}}]) for name in "fg"]
    reply = parse(line(thinking="hm"), *calls, line(True).strip(), kind=OllamaParser)
    assert (reply.reasoning, reply.calls) == ("hm", (ToolCall("", "f", "{}"), ToolCall("", "g", "{}")))
    with pytest.raises(ProviderError) as caught:
        parse(line(content="a"), b'{"error": "error parsing tool call"}\n', kind=OllamaParser)
    assert caught.value.kind is ErrorKind.TRANSIENT
