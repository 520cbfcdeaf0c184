"""kern's PyTorch module, with its tables in host memory behind a cache."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

import kern
from kern.torch import EmbeddingBags
from kit.cases import Shape
from kit.lookups import RATE, Lookups
from kit.workload import CHECKED_TURN, Contender


class UndrawnBags(EmbeddingBags):
    def reset_parameters(self) -> None:
        """Drawing a gigabyte of rows on the CPU would take longer than the case. They come from the card."""


@functools.cache  # pinning memory is slow too
def cached_module(shape: Shape, share: float, optimizer: kern.Optimizer, device: torch.device) -> UndrawnBags:
    tables = list(zip(shape.rows, shape.dims, strict=True))
    return UndrawnBags(tables, optimizer=optimizer, learning_rate=RATE, cache=share, device=device)


def through_cache(lookups: Lookups) -> Contender:
    case, arrays = lookups.case, lookups.tables.arrays
    module = cached_module(case.shape, case.cache_share, lookups.optimizer, lookups.card.device)

    def copies() -> Iterator[tuple[Tensor, Tensor]]:
        """Taking a table from the module empties the cache into it."""
        yield from zip((t.detach() for t in module.weights), (a["rows"] for a in arrays), strict=True)
        if lookups.trains:
            yield from zip(module.variance, (a["variance"] for a in arrays), strict=True)

    def look_up(turn: int) -> Tensor:
        batch = lookups.batches[lookups.batch_of(turn)]
        pooled: Tensor = module(batch.indices, batch.offsets)
        return pooled

    def call(turn: int) -> Tensor:
        with torch.set_grad_enabled(lookups.trains):
            pooled = look_up(turn)
        if lookups.trains:
            torch.autograd.backward(pooled, lookups.gradient)
        return pooled.detach()

    def call_with_hits_and_misses(turn: int) -> Tensor:
        with torch.no_grad():
            look_up(CHECKED_TURN + 1)
        return call(turn)

    for own, original in copies():
        own.copy_(original)
    return Contender(call, lambda: lookups.outputs_of(call_with_hits_and_misses, copies))
