"""The embedding model's files."""

import os

from actors.embedded import catalogue
from actors.embedded.catalogue import Entry
from protocol.config import files as source
from protocol.config.embedding import MODEL
from protocol.errors import OllieError

_WEIGHTS = ("model_quantized.onnx", "model.onnx", "onnx/model_quantized.onnx", "onnx/model.onnx")


def entry() -> Entry:
    path = catalogue.resource(f"{MODEL}.json")
    return source.parse_json(path, source.decode_config(source.read_bytes(path)), Entry)


def files(folder: str) -> tuple[str, str]:
    """The tokenizer and the weights."""
    vocabulary = os.path.join(folder, "tokenizer.json")
    weights = next(filter(os.path.isfile, (os.path.join(folder, name) for name in _WEIGHTS)), None)
    if not weights or not os.path.isfile(vocabulary):
        cure = "correct `model` in embedding.conf, or run `ollie install-models`"
        raise OllieError(f"{folder} lacks tokenizer.json or model.onnx; {cure}")
    return vocabulary, weights
