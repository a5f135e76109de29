"""Idle actors cost no process, and paused work waits."""

import asyncio
import os
import time

import msgspec
import pytest

from protocol.bus import Bus, handles
from protocol.config.limits import Limits
from protocol.messages.agent import ReadState
from protocol.wire import Envelope, EnvelopeKind, encode
from support.model import Held, shell
from support.stored import store_sessions
from support.world import eventually, meanwhile


def asleep(world):
    return not {"agent", "session"} & {row[0] for row in world.table("actors")}


def test_idle_actors_end_under_a_waiting_reader_and_come_back_as_they_were(world):
    world.limits(idle_seconds=0.3)
    agent = world.agent()
    world.write("session/s/env", "COLOUR=teal\n")
    world.ask(agent, first := world.model.script("before"))
    chat = world.connect().open(f"{agent}/chat")
    heard = meanwhile(lambda: b"after" in chat.lines())
    processes = world.pids("agent") + world.pids("session")
    eventually(lambda: asleep(world) and not set(processes) & set(world.processes()))
    assert world.table("session/s/agent/idx")[0][5] == "idle" and not world.pids("agent")
    assert world.ask(agent, second := world.model.script(shell("echo $COLOUR"), "after")) == "after"
    assert heard.result(30) and world.model.results(second) == ["teal\n"]
    earlier = world.model.request(first)["messages"]
    assert world.model.request(second)["messages"][: len(earlier)] == earlier


def test_a_loop_of_runs_piles_up_no_idle_processes(world):
    for number in range(11):
        assert world.ollie("run", "--session", f"s{number}", world.model.script("first")).stdout == "first\n"
    world.start()
    eventually(lambda: len(world.pids("agent")) <= 8 and len(world.pids("session")) < 11)
    assert world.ollie("run", "--session", "s10", "again").stdout == "ok\n"


def test_an_agent_at_work_stays_awake_while_its_session_sleeps(world):
    world.limits(idle_seconds=0.1)
    held = Held("done")
    answer = meanwhile(world.ask, world.agent(), prompt := world.model.script(held))
    assert held.reached.wait(30)
    eventually(lambda: not world.pids("session"))
    held.release()
    assert answer.result(30) == "done" and world.model.count(prompt) == 1


def test_no_prompt_is_lost_to_an_actor_that_is_falling_asleep(world):
    world.limits(idle_seconds=0.005)
    agent, words = world.agent(), list(map(str, range(30)))
    for word in words:
        time.sleep(int(word) / 2000)  # Sweeps across the moment at which it goes.
        assert world.ask(agent, world.model.script(word)) == word
    assert world.texts(agent) == words


def test_a_watch_that_is_due_is_answered_before_the_offer_to_sleep():
    async def sent_when_work_ends_just_as_the_actor_looks():
        sent, news = asyncio.Queue(), asyncio.Event()

        class Actor:
            @handles
            async def watch(self, request: ReadState) -> str:
                await news.wait()
                return "idle"

        bus = Bus("agent", Limits(idle_seconds=0.01), sent.put_nowait)
        serving = asyncio.create_task(bus.serve(Actor(), busy=news.set))
        assert (await sent.get()).kind is EnvelopeKind.READY
        bus.receive(Envelope(EnvelopeKind.WATCH, "gateway", 1, "ReadState", msgspec.Raw(encode(ReadState()))))
        kinds = [(await sent.get()).kind for _ in range(2)]
        serving.cancel()
        return kinds

    assert asyncio.run(sent_when_work_ends_just_as_the_actor_looks()) == [EnvelopeKind.ANSWER, EnvelopeKind.IDLE]


def test_a_reader_between_two_reads_learns_that_its_agent_is_gone(world):
    agent = world.agent()
    world.ask(agent, world.model.script("last words"))
    chunks = world.connect().open(f"{agent}/chat").chunks()
    assert b"last words" in next(chunks)
    world.write(f"{agent}/ctl", "kill\n")
    assert meanwhile(list, chunks).result(30) == []


def test_a_thousand_stored_sessions_cost_no_process(world):
    store_sessions(world, 1000)
    assert len(world.table("session/idx")) == len(world.ls("session")) - 2 == 1000
    assert asleep(world)
    assert world.ask("session/old999/agent/ada", world.model.script("awake")) == "awake"
    assert len(world.pids("session")) == len(world.pids("agent")) == 1


def test_a_pause_holds_a_turn_at_its_next_step_and_costs_no_process(world):
    world.limits(idle_seconds=0.3)
    agent, held = world.agent(), Held(shell("echo ran >> ledger"))
    answer = meanwhile(world.ask, agent, world.model.script(held, "one"))
    assert held.reached.wait(30)
    world.write("session/s/ctl", "pause\n")
    world.write(f"{agent}/prompt", waiting := world.model.script("two"))
    held.release()
    eventually(lambda: asleep(world))
    assert world.read(f"{agent}/state") == "paused\n" and world.table("session/idx")[0][2] == "true"
    assert not (world.project / "ledger").exists() and not world.model.count(waiting)
    eventually(lambda: asleep(world))
    world.write("session/s/ctl", "resume\n")
    assert answer.result(30) == "one" and eventually(lambda: world.texts(agent) == ["one", "two"])
    assert (world.project / "ledger").read_text() == "ran\n"


def test_a_call_that_a_pause_held_runs_after_a_restart_and_only_once(world):
    agent, held = world.agent(), Held(shell("echo ran >> ledger; sleep 600"))
    world.write(f"{agent}/prompt", prompt := world.model.script(held, "done"))
    assert held.reached.wait(30)
    world.write("session/s/ctl", "pause\n")
    held.release()
    eventually(lambda: world.blocks(agent, "call"))
    world.restart()
    world.write("session/s/ctl", "resume\n")
    eventually(lambda: (world.project / "ledger").exists() and (world.project / "ledger").read_text())
    world.restart()
    assert eventually(lambda: world.texts(agent)) == ["done"]
    assert world.model.results(prompt)[0].startswith("interrupted")
    assert (world.project / "ledger").read_text() == "ran\n"


@pytest.mark.parametrize("cause", ["pause", "age"])
def test_work_comes_back_paused_after_a_restart(world, cause):
    world.limits(resume_minutes=10)
    agent, held = world.agent(), Held("resumed")
    world.write(f"{agent}/prompt", prompt := world.model.script(held))
    assert held.reached.wait(30)
    if cause == "pause":
        world.write("session/s/ctl", "pause\n")
    journal = world.journal(agent)
    world.stop()
    held.release()
    if cause == "age":
        os.utime(journal, (time.time() - 11 * 60,) * 2)
    world.start()
    # At once, so that a client that wakes the agent early cannot get ahead of the pause.
    assert world.read(f"{agent}/state") == "paused\n" and world.table("session/idx")[0][2] == "true"
    assert world.model.count(prompt) == 1
    world.write("session/s/ctl", "resume\n")
    assert eventually(lambda: world.texts(agent)) == ["resumed"]


def test_a_long_wait_does_not_make_work_look_old(world):
    world.limits(resume_minutes=0.05)
    agent, held = world.agent(), Held("done")
    world.write(f"{agent}/prompt", world.model.script(held))
    assert held.reached.wait(30)
    os.utime(journal := world.journal(agent), (0, 0))
    assert eventually(lambda: journal.stat().st_mtime)
    held.release()
