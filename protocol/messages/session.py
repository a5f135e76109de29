"""Requests to a session, and to the catalog, which lists the sessions and keeps their names unique."""

from typing import Annotated

import msgspec

from protocol.messages import Request
from protocol.messages.agent import Binding, QueuePrompt, Totals, Wait
from protocol.messages.runs import Run
from protocol.messages.worktrees import Worktree


class SessionInfo(msgspec.Struct, kw_only=True):
    """What can be known about a session without waking it. It is stored in `session.json`."""

    id: str
    name: str
    cwd: str = ""
    directory_id: str = ""
    """That of a local `cwd` at the last turn, by which the directory is known again after a rename."""
    remote: str = ""
    """The machine that runs its tools, if not this one."""
    paused: bool = False
    yolo: bool = False
    ephemeral: bool = False
    title: str = ""
    """The start of its first prompt."""
    used: float = 0
    """When it was last used, as a Unix time."""
    waits: dict[str, Wait] = {}
    """What its agents wait for, by their ids. This is a copy of what their journals say."""
    worktree: Worktree | None = None
    """Where its agents work in place of `cwd`, which stays the directory that it was started from."""


class AgentInfo(msgspec.Struct):
    """What a session knows about one of its agents. It is stored in `session.json`."""

    id: str
    name: str
    parent: str = ""
    depth: int = 0
    once: bool = False
    """The owner made it for one prompt, after which it is removed."""


STOPPED_STATUS = "blocked: the owner stopped it"
"""The status of a goal after `stop`."""


class Check(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a job must pass to be done. With neither a command nor a schema, it is not checked."""

    cmd: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z", max_length=1 << 17)] = ""
    """A shell command, which passes by exiting with 0."""
    schema: Annotated[str, msgspec.Meta(max_length=1 << 21)] = ""
    """The text of a JSON Schema for the answer."""
    tries: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 5
    """How often a failure goes back to the model."""
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e7)] = 7200
    """Seconds for one run of the command."""


class Goal(msgspec.Struct, omit_defaults=True):
    """A session's goal, and the workflow that works on it. It is stored in `session.json`."""

    id: str = ""
    text: str = ""
    status: str = ""
    workflow: str = "conductor"
    options: dict[str, str] = {}
    workflow_ended: bool = False
    run: Run | None = None
    totals: dict[str, Totals] = {}
    """What each top-level agent has used of that run's limits, by its id."""
    ended: float = 0
    """When it and its workflow ended, as a Unix time."""
    check: Check | None = None
    """If set, the goal is that this passes. `id` is then that of a prompt, and `workflow` is not used."""
    agent: str = ""
    """The id of the agent whose work is checked."""


# To the catalog


class NewSession(Request[None]):
    """Create a session on disk."""

    info: SessionInfo
    name_from: str | None = None
    """A text, after whose first words the session is named if `info` has no name."""


class FindSession(Request[SessionInfo]):
    """Look a session up, or fail with NotFound."""

    name_or_id: str


class ListSessions(Request[list[SessionInfo]]):
    """List every stored session."""


class RenameSession(Request[None]):
    """Give a session a name that no other has."""

    id: str
    name: str


class KillSession(Request[None]):
    """End a session's actors, and delete all that is stored for it. It fails if a worktree's work would be lost."""

    id: str
    only_if_idle: bool = False
    force: bool = False
    """Discard the work in its worktree."""


class ClaimAgent(Request[None]):
    """Reserve an agent's id, or fail if another session has used it. Tool hosts know an agent by its id alone."""

    session: str
    agent: str


class SessionInfoChanged(Request[None]):
    """From a session: update the catalog's copy of its details."""

    info: SessionInfo


# To a session, about itself


class SetSessionName(Request[None]):
    """From the catalog: store a new name, which is known to be free."""

    name: str


class MoveSession(Request[None]):
    """The session's project is now in another directory, so have the session and its agents work there."""

    cwd: str


class Pause(Request[None]):
    """Pause or resume all of the session's agents."""

    paused: bool


class Broadcast(Request[None]):
    """Have every agent that is awake reload its configuration (`invalidate`) or sync its journal (`save`)."""

    verb: str


class ReadEnvironment(Request[dict[str, str]]):
    """Return the variables that the session's tools get."""


class ChangeEnvironment(Request[None]):
    """Set variables for the session. An empty value removes one."""

    variables: dict[str, str]


class SetCallerEnvironment(Request[Binding]):
    """Use a caller's environment for this session, in place of the service's, and return its binding."""

    environment: dict[str, str]


class GetBinding(Request[Binding]):
    """Return the binding for a prompt that came without an environment: the last caller's, or else the service's."""


class Rebind(Request[str]):
    """Move the waiting turns to the environment that the session has now, and say what came of it."""


class SetWait(Request[None]):
    """From an agent: store what it waits for, so that listings need not ask it."""

    agent: str
    wait: Wait | None


class ReadPolicy(Request[str]):
    """Return the text of the session's bypass policy."""


class WritePolicy(Request[None]):
    """Replace the session's bypass policy."""

    text: str


class SessionStatus(msgspec.Struct):
    """The answer to GetSessionStatus."""

    cwd: str
    paused: bool
    remote: str
    has_caller: bool
    """A front end such as `ollie run` has sent its environment."""
    waits: dict[str, Wait]
    goal_run: Run | None
    """That of its goal, while the goal is running."""


class GetSessionStatus(Request[SessionStatus]):
    """Return where the session works, and whether it is paused."""


class TurnEnvironment(msgspec.Struct):
    """What an agent needs from its session to run a turn."""

    environment: dict[str, str]
    """The whole environment, with the binding's addresses and keys. Only the backend sees it."""
    tool_environment: dict[str, str]
    lost_variables: list[str]
    """Those of the binding whose values the session no longer has. They are not in `environment`."""
    name: str
    """The session's."""
    yolo: bool
    remote: str
    ephemeral: bool


class GetTurnEnvironment(Request[TurnEnvironment]):
    """From an agent: return the environment for work in a project directory."""

    title: str = ""
    """The start of the prompt, when a turn begins. The first becomes the session's title."""
    cwd: str = ""
    binding: Binding | None = None
    """That of the running turn. Without one, the last caller's applies."""


# To a session, about its agents


class NewAgent(Request[None]):
    """Create an agent."""

    id: str
    name: str
    settings: dict[str, str]
    """Keys of `cfg`."""
    fork: str = ""
    """The agent to copy, if any."""
    once: bool = False


class CreateSubagent(Request[None]):
    """From a parent: create its sub-agent, whose journal starts with these bytes."""

    agent: AgentInfo
    journal: bytes


class FindAgent(Request[AgentInfo]):
    """Look an agent up, or fail with NotFound."""

    name_or_id: str


class ListAgents(Request[list[AgentInfo]]):
    """List the session's agents, oldest first."""


class RenameAgent(Request[None]):
    """Give an agent a name that no other in the session has."""

    id: str
    name: str


class KillAgent(Request[None]):
    """End an agent and its sub-agents, and delete their journals."""

    id: str


class ListPeers(Request[list[AgentInfo]]):
    """List the agents that are linked to this one."""

    agent: str


class LinkPeers(Request[None]):
    """Link two agents so that they can message each other, or unlink them."""

    agent: str
    peer: str
    linked: bool


class TellPeer(Request[None]):
    """Queue a message from one agent as a prompt of its peer."""

    id: str
    sender: str
    peer: str
    text: str
    call: str
    """The sender's call that wrote the message. It is empty if the owner did."""


class OwnerPrompted(Request[None]):
    """From an agent: the owner has prompted it, which resets the count of messages between it and its peers."""

    agent: str


# To a session, about its goal


class ReadGoal(Request[Goal]):
    """Return the goal."""

    wait: bool = False
    """First wait until it is not running."""


class SetGoal(Request[None]):
    """Set a new goal, and start the workflow on it."""

    id: str
    text: str


class QueueCheckedPrompt(Request[None]):
    """Queue a prompt, and make it the session's goal that the work passes a check. A repeat changes nothing."""

    agent: str
    prompt: QueuePrompt
    check: Check


class SetGoalStatus(Request[None]):
    """Change the goal's status."""

    id: str
    text: str
    by_tool: bool
    """An agent's tool wrote it, and not the owner."""


class ChooseWorkflow(Request[None]):
    """Choose the workflow for the next goal."""

    name: str
    options: dict[str, str]


class ShareTotals(Request[Totals]):
    """From an agent: store what it has used of a goal's run so far, and return the sum over all agents."""

    run: str
    agent: str
    totals: Totals


class FailGoal(Request[None]):
    """From an agent: a run has reached a limit, so end the goal that it belongs to, if any."""

    run: str
    reason: str


class StopWork(Request[None]):
    """End the goal, its workflow and every running turn."""

    id: str
