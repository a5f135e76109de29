"""Converts SmolLM2's bf16 safetensors to a Q8_0 GGUF file, one tensor at a time and without torch."""

import json
import math
import os
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_Q8 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32
_LENGTH_BYTES = 8
"""A safetensors file starts with the length of its JSON header. The tensors' data follows the header."""


def convert(folder: str, target: str) -> None:
    """Write the model in `folder` to the file `target`. Matrices are quantized, and vectors stay as floats."""
    config = _read_json(os.path.join(folder, "config.json"))
    tokenizer = _read_json(os.path.join(folder, "tokenizer.json"))
    safetensors = np.memmap(os.path.join(folder, "model.safetensors"), np.uint8, "r")
    data_start = _LENGTH_BYTES + int.from_bytes(safetensors[:_LENGTH_BYTES].tobytes(), "little")
    tensors = json.loads(safetensors[_LENGTH_BYTES:data_start].tobytes())
    tensors.pop("__metadata__", None)

    os.close(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600))  # The writer would not make it private.
    writer = gguf.GGUFWriter(target, "llama")
    _add_model_metadata(writer, config)
    _add_tokenizer_metadata(writer, config, tokenizer)
    _add_tensor_infos(writer, config, tensors)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            start, end = tensor["data_offsets"]
            values = _bf16_to_float32(safetensors[data_start + start : data_start + end]).reshape(tensor["shape"])
            if name.endswith("q_proj.weight"):
                values = _interleave_heads(values, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                values = _interleave_heads(values, config["num_key_value_heads"])
            writer.write_tensor_data(gguf.quantize(values, _Q8) if values.ndim == 2 else values)
    finally:
        writer.close()


def _read_json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _bf16_to_float32(data: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Widen raw bf16 values, each of which is the top half of a float32."""
    bits = np.asarray(data).view("<u2").astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def _interleave_heads(rows: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder rows for RoPE: llama.cpp rotates neighbouring rows, where transformers rotates the halves of a head."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _add_tensor_infos(writer: gguf.GGUFWriter, config: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Declare every tensor's name, shape and size ahead of the data, so that the data can be streamed."""
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        shape = tensor["shape"]
        gguf_name = gguf_names.get_name(name, try_suffixes=(".weight",)) or name
        quantization = _Q8 if len(shape) == 2 else _F32
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[quantization]
        size = math.prod(shape) // block_values * block_bytes
        writer.add_tensor_info(gguf_name, shape, np.dtype(np.float32), size, quantization)


def _add_model_metadata(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer_metadata(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    merges = tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
