"""What a file is. Its header decides; its name is only a hint until that has been read."""

import re

from launcher.models import names
from launcher.models.header import Header
from launcher.models.model import Kind

_BY_ARCHITECTURE: dict[Kind, str] = {
    "projector": "clip",
    "adapter": "controlvector",
    "drafter": r"eagle\d*|dflash|dspark|medusa|.*[-_](assistant|mtp|draft)",
    "image": (
        r"flux\d?|sd(\d|xl)|aura|hidream|cosmos|ltxv|hyvid|wan|lumina\d?|.*[-_]image|t5encoder"
    ),
    "speech": (
        r".*(tts|whisper|wavtokenizer|wav2vec|parakeet|[-_]asr).*"
        r"|moshi|mimi|zonos\d*|kokoro|tiny-voca|dia|snac|orpheus"
    ),
    "other": r"dream|llada(-moe)?|rnd1",  # they write by diffusion, which needs another loop
}
_IMAGE_TENSORS = re.compile(
    r"diffusion_model\.|(double|single|joint|transformer|input)_blocks\.|first_stage_model\."
)
_HINTS: dict[Kind, str] = {
    "projector": "mmproj",
    "drafter": r"(^|/)(mtp|eagle\d|dflash|dspark|draft)[-_./]|[-_.](eagle\d|dflash|dspark|draft)\b",
}


def hinted_kind(path: str) -> Kind:
    """`path` is a file's name, or its place in a repository."""
    stem = names.stem(path).lower()
    if "imatrix" in stem and not names.QUANTIZATION.search(stem):
        return "calibration"
    return next((kind for kind, hint in _HINTS.items() if re.search(hint, stem)), "chat")


def _is_draft_head(header: Header, architecture: str | None) -> bool:
    """It reads another model's layers, or has the layers that predict ahead without the rest."""
    if f"{architecture}.target_layers" in header.metadata:
        return True
    ahead = header.number(f"{architecture}.nextn_predict_layers")
    if not ahead or (header.number("split.count") or 1) > 1:
        return False
    own = (header.number(f"{architecture}.block_count") or 0) - ahead
    return own <= 0 or not any(t.name.startswith("blk.0.") for t in header.tensors)


def kind_of(header: Header, architecture: str | None) -> Kind:
    declared = header.text("general.type")
    if declared in ("mmproj", "projector"):
        return "projector"
    if declared == "imatrix" or "imatrix.chunk_count" in header.metadata:
        return "calibration"
    if declared == "adapter":
        return "adapter"
    for kind, pattern in _BY_ARCHITECTURE.items():
        if re.fullmatch(pattern, architecture or ""):
            return kind
    if not header.tensors and (header.number("split.count") or 1) == 1:
        return "vocabulary"
    if _is_draft_head(header, architecture):
        return "drafter"
    if not any(key.startswith("tokenizer.") for key in header.metadata):
        if any(_IMAGE_TENSORS.search(tensor.name) for tensor in header.tensors):
            return "image"
        if architecture and f"{architecture}.block_count" not in header.metadata:
            return "other"
    causal = header.metadata.get(f"{architecture}.attention.causal", True)
    return "embedding" if header.number(f"{architecture}.pooling_type") or not causal else "chat"
