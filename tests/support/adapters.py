"""LoRA adapters with noise for weights, for any model's file."""

import re

import gguf
import numpy as np

from launcher.models.header import read_header


def write_adapter(path, base, *, seed=0, rank=4, spread=0.2, alpha=None, changes="attn_v|ffn_up"):
    """Returns the path. `changes` is a pattern for the names of the base's tensors."""
    with base.open("rb") as stream:
        header = read_header(stream, base.stat().st_size)
    writer = gguf.GGUFWriter(path, header.text("general.architecture"))
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha or rank)
    random = np.random.default_rng(seed)
    for tensor in header.tensors:
        if re.search(changes, tensor.name):
            inputs, outputs = tensor.shape
            for part, shape in (("lora_a", (rank, inputs)), ("lora_b", (outputs, rank))):
                values = spread * random.standard_normal(shape, np.float32)
                writer.add_tensor(f"{tensor.name}.{part}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
