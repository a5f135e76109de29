"""Decides a job's state from the progress of its agents and from its goal. No I/O."""

from typing import NamedTuple

from actors.journal.progress import DETAIL_CHARS, AgentProgress
from protocol.messages.agent import Wait
from protocol.messages.jobs import Job, JobState
from protocol.messages.runs import Run
from protocol.messages.session import STOPPED_STATUS, Goal, SessionInfo
from protocol.text import truncate_line

Agents = dict[str, AgentProgress]
"""By id."""


class JobStatus(NamedTuple):
    """A job's state, and what is said with it."""

    state: JobState
    detail: str
    reason: str = ""
    cause: object = None
    """What tells one ending, or one request to the owner, from the next."""


NOT_STARTED = JobStatus("stopped", "no prompt yet")


def select_agents(agents: Agents) -> Agents:
    """Leave out the sub-agents that are only waiting to be removed. Their parents have their outcomes and costs."""
    children = {child for agent in agents.values() for child in agent.children}
    return {agent_id: agent for agent_id, agent in agents.items() if not agent.is_subagent or agent_id in children}


def find_status(info: SessionInfo, goal: Goal, agents: Agents) -> JobStatus:
    """Return how a job stands."""
    busy = {agent_id: agent for agent_id, agent in agents.items() if agent.has_work}
    if not busy and goal.status != "running":
        return _find_ending(goal, agents)

    for agent in busy.values():
        if request := _find_request(agent):
            return request

    task = goal.text if goal.status == "running" else _find_task(busy) or info.title
    checked = busy.get(goal.agent)
    if goal.check and goal.status == "running" and checked and checked.turn and checked.turn.is_command:
        task = f"checking: {goal.check.cmd}"
    if info.paused:
        return JobStatus("paused", task)
    waits = [_find_wait(agent, info.waits.get(agent_id)) for agent_id, agent in busy.items() if not agent.children]
    if waits and all(waits):
        first = min(filter(None, waits), key=lambda wait: wait.until or 0)
        return JobStatus("waiting", truncate_line(first.detail, DETAIL_CHARS), first.reason)
    return JobStatus("working", task)


def find_last_answerer(agents: Agents) -> str | None:
    """Return the id of the top-level agent that answered last, if any has."""
    answered = [agent_id for agent_id, agent in agents.items() if agent.answer.offsets and not agent.is_subagent]
    return max(answered, key=lambda agent_id: agents[agent_id].answer.time, default=None)


def find_run_to_notify(status: JobStatus, goal: Goal, agents: Agents) -> Run | None:
    """Return the run for which the owner is to be notified of a status, if any.

    The owner knows of a stop, and agents ask for approvals and answers on the desktop themselves.
    """
    if status.state not in ("done", "failed") and (status.state, status.reason) != ("needs-you", "key"):
        return None
    if goal.status == "running" or _goal_came_last(goal, agents):
        run = goal.run
    else:
        run = max(agents.values(), key=lambda agent: agent.time, default=AgentProgress()).run
    return run if run and run.notify else None


def summarize(info: SessionInfo, status: JobStatus, agents: Agents, updated: float) -> Job:
    """Return a job's entry in the list."""
    everyone = agents.values()
    has_unknown_cost = any(agent.has_unknown_cost for agent in everyone)
    worktree = info.worktree
    changed = set[str]().union(*(agent.changed for agent in everyone))
    return Job(
        id=info.id,
        name=info.name,
        state=status.state,
        detail=status.detail,
        reason=status.reason,
        remote=info.remote,
        cwd=(worktree and worktree.cwd) or info.cwd,
        project=info.cwd,
        branch=worktree.branch if worktree else "",
        cost=None if has_unknown_cost else sum(agent.known_cost for agent in everyone),
        updated=updated,
        changed=worktree.changed if worktree else len(changed),
        changed_incomplete=not worktree and any(agent.changed_incomplete for agent in everyone),
        running=sum(len(agent.procs) for agent in everyone),
    )


def _find_request(agent: AgentProgress) -> JobStatus | None:
    """Return the status for what an agent needs of the owner, if anything."""
    turn = agent.turn
    if turn and turn.approvals:
        call_id, description = next(iter(turn.approvals.items()))
        return JobStatus(state="needs-you", detail=f"approve: {description}", reason="approval", cause=call_id)
    if turn and turn.questions:
        question = next(iter(turn.questions.values()))
        detail = truncate_line(question.text, DETAIL_CHARS)
        return JobStatus(state="needs-you", detail=detail, reason="question", cause=question.id)
    if turn and turn.wait and turn.wait.reason == "key":
        return JobStatus("needs-you", truncate_line(turn.wait.detail, DETAIL_CHARS), "key")
    return None


def _find_wait(agent: AgentProgress, listed: Wait | None) -> Wait | None:
    """Return what an agent's turn waits for. A wait for a lock is not journalled, so only the session lists it."""
    if not agent.turn:
        return None
    return agent.turn.wait or (listed if listed and listed.reason == "lock" else None)


def _find_task(agents: Agents) -> str:
    latest = max(agents.values(), key=lambda agent: agent.prompted)
    return latest.task


def _goal_came_last(goal: Goal, agents: Agents) -> bool:
    has_later_turn = any(agent.ending and agent.ending.time > goal.ended for agent in agents.values())
    if goal.check and goal.status == "complete" and has_later_turn:  # A pass does not cover it, whoever began it.
        return False
    return bool(goal.status) and all(agent.prompted <= goal.ended for agent in agents.values())


def _find_ending(goal: Goal, agents: Agents) -> JobStatus:
    """Return how a job's work ended: as its goal did, unless the owner has prompted it since, or as its last turn."""
    if _goal_came_last(goal, agents):
        if goal.status == "complete":
            answerer = find_last_answerer(agents)
            return JobStatus("done", agents[answerer].answer.line if answerer else "", cause=goal.id)
        if goal.status == STOPPED_STATUS:
            return JobStatus("stopped", goal.text, cause=goal.id)
        error = goal.status.removeprefix("error: ") if goal.check else goal.status
        return JobStatus("failed", truncate_line(error, DETAIL_CHARS), cause=goal.id)

    endings = [agent.ending for agent in agents.values() if agent.ending]
    if not endings:
        return NOT_STARTED
    last = max(endings, key=lambda ending: ending.time)
    is_unchecked = last.status == "done" and goal.check and goal.check.cmd
    return JobStatus(last.status, f"not checked: {last.detail}" if is_unchecked else last.detail, cause=last)
