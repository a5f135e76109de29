"""The catalogue of models that Ollie can download, `data/models/catalogue.json`, and their places on disk."""

import os

import msgspec

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean
from protocol.system import paths


class ModelFile(msgspec.Struct, frozen=True):
    """One file to download from a model's repository."""

    name: str
    size: int
    sha256: str


class CatalogueEntry(msgspec.Struct, frozen=True):
    """One model: where it comes from, and how to run it. The fields are the keys of the catalogue's JSON."""

    name: str
    """For a GGUF file of the user's own, this is its absolute path."""
    title: str = ""
    repository: str = ""
    revision: str = "main"
    files: tuple[ModelFile, ...] = ()
    """One GGUF file, or the files that one is converted from."""
    folder: bool = False
    """Whether the model is not a GGUF file, but a folder of its files as they were downloaded."""
    converted_size: int = 0
    """The size of the GGUF file that conversion makes, or 0 if the model needs none."""
    context: int = 16384
    temperature: float | None = None
    top_p: float | None = None
    template: str = ""
    """A file whose chat template replaces the model's own."""
    few_shot_file: str = msgspec.field(default="", name="lessons")
    """A file with a few-shot prompt, for a model that is too small to follow the real prompt."""

    @property
    def path(self) -> str:
        """Where the installed model is."""
        if not self.files:
            return self.name
        return paths.data("models", self.name if self.folder else f"{self.name}.gguf")

    @property
    def is_installed(self) -> bool:
        """Whether the model is installed."""
        return os.path.isdir(self.path) if self.folder else os.path.isfile(self.path)

    @property
    def size(self) -> int:
        """The bytes of the whole download."""
        return sum(file.size for file in self.files)

    @property
    def staging_dir(self) -> str:
        """The folder that holds the files until the model is complete."""
        return f"{self.path}.parts"

    def staging_path(self, file: ModelFile) -> str:
        """Return where a file is downloaded to."""
        return os.path.join(self.staging_dir, os.path.basename(file.name))

    def downloaded_bytes(self) -> int:
        """Return how many bytes an unfinished download has so far."""
        staged = [self.staging_path(file) for file in self.files]
        return min(sum(os.path.getsize(path) for path in staged if os.path.exists(path)), self.size)


class ModelCatalogue(msgspec.Struct, frozen=True):
    """The contents of `catalogue.json`."""

    default: str
    fallback: str
    """The small model that stands in when the default cannot be had."""
    models: tuple[CatalogueEntry, ...]


def load() -> ModelCatalogue:
    """Return the user's catalogue, or else the shipped one."""
    return files.load(resource_path("catalogue.json"), _parse)


def resource_path(name: str) -> str:
    """Return the path of a file in `models/`: the user's if there is one, or else the shipped one."""
    return files.find("models", name) or paths.shipped("data", "models", name)


def find(model: str) -> CatalogueEntry:
    """Return the entry for a name in the catalogue, or make one for the absolute path of a GGUF file."""
    entries = load().models
    for entry in entries:
        if entry.name.lower() == model.lower():
            return entry

    path = os.path.expanduser(model) if model.isprintable() else ""
    if not os.path.isabs(path):
        suggestion = did_you_mean(model, [entry.name for entry in entries])
        raise ConfigError(f"unknown embedded model {model[:200]!r}; {suggestion}, or a .gguf file's absolute path")
    if not os.path.isfile(path):
        raise ConfigError(f"the model file {path} does not exist; correct the path")
    return CatalogueEntry(name=path, title=os.path.basename(path))


def format_size(size: int) -> str:
    """Format a number of bytes, as in `726 MB` or `2.5 GB`."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _parse(path: str, text: str) -> ModelCatalogue:
    return files.parse_json(path, text, ModelCatalogue)
