"""Recognizes files that Ollama repairs as it loads them, and that llama.cpp alone gets wrong."""

import re

from launcher.models.header import Array, Header

_OLLAMA_ARCHITECTURES = (
    *("deepseekocr", "glm4moelite", "glmocr", "gptoss"),
    *("mllama", "nemotron_h_omni", "olmo3", "qwen25vl"),
)
_EMBEDDED = r"(v|a|mm|mtp|model\.vision_tower)\."  # encoders and drafters within the model's file
# For the architectures that both know: tensors and keys that only Ollama's layout has.
_OLLAMA_TENSORS = {
    **dict.fromkeys(("gemma3n", "gemma4", "llama4", "mistral3"), _EMBEDDED),
    **dict.fromkeys(("qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"), _EMBEDDED),
    "gemma3": rf"{_EMBEDDED}|dense\.0\.",
    "laguna": r"blk\.0\.attn_g\.",
    **dict.fromkeys(("lfm2", "lfm2moe"), r"output_norm\."),
    "nemotron_h_moe": r"mtp\.|blk\.\d+\.ffn_latent_in",
    "qwen3next": r"blk\.\d+\.ssm_dt$",
}
_OLLAMA_KEYS = {
    **dict.fromkeys(("qwen35", "qwen35moe"), ("ssm.v_head_reordered", "rope.mrope_interleaved")),
    "gemma3": ("mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base"),
    "laguna": ("rope.swa.dimension_count", "rope.swa.freq_base"),
    "mistral3": ("rope.scaling.beta_fast", "rope.scaling.mscale_all_dim", "rope.scaling_beta"),
}
_KEYS_THAT_OLLAMA_OMITS = {
    **dict.fromkeys(("qwen3vl", "qwen3vlmoe"), "rope.dimension_sections"),
    "gemma3": "attention.layer_norm_rms_epsilon",
}

_PRE_TOKENIZERS = {
    **dict.fromkeys(("qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe"), "qwen2"),
    **{name: name for name in ("command-r", "dbrx", "falcon", "lfm2", "mpt", "olmo", "refact")},
    **dict.fromkeys(("starcoder", "starcoder2"), "starcoder"),
    "gpt2": "gpt-2",
    "gpt-oss": "gpt-4o",
    "mistral3": "tekken",
    "phi2": "phi-2",
}
# Several families share these architectures, and the size of the vocabulary tells them apart.
_PRE_TOKENIZERS_BY_SIZE = (
    ("llama", range(128_256, 128_320), "llama-bpe"),  # fine-tunes add a few tokens
    ("llama", range(131_072, 131_136), "tekken"),
    ("llama", range(32_256, 32_257), "deepseek-coder"),
    ("llama", range(102_400, 102_401), "deepseek-llm"),
    ("stablelm", range(100_352, 100_353), "stablelm2"),
)


def _has_ollama_tokenizer(header: Header, architecture: str) -> bool:
    if architecture in ("gemma3", "gemma3n"):  # its tables and its list of tokens differ in length
        tables = {t.shape[-1] for t in header.tensors if "token_embd." in t.name and t.shape}
        tokens = header.length("tokenizer.ggml.tokens")
        return bool(tokens and tables - {tokens})
    if architecture == "gemma4":
        return header.text("tokenizer.ggml.model") == "llama"
    characters = header.metadata.get("tokenizer.ggml.precompiled_charsmap")
    return isinstance(characters, Array) and characters.of_strings


def is_ollama_only(header: Header, architecture: str | None) -> bool:
    """Says whether llama.cpp would refuse the file, or load it and answer wrongly."""
    if architecture is None or header.text("general.type") == "adapter":
        return False
    tensors, needed = _OLLAMA_TENSORS.get(architecture), _KEYS_THAT_OLLAMA_OMITS.get(architecture)
    keys = {key.removeprefix(f"{architecture}.") for key in header.metadata}
    return (
        architecture in _OLLAMA_ARCHITECTURES
        or bool(tensors and any(re.match(tensors, tensor.name) for tensor in header.tensors))
        or not keys.isdisjoint(_OLLAMA_KEYS.get(architecture, ()))
        or bool(needed and needed not in keys)
        or _has_ollama_tokenizer(header, architecture)
    )


def missing_pre_tokenizer(header: Header, architecture: str | None) -> str | None:
    """Returns the way of splitting text that the model was trained with, if its file names none.

    The engine would take a generic one, which splits numbers and punctuation differently.
    """
    is_named = header.text("tokenizer.ggml.pre") not in (None, "", "default")
    if is_named or header.text("tokenizer.ggml.model") != "gpt2":
        return None
    tokens = header.length("tokenizer.ggml.tokens")
    for family, sizes, pre_tokenizer in _PRE_TOKENIZERS_BY_SIZE:
        if family == architecture and tokens in sizes:
            return pre_tokenizer
    return _PRE_TOKENIZERS.get(architecture or "")
