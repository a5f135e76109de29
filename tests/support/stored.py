"""Fills a world's store with copies of the sample session."""

import itertools
import json
import os
import uuid

import msgspec

from actors.journal import file as journal_file
from actors.journal import records as r
from actors.journal.settings import Settings
from protocol.blocks import Block
from support.journals import SAMPLE, SAMPLE_JOURNAL


def store_sessions(world, count):
    card = (SAMPLE / "session.json").read_text().replace("/project", str(world.project))
    lines = SAMPLE_JOURNAL.read_text().replace("/project", str(world.project))
    world.profile("plain")
    for number in range(count):
        directory = world.stored / "sessions" / (id := str(uuid.uuid4()))
        world.put(directory / "session.json", card.replace(SAMPLE.name, id).replace("sample", f"old{number}"))
        world.put(directory / SAMPLE_JOURNAL.name, lines)


def store_long_history(world, blocks):
    """One session, in which each turn is `question N` and `answer N`."""

    def block(role, number, text):
        return {"role": role, "id": f"{number:08x}", "content": text, "time": 0, "turn": number // 2 + 1}

    store_sessions(world, 1)
    records = [{"type": "journal", "format": 1}, {"type": "configured", "settings": {"cwd": str(world.project)}}]
    for n in range(blocks // 2):
        answer = block("assistant", 2 * n + 1, f"answer {n}, with `code`")
        records += [
            {"type": "queued", "prompt": f"p{n}", "text": f"question {n}"},
            {"type": "began", "prompt": f"p{n}", "blocks": [block("user", 2 * n, f"question {n}")]},
            {"type": "replied", "blocks": [answer]},
            {"type": "ended", "prompt": f"p{n}", "status": "done"},
        ]
    lines = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in [*records, {"type": "rest"}])
    world.put(next(world.stored.glob("sessions/*/*.jsonl")), lines)


def store_long_journal(world, size):
    """One session whose journal has that many bytes: turns of five tool rounds, compacted now and then."""
    store_sessions(world, 1)
    numbers = itertools.count()

    def block(role, text, **fields):
        return Block(role, f"{next(numbers):08x}", text, 0, turn, **fields)

    with next(world.stored.glob("sessions/*/*.jsonl")).open("wb") as file:
        file.write(journal_file.opening(Settings(cwd=str(world.project))))
        for turn in itertools.takewhile(lambda _: file.tell() < size, itertools.count(1)):
            prompt, text = f"p{turn}", f"question {turn}"
            records = [r.Queued(prompt, text), r.Began(prompt, blocks=[block("user", text)])]
            for step in range(5):
                call = block("call", json.dumps({"cmd": f"cat {turn}/{step}"}), name="shell")
                result = block("tool", "a line of some file\n" * 100, name="shell", call=call.id)
                records += [r.Replied(ids=[f"call_{call.id}"], blocks=[call]), r.Returned(blocks=[result])]
            records += [r.Replied(blocks=[block("assistant", f"answer {turn}")]), r.Ended(prompt, "done")]
            records += [r.Compacted(12, "a summary")] * (turn % 20 == 0)
            file.write(msgspec.json.Encoder().encode_lines([*records, r.Rest()]))
        os.fsync(file)  # Or the first prompt's sync would write all of this.
