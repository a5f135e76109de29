"""A session's goal. While its status is `running`, a workflow or an agent is at work on it."""

import asyncio
import contextlib
import logging
import os
import re
import sysconfig
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from actors.session import store
from actors.session.store import Keeper
from protocol.bus import Bus, handles
from protocol.config import backends, files
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.messages import agent_address, session
from protocol.messages.agent import ReadState, StopTurn
from protocol.system import paths
from protocol.system.disk import DiskError
from protocol.text import decode_utf8, truncate_line

# Runs a workflow: an executable that the owner trusts, and that talks 9P like any other client.


# The whole process group ends when our pipe closes, so it cannot outlive the session's actor.
_TETHERED = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL -- "-$$") >/dev/null 2>&1 & exec "$0" 3<&-'
_CODE_PATHS = {"PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "LD_LIBRARY_PATH", "BASH_ENV"}


def find(name: str) -> str:
    known = files.list_folder("workflows", "")
    if name not in known or not os.path.isfile(known[name]):
        raise ConfigError(f"invalid workflow {name[:60]!r}; {did_you_mean(name, list(known))}")
    if not os.access(known[name], os.X_OK):
        raise ConfigError(f"the workflow {known[name]} is not executable; run chmod +x on it")
    with contextlib.suppress(OSError), open(known[name], "rb") as file:
        if re.match(rb"\xef\xbb\xbf|#!.*\r\n", file.readline(512)):
            raise ConfigError(
                f"the workflow {known[name]} has a BOM or CRLF line ends, which Linux cannot run; save it without"
            )
    return known[name]


async def run(name: str, cwd: str, environment: dict[str, str]) -> tuple[int, str]:
    """Its exit code, or minus the signal, and its last line of output. Cancelling kills it."""
    program, keys = find(name), backends.key_variables()
    environment = {key: value for key, value in environment.items() if key not in keys}
    # It runs unconfined, so it takes no code from where tools can write.
    for variable in environment.keys() & _CODE_PATHS:
        entries = [entry for entry in environment.pop(variable).split(":") if _is_outside(entry, cwd)]
        environment |= {variable: ":".join(entries)} if entries else {}
    environment["PATH"] = f"{sysconfig.get_path('scripts')}:{environment.get('PATH', os.defpath)}"
    environment["OLLIE_ADDR"] = paths.socket("9p")
    (tether, ours), (outlet, inlet) = os.pipe(), os.pipe()
    with open(ours, "wb"), _tail(outlet) as end:
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _TETHERED, program),
                stdin=tether,
                stdout=inlet,
                stderr=inlet,
                cwd=cwd if os.path.isdir(cwd) else paths.home(),
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(f"cannot start {program}: {error.strerror}") from None
        finally:
            os.close(tether)
            os.close(inlet)
        status = await process.wait()
    words = decode_utf8(bytes(end)).strip().rpartition("\n")[2]
    return status, truncate_line(re.sub(r"^ollie-9p: \S+/(?:new|turn): ", "", words), 500)  # Those paths are all ids.


@contextlib.contextmanager
def _tail(pipe: int) -> Iterator[bytearray]:
    """The end of what comes through a pipe. It waits for no EOF, which a leftover process could hold up."""
    loop, end = asyncio.get_running_loop(), bytearray()

    def take() -> None:
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(pipe, 1 << 20)):
                loop.remove_reader(pipe)
            end[:] = (end + data)[-4096:]

    os.set_blocking(pipe, False)
    loop.add_reader(pipe, take)
    try:
        yield end
        take()
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)


def _is_outside(folder: str, cwd: str) -> bool:
    return folder.startswith("/") and os.path.commonpath([os.path.realpath(folder), cwd or "/nowhere"]) != cwd


log = logging.getLogger(__name__)
STATUSES = ("running", "complete", "blocked", "error")
MOST_KILLS = 10
_KILLED = (-9, 128 + 9)
"""The second is how a shell ends when the command that it waits for is killed."""
_FOR_ONE_GOAL = ("yolo", "bypass")


class Goals:
    def __init__(self, bus: Bus, keeper: Keeper) -> None:
        self._bus, self._keeper = bus, keeper
        self._task: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        if self._goal.status == "running":
            self._start()

    @property
    def _goal(self) -> session.Goal:
        return self._keeper.stored.goal

    @property
    def busy(self) -> bool:
        return bool(self._task and not self._task.done())

    def _change(self, **fields: Any) -> None:
        before = self._goal.status
        self._keeper.change(goal=replace(self._goal, **fields))
        if self._goal.status != before:
            self._keeper.publish("goal", self._goal.status)
        self._news.set()
        self._news.clear()

    @handles
    async def read(self, request: session.ReadGoal) -> session.Goal:
        while request.wait and self._goal.status == "running":
            await self._news.wait()
        return self._goal

    @handles
    async def choose(self, request: session.ChooseWorkflow) -> None:
        find(request.name)
        if self._goal.status == "running":
            raise OllieError("Device or resource busy: a goal is running; wait for it, or write `stop` to this ctl")
        self._change(workflow=request.name, options=request.options)

    @handles
    async def set(self, request: session.SetGoal) -> None:
        if request.id == self._goal.id:
            return
        if self._goal.status == "running":
            self._change(text=request.text)
        else:
            self._change(id=request.id, text=request.text, status="running", workflow_ended=False)
            self._start()
            if not self._keeper.card.title:
                with contextlib.suppress(DiskError):
                    self._keeper.change_card(title=truncate_line(request.text))

    @handles
    async def set_status(self, request: session.SetGoalStatus) -> None:
        word, reason = re.match(r"\s*(\w*)\W*(.*)", request.text, re.DOTALL).groups()  # type: ignore[union-attr]
        word = word.lower()
        if word not in STATUSES and request.text.strip():
            raise OllieError("invalid status: write complete, blocked or error, and perhaps a colon and the reason")
        if word != "running":
            self._end(f"{word}: {truncate_line(reason, 1000)}" if reason.strip() and word != "complete" else word)
        elif self._goal.status != "running":
            if request.by_tool or not self._goal.text:
                raise OllieError("permission denied: the owner starts a goal, by writing it to `goal`")
            await self.set(session.SetGoal(request.id, self._goal.text))

    @handles
    async def stop(self, request: session.StopWork) -> None:
        if self._goal.status == "running":
            self._end("blocked: the owner stopped it")
        if self._task:
            self._task.cancel()
        tops = {member.id for member in self._keeper.stored.agents if not member.parent}
        at_work = [agent_address(self._keeper.id, id) for id in store.unfinished(self._keeper.id) if id in tops]
        # One that has just been killed has stopped as well.
        await asyncio.gather(*(self._bus.ask(each, StopTurn(request.id)) for each in at_work), return_exceptions=True)

    def _end(self, status: str) -> None:
        self._change(status=status, options={k: v for k, v in self._goal.options.items() if k not in _FOR_ONE_GOAL})

    def _start(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self._bus.spawn(self._pursue())

    async def _pursue(self) -> None:
        try:
            ending = await self._run_workflow()
        except (ConfigError, DiskError) as error:
            ending = f"error: {error}"
        if not ending:  # It may only have queued prompts, and left the rest to its agents.
            await self._await_agents()
        while self._goal.status == "running":
            try:
                self._end(ending or "blocked: the work ended, and nobody set goalstatus")
            except DiskError:
                await asyncio.sleep(1)

    async def _run_workflow(self) -> str | None:
        """The status, if it failed. One that is killed from outside is started again."""
        goal, card = self._goal, self._keeper.card
        environment = {k: v for k, v in self._keeper.environment.items() if not k.startswith("OLLIE_OPTION_")}
        environment |= {f"OLLIE_OPTION_{key.upper()}": value for key, value in goal.options.items()}
        environment |= {"OLLIE_SESSION_ID": card.id, "OLLIE_GOAL_ID": goal.id}
        for _ in range(MOST_KILLS):
            if self._goal.workflow_ended or self._goal.status != "running":
                return None
            status, words = await run(goal.workflow, "" if card.remote else card.cwd, environment)
            if status == 0:
                self._change(workflow_ended=True)
            elif status not in _KILLED:
                log.warning("the workflow %s ended with %d: %s", goal.workflow, status, words)
                return f"error: {words or f'the workflow {goal.workflow} ended with {status}'}"
        return f"error: the workflow {goal.workflow} was killed {MOST_KILLS} times"

    async def _await_agents(self) -> None:
        """An idle agent's background process may be tests that will wake it, or a server that never will."""
        last_work = time.monotonic()
        while self._goal.status == "running":
            if await self._anyone_at_work():
                last_work = time.monotonic()
            elif not store.unfinished(self._keeper.id) or time.monotonic() > last_work + self._bus.limits.tool_seconds:
                return
            await asyncio.sleep(0.25)

    async def _anyone_at_work(self) -> bool:
        """It looks twice, since a message can pass to an agent that has just been looked at."""
        for _ in range(2):
            for agent in store.unfinished(self._keeper.id):
                with contextlib.suppress(OllieError):
                    if await self._bus.ask(agent_address(self._keeper.id, agent), ReadState()) != "idle":
                        return True
        return False
