"""Rules and skills: what an agent is told besides its prompt. Tool hosts find them, because they see the files."""

import msgspec

from protocol.messages import Request
from protocol.workspace import Workspace


class Rules(msgspec.Struct, frozen=True):
    """The contents of one AGENTS.md."""

    path: str
    text: str = ""
    error: str = ""
    """Why some or all of the file was left out."""


class Skill(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What is needed to match a skill to a prompt. Its instructions are read only when it is used."""

    name: str
    """The name of its folder."""
    path: str
    title: str = ""
    """The name in its front matter."""
    description: str = ""
    manual: bool = False
    """It is used only when a prompt names it."""
    error: str = ""
    """Why it cannot be used."""
    in_project: bool = False


class Instructions(msgspec.Struct, frozen=True):
    """The rules and skills that apply in a workspace. In both lists, later entries override earlier ones."""

    rules: list[Rules] = []
    skills: list[Skill] = []

    def __add__(self, other: "Instructions") -> "Instructions":
        return Instructions(self.rules + other.rules, self.skills + other.skills)

    def effective_skills(self) -> list[Skill]:
        """Return one skill of each name, sorted by name. A broken skill never overrides a working one."""
        broken_first = sorted(self.skills, key=lambda skill: not skill.error)
        by_name = {skill.name.lower(): skill for skill in broken_first}
        return [by_name[name] for name in sorted(by_name)]


class ReadSkill(Request[str]):
    """To a tool host: return a skill's instructions. It is a project's if `workspace` is set, else the owner's."""

    path: str
    workspace: Workspace | None = None
    yolo: bool = False
    environment: dict[str, str] = {}


class ListSkills(Request[list[Skill]]):
    """To an agent: list the skills that it can use."""


class LoadSkill(Request[str]):
    """To an agent: return one of its skills as its model would be shown it."""

    name: str


class ScoreSimilarity(Request[list[float]]):
    """To the embedding actor: return the cosine similarity of each text to the prompt."""

    folder: str
    """Where the embedding model is."""
    prompt: str
    texts: list[str]


class Listing(msgspec.Struct, frozen=True, array_like=True):
    """The start of a list that may be long."""

    first: list[str]
    total: int
    is_total_exact: bool
    """False if the counting stopped there."""


class Survey(msgspec.Struct):
    """A first look at where an agent works. What could not be found out keeps its default."""

    system: str = ""
    entries: Listing | None = None
    """The names in the working directory. A folder's ends in a slash."""
    branch: str = ""
    """It is `HEAD` if that is detached."""
    changes: Listing | None = None
    """Git's letters for each uncommitted change, a space, and its path from the working directory."""


class SurveyWorkspace(Request[Survey]):
    """To a tool host: describe its machine and a working directory."""

    session: str
    workspace: Workspace
    yolo: bool
    environment: dict[str, str]
