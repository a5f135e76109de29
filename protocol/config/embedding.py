"""`embedding.conf`: where skills are, and how they are matched to prompts."""

import os
import re
from typing import Annotated, NamedTuple

import msgspec

from protocol.config import files, ini
from protocol.system import paths

MODEL = "all-MiniLM-L6-v2"
THRESHOLD = 0.3
KEYWORDS = "keywords"
"""The value of `model` that matches by keywords, with no model."""


class _EmbeddingSection(msgspec.Struct, frozen=True):
    """The settings as the file writes them."""

    model: str = MODEL
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = THRESHOLD
    skill_dirs: str = ""


class EmbeddingConfig(NamedTuple):
    """The settings, with the model's name normalised and the paths made absolute."""

    model: str = MODEL
    """MODEL, KEYWORDS or a folder."""
    threshold: float = THRESHOLD
    skill_dirs: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        """The folder in which the model is, or would be once installed. It is empty for KEYWORDS."""
        if self.model == KEYWORDS:
            return ""
        return paths.data("models", MODEL) if self.model == MODEL else self.model


def path() -> str:
    """Return the path of `embedding.conf`."""
    return paths.config("embedding.conf")


def load() -> EmbeddingConfig:
    """Return the settings, which are the defaults if there is no file."""
    return files.load(path(), parse) if os.path.exists(path()) else EmbeddingConfig()


def parse(path: str, text: str) -> EmbeddingConfig:
    """Parse the text of `embedding.conf`."""
    config = EmbeddingConfig()
    for section in ini.parse(path, text):
        if section.name.lower() != "embedding":
            raise files.error_at(path, section.line, f"unknown section [{section.name}]; the only one is [embedding]")
        config = _parse_section(path, section)
    return config


def _parse_section(path: str, section: ini.Section) -> EmbeddingConfig:
    settings = ini.convert(path, section, _EmbeddingSection)
    for key, (value, line) in section.values.items():
        if re.search(r"\s[#;]", value):
            raise files.error_at(path, line, f"{key}: a comment needs a line of its own")
        if "\0" in value:
            raise files.error_at(path, line, f"{key} holds a NUL; remove it")

    model = _normalize_model(settings.model)
    if not model:
        cause = f"model: expected {MODEL}, {KEYWORDS}, or a folder that starts with / or ~"
        raise files.error_at(path, section.values["model"].line, cause)

    skill_dirs = []
    for entry in re.split("[:,]", settings.skill_dirs):
        if folder := entry.strip(" \t\"'"):
            absolute = os.path.join(os.path.dirname(path), _expand_home(folder))
            skill_dirs.append(os.path.normpath(absolute))
    return EmbeddingConfig(model, settings.threshold, tuple(skill_dirs))


def _normalize_model(text: str) -> str:
    """Return MODEL, KEYWORDS or an absolute path, or an empty string if `text` is none of those."""
    folder = _expand_home(text)
    if folder.startswith("/"):
        return folder
    name = re.sub("^(xenova|sentence-transformers)/", "", text.lower())
    return {MODEL.lower(): MODEL, KEYWORDS: KEYWORDS, "none": KEYWORDS}.get(name, "")


def _expand_home(path: str) -> str:
    return re.sub(r"^(~|\$HOME|\$?\{HOME\})(?=/|$)", lambda _: paths.home(), path)
