"""The users. Each works in a thread of its own until the storm is over, and then checks what it got."""

import contextlib
import itertools
import json

from chaos.jobs import Delegation, Job
from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.codec import ORDWR, OWRITE
from support.world import eventually, meanwhile

PATIENCE = 90


class Load:
    """A subclass says how a prompt is sent."""

    kind = Job

    def __init__(self, world, dice, session, name):
        self.world, self.dice = world, dice
        self.agent = world.agent(name, session, agent="chaos")
        self.jobs, self.reached, self.seen = [], set(), []

    def work(self, over):
        reader = meanwhile(self._read_along, last := [])
        while not over.is_set():
            self.send(self._next_job())
        last.append(job := self._next_job())
        job.acknowledged = True
        assert self.world.ask(self.agent, job.prompt) == job.answer
        reader.result(PATIENCE)

    def _next_job(self):
        self.jobs.append(self.kind(self.world.model, self.dice, self.reached))
        return self.jobs[-1]

    def connection(self):
        return contextlib.closing(eventually(lambda: NinePClient(self.world.address), PATIENCE))

    def _read_along(self, last):
        while True:
            with contextlib.suppress(Disconnected), self.connection() as tree:
                chat = tree.open(f"{self.agent}/chat.raw", ORDWR)
                if self.seen:
                    chat.write(f"since={self.seen[-1]['id']}".encode())
                for block in map(json.loads, chat.lines()):
                    if not block.get("partial"):
                        self.seen.append(block)
                        if last and block["content"] == last[0].answer:
                            return

    def transcript(self):
        blocks = self.world.blocks(self.agent)
        assert blocks == self.seen, "a reader saw other blocks than are stored"
        return blocks

    def check(self, effects, losses):
        """Return the blocks that were checked."""
        blocks = self.transcript()
        starts = [number for number, block in enumerate(blocks) if block["role"] == "user"]
        turns = [blocks[start:end] for start, end in itertools.pairwise([*starts, None])]
        asked = [turn[0]["content"] for turn in turns]
        # A prompt whose acknowledgement was lost may have arrived or not.
        due = [job for job in self.jobs if job.acknowledged or job.prompt in asked]
        assert asked == [job.prompt for job in due], "prompts were lost, repeated or reordered"
        for job, turn in zip(due, turns, strict=True):
            job.check(turn, effects, losses)
        return blocks


class Writer(Load):
    """Writes to `prompt`, a few prompts ahead of the agent."""

    def send(self, job):
        with contextlib.suppress(Disconnected), self.connection() as tree:
            with tree.open(f"{self.agent}/prompt", OWRITE) as file:
                file.write(job.prompt.encode())
            job.acknowledged = True
        waiting = [each for each in self.jobs[-20:] if each.acknowledged][-3:-2]
        eventually(lambda: all((each.name, 0) in self.reached for each in waiting), PATIENCE)


class Follower(Load):
    """Uses `turn`, and sends the same id again after each lost connection."""

    def send(self, job):
        while not job.acknowledged:
            with contextlib.suppress(Disconnected), self.connection() as tree:
                said = tree.rdwr(f"{self.agent}/turn", json.dumps({"id": job.name}) + f"\n{job.prompt}")
                assert json.loads(said.splitlines()[-1])["reply"] == job.answer, said
                job.acknowledged = True


class Delegator(Follower):
    kind = Delegation


class Runner(Load):
    """Continues one session with `ollie run`."""

    def send(self, job):
        self.run(job, self.agent.split("/")[1])

    def run(self, job, session):
        done = self.world.ollie("run", "--agent", "chaos", "--session", session, job.prompt)
        assert (done.returncode, done.stdout) == (0, f"{job.answer}\n"), done
        job.acknowledged = True


class Newcomer(Runner):
    """Has `ollie run` make a new session for each prompt."""

    def send(self, job):
        self.run(job, job.name)

    def transcript(self):
        blocks = []
        for job in self.jobs[:-1]:
            (agent,) = self.world.table(f"session/{job.name}/agent/idx")
            blocks += self.world.blocks(f"session/{job.name}/agent/{agent[1]}")
        return blocks + super().transcript()


# Each load, and its session.
CROWD = [(Writer, "a"), (Follower, "a"), (Writer, "b"), (Delegator, "b"), (Runner, "c"), (Newcomer, "d")]
REMOTE_CROWD = CROWD[:4]
