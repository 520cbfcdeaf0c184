"""Variable batches, in which each feature has its own number of bags from each rank."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from kern._embedding import Bags
from kern.torch._batches import BatchGradient, _factors, join


def set_variable_batches(bags: Bags[Tensor], sizes: Sequence[int]) -> None:
    """Makes each rank's bags a feature of their own, and puts the results in order of rank.

    `sizes` has each feature's number of bags from each rank, feature by feature.
    """
    tables = tuple(bags.feature_tables or ())
    bags.feature_tables, bags.feature_order = _features_by_rank(tables, len(sizes) // len(tables))
    bags.feature_batches = sizes


@functools.lru_cache(maxsize=256)
def _features_by_rank(tables: tuple[int, ...], ranks: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    order = tuple(feature * ranks + rank for rank in range(ranks) for feature in range(len(tables)))
    return tuple(table for table in tables for _ in range(ranks)), order


def leave_out(batch: BatchGradient, tables: Container[int]) -> None:
    """Turns the batch's lookups of these tables into -1, which names no row."""
    bags, offsets, features = batch.bags, batch.offsets(), len(batch.feature_tables)
    bag_counts = bags.feature_batches or [(len(offsets) - 1) // features] * features
    is_left_out = torch.tensor([table in tables for table in batch.feature_tables], device=offsets.device)
    positions = torch.arange(bags.indices.numel(), device=offsets.device)
    feature_of = torch.bucketize(positions, offsets[list(accumulate(bag_counts[:-1]))], right=True)
    bags.indices = bags.indices.masked_fill(is_left_out[feature_of].view_as(bags.indices), -1)
    batch.matches_ticket = False


def join_any(batches: Sequence[BatchGradient], dims: Sequence[int]) -> BatchGradient:
    """join() for batches that may be variable. `dims` has the width of each table."""
    if len(batches) == 1 or all(batch.bags.feature_batches is None for batch in batches):
        return join(batches)
    offsets, gradients, start = [batches[0].offsets()[:1]], [], 0
    tables: list[int] = []
    sizes: list[int] = []
    order: list[int] = []
    for batch in batches:
        batch.require_unmodified()
        bags, features = batch.bags, range(len(batch.feature_tables))
        if bags.feature_batches is None:
            columns = batch.gradient.split_with_sizes([dims[t] for t in batch.feature_tables], 1)
            gradients += [block.flatten() for block in columns]
        else:
            gradients.append(batch.gradient)
        offsets.append(batch.offsets()[1:] + start)
        start += bags.indices.numel()
        order += [len(tables) + feature for feature in bags.feature_order or features]
        sizes += bags.feature_batches or [len(batch.gradient)] * len(features)
        tables += batch.feature_tables
    is_weighted = any(batch.bags.sample_weights is not None for batch in batches)
    joined = replace(
        batches[0].bags,
        indices=torch.cat([batch.bags.indices for batch in batches]),
        offsets=torch.cat(offsets),
        sample_weights=torch.cat([_factors(batch.bags) for batch in batches]) if is_weighted else None,
        feature_tables=tables,
        feature_batches=sizes,
        feature_order=order,
    )
    return BatchGradient(joined, torch.cat(gradients))


def write_blocks(result: Tensor, sizes: Sequence[int], output: Tensor, output_offsets: Tensor) -> Tensor:
    """Writes each block of a variable batch's result at its offset in an `output` that modules share."""
    if output.dtype != result.dtype or output.dim() != 1 or output_offsets.numel() != len(sizes):
        raise ValueError(
            f"vbe_output must be a vector of {result.dtype}, and vbe_output_offsets must have an offset for "
            "each rank and feature"
        )
    spans: list[slice] = []
    for start, size in zip(output_offsets.flatten().tolist(), sizes, strict=True):
        if not 0 <= start <= len(output) - size:
            raise ValueError(f"vbe_output has no room for {size} values at the offset {start}")
        continues = spans and spans[-1].stop == start
        spans.append(slice(spans.pop().start if continues else start, start + size))
    written: Tensor = _WriteSpans.apply(output, result, spans)  # type: ignore[no-untyped-call]
    return written


class _WriteSpans(torch.autograd.Function):
    """Assigning to each slice would copy the output's whole gradient once for every rank."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, values: Tensor, spans: list[slice]) -> Tensor:
        ctx.spans = spans
        ctx.mark_dirty(output)
        for span, part in zip(spans, values.split_with_sizes([s.stop - s.start for s in spans]), strict=True):
            output[span] = part
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        of_output = None
        if ctx.needs_input_grad[0]:
            of_output = gradient.clone()
            for span in ctx.spans:
                of_output[span] = 0
        return of_output, torch.cat([gradient[span] for span in ctx.spans]), None
