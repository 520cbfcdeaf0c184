"""AUC, and the bucketizing that kern.torch.distributed shards a batch with."""

from __future__ import annotations

from collections.abc import Sequence

from kern import _native
from kern._types import Array, Kind


def auc(predictions: Array, labels: Array, weights: Array | None = None) -> float:
    """The area under the ROC curve, with a tie as half. It is 0.5 if either label has no weight."""
    return _native.auc(predictions, labels, weights)


def bucketize(
    offsets: Kind,
    indices: Kind,
    weights: Kind | None,
    block_sizes: Sequence[int],
    ranks: int,
    *,
    destinations: bool = False,
) -> tuple[Kind, Kind, Kind | None, Kind | None]:
    """kern_jagged_bucketize(), which gives (lengths, indices, weights, destinations)."""
    return _native.bucketize(offsets, indices, weights, block_sizes, ranks, destinations)
