"""Idle actors exit, and come back at their next message."""

import asyncio
import time

import msgspec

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
    received = meanwhile(lambda: b"after" in chat.lines())
    processes = world.pids("agent") + world.pids("session")
    eventually(lambda: asleep(world) and not set(processes) & set(world.processes()))
    assert world.table("session/s/agent/idx")[0][5] == "idle" and not world.pids("agent")
    assert world.ask(agent, second := world.model.script(shell("echo $COLOUR"), "after")) == "after"
    assert received.result(30) and world.model.results(second) == ["teal\n"]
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
    async def sent_when_work_ends_just_as_the_actor_checks():
        sent, changed = asyncio.Queue(), asyncio.Event()

        class Actor:
            @handles
            async def watch(self, request: ReadState) -> str:
                await changed.wait()
                return "idle"

        bus = Bus("agent", Limits(idle_seconds=0.01), sent.put_nowait)
        serving = asyncio.create_task(bus.serve(Actor(), busy=changed.set))
        assert (await sent.get()).kind is EnvelopeKind.READY
        bus.receive(Envelope(EnvelopeKind.WATCH, "gateway", 1, "ReadState", msgspec.Raw(encode(ReadState()))))
        kinds = [(await sent.get()).kind for _ in range(2)]
        serving.cancel()
        return kinds

    assert asyncio.run(sent_when_work_ends_just_as_the_actor_checks()) == [EnvelopeKind.ANSWER, EnvelopeKind.IDLE]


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
