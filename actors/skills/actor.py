"""The embedding actor. The model takes some 100 MB, so all agents share this one copy, which exits when idle."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Never

from actors.skills import model
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.instructions import ScoreSimilarity

if TYPE_CHECKING:
    from actors.skills.vectors import VectorCache


class EmbeddingActor:
    """Scores the similarity of texts, with the model that the request names."""

    def __init__(self) -> None:
        # Work in the thread goes on when its asker gives up, so the next prompt finds the model and the vectors ready.
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._vectors: VectorCache | None = None
        self._model_version: list[tuple[str, int]] = []
        """The path and the ctime of each file of the loaded model."""

    @handles
    async def score_similarity(self, request: ScoreSimilarity) -> list[float]:
        """Return each text's cosine similarity to the prompt."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, self._score, request)

    def _score(self, request: ScoreSimilarity) -> list[float]:
        version = [(path, os.stat(path).st_ctime_ns) for path in model.find_files(request.folder)]
        if self._vectors is None or version != self._model_version:
            self._vectors = _load_model(request.folder)
            self._model_version = version
        return self._vectors.score(request.prompt, request.texts)


def _load_model(folder: str) -> "VectorCache":
    # The imports are here so that they block only the thread, and a broken library fails only the request.
    try:
        from actors.skills.encoder import TextEncoder
        from actors.skills.vectors import VectorCache
    except ImportError as error:
        raise OllieError(f"{error}; install Ollie again") from None
    return VectorCache(TextEncoder(folder))


async def main(bus: Bus) -> Never:
    """Run the embedding actor."""
    await bus.serve(EmbeddingActor(), busy=lambda: False)
