"""Checks a rank's batch before it is sent, so that a message can name positions as the caller gave them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import kern
from kern._types import Pooling


@dataclass
class Batch:
    """kern.Bags in the layout that all ranks share, whatever the caller gave: flat, int64, with offsets."""

    indices: Tensor
    offsets: Tensor
    sample_weights: Tensor | None
    size: int

    def at_each_index(self, per_bag: Tensor) -> Tensor:
        """Repeats each bag's value for its indices."""
        return per_bag.repeat_interleave(self.offsets.diff(), output_size=len(self.indices))

    def factors(self, pooling: Pooling) -> Tensor | None:
        """Each row's multiplier. It includes a mean's 1 / length, since no other rank sees the whole bag."""
        if pooling != "mean":
            return self.sample_weights
        shares = self.at_each_index(1 / self.offsets.diff().float())
        return shares if self.sample_weights is None else shares * self.sample_weights


def read_batch(
    indices: Tensor,
    offsets: Tensor | None,
    sample_weights: Tensor | None,
    features: int,
    pooling: Pooling,
    device: torch.device,
) -> Batch:
    """Checks everything except the values of the indices, which check_indices() does."""
    for name, given in ("indices", indices), ("offsets", offsets), ("sample_weights", sample_weights):
        if given is None and name != "indices":
            continue
        if not isinstance(given, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(given).__name__}")
        if given.device != device:
            raise ValueError(f"{name} must be on the module's device, {device}, not on {given.device}")

    weights = None if sample_weights is None else sample_weights.float()

    # A lookup in 1 x 1 tables checks the batch by kern's own rules, and with kern's messages.
    bags = kern.Bags(indices, offsets, sample_weights=weights, pooling=pooling, bad_indices="skip")
    kern.embedding_forward([torch.zeros(1, 1, dtype=torch.float32, device=device)] * features, bags)
    kern.synchronize(device)

    if offsets is None:
        count, length = (indices.numel(), 1) if pooling == "none" else indices.shape
        offsets = torch.arange(count + 1, device=device) * length
    weights = None if weights is None else weights.flatten()
    return Batch(indices.flatten().long(), offsets.long(), weights, (len(offsets) - 1) // features)


def check_indices(batch: Batch, feature_tables: Sequence[int], table_rows: Sequence[int]) -> None:
    rows = batch.offsets.new_tensor([table_rows[t] for t in feature_tables])
    limits = batch.at_each_index(rows.repeat_interleave(batch.size))
    bad = (batch.indices < -1) | (batch.indices >= limits)
    if bad.any():
        position = int(bad.nonzero()[0])
        feature = (int(torch.searchsorted(batch.offsets, position, right=True)) - 1) // batch.size
        table = feature_tables[feature]
        raise kern.OutOfRangeError(
            f"feature {feature}, position {position}: index {int(batch.indices[position])} "
            f"is outside table {table}, which has {table_rows[table]} rows"
        )
