"""/commands: the chat's own, and the agent's ctl verbs, which are learnt from the tree's `help`."""

import binascii
import itertools
import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from gateway9p.client import aio, formatting, help_file
from gateway9p.client.conversation import new_id, request
from gateway9p.client.follow import Block
from gateway9p.client.help_file import LISTS
from gateway9p.client.images import picture
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef
from gateway9p.frontends.chat import keys, markdown, transcript
from gateway9p.frontends.chat.editor import Choice
from gateway9p.frontends.chat.lines import BOLD, CYAN, INDENT, Line, columns, hang, safe, wrap
from gateway9p.frontends.chat.transcript import Transcript, in_full
from protocol import images as pictures
from protocol import keyvalue
from protocol.errors import OllieError, did_you_mean
from protocol.text import parse_rows, strip_ansi, truncate_line

# The commands that change which conversation the chat is in, or what it is for.


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

PLANNER, GO = "planner", "Carry out the plan."


async def plan_conversations(chat: "Chat", prompt: str) -> None:
    await chat.agent.open()
    if not chat.planning:
        chat.agent.before_planning = chat.agent.cfg["agent"]
        await chat.agent.configure(agent=PLANNER)
    elif not prompt:
        await chat.agent.configure(agent=chat.agent.before_planning)
    if prompt:
        await chat.outbox.deliver(prompt)


async def go(chat: "Chat", prompt: str) -> None:
    if not chat.planning:
        raise OllieError("nothing is being planned; /plan starts that")
    if chat.agent.working:
        raise OllieError("the plan is not finished; wait for it, or stop it with Esc")
    await chat.agent.configure(agent=chat.agent.before_planning)
    await chat.outbox.deliver(prompt or GO)


async def start_afresh(chat: "Chat") -> None:
    agent = chat.agent_for(settings=chat.settings)
    agent.cfg = {key: chat.agent.cfg.get(key, "") for key in ("backend", "model")} | chat.settings
    await chat.switch(agent)


async def new(chat: "Chat", _: str) -> None:
    await start_afresh(chat)
    chat.say("A new conversation. /resume goes back to an earlier one.", BOLD, "─ ")


async def resume(chat: "Chat", name: str) -> None:
    session, _, member = name.partition("/")
    stored = await aio.persist(chat.agent.conversation.stored_here)
    if session and not any(session in (each.id, each.name) for each in stored):
        raise OllieError(f"there is no conversation {truncate_line(session, 40)} here; /resume alone lists them")
    if not session:
        choices = [
            Choice(each.id, f"{formatting.age(time.time() - each.used)} · {each.name}", each.title)
            for each in stored
            if each.title
        ]
        if not choices:
            raise OllieError("there is no earlier conversation in this directory")
        if not (session := await chat.editor.ask("Resume a conversation", choices) or ""):
            return
        choices = await aio.persist(lambda tree: _agents(tree, session))
        if choices[1:] and not (member := await chat.editor.ask("With which of its agents?", choices) or ""):
            return
    await _enter(chat, session, member, "Resumed")


def _agents(tree: NinePClient, session: str) -> list[Choice]:
    """Their names say little, so each is shown with the end of its conversation."""
    agents = AgentRef(session).agents(tree)
    return [Choice(each.name, each.at.value(tree, "log").rpartition("\n")[2]) for each in agents]


async def _enter(chat: "Chat", session: str, member: str, how: str) -> None:
    agent = chat.agent_for(f"{session}/{member}")
    await agent.open()
    chat.say(f"{how} {agent.name}", BOLD, "─ ")
    await chat.switch(agent)


async def fork(chat: "Chat", _: str) -> None:
    if not chat.transcript.last:
        raise OllieError("there is nothing to fork yet")
    at = chat.agent.at
    wanted = request(id=new_id(), fork=at.agent)
    copy = await aio.persist(lambda tree: tree.rdwr(f"{at.whole.path}agent/new", wanted))
    await _enter(chat, at.session, copy.strip(), "Forked as")


async def rename(chat: "Chat", name: str) -> None:
    at = await chat.agent.open()
    await aio.persist(lambda tree: tree.write(f"{at.whole.path}name", name))
    chat.say(f"This conversation is now {name}.")


# The commands that look back at the conversation.


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat


async def output(chat: "Chat", _: str) -> None:
    choices = [Choice(f"{call} {result}", label=title) for call, result, title in reversed(chat.transcript.results)]
    if not choices:
        raise OllieError("no call has finished yet")
    if ids := await chat.editor.ask("Show the whole output of", choices):
        path = f"{chat.agent.at.path}block"
        call, result = await aio.persist(lambda tree: [json.loads(tree.rdwr(path, id)) for id in ids.split()])
        chat.print(in_full(call, result, chat.screen.width))


async def history(chat: "Chat", _: str) -> None:
    whole = Transcript()
    chat.say("From the start", BOLD, "─ ")
    at, wanted = await chat.agent.open(), True

    @aio.on_loop
    def show(block: Block) -> None:
        chat.screen.say(whole.take(block, chat.screen.width))

    def read(tree: NinePClient) -> None:
        for line in itertools.takewhile(lambda _: wanted, tree.open(f"{at.path}log.raw").lines()):
            show(json.loads(line))

    try:
        await aio.ask(read)
    finally:
        wanted = False  # After Esc.


async def copy(chat: "Chat", _: str) -> None:
    if not (reply := chat.transcript.last_reply):
        raise OllieError("there is no reply yet")
    encoded = binascii.b2a_base64(strip_ansi(reply).encode(errors="replace"), newline=False).decode()
    chat.screen.output.write_raw(f"\x1b]52;c;{encoded}\x07")
    chat.say("The last reply is on the clipboard, if this terminal takes OSC 52.")


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat


def aligned(table: list[list[str]], width: int) -> list[Line]:
    """Names in a column, and what is said of each beside it."""
    names = [truncate_line(row[0], 60) for row in table]
    widest = min(max(map(columns, names), default=0), width // 3)
    lines: list[Line] = []
    for name, row in zip(names, table, strict=True):
        mark = f"  {name}{' ' * (widest - columns(name))}  "
        lines += hang((CYAN, mark), wrap([("", safe("  ".join(row[1:])))], width - columns(mark)))
    return lines


class Commands:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat
        self._verbs: dict[str, tuple[str, str]] = {}
        own: list[tuple[str, str, Callable[[str], Awaitable[object]]]] = [
            ("help", "the keys and the commands", self._help),
            (
                "plan [PROMPT]",
                "plan with the read-only profile; alone, it also ends that",
                partial(plan_conversations, chat),
            ),
            ("go [PROMPT]", "end planning, and carry the plan out", partial(go, chat)),
            ("new", "start another conversation", partial(new, chat)),
            ("resume [NAME]", "go to an earlier conversation of this directory", partial(resume, chat)),
            ("fork", "go on in a copy of this conversation", partial(fork, chat)),
            ("rename NAME", "name this conversation", partial(rename, chat)),
            ("image [FILE]", "attach a picture to the next prompt; alone, drop those attached", self._image),
            ("output", "a call's whole output", partial(output, chat)),
            ("history", "the whole conversation", partial(history, chat)),
            ("copy", "put the last reply on the clipboard", partial(copy, chat)),
            ("status [KEY=VALUE...]", "settings, tokens, cost and the plan; or change settings", self._status),
            ("shell COMMAND", "run it here, as you; the model does not see it", self._shell),
            ("setup", "choose a backend and a model", self._setup),
            ("quit", "leave; work goes on", self._quit),
        ]
        self._own = {entry[0].split()[0]: entry for entry in own}

    async def learn(self) -> None:
        known = help_file.of_agents(await aio.persist(lambda tree: tree.read("help"))).values()
        self._verbs = {verb.name: (f"{verb.name} {verb.arguments}".strip(), verb.help) for verb in known}

    @property
    def learnt(self) -> bool:
        return bool(self._verbs)

    def _described(self) -> dict[str, tuple[str, str]]:
        own = {name: entry[:2] for name, entry in self._own.items()}
        return own | {name: entry for name, entry in self._verbs.items() if name not in own}

    def choices(self) -> list[Choice]:
        return [Choice(f"/{name}", help) for name, (_, help) in self._described().items()]

    def is_whole(self, command: str) -> bool:
        """Whether this /word can run with no argument."""
        usage, _ = self._described().get(command.strip()[1:], ("", ""))
        return bool(usage) and all(word.startswith("[") for word in usage.split()[1:])

    async def run(self, line: str) -> None:
        name, argument = (*line[1:].strip().split(None, 1), "")[:2]
        name = {"exit": "quit"}.get(name, name)
        if name in self._own:
            await self._own[name][2](argument)
        elif name in self._verbs:
            await self._verb(name, argument)
        else:
            guess = did_you_mean(name, list(self._described())).partition("known:")[0]
            raise OllieError(
                f"there is no /{truncate_line(name, 40)}; {guess}"
                "/help lists the commands, and // starts a prompt with /"
            )

    async def _verb(self, name: str, argument: str) -> None:
        chat = self._chat
        if name in LISTS and not argument:
            await chat.agent.open()
            now = f" (now {present})" if (present := chat.agent.cfg.get(name)) else ""
            argument = await chat.editor.ask(f"/{name}{now}", await chat.completion.names(name)) or ""
            if not argument:
                return
        if name == "kill":
            choices = [Choice("no", "keep it"), Choice("yes", "delete it for good")]
            if await chat.editor.ask("Delete this agent and its conversation?", choices) != "yes":
                return
        line = " ".join([name, *argument.splitlines()])  # Each line of a ctl file is a command.
        chat.say(f"/{truncate_line(line, 70)}")
        table = parse_rows(answer := await chat.agent.control(line))
        if name == "backend":
            chat.settings.pop("model", None)
        if name in ("backend", "model"):
            chat.settings[name] = argument
        if re.search(r"^\+\+\+ .*\n@@ ", answer, re.MULTILINE):
            chat.print([INDENT + line for line in markdown.diff(safe(answer))])
        elif table and all(row[1:] for row in table):
            chat.print(aligned(table, chat.screen.width))
        elif answer.strip() not in ("", argument) and chat.transcript.is_news("answer", answer):
            chat.say(answer)
        elif name == "diff":
            chat.say("The last turn changed no file.")

    async def _help(self, _: str) -> None:
        commands = [[f"/{usage}", help] for usage, help in self._described().values()]
        for title, table in (("Commands", commands), ("Keys", list(map(list, keys.HELP)))):
            self._chat.print([[(BOLD, f"  {title}")], *aligned(table, self._chat.screen.width)])

    async def _image(self, path: str) -> None:
        images = self._chat.outbox.images
        if not path:
            return images.clear()
        if len(images) >= pictures.MAX_IMAGES:
            raise OllieError(f"a prompt takes up to {pictures.MAX_IMAGES} images; /image alone drops them")
        if not os.path.exists(path):  # As a terminal writes a file that is dropped on it.
            path = os.path.expanduser(re.sub(r"\\(.)", r"\1", path.strip("'\"").removeprefix("@")))
        images.append(await aio.in_thread(lambda: picture(path)))
        return self._chat.say(f"{path} goes with the next prompt.")

    async def _status(self, settings: str) -> None:
        agent = self._chat.agent
        await agent.open()
        if settings:
            await agent.configure(**keyvalue.parse(settings))
        shown = {"session": agent.name, **agent.cfg, **agent.stats}
        self._chat.print(aligned([[key, value] for key, value in shown.items() if value], self._chat.screen.width))
        if agent.plan:
            self._chat.print(transcript.whole(agent.plan))

    async def _shell(self, command: str) -> None:
        self._chat.say(command, BOLD, "$ ")
        if status := await self._chat.screen.lend(os.environ.get("SHELL") or "/bin/sh", "-c", command):
            self._chat.say(f"It ended with {status}.")

    async def _setup(self, _: str) -> None:
        from gateway9p.frontends.chat.setup import Setup

        await Setup(self._chat).choose("Which backend should be the default?")

    async def _quit(self, _: str) -> None:
        self._chat.quit()
