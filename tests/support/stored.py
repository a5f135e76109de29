"""Fills a world's store with copies of the sample session."""

import itertools
import json
import os
import uuid

import msgspec

from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.settings import Settings
from protocol.blocks import Block
from support.journals import SAMPLE, SAMPLE_JOURNAL


def store_sessions(world, count):
    """Store that many sessions, named `old0`, `old1` and so on."""
    session_json = (SAMPLE / "session.json").read_text().replace("/project", str(world.project))
    lines = SAMPLE_JOURNAL.read_text().replace("/project", str(world.project))
    world.profile("plain")
    for number in range(count):
        directory = world.stored / "sessions" / (id := str(uuid.uuid4()))
        world.put(directory / "session.json", session_json.replace(SAMPLE.name, id).replace("sample", f"old{number}"))
        world.put(directory / SAMPLE_JOURNAL.name, lines)


def store_long_history(world, blocks):
    """Store one session, in which each turn is `question N` and `answer N`."""

    def block(role, number, text):
        return {"role": role, "id": f"{number:08x}", "content": text, "time": 0, "turn": number // 2 + 1}

    store_sessions(world, 1)
    lines = [{"type": "journal", "format": 1}, {"type": "configured", "settings": {"cwd": str(world.project)}}]
    for n in range(blocks // 2):
        answer = block("assistant", 2 * n + 1, f"answer {n}, with `code`")
        lines += [
            {"type": "queued", "prompt": f"p{n}", "text": f"question {n}"},
            {"type": "began", "prompt": f"p{n}", "blocks": [block("user", 2 * n, f"question {n}")]},
            {"type": "replied", "blocks": [answer]},
            {"type": "ended", "prompt": f"p{n}", "status": "done"},
        ]
    text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in [*lines, {"type": "rest"}])
    world.put(next(world.stored.glob("sessions/*/*.jsonl")), text)


def store_long_journal(world, size):
    """Store one session whose journal has that many bytes: turns of five tool rounds, compacted now and then."""
    store_sessions(world, 1)
    numbers = itertools.count()

    def block(role, text, **fields):
        return Block(role, f"{next(numbers):08x}", text, 0, turn, **fields)

    with next(world.stored.glob("sessions/*/*.jsonl")).open("wb") as file:
        file.write(journal_file.encode_start(Settings(cwd=str(world.project))))
        for turn in itertools.takewhile(lambda _: file.tell() < size, itertools.count(1)):
            prompt, text = f"p{turn}", f"question {turn}"
            lines = [records.PromptQueued(prompt, text), records.TurnStarted(prompt, blocks=[block("user", text)])]
            for step in range(5):
                call = block("call", json.dumps({"cmd": f"cat {turn}/{step}"}), name="shell")
                result = block("tool", "a line of some file\n" * 100, name="shell", call=call.id)
                lines += [
                    records.ModelReplied(call_ids=[f"call_{call.id}"], blocks=[call]),
                    records.CallReturned(blocks=[result]),
                ]
            lines += [
                records.ModelReplied(blocks=[block("assistant", f"answer {turn}")]),
                records.TurnEnded(prompt, "done"),
            ]
            if turn % 20 == 0:
                lines.append(records.ContextCompacted(12, "a summary"))
            file.write(msgspec.json.Encoder().encode_lines([*lines, records.Idle()]))
        os.fsync(file)  # Or the first prompt's sync would write all of this.
