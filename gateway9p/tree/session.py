"""The files of `session/` and of each session."""

import contextlib
import os
import re
import uuid
from dataclasses import replace

import msgspec

from gateway9p.tree.nodes import RequestContext, request_id
from protocol import keyvalue
from protocol.config import files
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import CATALOG, SUPERVISOR, host_address, session
from protocol.messages.agent import ReadPlan, WritePlan
from protocol.messages.remote import SSH_VARIABLES, Connect, IsConnected
from protocol.messages.session import (
    Broadcast,
    ChangeEnvironment,
    FindSession,
    KillSession,
    ListSessions,
    NewSession,
    Pause,
    ReadEnvironment,
    RenameSession,
    SessionInfo,
    SetCallerEnvironment,
)
from protocol.messages.supervisor import ListActors
from protocol.messages.toolhost import ResolveCwd
from protocol.text import format_row, truncate_line

_REMOTE = re.compile(r"((?:\w[\w.+@-]{0,99}@)?(?:\w[\w.+-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\]))(?::(.*))?")


async def new(at: RequestContext, request: str) -> str:
    given = keyvalue.parse(request, ("name", "cwd", "yolo", "remote", "ephemeral", "id", *SSH_VARIABLES))
    remote, directory = _host_and_directory(given.get("remote", ""))
    card = SessionInfo(
        id=given.get("id") or str(uuid.uuid4()),
        name=given.get("name", ""),
        remote=remote,
        yolo=keyvalue.parse_bool("yolo", given.get("yolo", "")),
        ephemeral=keyvalue.parse_bool("ephemeral", given.get("ephemeral", "")),
    )
    if remote:
        await at.bus.ask(host_address(remote), Connect({n: given[n] for n in SSH_VARIABLES if n in given}))
        try:
            card.cwd = await at.bus.ask(host_address(remote), ResolveCwd(directory or given.get("cwd") or at.cwd))
        except OllieError as error:
            raise OllieError(f"on {remote}: {error}, as in {remote}:DIR") from None
    else:
        card.cwd = at.path(given.get("cwd", ""))
    await at.bus.ask(CATALOG, NewSession(card))
    return card.id + "\n"


def _host_and_directory(remote: str) -> tuple[str, str]:
    if not remote:
        return "", ""
    if not (match := _REMOTE.fullmatch(remote)):
        raise OllieError(
            f"invalid remote {truncate_line(remote, 60)!r}: write [USER@]HOST[:DIR], and put a port in ~/.ssh/config"
        )
    return match[1], match[2] or ""


async def _cards(at: RequestContext) -> list[SessionInfo]:
    return [card for card in await at.bus.ask(CATALOG, ListSessions()) if at.sees(card.id)]


async def index(at: RequestContext) -> str:
    cards, connected = await _cards(at), {""}
    for link in await at.bus.ask(SUPERVISOR, ListActors("link/")):
        with contextlib.suppress(OllieError):
            if await at.bus.ask(link.address, IsConnected()):
                connected.add(link.address.removeprefix("link/"))
    return "".join(
        format_row(
            c.id, c.name, c.paused, c.remote in connected, c.remote, c.cwd, f"{c.used:.3f}", c.title, c.ephemeral
        )
        for c in cards
    )


async def members(at: RequestContext) -> list[tuple[str, RequestContext]]:
    return [(card.name, replace(at, session=card.id, member=card.id)) for card in await _cards(at)]


async def find(at: RequestContext, name: str) -> RequestContext:
    card = await at.bus.ask(CATALOG, FindSession(name))
    if not at.sees(card.id):
        raise NotFound("file not found")
    return replace(at, session=card.id, member=card.id)


async def card(at: RequestContext) -> SessionInfo:
    return await at.bus.ask(CATALOG, FindSession(at.session))


async def called(at: RequestContext) -> str:
    return (await card(at)).name


async def rename(at: RequestContext, name: str) -> None:
    await at.bus.ask(CATALOG, RenameSession(at.session, name))


async def kill(at: RequestContext, _: str = "") -> None:
    await at.bus.ask(CATALOG, KillSession(at.session))


async def plan(at: RequestContext) -> str:
    return await at.ask(ReadPlan())


async def write_plan(at: RequestContext, text: str) -> None:
    await at.ask(WritePlan(text))


async def environment(at: RequestContext) -> str:
    return keyvalue.render(dict(sorted((await at.ask(ReadEnvironment())).items())))


async def change_environment(at: RequestContext, text: str) -> None:
    if not (variables := keyvalue.parse(text)):
        raise OllieError("invalid request: write NAME=value, or NAME= to remove a variable")
    await at.ask(ChangeEnvironment(variables))


async def hand_over(at: RequestContext, text: str) -> str:
    try:
        await at.ask(SetCallerEnvironment(msgspec.json.decode(text, type=dict[str, str])))
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(f"invalid request: write a JSON object of variables ({error})") from None
    return ""


async def save(at: RequestContext, _: str) -> None:
    await at.ask(Broadcast("save"))


async def invalidate(at: RequestContext, _: str) -> None:
    await at.ask(Broadcast("invalidate"))


async def pause(at: RequestContext, _: str) -> None:
    await at.ask(Pause(True))


async def resume(at: RequestContext, _: str) -> None:
    await at.ask(Pause(False))


# A session's goal, and the workflows that work on it.


async def goal(at: RequestContext) -> str:
    return (await at.ask(session.ReadGoal())).text


async def set_goal(at: RequestContext, text: str) -> None:
    if not text.strip():
        raise OllieError("invalid goal: it is empty")
    await at.ask(session.SetGoal(str(uuid.uuid4()), text))


async def status(at: RequestContext, wait: bool = False) -> str:
    found = (await at.ask(session.ReadGoal(wait))).status
    return found and found + "\n"


async def set_status(at: RequestContext, text: str) -> None:
    await at.ask(session.SetGoalStatus(str(uuid.uuid4()), text, bool(at.caller)))


async def stop(at: RequestContext, _: str) -> None:
    await at.ask(session.StopWork(request_id()))


async def workflow(at: RequestContext, words: str) -> str:
    if words:
        name, _, rest = words.partition(" ")
        options = keyvalue.parse(rest)
        if odd := [
            key for key, value in options.items() if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) or "\0" in value
        ]:
            raise OllieError(f"invalid option {odd[0][:40]!r}: it must be fit for an environment variable")
        await at.ask(session.ChooseWorkflow(name, options))
    return (await at.ask(session.ReadGoal())).workflow


async def workflows(at: RequestContext) -> str:
    """Each is described by its first comment."""
    lines = []
    for name, path in files.list_folder("workflows", "").items():
        with contextlib.suppress(ConfigError):
            comment = re.search(r"(?m)^#(?!!) *(.+)", files.decode_config(files.read_bytes(path)))
            about = (comment[1] if comment else "") if os.access(path, os.X_OK) else "broken: it is not executable"
            lines.append(format_row(name, about))
    return "".join(lines)
