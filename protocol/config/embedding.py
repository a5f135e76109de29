"""`embedding.conf`: where skills are, and how they are matched."""

import os
import re
from typing import Annotated, NamedTuple

import msgspec

from protocol.config import files, ini
from protocol.system import paths

MODEL = "all-MiniLM-L6-v2"
THRESHOLD = 0.3
KEYWORDS = "keywords"


class _Section(msgspec.Struct, frozen=True):
    model: str = MODEL
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = THRESHOLD
    skill_dirs: str = ""


class EmbeddingConfig(NamedTuple):
    model: str = MODEL
    """MODEL, KEYWORDS or a folder."""
    threshold: float = THRESHOLD
    skill_dirs: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        """Where the model is, or would be. Empty if none is wanted."""
        return {MODEL: paths.data("models", MODEL), KEYWORDS: ""}.get(self.model, self.model)


def path() -> str:
    return paths.config("embedding.conf")


def load() -> EmbeddingConfig:
    return files.load(path(), parse) if os.path.exists(path()) else EmbeddingConfig()


def parse(path: str, text: str) -> EmbeddingConfig:
    settings = EmbeddingConfig()
    for section in ini.parse(path, text):
        if section.name.lower() != "embedding":
            cause = f"unknown section [{section.name}]; the only one is [embedding]"
            raise files.error_at(path, section.line, cause)
        given = ini.convert(path, section, _Section)
        for key, (value, line) in section.values.items():
            if re.search(r"\s[#;]", value):
                raise files.error_at(path, line, f"{key}: a comment needs a line of its own")
            if "\0" in value:
                raise files.error_at(path, line, f"{key} holds a NUL; remove it")
        model = _model(given.model)
        if not model:
            cause = f"model: expected {MODEL}, {KEYWORDS}, or a folder that starts with / or ~"
            raise files.error_at(path, section.values["model"].line, cause)
        names = [name for each in re.split("[:,]", given.skill_dirs) if (name := each.strip(" \t\"'"))]
        folders = tuple(os.path.normpath(os.path.join(os.path.dirname(path), _expand(n))) for n in names)
        settings = EmbeddingConfig(model, given.threshold, folders)
    return settings


def _model(text: str) -> str:
    if _expand(text).startswith("/"):
        return _expand(text)
    name = re.sub("^(xenova|sentence-transformers)/", "", text.lower())
    return {MODEL.lower(): MODEL, KEYWORDS: KEYWORDS, "none": KEYWORDS}.get(name, "")


def _expand(path: str) -> str:
    return re.sub(r"^(~|\$HOME|\$?\{HOME\})(?=/|$)", lambda _: paths.home(), path)
