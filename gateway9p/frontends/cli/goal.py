"""`ollie run --workflow`: the prompt is a goal, and a team works on it."""

import contextlib
import json
import queue
import threading
from typing import Any

from gateway9p.client import conversation
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRow, environment
from gateway9p.codec import ORDWR
from gateway9p.frontends.cli.job import Job
from protocol.config import backends, profiles
from protocol.errors import NotFound, OllieError


class GoalJob(Job):
    _earlier: set[str] | None = None
    """The agents that were there before this goal."""

    def _open(self, tree: NinePClient) -> None:
        # The workflow would find these faults too, but only as a goal that failed.
        if self._chosen.agent:
            profiles.load(self._chosen.agent)
        if self._chosen.backend:
            backends.choose(self._chosen.backend, environment())
        at = self._conversation.open(tree, with_agent=False)
        if self._earlier is None:
            chosen = self._chosen
            options = conversation.request(bypass=self._bypass, yolo="true" if chosen.yolo else None, **chosen.settings)
            at.control(tree, f"workflow {' '.join(chosen.workflow.split())} {options}")
            self._earlier = {member.at.agent for member in at.members(tree)}

    def _follow(self, tree: NinePClient) -> dict[str, Any]:
        at = self._conversation.at
        at.hand_over(tree)
        if not self._turn.sent and at.value(tree, "goalstatus") != "running":
            tree.write(f"{at.path}goal", self._prompt)
        self._turn.sent = True
        news: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        followed = set()
        while True:
            status = at.value(tree, "goalstatus")
            team = [member for member in at.agents(tree) if member.at.agent not in (self._earlier or ())]
            if status != "running" and all(member.state == "idle" for member in team):
                return self._outcome(tree, status, team)
            for member in team:
                if member.at.agent not in followed:
                    followed.add(member.at.agent)
                    threading.Thread(target=_listen, args=(member, news), daemon=True).start()
            with contextlib.suppress(queue.Empty):
                while True:
                    self._take(tree, news.get(timeout=0.1))

    def _outcome(self, tree: NinePClient, status: str, team: list[AgentRow]) -> dict[str, Any]:
        """The answer is the last thing that any agent said."""
        blocks, used = [], {"input_tokens": 0, "output_tokens": 0}
        for member in team:
            with contextlib.suppress(NotFound):
                lines = tree.read(f"{member.at.path}log.raw").split("\n")[:-1]
                blocks += [json.loads(line) | {"agent": member.name} for line in lines]
                stats = member.at.pairs(tree, "stats")
                used = {key: count + int(stats[key]) for key, count in used.items()}
        blocks.sort(key=lambda block: block["time"])
        for block in blocks:
            self._take(tree, block)
        reply = next((block["content"] for block in reversed(blocks) if block["role"] == "assistant"), "")
        done = status == "complete"
        return {"status": "done" if done else "failed", "reply": reply, "error": status, "misconfigured": False, **used}

    def _halt(self, tree: NinePClient) -> None:
        self._conversation.at.control(tree, "stop")


def _listen(member: AgentRow, news: queue.SimpleQueue[dict[str, Any]]) -> None:
    """Until the connection is lost. The job then reconnects, and listens anew."""
    with contextlib.suppress(OllieError):
        for line in NinePClient().open(f"{member.at.path}chat.raw", ORDWR).lines():
            news.put(json.loads(line) | {"agent": member.name})
