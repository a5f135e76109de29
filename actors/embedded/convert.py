"""Turns SmolLM2's bf16 safetensors into a Q8_0 GGUF, a tensor at a time and without torch."""

import json
import math
import os
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(folder: str, target: str) -> None:
    config, tokenizer = (_json(os.path.join(folder, name)) for name in ("config.json", "tokenizer.json"))
    weights = np.memmap(os.path.join(folder, "model.safetensors"), np.uint8, "r")
    start = 8 + int.from_bytes(weights[:8].tobytes(), "little")
    tensors = json.loads(weights[8:start].tobytes())
    tensors.pop("__metadata__", None)

    os.close(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600))
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, config, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        shape, known = tensor["shape"], names.get_name(name, try_suffixes=(".weight",))
        kind = _Q8 if len(shape) == 2 else gguf.GGMLQuantizationType.F32
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(shape) // block * block_bytes
        writer.add_tensor_info(known or name, shape, np.dtype(np.float32), size, kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            first, last = tensor["data_offsets"]
            values = _widened(weights[start + first : start + last]).reshape(tensor["shape"])
            if name.endswith("q_proj.weight"):
                values = _interleaved(values, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                values = _interleaved(values, config["num_key_value_heads"])
            writer.write_tensor_data(gguf.quantize(values, _Q8) if values.ndim == 2 else values)
    finally:
        writer.close()


def _json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _widened(bf16: NDArray[np.uint8]) -> NDArray[np.float32]:
    """A bf16 is the top half of a float32."""
    wide = np.asarray(bf16).view("<u2").astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _interleaved(rows: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows, where transformers rotates the halves of a head."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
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


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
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
