"""The files of `agent/`, and each agent's settings and ctl verbs."""

import asyncio
import contextlib
import hashlib
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal

import msgspec

from gateway9p.server.handles import detached
from gateway9p.tree import chat, service, session
from gateway9p.tree.nodes import Chunks, Ctl, RequestContext, ToolIdentity, checked, line_of, request_id
from protocol import images, keyvalue
from protocol.errors import NotFound, OllieError
from protocol.messages import TOOLHOST, agent_address
from protocol.messages import agent as m
from protocol.messages import session as session_messages
from protocol.messages.agent import (
    SETTINGS,
    AwaitTurn,
    Outcome,
    QueuePrompt,
    ReadChat,
    ReadQueue,
    RunSubagent,
    WithdrawPrompt,
)
from protocol.messages.instructions import ListSkills, LoadSkill, Skill
from protocol.messages.session import FindAgent, KillAgent, ListAgents, RenameAgent, SetCallerEnvironment
from protocol.messages.toolhost import ListTools
from protocol.messages.undo import ReadDiff, UndoTurn
from protocol.text import format_row
from protocol.wire import EnvelopeKind


async def index(at: RequestContext) -> str:
    listed = await at.ask(ListAgents())
    states = await service.states(at, f"agent/{at.session}/")
    asleep = "paused" if (await session.card(at)).paused else "idle"
    return "".join(format_row(at.session, a.id, a.name, a.parent, a.depth, states.get(a.id, asleep)) for a in listed)


async def members(at: RequestContext) -> list[tuple[str, RequestContext]]:
    return [(agent.name, replace(at, agent=agent.id, member=agent.id)) for agent in await at.ask(ListAgents())]


async def find(at: RequestContext, name: str) -> RequestContext:
    agent = await at.ask(FindAgent(name))
    return replace(at, agent=agent.id, member=agent.id)


async def called(at: RequestContext) -> str:
    return (await at.ask_session(FindAgent(at.agent))).name


async def rename(at: RequestContext, name: str) -> None:
    await at.ask_session(RenameAgent(at.agent, name))


async def kill(at: RequestContext, _: str = "") -> None:
    await at.ask_session(KillAgent(at.agent))


async def state(at: RequestContext) -> str:
    return await at.ask(m.ReadState()) + "\n"


async def stats(at: RequestContext) -> str:
    return keyvalue.render(await at.ask(m.ReadStats()))


async def settings(at: RequestContext) -> str:
    return keyvalue.render(await at.ask(m.ReadSettings()))


async def configure(at: RequestContext, text: str) -> None:
    await at.ask(m.Configure(keyvalue.parse(text, m.SETTINGS)))


async def block(at: RequestContext, id: str) -> str:
    return msgspec.json.encode(await at.ask(m.ReadBlock(id.strip()))).decode() + "\n"


def setting(key: str) -> Callable[[RequestContext, str], Awaitable[str]]:
    async def verb(at: RequestContext, value: str) -> str:
        if value:
            await at.ask(m.Configure({key: value}))
        return (await at.ask(m.ReadSettings()))[key]

    return verb


async def name(at: RequestContext, new: str) -> str:
    if new:
        await rename(at, new)
    return await called(at)


async def stop(at: RequestContext, prompt: str) -> None:
    await at.ask(m.StopTurn(request_id(), prompt))


async def clear(at: RequestContext, _: str) -> None:
    await at.ask(m.Clear())


async def compact(at: RequestContext, _: str) -> str:
    return await at.ask(m.Compact())


async def rewind(step: Literal["undo", "redo"], at: RequestContext, how: str) -> str:
    if how not in ("", "rest"):
        raise OllieError(f"invalid use of {step}: it takes one turn at a time; write `{step}` or `{step} rest`")
    return await at.ask(UndoTurn(request_id(), step, partly=bool(how)))


async def diff(at: RequestContext, _: str) -> str | None:
    return await at.ask(ReadDiff()) or None


async def inject(at: RequestContext, text: str) -> None:
    await at.ask(m.QueuePrompt(request_id(), text, steer=True))


async def models(at: RequestContext, _: str) -> str | None:
    return service.model_table(await at.ask(m.ListModels())) or None


async def tools(at: RequestContext, _: str) -> str | None:
    return "".join(format_row(tool.name, tool.description) for tool in await at.ask(m.LoadTools())) or None


async def load_tools(at: RequestContext, names: str) -> None:
    await at.ask(m.LoadTools(load=names.split()))


async def unload_tools(at: RequestContext, names: str) -> None:
    await at.ask(m.LoadTools(unload=names.split()))


async def system_prompt(at: RequestContext, text: str) -> str:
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


async def submit(ctl: Ctl, at: RequestContext, text: str) -> str | Chunks:
    """Queue a prompt, or run it if it is `/` and a ctl verb."""
    if (slashed := _SLASHED.match(text)) and ctl.find(slashed[2]):
        text = text[1:]
        if slashed[1] == "/":
            return await ctl.run(at, text)
    prompt = QueuePrompt(request_id(), checked(text))
    await at.ask(prompt)
    return _reply(at, prompt.id)


async def _reply(at: RequestContext, prompt: str) -> Chunks:
    outcome = await at.bus.ask(at.address, AwaitTurn(prompt), EnvelopeKind.WATCH)  # A paused agent may sleep.
    if outcome.status != "done":
        raise OllieError("the turn was stopped" if outcome.error == "stopped" else outcome.error)
    yield line_of(outcome.reply).encode()


async def waiting(at: RequestContext) -> str:
    return "".join(format_row(*prompt) for prompt in await at.ask(ReadQueue()))


async def withdraw(at: RequestContext) -> str:
    return await at.ask(WithdrawPrompt(request_id()))


async def turn(at: RequestContext, request: str) -> Chunks:
    head, _, text = request.partition("\n")
    try:
        options = msgspec.json.decode(head, type=Options)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(
            f"invalid request: write a line of JSON options, such as {{}}, then the prompt ({error})"
        ) from None
    if not re.fullmatch(r"[\w-]{0,64}", options.id):
        raise OllieError("invalid id: use at most 64 letters, digits and dashes")
    prompt = QueuePrompt(
        options.id or request_id(), checked(text), options.yolo, options.steer, options.bypass == "deny"
    )
    if options.steer and options.images:
        raise OllieError("invalid request: images cannot join a running turn; send them with a prompt of their own")
    if len(options.images) > images.MAX_IMAGES:
        raise OllieError(f"too many images; a prompt takes {images.MAX_IMAGES}")
    for number, data in enumerate(options.images, 1):
        if fault := images.rejection_reason(data):
            raise OllieError(f"invalid image {number}: {fault}")
        prompt.images.append((images.media_type(data) or "", data))
    if options.env is not None:
        await at.ask_session(SetCallerEnvironment(options.env))
    await at.ask(prompt)
    return chat.lines(at, ReadChat(prompt=prompt.id)) if options.stream else _reply(at, prompt.id)


# `agent/new`, which makes an agent, or runs a sub-agent and answers its reply.


_FOR_A_SUBAGENT = ("agent", "backend", "model", "cwd")


async def new_agent(at: RequestContext, request: str) -> str | Chunks:
    given = keyvalue.parse(
        request, ("name", "id", "prompt", "inherit", *(_FOR_A_SUBAGENT if at.caller else (*SETTINGS, "fork")))
    )
    id, name = given.pop("id", "") or str(uuid.uuid4()), given.pop("name", "")
    prompt, inherit = given.pop("prompt", None), keyvalue.parse_bool("inherit", given.pop("inherit", "") or "true")
    if at.caller:
        if prompt is None:
            raise OllieError("permission denied: an agent can only make a sub-agent; give it a prompt=")
        delegate = RunSubagent(_childs_id(at.caller, id), at.caller.call, name, given, checked(prompt), inherit)
        return _reply_subagents(await at.bus.ask(agent_address(at.session, at.caller.agent), delegate))
    task = None if prompt is None else QueuePrompt(id, checked(prompt))
    fork = given.pop("fork", "").strip()
    await at.ask(session_messages.NewAgent(id, name, given, fork, once=bool(task)))
    if not task:
        return id + "\n"
    await (agent := replace(at, agent=id)).ask(task)
    return _when_done(detached(_use_once(agent)))


def _childs_id(caller: ToolIdentity, wanted: str) -> str:
    """The same for a repeated request, yet never one that a tool could choose to be another agent's."""
    digest = hashlib.blake2b(repr((caller, wanted)).encode(), digest_size=16).digest()
    return str(uuid.UUID(bytes=digest, version=4))


async def _use_once(agent: RequestContext) -> Outcome:
    try:
        return await agent.ask(AwaitTurn(agent.agent))
    finally:
        with contextlib.suppress(OllieError):
            await agent.ask_session(session_messages.KillAgent(agent.agent))


async def _when_done(task: asyncio.Task[Outcome]) -> Chunks:
    yield _reply_subagents(await asyncio.shield(task)).encode()


def _reply_subagents(outcome: Outcome) -> str:
    if outcome.status != "done":
        raise OllieError(
            "the sub-agent was stopped" if outcome.error == "stopped" else f"the sub-agent failed: {outcome.error}"
        )
    return line_of(outcome.reply)


# The links between agents, and the files through which they message one another.


async def members_peers(at: RequestContext) -> list[tuple[str, RequestContext]]:
    return [
        (peer.name, replace(at, member=peer.id)) for peer in await at.ask_session(session_messages.ListPeers(at.agent))
    ]


async def find_peers(at: RequestContext, name: str) -> RequestContext:
    for peer in await at.ask_session(session_messages.ListPeers(at.agent)):
        if name in (peer.name, peer.id):
            return replace(at, member=peer.id)
    raise NotFound("file not found")


async def called_peers(at: RequestContext) -> str:
    return (await at.ask_session(session_messages.FindAgent(at.member))).name


async def tell(at: RequestContext, text: str) -> str:
    call = at.caller.call if at.caller else ""
    await at.ask_session(session_messages.TellPeer(request_id(), at.agent, at.member, checked(text), call))
    return ""


async def link(linked: bool, at: RequestContext, peer: str) -> None:
    await at.ask_session(session_messages.LinkPeers(at.agent, peer, linked))


async def names(at: RequestContext, _: str) -> str | None:
    return "".join(f"{name}\n" for name, _ in await members_peers(at)) or None


# The two `skills` files: the service's, and each agent's, which has its project's too.


def _table(skills: list[Skill]) -> str:
    return "".join(format_row(s.name, f"broken: {s.error}" if s.error else s.description) for s in skills)


async def everywhere(at: RequestContext) -> str:
    return _table((await at.bus.ask(TOOLHOST, ListTools(include_owner=True))).instructions.effective_skills())


async def here(at: RequestContext) -> str:
    return _table(await at.ask(ListSkills()))


async def load(at: RequestContext, name: str) -> str:
    return await at.ask(LoadSkill(name)) + "\n"
