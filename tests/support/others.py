"""GGUF files that are no chat models, and a store laid out as Ollama's."""

import hashlib
import json
from pathlib import Path

import gguf
import numpy as np

# Architecture, keys and the name of its one tensor.
KINDS = {
    "eagle3": ("drafter", "eagle3", {}, "fc.weight"),
    "dflash": ("drafter", "dflash", {}, "fc.weight"),
    "assistant": ("drafter", "gemma4-assistant", {}, "blk.0.attn_norm.weight"),
    "reader": ("drafter", "newcomer", {"newcomer.target_layers": [1, 2]}, "fc.weight"),
    "head": (
        "drafter",
        "qwen35",
        {"qwen35.block_count": 33, "qwen35.nextn_predict_layers": 1},
        "blk.32.nextn.eh_proj.weight",
    ),
    "imatrix": ("calibration", "", {"general.type": "imatrix"}, "blk.0.attn_q.weight.in_sum2"),
    "flux": ("image", "flux", {}, "double_blocks.0.img_attn.qkv.weight"),
    "nameless": ("image", "", {}, "model.diffusion_model.out.0.weight"),
    "encoder": ("image", "t5encoder", {"t5encoder.block_count": 1}, "enc.blk.0.attn_q.weight"),
    "voice": ("speech", "qwen3tts", {"qwen3tts.block_count": 1}, "blk.0.attn_q.weight"),
    "ears": ("speech", "whisper", {}, "encoder.conv1.weight"),
    "unheard-of": ("other", "upscaler", {}, "conv.weight"),
}


def write_other(path, sort):
    _, architecture, keys, tensor = KINDS[sort]
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, str: writer.add_string, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](key, value)
    writer.add_tensor(tensor, np.zeros(32, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class OllamaStore:
    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs").mkdir(parents=True)

    def blob(self, content):
        if isinstance(content, Path):
            content = content.read_bytes()
        elif not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        digest = hashlib.sha256(content).hexdigest()
        if not (path := self.folder / "blobs" / f"sha256-{digest}").exists():
            path.write_bytes(content)
        return f"sha256:{digest}"

    def manifest(self, config=None, **layers):
        return {
            "config": config and {"digest": self.blob(config)},
            "layers": [
                {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": self.blob(content)}
                for kind, content in layers.items()
            ],
        }

    def put(self, tag, manifest=None, *, under="manifests/registry.ollama.ai/library", **layers):
        path = self.folder.joinpath(under, *tag.split(":"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(manifest or self.manifest(**layers)))
