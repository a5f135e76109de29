"""The embedding model's files: which to download, and where they are in a model's folder."""

import os

from actors.embedded import catalogue
from actors.embedded.catalogue import CatalogueEntry
from protocol.config import files
from protocol.config.embedding import MODEL
from protocol.errors import OllieError

_WEIGHTS_NAMES = ("model_quantized.onnx", "model.onnx", "onnx/model_quantized.onnx", "onnx/model.onnx")


def catalogue_entry() -> CatalogueEntry:
    """Return the entry for downloading the default embedding model."""
    path = catalogue.resource_path(f"{MODEL}.json")
    text = files.decode_config(files.read_bytes(path))
    return files.parse_json(path, text, CatalogueEntry)


def find_files(folder: str) -> tuple[str, str]:
    """Return the paths of the tokenizer and the weights in a model's folder."""
    tokenizer_path = os.path.join(folder, "tokenizer.json")
    for name in _WEIGHTS_NAMES:
        weights_path = os.path.join(folder, name)
        if os.path.isfile(weights_path) and os.path.isfile(tokenizer_path):
            return tokenizer_path, weights_path
    remedy = "correct `model` in embedding.conf, or run `ollie install-models`"
    raise OllieError(f"{folder} lacks tokenizer.json or model.onnx; {remedy}")
