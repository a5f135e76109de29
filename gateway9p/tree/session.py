"""The files of the `session/` directory, and each session's environment, goal and ctl verbs."""

import contextlib
import re
import uuid
from dataclasses import replace

import msgspec

from gateway9p.tree import service
from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import FILE_NOT_FOUND, Members, RequestContext
from protocol import keyvalue
from protocol.errors import NotFound, OllieError
from protocol.messages import CATALOG, host_address, session_address
from protocol.messages.agent import ReadPlan, Wait, WritePlan
from protocol.messages.remote import SSH_VARIABLES, Connect, IsConnected
from protocol.messages.session import (
    Broadcast,
    ChangeEnvironment,
    ChooseWorkflow,
    FindSession,
    KillSession,
    ListSessions,
    MoveSession,
    NewSession,
    Pause,
    ReadEnvironment,
    ReadGoal,
    Rebind,
    RenameSession,
    SessionInfo,
    SetCallerEnvironment,
    SetGoal,
    SetGoalStatus,
    StopWork,
)
from protocol.messages.toolhost import ResolveCwd
from protocol.messages.worktrees import OpenWorktree, Worktree
from protocol.text import format_row, truncate_line

_NEW_SESSION_KEYS = ("name", "name_from", "cwd", "yolo", "remote", "ephemeral", "worktree", "id", *SSH_VARIABLES)
_REMOTE = re.compile(
    r"""
    (?P<host>
        (?:\w[\w.+@-]{0,99}@)?                          # the user
        (?:\w[\w.+-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\])    # a name, or an IPv6 address in brackets
    )
    (?::(?P<directory>.*))?
    """,
    re.VERBOSE,
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


async def create(context: RequestContext, text: str) -> str:
    """Create a session, and return its id. A remote session's host is connected first, to check its directory."""
    pairs = keyvalue.parse(text, _NEW_SESSION_KEYS)
    host, directory = _parse_remote(pairs.get("remote", ""))
    info = SessionInfo(
        id=pairs.get("id") or str(uuid.uuid4()),
        name=pairs.get("name", ""),
        remote=host,
        yolo=keyvalue.parse_bool("yolo", pairs.get("yolo", "")),
        ephemeral=keyvalue.parse_bool("ephemeral", pairs.get("ephemeral", "")),
        worktree=Worktree() if keyvalue.parse_bool("worktree", pairs.get("worktree", "")) else None,
    )
    if host and info.worktree:
        raise OllieError("invalid request: a worktree is made on this machine, so a remote session cannot have one")

    if host:
        ssh_variables = {name: pairs[name] for name in SSH_VARIABLES if name in pairs}
        await context.bus.ask(host_address(host), Connect(ssh_variables))
        info.cwd = await _resolve_remote_cwd(context, host, directory or pairs.get("cwd") or context.cwd)
    else:
        info.cwd = context.resolve_path(pairs.get("cwd", ""))

    await context.bus.ask(CATALOG, NewSession(info, name_from=pairs.get("name_from")))
    if info.worktree:
        await _make_worktree(context, info.id)
    return info.id + "\n"


async def _make_worktree(context: RequestContext, session_id: str) -> None:
    """Have a new session make its worktree, and delete the session if that fails."""
    try:
        await context.bus.ask(session_address(session_id), OpenWorktree())
    except OllieError:
        with contextlib.suppress(OllieError):
            await context.bus.ask(CATALOG, KillSession(session_id))
        raise


def _parse_remote(remote: str) -> tuple[str, str]:
    """Split `[USER@]HOST[:DIR]` into the host, with its user, and the directory. What is not given is empty."""
    if not remote:
        return "", ""
    match = _REMOTE.fullmatch(remote)
    if not match:
        raise OllieError(
            f"invalid remote {truncate_line(remote, 60)!r}: write [USER@]HOST[:DIR], and put a port in ~/.ssh/config"
        )
    return match["host"], match["directory"] or ""


async def _resolve_remote_cwd(context: RequestContext, host: str, directory: str) -> str:
    try:
        return await context.bus.ask(host_address(host), ResolveCwd(directory))
    except OllieError as error:
        raise OllieError(f"on {host}: {error}, as in {host}:DIR") from None


async def read_index(context: RequestContext) -> str:
    """Return a row for each session that the client can see, without waking any."""
    sessions = await _list_visible(context)
    connected_hosts = await _list_connected_hosts(context)
    rows = []
    for info in sessions:
        connected = not info.remote or info.remote in connected_hosts
        last_use = f"{info.used:.3f}"
        fields = (info.id, info.name, info.paused, connected, info.remote, info.cwd, last_use, info.title)
        wait = wait_columns(_most_urgent_wait(info))
        rows.append(format_row(*fields, info.ephemeral, *wait, bool(info.worktree), info.directory_id))
    return "".join(rows)


def wait_columns(wait: Wait | None) -> tuple[str, str, str]:
    """Return a wait's columns in a table: its reason, the time of the next attempt, and the words for the owner."""
    if not wait:
        return "", "", ""
    return wait.reason, f"{wait.until:.3f}" if wait.until else "", wait.detail


def _most_urgent_wait(info: SessionInfo) -> Wait | None:
    """Return a wait that needs the owner, or else the one that ends first."""
    return min(info.waits.values(), key=lambda wait: (wait.reason == "lock", wait.until or 0), default=None)


async def _list_visible(context: RequestContext) -> list[SessionInfo]:
    return [info for info in await context.bus.ask(CATALOG, ListSessions()) if context.can_see(info.id)]


async def _list_connected_hosts(context: RequestContext) -> set[str]:
    hosts = set()
    for address in await service.list_awake(context, "link/"):
        with contextlib.suppress(OllieError):
            if await context.bus.ask(address, IsConnected()):
                hosts.add(address.removeprefix("link/"))
    return hosts


async def list_members(context: RequestContext) -> Members:
    """Return the sessions that the client can see."""
    return [(info.name, replace(context, session=info.id, member=info.id)) for info in await _list_visible(context)]


async def find(context: RequestContext, name_or_id: str) -> RequestContext:
    """Return the context for the files of one session. To a tool, another session looks as if it did not exist."""
    info = await context.bus.ask(CATALOG, FindSession(name_or_id))
    if not context.can_see(info.id):
        raise NotFound(FILE_NOT_FOUND)
    return replace(context, session=info.id, member=info.id)


async def get_info(context: RequestContext) -> SessionInfo:
    """Return what the catalog knows about the session, which does not wake it."""
    return await context.bus.ask(CATALOG, FindSession(context.session))


async def name_of(context: RequestContext) -> str:
    """Return the session's name."""
    info = await get_info(context)
    return info.name


async def rename(context: RequestContext, name: str) -> None:
    """Give the session a new name."""
    await context.bus.ask(CATALOG, RenameSession(context.session, name))


async def kill(context: RequestContext, _: str = "") -> None:
    """End the session and delete it. This is both a verb and the removal of its directory."""
    await context.bus.ask(CATALOG, KillSession(context.session))


async def read_plan(context: RequestContext) -> str:
    """Return the session's plan or, inside an agent's directory, the agent's."""
    return await context.ask(ReadPlan())


async def write_plan(context: RequestContext, text: str) -> None:
    """Replace the session's plan or, inside an agent's directory, the agent's."""
    await context.ask(WritePlan(text))


async def read_environment(context: RequestContext) -> str:
    """Return the variables that the session's tools get, sorted by name."""
    variables = await context.ask(ReadEnvironment())
    return keyvalue.render(dict(sorted(variables.items())))


async def write_environment(context: RequestContext, text: str) -> None:
    """Set the variables that `text` names. An empty value removes one."""
    variables = keyvalue.parse(text)
    if not variables:
        raise OllieError("invalid request: write NAME=value, or NAME= to remove a variable")
    await context.ask(ChangeEnvironment(variables))


async def set_caller_environment(context: RequestContext, text: str) -> str:
    """Have the session use a JSON object of variables in place of the service's environment. The answer is empty."""
    try:
        environment = msgspec.json.decode(text, type=dict[str, str])
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(f"invalid request: write a JSON object of variables ({error})") from None
    await context.ask(SetCallerEnvironment(environment))
    return ""


async def save(context: RequestContext, _: str) -> None:
    """Have every awake agent sync its journal."""
    await context.ask(Broadcast("save"))


async def invalidate(context: RequestContext, _: str) -> None:
    """Have every awake agent reload its configuration."""
    await context.ask(Broadcast("invalidate"))


async def pause(context: RequestContext, _: str) -> None:
    """Hold the session's agents before their next step."""
    await context.ask(Pause(paused=True))


async def resume(context: RequestContext, _: str) -> None:
    """Let the session's agents go on."""
    await context.ask(Pause(paused=False))


async def rebind(context: RequestContext, _: str) -> str:
    """Move the session's waiting turns to the environment that it has now."""
    return await context.ask_session(Rebind()) + "\n"


async def move(context: RequestContext, directory: str) -> None:
    """Have the session follow its project to another directory, on the machine that has the project."""
    info = await get_info(context)
    await context.ask(MoveSession(directory if info.remote else context.resolve_path(directory)))


async def stop(context: RequestContext, _: str) -> None:
    """End the goal, its workflow and every running turn."""
    await context.ask(StopWork(new_request_id()))


async def read_goal(context: RequestContext) -> str:
    """Return the text of the session's goal."""
    goal = await context.ask(ReadGoal())
    return goal.text


async def write_goal(context: RequestContext, text: str) -> None:
    """Set a new goal, which starts the session's workflow."""
    if not text.strip():
        raise OllieError("invalid goal: it is empty")
    await context.ask(SetGoal(str(uuid.uuid4()), text))


async def read_goal_status(context: RequestContext, wait: bool = False) -> str:
    """Return the goal's status, or nothing if it has none. With `wait`, first wait until it is not running."""
    goal = await context.ask(ReadGoal(wait))
    return goal.status + "\n" if goal.status else ""


async def write_goal_status(context: RequestContext, text: str) -> None:
    """Set the goal's status, and tell the session whether a tool or the owner did."""
    await context.ask(SetGoalStatus(str(uuid.uuid4()), text, by_tool=context.caller is not None))


async def get_or_set_workflow(context: RequestContext, argument: str) -> str:
    """Choose a workflow if a name is given, with any key=value options after it, and return the present one."""
    if argument:
        name, _, option_text = argument.partition(" ")
        options = keyvalue.parse(option_text)
        for key, value in options.items():
            if not _VARIABLE_NAME.fullmatch(key) or "\0" in value:
                raise OllieError(f"invalid option {key[:40]!r}: it must be fit for an environment variable")
        await context.ask(ChooseWorkflow(name, options))

    goal = await context.ask(ReadGoal())
    return goal.workflow
