"""The files of `agent/`, and each agent's settings and ctl verbs."""

import asyncio
import contextlib
import hashlib
import os
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal

import msgspec

from gateway9p.server.handles import detached
from gateway9p.tree import chat, service, session
from gateway9p.tree.nodes import At, Caller, Chunks, Ctl, line_of
from protocol import images, keyvalue
from protocol.errors import Gone, Refusal
from protocol.messages import TOOLHOST, agent_address
from protocol.messages import agent as m
from protocol.messages import session as session_messages
from protocol.messages.agent import SETTINGS, AwaitTurn, Delegate, Outcome, Queue, ReadChat, ReadQueue, Withdraw
from protocol.messages.instructions import ListSkills, LoadSkill, Skill
from protocol.messages.session import FindAgent, HandOver, KillAgent, ListAgents, RenameAgent
from protocol.messages.toolhost import ListTools
from protocol.messages.undo import ReadDiff, Rewind
from protocol.text import PROMPT_BYTES, row
from protocol.wire import Kind


def request_id() -> str:
    """Lets the receiver tell a request that is sent again from a new one."""
    return os.urandom(8).hex()


async def index(at: At) -> str:
    listed = await at.ask(ListAgents())
    states = await service.states(at, f"agent/{at.session}/")
    asleep = "paused" if (await session.card(at)).paused else "idle"
    return "".join(row(at.session, a.id, a.name, a.parent, a.depth, states.get(a.id, asleep)) for a in listed)


async def members(at: At) -> list[tuple[str, At]]:
    return [(agent.name, replace(at, agent=agent.id, member=agent.id)) for agent in await at.ask(ListAgents())]


async def find(at: At, name: str) -> At:
    agent = await at.ask(FindAgent(name))
    return replace(at, agent=agent.id, member=agent.id)


async def called(at: At) -> str:
    return (await at.ask_session(FindAgent(at.agent))).name


async def rename(at: At, name: str) -> None:
    await at.ask_session(RenameAgent(at.agent, name))


async def kill(at: At, _: str = "") -> None:
    await at.ask_session(KillAgent(at.agent))


async def state(at: At) -> str:
    return await at.ask(m.ReadState()) + "\n"


async def stats(at: At) -> str:
    return keyvalue.show(await at.ask(m.ReadStats()))


async def settings(at: At) -> str:
    return keyvalue.show(await at.ask(m.ReadSettings()))


async def configure(at: At, text: str) -> None:
    await at.ask(m.Configure(keyvalue.parse(text, m.SETTINGS)))


async def block(at: At, id: str) -> str:
    return msgspec.json.encode(await at.ask(m.ReadBlock(id.strip()))).decode() + "\n"


def setting(key: str) -> Callable[[At, str], Awaitable[str]]:
    async def verb(at: At, value: str) -> str:
        if value:
            await at.ask(m.Configure({key: value}))
        return (await at.ask(m.ReadSettings()))[key]

    return verb


async def name(at: At, new: str) -> str:
    if new:
        await rename(at, new)
    return await called(at)


async def stop(at: At, prompt: str) -> None:
    await at.ask(m.Stop(request_id(), prompt))


async def clear(at: At, _: str) -> None:
    await at.ask(m.Clear())


async def compact(at: At, _: str) -> str:
    return await at.ask(m.Compact())


async def rewind(step: Literal["undo", "redo"], at: At, how: str) -> str:
    if how not in ("", "rest"):
        raise Refusal(f"invalid use of {step}: it takes one turn at a time; write `{step}` or `{step} rest`")
    return await at.ask(Rewind(request_id(), step, partly=bool(how)))


async def diff(at: At, _: str) -> str | None:
    return await at.ask(ReadDiff()) or None


async def inject(at: At, text: str) -> None:
    await at.ask(m.Queue(request_id(), text, steer=True))


async def models(at: At, _: str) -> str | None:
    return service.model_table(await at.ask(m.ListModels())) or None


async def tools(at: At, _: str) -> str | None:
    return "".join(row(tool.name, tool.description) for tool in await at.ask(m.LoadTools())) or None


async def load_tools(at: At, names: str) -> None:
    await at.ask(m.LoadTools(load=names.split()))


async def unload_tools(at: At, names: str) -> None:
    await at.ask(m.LoadTools(unload=names.split()))


async def system_prompt(at: At, text: str) -> str:
    return await at.ask(m.SystemPrompt(text))


# The ways to give an agent a prompt.


_SLASHED = re.compile(r"(//?)(\w+)(?=\s|$)")


class Options(msgspec.Struct, forbid_unknown_fields=True):
    id: str = ""
    env: dict[str, str] | None = None
    yolo: bool = False
    bypass: Literal["ask", "deny"] = "ask"
    stream: bool = True
    steer: bool = False
    images: list[bytes] = []
    """In base64."""


async def submit(ctl: Ctl, at: At, text: str) -> str | Chunks:
    """Queue a prompt, or run it if it is `/` and a ctl verb."""
    if (slashed := _SLASHED.match(text)) and ctl.find(slashed[2]):
        text = text[1:]
        if slashed[1] == "/":
            return await ctl.run(at, text)
    prompt = Queue(request_id(), checked(text))
    await at.ask(prompt)
    return _reply(at, prompt.id)


async def _reply(at: At, prompt: str) -> Chunks:
    outcome = await at.bus.ask(at.address, AwaitTurn(prompt), Kind.WATCH)  # A paused agent may sleep.
    if outcome.status != "done":
        raise Refusal("the turn was stopped" if outcome.error == "stopped" else outcome.error)
    yield line_of(outcome.reply).encode()


async def waiting(at: At) -> str:
    return "".join(row(*prompt) for prompt in await at.ask(ReadQueue()))


async def withdraw(at: At) -> str:
    return await at.ask(Withdraw(request_id()))


async def turn(at: At, request: str) -> Chunks:
    head, _, text = request.partition("\n")
    try:
        options = msgspec.json.decode(head, type=Options)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(
            f"invalid request: write a line of JSON options, such as {{}}, then the prompt ({error})"
        ) from None
    if not re.fullmatch(r"[\w-]{0,64}", options.id):
        raise Refusal("invalid id: use at most 64 letters, digits and dashes")
    prompt = Queue(options.id or request_id(), checked(text), options.yolo, options.steer, options.bypass == "deny")
    if options.steer and options.images:
        raise Refusal("invalid request: images cannot join a running turn; send them with a prompt of their own")
    if len(options.images) > images.MOST_PICTURES:
        raise Refusal(f"too many images; a prompt takes {images.MOST_PICTURES}")
    for number, data in enumerate(options.images, 1):
        if fault := images.fault(data):
            raise Refusal(f"invalid image {number}: {fault}")
        prompt.pictures.append((images.media_type(data) or "", data))
    if options.env is not None:
        await at.ask_session(HandOver(options.env))
    await at.ask(prompt)
    return chat.lines(at, ReadChat(prompt=prompt.id)) if options.stream else _reply(at, prompt.id)


def checked(text: str) -> str:
    if not text or text.isspace():
        raise Refusal("invalid prompt: it is empty")
    if len(text) > PROMPT_BYTES:
        raise Refusal(f"Argument list too long: a prompt holds at most {PROMPT_BYTES >> 20} MiB; send less")
    return text


# `agent/new`, which makes an agent, or runs a sub-agent and answers its reply.


_FOR_A_SUBAGENT = ("agent", "backend", "model", "cwd")


async def new_agent(at: At, request: str) -> str | Chunks:
    given = keyvalue.parse(
        request, ("name", "id", "prompt", "inherit", *(_FOR_A_SUBAGENT if at.caller else (*SETTINGS, "fork")))
    )
    id, name = given.pop("id", "") or str(uuid.uuid4()), given.pop("name", "")
    prompt, inherit = given.pop("prompt", None), keyvalue.flag("inherit", given.pop("inherit", "") or "true")
    if at.caller:
        if prompt is None:
            raise Refusal("permission denied: an agent can only make a sub-agent; give it a prompt=")
        delegate = Delegate(_childs_id(at.caller, id), at.caller.call, name, given, checked(prompt), inherit)
        return _reply_subagents(await at.bus.ask(agent_address(at.session, at.caller.agent), delegate))
    task = None if prompt is None else Queue(id, checked(prompt))
    fork = given.pop("fork", "").strip()
    await at.ask(session_messages.NewAgent(id, name, given, fork, once=bool(task)))
    if not task:
        return id + "\n"
    await (agent := replace(at, agent=id)).ask(task)
    return _when_done(detached(_use_once(agent)))


def _childs_id(caller: Caller, wanted: str) -> str:
    """The same for a repeated request, yet never one that a tool could choose to be another agent's."""
    digest = hashlib.blake2b(repr((caller, wanted)).encode(), digest_size=16).digest()
    return str(uuid.UUID(bytes=digest, version=4))


async def _use_once(agent: At) -> Outcome:
    try:
        return await agent.ask(AwaitTurn(agent.agent))
    finally:
        with contextlib.suppress(Refusal):
            await agent.ask_session(session_messages.KillAgent(agent.agent))


async def _when_done(task: asyncio.Task[Outcome]) -> Chunks:
    yield _reply_subagents(await asyncio.shield(task)).encode()


def _reply_subagents(outcome: Outcome) -> str:
    if outcome.status != "done":
        raise Refusal(
            "the sub-agent was stopped" if outcome.error == "stopped" else f"the sub-agent failed: {outcome.error}"
        )
    return line_of(outcome.reply)


# The links between agents, and the files through which they message one another.


async def members_peers(at: At) -> list[tuple[str, At]]:
    return [
        (peer.name, replace(at, member=peer.id)) for peer in await at.ask_session(session_messages.ListPeers(at.agent))
    ]


async def find_peers(at: At, name: str) -> At:
    for peer in await at.ask_session(session_messages.ListPeers(at.agent)):
        if name in (peer.name, peer.id):
            return replace(at, member=peer.id)
    raise Gone("file not found")


async def called_peers(at: At) -> str:
    return (await at.ask_session(session_messages.FindAgent(at.member))).name


async def tell(at: At, text: str) -> str:
    call = at.caller.call if at.caller else ""
    await at.ask_session(session_messages.TellPeer(request_id(), at.agent, at.member, checked(text), call))
    return ""


async def link(linked: bool, at: At, peer: str) -> None:
    await at.ask_session(session_messages.LinkPeers(at.agent, peer, linked))


async def names(at: At, _: str) -> str | None:
    return "".join(f"{name}\n" for name, _ in await members_peers(at)) or None


# The two `skills` files: the service's, and each agent's, which has its project's too.


def _table(skills: list[Skill]) -> str:
    return "".join(row(s.name, f"broken: {s.fault}" if s.fault else s.description) for s in skills)


async def everywhere(at: At) -> str:
    return _table((await at.bus.ask(TOOLHOST, ListTools(owners=True))).guidance.prevailing())


async def here(at: At) -> str:
    return _table(await at.ask(ListSkills()))


async def load(at: At, name: str) -> str:
    return await at.ask(LoadSkill(name)) + "\n"
