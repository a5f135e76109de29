"""A session's goal. Its status is `running` only while a workflow or an agent is working on it."""

import asyncio
import contextlib
import logging
import re
import signal
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from actors.session import store, workflow
from actors.session.store import SessionStore
from protocol.bus import Bus, handles
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import agent_address
from protocol.messages.agent import QueuePrompt, ReadState, StopTurn, Totals
from protocol.messages.runs import Run, RunOptions
from protocol.messages.session import (
    STOPPED_STATUS,
    Check,
    ChooseWorkflow,
    FailGoal,
    Goal,
    ReadGoal,
    SetGoal,
    SetGoalStatus,
    ShareTotals,
    StopWork,
)
from protocol.system.disk import DiskError
from protocol.text import truncate_line

log = logging.getLogger(__name__)

STATUSES = ("running", "complete", "blocked", "error")
MAX_WORKFLOW_KILLS = 10
_KILLED_EXIT_CODES = (-signal.SIGKILL, 128 + signal.SIGKILL)
"""The second is how a shell exits when the command that it waits for is killed."""
_CHECK_STATUSES = {0: "complete", 128 + signal.SIGINT: STOPPED_STATUS}
"""By the exit code of a checked job's workflow. Any other is an error."""
_MAX_CHECKED_TEXT_CHARS = 500
_SINGLE_GOAL_OPTIONS = ("yolo", "bypass", "run")
"""Workflow options that end with their goal, so that the next goal does not inherit its permissions or limits."""


class GoalRunner:
    """Handles the requests about a session's goal, and runs its workflow."""

    def __init__(self, bus: Bus, session: SessionStore) -> None:
        self._bus = bus
        self._session = session
        self._task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()

    def resume(self) -> None:
        """Go on with the goal, if it was running when the last process ended."""
        if self._is_running:
            self._start()

    @property
    def busy(self) -> bool:
        """Whether a workflow is running or being waited for, so that the actor must stay awake."""
        return self._task is not None and not self._task.done()

    @property
    def _goal(self) -> Goal:
        return self._session.stored.goal

    @property
    def _is_running(self) -> bool:
        return self._goal.status == "running"

    @handles
    async def read_goal(self, request: ReadGoal) -> Goal:
        """Return the goal. With `wait`, first wait until it is not running."""
        while request.wait and self._is_running:
            await self._changed.wait()
        return self._goal

    @handles
    async def choose_workflow(self, request: ChooseWorkflow) -> None:
        """Set the workflow and the options for the next goal."""
        workflow.find(request.name)  # Raises if it cannot be run.
        _parse_run_options(request.options)
        if self._is_running:
            raise OllieError("Device or resource busy: a goal is running; wait for it, or write `stop` to this ctl")
        self._update(workflow=request.name, options=request.options)

    @handles
    async def set_goal(self, request: SetGoal) -> None:
        """Start a goal, or replace the text of the one that is running."""
        if request.id == self._goal.id:  # The request has been sent again.
            return
        if self._is_running and self._goal.check:
            raise OllieError("Device or resource busy: a checked job is running; wait for it, or write `stop` to ctl")
        if self._is_running:
            self._update(text=request.text)
            return

        run_options = _parse_run_options(self._goal.options)
        run = Run.start(request.id, run_options, is_shared=True) if run_options else None
        self._begin(id=request.id, text=request.text, run=run)
        self._start()
        if not self._session.info.title:
            with contextlib.suppress(DiskError):  # A full disk may cost the title, but not the goal.
                self._session.update_info(title=truncate_line(request.text))

    @contextlib.contextmanager
    def checking(self, check: Check, agent_id: str, prompt: QueuePrompt) -> Iterator[None]:
        """Make it the goal that a check passes, while the block queues the prompt. If that fails, nothing has changed.

        An empty check removes the one that the session had.
        """
        before = self._goal
        if check.cmd or check.schema:
            text = truncate_line(prompt.text, _MAX_CHECKED_TEXT_CHARS)
            self._begin(id=prompt.id, text=text, run=prompt.run, check=check, agent=agent_id)
            if self._task:
                self._task.cancel()
        elif before.check:
            self._update(id="", text="", status="", check=None, agent="")
        try:
            yield
        except OllieError:
            self._update(**asdict(before))
            raise
        finally:
            if self._is_running:
                self._start()

    @handles
    async def set_status(self, request: SetGoalStatus) -> None:
        """End the goal with a status such as `blocked: REASON`, or start it again with `running`."""
        if self._goal.check:
            raise OllieError("permission denied: this job's check alone decides its status; the owner can `stop` it")
        match = re.match(r"\s*(\w*)\W*(.*)", request.text, re.DOTALL)
        assert match  # Every part of the pattern may be empty.
        status = match[1].lower()
        reason = match[2]
        if status not in STATUSES and request.text.strip():
            raise OllieError("invalid status: write complete, blocked or error, and perhaps a colon and the reason")

        if status != "running":
            if reason.strip() and status != "complete":
                status = f"{status}: {truncate_line(reason, 1000)}"
            self._finish(status)
        elif not self._is_running:
            if request.by_tool or not self._goal.text:
                raise OllieError("permission denied: the owner starts a goal, by writing it to `goal`")
            await self.set_goal(SetGoal(request.id, self._goal.text))

    @handles
    async def stop_work(self, request: StopWork) -> None:
        """End the goal and its workflow, and stop the top-level agents, which stop their own sub-agents."""
        try:
            if self._is_running:
                self._finish(STOPPED_STATUS)
            if self._task:
                self._task.cancel()
        finally:  # A full disk is no reason to let the agents run on.
            await self._stop_checked_prompt(request.id)
            await self._stop_agents(request.id)

    @handles
    async def share_totals(self, request: ShareTotals) -> Totals:
        """Store what one agent has used of the goal's run, and return what all have."""
        if not self._is_goals_run(request.run):
            return request.totals
        self._update(totals=self._goal.totals | {request.agent: request.totals})
        return sum(self._goal.totals.values(), Totals())

    @handles
    async def fail_goal(self, request: FailGoal) -> None:
        """End the goal at a limit of its run, even if an agent has called it complete, and stop the work on it."""
        if not self._is_goals_run(request.run) or self._goal.status not in ("running", "complete"):
            return
        was_running = self._is_running
        self._finish(f"error: {request.reason}")
        if self._task:
            self._task.cancel()
        if was_running:  # Otherwise they may be at work on later prompts.
            self._bus.spawn(self._stop_agents(f"limit-{request.run}"))  # The asker's turn waits for this answer.

    def _is_goals_run(self, run_id: str) -> bool:
        return self._goal.run is not None and self._goal.run.id == run_id

    async def _fail_when_overdue(self, run: Run) -> None:
        while not run.is_overdue:
            await asyncio.sleep(run.seconds_to_sleep)
        while self._is_running:
            with contextlib.suppress(DiskError):
                await self.fail_goal(FailGoal(run.id, str(run.overdue_error())))
            await asyncio.sleep(1)

    async def _stop_checked_prompt(self, request_id: str) -> None:
        """Stop a checked job's current step even if it is still queued, since nothing would check it any more."""
        goal = self._goal
        if goal.check and goal.agent in store.unfinished_agents(self._session.id):
            with contextlib.suppress(OllieError):  # The agent has gone, or has not got the prompt.
                request = StopTurn(f"{request_id}-check", prompt=goal.id)
                await self._bus.ask(agent_address(self._session.id, goal.agent), request)

    async def _stop_agents(self, request_id: str) -> None:
        top_level = {agent.id for agent in self._session.stored.agents if not agent.parent}
        requests = [
            self._bus.ask(agent_address(self._session.id, agent_id), StopTurn(request_id))
            for agent_id in store.unfinished_agents(self._session.id)
            if agent_id in top_level
        ]
        for answer in await asyncio.gather(*requests, return_exceptions=True):
            # NotFound means that the agent has just been killed, which has stopped it too.
            if isinstance(answer, OllieError) and not isinstance(answer, NotFound):
                log.warning("cannot stop an agent: %s", answer)

    def _update(self, **fields: Any) -> None:
        """Store changes to the goal, publish a new status, and wake the waiting readers."""
        old_status = self._goal.status
        self._session.update(goal=replace(self._goal, **fields))
        if self._goal.status != old_status:
            self._session.publish("goal", self._goal.status)
        if self._goal.status != old_status or "ended" in fields:
            self._session.announce_job()
        self._changed.set()
        self._changed.clear()

    def _begin(self, id: str, text: str, run: Run | None, check: Check | None = None, agent: str = "") -> None:
        self._update(
            id=id, text=text, status="running", workflow_ended=False, run=run, totals={}, check=check, agent=agent
        )

    def _finish(self, status: str) -> None:
        options = {name: value for name, value in self._goal.options.items() if name not in _SINGLE_GOAL_OPTIONS}
        self._update(status=status, options=options, ended=time.time())

    def _start(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self._bus.spawn(self._run_goal())
        if self._goal.run:
            timer = self._bus.spawn(self._fail_when_overdue(self._goal.run))
            self._task.add_done_callback(lambda _: timer.cancel())

    async def _run_goal(self) -> None:
        """Run the workflow and wait for the agents. Then end the goal, if none of them has."""
        try:
            status = await self._run_workflow()
        except (ConfigError, DiskError) as error:
            status = f"error: {error}"
        if not status:  # The workflow may only have queued prompts, and left the rest to its agents.
            await self._wait_for_agents()

        while self._is_running:
            try:
                self._finish(status or "blocked: the work ended, and nobody set goalstatus")
            except DiskError:
                await asyncio.sleep(1)

    async def _run_workflow(self) -> str | None:
        """Run the workflow, and again if it is killed from outside. Return the goal's status, if that follows."""
        goal = self._goal
        cwd = "" if self._session.info.remote else self._session.info.cwd
        environment = self._workflow_variables()
        name = "check" if goal.check else goal.workflow
        for _ in range(MAX_WORKFLOW_KILLS):
            if self._goal.workflow_ended or not self._is_running:
                return None
            if goal.check:
                exit_code, last_line = await workflow.run_check(self._session.id)
                if exit_code in _CHECK_STATUSES:
                    return _CHECK_STATUSES[exit_code]
            else:
                exit_code, last_line = await workflow.run(goal.workflow, cwd, environment)
            if exit_code == 0:
                self._update(workflow_ended=True, ended=time.time())
            elif exit_code not in _KILLED_EXIT_CODES:
                log.warning("the workflow %s ended with %d: %s", name, exit_code, last_line)
                reason = last_line or f"the workflow {name} ended with {exit_code}"
                return f"error: {reason}"
        return f"error: the workflow {name} was killed {MAX_WORKFLOW_KILLS} times"

    def _workflow_variables(self) -> dict[str, str]:
        """Return the session's environment with the goal's ids and options, in place of any that it inherited."""
        variables = {
            name: value for name, value in self._session.environment.items() if not name.startswith("OLLIE_OPTION_")
        }
        for option, value in self._goal.options.items():
            variables[f"OLLIE_OPTION_{option.upper()}"] = value
        variables["OLLIE_SESSION_ID"] = self._session.id
        variables["OLLIE_GOAL_ID"] = self._goal.id
        return variables

    async def _wait_for_agents(self) -> None:
        """Return when the goal has ended, or no agent is working any more.

        An idle agent may have a background process: tests, whose end will wake it, or a server, which never ends.
        So such an agent is waited for, but only for `tool_seconds`.
        """
        last_work = time.monotonic()
        while self._is_running:
            if await self._is_any_agent_working():
                last_work = time.monotonic()
            else:
                timed_out = time.monotonic() > last_work + self._bus.limits.tool_seconds
                if timed_out or not store.unfinished_agents(self._session.id):
                    return
            await asyncio.sleep(0.25)

    async def _is_any_agent_working(self) -> bool:
        # Ask them all twice, because a prompt can pass to an agent that has just been asked.
        for _ in range(2):
            for agent_id in store.unfinished_agents(self._session.id):
                with contextlib.suppress(OllieError):
                    state = await self._bus.ask(agent_address(self._session.id, agent_id), ReadState())
                    if state != "idle":
                        return True
        return False


def _parse_run_options(workflow_options: dict[str, str]) -> RunOptions | None:
    if "run" not in workflow_options:
        return None
    try:
        return msgspec.json.decode(workflow_options["run"], type=RunOptions)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(f'invalid option run: write JSON such as {{"max_steps": 50}} ({error})') from None
