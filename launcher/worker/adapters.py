"""Counts the memory of LoRA adapters, which the engine's own account leaves out."""

from collections import defaultdict

from msgspec.structs import replace

from launcher.models.layout import Buffers, EngineOptions, Usage
from launcher.models.model import Weights

_FLOAT_BYTES = 4


def with_adapters(buffers: Buffers, options: EngineOptions, layers: int) -> Buffers:
    """Each part of an adapter goes where the weights that it changes are."""
    if not options.adapters:
        return buffers
    placement = options.placement
    weights = sum((adapter.weights for adapter in options.adapters), Weights())
    on_gpus = [
        name
        for name, count in zip(placement.devices, placement.layers, strict=True)
        for _ in range(count)
    ]
    places = [*[None] * (layers + 1), *on_gpus][-(layers + 1) :]  # the last is the output layer's
    sizes: dict[str | None, int] = defaultdict(int, {None: weights.input})
    sizes[places[-1]] += weights.output
    for layer, place in enumerate(places[: len(weights.dense)]):
        sizes[place] += weights.dense[layer]
        sizes[None if layer < placement.expert_layers_in_ram else place] += weights.experts[layer]
    # At most, an adapter's result for one batch is held beside the model's until they are added.
    tokens = buffers.context if options.embeddings else min(buffers.context, options.batch_tokens)
    compute = _FLOAT_BYTES * tokens * max(adapter.widest_output for adapter in options.adapters)
    return replace(
        buffers,
        ram=buffers.ram + Usage(sizes[None], 0, compute if None in places else 0),
        devices={n: use + Usage(sizes[n], 0, compute) for n, use in buffers.devices.items()},
    )
