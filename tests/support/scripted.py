"""Real GGUF models that say a given text, whatever they are asked.

Each piece of the text is a token with an embedding of its own, and the output layer leads from one
to the next. One attention head looks for `CUE` in the prompt, which starts the second text.
"""

import gguf
import numpy as np

from launcher.models.facts import CHATML

CUE = "SUNNY"
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_LETTERS = {byte: chr(byte) for byte in _PRINTABLE}
_LETTERS |= {
    byte: chr(256 + n) for n, byte in enumerate(b for b in range(256) if b not in _LETTERS)
}
_CONTROL = ["<s>", "</s>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
_END, _HEAD = 1, 32


def _pieces(text, taken):
    """No two alike, and not cut at characters or markers."""
    data, pieces, piece = text.encode(), [], b""
    for byte in data:
        piece += bytes([byte])
        if len(piece) >= 5 and piece not in taken:
            taken.add(piece)
            pieces.append(piece)
            piece = b""
    while piece and (len(piece) < 2 or piece in taken):
        piece = pieces.pop() + piece
    taken.add(piece)
    return [*pieces, piece] if piece else pieces


def write_scripted(
    path, text, then="", *, template=CHATML, keys=None, fills_in=False, loops=False, context=32_768
):
    taken = {CUE.encode(), b"ab", *(token.encode() for token in _CONTROL)}
    scripts = [_pieces(text, taken), _pieces(then, taken)]
    control = _CONTROL[: 5 if fills_in else 2]
    base = [*control, CUE, *_LETTERS.values(), "ab"]
    written = ["".join(_LETTERS[byte] for byte in piece) for one in scripts for piece in one]
    size, width = len(base) + len(written), -(-(len(written) + 3) // _HEAD) * _HEAD
    embeddings, output = np.zeros((2, size, width), np.float32)
    embeddings[: len(base), 0] = 1
    embeddings[len(control), :2] = (0, 1)
    token = len(base)
    for script, first in zip(scripts, ((0, 100), (2, 1000)), strict=True):
        start, weight = first
        for _ in script:
            output[token, start] = weight
            start, weight = 3 + token - len(base), 1e6
            embeddings[token, start] = 1
            token += 1
        output[len(base) if loops else _END, start] = weight if script else 0
    values, mixed = np.zeros((_HEAD, width), np.float32), np.zeros((width, _HEAD), np.float32)
    values[0, 1], mixed[2, 0] = 1, 1000 / width**0.5

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {
        "block_count": 1,
        "context_length": context,
        "embedding_length": width,
        "feed_forward_length": _HEAD,
        "attention.head_count": 1,
        "attention.key_length": _HEAD,
        "attention.value_length": _HEAD,
        "rope.dimension_count": _HEAD,
    }.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(base + written)
    writer.add_token_types([3] * len(control) + [4] + [1] * (size - len(control) - 1))
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(_END)
    writer.add_add_bos_token(True)
    writer.add_chat_template(template)
    for key, value in (keys or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    ones = np.ones(width, np.float32)
    tensors = {"token_embd": embeddings, "output": output, "output_norm": ones}
    layer = {"attn_norm": ones, "ffn_norm": ones, "attn_v": values, "attn_output": mixed}
    layer |= dict.fromkeys(("attn_q", "attn_k", "ffn_gate", "ffn_up"), 0 * values)
    tensors |= {f"blk.0.{name}": data for name, data in (layer | {"ffn_down": 0 * mixed}).items()}
    for name, data in tensors.items():
        writer.add_tensor(f"{name}.weight", data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
