"""The commands that change which conversation the chat is in, or what its next prompt does."""

import os
import re
import time
from collections import Counter

from gateway9p.client import aio, formatting, moves
from gateway9p.client.conversation import format_request, new_id
from gateway9p.client.images import load_image
from gateway9p.client.jobs import list_job_states
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef, SessionRow, list_sessions
from gateway9p.frontends.chat.commands.table import SlashCommand
from gateway9p.frontends.chat.current_agent import PLANNER_PROFILE, CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor, MenuItem
from gateway9p.frontends.chat.outbox import Outbox
from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.errors import OllieError
from protocol.images import MAX_IMAGES
from protocol.text import pluralize, truncate_line

_GO_PROMPT = "Carry out the plan."


class ConversationCommands:
    """`/plan`, `/go`, `/new`, `/resume`, `/fork`, `/rename` and `/image`."""

    def __init__(self, current: CurrentAgent, scrollback: Scrollback, editor: DraftEditor, outbox: Outbox) -> None:
        self._current = current
        self._scrollback = scrollback
        self._editor = editor
        self._outbox = outbox

    def commands(self) -> list[SlashCommand]:
        """Return this group's entries for the command table."""
        return [
            SlashCommand("plan [PROMPT]", "plan with the read-only profile; alone, it also ends that", self._plan),
            SlashCommand("go [PROMPT]", "end planning, and carry the plan out", self._go),
            SlashCommand("new", "start another conversation", self._new),
            SlashCommand("resume [NAME]", "go to an earlier conversation of this directory", self.resume),
            SlashCommand("fork", "go on in a copy of this conversation", self._fork),
            SlashCommand("rename NAME", "name this conversation", self._rename),
            SlashCommand("image [FILE]", "attach an image to the next prompt; alone, drop those attached", self._image),
        ]

    async def resume(self, name: str = "") -> None:
        """Switch to `SESSION` or `SESSION/AGENT` of this directory. With no name, let the user pick."""
        session, _, agent_name = name.partition("/")
        sessions = await aio.call_retrying(self._current.agent.conversation.list_sessions_here)
        if not session:
            await self._pick_and_resume(sessions)
        elif any(session in (row.id, row.name) for row in sessions):
            await self._current.switch_to_existing(session, agent_name, "Resumed")
        else:
            raise OllieError(f"there is no conversation {truncate_line(session, 40)} here; /resume alone lists them")

    async def _pick_and_resume(self, sessions: list[SessionRow]) -> None:
        states = await aio.call_retrying(list_job_states)
        choices = [_session_item(row, states.get(row.id, "")) for row in sessions if row.title]
        if not self._current.agent.remote:
            choices += await aio.call_retrying(lambda tree: _gone_directory_items(tree, sessions))
        if not choices:
            raise OllieError("there is no earlier conversation in this directory")
        session = await self._editor.ask("Resume a conversation", choices)
        if not session:
            return
        if os.path.isabs(session):
            await self._bring_conversations(old_root=session)
            await self.resume()
            return

        agents = await aio.call_retrying(lambda tree: _agent_items(tree, session))
        agent_name = ""
        if len(agents) > 1:
            agent_name = await self._editor.ask("With which of its agents?", agents) or ""
            if not agent_name:
                return
        await self._current.switch_to_existing(session, agent_name, "Resumed")

    async def _bring_conversations(self, old_root: str) -> None:
        """Bring here the conversations of a directory that is gone, if the user confirms that it was this one."""
        choices = [MenuItem("no", "leave them"), MenuItem("yes", "they work here from now on")]
        if await self._editor.ask(f"Is this the project that was in {old_root}?", choices) != "yes":
            return

        def move_all(tree: NinePClient) -> None:
            for session, cwd in moves.plan_move(list_sessions(tree), old_root, os.getcwd()):
                moves.move(tree, session, cwd)

        await aio.call_retrying(move_all)

    async def _plan(self, prompt: str) -> None:
        await self._current.agent.open()
        agent = self._current.agent
        if not self._current.planning:
            agent.profile_before_planning = agent.cfg["agent"]
            await agent.configure(agent=PLANNER_PROFILE)
        elif not prompt:
            await agent.configure(agent=agent.profile_before_planning)
        if prompt:
            await self._outbox.send(prompt)

    async def _go(self, prompt: str) -> None:
        agent = self._current.agent
        if not self._current.planning:
            raise OllieError("nothing is being planned; /plan starts that")
        if agent.working:
            raise OllieError("the plan is not finished; wait for it, or stop it with Esc")
        await agent.configure(agent=agent.profile_before_planning)
        await self._outbox.send(prompt or _GO_PROMPT)

    async def _new(self, _: str) -> None:
        await self._current.switch_to_new()
        self._scrollback.print_heading("A new conversation. /resume goes back to an earlier one.")

    async def _fork(self, _: str) -> None:
        if not self._scrollback.transcript.last_block_id:
            raise OllieError("there is nothing to fork yet")
        ref = self._current.agent.ref
        fork_request = format_request(id=new_id(), fork=ref.agent)
        fork = await aio.call_retrying(lambda tree: tree.rdwr(f"{ref.session_ref.path}agent/new", fork_request))
        await self._current.switch_to_existing(ref.session, fork.strip(), "Forked as")

    async def _rename(self, name: str) -> None:
        ref = await self._current.agent.open()
        await aio.call_retrying(lambda tree: tree.write(f"{ref.session_ref.path}name", name))
        self._scrollback.print_notice(f"This conversation is now {name}.")

    async def _image(self, path: str) -> None:
        images = self._outbox.images
        if not path:
            images.clear()
            return
        if len(images) >= MAX_IMAGES:
            raise OllieError(f"a prompt takes up to {MAX_IMAGES} images; /image alone drops them")
        if not os.path.exists(path):
            path = _unquote_path(path)
        images.append(await aio.run_in_thread(lambda: load_image(path)))
        self._scrollback.print_notice(f"{path} goes with the next prompt.")


def _session_item(session: SessionRow, state: str) -> MenuItem:
    age = formatting.format_age(time.time() - session.last_used)
    note = " · ".join(filter(None, (state, age, session.name)))
    return MenuItem(session.id, note=note, label=session.title)


def _gone_directory_items(tree: NinePClient, listed: list[SessionRow]) -> list[MenuItem]:
    """List the directories that are gone and had conversations other than those listed. This may be one of them."""
    listed_ids = {session.id for session in listed}
    others = [session for session in list_sessions(tree) if session.id not in listed_ids]
    counts = Counter(session.cwd for session in moves.list_stranded(others))
    return [
        MenuItem(
            cwd, note=pluralize(count, "conversation"), label=f"Moved here from {formatting.format_directory('', cwd)}?"
        )
        for cwd, count in counts.items()
    ]


def _agent_items(tree: NinePClient, session: str) -> list[MenuItem]:
    """List a session's agents. Their names say little, so each is shown with the last line of its conversation."""
    items = []
    for agent in AgentRef(session).list_top_agents(tree):
        last_line = agent.ref.read_value(tree, "log").rpartition("\n")[2]
        items.append(MenuItem(agent.name, last_line))
    return items


def _unquote_path(path: str) -> str:
    """Undo the quoting that a terminal adds to a file that is dropped on it, and expand `~`."""
    path = path.strip("'\"").removeprefix("@")
    return os.path.expanduser(re.sub(r"\\(.)", r"\1", path))
