"""The models that Ollie can fetch, from `data/models/catalogue.json`, and where it keeps them."""

import os

import msgspec

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths


class File(msgspec.Struct, frozen=True):
    name: str
    size: int
    sha256: str


class Entry(msgspec.Struct, frozen=True):
    name: str
    """For a file of the user's own, its absolute path."""
    title: str = ""
    repository: str = ""
    revision: str = "main"
    files: tuple[File, ...] = ()
    """One GGUF, or what one is converted from."""
    folder: bool = False
    """It is no GGUF, and its files are kept as they are."""
    converted_size: int = 0
    context: int = 16384
    temperature: float | None = None
    top_p: float | None = None
    template: str = ""
    """Replaces the model's own chat template."""
    lessons: str = ""
    """For a model too small to follow a real prompt: what it is shown instead."""

    @property
    def path(self) -> str:
        return paths.data("models", self.name + ".gguf" * (not self.folder)) if self.files else self.name

    @property
    def ready(self) -> bool:
        return os.path.isdir(self.path) if self.folder else os.path.isfile(self.path)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def part(self, file: File | None = None) -> str:
        """Where a file lies until the model is whole; with no file, the folder of them."""
        return os.path.join(f"{self.path}.parts", *([os.path.basename(file.name)] if file else []))

    def fetched(self) -> int:
        paths = (self.part(file) for file in self.files)
        return min(sum(os.path.getsize(path) for path in paths if os.path.exists(path)), self.size)


class Catalogue(msgspec.Struct, frozen=True):
    default: str
    fallback: str
    models: tuple[Entry, ...]


def load() -> Catalogue:
    return files.load(resource("catalogue.json"), _parse)


def resource(name: str) -> str:
    return files.find("models", name) or paths.shipped("data", "models", name)


def find(model: str) -> Entry:
    entries = load().models
    if entry := next((entry for entry in entries if entry.name.lower() == model.lower()), None):
        return entry
    path = os.path.expanduser(model) if model.isprintable() else ""
    if not os.path.isabs(path):
        known = did_you_mean(model, [entry.name for entry in entries])
        raise ConfigError(f"unknown embedded model {model[:200]!r}; {known}, or a .gguf file's absolute path")
    if not os.path.isfile(path):
        raise ConfigError(f"the model file {path} does not exist; correct the path")
    return Entry(path, os.path.basename(path))


def amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _parse(path: str, text: str) -> Catalogue:
    return files.parse_json(path, text, Catalogue)
