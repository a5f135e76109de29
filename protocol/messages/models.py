import msgspec

from protocol.messages import Request
from protocol.messages.agent import Totals


class ListBackends(Request[list[tuple[str, str, str, str]]]):
    """Name, API, URL and model. The default comes first."""


class InvalidateModels(Request[None]):
    pass


class Generate(Request[str]):
    prompt: str
    backend: str = ""
    model: str = ""


class Complete(Request[str]):
    prefix: str
    suffix: str = ""
    path: str = ""
    backend: str = ""
    model: str = ""


class RouteTask(Request[tuple[str, str]]):
    """Answers a backend and a model."""

    task: str


class ReadMetrics(Request[dict[str, Totals]]):
    by: str
    """day, model or session. With none, there is one group, and its name is empty."""
    since: float


# A reply from the embedded model goes: Hold, Fetch until it answers None, Open, and then HTTP.


class HoldModel(Request[None]):
    """Never answered. Until it is cancelled, this model's download goes on and its server stays up."""

    model: str
    """A name in the catalogue, or the absolute path of a GGUF file."""
    context: int


class DownloadModel(Request[str | None]):
    """Start or join a download. Answers soon, with its progress in words or with None once it is done."""

    model: str
    environment: dict[str, str]
    """The caller's proxy, certificate and hub variables."""


class ModelEndpoint(msgspec.Struct, frozen=True):
    url: str
    key: str


class LoadModel(Request[ModelEndpoint]):
    """Where a model speaks Chat Completions. One is loaded at a time, so this waits while another is held."""

    model: str
    context: int
