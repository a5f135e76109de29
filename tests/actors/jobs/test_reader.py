"""Following a journal for the list of jobs, with no service."""

import asyncio

import msgspec
import pytest

from actors.jobs.reader import JournalReader
from support.journals import SAMPLE_JOURNAL, fold, opened

DATA = SAMPLE_JOURNAL.read_bytes()
LINES = DATA.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    """A function that gives a journal new contents, and returns the progress that a reader then has."""
    with asyncio.Runner() as runner:

        def read(data, reader=None):
            reader = reader or JournalReader()
            (path := tmp_path / "journal").write_bytes(data)
            runner.run(reader.catch_up(str(path)))
            return reader.progress

        yield read


def test_it_agrees_with_the_agent_wherever_a_journal_is_cut_and_whichever_line_is_bad(read):
    for length in range(len(LINES) + 1):
        for bad in range(-1, length):
            data = b"".join(b"#" + line if number == bad else line for number, line in enumerate(LINES[:length]))
            with opened(data) as file:
                state = fold(file)
            progress = read(data)
            assert (bool(progress.turn), progress.queue) == (bool(state.turn), list(state.queue)), (length, bad)
            assert progress.known_cost == pytest.approx(state.totals.known_cost)
            if state.is_finished and state.prompts:
                last = max(state.prompts.values(), key=lambda prompt: prompt.end_offset)
                assert progress.ending.status == last.status, (length, bad)


def test_reading_in_pieces_and_through_the_cache_gives_the_same(read):
    reader = JournalReader()
    for size in range(0, len(DATA), 37):
        assert read(DATA[:size], reader) == read(DATA[:size])
        reader = msgspec.msgpack.decode(msgspec.msgpack.encode(reader), type=JournalReader)
    assert read(DATA, reader) == read(DATA)
    assert reader.progress.answer.line == "Done."


def test_a_journal_that_lost_its_end_or_was_replaced_is_read_again(read):
    reader = JournalReader()
    assert not read(DATA, reader).has_work
    began = next(number for number, line in enumerate(LINES) if b'"began"' in line)
    assert read(b"".join(LINES[: began + 1]), reader).has_work
    read(DATA, reader)
    assert read(DATA.replace(b"Done.", b"Done at last."), reader).answer.line == "Done at last."


def test_a_journal_of_many_batches_is_read_whole(read):
    assert read(DATA * 300).known_cost == pytest.approx(read(DATA).known_cost * 300)
    assert read(DATA * 300 + DATA.replace(b"Done.", b"The end.")).answer.line == "The end."


def test_a_huge_line_is_read_once_it_is_whole_and_huge_damage_is_passed_over(read):
    reader = JournalReader()
    queued = b'{"type":"queued","prompt":"long","text":"%s"}\n' % (b"x" * 3_000_000)
    damaged = DATA + b"\0" * 3_000_000
    assert not read(damaged + queued[:-10], reader).has_work
    assert read(damaged + queued, reader).queue == ["long"]
