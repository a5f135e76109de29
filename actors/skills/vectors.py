"""A cache on disk of the vectors of skills' and tools' descriptions. Losing it costs only time.

Each model has one append-only file. An item in it is the hash of a text, the text's vector, and a CRC of both.
"""

import contextlib
import hashlib
import os
import zlib

import numpy as np

from actors.skills.encoder import TextEncoder, Vector
from protocol.system import paths

_MAX_VECTORS = 10_000
"""A file with this many is mostly of texts that no longer exist, so it is started afresh."""
_KEY_BYTES = 16
_FLOAT_BYTES = 4
_CRC_BYTES = 4


class VectorCache:
    """Scores texts against a prompt, and encodes each text only once."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder
        self._path = paths.cache("vectors", encoder.fingerprint)
        self._vectors: dict[bytes, Vector] = {}
        with contextlib.suppress(OSError):
            self._load()

    def score(self, prompt: str, texts: list[str]) -> list[float]:
        """Return each text's cosine similarity to the prompt."""
        if not texts:
            return []
        matrix = np.stack([self._get_vector(text) for text in texts])
        cosines: list[float] = (matrix @ self._encoder.encode(prompt)).tolist()
        return cosines

    def _load(self) -> None:
        """Read the file up to its first damaged item, and cut it off there."""
        item_size = _KEY_BYTES + _FLOAT_BYTES * self._encoder.dimensions + _CRC_BYTES
        with open(self._path, "r+b") as file:
            if os.fstat(file.fileno()).st_size < _MAX_VECTORS * item_size:
                while item := file.read(item_size):
                    body = item[:-_CRC_BYTES]
                    if len(item) != item_size or item != _append_crc(body):
                        break
                    self._vectors[body[:_KEY_BYTES]] = np.frombuffer(body[_KEY_BYTES:], np.float32)
            file.truncate(len(self._vectors) * item_size)

    def _get_vector(self, text: str) -> Vector:
        key = hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest()
        if key not in self._vectors:
            self._vectors[key] = self._encoder.encode(text)
            with contextlib.suppress(OSError):
                paths.make_private_dir(os.path.dirname(self._path))
                with open(self._path, "ab") as file:
                    file.write(_append_crc(key + self._vectors[key].tobytes()))
        return self._vectors[key]


def _append_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC_BYTES)
