"""Which agent the chat is talking to. `/new`, `/resume` and `/fork` switch to another."""

import asyncio
from collections.abc import Callable

from gateway9p.client.agent_view import AgentView
from gateway9p.client.conversation import Conversation
from gateway9p.frontends.chat.lines import YELLOW
from gateway9p.frontends.chat.scrollback import Scrollback
from gateway9p.frontends.chat.tasks import ChatTasks

PLANNER_PROFILE = "planner"


class CurrentAgent:
    """Holds the chat's agent and prints its blocks. Any await may change `agent`, so other parts do not store it."""

    def __init__(
        self,
        tasks: ChatTasks,
        scrollback: Scrollback,
        on_change: Callable[[], None],
        *,
        name: str,
        latest: bool,
        remote: str,
        worktree: bool,
        settings: dict[str, str],
        yolo: bool,
    ) -> None:
        self._tasks = tasks
        self._scrollback = scrollback
        self._on_change = on_change
        self._remote = remote
        self._worktree = worktree
        self._yolo = yolo
        self._follower: asyncio.Task[None] | None = None
        self.settings = settings
        """The settings that each new conversation starts with."""
        conversation = Conversation(name, latest=latest, worktree=worktree, remote=remote, settings=settings)
        self.agent = AgentView(conversation, remote)

    @property
    def planning(self) -> bool:
        """Whether the agent has the read-only planner profile."""
        return self.agent.cfg.get("agent") == PLANNER_PROFILE

    @property
    def yolo(self) -> bool:
        """Whether the next prompt runs with no sandbox. `--yolo` does not loosen planning."""
        return self._yolo and not self.planning

    def start_following(self) -> None:
        """Start printing the agent's blocks, and stop printing those of the agent before it."""
        if self._follower:
            self._follower.cancel()
        self._follower = self._tasks.spawn(self._follow())

    async def switch_to_new(self) -> None:
        """Switch to a new conversation, which is created on first use."""
        conversation = Conversation(worktree=self._worktree, remote=self._remote, settings=self.settings)
        agent = AgentView(conversation, self._remote)
        # Until the agent exists, the status line shows these.
        agent.cfg = {key: self.agent.cfg.get(key, "") for key in ("backend", "model")} | self.settings
        await self._switch(agent)

    async def switch_to_existing(self, session: str, agent_name: str, heading: str) -> None:
        """Switch to an agent of a stored session, and print its name after `heading`."""
        agent = AgentView(Conversation(f"{session}/{agent_name}", remote=self._remote), self._remote)
        await agent.open()
        self._scrollback.print_heading(f"{heading} {agent.name}")
        await self._switch(agent)

    async def _switch(self, agent: AgentView) -> None:
        previous = self.agent
        self.agent = agent
        self._scrollback.reset_transcript()
        self.start_following()
        if previous.ref.session != agent.ref.session:
            await previous.close()

    async def _follow(self) -> None:
        await self.agent.follow(self._scrollback.print_block, self._on_change)
        self._scrollback.print_notice("This conversation has been deleted. A prompt starts a new one.", YELLOW, "! ")
        self._follower = None  # Or the switch would cancel this very task.
        await self.switch_to_new()
