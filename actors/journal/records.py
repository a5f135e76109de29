"""The lines of a journal. Each is one step that is either wholly there or not there at all."""

import msgspec

from actors.backends.types import Message, ProviderState, Usage
from actors.journal.settings import Settings
from protocol.blocks import Block
from protocol.images import ImageData
from protocol.messages.agent import Outcome, Status, Totals
from protocol.messages.undo import Checkpoint


class Record(msgspec.Struct, tag_field="type", omit_defaults=True, kw_only=True):
    blocks: list[Block] = []
    """What this step adds to the transcript."""


class Journal(Record, tag="journal"):
    format: int


class Configured(Record, tag="configured"):
    settings: Settings


class Planned(Record, tag="planned"):
    text: str


class Queued(Record, tag="queued"):
    prompt: str
    text: str
    yolo: bool = False
    steer: bool = False
    unattended: bool = False
    sender: str = ""
    preface: str = ""
    images: list[ImageData] = msgspec.field(default=[], name="pictures")


class Withdrawn(Record, tag="withdrawn"):
    prompt: str
    request: str


class Began(Record, tag="began"):
    prompt: str
    yolo: bool = False
    unattended: bool = False
    images: list[ImageData] = msgspec.field(default=[], name="pictures")


class Guided(Record, tag="guided"):
    """Its block, if it has one, goes in front of the turn's prompt: rules, skills and hints."""

    window: int | None = None
    overhead: int = 0
    """About how many tokens the system prompt and the tools take."""


class Chose(Record, tag="chose"):
    """With no backends.conf, the turn found this backend. It keeps it, even if a restart loses the key."""

    backend: str


class Steered(Record, tag="steered"):
    prompt: str


class Replied(Record, tag="replied"):
    """A whole message from the model. Its blocks are its reasoning, its text and its calls."""

    backend: str = ""
    model: str = ""
    usage: Usage = Usage()
    provider_state: ProviderState | None = msgspec.field(default=None, name="memo")
    ids: list[str] = []
    """Each call's id, as the model sees it."""
    epoch: str | None = ""
    """The tool host that the calls go to. With None a pause holds them, and they have gone nowhere until `Sent`."""
    overtaken: bool = False
    """The context was compacted while the model wrote, so `usage` does not measure it."""


class Sent(Record, tag="sent"):
    epoch: str


class Returned(Record, tag="returned"):
    """A call's result."""

    rejected: bool = False
    procs: dict[str, str] = {}
    """The id and the command of a background process that it began."""
    images: list[ImageData] = msgspec.field(default=[], name="pictures")


class Dismissed(Record, tag="dismissed"):
    proc: str


class Asked(Record, tag="asked"):
    """Its block puts a call to the owner, to run outside the sandbox."""

    cwd: str


class Answered(Record, tag="answered"):
    approved: bool
    request: str = ""


class Spawned(Record, tag="spawned"):
    child: str
    call: str
    name: str
    settings: Settings
    inherit: bool
    task: Queued


class Collected(Record, tag="collected"):
    child: str
    outcome: Outcome
    totals: Totals
    existed: bool


class Inherited(Record, tag="inherited"):
    """A sub-agent's or a fork's copy of another agent's context."""

    messages: list[Message]


class Noted(Record, tag="noted"):
    """Blocks for people alone."""


class Nudged(Record, tag="nudged"):
    """A word to the model from Ollie itself."""


class Stopping(Record, tag="stopping"):
    request: str


class Resumed(Record, tag="resumed"):
    """The agent died during this turn, and took it up again."""


class Ended(Record, tag="ended"):
    prompt: str
    status: Status
    misconfigured: bool = False
    checkpoint: Checkpoint | None = None


class Rewound(Record, tag="rewound"):
    """A turn was undone or redone. The model's context became its first `keep` messages, and then these."""

    step: str
    request: str
    keep: int
    messages: list[Message] = []


class Shortened(Record, tag="shortened"):
    """Tool output was cut to `chars` in the model's context, except in the last `keep` messages."""

    keep: int
    chars: int


class Compacted(Record, tag="compacted"):
    """The model's context became `text`, if there is any, and the last `keep` messages."""

    keep: int = 0
    text: str = ""


class Spent(Record, tag="spent"):
    """A request that added no message, such as one for a summary."""

    backend: str
    model: str
    usage: Usage


class Damaged(Record, tag="damaged"):
    """The owner has been told of the unreadable lines at these offsets."""

    offsets: list[int]


class Rest(Record, tag="rest"):
    """As the last line: no work is waiting. The catalog reads this without opening the agent."""


AnyRecord = (
    Journal
    | Configured
    | Planned
    | Queued
    | Withdrawn
    | Began
    | Guided
    | Chose
    | Steered
    | Replied
    | Sent
    | Returned
    | Dismissed
    | Asked
    | Answered
    | Spawned
    | Collected
    | Inherited
    | Noted
    | Nudged
    | Stopping
    | Resumed
    | Ended
    | Rewound
    | Shortened
    | Compacted
    | Spent
    | Damaged
    | Rest
)
