"""Turns text into a vector of length one. Only the embedding actor imports this."""

import hashlib
import os

# Official builds report to Microsoft, and keep a device id, unless this is set before they are loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# numpy's pool of threads costs more than our one small product.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import numpy.typing as npt
import onnxruntime
from tokenizers import Tokenizer

from actors.skills import model
from protocol.errors import OllieError
from protocol.text import truncate_line

Vector = npt.NDArray[np.float32]


class Encoder:
    def __init__(self, folder: str) -> None:
        vocabulary, weights = model.files(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena, options.log_severity_level = False, 4
        try:
            self._tokenizer = Tokenizer.from_file(vocabulary).compile()
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self.width = len(self.encode("a trial"))
        except Exception as error:  # Neither library has a class for its errors.
            cure = "`ollie install-models` fetches a good copy of the usual one"
            raise OllieError(f"cannot load the model in {folder}: {truncate_line(str(error), 200)}; {cure}") from None
        digest = hashlib.sha256()
        for path in (vocabulary, weights):
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.name = digest.hexdigest()[:16]

    def encode(self, text: str) -> Vector:
        """One at a time: in a batch, a quantized model's vectors depend on their neighbours."""
        ids = np.array([self._tokenizer.encode(text, padding=None).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        wanted = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        mean = self._session.run(None, wanted)[0][0].mean(axis=0)
        vector: Vector = (mean / np.linalg.norm(mean)).astype(np.float32)
        return vector
