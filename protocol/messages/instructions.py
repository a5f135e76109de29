"""Rules and skills: what an agent is told besides its prompt. Tool hosts find them, since they see the files."""

import msgspec

from protocol.messages import Request
from protocol.workspace import Workspace


class Rules(msgspec.Struct, frozen=True):
    """One AGENTS.md."""

    path: str
    text: str = ""
    error: str = ""


class Skill(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a skill is matched by. Its instructions are read only when they are wanted."""

    name: str
    """Its folder's."""
    path: str
    title: str = ""
    """The name in its front matter."""
    description: str = ""
    manual: bool = False
    """Only a prompt that names it gets it."""
    error: str = ""
    in_project: bool = False


class Instructions(msgspec.Struct, frozen=True):
    """In both lists, the later prevail."""

    rules: list[Rules] = []
    skills: list[Skill] = []

    def __add__(self, other: "Instructions") -> "Instructions":
        return Instructions(self.rules + other.rules, self.skills + other.skills)

    def effective_skills(self) -> list[Skill]:
        """One of each name, sorted. A broken one does not displace a sound one."""
        ranked = sorted(self.skills, key=lambda skill: not skill.error)
        return [skill for _, skill in sorted({skill.name.lower(): skill for skill in ranked}.items())]


class ReadSkill(Request[str]):
    """The instructions of a skill in that site's project, or without a site, of one of the owner's."""

    path: str
    workspace: Workspace | None = None
    yolo: bool = False
    environment: dict[str, str] = {}


class ListSkills(Request[list[Skill]]):
    """To an agent: those that it can use."""


class LoadSkill(Request[str]):
    """To an agent: one of them, as its model would be shown it."""

    name: str


class ScoreSimilarity(Request[list[float]]):
    """To the embedding actor: how near each text is to the prompt in meaning, as a cosine."""

    folder: str
    """The model's."""
    prompt: str
    texts: list[str]
