"""The journal's reader and the fold over it, with no service."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.backends.types import AssistantMessage
from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.context import ModelContext
from actors.journal.state import AgentState
from actors.journal.undo_stack import MAX_CACHED_CONTEXTS
from protocol.blocks import Block
from support.journals import SAMPLE_JOURNAL, check, fold, opened

DATA = SAMPLE_JOURNAL.read_bytes()
LINES = DATA.splitlines(keepends=True)
RECORDS = [journal_file.parse_record(line) for line in LINES]


def fold_lines(lines):
    with opened(b"".join(lines)) as file:
        return fold(file)


def damage_lines(lines, numbers):
    return [b"#" + line if number in numbers else line for number, line in enumerate(lines)]


def test_a_journal_cut_at_any_byte_opens_and_can_grow():
    assert all(RECORDS)
    for size in range(len(DATA) + 1):
        with opened(DATA[:size]) as file:
            check(fold(file))
            offset = file.append(added := records.PlanWritten("more"), sync=False)
            whole = RECORDS[: DATA.count(b"\n", 0, size + 1)]  # One that lacks only its newline is whole.
            assert [record for _, _, record in file.read_records() if record] == [*whole, added]
            assert file.read_record(offset) == added
            with open(file.path, "rb") as grown:
                assert grown.read(size) == DATA[:size]


def test_no_single_bad_line_brings_back_work_that_was_done():
    for length in range(len(LINES) + 1):
        intact = fold_lines(LINES[:length])
        for bad in range(length - 1):  # A bad last line is a step that never happened.
            state = fold_lines(damage_lines(LINES[:length], {bad}))
            check(state)
            if not isinstance(RECORDS[bad], records.PromptWithdrawn | records.TurnSteered | records.TurnStarted):
                assert state.queue.keys() <= intact.queue.keys()
            if state.turn and state.context.open_calls.keys() - intact.context.open_calls.keys():
                assert state.turn.epoch == "unknown"


def test_the_model_is_told_of_a_call_whose_line_is_bad():
    called = next(number for number, line in enumerate(LINES) if b'"role":"call"' in line)
    told = fold_lines(damage_lines(LINES[: called + 2], {called})).context.messages[-1].text
    assert "damaged" in told and "echo" in told and '{"n": 1}' in told


def test_a_compaction_that_lost_its_summary_still_lets_the_user_speak_first():
    check(fold_lines([DATA.replace(b'"keep":1,"text"', b'"keep":1,"tfxt"')]))


def test_a_line_is_read_after_a_byte_order_mark_or_a_lost_write():
    assert journal_file.parse_record(b"\xef\xbb\xbf" + LINES[0]) == RECORDS[0]
    assert journal_file.parse_record(b"\0\0\0" + LINES[0]) == RECORDS[0]


def test_a_readable_line_with_broken_arguments_counts_as_bad():
    line = next(line for line in LINES if b'"role":"call"' in line)
    assert journal_file.parse_record(line.replace(b': 1}"', b': 1]"')) is None


@given(st.sets(st.integers(0, len(LINES) - 2)))
def test_an_idle_journal_stays_idle_whichever_lines_are_bad(bad):
    check(state := fold_lines(damage_lines(LINES, bad)))
    assert not state.turn and not state.queue


@given(st.lists(st.sampled_from(LINES), max_size=40))
def test_records_in_any_order_give_a_valid_history(lines):
    check(fold_lines(lines))


@given(st.lists(st.tuples(st.text(max_size=5), st.sampled_from([1, 20_000])), max_size=6), st.binary())
def test_what_is_appended_after_any_junk_reads_back_from_its_offset(texts, junk):
    with opened(junk) as file:
        added = [records.PlanWritten(text * times) for text, times in texts]
        offsets = [file.append(record, sync=False) for record in added]
        assert [file.read_record(offset) for offset in offsets] == added
        assert [offset for offset, _, record in file.read_records() if record] == offsets


def turn_records(number):
    def blocks(role):
        return [Block(role, f"{number:08x}", f"{role} {number}", 0, number)]

    prompt = str(number)
    started = [records.TurnStarted(prompt, blocks=blocks("user")), records.InstructionsAdded(blocks=blocks("context"))]
    return [*started, records.ModelReplied(blocks=blocks("assistant")), records.TurnEnded(prompt, "done")]


@given(st.lists(st.sampled_from(["turn", "turn", "undo", "redo", "compact", "clear"]), max_size=30))
def test_the_context_kept_for_an_undo_or_a_redo_is_the_one_that_the_journal_gives(steps):
    state, earlier = AgentState(), []

    def write(*records):
        for record in records:
            earlier.append(list(state.context.messages))
            state.apply(len(earlier) - 1, record)

    for number, step in enumerate(steps):
        if step == "turn":
            write(*turn_records(number))
        elif step in ("compact", "clear"):
            write(records.ContextCompacted(1, "a summary") if step == "compact" else records.ContextCompacted())
        elif turns := state.undo_stack.peek(step):
            (point,) = turns
            expected = state.context.messages if point.context_offset is None else earlier[point.context_offset]
            assert not point.cached_context or point.cached_context.messages[: point.cached_context.length] == expected
            write(records.ContextRewound(step, str(number), 0, expected, blocks=[Block("info", "0", "", 0, 0)]))


def test_a_turn_that_the_owner_did_not_begin_is_undone_with_the_one_before_it():
    def groups(*senders):
        state = AgentState()
        for number, sender in enumerate(senders, 1):
            state.apply(
                number, records.TurnStarted(str(number), blocks=[Block("user", "0", "x", 0, number, sender=sender)])
            )
            state.apply(number, records.TurnEnded(str(number), "done"))
        found = {"undo": [], "redo": []}
        for step, steps in found.items():
            while turns := state.undo_stack.peek(step):
                steps.append([point.turn_number for point in turns])
                note = Block("info", "0", "", 0, 0)
                state.apply(9, records.ContextRewound(step, "", 0, turns=len(turns), blocks=[note]))
        assert found["undo"] == found["redo"][::-1]
        return found["redo"]

    assert groups("", "proc/1", "ada", "", "", "proc/2") == [[1, 2, 3], [4], [5, 6]]
    assert groups("ada", "ada", "proc/1", "ada") == [[1], [2, 3], [4]]


def test_only_the_latest_turns_keep_their_context_in_memory():
    state = AgentState()
    for number in range(MAX_CACHED_CONTEXTS + 2):
        for record in turn_records(number):
            state.apply(number, record)
    kept = []
    while turns := state.undo_stack.peek("undo"):
        kept.append(bool(turns[0].cached_context))
        state.undo_stack.move("undo", 0, state.context.snapshot())
    assert kept == [True] * MAX_CACHED_CONTEXTS + [False] * 2


@pytest.mark.parametrize("counted", [10, 5000, 50_000])
def test_a_compaction_lowers_the_size_however_the_server_counts(counted):
    context = ModelContext()
    context.set_overhead(3000)
    context.add_user("heron " * 3000)
    context.add_reply(AssistantMessage("done"), [], counted)
    before = context.request_tokens
    context.replace_head(1, "a summary")
    assert 0 < context.request_tokens < before
