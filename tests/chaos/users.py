"""The simulated users. Each sends prompts from its own thread while faults are injected, and then checks its log."""

import contextlib
import itertools
import json
import threading

from chaos.jobs import Job, QuestionJob, SubagentJob
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.codec import ORDWR, OWRITE
from protocol.errors import OllieError
from protocol.text import parse_rows
from support.world import eventually, meanwhile

TIMEOUT = 90


def connect(world):
    """Return a connection to the tree, as a context manager. Wait for a service that is restarting."""
    return contextlib.closing(eventually(lambda: NinePClient(world.address), TIMEOUT))


class User:
    """Sends jobs to one agent, and reads its chat meanwhile. A subclass's `send` says how a prompt is sent."""

    job_class = Job

    def __init__(self, world, rng, session, name):
        self.world = world
        self.rng = rng
        self.agent = world.agent(name, session, agent="chaos")
        self.jobs = []
        self.reached_steps = set()
        self._streamed_blocks = []
        self._final_job = None

    def work(self, stop):
        """Send jobs until the event `stop` is set, and then a last one, which marks the end of the chat."""
        reader = meanwhile(self._follow_chat)
        while not stop.is_set():
            self.send(self._next_job())
        self._final_job = self._next_job()
        self._final_job.acknowledged = True
        assert self.world.ask(self.agent, self._final_job.prompt) == self._final_job.answer
        reader.result(TIMEOUT)

    def _next_job(self):
        self.jobs.append(self.job_class(self.world.model, self.rng, self.reached_steps))
        return self.jobs[-1]

    def _follow_chat(self):
        """Collect the agent's blocks until the last answer. After a lost connection, go on from the last block."""
        while True:
            with contextlib.suppress(DisconnectedError), connect(self.world) as tree:
                chat = tree.open(f"{self.agent}/chat.raw", ORDWR)
                if self._streamed_blocks:
                    chat.write(f"since={self._streamed_blocks[-1]['id']}".encode())
                for block in map(json.loads, chat.lines()):
                    if not block.get("partial"):
                        self._streamed_blocks.append(block)
                        if self._final_job and block["content"] == self._final_job.answer:
                            return

    def transcript(self):
        blocks = self.world.blocks(self.agent)
        assert blocks == self._streamed_blocks, "a reader saw other blocks than are stored"
        return blocks

    def check(self, effects, loss_times):
        """Check every turn against its job, and return the blocks that were checked."""
        blocks = self.transcript()
        starts = [number for number, block in enumerate(blocks) if block["role"] == "user"]
        turns = [blocks[start:end] for start, end in itertools.pairwise([*starts, None])]
        prompts = [turn[0]["content"] for turn in turns]
        # A prompt whose acknowledgement was lost may have arrived or not.
        expected_jobs = [job for job in self.jobs if job.acknowledged or job.prompt in prompts]
        assert prompts == [job.prompt for job in expected_jobs], "prompts were lost, repeated or reordered"
        for job, turn in zip(expected_jobs, turns, strict=True):
            job.check(turn, effects, loss_times)
        return blocks


class PromptFileUser(User):
    """Writes to `prompt`, and stays two prompts ahead of the agent."""

    def send(self, job):
        with contextlib.suppress(DisconnectedError), connect(self.world) as tree:
            with tree.open(f"{self.agent}/prompt", OWRITE) as file:
                file.write(job.prompt.encode())
            job.acknowledged = True
        acknowledged = [sent for sent in self.jobs[-20:] if sent.acknowledged]
        if len(acknowledged) >= 3:
            eventually(lambda: (acknowledged[-3].name, 0) in self.reached_steps, TIMEOUT)


class TurnFileUser(User):
    """Uses `turn`, and sends the same id again after each lost connection."""

    def send(self, job):
        while not job.acknowledged:
            with contextlib.suppress(DisconnectedError), connect(self.world) as tree:
                output = tree.rdwr(f"{self.agent}/turn", json.dumps({"id": job.name}) + f"\n{job.prompt}")
                assert json.loads(output.splitlines()[-1])["reply"] == job.answer, output
                job.acknowledged = True


class SubagentUser(TurnFileUser):
    """Sends jobs that spawn sub-agents."""

    job_class = SubagentJob


class QuestionUser(TurnFileUser):
    """Sends jobs that ask questions, and answers those from another thread."""

    job_class = QuestionJob

    def work(self, stop):
        finished = threading.Event()
        answerer = meanwhile(self._answer_questions, finished)
        try:
            super().work(stop)
        finally:
            finished.set()
        answerer.result(TIMEOUT)

    def _answer_questions(self, finished):
        while not finished.wait(0.2):
            # An answer that fails is given again, if its question is still listed.
            with contextlib.suppress(OllieError), connect(self.world) as tree:
                for question_id, *_ in parse_rows(tree.read("questions")):
                    tree.rdwr("questions", f"{question_id} 2")


class CommandUser(User):
    """Continues one session with `ollie run`."""

    def send(self, job):
        self.run(job, session=self.agent.split("/")[1])

    def run(self, job, session):
        done = self.world.ollie("run", "--agent", "chaos", "--session", session, job.prompt)
        assert (done.returncode, done.stdout) == (0, f"{job.answer}\n"), done
        job.acknowledged = True


class NewSessionUser(CommandUser):
    """Has `ollie run` make a new session for each prompt."""

    def send(self, job):
        self.run(job, session=job.name)

    def transcript(self):
        blocks = []
        for job in self.jobs[:-1]:
            (agent,) = self.world.table(f"session/{job.name}/agent/idx")
            blocks += self.world.blocks(f"session/{job.name}/agent/{agent[1]}")
        return blocks + super().transcript()


# Each user's class, and the name of its session.
REMOTE_USERS = [(PromptFileUser, "a"), (QuestionUser, "a"), (PromptFileUser, "b"), (SubagentUser, "b")]
LOCAL_USERS = [*REMOTE_USERS, (CommandUser, "c"), (NewSessionUser, "d")]
