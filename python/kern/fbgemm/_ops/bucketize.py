"""The operators that send each index to the rank that owns its row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, on_host

Results = tuple[Tensor | None, ...]


def _bucketize_for_inference(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: Sequence[Tensor] | None = None,
    return_bucket_mapping: bool = False,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> Results:
    """`max_B` only sizes a grid of FBGEMM's."""
    if block_bucketize_pos and not block_bucketize_pos[0].is_cpu:
        block_bucketize_pos = [on_host(boundaries) for boundaries in block_bucketize_pos]
    are_doubles = weights is not None and weights.dtype is torch.float64
    if weights is not None and (are_doubles or weights.requires_grad):
        weights = weights.detach().view(torch.int64 if are_doubles else weights.dtype)
    new_indices, new_lengths, new_weights, positions, destinations, owners = _native.jagged_bucketize(
        indices,
        lengths,
        "lengths",
        weights,
        my_size,
        on_host(block_sizes),
        None if batch_size_per_feature is None else on_host(batch_size_per_feature),
        None if total_num_blocks is None else on_host(total_num_blocks),
        block_bucketize_pos or None,
        bool(keep_orig_idx)
        if keep_orig_idx_per_feature is None
        else on_host(keep_orig_idx_per_feature).tolist(),
        "lengths",
        bucketize_pos,
        sequence,
        return_bucket_mapping,
        None,
    )
    if are_doubles:
        new_weights = new_weights.view(torch.float64)
    return new_lengths, new_indices, new_weights, positions, destinations, owners


def _bucketize(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: Sequence[Tensor] | None = None,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> Results:
    batch = lengths, indices, bucketize_pos, sequence, block_sizes, my_size, weights, batch_size_per_feature
    last = keep_orig_idx, total_num_blocks, keep_orig_idx_per_feature
    return _bucketize_for_inference(*batch, max_B, block_bucketize_pos, False, *last)[:5]


def _bucketize_rows(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor,
    weights_dim: int = 1,
    *rest: Any,
    **named: Any,
) -> Results:
    rows = weights.reshape(indices.numel(), weights_dim)
    return _bucketize(lengths, indices, bucketize_pos, sequence, block_sizes, my_size, rows, *rest, **named)


def _deal(
    lengths: Tensor, indices: Tensor, bucketize_pos: bool, my_size: int, weights: Tensor | None = None
) -> Results:
    no_blocks = torch.zeros(1, dtype=torch.int64, device="cpu")
    return _bucketize(lengths, indices, bucketize_pos, False, no_blocks, my_size, weights)[:4]


def _fake(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor | None,
    my_size: int,
    weights: Tensor | None = None,
    *rest: object,
) -> Results:
    return (
        lengths.new_empty(my_size * lengths.numel()),
        indices.new_empty(indices.shape),
        None if weights is None else weights.new_empty(weights.shape),
        indices.new_empty(indices.shape) if bucketize_pos else None,
        indices.new_empty(indices.shape) if sequence else None,
    )


def _fake_for_inference(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: Sequence[Tensor] | None = None,
    return_bucket_mapping: bool = False,
    *rest: object,
) -> Results:
    owners = indices.new_empty(indices.shape) if return_bucket_mapping else None
    return *_fake(lengths, indices, bucketize_pos, sequence, block_sizes, my_size, weights), owners


def _fake_rows(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor,
    weights_dim: int = 1,
    *rest: object,
) -> Results:
    rows = weights.new_empty(indices.numel(), weights_dim)
    return _fake(lengths, indices, bucketize_pos, sequence, block_sizes, my_size, rows)


def _fake_deal(
    lengths: Tensor, indices: Tensor, bucketize_pos: bool, my_size: int, weights: Tensor | None = None
) -> Results:
    return _fake(lengths, indices, bucketize_pos, False, None, my_size, weights)[:4]


_FIRST = (
    "Tensor lengths, Tensor indices, bool bucketize_pos, bool sequence, Tensor block_sizes, SymInt my_size"
)
_SHAPES = "Tensor? batch_size_per_feature=None, SymInt max_B=-1, Tensor[]? block_bucketize_pos=None"
_LAST = "bool keep_orig_idx=False, Tensor? total_num_blocks=None, Tensor? keep_orig_idx_per_feature=None"

define(
    f"block_bucketize_sparse_features({_FIRST}, Tensor? weights=None, {_SHAPES}, {_LAST}) "
    "-> (Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    _bucketize,
    _fake,
)
define(
    f"block_bucketize_sparse_features_inference({_FIRST}, Tensor? weights=None, {_SHAPES}, "
    f"bool return_bucket_mapping=False, {_LAST}) -> (Tensor, Tensor, Tensor?, Tensor?, Tensor?, Tensor?)",
    _bucketize_for_inference,
    _fake_for_inference,
)
define(
    f"block_bucketize_sparse_features_2d_weights({_FIRST}, Tensor weights, SymInt weights_dim=1, {_SHAPES}, "
    f"{_LAST}) -> (Tensor, Tensor, Tensor, Tensor?, Tensor?)",
    _bucketize_rows,
    _fake_rows,
)
define(
    "bucketize_sparse_features(Tensor lengths, Tensor indices, bool bucketize_pos, SymInt my_size, "
    "Tensor? weights=None) -> (Tensor, Tensor, Tensor?, Tensor?)",
    _deal,
    _fake_deal,
)
