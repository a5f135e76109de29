import msgspec

from protocol.messages import Request


class AgentInfo(msgspec.Struct):
    id: str
    name: str
    parent: str = ""
    depth: int = 0
    once: bool = False
    """The owner made it for one prompt, after which it is removed."""


class NewAgent(Request[None]):
    id: str
    name: str
    settings: dict[str, str]
    """Keys of `cfg`."""
    fork: str = ""
    """The agent that it is a copy of."""
    once: bool = False


class FindAgent(Request[AgentInfo]):
    name_or_id: str


class ListAgents(Request[list[AgentInfo]]):
    pass


class RenameAgent(Request[None]):
    id: str
    name: str


class KillAgent(Request[None]):
    id: str


class SetSessionName(Request[None]):
    """From the catalog, which has checked that the name is free."""

    name: str


class Pause(Request[None]):
    paused: bool


class Broadcast(Request[None]):
    """Have every agent that is awake reload its configuration (`invalidate`), or sync its journal (`save`)."""

    verb: str


class ReadEnvironment(Request[dict[str, str]]):
    pass


class ChangeEnvironment(Request[None]):
    """An empty value removes a variable."""

    variables: dict[str, str]


class SetCallerEnvironment(Request[None]):
    """A caller's environment takes the place of the service's, for this session."""

    environment: dict[str, str]


class ReadPolicy(Request[str]):
    pass


class WritePolicy(Request[None]):
    text: str


class SessionStatus(msgspec.Struct):
    cwd: str
    paused: bool
    remote: str
    has_caller: bool
    """A front end such as `ollie run` has handed over its environment."""


class GetSessionStatus(Request[SessionStatus]):
    pass


class TurnEnvironment(msgspec.Struct):
    """What an agent needs from its session to run a turn."""

    environment: dict[str, str]
    """With keys: for the backend alone."""
    tool_environment: dict[str, str]
    keys_lost: bool
    """A caller handed over an environment, and the service has been restarted since."""
    yolo: bool
    remote: str
    ephemeral: bool


class GetTurnEnvironment(Request[TurnEnvironment]):
    title: str = ""
    """Set when a turn begins."""
    cwd: str = ""


class CreateSubagent(Request[None]):
    """From a parent: make its sub-agent, whose journal begins with these bytes."""

    agent: AgentInfo
    journal: bytes


class ListPeers(Request[list[AgentInfo]]):
    agent: str


class LinkPeers(Request[None]):
    agent: str
    peer: str
    linked: bool


class TellPeer(Request[None]):
    id: str
    sender: str
    peer: str
    text: str
    call: str
    """The sender's call that writes it. Empty if the owner does."""


class OwnerPrompted(Request[None]):
    """The owner has spoken to this agent, so its peers may talk again."""

    agent: str


class Goal(msgspec.Struct, omit_defaults=True):
    id: str = ""
    text: str = ""
    status: str = ""
    workflow: str = "conductor"
    options: dict[str, str] = {}
    workflow_ended: bool = False


class ReadGoal(Request[Goal]):
    wait: bool = False
    """Until it is not running."""


class SetGoal(Request[None]):
    id: str
    text: str


class SetGoalStatus(Request[None]):
    id: str
    text: str
    by_tool: bool


class StopWork(Request[None]):
    """End the goal, its workflow and every running turn."""

    id: str


class ChooseWorkflow(Request[None]):
    name: str
    options: dict[str, str]


class SessionInfo(msgspec.Struct, kw_only=True):
    """What can be known about a session without waking it."""

    id: str
    name: str
    cwd: str = ""
    remote: str = ""
    paused: bool = False
    yolo: bool = False
    ephemeral: bool = False
    title: str = ""
    """The start of its first prompt."""
    used: float = 0


class NewSession(Request[None]):
    card: SessionInfo


class FindSession(Request[SessionInfo]):
    name_or_id: str


class ListSessions(Request[list[SessionInfo]]):
    pass


class RenameSession(Request[None]):
    id: str
    name: str


class KillSession(Request[None]):
    id: str


class ClaimAgent(Request[None]):
    """Refused if another session has had an agent with this id. Tool hosts know an agent by its id alone."""

    session: str
    agent: str


class SessionInfoChanged(Request[None]):
    card: SessionInfo
