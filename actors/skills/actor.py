"""The embedding actor. The model takes some 100 MB, so all agents share this one copy, while they use it."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Never

from actors.skills import model
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.instructions import ScoreSimilarity

if TYPE_CHECKING:
    from actors.skills.vectors import Vectors


class Embedder:
    def __init__(self) -> None:
        # Work that has begun goes on when its asker gives up, so the next prompt finds it done.
        self._thread = ThreadPoolExecutor(1)
        self._loaded: tuple[object, Vectors] | None = None

    @handles
    async def compare(self, request: ScoreSimilarity) -> list[float]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._compare, request)

    def _compare(self, request: ScoreSimilarity) -> list[float]:
        stamp = [(path, os.stat(path).st_ctime_ns) for path in model.files(request.folder)]
        if not self._loaded or self._loaded[0] != stamp:
            try:
                from actors.skills.encoder import Encoder
                from actors.skills.vectors import Vectors
            except ImportError as error:
                raise OllieError(f"{error}; install Ollie again") from None
            self._loaded = stamp, Vectors(Encoder(request.folder))
        return self._loaded[1].compare(request.prompt, request.texts)


async def main(bus: Bus) -> Never:
    await bus.serve(Embedder(), busy=lambda: False)
