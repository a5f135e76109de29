import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model import call, shell
from toolhost.tools.memory import covering_ranges


@pytest.fixture
def store(project):
    return project.home / ".local/share/ollie/optmem"


def write_notes(store, count):
    """Write notes as another program would."""
    store.mkdir(parents=True)
    records = (f"#{n} 2026-01-02 note {n} é".encode().ljust(319) + b"\n" for n in range(count))
    (store / "LOG.txt").write_bytes(b"".join(records))


def test_a_note_is_one_padded_record(project, store):
    assert "empty" in project.ok("memory_wake") and not store.exists()
    assert project.ok("memory_remember", text=" tabs,\r\nnot\u2028spaces \x1b") == "Kept as #0.\n"
    assert "282 bytes" in project.error("memory_remember", text="é" * 141)
    assert "empty" in project.error("memory_remember", text=" \n")
    record = f"#0 {time.strftime('%Y-%m-%d')} tabs, not spaces ␛".encode().ljust(319) + b"\n"
    assert (store / "LOG.txt").read_bytes() == record and (store / "LOG.txt").stat().st_mode & 0o777 == 0o600


def test_writers_take_turns_and_cut_off_a_torn_record(project, store):
    write_notes(store, 1)
    with open(store / "LOG.txt", "ab") as log:
        log.write(b"#1 2026-01-02 cut o")
    assert project.ok("memory_wake") == "#0 2026-01-02 note 0 é\n"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: project.ok("memory_remember", text=f"writer{n}"), range(8)))
    notes = [line.split() for line in (store / "LOG.txt").read_text().splitlines()]
    assert [note[0] for note in notes] == [f"#{n}" for n in range(9)]
    assert sorted(note[2] for note in notes[1:]) == [f"writer{n}" for n in range(8)]


def test_summaries_come_smallest_first_and_stay(project, store):
    write_notes(store, 3)
    assert 'range="0-1"' in project.ok("memory_remember", text="the fourth")
    assert "not due" in project.error("memory_nap", range="0-3", summary="early")
    assert "not due" in project.error("memory_nap", range="2-3", summary="early")
    assert "the fourth" in project.ok("memory_nap", range="0-1", summary="first pair")
    assert "already" in project.ok("memory_nap", range="#0-1", summary="again")
    assert project.ok("memory_nap", summary="second pair").endswith("#0-1 first pair\n#2-3 second pair\n")
    assert "No other is due" in project.ok("memory_nap", range="0-3", summary="all four")
    assert project.ok("memory_nap") == "No summary is due.\n"
    pairs = b"first pair".ljust(287) + b"\n" + b"second pair".ljust(287) + b"\n"
    assert (store / "TREE/2").read_bytes() == pairs and (store / "TREE/4").read_text().strip() == "all four"
    assert project.ok("memory_zoom", range="0-1") == "#0 2026-01-02 note 0 é\n#1 2026-01-02 note 1 é\n"


def test_wake_covers_a_large_store_whose_summaries_are_missing(project, store):
    write_notes(store, 5000)
    (store / "TREE").mkdir()
    (store / "TREE/512").write_bytes(b"the oldest".ljust(287) + b"\ntorn")
    lines = project.ok("memory_wake").splitlines()
    assert len(lines) == 96 and lines[-1] == "#4999 2026-01-02 note 4999 é"
    assert project.ok("memory_zoom", range="0-1023").splitlines() == [
        "#0-511 the oldest",
        "#512-1023 [no summary yet] ends with: note 1023 é",
    ]
    assert project.ok("memory_recall", pattern="^NOTE 77 É") == "#77 2026-01-02 note 77 é\n"
    found = project.ok("memory_recall", pattern="2026-01").splitlines()
    assert found[0].startswith("[4,800 older") and found[-1] == lines[-1]
    for wrong, cause in (("3-6", "try 0-3"), ("9-2", "try"), ("4096-8191", "5,000 notes"), ("all", "not a range")):
        assert cause in project.error("memory_zoom", range=wrong)
    assert "bad regular expression" in project.error("memory_recall", pattern="(")


@given(st.integers(0, 200) | st.integers(0, 10**9))
def test_the_ranges_cover_every_note_and_grow_finer(count):
    ranges = covering_ranges(count, 96)
    assert len(ranges) == min(count, 96) and all(notes.first % notes.size == 0 for notes in ranges)
    assert [0] + [notes.last + 1 for notes in ranges] == [notes.first for notes in ranges] + [count]
    sizes = [notes.size for notes in ranges]
    assert sizes == sorted(sizes, reverse=True) and set(sizes[-2:]) <= {1}


def test_every_profile_has_memory_and_no_other_tool_reaches_it(world):
    world.env["XDG_DATA_HOME"] = str(world.home / "data")
    world.put(world.config / "sandbox.yaml", "replace: true\nfilesystem: {rox: [/usr, /bin, /lib*, '{CWD}']}")
    steps = call("memory_remember", text="blue vault"), shell(f"cat {world.home}/data/ollie/optmem/LOG.txt")
    kept, peeked = world.results(world.agent(agent="reviewer"), *steps)
    assert "#0" in kept and "blue vault" not in peeked
    for profile, _ in world.table("agents"):
        (shown,) = world.results(world.agent(profile, "t", agent=profile), call("memory_wake"))
        assert re.fullmatch(r"#0 \S+ blue vault\n", shown), profile
