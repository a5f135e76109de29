"""The journal's reader and the fold over it, with no service."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.backends.types import AssistantMessage
from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.context import Context
from actors.journal.state import AT_HAND, State
from protocol.blocks import Block
from support.journals import SAMPLE_JOURNAL, check, fold, opened

DATA = SAMPLE_JOURNAL.read_bytes()
LINES = DATA.splitlines(keepends=True)
RECORDS = [journal_file.parse(line) for line in LINES]


def folded(lines):
    with opened(b"".join(lines)) as file:
        return fold(file)


def spoiled(lines, numbers):
    return [b"#" + line if number in numbers else line for number, line in enumerate(lines)]


def test_a_journal_cut_at_any_byte_opens_and_can_grow():
    assert all(RECORDS)
    for size in range(len(DATA) + 1):
        with opened(DATA[:size]) as file:
            check(fold(file))
            offset = file.append(added := records.Planned("more"), sync=False)
            whole = RECORDS[: DATA.count(b"\n", 0, size + 1)]  # One that lacks only its newline is whole.
            assert [record for _, _, record in file.records() if record] == [*whole, added]
            assert file.record(offset) == added
            with open(file.path, "rb") as grown:
                assert grown.read(size) == DATA[:size]


def test_no_single_bad_line_brings_back_work_that_was_done():
    for length in range(len(LINES) + 1):
        sound = folded(LINES[:length])
        for bad in range(length - 1):  # A bad last line is a step that never happened.
            state = folded(spoiled(LINES[:length], {bad}))
            check(state)
            if not isinstance(RECORDS[bad], records.Withdrawn | records.Steered | records.Began):
                assert state.queue.keys() <= sound.queue.keys()
            if state.turn and state.context.open_calls.keys() - sound.context.open_calls.keys():
                assert state.turn.epoch == "unknown"


def test_the_model_is_told_of_a_call_whose_line_is_bad():
    called = next(number for number, line in enumerate(LINES) if b'"role":"call"' in line)
    told = folded(spoiled(LINES[: called + 2], {called})).context.messages[-1].text
    assert "damaged" in told and "echo" in told and '{"n": 1}' in told


def test_a_compaction_that_lost_its_summary_still_lets_the_user_speak_first():
    check(folded([DATA.replace(b'"keep":1,"text"', b'"keep":1,"tfxt"')]))


def test_a_readable_line_with_broken_arguments_counts_as_bad():
    line = next(line for line in LINES if b'"role":"call"' in line)
    assert journal_file.parse(line.replace(b': 1}"', b': 1]"')) is None


@given(st.sets(st.integers(0, len(LINES) - 2)))
def test_a_journal_at_rest_stays_at_rest_whichever_lines_are_bad(bad):
    check(state := folded(spoiled(LINES, bad)))
    assert not state.turn and not state.queue


@given(st.lists(st.sampled_from(LINES), max_size=40))
def test_records_in_any_order_give_a_valid_history(lines):
    check(folded(lines))


@given(st.lists(st.tuples(st.text(max_size=5), st.sampled_from([1, 20_000])), max_size=6), st.binary())
def test_what_is_appended_after_any_junk_reads_back_from_its_offset(texts, junk):
    with opened(junk) as file:
        added = [records.Planned(text * times) for text, times in texts]
        offsets = [file.append(record, sync=False) for record in added]
        assert [file.record(offset) for offset in offsets] == added
        assert [offset for offset, _, record in file.records() if record] == offsets


def turn(number):
    def said(role):
        return [Block(role, f"{number:08x}", f"{role} {number}", 0, number)]

    prompt = str(number)
    begun = [records.Began(prompt, blocks=said("user")), records.Guided(blocks=said("context"))]
    return [*begun, records.Replied(blocks=said("assistant")), records.Ended(prompt, "done")]


@given(st.lists(st.sampled_from(["turn", "turn", "undo", "redo", "compact", "clear"]), max_size=30))
def test_the_context_kept_for_an_undo_or_a_redo_is_the_one_that_the_journal_gives(steps):
    state, earlier = State(), []

    def write(*records):
        for record in records:
            earlier.append(list(state.context.messages))
            state.apply(len(earlier) - 1, record)

    for number, step in enumerate(steps):
        if step == "turn":
            write(*turn(number))
        elif step in ("compact", "clear"):
            write(records.Compacted(1, "a summary") if step == "compact" else records.Compacted())
        elif mark := state.timeline.next(step):
            wanted = state.context.messages if mark.other_side is None else earlier[mark.other_side]
            assert not mark.moment or mark.moment.messages[: mark.moment.length] == wanted
            write(records.Rewound(step, str(number), 0, wanted, blocks=[Block("info", "0", "", 0, 0)]))


def test_only_the_latest_turns_keep_their_context_in_memory():
    state = State()
    for number in range(AT_HAND + 2):
        for record in turn(number):
            state.apply(number, record)
    kept = []
    while mark := state.timeline.next("undo"):
        kept.append(bool(mark.moment))
        state.timeline.cross("undo", 0, state.context.moment())
    assert kept == [True] * AT_HAND + [False] * 2


@pytest.mark.parametrize("counted", [10, 5000, 50_000])
def test_a_compaction_lowers_the_size_however_the_server_counts(counted):
    context = Context()
    context.set_overhead(3000)
    context.add_user("heron " * 3000)
    context.add_reply(AssistantMessage("done"), [], counted)
    before = context.size
    context.replace_head(1, "a summary")
    assert 0 < context.size < before
