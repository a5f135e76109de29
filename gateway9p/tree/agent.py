"""The files of a session's `agent/` directory, and each agent's settings, skills and ctl verbs."""

from dataclasses import replace
from typing import Literal

from gateway9p.tree import models, service, session
from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import Members, RequestContext
from protocol import keyvalue
from protocol.errors import OllieError
from protocol.messages.agent import (
    SETTINGS,
    Clear,
    Compact,
    Configure,
    ListModels,
    ListOfferedTools,
    LoadTools,
    ReadSettings,
    ReadState,
    ReadStats,
    RequestTools,
    StopTurn,
    SystemPrompt,
)
from protocol.messages.instructions import ListSkills, LoadSkill
from protocol.messages.session import FindAgent, KillAgent, ListAgents, RenameAgent
from protocol.messages.undo import ReadDiff, Recover, UndoTurn
from protocol.text import format_row


async def read_index(context: RequestContext) -> str:
    """Return a row for each of the session's agents, without waking any."""
    agents = await context.ask(ListAgents())
    states = await service.get_agent_states(context, f"agent/{context.session}/")
    session_info = await session.get_info(context)
    sleeping_state = "paused" if session_info.paused else "idle"

    rows = []
    for agent in agents:
        state = states.get(agent.id, sleeping_state)
        fields = (context.session, agent.id, agent.name, agent.parent, agent.depth, state)
        rows.append(format_row(*fields, *session.wait_columns(session_info.waits.get(agent.id))))
    return "".join(rows)


async def list_members(context: RequestContext) -> Members:
    """Return the session's agents."""
    agents = await context.ask(ListAgents())
    return [(agent.name, replace(context, agent=agent.id, member=agent.id)) for agent in agents]


async def find(context: RequestContext, name_or_id: str) -> RequestContext:
    """Return the context for the files of one of the session's agents."""
    agent = await context.ask(FindAgent(name_or_id))
    return replace(context, agent=agent.id, member=agent.id)


async def name_of(context: RequestContext) -> str:
    """Return the agent's name, which its session keeps."""
    agent = await context.ask_session(FindAgent(context.agent))
    return agent.name


async def rename(context: RequestContext, name: str) -> None:
    """Give the agent a new name."""
    await context.ask_session(RenameAgent(context.agent, name))


async def kill(context: RequestContext, _: str = "") -> None:
    """End the agent and delete it. This is both a verb and the removal of its directory."""
    await context.ask_session(KillAgent(context.agent))


async def read_state(context: RequestContext) -> str:
    """Return the word for what the agent is doing."""
    return await context.ask(ReadState()) + "\n"


async def read_wait(context: RequestContext) -> str:
    """Return what the agent waits for as key=value pairs, or nothing, without waking it."""
    session_info = await session.get_info(context)
    wait = session_info.waits.get(context.agent)
    if not wait:
        return ""
    times = {"since": wait.since, "until": wait.until, "deadline": wait.deadline}
    formatted_times = {key: f"{value:.3f}" if value else "" for key, value in times.items()}
    return keyvalue.render({"reason": wait.reason, "backend": wait.backend, **formatted_times, "detail": wait.detail})


async def read_stats(context: RequestContext) -> str:
    """Return the agent's usage as key=value pairs."""
    return keyvalue.render(await context.ask(ReadStats()))


async def read_settings(context: RequestContext) -> str:
    """Return the agent's settings as key=value pairs."""
    return keyvalue.render(await context.ask(ReadSettings()))


async def write_settings(context: RequestContext, text: str) -> None:
    """Change the settings that `text` names, either all of them or none."""
    await context.ask(Configure(keyvalue.parse(text, SETTINGS)))


async def read_skills(context: RequestContext) -> str:
    """Return a row for each of the agent's skills, which include its project's."""
    return service.format_skills(await context.ask(ListSkills()))


async def load_skill(context: RequestContext, name: str) -> str:
    """Return a skill's instructions."""
    return await context.ask(LoadSkill(name)) + "\n"


async def read_tools(context: RequestContext) -> str:
    """Return a row for each tool that the agent can call, which says whether its model is shown it."""
    tools = await context.ask(ListOfferedTools())
    return "".join(format_row(tool.name, "offered" if shown else "hidden", tool.description) for tool, shown in tools)


async def request_tools(context: RequestContext, text: str) -> str:
    """Have the named tools offered to the model, and confirm each."""
    names = text.replace(",", " ").split()
    if not names:
        raise OllieError("invalid request: it names no tool; write the name of one")
    tools = await context.ask(RequestTools(names))
    return "".join(f"{tool.name} can be called now.\n" for tool in tools)


async def get_or_set_setting(key: str, context: RequestContext, value: str) -> str:
    """Change one setting if a value is given, and return its present value."""
    if value:
        await context.ask(Configure({key: value}))
    settings = await context.ask(ReadSettings())
    return settings[key]


async def get_or_set_name(context: RequestContext, name: str) -> str:
    """Rename the agent if a name is given, and return its present name."""
    if name:
        await rename(context, name)
    return await name_of(context)


async def get_or_set_system_prompt(context: RequestContext, text: str) -> str:
    """Replace the system prompt if a text is given, and return the present one."""
    return await context.ask(SystemPrompt(text))


async def stop(context: RequestContext, prompt_id: str) -> None:
    """End the running turn or, given an id, only that prompt."""
    await context.ask(StopTurn(new_request_id(), prompt_id))


async def clear(context: RequestContext, _: str) -> None:
    """Empty the model's context."""
    await context.ask(Clear())


async def compact(context: RequestContext, _: str) -> str:
    """Replace the older part of the model's context with a summary, and return the agent's report."""
    return await context.ask(Compact())


async def undo_or_redo(step: Literal["undo", "redo"], context: RequestContext, argument: str) -> str:
    """Undo or redo one turn, and return the agent's report.

    The argument `rest` skips the files that conflict. So does `all`, with which undo takes back doubtful changes too.
    """
    options = ("rest", "all") if step == "undo" else ("rest",)
    if argument and argument not in options:
        usages = " or ".join(f"`{step} {option}`" for option in options)
        raise OllieError(f"invalid use of {step}: it takes one turn at a time; write `{step}` or {usages}")
    return await context.ask(UndoTurn(new_request_id(), step, partly=bool(argument), with_doubtful=argument == "all"))


async def recover(context: RequestContext, path: str) -> str:
    """Put back a path that undo has kept, or list what is kept."""
    return await context.ask(Recover(path))


async def diff(context: RequestContext, _: str) -> str | None:
    """Return the last turn's changes to files, if it made any."""
    return await context.ask(ReadDiff()) or None


async def list_models(context: RequestContext, _: str) -> str | None:
    """Return a row for each model of the agent's backend, if there are any."""
    return models.format_models(await context.ask(ListModels())) or None


async def list_tools(context: RequestContext, _: str) -> str | None:
    """Return a row for each tool that the agent can call, if there are any."""
    tools = await context.ask(LoadTools())
    return "".join(format_row(tool.name, tool.description) for tool in tools) or None


async def load_tools(context: RequestContext, names: str) -> None:
    """Give the agent the named tools."""
    await context.ask(LoadTools(load=names.split()))


async def unload_tools(context: RequestContext, names: str) -> None:
    """Take the named tools from the agent."""
    await context.ask(LoadTools(unload=names.split()))
