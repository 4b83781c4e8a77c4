"""Boils headers down to `Facts`."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from msgspec.structs import replace

from launcher.common.errors import PreheatError
from launcher.common.units import size_text
from launcher.models.header import Header
from launcher.models.kinds import kind_of
from launcher.models.model import Facts, Kind, Weights

EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"  # Jinja drops a template's last line break
)
_LAYER = re.compile(r"(?:enc\.|dec\.)?blk\.(\d{1,3})\.")
_INPUT_TABLES = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")
_RANK_POOLING = 4
_SAMPLING = {  # the file's key: Preheat's name, and the range
    "temp": ("temperature", 0, 100),
    "top_k": ("top_k", 0, 2**31 - 1),
    "top_p": ("top_p", 0, 1),
    "min_p": ("min_p", 0, 1),
    "penalty_repeat": ("repeat_penalty", 0.01, 100),
    "penalty_last_n": ("repeat_last_n", -1, 2**31 - 1),
}


def _sampling(header: Header) -> dict[str, int | float]:
    found: dict[str, int | float] = {}
    for key, (name, low, high) in _SAMPLING.items():
        value = header.metadata.get(f"general.sampling.{key}")
        if isinstance(value, int | float) and low <= value <= high:
            found[name] = int(value) if high > 100 else round(value, 6)
    return found


def _widths(header: Header, kind: Kind, architecture: str | None) -> tuple[int, ...]:
    if kind != "projector":
        return tuple(filter(None, [header.number(f"{architecture}.embedding_length")]))
    if not header.metadata.get("clip.has_vision_encoder"):
        return ()
    last = (t.shape for t in header.tensors if t.name.startswith(("mm.", "resampler.", "adapter.")))
    sizes = {size for shape in last for size in shape}
    return tuple(sorted(sizes | {header.number("clip.vision.projection_dim") or 0}))


def _reranks(header: Header, architecture: str | None) -> bool:
    """Most files of such models name no pooling, and only have the layer that scores."""
    if (pooling := header.number(f"{architecture}.pooling_type")) is not None:
        return pooling == _RANK_POOLING
    return any(tensor.name in ("cls.weight", "cls.output.weight") for tensor in header.tensors)


def _license(header: Header) -> str | None:
    short = header.text("general.license")
    named = header.text("general.license.name") if short in (None, "other") else None
    return (named or short or "")[:100] or None


def _quantization(header: Header) -> str | None:
    from gguf import LlamaFileType  # brings NumPy, which start-up does without

    names: dict[int | None, str] = {int(t): t.name.split("_", 1)[-1] for t in LlamaFileType}
    del names[LlamaFileType.GUESSED]
    by_type: Counter[str] = Counter()
    for tensor in header.tensors:
        by_type[tensor.type_name] += tensor.size
    commonest = by_type.most_common(1)[0][0] if by_type else None
    return names.get(header.number("general.file_type"), commonest)


def _weights(header: Header) -> Weights:
    tables = output = tied = 0
    dense: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    for tensor in header.tensors:
        if layer := _LAYER.match(tensor.name):
            group = experts if re.search(EXPERT_TENSORS, tensor.name) else dense
            group[int(layer[1])] += tensor.size
        elif tensor.name.startswith(_INPUT_TABLES):
            tables += tensor.size
            tied += tensor.size if tensor.name == "token_embd.weight" else 0
        else:
            output += tensor.size
    layers = range(max((*dense, *experts), default=-1) + 1)
    return Weights(
        input=tables,
        output=output,
        dense=tuple(dense[i] for i in layers),
        experts=tuple(experts[i] for i in layers),
        tied=0 if any(t.name == "output.weight" for t in header.tensors) else tied,
    )


def _positions(header: Header, kind: Kind, trained: int | None) -> int | None:
    """A table of learned positions ends where it ends, and no text is embedded well beyond the
    length that the model was trained for."""
    tables = [t.shape[-1] for t in header.tensors if t.name == "position_embd.weight" and t.shape]
    return min(filter(None, (*tables, trained if kind == "embedding" else None)), default=None)


def facts_of(header: Header, size: int) -> Facts:
    """Describes one file of `size` bytes, which must hold all of its tensors."""
    if header.file_size > size:
        raise PreheatError(
            f"The file is cut short: {size_text(header.file_size - size)} of "
            f"{size_text(header.file_size)} is missing. Finish or repeat the download.",
            "bad-file",
        )
    architecture = (header.text("general.architecture") or "")[:64] or None
    experts = header.number(f"{architecture}.expert_count")
    used = header.number(f"{architecture}.expert_used_count")
    kind = kind_of(header, architecture)
    trained = header.number(f"{architecture}.context_length") or None
    return Facts(
        kind=kind,
        architecture=architecture,
        quantization=_quantization(header),
        parameters=sum(math.prod(t.shape) for t in header.tensors),
        trained_context=trained,
        vocabulary_entries=header.length("tokenizer.ggml.tokens")
        + header.length("tokenizer.ggml.merges"),
        active_expert_share=min(1.0, used / experts) if experts and used else 1.0,
        shard_count=header.number("split.count") or 1,
        weights=_weights(header),
        positions=_positions(header, kind, trained),
        title=(header.text("general.name") or "")[:200] or None,
        widths=_widths(header, kind, architecture),
        reranks=kind == "embedding" and _reranks(header, architecture),
        sampling=_sampling(header),
        has_template="tokenizer.chat_template" in header.metadata,
        license=_license(header),
    )


def combine(shards: Sequence[Facts]) -> Facts:
    """The facts of a whole set. Only the first shard carries the metadata."""
    parts = [shard.weights for shard in shards]
    tied = sum(part.tied for part in parts)
    output = sum(part.output for part in parts)
    # An output layer in another shard unties the input table. Without one, only norms are left.
    if len(parts) > 1 and output > tied // 8:
        tied = 0
    weights = Weights(
        input=sum(part.input for part in parts),
        output=output,
        dense=tuple(map(sum, zip_longest(*(part.dense for part in parts), fillvalue=0))),
        experts=tuple(map(sum, zip_longest(*(part.experts for part in parts), fillvalue=0))),
        tied=tied,
    )
    return replace(
        shards[0],
        quantization=next((s.quantization for s in shards if s.quantization), None),
        parameters=sum(shard.parameters or 0 for shard in shards),
        weights=weights,
        positions=min(filter(None, (shard.positions for shard in shards)), default=None),
    )
