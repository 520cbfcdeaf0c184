"""Which rank serves which features, and the reordering on the way there and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from kern import _native
from kern._ids import jagged_bucketize
from kern._jagged import Jagged
from kern.torch.distributed._batch import Batch
from kern.torch.distributed._plan import Placement, block_size


@dataclass
class Parts:
    """A batch, cut up for the ranks: first all that rank 0 serves, and so on."""

    batch: int  # the number of samples
    lengths: Tensor  # a row of `batch` for each feature that a rank serves
    indices: Tensor  # into the serving rank's shards
    counts: list[int]  # the number of indices for each rank
    positions: Tensor | None  # where each index was in the batch


class Routes:
    """Every rank serves the features of the row-wise tables, and then those of its own tables."""

    def __init__(
        self,
        plan: Mapping[int, Placement],
        tables: Sequence[tuple[int, int]],
        feature_tables: Sequence[int],
        ranks: int,
    ) -> None:
        def features_at(placement: Placement) -> list[int]:
            return [f for f, t in enumerate(feature_tables) if plan[t] == placement]

        self.dims = [tables[t][1] for t in feature_tables]
        self.cut = features_at("rows")
        self.whole = [features_at(rank) for rank in range(ranks)]
        self.served = [self.cut + own for own in self.whole]
        self.widths = [sum(self.dims[f] for f in served) for served in self.served]

        # A whole table is one block, so its good indices all land in the first bucket. A bad index lands in a
        # bucket that is not sent, or past the end of a shard: never on a row.
        self.block_sizes = [block_size(plan[t], tables[t][0], ranks) for t in feature_tables]
        self.buckets = ranks if self.cut else 1
        self.permutation = [
            f + (rank * len(feature_tables) if plan[feature_tables[f]] == "rows" else 0)
            for rank, served in enumerate(self.served)
            for f in served
        ]

    def split(self, batch: Batch, *, positions: bool) -> Parts:
        bags = Jagged(batch.indices, batch.offsets, features=len(self.block_sizes))
        buckets = jagged_bucketize(bags, self.buckets, self.block_sizes, destinations=positions)
        bucketed, bounds, destinations = buckets.jagged.values, buckets.jagged.offsets, buckets.destinations
        features, permutation = self.buckets * len(self.dims), batch.offsets.new_tensor(self.permutation)

        def by_rank(values: Tensor) -> tuple[Tensor, Tensor]:
            permuted, offsets, _ = _native.jagged_permute(
                values, bounds, "offsets", features, None, permutation, "offsets", len(values), None
            )
            return offsets, permuted

        offsets, indices = by_rank(bucketed)
        first_bags = list(accumulate((len(served) * batch.size for served in self.served), initial=0))
        counts = offsets[first_bags].diff().tolist()
        return Parts(
            batch=batch.size,
            lengths=offsets.diff().view(len(permutation), batch.size),
            indices=indices[: sum(counts)],
            counts=counts,
            positions=None if destinations is None else by_rank(inverse(destinations))[1][: sum(counts)],
        )

    def join(self, pooled: Sequence[Tensor]) -> Tensor:
        """Puts the ranks' columns in the order of the features, and adds up the row-wise partial sums."""
        cut_dims = [self.dims[f] for f in self.cut]
        partial_sums = []
        columns: dict[int, Tensor] = {}
        for part, own in zip(pooled, self.whole, strict=True):
            partial_sum, *whole = part.split_with_sizes([sum(cut_dims), *(self.dims[f] for f in own)], 1)
            partial_sums.append(partial_sum)
            columns.update(zip(own, whole, strict=True))
        total = sum(partial_sums[1:], start=partial_sums[0])
        columns.update(zip(self.cut, total.split_with_sizes(cut_dims, 1), strict=True))
        return torch.cat([columns[f] for f in range(len(self.dims))], 1)


def inverse(destinations: Tensor) -> Tensor:
    """Inverts a permutation. Positions whose destination is -1 land in a spare place, and are dropped."""
    positions = destinations.new_empty(len(destinations) + 1)
    positions[destinations] = torch.arange(len(destinations), device=destinations.device)
    return positions[:-1]
