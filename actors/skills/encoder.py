"""Runs the embedding model with ONNX Runtime. The imports are heavy, so no agent imports this module."""

import hashlib
import os

# Official builds report to Microsoft, and keep a device id, unless this is set before they are loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Starting numpy's thread pool costs more than our one small matrix product.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import numpy.typing as npt
import onnxruntime
from tokenizers import Tokenizer

from actors.skills import model
from protocol.errors import OllieError
from protocol.text import truncate_line

Vector = npt.NDArray[np.float32]

_LOG_ONLY_FATAL = 4


class TextEncoder:
    """Turns a text into a unit vector, with the model in a folder."""

    def __init__(self, folder: str) -> None:
        tokenizer_path, weights_path = model.find_files(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = _LOG_ONLY_FATAL
        try:
            self._tokenizer = Tokenizer.from_file(tokenizer_path).compile()
            self._session = onnxruntime.InferenceSession(weights_path, options, ["CPUExecutionProvider"])
            self.dimensions = len(self.encode("a trial"))
        except Exception as error:  # Neither library has a class for its errors.
            remedy = "`ollie install-models` fetches a good copy of the usual one"
            raise OllieError(f"cannot load the model in {folder}: {truncate_line(str(error), 200)}; {remedy}") from None
        self.fingerprint = _hash_files(tokenizer_path, weights_path)
        """Identifies the model by its contents, so that cached vectors are never used with another."""

    def encode(self, text: str) -> Vector:
        """Return the normalized mean of the text's token vectors.

        Texts are not batched, because a quantized model's vectors depend on the other texts in the batch.
        """
        ids = np.array([self._tokenizer.encode(text, padding=None).ids], np.int64)
        available = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {node.name: available[node.name] for node in self._session.get_inputs()}
        token_vectors = self._session.run(None, inputs)[0][0]
        mean = token_vectors.mean(axis=0)
        vector: Vector = (mean / np.linalg.norm(mean)).astype(np.float32)
        return vector


def _hash_files(*paths: str) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
