"""The whole file tree, as one table. A new file is one more entry here, and `help` is made from the entries.

The table reads from the leaves up: a process, an agent, a session, and then the root.
"""

from functools import partial

from gateway9p.tree import (
    agent,
    bypass,
    changes,
    chat,
    check,
    jobs,
    models,
    new_agent,
    peers,
    process,
    procs,
    prompts,
    questions,
    service,
    session,
)
from gateway9p.tree.help import render_help
from gateway9p.tree.nodes import (
    Collection,
    CtlFile,
    CtlVerb,
    Directory,
    InputFile,
    Node,
    PlainFile,
    RdwrFile,
    ReadHandler,
    RequestContext,
    StreamFile,
    ToolAccess,
    WriteHandler,
)
from protocol.text import MAX_PROMPT_BYTES

_MAX_TURN_BYTES = MAX_PROMPT_BYTES + (24 << 20)
"""A prompt, and room for the images and the environment in its options."""
_MAX_ENVIRONMENT_BYTES = 4 << 20


async def _read_help(context: RequestContext) -> str:
    return render_help(ROOT)


def _common_files(name_of: ReadHandler, rename: WriteHandler, plan_access: ToolAccess) -> tuple[Node, ...]:
    """Return the files that sessions and agents both have."""

    async def read_id(context: RequestContext) -> str:
        return context.member + "\n"

    async def read_name(context: RequestContext) -> str:
        return await name_of(context) + "\n"

    async def write_name(context: RequestContext, text: str) -> None:
        await rename(context, text.strip())

    return (
        PlainFile("id", "never changes", read_id),
        PlainFile("name", "write to rename", read=read_name, write=write_name),
        PlainFile(
            "plan",
            "free text that outlasts compaction",
            read=session.read_plan,
            write=session.write_plan,
            verbatim=True,
            tools=plan_access,
        ),
    )


# fmt: off
PROC = Directory("ID", "", (
    StreamFile("out", "its output, of which the last MiB is kept; ends when it does", procs.follow_output),
    PlainFile("tail", "the last lines of its output, as a terminal would show them", procs.read_tail),
    InputFile("in", "what is typed into its terminal, if it was started with tty", procs.write_input,
              tools=ToolAccess.WRITE_OWN),
    PlainFile("wait", "blocks until it ends, then gives the exit code", procs.wait_for_exit),
    PlainFile("stat", "key=value: id, status, exit, started, cmd", procs.read_stat),
    CtlFile("ctl", "", (
        CtlVerb("term", "send SIGTERM", lambda context, _: procs.send_signal(context, "TERM")),
        CtlVerb("kill", "send SIGKILL", lambda context, _: procs.send_signal(context, "KILL")),
        CtlVerb("signal N", "send a signal, by number or name", procs.send_signal),
        CtlVerb("dismiss", "end it and forget it, with no prompt to the agent", procs.dismiss),
    ), tools=ToolAccess.WRITE_OWN),
))

_REBIND = CtlVerb("rebind", "move the session's waiting turns to its last caller's backend and key", session.rebind)

AGENT_CTL = CtlFile("ctl", "a verb with no argument answers the present value", (
    CtlVerb("stop [ID]", "end the running turn and its tools, or only the prompt with this id", agent.stop),
    CtlVerb("kill", "end the agent and delete it", agent.kill),
    CtlVerb("clear", "empty the model's context; the transcript stays", agent.clear),
    CtlVerb("compact", "replace the older context with a summary", agent.compact),
    CtlVerb("undo [rest]",
            "take back the last turn and its changes; `rest` passes over conflicts, `all` adds doubtful changes too",
            partial(agent.undo_or_redo, "undo")),
    CtlVerb("redo [rest]", "bring back the turn that was last undone", partial(agent.undo_or_redo, "redo")),
    CtlVerb("recover [PATH]", "list what undo and redo have removed, or put a path of it back", agent.recover),
    CtlVerb("diff", "what the last turn that you began has changed in the files", agent.diff),
    CtlVerb("inject TEXT", "tell the model something in the middle of its turn", prompts.inject),
    CtlVerb("agent [PROFILE]", "the profile", partial(agent.get_or_set_setting, "agent")),
    CtlVerb("backend [NAME]", "the backend", partial(agent.get_or_set_setting, "backend")),
    _REBIND,
    CtlVerb("model [NAME]", "the model", partial(agent.get_or_set_setting, "model")),
    CtlVerb("models", "the models that its backend offers", agent.list_models),
    CtlVerb("cwd [DIR]", "where its tools run", partial(agent.get_or_set_setting, "cwd")),
    CtlVerb("name [NAME]", "its name", agent.get_or_set_name),
    CtlVerb("tools", "the tools that it can call", agent.list_tools),
    CtlVerb("tool_load NAME...", "add tools", agent.load_tools),
    CtlVerb("tool_unload NAME...", "take tools away", agent.unload_tools),
    CtlVerb("systemprompt [TEXT]", "the system prompt", agent.get_or_set_system_prompt),
    CtlVerb("peeradd AGENT", "link it and another agent of the session, both ways", peers.add),
    CtlVerb("peerdel AGENT", "end a link", peers.remove),
    CtlVerb("peers", "the agents that it is linked to", peers.list_names),
))
_submit_prompt = partial(prompts.submit, AGENT_CTL)

AGENT = Directory("AGENT", "", (
    *_common_files(agent.name_of, agent.rename, plan_access=ToolAccess.WRITE_OWN),
    PlainFile("state", "idle, thinking, calling, waiting or paused", agent.read_state),
    PlainFile("wait", "key=value: what its turn waits for, and until when; empty if nothing", agent.read_wait),
    PlainFile("cfg", "key=value settings; write some to change them",
              read=agent.read_settings, write=agent.write_settings),
    PlainFile("stats", "key=value: tokens, cost, context size", agent.read_stats),
    RdwrFile("prompt", "queue a prompt; a read waits for its reply. /VERB is a ctl line, //VERB is not",
             _submit_prompt, max_bytes=MAX_PROMPT_BYTES),
    RdwrFile("turn", "a JSON line {id, env, yolo, bypass, stream, steer, images, run, check, from, follows}, then a"
             " literal prompt; streams it",
             prompts.submit_turn, max_bytes=_MAX_TURN_BYTES),
    RdwrFile("exec", "a JSON line {id, timeout}, then a shell command to run in its sandbox; streams it",
             prompts.submit_command, tools=ToolAccess.NONE),
    PlainFile("fifo", "a write queues a prompt; a read takes the oldest waiting one back",
              read=prompts.withdraw_oldest, write=_submit_prompt, max_bytes=MAX_PROMPT_BYTES, tools=ToolAccess.NONE),
    PlainFile("queue", "the waiting prompts: id, steers, sender, start of the text",
              prompts.read_queue, tools=ToolAccess.NONE),
    AGENT_CTL,
    StreamFile("chat", "rendered text: the history, then text as it arrives",
               chat.follow_text, writable=True, tools=ToolAccess.WRITE),
    StreamFile("chat.raw", "blocks as JSON lines, partial ones too; write since=ID or last=N first to skip ahead",
               chat.follow_raw, writable=True, tools=ToolAccess.WRITE),
    PlainFile("log", "the last 64 KiB of rendered text", chat.read_log, read_versioned=chat.read_versioned_log),
    StreamFile("log.raw", "every finished block as a JSON line", chat.read_finished_blocks, seekable=True),
    RdwrFile("outcomes", "how each prompt ended, as a JSON line; write JSON {since, wait} for some, or to wait",
             chat.wait_for_outcomes, read=chat.read_outcomes),
    RdwrFile("block", "a block's id; answers its JSON", chat.read_block, tools=ToolAccess.WRITE),
    RdwrFile("skills", "name, description, with its project's; write a name for that skill's instructions",
             agent.load_skill, read=agent.read_skills, tools=ToolAccess.WRITE),
    RdwrFile("tools", "name, offered or hidden, description; write names to have the model offered those",
             agent.request_tools, read=agent.read_tools, tools=ToolAccess.WRITE_OWN),
    RdwrFile("process", "JSON {id, op: read|wait|write|kill, data, timeout}; answers what is new to the model",
             process.submit, tools=ToolAccess.WRITE_OWN),
    Directory("peer", "the agents that it can message", (
        Collection("NAME", "write only: a message, which starts a turn there",
                   RdwrFile("NAME", "", peers.send_message, write_only=True, tools=ToolAccess.WRITE_OWN),
                   list_members=peers.list_members, find=peers.find, name_of=peers.name_of),
    )),
    Directory("proc", "its background processes", (
        Collection("ID", "", PROC,
                   list_members=procs.list_members, find=procs.find, name_of=procs.name_of, remove=procs.dismiss),
    )),
))

SESSION = Directory("SESSION", "", (
    *_common_files(session.name_of, session.rename, plan_access=ToolAccess.WRITE),
    PlainFile("env", "key=value: what its tools get; write NAME=value, or NAME= to remove",
              read=session.read_environment, write=session.write_environment, tools=ToolAccess.NONE),
    PlainFile("bypass", "its own bypass policy, which adds to the service's",
              read=bypass.read_session_policy, write=bypass.write_session_policy, verbatim=True),
    CtlFile("ctl", "", (
        CtlVerb("kill", "end the session and delete it", session.kill),
        CtlVerb("diff [binary]", "all that its job has changed, as a patch", changes.diff),
        CtlVerb("merge [resolve]", "merge its worktree's work; `resolve` hands a conflict to the job", changes.merge),
        CtlVerb("drop [force]", "delete it with its worktree and branch; `force` even with work", changes.drop),
        CtlVerb("save", "return when everything is on disk", session.save),
        CtlVerb("invalidate", "reconnect its agents to their backends", session.invalidate),
        CtlVerb("pause", "hold its agents before their next step", session.pause),
        CtlVerb("resume", "let them go on", session.resume),
        _REBIND,
        CtlVerb("move DIR", "its project is now in DIR, so work there", session.move),
        CtlVerb("stop", "end its goal, its workflow and its agents' running turns", session.stop),
        CtlVerb("workflow [NAME [KEY=VALUE...]]", "the workflow that its goals start, with options",
                session.get_or_set_workflow),
    )),
    RdwrFile("caller", "a JSON object of variables, to stand in for the service's environment",
             session.set_caller_environment, max_bytes=_MAX_ENVIRONMENT_BYTES, tools=ToolAccess.NONE),
    PlainFile("job", "its row of /jobs", jobs.read_one),
    PlainFile("answer", "the whole of its last answer", jobs.read_answer),
    RdwrFile("questions", "the same as /questions, for this session",
             questions.answer, read=questions.read_pending, tools=ToolAccess.NONE),
    PlainFile("goal", "write one to start the workflow on it", read=session.read_goal, write=session.write_goal),
    PlainFile("goalstatus", "running, complete, blocked or error; the last two may give a reason",
              read=session.read_goal_status, write=session.write_goal_status, tools=ToolAccess.WRITE),
    PlainFile("check", "JSON: what the job must pass to be done, which the option `check` of `turn` sets",
              check.read_check, tools=ToolAccess.NONE),
    PlainFile("goalwait", "blocks while the goal is running, then gives its status",
              partial(session.read_goal_status, wait=True)),
    Directory("agent", "", (
        RdwrFile("new", "name= id= fork=AGENT and the keys of cfg, all optional; answers the id. With prompt= (and"
                 " inherit=) it runs a sub-agent, answers its reply and removes it",
                 new_agent.create, max_bytes=MAX_PROMPT_BYTES, tools=ToolAccess.WRITE),
        PlainFile("idx", "session id, id, name, parent, depth, state, waits for, until, why", agent.read_index),
        Collection("AGENT", "by name or id; remove it to kill it", AGENT,
                   list_members=agent.list_members, find=agent.find, name_of=agent.name_of,
                   rename=agent.rename, remove=agent.kill),
    )),
))

ROOT = Directory("/", "", (
    PlainFile("version", "the running service's", service.read_version),
    PlainFile("help", "this text", _read_help),
    PlainFile("backends", "name, api, url, model; the default is first", models.read_backends, tools=ToolAccess.NONE),
    PlainFile("models", "name, backend, context window", models.read_models, tools=ToolAccess.NONE),
    PlainFile("agents", "profiles: name, description", service.read_profiles),
    PlainFile("tools", "name, description", service.read_tools),
    PlainFile("skills", "name, description", service.read_skills),
    PlainFile("workflows", "name, description", service.read_workflows),
    PlainFile("actors", "role, id, pid, restarts, an agent's session", service.read_actors, tools=ToolAccess.NONE),
    PlainFile("jobs", "id, name, state, detail, waits for, remote, cwd, project, branch, cost, updated, files changed,"
              " perhaps more, background processes", jobs.read_all, tools=ToolAccess.NONE),
    RdwrFile("questions", "id, session id, agent id, question, options; write `ID ANSWER`, a number or any text",
             questions.answer, read=questions.read_pending, tools=ToolAccess.NONE),
    PlainFile("errors", "time, path, cause: the last writes that failed as they were closed",
              service.read_failed_writes, tools=ToolAccess.NONE),
    CtlFile("ctl", "", (
        CtlVerb("invalidate", "reload configuration and model lists", service.invalidate),
        CtlVerb("kill [idle]", "stop the service; with `idle`, only if no agent is at work", service.kill),
    )),
    StreamFile("event", "topic, payload; write filters first: * is one segment, > the rest",
               service.follow_events, position=service.get_event_cursor, writable=True, tools=ToolAccess.NONE),
    RdwrFile("generate", "a prompt, or backend= model= prompt=; answers with no tools",
             models.generate, max_bytes=MAX_PROMPT_BYTES, tools=ToolAccess.NONE),
    RdwrFile("complete", "JSON {prefix, suffix, path}; answers the text between",
             models.complete, max_bytes=MAX_PROMPT_BYTES, tools=ToolAccess.NONE),
    RdwrFile("route", "a task; answers backend=B model=M", models.route, tools=ToolAccess.NONE),
    RdwrFile("metrics", "key=value totals; write by=day|model|session since=DATE for a table",
             models.read_metrics, read=models.read_metrics, tools=ToolAccess.NONE),
    Directory("bypass", "requests to run a call outside the sandbox", (
        PlainFile("policy", "YAML: `allow:` and `deny:` lists of glob patterns",
                  read=bypass.read_policy, write=bypass.write_policy, verbatim=True),
        CtlFile("resolve", "the first answer wins", (
            CtlVerb("approve ID", "let that call run, once", partial(bypass.resolve, approved=True)),
            CtlVerb("deny ID [REASON]", "refuse it; the model is told the reason",
                    partial(bypass.resolve, approved=False)),
        )),
        Directory("pending", "", (
            Collection("SESSION", "id, agent id, cwd, command", PlainFile("SESSION", "", bypass.read_pending),
                       list_members=session.list_members, find=session.find, name_of=session.name_of),
        )),
    ), tools=ToolAccess.NONE),
    Directory("session", "", (
        RdwrFile("new", "name= name_from=TEXT cwd= yolo= remote=HOST[:DIR] ephemeral= worktree= id=, all optional;"
                 " answers the id",
                 session.create),
        PlainFile("idx", "id, name, paused, connected, remote, cwd, last use, first prompt, ephemeral, waits for,"
                  " until, why, has a worktree",
                  session.read_index),
        Collection("SESSION", "by name or id; remove it to kill it", SESSION,
                   list_members=session.list_members, find=session.find, name_of=session.name_of,
                   rename=session.rename, remove=session.kill),
    )),
))
# fmt: on
