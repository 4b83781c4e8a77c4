"""The starter model: fetched from its publisher, who offers no GGUF of it, and converted here."""

import json
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from launcher.common.errors import PreheatError, write_error
from launcher.common.files import replacing
from launcher.hub.client import HubClient
from launcher.hub.download import Report, download, require_space
from launcher.hub.listing import top_level_files
from launcher.hub.offer import STARTER_REPOSITORY

# The conversion below is right for these weights, so any others are refused.
_WEIGHTS_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"
_SOURCES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def _tensors(path: Path) -> Iterator[tuple[str, Any, int]]:
    """Yields each bfloat16 tensor of a safetensors file as float32, with the position after it."""
    with path.open("rb") as stream:
        table = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        table.pop("__metadata__", None)
        base = stream.tell()
        for name, entry in table.items():
            start, end = entry["data_offsets"]
            stream.seek(base + start)
            halves = np.frombuffer(stream.read(end - start), "<u2").reshape(entry["shape"])
            yield name, (halves.astype(np.uint32) << 16).view(np.float32), stream.tell()


def _interleave_rotary_halves(weights: Any, heads: int) -> Any:
    """Transformers keeps each head's rotary pairs in two halves; the engine, side by side."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _add_metadata(writer: gguf.GGUFWriter, sources: Path, config: dict[str, Any]) -> None:
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_license("apache-2.0")
    writer.add_source_repo_url(f"https://huggingface.co/{STARTER_REPOSITORY}")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((sources / "tokenizer.json").read_bytes())
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_token_types([control if i in special else normal for i in range(len(tokens))])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    tokenizer_config = json.loads((sources / "tokenizer_config.json").read_bytes())
    writer.add_chat_template(tokenizer_config["chat_template"])


def _convert(sources: Path, target: Path, report: Report) -> None:
    config = json.loads((sources / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    weights = sources / "model.safetensors"
    writer = gguf.GGUFWriter(target, "llama")
    _add_metadata(writer, sources, config)
    for source_name, tensor, position in _tensors(weights):
        name = names.get_name(source_name, try_suffixes=(".weight",)) or source_name
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
            continue
        rotary = re.search(r"attn_([qk])\.", name)
        rows = _interleave_rotary_halves(tensor, heads[rotary[1]]) if rotary else tensor
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(rows, kind), raw_dtype=kind)
        report("converting", position, weights.stat().st_size)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def fetch_starter(client: HubClient, target: Path, report: Report, stop: threading.Event) -> None:
    listed = top_level_files(client, STARTER_REPOSITORY)
    files = [listed[name] for name in _SOURCES if name in listed]
    if len(files) < len(_SOURCES) or files[-1].sha256 != _WEIGHTS_SHA256:
        raise PreheatError(
            "The publisher has changed the starter model. Update Preheat, or get another model."
        )
    sources = target.parent / ".starter"
    try:
        sources.mkdir(parents=True, exist_ok=True)
        fetched = sum(path.stat().st_size for path in sources.iterdir())
        require_space(sources, files[-1].size * 16 // 10 - fetched)  # with the converted copy
    except OSError as error:
        raise write_error(sources, error) from error
    download(client, files, [sources / name for name in _SOURCES], report, stop)
    try:
        with replacing(target) as draft:
            _convert(sources, draft, report)
    except (ValueError, LookupError) as error:
        shutil.rmtree(sources, ignore_errors=True)
        raise PreheatError(
            "The starter's files arrived damaged. Get it again.", "checksum"
        ) from error
    shutil.rmtree(sources, ignore_errors=True)
