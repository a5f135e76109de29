"""Requests to the models actor, and to the embedded actor, which runs llama.cpp."""

import msgspec

from protocol.messages import Request
from protocol.messages.agent import Totals


class ListBackends(Request[list[tuple[str, str, str, str]]]):
    """List each backend's name, API, URL and model, with the default first."""


class InvalidateModels(Request[None]):
    """Drop the cached lists of models."""


class Generate(Request[str]):
    """Put one prompt to a model, with no agent and no tools."""

    prompt: str
    backend: str = ""
    model: str = ""


class Complete(Request[str]):
    """Ask a model for the code that belongs between a prefix and a suffix."""

    prefix: str
    suffix: str = ""
    path: str = ""
    backend: str = ""
    model: str = ""


class RouteTask(Request[tuple[str, str]]):
    """Return the backend and the model that suit a task."""

    task: str


class ReadMetrics(Request[dict[str, Totals]]):
    """Return the usage since a Unix time, in groups."""

    by: str
    """`day`, `model` or `session`. If it is empty there is one group, whose name is empty too."""
    since: float


# To use an embedded model, a client sends HoldModel, DownloadModel until that answers None, and LoadModel.


class HoldModel(Request[None]):
    """Keep a model's download going and its server up until this request is cancelled. It is never answered."""

    model: str
    """A name in the catalogue, or the absolute path of a GGUF file."""
    context: int


class DownloadModel(Request[str | None]):
    """Start or join a download. The answer comes soon: a line about its progress, or None once it is done."""

    model: str
    environment: dict[str, str]
    """The caller's variables for proxies, certificates and the model hub."""


class ModelEndpoint(msgspec.Struct, frozen=True):
    """Where a loaded model serves the Chat Completions API."""

    url: str
    key: str


class LoadModel(Request[ModelEndpoint]):
    """Load a model. Only one is loaded at a time, so this waits while another is held."""

    model: str
    context: int
