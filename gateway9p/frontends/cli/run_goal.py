"""`ollie run --workflow`: the prompt is a goal, and a team of agents works on it."""

import contextlib
import json
import queue
import threading
from argparse import Namespace
from collections.abc import Callable

from gateway9p.client.conversation import Conversation, format_request
from gateway9p.client.jobs import read_job
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRow, caller_environment
from gateway9p.codec import ORDWR
from gateway9p.frontends.cli.run_options import build_run_options
from protocol.config import backends, profiles
from protocol.errors import NotFound, OllieError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gateway9p.client.follow import BlockDict, OutcomeDict

_POLL_SECONDS = 0.1


class GoalTask:
    """The service's side of a job that is a goal. It has the methods of `run.PromptTask`, all idempotent too."""

    def __init__(self, conversation: Conversation, goal: str, args: Namespace, bypass: str) -> None:
        self._conversation = conversation
        self._goal = goal
        self._args = args
        self._bypass = bypass
        self._workflow_set = False
        self._earlier_agents: set[str] = set()
        """The ids of the agents that the session had before this goal. They are not part of its team."""
        self.sent = False
        """Whether the service has the goal."""

    def open(self, tree: NinePClient) -> None:
        """Find or create the session, and set its workflow."""
        args = self._args
        # The workflow would find these errors too, but would report them only as a failed goal.
        if args.agent:
            profiles.load(args.agent)
        if args.backend:
            backends.choose(args.backend, caller_environment())

        session = self._conversation.open(tree, with_agent=False)
        if not self._workflow_set:
            workflow = " ".join(args.workflow.split())
            run_options = build_run_options(args)
            options = format_request(
                bypass=self._bypass,
                yolo="true" if args.yolo else None,
                run=json.dumps(run_options) if run_options else None,
                **args.settings,
            )
            session.control(tree, f"workflow {workflow} {options}")
            self._earlier_agents = {agent.ref.agent for agent in session.list_all_agents(tree)}
            self._workflow_set = True

    def send(self, tree: NinePClient) -> None:
        """Set the goal, and return once it is on disk."""
        session = self._conversation.ref
        session.send_environment(tree)
        if not self.sent and session.read_value(tree, "goalstatus") != "running":
            tree.write(f"{session.path}goal", self._goal)
        self.sent = True

    def follow(self, tree: NinePClient, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
        """Set the goal, deliver the blocks of all the team's agents, and return the outcome once they are idle."""
        self.send(tree)
        session = self._conversation.ref
        blocks: queue.SimpleQueue[BlockDict] = queue.SimpleQueue()
        followed_ids = set()
        while True:
            has_ended = session.read_value(tree, "goalstatus") != "running"
            team = self._list_team(tree)
            is_idle = has_ended and all(agent.state == "idle" for agent in team)
            if is_idle and (not self._args.wait or read_job(tree, session).has_ended):
                # A limit can still fail a goal that was complete, so the status is read last.
                return _collect_outcome(tree, session.read_value(tree, "goalstatus"), team, on_block)

            for agent in team:
                if agent.ref.agent not in followed_ids:
                    followed_ids.add(agent.ref.agent)
                    threading.Thread(target=_forward_blocks, args=(agent, blocks), daemon=True).start()
            with contextlib.suppress(queue.Empty):
                while True:
                    on_block(blocks.get(timeout=_POLL_SECONDS))

    def stop(self, tree: NinePClient) -> None:
        """Stop the goal and its team."""
        self._conversation.ref.control(tree, "stop")

    def read_stopped(self, tree: NinePClient, on_block: "Callable[[BlockDict], object]") -> "OutcomeDict":
        """Deliver the blocks of a goal that has been stopped, and return its outcome."""
        outcome = _collect_outcome(tree, "stopped", self._list_team(tree), on_block)
        outcome["status"] = "stopped"
        return outcome

    def _list_team(self, tree: NinePClient) -> list[AgentRow]:
        agents = self._conversation.ref.list_top_agents(tree)
        return [agent for agent in agents if agent.ref.agent not in self._earlier_agents]


def _collect_outcome(
    tree: NinePClient, status: str, team: list[AgentRow], on_block: "Callable[[BlockDict], object]"
) -> "OutcomeDict":
    """Add up the team's work. The reply is the last thing that any agent said.

    Every stored block is delivered again, in case the threads have not forwarded it yet.
    """
    blocks = []
    outcomes: list[OutcomeDict] = []
    answers = {}
    input_tokens = 0
    output_tokens = 0
    costs = []
    running: list[str] = []
    for agent in team:
        with contextlib.suppress(NotFound):
            lines = tree.read(f"{agent.ref.path}log.raw").split("\n")[:-1]
            blocks += [_parse_block(line, agent) for line in lines]
            own_outcomes = [json.loads(line) for line in tree.read(f"{agent.ref.path}outcomes").split("\n")[:-1]]
            outcomes += own_outcomes
            answers[agent.name] = own_outcomes[-1]["reply"] if own_outcomes else ""
            stats = agent.ref.read_pairs(tree, "stats")
            input_tokens += int(stats["input_tokens"])
            output_tokens += int(stats["output_tokens"])
            costs.append(stats["cost"])
            running += own_outcomes[-1].get("running", []) if own_outcomes else []

    blocks.sort(key=lambda block: block["time"])
    for block in blocks:
        on_block(block)
    said = [block for block in blocks if block["role"] == "assistant"]
    # An answer that was cut off and continued is whole only in its outcome.
    reply = (answers.get(said[-1]["agent"]) or said[-1]["content"]) if said else ""
    return {
        "status": "done" if status == "complete" else "failed",
        "reply": reply,
        "error": status,
        "misconfigured": False,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost": None if "unknown" in costs else sum(map(float, costs)),
        "tools": sum(outcome["tools"] for outcome in outcomes),
        "changed": sorted({path for outcome in outcomes for path in outcome["changed"]}),
        "changed_incomplete": any(outcome["changed_incomplete"] for outcome in outcomes),
        "denied": [command for outcome in outcomes for command in outcome.get("denied", [])],
        "running": running,
    }


def _forward_blocks(agent: AgentRow, blocks: "queue.SimpleQueue[BlockDict]") -> None:
    """Queue an agent's blocks until the connection is lost. The job then reconnects, and starts new threads."""
    with contextlib.suppress(OllieError):
        for line in NinePClient().open(f"{agent.ref.path}chat.raw", ORDWR).lines():
            blocks.put(_parse_block(line, agent))


def _parse_block(line: str | bytes, agent: AgentRow) -> "BlockDict":
    block: BlockDict = json.loads(line)
    block["agent"] = agent.name
    return block
