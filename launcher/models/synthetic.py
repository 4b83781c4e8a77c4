"""Writes real GGUF files with noise for weights.

They load and run like any other model, so they serve to calibrate a machine and to test an engine
before the user has downloaded anything.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from launcher.models.facts import CHATML

Type = gguf.GGMLQuantizationType
Shapes = Mapping[str, tuple[int, ...]]  # in the engine's order: the row length comes first

_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
# Where the 16-bit scales sit in a block. The rest may hold any bits.
_SCALES = {Type.Q8_0: (0,), Type.Q4_0: (0,), Type.Q4_K: (0, 2), Type.Q6_K: (208,)}
_SCALE = {Type.Q8_0: 5e-4, Type.Q4_0: 8e-3, Type.Q4_K: 1e-4, Type.Q6_K: 3e-5}


@dataclass(frozen=True)
class Shape:
    """Describes a Llama-like model. `keys`, `tensors` and `without` make other architectures."""

    architecture: str = "llama"
    layers: int = 2
    width: int = 64
    heads: int = 2
    kv_heads: int = 1
    head_size: int = 32
    feed_forward: int = 128
    vocabulary: int = 512
    context: int = 4096
    quantization: str = "Q8_0"
    template: str | None = CHATML
    keys: Mapping[str, Any] = field(default_factory=dict)  # after the architecture's prefix
    tensors: Shapes = field(default_factory=dict)  # `{}` in a name stands for every layer
    without: tuple[str, ...] = ()  # patterns of tensors to leave out

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        width, inner = self.width, self.feed_forward
        query, key = self.heads * self.head_size, self.kv_heads * self.head_size
        usual = {
            "token_embd.weight": (width, self.vocabulary),
            "output_norm.weight": (width,),
            "blk.{}.attn_norm.weight": (width,),
            "blk.{}.attn_q.weight": (width, query),
            "blk.{}.attn_k.weight": (width, key),
            "blk.{}.attn_v.weight": (width, key),
            "blk.{}.attn_output.weight": (query, width),
            "blk.{}.ffn_norm.weight": (width,),
            "blk.{}.ffn_gate.weight": (width, inner),
            "blk.{}.ffn_up.weight": (width, inner),
            "blk.{}.ffn_down.weight": (inner, width),
        }
        shapes = {
            name.format(layer): shape
            for layer in range(self.layers)
            for name, shape in {**usual, **self.tensors}.items()
        }
        return {
            n: s for n, s in shapes.items() if not any(re.search(out, n) for out in self.without)
        }


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    letters = "etaoinshrdlucmfwypvbgkqjxz"
    words = ("".join(w) for n in itertools.count(2) for w in itertools.product(letters, repeat=n))
    merged = list(itertools.islice(words, size - len(alphabet) - len(_SPECIAL)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([*_SPECIAL, *alphabet, *merged])
    writer.add_token_types([3] * len(_SPECIAL) + [1] * (size - len(_SPECIAL)))
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in merged])
    writer.add_token_type_count(2)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)


def _add_keys(writer: gguf.GGUFWriter, shape: Shape) -> None:
    keys = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.feed_forward,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape.head_size,
        **shape.keys,
    }
    add: dict[type, Any] = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in keys.items():
        add[type(value)](f"{shape.architecture}.{key}", value)


def _type_of(name: str, dimensions: tuple[int, ...], wanted: Type) -> Type:
    never_quantized = ("bias", "conv.conv", "_inp", "position", "types")
    plain = len(dimensions) == 1 or any(part in name for part in never_quantized)
    return Type.F32 if plain or dimensions[0] % gguf.GGML_QUANT_SIZES[wanted][0] else wanted


def _noise(random: np.random.Generator, name: str, count: int, kind: Type) -> Any:
    if kind in (Type.F32, Type.F16):
        centre = 1.0 if name.endswith("norm.weight") else 0.0
        values = centre + 0.05 * random.standard_normal(count, np.float32)
        return values.astype(np.float32 if kind == Type.F32 else np.float16)
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    size = count // block * block_bytes
    data = random.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]
    scale = np.array([_SCALE[kind]], "<f2").view(np.uint8)
    for at in _SCALES[kind]:
        data.reshape(-1, block_bytes)[:, at : at + 2] = scale
    return data


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...], Type, int]]:
    for name, dimensions in shape.tensor_shapes().items():
        kind = _type_of(name, dimensions, getattr(Type, shape.quantization))
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        yield name, dimensions, kind, math.prod(dimensions) // block * block_bytes


def write_model(
    path: Path,
    shape: Shape,
    *,
    seed: int = 0,
    tensors_per_shard: int = 0,
    header_only: bool = False,
) -> Path:
    """Returns the (first) file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, shape.architecture, split_max_tensors=tensors_per_shard)
    _add_keys(writer, shape)
    _add_vocabulary(writer, shape.vocabulary)
    if shape.template:
        writer.add_chat_template(shape.template)
    for name, dimensions, kind, size in _tensors(shape):
        writer.add_tensor_info(name, dimensions[::-1], np.dtype(np.float32), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(seed)
    if not header_only:
        for name, dimensions, kind, _ in _tensors(shape):
            writer.write_tensor_data(_noise(random, name, math.prod(dimensions), kind))
    first = writer.format_shard_names(path)[0] if tensors_per_shard else path
    writer.close()
    return first
