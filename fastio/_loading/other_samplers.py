"""What can be told of a sampler that is not fastio's, without drawing from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

_TORCH = "torch.utils.data.sampler"
# Without a generator, these draw from the random state of their process.
_RANDOM = {
    f"{_TORCH}.RandomSampler",
    f"{_TORCH}.SubsetRandomSampler",
    f"{_TORCH}.WeightedRandomSampler",
    "transformers.trainer_pt_utils.LengthGroupedSampler",
    "fastio.compat._binaries.RandomChunkSampler",
}


def _layers_of(source: Any) -> list[Any]:
    """A sampler, the one that it wraps, and so on."""
    layers: list[Any] = []
    while source is not None and not any(source is layer for layer in layers):
        layers.append(source)
        source = getattr(source, "sampler", getattr(source, "batch_sampler", None))
    return layers


class Share(NamedTuple):
    """How a sampler that shards by itself cuts out its rank's records."""

    name: str
    rank: int | None
    world_size: int
    seed: int | None  # where it is known that all ranks need the same


def share_of(source: Any) -> Share | None:
    for layer in _layers_of(source):
        if getattr(layer, "num_replicas", 1) > 1:
            is_torchs = _iterating_class(layer) == "torch.utils.data.distributed.DistributedSampler"
            seed = int(layer.seed) if is_torchs and layer.shuffle else None
            return Share(
                type(layer).__name__, getattr(layer, "rank", None), layer.num_replicas, seed
            )
    return None


def is_fixed(source: Any) -> bool:
    """Whether it is a plain list of records, which has one order for all epochs."""
    if _iterating_class(source) == f"{_TORCH}.BatchSampler":
        return not hasattr(source, "set_epoch") and is_fixed(source.sampler)
    is_list = isinstance(source, Sequence) or hasattr(source, "__array__")
    is_in_order = _iterating_class(source) == f"{_TORCH}.SequentialSampler"
    return (is_list or is_in_order) and not hasattr(source, "set_epoch")


def unseeded_layer(source: Any) -> Any:
    """The sampler in `source` whose order depends on the process, or None."""
    for layer in _layers_of(source):
        if hasattr(layer, "set_epoch"):  # which may seed what it wraps
            break
        if _iterating_class(layer) in _RANDOM and getattr(layer, "generator", None) is None:
            return layer
    return None


def _iterating_class(sampler: Any) -> str:
    """The full name of the class whose `__iter__` it has, since a subclass may have its own."""
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return f"{owner.__module__}.{owner.__name__}"
