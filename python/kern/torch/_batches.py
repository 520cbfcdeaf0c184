"""Batches with the gradients of their results: joining several into one, and summing them by row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from kern._cache import Ticket
from kern._embedding import Bags, embedding_backward


@dataclass(eq=False, slots=True)
class BatchGradient:
    """A batch and the gradient of its lookup's result. The batch's `feature_tables` must be given."""

    bags: Bags[Tensor]
    gradient: Tensor
    ticket: Ticket | None = None  # holds the batch's rows in a cache
    # The gradient's version counter, while the batch holds the caller's tensors and not copies of them.
    borrowed_version: int | None = None
    is_from_eval: bool = False  # fused tables do not take the gradient of such a lookup
    matches_ticket: bool = True  # false once the indices differ from those that the ticket was fetched for

    @property
    def feature_tables(self) -> Sequence[int]:
        return self.bags.feature_tables or ()

    def copy_bags(self, copy: Callable[[Tensor], Tensor] = Tensor.clone) -> None:
        """Copies the batch's tensors, which the caller may refill while the batch is still kept."""
        bags = self.bags
        bags.indices = copy(bags.indices)
        if isinstance(bags.offsets, Tensor):
            bags.offsets = copy(bags.offsets)
        if isinstance(bags.sample_weights, Tensor):
            bags.sample_weights = copy(bags.sample_weights.detach())

    def set_gradient(self, own: Tensor) -> None:
        self.require_unmodified()
        self.gradient, self.borrowed_version = own, None

    def require_unmodified(self) -> None:
        if self.borrowed_version is not None and self.borrowed_version != self.gradient._version:
            raise RuntimeError(
                "the gradient of a lookup was overwritten before FusedOptimizer.step() could apply it: "
                "give backward() a clone of that tensor"
            )

    def extremes(self) -> list[Tensor]:
        """Bounds on the gradient's elements times the sample weights."""
        if not self.gradient.numel():
            return []
        weights, own = self.bags.sample_weights, self.gradient.aminmax()
        if isinstance(weights, Tensor) and weights.numel():
            return [x * weights.abs().max().clamp(min=1) for x in own]
        return [*own]

    def offsets(self) -> Tensor:
        """The bags' offsets as int64, made up for bags that came without any."""
        bags, features = self.bags, len(self.feature_tables)
        if isinstance(bags.offsets, Tensor):
            return bags.offsets.long()
        count = features if bags.pooling == "none" else len(bags.indices)
        return torch.arange(count + 1, device=bags.indices.device) * (bags.indices.numel() // max(count, 1))


def join(batches: Sequence[BatchGradient]) -> BatchGradient:
    """One batch that has the features of all, so that a row's lookups in any of them add up."""
    for batch in batches:
        batch.require_unmodified()
    if len(batches) == 1:
        return batches[0]
    starts = list(accumulate((batch.bags.indices.numel() for batch in batches), initial=0))
    ends = [
        (batch.offsets()[1:] + start).view(len(batch.feature_tables), -1)
        for batch, start in zip(batches, starts, strict=False)
    ]
    size = max(of_batch.shape[1] for of_batch in ends)
    # Empty bags bring each batch up to the largest.
    ends = [pad(of_batch, (0, size - of_batch.shape[1])).flatten() for of_batch in ends]
    offsets = pad(torch.cat(ends), (1, 0)).cummax(0).values

    sample_weights = None
    if any(batch.bags.sample_weights is not None for batch in batches):
        sample_weights = torch.cat([_factors(batch.bags).flatten() for batch in batches])
    bags = replace(
        batches[0].bags,
        indices=torch.cat([batch.bags.indices.flatten() for batch in batches]),
        offsets=offsets,
        sample_weights=sample_weights,
        feature_tables=[table for batch in batches for table in batch.feature_tables],
    )
    gradients = [batch.gradient for batch in batches]
    if bags.pooling == "none":
        return BatchGradient(bags, torch.cat(gradients))
    return BatchGradient(
        bags, torch.cat([g if len(g) == size else pad(g, (0, 0, 0, size - len(g))) for g in gradients], 1)
    )


def sum_by_row(
    batch: BatchGradient, tables: Sequence[Tensor], wanted: Sequence[bool]
) -> dict[int, tuple[Tensor, Tensor]]:
    """For each wanted table, the rows that the batch names and their float32 gradients.

    embedding_backward() pads every row to the widest table, so each width gets a call of its own.
    """
    dims, found = [table.shape[1] for table in tables], {}
    for dim in {dim for dim, is_wanted in zip(dims, wanted, strict=True) if is_wanted}:
        group = [t for t in range(len(tables)) if dims[t] == dim and wanted[t]]
        part = batch if len(group) == len(tables) else _select(batch, group, dims)
        if part is None:
            nothing = batch.gradient.new_empty(0, dtype=torch.int64), batch.gradient.new_empty(0, dim)
            found.update(dict.fromkeys(group, nothing))
            continue
        sums = embedding_backward([tables[t] for t in group], part.bags, part.gradient)
        for t, (start, end) in zip(group, pairwise(sums.offsets.tolist()), strict=True):
            found[t] = sums.rows[start:end], sums.values[start:end]
    return found


def _select(batch: BatchGradient, group: list[int], dims: Sequence[int]) -> BatchGradient | None:
    """The part of the batch that reads a group of equally wide tables, or None if there is none.

    The tables are renumbered by their place in `group`.
    """
    places = {table: place for place, table in enumerate(group)}
    features = [f for f, table in enumerate(batch.feature_tables) if table in places]
    offsets, bags = batch.offsets(), batch.bags
    size = (len(offsets) - 1) // len(batch.feature_tables)
    if not features or size == 0:
        return None
    starts = offsets[::size].tolist()

    def positions_of_features(values: Tensor) -> Tensor:
        return torch.cat([values[starts[f] : starts[f + 1]] for f in features])

    lengths = offsets.diff().view(-1, size)[features]
    selected = replace(
        bags,
        indices=positions_of_features(bags.indices.flatten()),
        offsets=pad(lengths.flatten().cumsum(0), (1, 0)),
        sample_weights=None
        if bags.sample_weights is None
        else positions_of_features(_factors(bags).flatten()),
        feature_tables=[places[batch.feature_tables[f]] for f in features],
    )
    if bags.pooling == "none":
        return BatchGradient(selected, positions_of_features(batch.gradient[:, : dims[group[0]]]))
    columns = batch.gradient.split_with_sizes([dims[table] for table in batch.feature_tables], 1)
    return BatchGradient(selected, torch.cat([columns[f] for f in features], 1))


def _factors(bags: Bags[Tensor]) -> Tensor:
    if isinstance(bags.sample_weights, Tensor):
        return bags.sample_weights
    return torch.ones_like(bags.indices, dtype=torch.float32)
