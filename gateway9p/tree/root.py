"""The file tree. A new file is one more entry here, and `help` follows."""

from collections.abc import Iterator
from functools import partial

from gateway9p.tree import agent, bypass, chat, procs, service, session
from gateway9p.tree.nodes import (
    SMALL,
    Collection,
    Ctl,
    Directory,
    Node,
    Plain,
    Rdwr,
    Read,
    RequestContext,
    Stream,
    Tools,
    Verb,
    Write,
)
from protocol import __version__
from protocol.text import MAX_PROMPT_BYTES

# Writes `help` from the tree's declaration.


KINDS = """\
read     gives the whole value and never blocks
doc      also takes a write, which has its effect when the file is closed
rdwr     write a request, then read the answer from the same fid
ctl      each written line is a command, run as it arrives; read the answers from the same fid
stream   a read waits for more
"""


def manual(root: Directory) -> str:
    rows = [row for child in root.children for row in _rows(child, "")]
    width = max(len(name) for name, _, _ in rows)
    return KINDS + "\n" + "".join(f"{name:{width}}  {kind:6}  {help}".rstrip() + "\n" for name, kind, help in rows)


def _rows(declared: Node, indent: str) -> Iterator[tuple[str, str, str]]:
    node, name = declared.shape if isinstance(declared, Collection) else declared, indent + declared.name
    match node:
        case Directory():
            yield name + "/", "", declared.help
            for child in node.children:
                yield from _rows(child, indent + "  ")
        case Ctl():
            yield name, "ctl", declared.help
            for verb in node.verbs:
                yield f"{indent}  {verb.usage}", "", verb.help
        case Plain():
            yield name, "doc" if node.write else "read", declared.help
        case Rdwr():
            yield name, "rdwr", declared.help
        case Stream():
            yield name, "read" if node.seekable else "stream", declared.help


async def _version(at: RequestContext) -> str:
    return __version__ + "\n"


async def _help(at: RequestContext) -> str:
    return manual(ROOT)


async def _id(at: RequestContext) -> str:
    return at.member + "\n"


def _identity(called: Read, rename: Write, plan: Tools) -> tuple[Node, ...]:
    async def name(at: RequestContext) -> str:
        return await called(at) + "\n"

    return (
        Plain("id", "never changes", _id),
        Plain("name", "write to rename", name, lambda at, text: rename(at, text.strip())),
        Plain("plan", "free text that outlasts compaction", session.plan, session.write_plan, stored=True, tools=plan),
    )


# fmt: off
AGENT_CTL = Ctl("ctl", "a verb with no argument answers the present value", (
    Verb("stop [ID]", "end the running turn and its tools, or only the prompt with this id", agent.stop),
    Verb("kill", "end the agent and delete it", agent.kill),
    Verb("clear", "empty the model's context; the transcript stays", agent.clear),
    Verb("compact", "replace the older context with a summary", agent.compact),
    Verb("undo [rest]", "take back the last turn and its changes to files; `rest` passes over conflicts",
         partial(agent.rewind, "undo")),
    Verb("redo [rest]", "bring back the turn that was last undone", partial(agent.rewind, "redo")),
    Verb("diff", "what the last turn changed in the files", agent.diff),
    Verb("inject TEXT", "tell the model something in the middle of its turn", agent.inject),
    Verb("agent [PROFILE]", "the profile", agent.setting("agent")),
    Verb("backend [NAME]", "the backend", agent.setting("backend")),
    Verb("model [NAME]", "the model", agent.setting("model")),
    Verb("models", "the models that its backend offers", agent.models),
    Verb("cwd [DIR]", "where its tools run", agent.setting("cwd")),
    Verb("name [NAME]", "its name", agent.name),
    Verb("tools", "the tools that it can call", agent.tools),
    Verb("tool_load NAME...", "add tools", agent.load_tools),
    Verb("tool_unload NAME...", "take tools away", agent.unload_tools),
    Verb("systemprompt [TEXT]", "the system prompt", agent.system_prompt),
    Verb("peeradd AGENT", "link it and another agent of the session, both ways", partial(agent.link, True)),
    Verb("peerdel AGENT", "end a link", partial(agent.link, False)),
    Verb("peers", "the agents that it is linked to", agent.names),
))
_submit = partial(agent.submit, AGENT_CTL)

PROC = Directory("ID", "", (
    Stream("out", "its output, of which the last MiB is kept; ends when it does", procs.output),
    Plain("wait", "blocks until it ends, then gives the exit code", procs.wait),
    Plain("stat", "key=value: id, status, exit, started, cmd", procs.stat),
    Ctl("ctl", "", (
        Verb("term", "send SIGTERM", lambda at, _: procs.send(at, "TERM")),
        Verb("kill", "send SIGKILL", lambda at, _: procs.send(at, "KILL")),
        Verb("signal N", "send a signal, by number or name", procs.send),
        Verb("dismiss", "end it and forget it, with no prompt to the agent", procs.dismiss),
    ), tools=Tools.OWN),
))

AGENT = Directory("AGENT", "", (
    *_identity(agent.called, agent.rename, Tools.OWN),
    Plain("state", "idle, thinking, calling or paused", agent.state),
    Plain("cfg", "key=value settings; write some to change them", agent.settings, agent.configure),
    Plain("stats", "key=value: tokens, cost, context size", agent.stats),
    Rdwr("prompt", "queue a prompt; a read waits for its reply. /VERB is a ctl line, //VERB is not",
         _submit, MAX_PROMPT_BYTES),
    Rdwr("turn", "a JSON line {id, env, yolo, bypass, stream, steer, images}, then a literal prompt; streams it",
         agent.turn, MAX_PROMPT_BYTES + 24 * SMALL),
    Plain("fifo", "a write queues a prompt; a read takes the oldest waiting one back",
          agent.withdraw, _submit, MAX_PROMPT_BYTES, tools=Tools.NOTHING),
    Plain("queue", "the waiting prompts: id, steers, sender, start of the text", agent.waiting, tools=Tools.NOTHING),
    AGENT_CTL,
    Stream("chat", "rendered text: the history, then text as it arrives", chat.text, writable=True,
           tools=Tools.WRITE),
    Stream("chat.raw", "blocks as JSON lines, partial ones too; write since=ID or last=N first to skip ahead",
           chat.raw, writable=True, tools=Tools.WRITE),
    Plain("log", "the last 64 KiB of rendered text", chat.log, version=chat.log_and_version),
    Stream("log.raw", "every finished block as a JSON line", chat.finished, seekable=True),
    Rdwr("block", "a block's id; answers its JSON", agent.block, tools=Tools.WRITE),
    Rdwr("skills", "name, description, with its project's; write a name for that skill's instructions",
         agent.load, read=agent.here, tools=Tools.WRITE),
    Directory("peer", "the agents that it can message", (
        Collection("NAME", "write only: a message, which starts a turn there",
             Rdwr("NAME", "", agent.tell, write_only=True, tools=Tools.OWN),
             agent.members_peers, agent.find_peers, agent.called_peers),
    )),
    Directory("proc", "its background processes", (
        Collection("ID", "", PROC, procs.members, procs.find, procs.called, remove=procs.dismiss),
    )),
))

SESSION = Directory("SESSION", "", (
    *_identity(session.called, session.rename, Tools.WRITE),
    Plain("env", "key=value: what its tools get; write NAME=value, or NAME= to remove",
          session.environment, session.change_environment, tools=Tools.NOTHING),
    Plain("bypass", "its own bypass policy, which adds to the service's", bypass.session_policy,
          bypass.write_session_policy, stored=True),
    Ctl("ctl", "", (
        Verb("kill", "end the session and delete it", session.kill),
        Verb("save", "return when everything is on disk", session.save),
        Verb("invalidate", "reconnect its agents to their backends", session.invalidate),
        Verb("pause", "hold its agents before their next step", session.pause),
        Verb("resume", "let them go on", session.resume),
        Verb("stop", "end its goal, its workflow and its agents' running turns", session.stop),
        Verb("workflow [NAME [KEY=VALUE...]]", "the workflow that its goals start, with options", session.workflow),
    )),
    Rdwr("caller", "a JSON object of variables, to stand in for the service's environment", session.hand_over,
         4 * SMALL, tools=Tools.NOTHING),
    Plain("goal", "write one to start the workflow on it", session.goal, session.set_goal),
    Plain("goalstatus", "running, complete, blocked or error; the last two may give a reason", session.status,
          session.set_status, tools=Tools.WRITE),
    Plain("goalwait", "blocks while the goal is running, then gives its status", partial(session.status, wait=True)),
    Directory("agent", "", (
        Rdwr("new", "name= id= fork=AGENT and the keys of cfg, all optional; answers the id. With prompt= (and"
             " inherit=) it runs a sub-agent, answers its reply and removes it", agent.new_agent, MAX_PROMPT_BYTES,
             tools=Tools.WRITE),
        Plain("idx", "session id, id, name, parent, depth, state", agent.index),
        Collection("AGENT", "by name or id; remove it to kill it", AGENT,
             agent.members, agent.find, agent.called, agent.rename, agent.kill),
    )),
))

ROOT = Directory("/", "", (
    Plain("version", "the running service's", _version),
    Plain("help", "this text", _help),
    Plain("backends", "name, api, url, model; the default is first", service.backends, tools=Tools.NOTHING),
    Plain("models", "name, backend, context window", service.models, tools=Tools.NOTHING),
    Plain("agents", "profiles: name, description", service.agents),
    Plain("tools", "name, description", service.tools),
    Plain("skills", "name, description", agent.everywhere),
    Plain("workflows", "name, description", session.workflows),
    Plain("actors", "role, id, pid, restarts, an agent's session", service.actors, tools=Tools.NOTHING),
    Plain("errors", "time, path, cause: the last writes that failed as they were closed",
          service.failures, tools=Tools.NOTHING),
    Ctl("ctl", "", (
        Verb("invalidate", "reload configuration and model lists", service.invalidate),
        Verb("kill [idle]", "stop the service; with `idle`, only if no agent is at work", service.kill),
    )),
    Stream("event", "topic, payload; write filters first: * is one segment, > the rest",
           service.events, service.next_event, writable=True, tools=Tools.NOTHING),
    Rdwr("generate", "a prompt, or backend= model= prompt=; answers with no tools", service.generate, MAX_PROMPT_BYTES,
         tools=Tools.NOTHING),
    Rdwr("complete", "JSON {prefix, suffix, path}; answers the text between", service.complete, MAX_PROMPT_BYTES,
         tools=Tools.NOTHING),
    Rdwr("route", "a task; answers backend=B model=M", service.route, tools=Tools.NOTHING),
    Rdwr("metrics", "key=value totals; write by=day|model|session since=DATE for a table", service.metrics,
         read=service.metrics, tools=Tools.NOTHING),
    Directory("bypass", "requests to run a call outside the sandbox", (
        Plain("policy", "YAML: `allow:` and `deny:` lists of glob patterns", bypass.policy, bypass.write_policy,
              stored=True),
        Ctl("resolve", "the first answer wins", (
            Verb("approve ID", "let that call run, once", partial(bypass.resolve, True)),
            Verb("deny ID [REASON]", "refuse it; the model is told the reason", partial(bypass.resolve, False)),
        )),
        Directory("pending", "", (
            Collection("SESSION", "id, agent id, cwd, command", Plain("SESSION", "", bypass.pending),
                 session.members, session.find, session.called),
        )),
    ), tools=Tools.NOTHING),
    Directory("session", "", (
        Rdwr("new", "name= cwd= yolo= remote=HOST[:DIR] ephemeral= id=, all optional; answers the id", session.new),
        Plain("idx", "id, name, paused, connected, remote, cwd, last use, first prompt, ephemeral", session.index),
        Collection("SESSION", "by name or id; remove it to kill it", SESSION,
             session.members, session.find, session.called, session.rename, session.kill),
    )),
))
# fmt: on
