"""The vectors of descriptions, each worked out once and kept on disk. Losing the file costs only time."""

import contextlib
import hashlib
import os
import zlib

import numpy as np

from actors.skills.encoder import Encoder, Vector
from protocol.system import paths

_MOST = 10_000
_KEY, _CHECK = 16, 4


class Vectors:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._path = paths.cache("vectors", encoder.name)
        self._known: dict[bytes, Vector] = {}
        size = _KEY + 4 * encoder.width + _CHECK
        with contextlib.suppress(OSError), open(self._path, "r+b") as file:
            if os.fstat(file.fileno()).st_size < _MOST * size:  # Else it is mostly of texts that are gone.
                while (record := file.read(size)) == _sealed(record[:-_CHECK]) and len(record) == size:
                    self._known[record[:_KEY]] = np.frombuffer(record[_KEY:-_CHECK], np.float32)
            file.truncate(len(self._known) * size)

    def compare(self, prompt: str, texts: list[str]) -> list[float]:
        if not texts:
            return []
        cosines: list[float] = (np.stack([*map(self._vector, texts)]) @ self._encoder.encode(prompt)).tolist()
        return cosines

    def _vector(self, text: str) -> Vector:
        key = hashlib.blake2b(text.encode(), digest_size=_KEY).digest()
        if key not in self._known:
            self._known[key] = self._encoder.encode(text)
            with contextlib.suppress(OSError):
                paths.make_private_dir(os.path.dirname(self._path))
                with open(self._path, "ab") as file:
                    file.write(_sealed(key + self._known[key].tobytes()))
        return self._known[key]


def _sealed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECK)
